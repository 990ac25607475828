"""Rows, labels and errors by the hour of the day, which a day's summary cannot tell apart."""

from collections.abc import Iterable, Sequence

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints, Rows
from robust_agent.core.times import HOUR
from robust_agent.tasks import Task

Hours = dict[int, tuple[int, int, float, float]]
"""By hour of UTC: the rows that can get a label, those that have one, and their errors and squared errors."""

_SPELL = 3
"""Hours that are taken together, so that a row an hour is enough."""
_CHANCE = 0.01


@np.errstate(all="ignore")
def by_hour(task: Task, rows: Rows, timestamps: Ints, counted: Flags, *, labels_only: bool) -> Hours:
    """Weights are left out, but for those of 0."""
    counted = counted & rows.answered
    if rows.censored is not None:
        counted &= ~rows.censored
    if rows.weight is not None:
        counted &= rows.weight > 0
    hour, labelled = timestamps // HOUR % 24, counted & rows.labelled
    errors = np.asarray(task.errors(rows)[labelled], float) if labelled.any() else np.zeros(0)
    served = np.bincount(hour[counted & (not labels_only)], minlength=24)
    hour = hour[labelled]
    sums = (served, *(np.bincount(hour, by, 24) for by in (None, errors, errors**2)))
    found = enumerate(zip(*(its.tolist() for its in sums), strict=True))
    return {at: its for at, its in found if any(its)}


def merge_hours(parts: Iterable[Hours | None]) -> Hours | None:
    """The whole lacks them if any part does."""
    merged: Hours = {}
    for part in parts:
        if part is None:
            return None
        for at, (rows, labels, errors, squares) in part.items():
            known = merged.get(at, (0, 0, 0.0, 0.0))
            merged[at] = known[0] + rows, known[1] + labels, known[2] + errors, known[3] + squares
    return merged


def as_table(days: Sequence[Hours]) -> Floats:
    """Each of the four sums, by day and hour."""
    table = np.zeros((len(days), 24, 4))
    for row, hours in zip(table, days, strict=True):
        row[list(hours)] = np.reshape(list(hours.values()), (-1, 4))
    return table.transpose(2, 0, 1)


@np.errstate(all="ignore")
def come_in_spells(days: Sequence[Hours]) -> bool:
    """Whether errors differ between the spells of a day, by an analysis of variance."""
    if not days:
        return False
    from scipy.special import fdtrc

    _, labels, errors, squares = as_table(days).reshape(4, len(days), 24 // _SPELL, _SPELL).sum(-1)
    by_spell, by_day = np.nansum(errors**2 / labels), np.nansum(errors.sum(1) ** 2 / labels.sum(1))
    spells = np.count_nonzero(labels)
    between, within = spells - np.count_nonzero(labels.sum(1)), labels.sum() - spells
    ratio = (by_spell - by_day) / between / (np.maximum(squares.sum() - by_spell, 0) / within)
    return bool(fdtrc(between, within, ratio) < _CHANCE)
