"""What a set of rows adds up to. Its size is bounded, and totals of parts merge into those of the whole."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats
from robust_agent.metrics.accumulators import latency
from robust_agent.metrics.accumulators.entries import NO_DOMAIN, Entries
from robust_agent.metrics.accumulators.moments import GROUPS, Moments, merge_moments, moments_of, side_by_side
from robust_agent.metrics.accumulators.score_table import (
    Probabilities,
    ScoreTable,
    as_served,
    coarse_bits,
    merge_tables,
    score_table,
)
from robust_agent.metrics.accumulators.tally import Tally, merge_tallies, tally
from robust_agent.metrics.losses import (
    calibration_bins,
    class_losses,
    of_top_score,
    probabilities,
    row_losses,
)
from robust_agent.tasks import Task

PREDICTION, OUTCOME, ERROR, ABSOLUTE_ERROR, ABSOLUTE_OUTCOME = range(5)
ALL_RIGHT = 4
LARGEST_NUMBER = 8e307
"""The difference of two such numbers is still finite."""
_CACHED_CELLS = 49_152
_QUICKLY_SORTED = 12_288
"""More scores than this are sorted once, for the labelled table and for the served one."""


class Totals(Struct, omit_defaults=True):
    """A field is None when no row bears on it."""

    failures: Moments | None = None
    in_domain: Moments | None = None
    latencies: Tally | None = None
    log_latency: Moments | None = None

    served_numbers: Moments | None = None
    """Regression: all predictions, labelled or not."""
    numbers: Moments | None = None
    """Regression: of the variables from PREDICTION to ABSOLUTE_OUTCOME."""

    served_classes: np.ndarray | None = None
    """How often each class was predicted, labelled or not."""
    confusion: Tally | None = None
    """Binary and multiclass: by outcome * classes + prediction."""
    cells: np.ndarray | None = None
    """TP, FP, FN and TN, by column."""
    group_cells: np.ndarray | None = None
    """The same, by group of units."""
    row_cells: Moments | None = None
    """Multilabel: each row's four cells summed over the labels, and ALL_RIGHT."""

    served_scores: ScoreTable | None = None
    scores: ScoreTable | None = None
    class_losses: Moments | None = None
    row_losses: Moments | None = None
    calibration: np.ndarray | None = None
    """Rows, sum of scores and positives, by column and bin. Multiclass adds a column for the top score."""


def total(task: Task, entries: Entries) -> Totals:
    totals, records = Totals(), entries.records
    _add_traffic(totals, _where(records, records["served"]))
    served = _where(records, records["served"] & records["answered"])
    labelled = _where(records, records["labelled"])
    if task.kind == "regression":
        _add_numbers(totals, served, labelled)
        return totals
    totals.served_classes = _count_classes(task, served["predicted"])
    if len(labelled):
        (_add_label_sets if task.kind == "multilabel" else _add_classes)(totals, task, labelled)
    if len(entries.scores):
        _add_scores(totals, task, _where(records, records["scored"]), entries.scores)
    return totals


def _where(values: NDArray[Any], chosen: Flags, axis: int = 0) -> NDArray[Any]:
    return values if chosen.all() else values.compress(chosen, axis)


def _add_traffic(totals: Totals, served: NDArray[Any]) -> None:
    totals.failures = moments_of(served["failed"].astype(float)[None], served["group"])
    checked = _where(served, served["in_domain"] != NO_DOMAIN)
    totals.in_domain = moments_of(checked["in_domain"].astype(float)[None], checked["group"])
    timed = _where(served, ~np.isnan(served["latency"]))
    if len(timed):
        logs = latency.log_seconds(timed["latency"])
        totals.latencies = latency.sketch(logs)
        totals.log_latency = moments_of(logs[None], timed["group"])


def number_variables(predicted: Floats, outcome: Floats) -> Floats:
    predicted, outcome = (values.clip(-LARGEST_NUMBER, LARGEST_NUMBER) for values in (predicted, outcome))
    error = predicted - outcome
    return np.array([predicted, outcome, error, np.abs(error), np.abs(outcome)])


def _add_numbers(totals: Totals, served: NDArray[Any], labelled: NDArray[Any]) -> None:
    predictions = served["predicted"].clip(-LARGEST_NUMBER, LARGEST_NUMBER)
    totals.served_numbers = moments_of(predictions[None], served["group"])
    totals.numbers = moments_of(
        number_variables(labelled["predicted"], labelled["outcome"]), labelled["group"]
    )


def _count_classes(task: Task, answers: NDArray[Any]) -> NDArray[Any]:
    return answers.sum(0) if task.kind == "multilabel" else np.bincount(answers, minlength=len(task.classes))


