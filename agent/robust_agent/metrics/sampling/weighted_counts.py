"""The metrics of counts from a weighted sample.

Each gets the ordinary interval, at the size of the uniform sample that would be as precise for that metric
(Korn and Graubard 1998).
"""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import Bounded
from robust_agent.metrics.accumulators.totals import class_flags
from robust_agent.metrics.classification import macro_averages, only_column
from robust_agent.metrics.count_metrics import FEW_EVENTS, pooled_multiclass, table_metrics
from robust_agent.metrics.counts import FORMULAS, SHARES
from robust_agent.metrics.matrix_metrics import Matrix, matrix_metrics
from robust_agent.metrics.sampling.weighted import Weighted
from robust_agent.tasks import Task

UNSEEN_ROWS = 0.7
"""A sample may lack the errors among the rows that it seldom draws, so each cell allows for so many."""


class Tables(NamedTuple):
    metrics: dict[str, Bounded]
    """With an axis for the column."""
    shared: dict[str, float]
    """How far the variance of each metric's sum over the columns exceeds the sum of its variances."""
    cells: Floats


def gradient(metric: str, cells: Floats) -> Floats:
    """What one more row in each of TP, FP, FN and TN does to the metric, by column. No cell may be empty."""
    steps = np.eye(4)[..., None] * cells * 1e-4
    up, down = (FORMULAS[metric](*(cells + sign * steps).swapaxes(0, 1)) for sign in (1, -1))
    return np.asarray((up - down) / (2e-4 * cells))


def cell_flags(predicted: Flags, positive: Flags) -> Flags:
    """TP, FP, FN and TN on a new first axis."""
    return np.array(
        [predicted & positive, predicted & ~positive, ~predicted & positive, ~predicted & ~positive]
    )


def tables(sample: Weighted, members: Floats | Flags, z: float, names: list[str]) -> Tables:
    """`members` is cells by columns by rows: how often each row counts in each cell."""
    weights = sample.weights
    cells = members @ weights
    sides = members[::2] + members[1::2]
    usual, heavy = (
        np.nan_to_num(sides @ weights**power / (sides @ weights ** (power - 1)), nan=sample.typical_weight)
        for power in (1, 3)
    )
    allowance, heavy = UNSEEN_ROWS * usual.repeat(2, 0), heavy.repeat(2, 0)
    smoothed = cells + allowance
    metrics, shared = {}, {}
    for name in names:
        slopes = gradient(name, smoothed)
        influence = np.einsum("kc,kcn->nc", slopes, members)
        variance = sample.variance(influence)
        # Each bound allows for unseen rows in the cells that would pull the metric its way.
        unseen = allowance * slopes**2 * [slopes < 0, slopes > 0]
        variances = variance + (heavy * unseen).sum(1)
        effective = np.nan_to_num(variances / (cells * slopes**2 + unseen).sum(1), nan=sample.typical_weight)
        both = table_metrics(np.tile(cells, 2) / effective.ravel(), np.ones((len(SHARES), effective.size)), z)
        below, above = np.split(both[name], 2, 1)
        metrics[name] = np.array([below[0], below[1], above[2]])
        together = sample.variance(influence.sum(1, keepdims=True))[0]
        shared[name] = max(1.0, float(together / variance.sum()))
    return Tables(metrics, shared, members.sum(-1))


def by_class(task: Task, rows: Rows, sample: Weighted, z: float, names: list[str]) -> Tables:
    return tables(sample, _members(task, rows), z, names)


def averaged(
    by_class: dict[str, Bounded], shared: dict[str, float], cells: Floats, z: float
) -> dict[str, Estimate]:
    tp, fp, fn, tn = cells
    return macro_averages(by_class, shared, tp + fp + fn > 0, np.minimum(tp + fn, fp + tn) < FEW_EVENTS, z)


def count_metrics(
    task: Task, rows: Rows, sample: Weighted, z: float, wanted: list[str]
) -> dict[str, Estimate]:
    """At least the `wanted` ones."""
    stems = {name.removesuffix("_macro").removesuffix("_micro") for name in wanted}
    if task.kind == "binary":
        return only_column(by_class(task, rows, sample, z, sorted(stems)).metrics)
    names = sorted(stems & FORMULAS.keys() | {"recall", "accuracy"})
    estimates = averaged(*by_class(task, rows, sample, z, names), z)
    right = (rows.predicted == rows.outcome).reshape(len(rows), -1).all(1)[None]
    whole = tables(sample, cell_flags(np.ones_like(right), right), z, ["precision"])
    accuracy = whole.metrics["precision"][:, 0]
    found = {"accuracy": accuracy}
    if task.kind == "multilabel":
        micro = tables(sample, _members(task, rows).sum(1, keepdims=True), z, names).metrics
        found["hamming_loss"] = 1 - micro["accuracy"][[0, 2, 1], 0]
    else:
        micro = pooled_multiclass(accuracy, len(task.classes))
        found |= _whole_matrix(task, rows, sample, z)
        estimates["balanced_accuracy"] = estimates["recall_macro"]
    pooled = {f"{name}_micro": estimate for name, estimate in only_column(micro).items()}
    return estimates | pooled | only_column(found)


def _members(task: Task, rows: Rows) -> Flags:
    return cell_flags(class_flags(task, rows.predicted), class_flags(task, rows.outcome))


def _whole_matrix(task: Task, rows: Rows, sample: Weighted, z: float) -> dict[str, Bounded]:
    classes = len(task.classes)
    keys, places = np.unique(rows.outcome * classes + rows.predicted, return_inverse=True)
    scale = len(rows) / sample.weights.sum()
    matrix = Matrix(*np.divmod(keys, classes), np.bincount(places, sample.weights) * scale, classes)
    influence = np.nan_to_num(matrix.cohen_kappa().influence[places])
    return matrix_metrics(matrix, sample.effective_weight(influence) * scale, z)
