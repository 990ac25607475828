"""A change as a sentence in the input's own units."""

import math
from collections import Counter

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Floats
from robust_agent.drift.reference.cells import Scale, Vocabulary, place_scores
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.reference.signals import RATES, Signal
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.wording import numbers, percent, quoted
from robust_agent.features import ROLES
from robust_agent.features.base import Role

FAULT_WORDS = {
    "missing": "missing",
    "wrong type": "of the wrong type",
    "infinite": "infinite",
    "outside": "outside its declared domain",
}
_STUCK_ROWS = 20


def strength(stats: ReferenceStats, index: int, level: float) -> float:
    """In standard deviations; for a share of rows, Cohen's h, which does not explode for rare ones."""
    signal = stats.encoder.signals[index]
    if signal.aspect not in (*RATES, "share"):
        return min(abs(level), 4.0)
    return cohens_h(*_shares(stats, index, level))


def cohens_h(before: float, after: float) -> float:
    return 2 * abs(math.asin(math.sqrt(after)) - math.asin(math.sqrt(before)))


def _shares(stats: ReferenceStats, index: int, level: float) -> tuple[float, float]:
    encoder = stats.encoder
    signal, before = encoder.signals[index], stats.mean[index]
    if signal.aspect == "share":
        before = encoder.shares[signal.number - len(encoder.scales)].expected[signal.part]
    return float(before), float(np.clip(before + (level and level * stats.deviation[index]), 0, 1))


def describe(
    stats: ReferenceStats,
    index: int,
    level: float,
    recent: Readings,
    weights: Floats,
    was: float | None = None,
) -> str:
    """`recent` samples the rows since the onset, over which signal `index` has had the mean `level`.
    `was` is a median to name in place of the reference's.
    """
    encoder = stats.encoder
    signal = encoder.signals[index]
    before, after = map(percent, _shares(stats, index, level))
    if signal.aspect in FAULT_WORDS:
        text = f"{FAULT_WORDS[signal.aspect]} in {after} of rows (was {before})"
    elif signal.line.role == "category":
        line = signal.number - len(encoder.scales)
        words, label = encoder.shares[line].vocabulary, signal.line.label
        text = _category(signal, words, recent.category(line), weights, before, after)
        text = f"{label}: {text}" if label else text
    elif signal.aspect == "dependence":
        text = _dependence(stats, signal, recent, weights)
    elif in_own_words := ROLES.get(signal.line.role, Role()).describe:
        text = in_own_words(signal.aspect, level)
    else:
        scale = encoder.scales[signal.number]
        if was is not None:
            least, low, _, high, most = scale.quantiles
            scale = replace(scale, quantiles=(least, low, was, high, most))
        text = _number(signal, scale, recent.numbers[signal.number], weights, after)
    return f"{signal.line.signal}: {text}"


def _category(
    signal: Signal, words: Vocabulary, column: Categories, weights: Floats, before: str, after: str
) -> str:
    if signal.aspect == "share":
        name = quoted(words.common[signal.part]) if signal.part < len(words.common) else "rare values"
        return f"share of {name} {before} to {after}"
    slots = words.slots(column)
    chosen = (slots == words.unseen_slot) | ((slots == words.rare_slot) & (signal.aspect == "repeated"))
    totals = np.bincount(column.codes[chosen], weights[chosen])
    ranked = sorted((-totals[code], column.values[code]) for code in np.flatnonzero(totals))
    if signal.aspect == "repeated" and ranked:
        return (
            f"{quoted(ranked[0][1])}, which was rare, is in {percent(-ranked[0][0] / weights.sum())} of rows"
        )
    names = ", ".join(quoted(name) for _, name in ranked[:3]) + " and others" * (len(ranked) > 3)
    return (
        f"unseen {'category' if len(ranked) == 1 else 'categories'} {names}".strip() + f" in {after} of rows"
    )


def _dependence(stats: ReferenceStats, signal: Signal, recent: Readings, weights: Floats) -> str:
    encoder, partners = stats.encoder, stats.encoder.partners
    own = place_scores(encoder.scales[signal.number], recent.numbers[signal.number])
    found = []
    for other, before in zip(partners.others[signal.part], partners.correlations[signal.part], strict=True):
        if other != signal.number:
            scores = place_scores(encoder.scales[other], recent.numbers[other])
            moments = np.cov(own, scores, aweights=weights, ddof=0)
            after = moments[0, 1] / max(1e-9, math.sqrt(moments[0, 0] * moments[1, 1]))
            found.append((abs(after - before), encoder.lines.numbers[other].signal, before, after))
    _, name, before, after = max(found)
    return f"correlation with {name} {before:.2f} to {after:.2f}"


def _number(signal: Signal, scale: Scale, values: Floats, weights: Floats, share: str) -> str:
    finite, line = np.isfinite(values), signal.line
    values, weights = values[finite], weights[finite]
    if not len(values):
        return "its values changed, and then went missing"
    if line.role == "rate":
        return f"{line.label} {percent(scale.mean)} to {percent(np.average(values, weights=weights))}"
    role = ROLES.get(line.role, Role())
    label = line.label or role.label
    least, low, median, high, most = scale.quantiles
    now = np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf").tolist()
    was, to = numbers([median, now[1]])
    if least == most:
        constant, first, last = numbers([least, values.min(), values.max()])
        return (
            f"{label} was always {constant}, now {first if first == last else f'{first} to {last}'}".strip()
        )
    if signal.aspect == "stuck" or (len(values) >= _STUCK_ROWS and values.min() == values.max()):
        stuck = Counter(values[1:][values[1:] == values[:-1]].tolist()).most_common(1)
        if stuck and role.stuck:
            return role.stuck
        if stuck:
            held = np.average(values == stuck[0][0], weights=weights)
            extent = "" if held > 0.9 else f" in {percent(held)} of rows"
            return f"{label} stuck at {numbers([stuck[0][0]])[0]}{extent} (median was {was})".strip()
    moved = abs(now[1] - median) > max(high - low, now[2] - now[0]) / 5
    if (signal.aspect == "place" or moved) and median != now[1]:
        return f"median {label} {was} to {to}".replace("  ", " ")
    if signal.aspect == "beyond":
        first, last = numbers([least, most])
        return f"{label} far outside the reference's range ({first} to {last}) in {share} of rows".strip()
    if signal.aspect == "place" or median in (low, high) or (low, high) == (now[0], now[2]):
        with np.errstate(over="ignore", invalid="ignore"):
            was, to = numbers([scale.mean, np.average(values, weights=weights)])
        return f"mean {label} {was} to {to}".replace("  ", " ")
    ends = numbers([low, high, now[0], now[2]])
    return f"the middle 80% of {label or 'values'} was {ends[0]} to {ends[1]}, now {ends[2]} to {ends[3]}"
