"""Metrics as smooth functions of sums over rows, so that a standard error can be taken over units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints, Rows
from robust_agent.metrics.accumulators.loose import has_scores
from robust_agent.metrics.accumulators.totals import class_flags, outcome_flags
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.counts import FORMULAS, OF_THE_POSITIVE, SHARES
from robust_agent.metrics.losses import LOSSES, class_losses, probabilities, row_losses, true_classes
from robust_agent.metrics.matrix_metrics import Linearised, Matrix
from robust_agent.tasks import Task
from robust_agent.tasks.own import OwnMetric

MAX_MATRIX_CLASSES = 100
"""A metric of the whole confusion matrix keeps a sum for each of its cells."""
_OF_THE_MATRIX = ("mcc", "cohen_kappa", "confusion_entropy")
_STEP = 1e-6
_FRACTIONS = {**SHARES, "f1": ((2, 0, 0, 0), (2, 1, 1, 0))}


class Terms(NamedTuple):
    """What each row adds to which sums. Both are terms by rows."""

    places: Ints
    amounts: Floats


@dataclass(frozen=True)
class Additive:
    width: int
    """How many sums there are."""
    usable: Callable[[Rows], Flags]
    terms: Callable[[Rows], Terms]
    """Of usable rows."""
    linearise: Callable[[Floats], Linearised]
    """The metric of the sums, and its slope in each."""
    counts_rows: bool = False
    """The sums count rows by kind."""
    fraction: Floats | None = None
    """If the metric is one fraction, or its root: how much of each sum is above the line, and below it."""
    is_root: bool = False


def additive(task: Task, name: str, of_class: str | None = None) -> Additive | None:
    """None for a metric that is not based on counts, is no mean of losses, and has no `terms`."""
    if own := described(task, name, of_class).own:
        return _of_own(task, own)
    base, _, average = name.rpartition("_") if name.endswith(("_macro", "_micro")) else (name, "", "")
    column = None if of_class is None else task.classes.index(of_class)
    whole = task.per_class and not average and column is None
    if terms := described(task, name, of_class).terms:
        return _ratio_of(partial(terms, task))
    if name == "error_rate":
        return share_of(_all, lambda rows: ~_all(rows) if rows.failed is None else rows.failed)
    if name == "positive_rate":
        return share_of(lambda rows: rows.answered, lambda rows: rows.predicted == task.positive)
    if name == "domain_coverage":
        return share_of(_all, lambda rows: _all(rows) if rows.in_domain is None else rows.in_domain)
    if name == "rmse":
        squares = mean_of(_labelled, lambda rows: task.errors(rows) ** 2)
        return replace(squares, linearise=_root_of_ratio, is_root=True)
    if base in LOSSES:
        return mean_of(
            lambda rows: rows.labelled & has_scores(rows),
            partial(_losses, task, LOSSES.index(base), column, whole),
        )
    if whole and name != "balanced_accuracy":
        return _of_whole_answers(task, name)
    if base not in FORMULAS:
        return None
    linearise = partial(linearised_table, "recall" if whole else base, pooled=average == "micro")
    width = 4 * (task.columns if column is None else 1)
    cells = partial(_cells, task, column, base in OF_THE_POSITIVE, average == "micro")
    is_fraction = base in _FRACTIONS and (width == 4 or average == "micro")
    fraction = np.repeat(np.array(_FRACTIONS[base], float), width // 4, 1) if is_fraction else None
    return Additive(width, _labelled, cells, linearise, counts_rows=True, fraction=fraction)


def _of_own(task: Task, own: OwnMetric) -> Additive | None:
    if values := own.values:
        tag, known = values.tag, _labelled if own.needs_outcome else _all
        found = mean_of(lambda rows: known(rows) & ~np.isnan(rows.own[tag]), lambda rows: rows.own[tag])
        if values.span == (0, 1) and not values.expression.results[2:]:
            found = share_of(found.usable, lambda rows: rows.own[tag] > 0)
        return weighed(found, own.weights.tag) if own.weights else found
    plain = additive(task, str(own.metric))
    return plain and own.weights and weighed(plain, own.weights.tag)


def weighed(plain: Additive, tag: str) -> Additive:
    def terms(rows: Rows) -> Terms:
        places, amounts = plain.terms(rows)
        return Terms(places, amounts * rows.own[tag])

    return Additive(
        plain.width, lambda rows: plain.usable(rows) & (rows.own[tag] > 0), terms, plain.linearise
    )


def mean_of(usable: Callable[[Rows], Flags], values: Callable[[Rows], Floats]) -> Additive:
    return _one_over_the_other(usable, lambda rows: _pair(values(rows), np.ones(len(rows))))


def _one_over_the_other(usable: Callable[[Rows], Flags], terms: Callable[[Rows], Terms]) -> Additive:
    return Additive(2, usable, terms, _ratio, fraction=np.eye(2))


def share_of(usable: Callable[[Rows], Flags], flags: Callable[[Rows], Flags]) -> Additive:
    def linearise(sums: Floats) -> Linearised:
        return Linearised(sums[1] / sums.sum(), np.array([-sums[1], sums[0]]) / sums.sum() ** 2)

    def terms(rows: Rows) -> Terms:
        return _counted(flags(rows)[None])

    return Additive(2, usable, terms, linearise, counts_rows=True, fraction=np.array([[0.0, 1], [1, 1]]))


def _all(rows: Rows) -> Flags:
    return np.ones(len(rows), np.bool_)


def _labelled(rows: Rows) -> Flags:
    return rows.labelled


def _counted(places: Ints | Flags) -> Terms:
    return Terms(places.astype(np.int64), np.ones(places.shape))


def _pair(above: Floats, below: Floats) -> Terms:
    return Terms(np.arange(2)[:, None], np.array([above, below], float))


def _ratio(sums: Floats) -> Linearised:
    value = sums[0] / sums[1]
    return Linearised(value, np.array([1, -value]) / sums[1])


def _root_of_ratio(sums: Floats) -> Linearised:
    square, slopes = _ratio(sums)
    return Linearised(np.sqrt(square), slopes / (2 * np.sqrt(square) or 1))


def _ratio_of(terms: Callable[[Rows], tuple[Floats, Floats]]) -> Additive:
    def usable(rows: Rows) -> Flags:
        known = rows.labelled.copy()
        if known.any():
            known[rows.labelled] = ~np.isnan(terms(rows[rows.labelled])[0])
        return known

    return _one_over_the_other(usable, lambda rows: _pair(*terms(rows)))


def _losses(task: Task, loss: int, column: int | None, whole: bool, rows: Rows) -> Floats:
    assert rows.scores is not None
    scores = probabilities(task, rows.scores.reshape(len(rows), task.columns))
    positive = true_classes(task, rows, scores)
    by_class = class_losses(scores, positive)
    if column is not None:
        return np.asarray(by_class[column, loss])
    by_row = row_losses(task, scores, positive, by_class.mean(0))
    return np.asarray(by_row[loss - len(LOSSES) if whole else loss])


def _of_whole_answers(task: Task, name: str) -> Additive | None:
    classes = len(task.classes)
    if name == "accuracy":
        return share_of(_labelled, lambda rows: task.errors(rows) == 0)
    if name == "hamming_loss":
        return _one_over_the_other(_labelled, _wrong_labels)
    if name not in _OF_THE_MATRIX or classes > MAX_MATRIX_CLASSES:
        return None

    def linearise(sums: Floats) -> Linearised:
        occupied = np.flatnonzero(sums)
        matrix = Matrix(*np.divmod(occupied, classes), sums[occupied], classes)
        value, influence = getattr(matrix, name)()
        slopes = np.zeros(len(sums))
        slopes[occupied] = (influence - matrix.shares @ influence) / matrix.rows
        return Linearised(value, slopes)

    def cells(rows: Rows) -> Terms:
        return _counted((rows.outcome * classes + rows.predicted)[None])

    return Additive(classes * (classes + 1), _labelled, cells, linearise, counts_rows=True)


def _wrong_labels(rows: Rows) -> Terms:
    beyond = np.zeros(len(rows)) if rows.outside is None else rows.outside > 0
    return _pair((rows.predicted != rows.outcome).sum(1) + beyond, rows.outcome.shape[1] + beyond)


def _cells(task: Task, column: int | None, for_the_positive: bool, pooled: bool, rows: Rows) -> Terms:
    """The sums are TP, FP, FN and TN by column."""
    cell = 2 * ~class_flags(task, rows.predicted) + ~outcome_flags(
        task, rows, for_the_positive=for_the_positive
    )
    cell = cell if column is None else cell[[column]]
    places, amounts = _counted(cell * len(cell) + np.arange(len(cell))[:, None])
    if not pooled or rows.outside is None:
        return Terms(places, amounts)
    missed = np.full(len(rows), 2 * len(cell))  # Pooled, any column's FN will do.
    return Terms(np.vstack([places, missed]), np.vstack([amounts, rows.outside > 0]))


def linearised_table(name: str, sums: Floats, *, pooled: bool) -> Linearised:
    """The mean over the columns that have a value, as in the report."""
    by_column = sums.reshape(4, -1)
    cells = by_column.sum(1, keepdims=True) if pooled else by_column
    steps = _STEP * np.maximum(cells, 1)
    values = FORMULAS[name](*cells)
    moved = np.array([FORMULAS[name](*(cells + steps * one[:, None])) for one in np.eye(4)])
    defined = np.isfinite(values)
    slopes = np.where(defined, (moved - values) / steps, 0) / defined.sum()
    return Linearised(values[defined].sum() / defined.sum(), np.broadcast_to(slopes, by_column.shape).ravel())
