"""Rows for which no label speaks, and how far they can move a metric."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Estimate
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.counts import FORMULAS, SHARES, value_range
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR, PREDICTION
from robust_agent.metrics.labels.bias import labelled_by_class
from robust_agent.metrics.metric import classifies
from robust_agent.tasks import Task

SMALL = 0.05
"""Of the rows. Where a metric has no bounds, a gap up to this is taken to be at most `WORSE` times as bad."""
WORSE = 3.0
_SQUARED = ("rmse", "r2", "pearson")


class Gap(NamedTuple):
    amounts: Floats
    """The rows' weight; then that by predicted class, or the size of the predicted numbers."""
    problem: str
    cure: str
    brief: bool = False
    """A short stretch of time. It is taken to hold no more than its share of any class."""
    waits: bool = False
    """It reaches the window's end, so its labels may yet come."""

    @property
    def reason(self) -> str:
        return f"{self.problem}. {self.cure}"


def served_amounts(task: Task, totals: Totals, holdout: float | None) -> Floats:
    """As in a `Gap`. `holdout` is the weight of a row, where heavier ones stand for censored rows too."""
    assert totals.coverage is not None
    counts = [totals.coverage[:1], *filter(None, [totals.served_classes])]
    found = np.concatenate([its.rows * holdout if holdout else its.weights for its in counts])
    return np.append(found, _size(totals, "served_numbers")) if task.numeric else found


def labelled_amounts(task: Task, totals: Totals) -> Floats:
    assert totals.coverage is not None
    weight = totals.coverage.weights[1:2]
    if task.numeric:
        return np.append(weight, _size(totals, "numbers"))
    if not classifies(task):
        return weight
    by_class = np.zeros(len(task.classes)) if totals.cells is None else labelled_by_class(task, totals)[0]
    return np.append(weight, by_class)


def _size(totals: Totals, name: str) -> float:
    if (moments := getattr(totals, name)) is None:
        return 0.0
    typical = np.hypot(moments.mean, np.sqrt(moments.variance)) * moments.scale
    return float(moments.total * typical[PREDICTION])


