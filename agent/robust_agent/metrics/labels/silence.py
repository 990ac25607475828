"""Rows that count as errors only because no outcome was reported, where perhaps none could be."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.labels.bias import PREVENTED
from robust_agent.tasks import Task

_STRAYS = 0.01
"""Of blocked rows, this share may get an outcome all the same."""
_MOST_STRAYS = 20
_MATERIAL_ROWS = 10


class Silence(NamedTuple):
    errors: Floats
    """The share of the false positives, then of the false negatives, that is in doubt. By column."""
    reason: str
    material: bool


@np.errstate(all="ignore")
def silent_errors(task: Task, totals: Totals) -> Silence | None:
    """A blocked payment can have no chargeback. That shows as a prediction that never gets a report."""
    presumed, cells = totals.presumed_errors, totals.class_cells
    if presumed is None or cells is None:
        return None
    rows = cells.rows[::2] + cells.rows[1::2]
    reported = rows - presumed.rows
    silent = (presumed.rows > 0) & (reported <= np.minimum(_STRAYS * rows, _MOST_STRAYS))
    # A few reports are no strays if they come as often as for other rows: the model is then merely poor.
    elsewhere = cells.rows[[2, 1]] / rows[::-1]
    silent &= (reported == 0) | (reported < rows * elsewhere) | (reported <= 3)
    if not silent.any():
        return None
    side, column = np.unravel_index(np.where(silent, rows, 0).argmax(), rows.shape)
    if task.per_class and task.exclusive and silent[0].any():
        side, column = np.intp(0), np.where(silent[0], rows[0], 0).argmax()
    if task.per_class:
        predicted = f"{'not ' * int(side)}predicted {task.classes[column]!r}"
    else:
        predicted = f"predicted {task.classes[1 - task.positive if side else task.positive]!r}"
    count, some = round(rows[side, column]), round(reported[side, column])
    reason = (
        f"{f'only {some}' if some else 'none'} of the {count:,} rows {predicted} had an outcome reported, "
        f"so only `outcomes.default` makes them errors. {PREVENTED}; if not, report some of their outcomes"
    )
    errors = np.where(silent, presumed.weights / cells.weights[1:3], 0).clip(0, 1)
    return Silence(errors, reason, count >= _MATERIAL_ROWS)
