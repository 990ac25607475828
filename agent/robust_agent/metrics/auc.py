"""AUC and average precision from a score table, for all its columns at once."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.intervals import Bounded, Numbers, proportion
from robust_agent.metrics.accumulators.score_table import ScoreTable
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.clustering import typical_weight

_TIE_SHARE = 0.005


class Area(NamedTuple):
    value: Floats
    variance: Floats


class Ranking:
    """Positives and negatives at each distinct score, column by column, lowest score first."""

    def __init__(self, table: ScoreTable, chance: Floats | None = None) -> None:
        """`chance` replaces the labels by each entry's probability of being positive."""
        starts, powers = table.bin_starts, table.entries.by_key.powers.astype(float)
        self.binned, self.weighted = table.cleared > 0, len(powers) > 1
        positive = powers * (table.positive if chance is None else chance)
        self._sides = [Counts(np.add.reduceat(side, starts, 1)) for side in (positive, powers - positive)]
        self.positive, self.negative = (side.weights for side in self._sides)
        self._first: Ints = np.zeros(1, np.int64)
        if table.columns > 1:
            self._first = np.searchsorted(table.column[starts], np.arange(table.columns))
        self._lengths = np.diff(self._first, append=len(starts))
        self.totals = [Counts(self._total(side.powers)) for side in self._sides]
        """Of the positives and of the negatives, by column."""
        self.positives, self.negatives = (side.weights for side in self.totals)
        self.positive_above = self._above(self.positive, self.positives)
        self.negative_above = self._above(self.negative, self.negatives)

    def effective(self) -> Floats:
        """The positives and the negatives as rows of equal weight, allowing for unseen heavy ones."""
        if not self.weighted:
            return np.array([self.positives, self.negatives])
        both = self.totals[0] + self.totals[1]
        usual = both.squares / both.weights
        return np.array(
            [side.weights / typical_weight(side.weights, side.squares, usual) for side in self.totals]
        )

    def _total(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._first, -1)

    def _each(self, by_column: Floats) -> Floats:
        return by_column if len(by_column) == 1 else np.repeat(by_column, self._lengths)

    def _running(self, values: Floats) -> Floats:
        if self.weighted:  # In one long sum, heavy rows would drown the light ones that follow.
            return np.concatenate([part.cumsum() for part in np.split(values, self._first[1:])])
        sums = values.cumsum()
        return np.asarray(sums - self._each(sums[self._first] - values[self._first]))

    def _above(self, values: Floats, totals: Floats) -> Floats:
        if self.weighted:
            parts = np.split(values, self._first[1:])
            return np.asarray(np.concatenate([part[::-1].cumsum()[::-1] for part in parts]) - values)
        return self._each(totals) - self._running(values)

    def roc_auc(self) -> Area:
        """With DeLong's variance."""
        positives, negatives = self.positives, self.negatives
        beaten_by = (self.positive_above + self.positive / 2) / self._each(positives)
        beats = 1 - (self.negative_above + self.negative / 2) / self._each(negatives)
        auc = self._total(self.negative * beaten_by) / negatives
        centre = self._each(auc)
        of_positives, of_negatives = (
            self._total(side.squares * (placed - centre) ** 2)
            / (total.weights**2 * (1 - 1 / total.effective))
            for side, total, placed in zip(self._sides, self.totals, (beats, beaten_by), strict=True)
        )
        return Area(auc, of_positives + of_negatives)

    def average_precision(self) -> Area:
        """With the variance of its influence function."""
        positive, negative = self.positive, self.negative
        if self.binned:
            # The rows of a bin have an order that was lost, so put each positive halfway down. A bin that
            # holds much of the data is a real tie, such as a saturated score.
            one = np.where(positive > 0, self._sides[0].squares / positive, 1) if self.weighted else 1
            spread = positive < _TIE_SHARE * self._each(self.positives) + one
            positive = np.where(spread, (positive + one) / 2, positive)
            negative = np.where(spread, negative / 2, negative)
        found = self.positive_above + positive
        taken = found + self.negative_above + negative
        precision = found / taken
        area = self._total(self.positive * precision) / self.positives
        weight = self.positive / taken
        lowers = self._running(weight * precision)
        lifts = precision - self._each(area) + self._running(weight) - lowers
        squares = self._sides[0].squares * lifts**2 + self._sides[1].squares * lowers**2
        return Area(area, self._total(squares) / self.positives**2)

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
