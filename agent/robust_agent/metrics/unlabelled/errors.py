"""By how much the estimate erred on each labelled day.

A metric's error is taken as a sum over rows: the label less its chance, times the metric's slope for such a
row. So days of any size add up, even one whose two labels give the metric no value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.metrics.counts import FORMULAS
from robust_agent.metrics.unlabelled.calibration import STRETCHES, Calibration, chances_at, support_for
from robust_agent.metrics.unlabelled.scored import Scored
from robust_agent.tasks import Task

OF_COUNTS = ("prevalence", "balanced_accuracy", "recall", "specificity", "precision", "f1", "mcc")
_TO_POSITIVE = np.array([[0, 0, 1, -1], [1, -1, 0, 0]])
"""What a row that turns positive does to TP, FP, FN and TN: if it was not predicted, and if it was."""


def whole_metric(task: Task) -> str:
    return "accuracy" if task.exclusive else "hamming_loss"


class Errors:
    """Of the labels less the estimate. Every day has labels."""

    def __init__(self, task: Task, calibration: Calibration, days: Sequence[Scored]) -> None:
        self._task, self._calibration, self._days = task, calibration, len(days)
        parts: Any = [(its.bins, its.sums) for its in days]
        self._bins = np.concatenate([bins for bins, _ in parts]).astype(np.int64)
        self._day = np.repeat(np.arange(len(days)), [len(bins) for bins, _ in parts])
        self._weight, square, self._actual, hits, first, second = np.hstack([sums for _, sums in parts])
        middle = first / self._weight
        spread = np.sqrt((second / self._weight - middle**2).clip(0))
        # Two points with the bin's mean and variance stand for its scores.
        points = np.array([chances_at(calibration, self._bins, middle + by * spread) for by in (-1, 1)])
        chance, squared = points.mean(0), (points**2).mean(0)
        self._expected = self._weight * chance
        foreseen = square * (chance - squared)
        seen = hits * (1 - chance) ** 2 + (square - hits) * chance**2
        slopes = self._slopes()
        self.names = list(slopes)
        terms = (self._actual - self._expected, 1), (hits - square * chance, 1), (seen, 2), (foreseen, 2)
        error, under_squares, seen, self.foreseen = np.array(
            [
                [self._by_day(term * its[self._bins] ** power) for its in slopes.values()]
                for term, power in terms
            ]
        )
        weights, squares = (self._by_day(its) / task.columns + 0 * error for its in (self._weight, square))
        # A day that happens to lack a rare class would pass for a very sure one.
        self.sums = np.array([weights, error, squares, under_squares, np.maximum(seen, self.foreseen)])
        """WEIGHT to SQUARES, by metric and day. `foreseen` is what SQUARES would be by chance."""

    def _by_day(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._day, values, self._days), float)

    def _by_bin(self, values: Floats, days: Flags | None = None) -> Floats:
        """By column, whether it was predicted, and stretch."""
        values = values if days is None else values * days[self._day]
        size = self._task.columns * 2 * STRETCHES
        return np.asarray(np.bincount(self._bins, values, size), float).reshape(-1, 2, STRETCHES)

    def support(self, days: Flags) -> float:
        """What the reference is worth for the scores of these days, in rows."""
        return float(1 / np.mean(1 / support_for(self._calibration, self._by_bin(self._weight, days).sum(1))))

    def values(self, days: Flags) -> dict[str, Floats]:
        """The metrics of counts on these days: as estimated, and as the labels gave them."""
        weight = self._by_bin(self._weight, days)
        sides = [_cells(self._by_bin(its, days), weight) for its in (self._expected, self._actual)]
        found = {name: np.array(its) for name, its in self._by_column(np.stack(sides, 1)).items()}
        both = {name: np.isfinite(its).all(0) for name, its in found.items()}
        return {name: found[name][:, its].sum(1) / its.sum() for name, its in both.items()}

    def accuracy(self) -> Floats:
        """By day: as estimated, and as the labels gave it. Of several labels a row, that of single ones."""
        predicted = self._bins // STRETCHES % 2 > 0
        counted = predicted if self._task.exclusive and self._task.per_class else 1
        right = (np.where(predicted, its, self._weight - its) for its in (self._expected, self._actual))
        return np.array([self._by_day(its * counted) for its in right]) / self._by_day(self._weight * counted)

    def _by_column(self, cells: Floats) -> dict[str, Floats]:
        """The first axis of `cells` is TP to TN. Each metric is the mean over the last axis, the column."""
        task, whole = self._task, FORMULAS["accuracy"](*cells)
        if task.exclusive and task.per_class:
            whole = task.columns * cells[0] / cells.sum(0)
        suffix = "_macro" * task.per_class
        found = {whole_metric(task): whole if task.exclusive else 1 - whole}
        return found | {name + suffix: FORMULAS[name](*cells) for name in OF_COUNTS}

    def _slopes(self) -> dict[str, Floats]:
        """By bin, halfway between the estimate and the labels."""
        weight = self._by_bin(self._weight)
        rows = weight[0].sum()
        weight, positive = weight / rows, self._by_bin(self._expected + self._actual) / (2 * rows)
        cells = _cells(positive, weight)[:, None]
        step = 1e-4 * (cells[0] + cells[2]).clip(1e-9)
        before, after = (self._by_column(cells + by * _TO_POSITIVE.T[..., None]) for by in (0, step))
        slopes = {name: ((after[name] - before[name]) / step).T[..., None] for name in before}
        ranked = _ranking_slopes(positive.sum(1), (weight - positive).sum(1))
        slopes |= {name + "_macro" * self._task.per_class: its[:, None] for name, its in ranked.items()}
        return {
            name: np.broadcast_to(np.nan_to_num(its, posinf=0, neginf=0) / len(weight), weight.shape).ravel()
            for name, its in slopes.items()
        }


def _cells(positive: Floats, weight: Floats) -> Floats:
    (fn, tp), (tn, fp) = positive.sum(2).T, (weight - positive).sum(2).T
    return np.array([tp, fp, fn, tn])


def _ranking_slopes(positive: Floats, negative: Floats) -> dict[str, Floats]:
    """By column and stretch: the influence of a positive, less that of a negative."""
    positives, negatives = positive.sum(1, keepdims=True), negative.sum(1, keepdims=True)
    found, passed = positives - positive.cumsum(1) + positive / 2, negative.cumsum(1) - negative / 2
    auc = (positive * passed).sum(1, keepdims=True) / (positives * negatives)
    taken = (found + negatives - passed).clip(1e-12)
    precision, lifts = found / taken, positive / taken
    area = (positive * precision).sum(1, keepdims=True) / positives
    return {
        "roc_auc": (passed / negatives - auc) / positives - (found / positives - auc) / negatives,
        "average_precision": (precision - area + lifts.cumsum(1) - lifts / 2) / positives,
    }
