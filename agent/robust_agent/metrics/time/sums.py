"""The five sums of a period's rows that a `Series` is made of. They cost far less than a metric."""

from collections.abc import Sequence

import numpy as np

from robust_agent.core.arrays import Floats, Ints, Rows
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.accumulators import loose
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR
from robust_agent.metrics.summary import Summary
from robust_agent.tasks import Task
from robust_agent.tasks.lists import NDCG


def share_sums(events: Floats, trials: Floats) -> Floats:
    """WEIGHT to SQUARES of a flag. The first axis of each is the weights, then their squares."""
    return np.array([trials[0], events[0], trials[1], events[1], events[1]])


@np.errstate(all="ignore")
def errors(task: Task, summaries: Sequence[Summary]) -> Floats:
    """WEIGHT to SQUARES of the labelled rows' errors, by summary. Loose rows are read all at once."""
    sums = np.zeros((5, len(summaries)))
    for place, summary in enumerate(summaries):
        if summary.totals is not None:
            sums[:, place] = _error_sums(task, Totals(summary.totals))
    if kept := [(its.loose_records, its.loose_columns) for its in summaries if its.loose_records]:
        owners, rows = loose.answers(task, kept)
        sums[:, [bool(its.loose_records) for its in summaries]] = errors_by(task, rows, owners, len(kept))
    return sums


@np.errstate(all="ignore")
def errors_by(task: Task, rows: Rows, owners: Ints, size: int) -> Floats:
    """A row whose owner is -1 is left out."""
    error = np.where(rows.labelled, task.errors(rows), 0)
    weight = rows.labelled * (1.0 if rows.weight is None else rows.weight)
    terms = (weight, weight * error, weight**2, weight**2 * error, (weight * error) ** 2)
    return np.array([np.bincount(owners + 1, its, size + 1)[1:] for its in terms])


def _error_sums(task: Task, totals: Totals) -> Floats:
    if task.numeric and totals.numbers is not None:
        return mean_sums(totals.numbers)[:, ABSOLUTE_ERROR]
    if totals.ranks is not None:
        weight, gain, squared_weight, squared_gain, squares = mean_sums(totals.ranks)[:, NDCG]
        lost = squared_weight - squared_gain
        return np.array([weight, weight - gain, squared_weight, lost, lost - squared_gain + squares])
    if totals.row_cells is not None:
        weight, right, squared_weight, squared_right, _ = mean_sums(totals.row_cells)[:, -1]
        trials = np.array([weight, squared_weight])
        return share_sums(trials - [right, squared_right], trials)
    if totals.confusion is None:
        return np.zeros(5)
    outcome, predicted = np.divmod(totals.confusion.keys.astype(np.int64), len(task.classes))
    sides = Counts(totals.confusion.by_key.powers @ np.array([outcome != predicted, outcome >= 0], float).T)
    return share_sums(*np.array([sides.weights, sides.squares]).T)


def mean_sums(moments: Moments) -> Floats:
    squared, scale = moments.squared or moments, moments.scale
    ones, squares = np.ones_like(scale), (squared.variance + squared.mean**2) * scale**2
    plain = np.array([ones, moments.mean * scale]) * moments.total
    return np.concatenate([plain, np.array([ones, squared.mean * scale, squares]) * squared.total])


@np.errstate(all="ignore")
def are_alike(first: Floats, second: Floats) -> bool:
    """Whether two means differ by no more than chance, were their rows independent."""
    weight, total, squared_weight, squared_total, squares = np.array([first, second]).T
    mean, pooled = total / weight, total.sum() / weight.sum()
    spread = (squares - pooled * (2 * squared_total - pooled * squared_weight)).sum() / squared_weight.sum()
    noise = spread * (squared_weight / weight**2).sum()
    return bool((mean[0] - mean[1]) ** 2 <= z_score(ALPHA) ** 2 * noise)
