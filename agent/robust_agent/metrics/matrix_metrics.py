"""The metrics of a whole confusion matrix, with standard errors by the delta method."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.intervals import MIN_EVENTS, Bounded, around
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.metrics.clustering import share_of


class Linearised(NamedTuple):
    value: float
    influence: Floats
    """How a row in each cell moves the value, up to a constant."""


class Matrix:
    """The occupied cells only. Counts may be fractional."""

    def __init__(
        self, outcome: Ints, predicted: Ints, counts: Floats, classes: int, by_cell: Counts | None = None
    ) -> None:
        self.by_cell = by_cell or Counts(counts[None])
        self.outcome, self.predicted, self.classes = outcome, predicted, classes
        self.rows = counts.sum()
        self.shares = counts / self.rows
        self.right = (outcome == predicted).astype(float)
        self.actual = np.bincount(outcome, counts, classes) / self.rows  # and then any that is no class
        self.called = np.bincount(predicted, counts, len(self.actual)) / self.rows
        self.accuracy = min(counts @ self.right / self.rows, 1.0)

    @classmethod
    def of(cls, confusion: Tally, classes: int) -> Self:
        return cls(
            *np.divmod(confusion.keys.astype(np.int64), classes), confusion.counts, classes, confusion.by_key
        )

    @cached_property
    def _chance(self) -> Linearised:
        return Linearised(self.actual @ self.called, self.called[self.outcome] + self.actual[self.predicted])

    def cohen_kappa(self) -> Linearised:
        chance, moves = self._chance
        kappa = (self.accuracy - chance) / (1 - chance)
        return Linearised(kappa, (self.right - (1 - kappa) * moves) / (1 - chance))

    def mcc(self) -> Linearised:
        chance, moves = self._chance
        actual, called = 1 - self.actual @ self.actual, 1 - self.called @ self.called
        spread = np.sqrt(actual * called)
        mcc = (self.accuracy - chance) / spread
        narrowing = self.actual[self.outcome] / actual + self.called[self.predicted] / called
        return Linearised(mcc, (self.right - moves) / spread + mcc * narrowing)

    def confusion_entropy(self) -> Linearised:
        touching, wrong = self.actual + self.called, 1 - self.right
        surprise = wrong * np.log(touching[self.outcome] * touching[self.predicted] / self.shares**2)
        ends = (self.outcome, self.predicted)
        errors = sum(np.bincount(end, self.shares * wrong, len(touching)) for end in ends) / touching
        influence = surprise - 2 * wrong + errors[self.outcome] + errors[self.predicted]
        return Linearised(self.shares @ surprise / self.entropy_unit, influence / self.entropy_unit)

    @property
    def entropy_unit(self) -> float:
        return float(2 * np.log(2 * (self.classes - 1)))

    def standard_error(self, influence: Floats) -> float:
        return float(np.sqrt(self.by_cell.squares @ (influence - self.shares @ influence) ** 2) / self.rows)

    def accuracy_interval(self, effect: float, z: float) -> Bounded:
        return share_of(Counts(self.by_cell.powers @ np.array([self.right, 1 - self.right]).T), effect, z)


def matrix_metrics(matrix: Matrix, effect: float, z: float) -> dict[str, Bounded]:
    """Each interval is accuracy's, stretched by the ratio of the standard errors, and so keeps its skew."""
    accuracy = matrix.accuracy_interval(effect, z)
    rows = matrix.by_cell.sum().effective
    below, above = accuracy[0] - accuracy[1], accuracy[2] - accuracy[0]
    base = matrix.standard_error(matrix.right)
    if matrix.by_cell[matrix.outcome != matrix.actual.argmax()].sum().events < MIN_EVENTS - 0.5:
        below = above = np.nan

    def stretch(metric: Linearised, without_errors: float) -> float:
        return matrix.standard_error(metric.influence) / base if base > 1e-12 else without_errors

    metrics = {}
    for name, metric in (("cohen_kappa", matrix.cohen_kappa()), ("mcc", matrix.mcc())):
        by = stretch(metric, 1 / (1 - matrix.actual @ matrix.called))
        metrics[name] = around(metric.value, by * below, by * above).clip(-1, 1)
    entropy = matrix.confusion_entropy()
    by = stretch(entropy, 2 * np.log(2 * rows) / matrix.entropy_unit)
    # A sample misses the rare kinds of error, so its entropy is too low (Miller and Madow).
    errors = matrix.by_cell[matrix.right == 0]
    bias = 2 * effect * (errors.squares / errors.weights).sum() / (matrix.rows * matrix.entropy_unit)
    metrics["confusion_entropy"] = around(
        entropy.value, by * max(above, below), by * max(above, below) + bias
    ).clip(0)
    return metrics
