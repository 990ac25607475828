"""The metrics of a classifier's scores."""

from functools import partial
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Rows
from robust_agent.metrics.accumulators.loose import has_scores
from robust_agent.metrics.accumulators.moments import Moments, moments_of, side_by_side
from robust_agent.metrics.accumulators.score_table import (
    Probabilities,
    ScoreTable,
    as_served,
    coarse_bits,
    score_table,
)
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Batch, accumulator, class_flags, only
from robust_agent.metrics.classification import SCORED, classifier_metrics
from robust_agent.metrics.losses import (
    calibration_bins,
    class_losses,
    of_top_score,
    probabilities,
    row_losses,
    true_classes,
)
from robust_agent.metrics.metric import Direction, Metric, classifies, register
from robust_agent.tasks import Task

_CACHED_CELLS = 49_152
_QUICKLY_SORTED = 12_288
"""More scores than this are sorted once, for the labelled table and for the served one."""

_METRICS: list[tuple[str, str, Direction, str]] = [
    ("roc_auc", "5.2.3", "higher", "Chance that a positive scores above a negative."),
    ("average_precision", "5.2.3", "higher", "Area under the precision-recall curve."),
    ("hinge_loss", "5.2.4", "lower", "Mean shortfall of the true class's log-odds from a margin of 1."),
    ("log_loss", "5.2.4", "lower", "Mean negative log of the probability given to the true class."),
    ("brier", "5.2.4", "lower", "Mean squared error of the probabilities."),
    ("calibration_error", "5.2.4", "lower", "Mean gap between score and observed frequency, in ten bins."),
]


def _applies(name: str, task: Task) -> bool:
    return task.exclusive and not (task.per_class and name in ("roc_auc", "average_precision"))


for row in _METRICS:
    register(Metric(*row, "scores", partial(_applies, row[0]), SCORED, classifier_metrics, of_class=True))


class _Scored(NamedTuple):
    served_scores: ScoreTable | None = None
    scores: ScoreTable | None = None
    class_losses: Moments | None = None
    calibration: Counts | None = None
    """Rows, scores and positives, by column and bin. One of several classes adds a column: the top score."""
    row_losses: Moments | None = None


def _scored(batch: Batch) -> _Scored:
    task, rows, scored = batch.task, batch.rows, has_scores(batch.rows)
    if rows.scores is None or not scored.any():
        return _Scored()
    logged = np.asarray(rows.scores, float).reshape(len(rows), task.columns).T

    def of(chosen: Flags) -> tuple[Probabilities, Flags]:
        return probabilities(task, only(chosen, logged).T), class_flags(
            task, only(chosen, rows.predicted.T).T
        )

    found, served, left = _Scored(), [], scored & batch.served
    if (labelled := scored & rows.labelled).any():
        scores, predicted = of(labelled)
        answers = Rows(rows.predicted, rows.answered, rows.outcome, labelled, outside=rows.outside)
        positive = true_classes(
            task, answers if labelled.all() else answers[np.flatnonzero(labelled)], scores
        )
        table = score_table(scores, predicted, positive, weights=batch.weights_of(labelled))
        found = _Scored(None, table, *_losses(batch, labelled, scores, positive))
        if logged.size > _QUICKLY_SORTED and batch.served.all():
            served, left = [as_served(table)], left & ~labelled
    if left.any():
        served.append(score_table(*of(left), None, coarse_bits(task.columns), batch.weights_of(left)))
    return found._replace(served_scores=ScoreTable.merge(served) if served[1:] else next(iter(served), None))


def _losses(
    batch: Batch, chosen: Flags, scores: Probabilities, positive: Flags
) -> tuple[Moments, Counts, Moments | None]:
    """A few classes at a time, so that their losses stay in the processor's cache."""
    task, groups, weights = batch.task, only(chosen, batch.groups), batch.weights_of(chosen)
    step = max(1, _CACHED_CELLS // len(groups))
    moments, columns, sums = [], [], np.zeros(1)
    for start in range(0, len(positive), step):
        some = slice(start, start + step)
        losses = class_losses(Probabilities(scores.yes[some], scores.no[some]), positive[some])
        moments.append(moments_of(losses, groups, weights))
        columns.append((scores.yes[some], positive[some]))
        if task.per_class:
            sums = sums + losses.sum(0)
    if task.per_class and task.exclusive:
        columns.append(of_top_score(scores.yes, positive))
    powers = [None] if weights is None else [None, *weights]
    bins = np.array([np.concatenate([calibration_bins(*some, by) for some in columns], 1) for by in powers])
    by_row = row_losses(task, scores, positive, sums / len(positive)) if task.per_class else None
    return (
        side_by_side([part for part in moments if part]),
        Counts(bins),
        None if by_row is None else moments_of(by_row, groups, weights),
    )


accumulator("served_scores", ScoreTable, classifies)(lambda batch: batch.once(_scored).served_scores)
accumulator("scores", ScoreTable, classifies)(lambda batch: batch.once(_scored).scores)
accumulator("class_losses", Moments, classifies)(lambda batch: batch.once(_scored).class_losses)
accumulator("calibration", Counts, classifies)(lambda batch: batch.once(_scored).calibration)
accumulator("row_losses", Moments, lambda task: task.per_class)(lambda batch: batch.once(_scored).row_losses)
