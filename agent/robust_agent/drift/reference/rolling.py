"""Without a reference, recent production takes its place."""

import operator

import msgspec
import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.drift.reference.cells import MOST_KNOWN, Scale
from robust_agent.drift.reference.readings import Lines
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import RATES, Shares
from robust_agent.drift.reference.stats import ReferenceStats, fit_stats
from robust_agent.drift.settings import Settings

ROLLING_ROWS = 500
FIRST_ROWS = 50
"""These stand in, for gross faults only, until there are enough."""
_FEWEST_LOSSES = 100
_COLLAPSE = 7
"""Standard errors: among 500 labels, a step of about 0.7 deviations."""
_BLURRED = 4
"""Times the long-run variance of the rows that follow."""
_REACH = 2
"""A restless number is far out at so many times the range that it has covered."""


class RollingReference(msgspec.Struct, frozen=True):
    stats: ReferenceStats = msgspec.field(name="norms")
    first_row: int
    checked: bool = False
    """It is the second opinion on a rolling reference that was blurred."""


def fit_rolling(
    lines: Lines, sample: Sample, latest: int, settings: Settings, spare: int = 0
) -> RollingReference:
    """From the `latest` rows, less the last `spare`."""
    if settings.cadence:
        rows = sample.evenly(latest)
        stats = fit_stats(lines, rows[np.random.RandomState(0).permutation(len(rows))], settings, dated=False)
    else:
        rows = sample.readings[-latest : -spare or None]
        if lines.of_labels:
            rows = rows[: _before_a_collapse(rows.numbers[-1])]
        stats = fit_stats(lines, rows, settings, dated=True)
    return RollingReference(stats, sample.end - latest)


def _before_a_collapse(losses: Floats) -> int:
    """How many of the first labels come before a gross rise of the loss, which must not become the norm."""
    ordered, counts = np.sort(losses), np.arange(_FEWEST_LOSSES, len(losses) - FIRST_ROWS)
    ranks = ordered.searchsorted(losses) + ordered.searchsorted(losses, "right")
    if not len(counts) or not ranks.std():
        return len(losses)
    shortfall = -((ranks - ranks.mean()) / ranks.std()).cumsum()[counts - 1]
    scores = shortfall / np.sqrt(counts * (1 - counts / len(losses)))
    return int(counts[scores.argmax()]) if scores.max() > _COLLAPSE else len(losses)


def widened(stats: ReferenceStats, sample: Sample, restless: Flags) -> ReferenceStats | None:
    """With the ranges and the categories that restless lines have come to cover. None if it has them."""
    encoder, past = stats.encoder, sample.readings
    scales, shares = list(encoder.scales), list(encoder.shares)
    for line in np.flatnonzero(restless).tolist():
        if line < len(scales):
            scales[line] = _wider_scale(scales[line], past.numbers[line])
        else:
            line -= len(scales)
            shares[line] = _more_words(shares[line], past.values[line])
    if all(map(operator.is_, [*scales, *shares], [*encoder.scales, *encoder.shares])):
        return None
    return replace(stats, encoder=replace(encoder, scales=scales, shares=shares))


def _wider_scale(scale: Scale, values: Floats) -> Scale:
    if len(values := np.sort(values[np.isfinite(values)])) < FIRST_ROWS or not len(scale.edges):
        return scale
    least, low, median, high, most = scale.quantiles
    least, most = min(least, float(values[1])), max(most, float(values[-2]))
    reach = _REACH * (most - least)
    if scale.fences[0] <= least - 0.75 * reach and most + 0.75 * reach <= scale.fences[1]:
        return scale
    return replace(scale, fences=(least - reach, most + reach), quantiles=(least, low, median, high, most))


def _more_words(shares: Shares, seen: list[str]) -> Shares:
    words = shares.vocabulary
    if words.rare is None or words.open_ended or not (new := set(seen).difference(words.common, words.rare)):
        return shares
    rare = sorted(new.union(words.rare))
    return replace(shares, vocabulary=replace(words, rare=rare if len(rare) <= MOST_KNOWN else None))


def second_opinion(rolling: RollingReference, sample: Sample, settings: Settings) -> RollingReference | None:
    """A rolling reference from the latest rows, if the first took in both junk and real ones.

    The step between those passes for noise, so much of it that nothing could alarm again.
    """
    if rolling.checked or not rolling.stats.dated:
        return None
    stats = fit_stats(rolling.stats.encoder.lines, sample.readings[-ROLLING_ROWS:], settings, dated=True)
    if not np.any(_long_run_variance(rolling.stats) > _BLURRED * _long_run_variance(stats)):
        return None
    return replace(rolling, stats=stats, checked=True)


def _long_run_variance(stats: ReferenceStats) -> Floats:
    """The largest of each line's signals."""
    encoder = stats.encoder
    largest = np.ones(encoder.line_count)
    np.maximum.at(largest, encoder.line_numbers, (stats.fast + stats.slow) * ~encoder.having(*RATES))
    return largest


def lacks_a_line(rolling: RollingReference, sample: Sample) -> bool:
    """Numbers that it never had have begun to come, as scores may with no alarm."""
    empty = [not len(scale.edges) for scale in rolling.stats.encoder.scales]
    return bool(np.isfinite(sample.readings.numbers[empty, -ROLLING_ROWS:]).all(axis=1).any())


def were_test_labels(rolling: RollingReference, sample: Sample, *, changed: set[str]) -> bool:
    """The first labels had only one outcome, unlike the later ones, or were many times as wrong as those."""
    encoder = rolling.stats.encoder
    outcomes = encoder.having("place", "share") & [s.line.kind == "outcome" for s in encoder.signals]
    if "outcome" in changed and np.isinf(rolling.stats.deviation[outcomes]).all():
        return True
    scale, losses = encoder.scales[-1], sample.evenly(sample.end - rolling.first_row).numbers[-1]
    if len(losses) < _FEWEST_LOSSES:
        return False
    if encoder.lines.numbers[-1].role == "rate":
        return bool(scale.mean > 2 * losses.mean() + 0.1)
    return bool(scale.quantiles[2] / 5 > np.quantile(losses, 0.5, method="lower"))
