"""The metrics of predicted classes."""

from functools import partial

import numpy as np

from robust_agent.core.arrays import Ints
from robust_agent.metrics.accumulators.moments import GROUPS, Moments
from robust_agent.metrics.accumulators.tally import Counts, Tally, tally
from robust_agent.metrics.accumulators.totals import Batch, accumulator, class_flags, outcome_flags
from robust_agent.metrics.classification import COUNTED, classifier_metrics
from robust_agent.metrics.metric import Direction, Metric, classifies, register
from robust_agent.tasks import Task

_OF_A_CLASS: list[tuple[str, str, Direction, str]] = [
    ("prevalence", "5.2.3", "neither", "Share of labelled rows that are truly positive."),
    ("accuracy", "5.2.3", "higher", "Share of predictions that are right."),
    ("balanced_accuracy", "5.2.3", "higher", "Mean of the recalls of the classes."),
    ("recall", "5.2.3", "higher", "Share of positives that the model finds."),
    ("specificity", "5.2.3", "higher", "Share of negatives that the model calls negative."),
    ("false_negative_rate", "5.2.3", "lower", "Share of positives that the model misses."),
    ("false_positive_rate", "5.2.3", "lower", "Share of negatives that the model calls positive."),
    ("precision", "5.2.3", "higher", "Share of positive predictions that are right."),
    ("negative_predictive_value", "5.2.3", "higher", "Share of negative predictions that are right."),
    ("false_discovery_rate", "5.2.3", "lower", "Share of positive predictions that are wrong."),
    ("false_omission_rate", "5.2.3", "lower", "Share of negative predictions that are wrong."),
    ("positive_likelihood_ratio", "5.2.3", "higher", "Recall over the false positive rate."),
    ("negative_likelihood_ratio", "5.2.3", "lower", "The false negative rate over specificity."),
    ("diagnostic_odds_ratio", "5.2.3", "higher", "The positive likelihood ratio over the negative one."),
    ("f1", "5.2.3", "higher", "Harmonic mean of precision and recall."),
    ("mcc", "5.2.3", "higher", "Matthews correlation of predictions with outcomes, from -1 to 1."),
    ("cohen_kappa", "5.2.4", "higher", "Agreement of predictions with outcomes beyond chance; 1 is perfect."),
    ("lift", "5.2.3", "higher", "Precision over prevalence."),
    ("confusion_entropy", "5.2.3", "lower", "How widely errors scatter over the confusion matrix."),
]
_OF_A_MATRIX = ("balanced_accuracy", "mcc", "cohen_kappa", "confusion_entropy")


def _applies(name: str, task: Task) -> bool:
    if not task.per_class:
        return task.exclusive
    return name == "accuracy" or (name in _OF_A_MATRIX and task.exclusive)


for row in _OF_A_CLASS:
    register(Metric(*row, "classes", partial(_applies, row[0]), COUNTED, classifier_metrics, of_class=True))
register(
    Metric(
        *("hamming_loss", "5.2.3", "lower", "Share of single labels that are wrong."),
        *("classes", lambda task: task.per_class and not task.exclusive, COUNTED, classifier_metrics),
    )
)


@accumulator("served_classes", Counts, classifies)
def _served_classes(batch: Batch) -> Counts:
    """How often each class was predicted, labelled or not."""
    task, rows, chosen = batch.task, batch.rows, batch.served & batch.rows.answered
    if task.exclusive:
        return batch.counts(rows.predicted, len(task.classes), chosen)
    return batch.flags(class_flags(task, rows.predicted) & chosen)


@accumulator("confusion", Tally, lambda task: task.exclusive)
def _confusion(batch: Batch) -> Tally | None:
    """By outcome * classes + prediction. An outcome that is no class comes after them."""
    classes, rows = len(batch.task.classes), batch.labelled.rows
    narrow = np.min_scalar_type(classes * (classes + 1))
    keys = (rows.outcome.astype(np.int64) * classes + rows.predicted).astype(narrow)
    return tally(keys, None, batch.labelled.weights) if len(rows) else None


@accumulator("class_cells", Counts, classifies)
def _class_cells(batch: Batch) -> Counts | None:
    """TP, FP, FN and TN, by column."""
    return batch.labelled.once(_cells_by_group).sum(2) if len(batch.labelled.rows) else None


@accumulator("group_cells", Counts, classifies)
def _group_cells(batch: Batch) -> Counts | None:
    """Their weights alone, by group of units."""
    if not (batch.labelled.groups < GROUPS).any():
        return None
    powers = batch.labelled.once(_cells_by_group).powers
    return Counts(powers[None, len(powers) // 2, ..., :GROUPS])


@accumulator("row_cells", Moments, lambda task: classifies(task) and not task.exclusive)
def _row_cells(batch: Batch) -> Moments | None:
    """Each row's four cells summed over the labels, and whether all are right."""
    tp, fp, fn, tn = ((batch.labelled.once(_cell) == which).sum(0) for which in range(4))
    if (outside := batch.labelled.rows.outside) is not None:
        fn = fn + (outside > 0)
    return batch.labelled.moments(np.array([tp, fp, fn, tn, fp + fn == 0]))


def _cell(batch: Batch) -> Ints:
    """Columns by rows."""
    return 2 * ~class_flags(batch.task, batch.rows.predicted) + ~outcome_flags(batch.task, batch.rows)


def _cells_by_group(batch: Batch) -> Counts:
    columns, slots = batch.task.columns, GROUPS + 1 if batch.groups.min() < GROUPS else 1
    groups = batch.groups if slots > 1 else np.zeros_like(batch.groups)
    if not (batch.task.exclusive and batch.task.per_class):
        places = (batch.once(_cell) * columns + np.arange(columns)[:, None]) * slots + groups
        return Counts(batch.counts(places, 4 * columns * slots).powers.reshape(-1, 4, columns, slots))
    # A row touches two classes at most, and is a true negative of the others.
    predicted, outcome = batch.rows.predicted.astype(np.int64), batch.rows.outcome.astype(np.int64)
    wrong, size = predicted != outcome, 4 * columns * slots
    called = batch.counts((wrong * columns + predicted) * slots + groups, size)
    missed = batch.counts((2 * columns + outcome) * slots + groups, size, wrong & (outcome < columns))
    cells = (called + missed).powers.reshape(-1, 4, columns, slots)
    cells[:, 3] = cells[:, :2].sum((1, 2))[:, None] - cells.sum(1)
    if batch.weights is not None:  # Taking heavy rows from the whole would lose the light ones that are left.
        for column in np.flatnonzero((cells[:, 3].sum(-1) < 0.01 * cells.sum((1, 3))).any(0)):
            untouched = (predicted != column) & (outcome != column)
            cells[:, 3, column] = batch.counts(groups, slots, untouched).powers
        cells = cells.clip(0)
    return Counts(cells)
