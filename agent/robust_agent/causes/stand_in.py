"""The surrogate of a table, allowing for what the log does not say: an input left out, or another model."""

from typing import NamedTuple

import numpy as np

from robust_agent.causes.outputs import Outputs
from robust_agent.causes.scopes import Scan, Scope, rising
from robust_agent.causes.surrogate import Surrogate
from robust_agent.causes.table import Table, commonest

_WORSE, _UNEXPLAINED = 3, 0.03
"""Rows stand out if their answers are missed so many times as far, and by so much of their variance."""
_LEAST_ROWS, _GAINED = 30, 0.4


class StandIn(NamedTuple):
    table: Table
    surrogate: Surrogate
    gone: list[int]
    """Inputs that are missing from the log, but not from the model. They are left out on both sides."""


def stand_in(table: Table, outputs: Outputs) -> StandIn:
    surrogate = Surrogate(table, outputs)
    then = table.then.thinned(4000)
    usual = float(surrogate.misses(then).mean())
    far = max(_WORSE * usual, _UNEXPLAINED * float(outputs.targets(then.rows).var(0).sum()))
    # A model that gets no value answers as predictably as ever.
    if missing := [its for its in table.no_longer_logged() if surrogate.surely_matters[its]]:
        misses = surrogate.misses(table.now)
        if gone := [its for its in missing if misses[np.isnan(table.now.values[:, its])].mean() > far]:
            return StandIn(table := table.without(gone), Surrogate(table, outputs), gone)
    if not table.has_new_version and (scope := _answered_otherwise(table, surrogate, usual, far)):
        other = Surrogate(marked := table.with_another_model(scope), outputs)
        if other.tells_versions and other.fit > surrogate.fit + _GAINED * (1 - surrogate.fit) - 0.01:
            return StandIn(marked, other, [])
    return StandIn(table, surrogate, [])


def _answered_otherwise(table: Table, surrogate: Surrogate, usual: float, far: float) -> Scope | None:
    """Some of the rows of now, but not all."""
    misses = surrogate.misses(table.now, commonest(table.then.values[:, -1], 1)[0])
    distances = np.sqrt(misses / usual)
    scope = Scan(table, table.now).best(distances - distances.mean(), rising)[0]
    inside = scope.of(table.now.values)
    if min(inside.sum(), (~inside).sum()) < _LEAST_ROWS:
        return None
    return scope if misses[inside].mean() > max(far, 2 * misses[~inside].mean()) else None
