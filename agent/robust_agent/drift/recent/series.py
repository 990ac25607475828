"""The series that are compared with their own past: every signal, and each number's median and log size."""

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.weighing import Weighed

_HUGE = 1e15


def units(stats: ReferenceStats) -> Floats:
    """Each number's origin and unit, in which single precision holds its medians and their squares."""
    _, low, median, high, _ = np.nan_to_num(_quantiles(stats)) / 2
    return np.array([2 * median, np.where(high > low, high - low, np.where(median, abs(median), 1))])


def _quantiles(stats: ReferenceStats) -> Floats:
    return np.array([scale.quantiles for scale in stats.encoder.scales]).reshape(-1, 5).T


class Series:
    """Arrays are by series."""

    def __init__(self, stats: ReferenceStats, units: Floats) -> None:
        encoder, self._skew, self.units = stats.encoder, stats.skew, units
        size, count = len(encoder.signals), len(encoder.scales)
        self.numbers = count
        with np.errstate(all="ignore"):
            least, low, _, high, most = _quantiles(stats)
            self.extent, self.middle = np.nan_to_num([most - least, high - low] / units[1]).clip(max=_HUGE)
            self.ends = ([least, most] - units[0]) / units[1]
        """By number: the width of the reference's range and of its middle 80%, and the range's ends."""
        self.tied = np.array([not scale.can_stick.all() for scale in encoder.scales], bool)
        self.scored, self.medians, self.logs = (
            slice(size),
            slice(size, size + count),
            slice(size + count, None),
        )
        self.raw = slice(size, None)
        self.signals = np.concatenate([np.arange(size), np.arange(count), np.arange(count)])
        """For a median, its line's place."""
        self.is_raw = np.arange(len(self.signals)) >= size
        self.is_fault = encoder.having(*FAULTS)[self.signals]
        self.lines = encoder.sources[self.signals]

        # Gauges depend on the lines alone, so habits outlive a rolling reference.
        self.gauges = np.arange(len(self.signals))
        varying = (self.gauges >= 4 * count) & ~self.is_fault & ~self.is_raw
        self.gauges[self.is_fault | self.is_raw] += encoder.line_count - varying.sum()
        self.gauges[varying] = 4 * count + self.lines[varying]
        self.gauge_count = len(self.signals) - int(varying.sum()) + encoder.line_count

    def of(self, blocks: Weighed) -> Floats:
        """Blocks by series, and then the grain of each median: a move that says nothing. NaN for no value."""
        values = blocks.values
        absent = values.present < 0.5
        with np.errstate(all="ignore"):
            moved = np.array([values.median - self.units[0], values.size, values.extent])
            median, size, extent = (moved / self.units[1]).clip(-_HUGE, _HUGE)
            logs = np.log(np.where(size > 0, size, np.nan))
        grains = np.fmax(extent * np.where(values.tied, 1.5, 0.25), 0)
        found = np.hstack([blocks.residuals, median, logs, grains])
        if absent.any():
            found[:, : len(self.lines)][absent.take(self.lines, axis=1, mode="clip") & ~self.is_fault] = (
                np.nan
            )
        return found

    def median(self, levels: Floats, line: int) -> float:
        """In the number's own units."""
        origin, unit = self.units[:, line].tolist()
        return float(origin + unit * float(levels[self.medians][line]))

    def steadied(self, levels: Floats) -> Floats:
        """Of the signals, on a scale where an event's noise does not grow with its rate."""
        skewed = np.maximum(self._skew[0] * levels, -self._skew[1] * levels)
        found: Floats = 2 * levels / (1 + np.sqrt(1 + skewed))
        return found

    def unsteadied(self, levels: Floats) -> Floats:
        found: Floats = levels * (1 + np.maximum(self._skew[0] * levels, -self._skew[1] * levels) / 4)
        return found
