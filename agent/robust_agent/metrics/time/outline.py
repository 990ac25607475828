"""The few sums of one period by which its figures are set beside those of other periods."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Floats
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import Totals, accumulators_for, unweighed, weighed_by
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR, ABSOLUTE_OUTCOME
from robust_agent.metrics.ratios import RATIO
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.metrics.time.sums import mean_sums
from robust_agent.metrics.unlabelled.loss_model import Sums
from robust_agent.metrics.unlabelled.scored import Scored
from robust_agent.tasks import Task

CELLS = "class_cells"
WAPE = "wape"
VERSION = ""
"""In place of a segment's name."""


Groups: TypeAlias = dict[str, dict[str, dict[str, np.ndarray]]]
"""By segment and value: what `Outline.whole` is for all rows."""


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
    groups: Groups = {}
    """Only for the segments of `max_gap` goals."""
    expected: dict[int, Sums] | None = None
    """Likewise, of a regression: as in its digest, but with no labels unless they represent the day."""


@np.errstate(all="ignore")
def outline(
    task: Task,
    whole: Summary,
    slices: dict[str, Errors],
    scored: Scored | None = None,
    groups: Groups | None = None,
) -> Outline:
    totals = totals_of(task, whole)
    sums = {
        name: _ratio_sums(its, 0, 1).repeat(2, 1) if name.startswith(RATIO) else mean_sums(its)
        for name, its in means_in(task, totals).items()
    }
    for mark, its in weighings(task, totals).items():
        if (cells := its.class_cells) is not None:
            sums[CELLS + mark] = np.array([cells.weights, cells.squares])
        if task.numeric and its.numbers is not None:
            sums[WAPE + mark] = _ratio_sums(its.numbers, ABSOLUTE_ERROR, ABSOLUTE_OUTCOME)
    return Outline(sums, slices, scored, groups or {})


def weighings(task: Task, totals: Totals) -> dict[str, Totals]:
    """The totals under each of the weights that metrics use, by what that adds to an accumulator's name."""
    tags = (own.weights.tag for own in task.own or () if own.weights and own.metric)
    return {"": totals} | {weighed_by("", tag): totals.weighed_by(tag) for tag in tags}


def means_in(task: Task, totals: Totals) -> dict[str, Moments]:
    names = (its.name for its in accumulators_for(task) if its.kind is Moments)
    names = (name for name in names if unweighed(name) != "squares")
    return {name: moments for name in names if (moments := getattr(totals, name)) is not None}


def _ratio_sums(numbers: Moments, above: int, below: int) -> Floats:
    """A ratio of means is the mean of the rows' ratios, each weighing as much as its lower term."""
    pair, squared = [below, above], numbers.squared or numbers
    products = squared.second + squared.total * np.outer(squared.mean, squared.mean)
    products = (products * np.outer(numbers.scale, numbers.scale))[np.ix_(pair, pair)]
    return np.array([*(numbers.mean * numbers.scale * numbers.total)[pair], *products[0], products[1, 1]])[
        :, None
    ]
