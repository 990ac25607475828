"""The metrics of a whole multiclass confusion matrix, with standard errors by the delta method."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.intervals import MIN_EVENTS, Bounded, around, proportion
from robust_agent.metrics.accumulators.tally import Tally


class Linearised(NamedTuple):
    value: float
    influence: Floats
    """How a row in each cell moves the value, up to a constant."""


class Matrix:
    """The occupied cells only. Counts may be fractional."""

    def __init__(self, outcome: Ints, predicted: Ints, counts: Floats, classes: int) -> None:
        self.outcome, self.predicted, self.classes = outcome, predicted, classes
        self.rows = counts.sum()
        self.shares = counts / self.rows
        self.right = (outcome == predicted).astype(float)
        self.actual = np.bincount(outcome, counts, classes) / self.rows
        self.called = np.bincount(predicted, counts, classes) / self.rows
        self.accuracy = counts @ self.right / self.rows

    @classmethod
    def of(cls, confusion: Tally, classes: int) -> Self:
        return cls(*np.divmod(confusion.keys.astype(np.int64), classes), confusion.counts, classes)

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
        errors = sum(np.bincount(end, self.shares * wrong, self.classes) for end in ends) / touching
        influence = surprise - 2 * wrong + errors[self.outcome] + errors[self.predicted]
        return Linearised(self.shares @ surprise / self.entropy_unit, influence / self.entropy_unit)

    @property
    def entropy_unit(self) -> float:
        return float(2 * np.log(2 * (self.classes - 1)))

    def standard_error(self, influence: Floats) -> float:
        return float(np.sqrt(self.shares @ (influence - self.shares @ influence) ** 2 / self.rows))


def matrix_metrics(matrix: Matrix, effect: float, z: float) -> dict[str, Bounded]:
    """Each interval is accuracy's, stretched by the ratio of the standard errors, and so keeps its skew."""
    accuracy = proportion(matrix.accuracy, matrix.rows / effect, z)
    below, above = accuracy[0] - accuracy[1], accuracy[2] - accuracy[0]
    base = matrix.standard_error(matrix.right)
    if matrix.rows * (1 - matrix.actual.max()) < MIN_EVENTS - 0.5:
        below = above = np.nan

    def stretch(metric: Linearised, without_errors: float) -> float:
        return matrix.standard_error(metric.influence) / base if base > 1e-12 else without_errors

    metrics = {}
    for name, metric in (("cohen_kappa", matrix.cohen_kappa()), ("mcc", matrix.mcc())):
        by = stretch(metric, 1 / (1 - matrix.actual @ matrix.called))
        metrics[name] = around(metric.value, by * below, by * above).clip(-1, 1)
    entropy = matrix.confusion_entropy()
    by = stretch(entropy, 2 * np.log(2 * matrix.rows) / matrix.entropy_unit)
    # A sample misses the rare kinds of error, so its entropy is too low (Miller and Madow).
    bias = 2 * effect * (1 - matrix.right).sum() / (matrix.rows * matrix.entropy_unit)
    metrics["confusion_entropy"] = around(
        entropy.value, by * max(above, below), by * max(above, below) + bias
    ).clip(0)
    return metrics
