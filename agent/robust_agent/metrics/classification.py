"""A classifier's metrics: for each class, averaged, and of the whole."""

from collections import defaultdict
from functools import cached_property, partial

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import MIN_EVENTS, Bounded, Numbers, tail_allowance
from robust_agent.metrics.accumulators.score_table import pooled
from robust_agent.metrics.accumulators.totals import WANDER, Totals
from robust_agent.metrics.auc import Ranking
from robust_agent.metrics.clustering import share_effect, share_of_flags
from robust_agent.metrics.count_metrics import (
    FEW_EVENTS,
    SHARE_PLACE,
    pooled_effects,
    pooled_exclusive,
    share_effects,
    table_metrics,
    time_effects,
)
from robust_agent.metrics.counts import COMPOSITES, OF_THE_POSITIVE, ONE_CLASS, SHARES, UNDEFINED, value_range
from robust_agent.metrics.losses import LOSSES
from robust_agent.metrics.matrix_metrics import Matrix, matrix_metrics
from robust_agent.metrics.metric import Measuring
from robust_agent.metrics.outside import macro_with_outside, with_missed_labels, without_false_misses
from robust_agent.metrics.score_metrics import (
    calibration_error,
    mean_losses,
    ranking_effects,
    ranking_metrics,
)
from robust_agent.tasks import Task

COUNTED = ("class_cells", "group_cells", "confusion", "row_cells")
SCORED = (*COUNTED, "scores", "class_losses", "row_losses", "calibration")
"""The accumulators that the metrics of counts, and of scores, read."""
TOO_FEW_EVENTS = "too few labels of the rarer class for an interval"
_ALL_RIGHT = 4
_SKEW_ALLOWANCE = 1.2
"""Adding the squares of lopsided intervals falls a little short."""


def to_estimate(name: str, bounded: Bounded | list[float]) -> Estimate:
    value, low, high = bounded
    return finite_estimate(value, low, high, UNDEFINED.get(name, ONE_CLASS), TOO_FEW_EVENTS)


def macro_averages(
    by_class: dict[str, Bounded], inflation: dict[str, float], seen: Flags, thin: Flags, z: float
) -> dict[str, Estimate]:
    """Means over the classes that have a value. `inflation` is for errors that the classes share."""
    value, low, high = np.array(list(by_class.values())).swapaxes(0, 1)
    defined = np.isfinite(value)
    classes = defined.sum(1)
    mean = np.where(defined, value, 0).sum(1) / classes
    reach = np.where(defined, [value - low, high - value], 0)
    # A thin class's bias does not average out over the classes as its noise does.
    factor = _SKEW_ALLOWANCE * tail_allowance(reach, z) * np.array([inflation[name] for name in by_class])
    spread = np.sqrt(factor * np.where(thin, 0, reach**2).sum(-1) + np.where(thin, reach, 0).sum(-1) ** 2)
    spread = np.minimum(spread, reach.sum(-1))
    # A class that occurs but has no value could have any; so could an absent one, if the metric is a ratio.
    ranges = np.array([value_range(name) for name in by_class]).T
    unknown = ((seen | np.isinf(ranges[1])[:, None]) & ~defined).sum(1)
    sums = mean * classes + spread * [[-1], [1]] + np.where(unknown > 0, unknown * ranges, 0)
    bounds = (sums / (classes + unknown)).clip(*ranges)
    averages = {}
    for name, count, *bounded in zip(
        by_class, classes.tolist(), mean.tolist(), *bounds.tolist(), strict=True
    ):
        estimate = to_estimate(name, bounded)
        if 0 < count < len(seen):
            estimate = replace(estimate, note=f"over the {count} of {len(seen)} classes that have a value")
        averages[f"{name}_macro"] = estimate
    return averages


def only_column(metrics: dict[str, Bounded]) -> dict[str, Estimate]:
    return {name: to_estimate(name, bounded.ravel().tolist()) for name, bounded in metrics.items()}


def _micro_averages(metrics: dict[str, Bounded]) -> dict[str, Estimate]:
    return {f"{name}_micro": estimate for name, estimate in only_column(metrics).items()}


