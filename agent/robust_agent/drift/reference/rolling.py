"""Without a reference, recent production takes its place."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.times import DAY
from robust_agent.drift.reference.readings import Lines
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import RATES
from robust_agent.drift.reference.stats import ReferenceStats, fit_stats
from robust_agent.drift.settings import Settings

ROLLING_ROWS = 500
_RECURRING, _WITHIN = 3, 8 * DAY
"""So many changes, each this soon after the last, are the traffic's own swings."""
_FEWEST_LOSSES = 100
_BLURRED = 4
"""Times the long-run variance of the rows that follow."""


class RollingReference(msgspec.Struct, frozen=True):
    stats: ReferenceStats = msgspec.field(name="norms")
    fitted: int
    streak: int
    """The renewals that have come in close succession."""
    first_row: int
    """Of the rolling reference before them."""
    checked: bool = False
    """It is the second opinion on a rolling reference that was blurred."""


def fit_rolling(
    lines: Lines, sample: Sample, latest: int, settings: Settings, previous: RollingReference | None
) -> RollingReference:
    """From the `latest` rows; or, once changes recur, from all the rows since they began to."""
    now = int(sample.readings.times[-1])
    streak, first_row = 0, sample.end - latest
    if previous is not None and now - previous.fitted <= _WITHIN:
        streak, first_row = previous.streak + 1, previous.first_row
    if streak < _RECURRING and not settings.cadence:
        stats = fit_stats(lines, sample.readings[-latest:], settings, dated=True)
    else:
        rows = sample.evenly(latest if streak < _RECURRING else sample.end - first_row)
        shuffled = rows[np.random.RandomState(0).permutation(len(rows))]
        stats = fit_stats(lines, shuffled, settings, dated=False)
    return RollingReference(stats, now, streak, first_row)


def second_opinion(rolling: RollingReference, sample: Sample, settings: Settings) -> RollingReference | None:
    """A rolling reference from the latest rows, if the first took in both junk and real ones.

    The step between those passes for noise, so much of it that nothing could alarm again.
    """
    if rolling.checked or not rolling.stats.dated:
        return None
    stats = fit_stats(rolling.stats.encoder.lines, sample.readings[-ROLLING_ROWS:], settings, dated=True)
    if not np.any(_long_run_variance(rolling.stats) > _BLURRED * _long_run_variance(stats)):
        return None
    return msgspec.structs.replace(rolling, stats=stats, checked=True)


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
