"""A value's change as a sentence. The stream's sample has too few of its rows, so this rests on sums."""

import numpy as np

from robust_agent.drift.episodes.describe import FAULT_WORDS, cohens_h
from robust_agent.drift.reference.cells import Scale
from robust_agent.drift.reference.signals import RATES
from robust_agent.drift.segments.round import STUCK_SHARE, Round
from robust_agent.drift.wording import numbers, percent, quoted, where
from robust_agent.features import ROLES
from robust_agent.features.base import Role


def word(round: Round, slot: int, column: int, level: float) -> tuple[str, float]:
    """The description, and the strength. `was` is what the value's peers and its past led one to expect."""
    yardstick = round.yardstick
    signal, encoder = yardstick.signals[column], yardstick.stats.encoder
    was = float(round.expected[slot, column] + round.weather[column])
    if signal.aspect == "share":
        was += encoder.shares[signal.number - len(encoder.scales)].expected[signal.part]
    strength = min(4.0, abs(level) / yardstick.deviation[column])
    if signal.aspect in (*RATES, "share"):
        strength = cohens_h(*np.clip([was, was + level], 0, 1).tolist())
    text = _what(round, slot, column, was, was + level)
    value = round.table.values[slot] or ""
    return f"{signal.line.signal}: {text},{where({round.name: value})}", float(strength)


def _what(round: Round, slot: int, column: int, was: float, now: float) -> str:
    yardstick = round.yardstick
    signal, category = yardstick.signals[column], yardstick.keys[column][-1]
    line, aspect, (before, after) = signal.line, signal.aspect, (percent(was), percent(now))
    role = ROLES.get(line.role, Role())
    if aspect in FAULT_WORDS:
        return f"{FAULT_WORDS[aspect]} in {after} of rows (was {before})"
    if line.role == "category":
        name = quoted(category) if category else "rare values"
        text = f"share of {name} {before} to {after}"
        text = f"unseen categories in {after} of rows" if aspect == "unseen" else text
        return f"{line.label}: {text}" if line.label else text
    if aspect == "dependence":
        return "its correlation with other inputs has changed"
    scale, label = yardstick.stats.encoder.scales[signal.number], line.label or role.label

    def share(aspect: str) -> float:
        its = yardstick.sibling(column, aspect)
        return 0.0 if its is None else float(round.contrasts.means[slot, its])

    if line.role == "rate":
        return (
            f"{label} {percent(_value(scale, was, exact=True))} to {percent(_value(scale, now, exact=True))}"
        )
    last = round.table.last_numbers[signal.number, slot]
    if share("stuck") >= STUCK_SHARE and np.isfinite(last):
        return role.stuck or f"{label} stuck at {numbers([last])[0]}".strip()
    if role.describe:
        return role.describe(aspect, now - was)
    if aspect == "beyond" or share("beyond") > 0.5:
        first, last = numbers([scale.quantiles[0], scale.quantiles[-1]])
        extent = percent(share("beyond"))
        return f"{label} far outside the reference's range ({first} to {last}) in {extent} of rows".strip()
    if aspect == "place":
        first, last = numbers([_value(scale, was), _value(scale, now)])
        return f"typical {label or 'value'} {first} to {last}"
    if aspect == "stuck":
        return f"{label} stuck at one value after another in {after} of rows".strip()
    # Scores flatten towards the ends of the reference.
    about, ratio = "at least" if now > was else "about", min(99, max(0.0, now) / max(was, 0.01))
    return f"{label} varies {about} {ratio:.2g} times as much as it did".strip()


def _value(scale: Scale, score: float, *, exact: bool = False) -> float:
    """The number that has this score. `exact` leaves out the gaps between the few values of a rate."""
    edges = scale.edges
    if len(edges) < 2:
        return scale.mean
    held = np.nextafter(edges[:-1], np.inf) == edges[1:]
    held = held if exact and held.sum() > 1 else np.ones_like(held)
    return float(np.interp(score, scale.place[1:-1][held], (edges[:-1] / 2 + edges[1:] / 2)[held]))
