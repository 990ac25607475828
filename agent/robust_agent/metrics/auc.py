"""AUC and average precision from a score table, for all its columns at once."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.intervals import Bounded, Numbers, proportion
from robust_agent.metrics.accumulators.score_table import ScoreTable

_TIE_SHARE = 0.005


class Area(NamedTuple):
    value: Floats
    variance: Floats


class Ranking:
    """Positives and negatives at each distinct score, column by column, lowest score first."""

    def __init__(self, table: ScoreTable, chance: Floats | None = None) -> None:
        """`chance` replaces the labels by each entry's probability of being positive."""
        starts, counts = table.bin_starts, table.entries.counts
        self.binned = table.cleared > 0
        self.positive = np.add.reduceat(counts * (table.positive if chance is None else chance), starts)
        self.negative = np.add.reduceat(counts, starts) - self.positive
        self._first: Ints = np.zeros(1, np.int64)
        if table.columns > 1:
            self._first = np.searchsorted(table.column[starts], np.arange(table.columns))
        self._lengths = np.diff(self._first, append=len(starts))
        self.positives, self.negatives = self._total(self.positive), self._total(self.negative)
        self.positive_above = self._each(self.positives) - self._running(self.positive)
        self.negative_above = self._each(self.negatives) - self._running(self.negative)

    def _total(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._first)

    def _each(self, by_column: Floats) -> Floats:
        return by_column if len(by_column) == 1 else np.repeat(by_column, self._lengths)

    def _running(self, values: Floats) -> Floats:
        sums = values.cumsum()
        return np.asarray(sums - self._each(sums[self._first] - values[self._first]))

    def roc_auc(self) -> Area:
        """With DeLong's variance."""
        positives, negatives = self.positives, self.negatives
        beaten_by = (self.positive_above + self.positive / 2) / self._each(positives)
        beats = 1 - (self.negative_above + self.negative / 2) / self._each(negatives)
        auc = self._total(self.negative * beaten_by) / negatives
        centre = self._each(auc)
        of_positives = self._total(self.positive * (beats - centre) ** 2) / (positives * (positives - 1))
        of_negatives = self._total(self.negative * (beaten_by - centre) ** 2) / (negatives * (negatives - 1))
        return Area(auc, of_positives + of_negatives)

    def average_precision(self) -> Area:
        """With the variance of its influence function."""
        positive, negative = self.positive, self.negative
        if self.binned:
            # The rows of a bin have an order that was lost, so put each positive halfway down. A bin that
            # holds much of the data is a real tie, such as a saturated score.
            spread = positive < _TIE_SHARE * self._each(self.positives) + 1
            positive = np.where(spread, (positive + 1) / 2, positive)
            negative = np.where(spread, negative / 2, negative)
        found = self.positive_above + positive
        taken = found + self.negative_above + negative
        precision = found / taken
        area = self._total(self.positive * precision) / self.positives
        weight = self.positive / taken
        lowers = self._running(weight * precision)
        lifts = precision - self._each(area) + self._running(weight) - lowers
        return Area(
            area, self._total(self.positive * lifts**2 + self.negative * lowers**2) / self.positives**2
        )

    def auc_error_bound(self) -> Floats:
        """Only pairs that share a bin can be misjudged, each by a half."""
        return (
            self.binned * self._total(self.positive * self.negative) / (2 * self.positives * self.negatives)
        )


def area_interval(area: Area, events: Floats, effect: Numbers, z: float) -> Bounded:
    """Wilson's interval at the sample size that has this variance.

    A near-perfect ranking shows almost no variance, so allow for part of one more badly ranked event.
    """
    events = events / effect
    smoothed = (area.value * events + 0.25) / (events + 0.5)
    trials = smoothed * (1 - smoothed) / (area.variance * effect + 0.25 / events**2)
    return proportion(area.value.clip(0, 1), trials, z)