def class_flags(task: Task, answers: NDArray[Any]) -> Flags:
    """Columns by rows: the answer is, or includes, the column's class."""
    if task.kind == "multilabel":
        return np.ascontiguousarray(answers.T)
    classes = np.array([task.positive]) if task.kind == "binary" else np.arange(len(task.classes))
    flags: Flags = np.ascontiguousarray(answers) == classes.astype(answers.dtype)[:, None]
    return flags


def _add_classes(totals: Totals, task: Task, labelled: NDArray[Any]) -> None:
    classes = len(task.classes)
    predicted, outcome, group = (
        labelled[name].astype(np.int64) for name in ("predicted", "outcome", "group")
    )
    totals.confusion = tally((outcome * classes + predicted).astype(np.min_scalar_type(classes**2)))

    def count(answers: NDArray[Any], weights: Flags | None = None) -> NDArray[Any]:
        counts = np.bincount(answers * (GROUPS + 1) + group, weights, classes * (GROUPS + 1))
        return counts.reshape(classes, -1).astype(np.int64)

    _set_cells(
        totals, one_against_rest(task, count(outcome, predicted == outcome), count(predicted), count(outcome))
    )


def one_against_rest(
    task: Task, right: NDArray[Any], called: NDArray[Any], actual: NDArray[Any]
) -> NDArray[Any]:
    """TP, FP, FN and TN by column, from a confusion matrix's diagonal and margins."""
    cells = np.array([right, called - right, actual - right, actual.sum(0) - called - actual + right])
    return cells[:, [task.positive]] if task.kind == "binary" else cells


def _add_label_sets(totals: Totals, task: Task, labelled: NDArray[Any]) -> None:
    classes = len(task.classes)
    cell = 2 * ~labelled["predicted"].T + ~labelled["outcome"].T
    places = (cell * classes + np.arange(classes)[:, None]) * (GROUPS + 1) + labelled["group"]
    _set_cells(
        totals, np.bincount(places.ravel(), minlength=4 * classes * (GROUPS + 1)).reshape(4, classes, -1)
    )
    tp, fp, fn, tn = ((cell == which).sum(0) for which in range(4))
    totals.row_cells = moments_of(np.array([tp, fp, fn, tn, fp + fn == 0], float), labelled["group"])


def _set_cells(totals: Totals, by_group: NDArray[Any]) -> None:
    totals.cells = by_group.sum(-1)
    if by_group[..., :GROUPS].any():
        totals.group_cells = by_group[..., :GROUPS]


def _add_scores(totals: Totals, task: Task, scored: NDArray[Any], logged: Floats) -> None:
    def chosen(rows: Flags) -> tuple[Probabilities, Flags]:
        scores = probabilities(task, _where(logged.T, rows, 1).T)
        return scores, class_flags(task, _where(scored["predicted"], rows))

    served, left = [], scored["served"]
    if len(labelled := _where(scored, scored["labelled"])):
        scores, predicted = chosen(scored["labelled"])
        positive = class_flags(task, labelled["outcome"])
        totals.scores = score_table(scores, predicted, positive)
        _add_losses(totals, task, scores, positive, labelled["group"])
        if logged.size > _QUICKLY_SORTED and labelled["served"].all():
            served, left = [as_served(totals.scores)], left & ~scored["labelled"]
    if left.any():
        served.append(score_table(*chosen(left), None, coarse_bits(logged.shape[1])))
    totals.served_scores = _merge_field(served)


def _add_losses(
    totals: Totals, task: Task, scores: Probabilities, positive: Flags, groups: NDArray[Any]
) -> None:
    """A few classes at a time, so that their losses stay in the processor's cache."""
    step = max(1, _CACHED_CELLS // len(groups))
    moments, bins, sums = [], [], np.zeros(1)
    for start in range(0, len(positive), step):
        some = slice(start, start + step)
        losses = class_losses(Probabilities(scores.yes[some], scores.no[some]), positive[some])
        moments.append(moments_of(losses, groups))
        bins.append(calibration_bins(scores.yes[some], positive[some]))
        if task.kind != "binary":
            sums = sums + losses.sum(0)
    if task.kind == "multiclass":
        bins.append(calibration_bins(*of_top_score(scores.yes, positive)))
    totals.class_losses = side_by_side([part for part in moments if part])
    totals.calibration = np.concatenate(bins, 1)
    if task.kind != "binary":
        totals.row_losses = moments_of(row_losses(task, scores, positive, sums / len(positive)), groups)


_MERGERS: dict[type, Callable[[Any], Any]] = {
    Moments: merge_moments,
    Tally: merge_tallies,
    ScoreTable: merge_tables,
    np.ndarray: sum,
}


def merge_totals(parts: Sequence[Totals]) -> Totals:
    return Totals(*map(_merge_field, zip(*map(astuple, parts), strict=True)))


def _merge_field(values: Sequence[Any]) -> Any:
    present = [value for value in values if value is not None]
    if len(present) > 1:
        return _MERGERS[type(present[0])](present)
    return present[0] if present else None