class Widening:
    """For one metric. An end that nothing limits becomes infinite."""

    def __init__(self, task: Task, totals: Totals, metric: str, of_class: str | None) -> None:
        """For a metric under other weights, `totals` and all amounts are under those."""
        self.task, self.totals, self.about = task, totals, described(task, metric, of_class)
        metric = "" if self.about.is_own_mean else self.about.plain_name
        if metric == "balanced_accuracy" and task.per_class and of_class is None:
            metric = "recall_macro"
        self.name, self.average = metric, ""
        if task.per_class and metric.endswith(("_macro", "_micro")):
            self.name, self.average = metric.rsplit("_", 1)
        self.column = None if of_class is None else task.classes.index(of_class)
        self.by_column = classifies(task) and bool(not task.per_class or of_class or self.average)
        self.counted = self.by_column and self.name in FORMULAS

    def over(self, estimate: Estimate, gap: Floats, whole: Floats, *, brief: bool) -> Estimate:
        """`gap` and `whole` are amounts."""
        share = float(gap[0] / whole[0])
        if share < 1e-9:
            return estimate
        if (own := self.about.own) and own.values and (span := own.values.span):
            return mixed(estimate, share, *span)
        of_rows = self.name in ("accuracy", "hamming_loss") and not (self.task.per_class and self.by_column)
        if of_rows or self.about.is_share:
            return mixed(estimate, share, 0, 1)
        if self.counted and not brief:
            assert self.totals.cells is not None
            called = gap[1:] if self.task.per_class else gap[1:][[self.task.positive]]
            known = self.totals.cells * (whole[0] - gap[0]) / self.totals.cells[:, 0].sum()
            return self._counting(estimate, known, called, (gap[0] - called).clip(0))
        heavy = self._weighty_share(gap, whole)
        if self.about.source == "numbers" or self.name.endswith("_loss") or self.name == "brier":
            return self._of_losses(estimate, share, heavy, small=brief or heavy <= SMALL)
        if brief or heavy <= SMALL:
            least, most = value_range(self.name)
            if math.isinf(most):
                return _between(estimate, _ends(estimate) * [(1 - heavy) ** 2, 1 / (1 - heavy + 1e-9) ** 2])
            return mixed(estimate, heavy, least, most)
        if self.name == "roc_auc" and not self.average:
            return mixed(estimate, self._unknown_pairs(share), 0, 1)
        return unbounded(estimate)

    def over_errors(self, estimate: Estimate, errors: Floats) -> Estimate:
        """`errors` is the share of false positives, then of false negatives, that may be none. By column."""
        assert self.totals.cells is not None
        cells, doubted = self.totals.cells.copy(), errors * self.totals.cells[1:3]
        cells[1:3] -= doubted
        if self.counted:
            return self._counting(estimate, cells, *doubted)
        share = float((doubted[0] if self.task.exclusive and self.task.per_class else doubted).sum())
        share /= self.totals.cells[:, 0].sum()
        if self.name in ("accuracy", "hamming_loss"):
            return _between(estimate, (_ends(estimate) + np.array([-share, share])).clip(0, 1))
        of_side = doubted.sum(0) / np.minimum(cells[0] + cells[2], cells[1] + cells[3])
        material = (
            np.nan_to_num(of_side).clip(0, 1)[slice(None) if self.column is None else self.column].mean()
        )
        return unbounded(estimate) if material > SMALL else estimate

    def _weighty_share(self, gap: Floats, whole: Floats) -> float:
        """The gap's share of the rows, or of what weighs most in the metric if that is larger."""
        shares = (gap / whole).clip(0, 1)
        parts = shares[1:] if self.column is None else shares[1:][[self.column]]
        if not len(parts := parts[np.isfinite(parts)]):
            return float(shares[0])
        return float(max(shares[0], parts.mean() if self.task.per_class else parts.max()))

    def _counting(self, estimate: Estimate, known: Floats, called: Floats, others: Floats) -> Estimate:
        """At their extremes, the unknown rows of each prediction are all positive or all negative."""
        assert self.totals.cells is not None and estimate.value is not None
        missed, none = others, np.zeros_like(called)
        if self.task.exclusive and self.average:  # A row is a miss of one class, not of all.
            missed = np.minimum(others, called.sum() / len(called) * (2 if self.average == "macro" else 1))
        at = slice(None) if self.column is None else slice(self.column, self.column + 1)
        called, others, missed, none = called[at], others[at], missed[at], none[at]
        corners = [
            known[:, at] + np.array([hits, called - hits, misses, others - misses])
            for hits in (none, called)
            for misses in (none, missed)
        ]
        tables = np.stack([self.totals.cells[:, at], *corners], 1)
        if self.average == "micro":
            tables = tables.sum(-1, keepdims=True)
        values = FORMULAS[self.name](*tables)
        values = values[:, np.isfinite(values[0])]
        moves = np.array([np.fmin.reduce(values), np.fmax.reduce(values)]) - values[0]
        moves, limits = moves.mean(1), np.array(value_range(self.name))
        if self.name in SHARES:  # Toward its limit, a share has less room for chance too.
            moves *= np.nan_to_num((limits - _ends(estimate)) / (limits - values[0].mean()), nan=1).clip(0, 1)
        return _between(estimate, (_ends(estimate) + moves).clip(*limits))

    def _of_losses(self, estimate: Estimate, share: float, heavy: float, *, small: bool) -> Estimate:
        """Unknown rows can take nothing from a sum of losses, and can add anything."""
        ends, name = _ends(estimate), self.name
        if name in ("r2", "pearson"):
            if not small:
                return unbounded(estimate)
            lost = (1 - ends) * [1 + (WORSE**2 - 1) * heavy, 1 - heavy]
            return _between(estimate, np.maximum(1 - lost, -1 if name == "pearson" else -np.inf))
        if self.about.direction != "lower" or ends[0] < 0:
            usual, numbers = np.abs(ends).max(), self.totals.numbers
            if name == "bias" and numbers is not None:
                usual = (numbers.mean * numbers.scale)[ABSOLUTE_ERROR]
            reach = heavy * WORSE * usual if small else np.inf
            return _between(estimate, ends * (1 - heavy) + [-reach, reach])
        power = 2 if name in _SQUARED else 1
        if name == "relative_mae":  # The baseline's errors in those rows are unknown too.
            return _between(estimate, ends * (1 + WORSE * heavy if small else np.inf) ** np.array([-1.0, 1]))
        factors = [1 - (heavy if name == "wape" else share), 1 + (WORSE**power - 1) * heavy]
        low, high = ends * np.array(factors) ** (1 / power)
        if not small:
            high = ends[1] + share * (2 - self.by_column - ends[1]) if name == "brier" else np.inf
        return _between(estimate, np.array([low, high]))

    def _unknown_pairs(self, share: float) -> float:
        """The largest share of the pairs of a positive and a negative that can have a row in the gap."""
        assert self.totals.cells is not None
        cells = self.totals.cells[:, self.column or 0]
        positives, negatives = (cells[:2] + cells[2:]) / cells.sum() * (1 - share)
        balanced = np.clip(0.5, positives, positives + share)
        return float(1 - positives * negatives / (balanced * (1 - balanced)))


def _ends(estimate: Estimate) -> Floats:
    return np.array([estimate.low, estimate.high], float)


def _between(estimate: Estimate, ends: Floats) -> Estimate:
    """Never narrower than it was."""
    assert estimate.low is not None and estimate.high is not None
    low, high = np.where(np.isnan(ends), [-np.inf, np.inf], ends).tolist()
    return replace(estimate, low=min(low, estimate.low), high=max(high, estimate.high))


def mixed(estimate: Estimate, share: float, least: float, most: float) -> Estimate:
    """With a share of the rows anywhere from `least` to `most`."""
    return _between(estimate, _ends(estimate) * (1 - share) + share * np.array([least, most]))


def shifted(estimate: Estimate, by: float, limits: tuple[float, float]) -> Estimate:
    return _between(estimate, (_ends(estimate) + np.array([min(by, 0), max(by, 0)])).clip(*limits))


def unbounded(estimate: Estimate) -> Estimate:
    return replace(estimate, low=-math.inf, high=math.inf)
