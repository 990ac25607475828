"""A value's change as a sentence. The stream's sample has too few of its rows, so this rests on sums."""

import numpy as np

from robust_agent.drift.episodes import facts
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.reference.cells import Scale
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.signals import RATES
from robust_agent.drift.segments.round import STUCK_SHARE, Round
from robust_agent.drift.streams.evidence import cohens_h
from robust_agent.drift.wording import numbers, percent, where
from robust_agent.features import ROLES
from robust_agent.features.base import Role


def word(round: Round, slot: int, column: int, level: float) -> tuple[Told, float]:
    """The description, and the strength. `was` is what the value's peers and its past led one to expect."""
    yardstick = round.yardstick
    signal, encoder = yardstick.signals[column], yardstick.stats.encoder
    was = float(round.expected[slot, column] + round.weather[column])
    if signal.aspect == "share":
        was += encoder.shares[signal.number - len(encoder.scales)].expected[signal.part]
    strength = min(4.0, abs(level) / yardstick.deviation[column])
    if signal.aspect in (*RATES, "share"):
        strength = cohens_h(*np.clip([was, was + level], 0, 1).tolist())
    text, stated = _what(round, slot, column, was, was + level)
    return Told(f"{text},{where({round.name: round.table.values[slot] or ''})}", stated), strength


def _what(round: Round, slot: int, column: int, was: float, now: float) -> Told:
    signal, category = round.yardstick.signals[column], round.yardstick.keys[column][-1]
    if signal.aspect in FAULTS:
        return facts.fault(signal.aspect, was, now)
    if signal.line.role == "category":
        told = facts.unseen([], now) if signal.aspect == "unseen" else facts.share(category or None, was, now)
        return told.under(signal.line.label)
    if signal.aspect == "dependence":
        return Told("its correlation with other inputs has changed", Facts("dependence"))
    return _number(round, slot, column, was, now).of_line(signal.line.caption)


def _number(round: Round, slot: int, column: int, was: float, now: float) -> Told:
    yardstick, signal = round.yardstick, round.yardstick.signals[column]
    role, aspect = ROLES.get(signal.line.role, Role()), signal.aspect
    scale, label = yardstick.stats.encoder.scales[signal.number], signal.line.caption

    def share(aspect: str) -> float:
        its = yardstick.sibling(column, aspect)
        return 0.0 if its is None else float(round.contrasts.means[slot, its])

    if signal.line.role == "rate":
        return facts.rate(label, _value(scale, was, exact=True), _value(scale, now, exact=True))
    last = round.table.last_numbers[signal.number, slot]
    if share("stuck") >= STUCK_SHARE and np.isfinite(last):
        if role.stuck:
            return Told(role.stuck, Facts("stuck"))
        (value,) = numbers([last])
        return Told(f"{label} stuck at {value}", Facts("stuck", figures=(value,)))
    if role.describe:
        return facts.in_own_words(role.describe(aspect, now - was), aspect, now - was)
    if aspect == "beyond" or share("beyond") > 0.5:
        return facts.beyond(label, scale.quantiles[0], scale.quantiles[-1], share("beyond"))
    if aspect == "place":
        return facts.moved(f"typical {label or 'value'}", _value(scale, was), _value(scale, now))
    if aspect == "stuck":
        text = f"{label} stuck at one value after another in {percent(now)} of rows"
        return Told(text, Facts("stuck", of_rows=True))
    # Scores flatten towards the ends of the reference.
    about, ratio = "at least" if now > was else "about", min(99, max(0.0, now) / max(was, 0.01))
    return Told(f"{label} varies {about} {ratio:.2g} times as much as it did", Facts("spread", now <= was))


def _value(scale: Scale, score: float, *, exact: bool = False) -> float:
    """The number that has this score. `exact` leaves out the gaps between the few values of a rate."""
    edges = scale.edges
    if len(edges) < 2:
        return scale.mean
    held = np.nextafter(edges[:-1], np.inf) == edges[1:]
    held = held if exact and held.sum() > 1 else np.ones_like(held)
    return float(np.interp(score, scale.place[1:-1][held], (edges[:-1] / 2 + edges[1:] / 2)[held]))
