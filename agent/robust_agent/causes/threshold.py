"""Whether scores still become answers as they did. The log shows that by itself, without a surrogate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robust_agent.causes.outputs import Classes
from robust_agent.causes.scopes import Scan, Scope, rising
from robust_agent.causes.table import Table
from robust_agent.core.arrays import Flags, Floats
from robust_agent.tasks import Task

_EXCEPTIONS = 0.02
"""A rule holds if it fails in no more of the rows, as where a few answers are overridden."""
_FEWEST_ROWS = 10


class Redecided(NamedTuple):
    table: Table
    """With the answers that the earlier rule would have given."""
    scope: Scope
    thresholds: tuple[float, float] | None
    """Now and then, if there is just one that moved."""
    label: str | None
    """Whose threshold it is, where each label has its own."""


def redecided(task: Task, table: Table) -> Redecided | None:
    """None if the rule is as it was, or the earlier answers followed none."""
    then, now = table.then.rows, table.now.rows
    if task.numeric or then.scores is None or now.scores is None or not (len(then) and len(now)):
        return None
    if not (task.exclusive or task.per_class):
        return None
    classes = Classes(task, then)
    (before, chosen_then), (after, chosen) = (
        (classes.chances(its), classes.flags(its.predicted)) for its in (then, now)
    )
    gaps = _gaps(before, chosen_then)

    def due(chances: Floats, logged: Flags) -> Flags:
        if not classes.compete:
            return _by_thresholds(chances, logged, gaps)
        is_beaten = (chances * logged).sum(1) < chances.max(1)
        return np.where(is_beaten[:, None], np.arange(task.columns) == chances.argmax(1)[:, None], logged)

    was = float((due(before, chosen_then) != chosen_then).any(1).mean())
    answers = due(after, chosen)
    differs = (answers != chosen).any(1)
    if was > _EXCEPTIONS or differs.sum() < 3 * was * len(now) + _FEWEST_ROWS:
        return None
    scope = Scan(table, table.now).best(_surplus(differs, was), rising)[0]
    scope = scope if differs[~scope.of(table.now.values)].sum() <= differs.sum() / 10 else Scope(0, len(now))
    mended = replace(table, now=replace(table.now, rows=replace(now, predicted=classes.answers(answers))))
    inside = scope.of(table.now.values)
    moved = np.flatnonzero((answers != chosen)[inside].sum(0) > differs.sum() / 10)
    if classes.compete or len(moved) != 1:
        return Redecided(mended, scope, None, None)
    new = _gaps(after[inside], chosen[inside])
    if (_by_thresholds(after[inside], chosen[inside], new) != chosen[inside]).mean() > _EXCEPTIONS:
        return Redecided(mended, scope, None, None)
    (column,) = moved
    thresholds = _roundest(*new[:, column]), _roundest(*gaps[:, column])
    return Redecided(mended, scope, thresholds, task.classes[column] if task.per_class else None)


def _gaps(chances: Floats, chosen: Flags) -> Floats:
    """For each column, the two scores between which a threshold chooses as many."""
    found = []
    for scores, flags in zip(chances.T, chosen.T, strict=True):
        known = ~np.isnan(scores)
        place = np.count_nonzero(~flags[known])
        found.append(np.concatenate([[0], np.sort(scores[known]), [1]])[place : place + 2])
    return np.array(found).T


def _by_thresholds(chances: Floats, logged: Flags, gaps: Floats) -> Flags:
    """Of a score within the gap, or of none, nothing is known but the logged answer."""
    return np.asarray((chances > gaps[1]) | (logged & ~(chances < gaps[0])))


def _surplus(differs: Flags, was: float) -> Floats:
    return np.asarray((differs - was) / np.sqrt(was + 0.01))


def _roundest(low: float, high: float) -> float:
    """People choose thresholds with few digits."""
    middle = (low + high) / 2
    return float(
        next((its for digits in range(1, 7) if low <= (its := round(middle, digits)) <= high), middle)
    )
