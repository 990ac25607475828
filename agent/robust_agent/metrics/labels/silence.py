"""Rows that count as errors only because no outcome was reported, where perhaps none could be.

A blocked payment can have no chargeback. That shows as rows with one prediction that never get a report.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.labels.bias import PREVENTED
from robust_agent.metrics.labels.evenness import CHANCE
from robust_agent.metrics.labels.strata import Strata
from robust_agent.metrics.summary import totals_of
from robust_agent.tasks import Task

_STRAYS = 0.01
"""Of blocked rows, this share may get an outcome all the same."""
_FEW_STRAYS, _MOST_STRAYS = 3, 20
_MATERIAL_ROWS = 10
_WHERE = {
    "": "",
    "score": " with the highest scores",
    "time": " at some times",
    "version": " by some versions",
}


class Silence(NamedTuple):
    errors: Floats
    """The share of the false positives, then of the false negatives, that is in doubt. By column."""
    reason: str
    material: bool
    weights: Floats
    """Of the same errors."""
    subject: str
    """What tells the silent rows from others with their prediction, if anything."""


class _Sides(NamedTuple):
    """Each is for the rows predicted as a column's class, then for the others."""

    rows: Floats
    reported: Floats
    presumed: Floats
    """The weight of the errors that rest on the default."""

    @staticmethod
    def of(totals: Totals) -> "_Sides | None":
        presumed, cells = totals.presumed_errors, totals.class_cells
        if presumed is None or cells is None:
            return None
        rows = cells.rows[::2] + cells.rows[1::2]
        return _Sides(rows, rows - presumed.rows, presumed.weights)

    def where(self, chosen: Flags) -> Floats:
        return np.where(chosen, self, 0)

    def unheard_of(self, usual: Floats) -> Flags:
        """Several reports are no strays if they come as often as `usual`: the model is merely poor."""
        strays = np.minimum(_STRAYS * self.rows, np.clip(usual * self.rows, _FEW_STRAYS, _MOST_STRAYS))
        return np.asarray((self.presumed > 0) & (self.reported <= strays))

    def unlike(self, whole: "_Sides", usual: Floats) -> Flags:
        """Unheard of beyond chance, given how often other rows with that prediction get a report."""
        expected = self.rows * (whole.reported - self.reported) / (whole.rows - self.rows)
        return np.asarray(self.unheard_of(usual) & (expected > 10 * self.reported - 2 * np.log(CHANCE)))


@np.errstate(all="ignore")
def silent_errors(task: Task, totals: Totals, strata: Strata, outer: Silence | None) -> Silence | None:
    """`outer` is that of the rows that these are a slice of."""
    if (whole := _Sides.of(totals)) is None or totals.class_cells is None:
        return None
    # How often the rows with the other prediction turn out to be what these were predicted to be.
    usual = np.nan_to_num(totals.class_cells.rows[[2, 1]] / whole.rows[::-1])
    found = {"": whole.where(whole.unheard_of(usual))}
    for subject, parts in _parts(task, totals, strata, whole):
        found[subject] = sum((its.where(its.unlike(whole, usual)) for its in parts), np.zeros_like(whole))
    subject = max(found, key=lambda its: found[its][0].sum())
    (rows, reported, presumed), errors = found[subject], totals.class_cells.weights[1:3]
    if outer and outer.subject not in ("", strata.subject):
        inherited = np.minimum(outer.weights, whole.presumed)
        if inherited.sum() > presumed.sum():
            return outer._replace(errors=np.nan_to_num(inherited / errors).clip(0, 1))
    if not rows.any():
        return None
    named = rows[:1] if task.per_class and rows[0].any() else rows
    side, column = (int(at) for at in np.unravel_index(named.argmax(), named.shape))
    name = task.classes[column if task.per_class else task.positive ^ side]
    count, some = round(rows[side, column]), round(reported[side, column])
    where = _WHERE.get(subject, f" for some values of {subject}")
    reason = (
        f"{f'only {some}' if some else 'none'} of the {count:,} rows {'not ' * (side and task.per_class)}"
        f"predicted {name!r}{where} had an outcome reported, so only `outcomes.default` makes them errors. "
        f"{PREVENTED}; if not, report some of their outcomes"
    )
    shares = np.nan_to_num(presumed / errors).clip(0, 1)
    return Silence(shares, reason, count >= _MATERIAL_ROWS, presumed, subject)


def _parts(task: Task, totals: Totals, strata: Strata, whole: _Sides) -> Iterator[tuple[str, list[_Sides]]]:
    """Perhaps only the highest scores are blocked, or only some days', versions' or segments' rows."""
    if not task.per_class and (top := _above_the_last_report(totals, whole)):
        yield "score", [top]
    if strata.whole is not None:  # For every slice, it would cost too much.
        return
    divisions = {"time": strata.periods.values(), "version": strata.versions.values()}
    divisions |= {name: its.values() for name, its in strata.segments.items()}
    for subject, parts in divisions.items():
        if len(parts) > 1:
            yield subject, [*filter(None, (_Sides.of(totals_of(task, its)) for its in parts))]


def _above_the_last_report(totals: Totals, whole: _Sides) -> _Sides | None:
    """Of two classes: the rows called positive that score above every positive."""
    if (table := totals.scores) is None or totals.class_cells is None or not table.positive.any():
        return None
    above = table.entries.by_key[
        table.predicted & (table.log_odds > table.log_odds[table.positive].max())
    ].sum()
    if whole.reported[0, 0] - totals.class_cells.rows[0, 0] >= above.rows:  # They may all have been cleared.
        return None
    only_called = np.array([[1.0], [0]])
    return _Sides(above.rows * only_called, 0 * only_called, above.weights * only_called)
