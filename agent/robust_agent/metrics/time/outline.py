"""The few sums of one period by which its figures are set beside those of other periods."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Floats, Ints, Rows
from robust_agent.metrics.accumulators import loose
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Totals, accumulators_for
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR, ABSOLUTE_OUTCOME
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.metrics.unlabelled.scored import Scored
from robust_agent.tasks import Task

CELLS = "class_cells"
WAPE = "wape"
VERSION = ""
"""In place of a segment's name."""


class Errors(Struct, frozen=True, array_like=True):
    values: list[str]
    sums: np.ndarray
    """WEIGHT to SQUARES, by value."""


class Outline(Struct, frozen=True, array_like=True):
    whole: dict[str, np.ndarray]
    """By accumulator: WEIGHT to SQUARES of each variable; or the cells' weights and their squares."""
    slices: dict[str, Errors]
    """By segment, and under VERSION. There are too many slices to follow more than the errors of each."""
    scored: Scored | None = None
    """Only of a day that may come to check estimates without labels."""


@np.errstate(all="ignore")
def outline(task: Task, whole: Summary, slices: dict[str, Errors], scored: Scored | None = None) -> Outline:
    totals = totals_of(task, whole)
    sums = {name: _sums(moments) for name, moments in means_in(task, totals).items()}
    if (cells := totals.class_cells) is not None:
        sums[CELLS] = np.array([cells.weights, cells.squares])
    if task.numeric and totals.numbers is not None:
        sums[WAPE] = _wape_sums(totals.numbers)
    return Outline(sums, slices, scored)


def means_in(task: Task, totals: Totals) -> dict[str, Moments]:
    names = (its.name for its in accumulators_for(task) if its.kind is Moments and its.name != "squares")
    return {name: moments for name in names if (moments := getattr(totals, name)) is not None}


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
        return _sums(totals.numbers)[:, ABSOLUTE_ERROR]
    if totals.row_cells is not None:
        weight, right, squared_weight, squared_right, _ = _sums(totals.row_cells)[:, -1]
        trials = np.array([weight, squared_weight])
        return share_sums(trials - [right, squared_right], trials)
    if totals.confusion is None:
        return np.zeros(5)
    outcome, predicted = np.divmod(totals.confusion.keys.astype(np.int64), len(task.classes))
    sides = Counts(totals.confusion.by_key.powers @ np.array([outcome != predicted, outcome >= 0], float).T)
    return share_sums(*np.array([sides.weights, sides.squares]).T)


def _wape_sums(numbers: Moments) -> Floats:
    """It is the mean of the relative errors, each weighing as much as its outcome."""
    pair, squared = [ABSOLUTE_OUTCOME, ABSOLUTE_ERROR], numbers.squared or numbers
    products = squared.second + squared.total * np.outer(squared.mean, squared.mean)
    products = (products * np.outer(numbers.scale, numbers.scale))[np.ix_(pair, pair)]
    return np.array([*(numbers.mean * numbers.scale * numbers.total)[pair], *products[0], products[1, 1]])[
        :, None
    ]


def _sums(moments: Moments) -> Floats:
    squared, scale = moments.squared or moments, moments.scale
    ones, squares = np.ones_like(scale), (squared.variance + squared.mean**2) * scale**2
    plain = np.array([ones, moments.mean * scale]) * moments.total
    return np.concatenate([plain, np.array([ones, squared.mean * scale, squares]) * squared.total])