def _withhold(metrics: dict[str, Bounded], events: Numbers) -> dict[str, Bounded]:
    for bounded in metrics.values():
        bounded[1:] = np.where(events < MIN_EVENTS - 0.5, np.nan, bounded[1:])
    return metrics


class Classified:
    """The metrics of labelled rows. The `*_by_class` values have an axis for the column."""

    def __init__(self, task: Task, totals: Totals, z: float, *, composites: bool = True) -> None:
        """`composites` are half the work of the metrics of counts."""
        assert totals.class_cells is not None
        self.task, self.totals, self.z = task, totals, z
        self._table_metrics = partial(table_metrics, composites=composites)
        self.cells, self.columns = totals.class_cells, task.columns
        self.effects = share_effects(self.cells, totals.group_cells, z)
        wander = totals.states.get(WANDER)
        own, pooled = (None, None) if wander is None else (wander[..., :-1], wander[..., -1:])
        self._time = time_effects(self.cells, own, z) + np.zeros_like(self.effects)
        self._pooled_time = time_effects(self.cells.sum(1)[:, None], pooled, z) + np.zeros((len(SHARES), 1))

    @cached_property
    def counts_by_class(self) -> dict[str, Bounded]:
        metrics = self._table_metrics(self.cells, self.effects, self.z, self._time)
        if not self.task.per_class and (cells := without_false_misses(self.cells, self.totals)):
            own = self._table_metrics(cells, self.effects, self.z, self._time)
            metrics |= {name: own[name] for name in OF_THE_POSITIVE if name in own}
        return metrics

    @cached_property
    def _ranking(self) -> Ranking:
        assert self.totals.scores is not None
        return Ranking(self.totals.scores)

    @cached_property
    def scores_by_class(self) -> dict[str, Bounded]:
        table, moments, bins = self.totals.scores, self.totals.class_losses, self.totals.calibration
        if table is None or moments is None or bins is None:
            return {}
        effects = ranking_effects(moments, self.z)
        metrics = ranking_metrics(self._ranking, effects, self.z)
        metrics |= zip(LOSSES, np.moveaxis(mean_losses(moments, self.z), -1, 0), strict=False)
        metrics["calibration_error"] = calibration_error(bins[:, : self.columns], effects[1], self.z)
        return _withhold(metrics, np.minimum(*(side.events for side in self._ranking.totals)))

    def count_metrics(self) -> dict[str, Estimate]:
        if not self.task.per_class:
            return only_column(self.counts_by_class)
        averages = macro_with_outside(self._macro(self.counts_by_class), self.counts_by_class, self.totals)
        if not self.task.exclusive:
            return averages | self._label_sets()
        assert self.totals.confusion is not None
        matrix = Matrix.of(self.totals.confusion, self.columns)
        accuracy = matrix.accuracy_interval(self.error_effect, self.z)
        mix = (self.effects + self._time)[SHARE_PLACE["jaccard"]] @ matrix.actual[: self.columns]
        whole = {"accuracy": accuracy} | matrix_metrics(matrix, max(self.error_effect, mix), self.z)
        estimates = {name: to_estimate(name, bounded) for name, bounded in whole.items()}
        estimates["balanced_accuracy"] = averages["recall_macro"]
        return estimates | averages | _micro_averages(pooled_exclusive(accuracy, self.columns))

    def score_metrics(self, *, micro: bool) -> dict[str, Estimate]:
        """Pooling the score tables is the costly part, which `micro` can leave out."""
        if not self.task.per_class:
            return only_column(self.scores_by_class)
        table, moments, bins = self.totals.scores, self.totals.row_losses, self.totals.calibration
        if table is None or moments is None or bins is None:
            return {}
        means = mean_losses(moments, self.z).T
        auc_effect, effect = ranking_effects(moments, self.z)
        shared = self._shared["mcc"] / self._shared_by_units
        together = dict(zip(LOSSES, means, strict=False))
        together["calibration_error"] = calibration_error(
            bins[:, : self.columns].sum(1), effect * shared, self.z
        )
        if micro:
            together |= ranking_metrics(
                Ranking(pooled(table)), (auc_effect * shared, effect * shared), self.z
            )
        positives, negatives = (side.events for side in self._ranking.totals)
        events = min(np.minimum(positives, negatives).sum(), moments.events)
        if self.task.exclusive:
            events = negatives.min()
        estimates = self._macro(self.scores_by_class) | _micro_averages(_withhold(together, events))
        estimates |= {f"{name}_macro": estimates[f"{name}_micro"] for name in LOSSES}
        if self.task.exclusive:
            whole = dict(zip(LOSSES, means[-len(LOSSES) :], strict=True))
            whole["calibration_error"] = calibration_error(bins[:, -1], effect, self.z)
            estimates |= {name: to_estimate(name, b) for name, b in _withhold(whole, events).items()}
        return estimates

    def _macro(self, by_class: dict[str, Bounded]) -> dict[str, Estimate]:
        tp, fp, fn, tn = self.cells.effective
        thin = np.minimum(tp + fn, fp + tn) < FEW_EVENTS * self.effects[SHARE_PLACE["recall"]]
        return macro_averages(by_class, self._shared, tp + fp + fn > 0, thin, self.z)

    def _label_sets(self) -> dict[str, Estimate]:
        moments = self.totals.row_cells
        assert moments is not None
        within_rows, within_units = self._pooled_effects
        cells = with_missed_labels(self.cells.sum(1)[:, None], self.totals)
        micro = self._table_metrics(cells, (within_rows * within_units)[:, None], self.z, self._pooled_time)
        whole = {
            "accuracy": share_of_flags(moments, _ALL_RIGHT, self.z),
            "hamming_loss": 1 - micro["accuracy"][[0, 2, 1], 0],
        }
        return {name: to_estimate(name, bounded) for name, bounded in whole.items()} | _micro_averages(micro)

    @cached_property
    def _pooled_effects(self) -> tuple[Floats, Floats]:
        assert self.totals.row_cells is not None
        return pooled_effects(self.totals.row_cells, self.z)

    @cached_property
    def error_effect(self) -> float:
        """The design effect of units and time on a row's errors, in whichever class."""
        errors = "precision" if self.task.exclusive and self.task.per_class else "accuracy"
        within_rows = 1 if self.task.exclusive else self._pooled_effects[0][SHARE_PLACE[errors]]
        return self._units_on_errors() + float(self._pooled_time[SHARE_PLACE[errors], 0] / within_rows)

    def _units_on_errors(self) -> float:
        groups = self.totals.group_cells
        if groups is None:
            return 1.0
        if not self.task.exclusive:
            return float(self._pooled_effects[1][SHARE_PLACE["accuracy"]])
        if not self.task.per_class:
            return float(self.effects[SHARE_PLACE["accuracy"], 0])
        sides = self.cells[:2].sum(1)  # A row is either a true or a false positive of the class predicted.
        return float(share_effect(groups[:2].sum(1).weights, sides, self.z))

    @cached_property
    def _shared_by_units(self) -> float:
        """A unit, or a day, that is hard in one class tends to be hard in all."""
        return max(1.0, self.error_effect / float((self.effects + self._time)[SHARE_PLACE["recall"]].mean()))

    @cached_property
    def _shared(self) -> dict[str, float]:
        """For each metric: how far the variance of its sum over the classes exceeds the sum of variances."""
        if not self.task.exclusive:
            within_rows = self._pooled_effects[0]
            own = {name: within_rows[SHARE_PLACE[name]] for name in SHARES}
            other = within_rows[1:].max()
        else:
            # An error counts against two classes, but against only one of their recalls or precisions.
            own = dict.fromkeys(SHARES.keys() - {"accuracy"}, 1.0)
            other = 2.0
        own["calibration_error"] = self.columns  # noise biases every class the same way
        inflation = {name: factor * self._shared_by_units for name, factor in own.items()}
        return defaultdict(lambda: other * self._shared_by_units, inflation)


def classifier_metrics(measuring: Measuring) -> dict[str, Estimate]:
    task, totals, z, wanted, _ = measuring
    if totals.class_cells is None:
        return {}
    composites = any(name.removesuffix("_macro").removesuffix("_micro") in COMPOSITES for name in wanted)
    classified = Classified(task, totals, z, composites=composites)
    sources = {metric.source for metric in wanted.values()}
    found = classified.count_metrics() if "classes" in sources else {}
    if "scores" in sources:
        found |= classified.score_metrics(micro=any(name.endswith("_micro") for name in wanted))
    return found
