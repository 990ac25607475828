"""A change as a sentence in the input's own units."""

import math
from collections import Counter

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Floats
from robust_agent.drift.episodes import facts
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.reference.cells import Scale, Vocabulary, place_scores
from robust_agent.drift.reference.readings import FAULTS, Readings
from robust_agent.drift.reference.signals import RATES, Signal
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.evidence import cohens_h
from robust_agent.drift.wording import numbers, percent, quoted
from robust_agent.features import ROLES
from robust_agent.features.base import Role

_STUCK_ROWS = 20


def strength(stats: ReferenceStats, index: int, level: float) -> float:
    """In standard deviations; for a share of rows, Cohen's h."""
    signal = stats.encoder.signals[index]
    if signal.aspect not in (*RATES, "share"):
        return min(abs(level), 4.0)
    return cohens_h(*_shares(stats, index, level))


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
) -> Told:
    """`recent` samples the rows since the onset, over which signal `index` has had the mean `level`.
    `was` is a median to name in place of the reference's.
    """
    encoder = stats.encoder
    signal = encoder.signals[index]
    line, (before, after) = signal.line, _shares(stats, index, level)
    if signal.aspect in FAULTS:
        return facts.fault(signal.aspect, before, after)
    if line.role == "category":
        place = signal.number - len(encoder.scales)
        words = encoder.shares[place].vocabulary
        return _category(signal, words, recent.category(place), weights, before, after).under(line.label)
    if signal.aspect == "dependence":
        return _dependence(stats, signal, recent, weights)
    if in_own_words := ROLES.get(line.role, Role()).describe:
        return facts.in_own_words(in_own_words(signal.aspect, level), signal.aspect, level)
    scale = encoder.scales[signal.number]
    if was is not None:
        least, low, _, high, most = scale.quantiles
        scale = replace(scale, quantiles=(least, low, was, high, most))
    return _number(signal, scale, recent.numbers[signal.number], weights, after).of_line(line.caption)


def _category(
    signal: Signal, words: Vocabulary, column: Categories, weights: Floats, before: float, after: float
) -> Told:
    if signal.aspect == "share":
        return facts.share(
            words.common[signal.part] if signal.part < len(words.common) else None, before, after
        )
    slots = words.slots(column)
    chosen = (slots == words.unseen_slot) | ((slots == words.rare_slot) & (signal.aspect == "repeated"))
    totals = np.bincount(column.codes[chosen], weights[chosen])
    ranked = sorted((-totals[code], column.values[code]) for code in np.flatnonzero(totals))
    if signal.aspect == "repeated" and ranked:
        name, share = quoted(ranked[0][1]), percent(-ranked[0][0] / weights.sum())
        stated = Facts("share", names=(name,), total=share == "100%", of_rows=True)
        return Told(f"{name}, which was rare, is in {share} of rows", stated)
    return facts.unseen([name for _, name in ranked], after)


def _dependence(stats: ReferenceStats, signal: Signal, recent: Readings, weights: Floats) -> Told:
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
    stated = Facts("dependence", bool(after < before), names=(name,))
    return Told(f"correlation with {name} {before:.2f} to {after:.2f}", stated)


def _number(signal: Signal, scale: Scale, values: Floats, weights: Floats, share: float) -> Told:
    finite, line, label = np.isfinite(values), signal.line, signal.line.caption
    values, weights = values[finite], weights[finite]
    if not len(values):
        return Told("its values changed, and then went missing", Facts("vanished"))
    if line.role == "rate":
        return facts.rate(label, scale.mean, float(np.average(values, weights=weights)))
    least, low, median, high, most = scale.quantiles
    now = np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf").tolist()
    if least == most == median:
        constant, first, last = numbers([least, values.min(), values.max()])
        since = f"{first} to {last}" if first != last else first
        # The sample of a long change may have none of its few odd rows.
        since = f"differs in {percent(share)} of rows" if (values == least).all() else since
        return Told(f"{label} was always {constant}, now {since}", Facts("beyond", figures=(constant,)))
    is_stuck = signal.aspect == "stuck" or (len(values) >= _STUCK_ROWS and values.min() == values.max())
    if is_stuck and (stuck := Counter(values[1:][values[1:] == values[:-1]].tolist()).most_common(1)):
        if words := ROLES.get(line.role, Role()).stuck:
            return Told(words, Facts("stuck"))
        held, (value,) = np.average(values == stuck[0][0], weights=weights), numbers([stuck[0][0]])
        extent = "" if held > 0.9 else f" in {percent(held)} of rows"
        text = f"{label} stuck at {value}{extent} (median was {numbers([median, now[1]])[0]})"
        return Told(text, Facts("stuck", figures=(value,), of_rows=bool(extent)))
    moved = abs(now[1] - median) > max(high - low, now[2] - now[0]) / 5
    if (signal.aspect == "place" or moved) and median != now[1]:
        return facts.moved(f"median {label}", median, now[1])
    if signal.aspect == "beyond":
        return facts.beyond(label, least, most, share)
    if signal.aspect == "place" or median in (low, high) or (low, high) == (now[0], now[2]):
        with np.errstate(over="ignore", invalid="ignore"):
            return facts.moved(f"mean {label}", scale.mean, float(np.average(values, weights=weights)))
    ends = numbers([low, high, now[0], now[2]])
    text = f"the middle 80% of {label or 'values'} was {ends[0]} to {ends[1]}, now {ends[2]} to {ends[3]}"
    return Told(text, Facts("spread", figures=tuple(ends)))
