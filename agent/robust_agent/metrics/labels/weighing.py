"""Summaries whose labelled rows weigh more or less than they did. The served rows stay as they are."""

from functools import cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import Numbers
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.score_table import ScoreTable
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.metrics.accumulators.totals import AS_IF_RIGHT, Totals, accumulators_for, named, unweighed
from robust_agent.metrics.metric import METRICS, Metric
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task


def can_be_scaled(metric: Metric) -> bool:
    """An extension may keep a state of its own kind."""
    return all(named(name).kind in (Counts, Tally, ScoreTable, Moments) for name in metric.needs)


@cache
def _of_served_rows(name: str) -> bool:
    return name.startswith("served_") or any(name in its.needs for its in METRICS if its.source == "traffic")


def scaled(task: Task, summary: Summary, factor: float) -> Summary:
    return holding(summary, _scaled(task, totals_of(task, summary), factor))


def _scaled(task: Task, totals: Totals, factor: float) -> Totals:
    names = (its.name for its in accumulators_for(task) if not _of_served_rows(unweighed(its.name)))
    states = {name: state for name in names if (state := getattr(totals, name)) is not None}
    states = {name: times(state, factor, factor**2) for name, state in states.items()}
    only_labelled = np.array([1, factor, 1])
    for name in (its.name for its in accumulators_for(task) if unweighed(its.name) == "coverage"):
        if (coverage := getattr(totals, name)) is not None:
            states[name] = times(coverage, only_labelled, only_labelled**2)
    found = totals.replaced(**states)
    if AS_IF_RIGHT in totals.states:
        found.states[AS_IF_RIGHT] = _scaled(task, Totals(totals.states[AS_IF_RIGHT]), factor).states
    return found


def holding(summary: Summary, totals: Totals) -> Summary:
    return replace(summary, loose_records=b"", loose_scores=b"", loose_columns={}, totals=totals.states)


def times(state: Any, factor: Numbers, square: Numbers) -> Any:
    """`square` is the mean of the rows' squared factors."""
    match state:
        case Counts():
            return Counts(np.array([state.rows, state.weights * factor, state.squares * square]))
        case Tally():
            return Tally(state.keys, state.rows, times(state.by_key, factor, square).powers[1:])
        case ScoreTable():
            return replace(state, entries=times(state.entries, factor, square))
        case Moments():
            squared = state.squared or replace(state, group_sizes=None, group_sums=None)
            heaviest = state.heaviest * factor
            return replace(
                _sums_times(state, factor), squared=_sums_times(squared, square), heaviest=heaviest
            )
    return state


def _sums_times(moments: Moments, factor: float) -> Moments:
    names = ("second", "third", "fourth", "group_sizes", "group_sums")
    sums = {name: its * factor for name in names if (its := getattr(moments, name)) is not None}
    return replace(moments, **sums, weight=moments.total * factor)


def recounted(task: Task, totals: Totals, factors: Floats, squares: Floats | None = None) -> Totals:
    """Only the counts of classes, where an answer is one class.

    `factors` is for the wrong rows, then the right ones, by predicted class.
    """
    assert totals.confusion is not None and totals.class_cells is not None
    classes, squares = len(task.classes), factors**2 if squares is None else squares
    outcome, predicted = np.divmod(totals.confusion.keys.astype(np.int64), classes)
    right = (outcome == predicted).astype(int)
    confusion = times(totals.confusion, factors[right, predicted], squares[right, predicted])
    if task.per_class:
        cells = Counts(np.array([_cells(outcome, predicted, by, classes) for by in confusion.by_key.powers]))
    else:
        places = [1, 0, 0, 1], [task.positive] * 2 + [1 - task.positive] * 2
        cells = times(totals.class_cells, factors[places][:, None], squares[places][:, None])
    states = {"confusion": confusion, "class_cells": cells}
    if totals.group_cells is not None:
        growth = np.nan_to_num(cells.weights / totals.class_cells.weights)
        states["group_cells"] = Counts((totals.group_cells.weights * growth[..., None])[None])
    if totals.outside is not None and totals.coverage is not None:
        # Such rows are wrong, and are read as a share of all the labels.
        usual = np.average(
            factors[0, predicted], weights=totals.confusion.counts * (outcome == classes) + 1e-300
        )
        by = np.array([usual, usual, factors[0, 1 - task.positive]])
        states["outside"] = times(totals.outside, by, by**2)
        by = np.array([1, confusion.counts.sum() / totals.confusion.counts.sum(), 1])
        states["coverage"] = times(totals.coverage, by, by**2)
    return totals.replaced(**states)


def _cells(outcome: Numbers, predicted: Numbers, counts: Floats, classes: int) -> Floats:
    right = np.bincount(predicted, counts * (outcome == predicted), classes)
    called, actual = (np.bincount(of, counts, classes)[:classes] for of in (predicted, outcome))
    return np.array([right, called - right, actual - right, counts.sum() - called - actual + right]).clip(0)
