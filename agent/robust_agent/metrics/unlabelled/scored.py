"""One day's scores beside its labels, in few enough sums to keep. Any calibration can be checked on them."""

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.accumulators.loose import has_scores
from robust_agent.metrics.accumulators.score_table import Probabilities, ScoreTable, score_table
from robust_agent.metrics.accumulators.totals import Batch, Totals, class_flags
from robust_agent.metrics.classification import Classified
from robust_agent.metrics.labels.bias import MATERIAL_RATIO, one_class
from robust_agent.metrics.labels.sample import UNDIVIDED, Labels, Strata
from robust_agent.metrics.losses import probabilities, true_classes
from robust_agent.metrics.outside import unscored_errors
from robust_agent.metrics.summary import Summary, folded, totals_of
from robust_agent.metrics.unlabelled.calibration import bins_of, log_odds_of
from robust_agent.tasks import Task


class Scored(Struct, frozen=True, array_like=True):
    called: np.ndarray
    """The weights of all answers, and their squares: by column those that name it, and last all of them."""
    labels: int = 0
    """0 unless they represent the day, since others could contradict a sound estimate."""
    bins: np.ndarray | None = None
    """Those that hold a label, as from `bins_of`."""
    sums: np.ndarray | None = None
    """By bin: w and w² of all labels, the same of positive ones, and w times the log-odds and its square."""
    partial: bool = False
    """Enough labels are missing for the others to be selective."""
    unscored: float = 0.0
    """As `unscored_errors`."""


def called(totals: Totals) -> Floats | None:
    if totals.served_classes is None or totals.coverage is None:
        return None
    parts = totals.served_classes, totals.coverage[:1]
    return np.hstack([[its.weights, its.squares] for its in parts])


def represent(task: Task, summary: Summary, strata: Strata) -> bool:
    """Whether a day's labels can check an estimate."""
    partial = 0 < summary.labelled < MATERIAL_RATIO * summary.answered
    return not (partial and Labels(task, summary, strata).bias)


@np.errstate(all="ignore")
def scored(task: Task, summary: Summary, strata: Strata = UNDIVIDED) -> Scored | None:
    """None without scores."""
    totals = totals_of(task, summary := folded(task, summary) if summary.totals is None else summary)
    if totals.served_scores is None or (answers := called(totals)) is None:
        return None
    table, partial = totals.scores, summary.labelled < MATERIAL_RATIO * summary.answered
    if table is None or totals.class_cells is None:
        return Scored(answers)
    # A day's few labels are often of one class by chance. Only a run of such days tells.
    if partial and not one_class(task, totals) and not represent(task, summary, strata):
        return Scored(answers)
    units = Classified(task, totals, z_score(ALPHA)).error_effect if totals.group_cells else 1
    return Scored(answers, *_in_bins(table, units), partial, unscored_errors(totals))


@np.errstate(all="ignore")
def stretches(task: Task, rows: Rows, size: int) -> list[Scored]:
    """Of so many labelled rows each, without the cost of their summaries. They lack `called`."""
    if rows.scores is None:
        return []
    rows = rows[has_scores(rows) & rows.labelled & (rows.weight is None or rows.weight > 0)]
    scores = probabilities(task, np.asarray(rows.scores, float).reshape(len(rows), task.columns))
    predicted, positive = class_flags(task, rows.predicted), true_classes(task, rows, scores)
    weights, found = Batch(task, rows, rows.labelled).weights, []
    for part in (slice(at, at + size) for at in range(0, len(rows), size)):
        some = Probabilities(scores.yes[:, part], scores.no[:, part])
        by = None if weights is None else weights[:, part]
        table = score_table(some, predicted[:, part], positive[:, part], weights=by)
        found.append(Scored(np.empty(0), *_in_bins(table, 1)))
    return found


def _in_bins(table: ScoreTable, units: float) -> tuple[int, np.ndarray, Floats]:
    counts, log_odds, positive = table.entries.by_key, log_odds_of(table), table.positive
    weight, square = counts.weights, counts.squares * units
    terms = weight, square, weight * positive, square * positive, weight * log_odds, weight * log_odds**2
    places = bins_of(table)
    sums = np.array([np.bincount(places, its) for its in terms], float)
    bins = np.flatnonzero(sums[0])
    labels = round(int(table.entries.rows.sum()) / table.columns)
    return labels, bins.astype(np.uint32), sums[:, bins]
