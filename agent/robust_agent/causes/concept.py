"""Where the outcomes have changed, and through which input."""

from typing import NamedTuple

import numpy as np

from robust_agent.causes import faults
from robust_agent.causes.bench import Bench, Trial, sureness
from robust_agent.causes.network import Singles
from robust_agent.causes.scopes import Scan, Scope, rising
from robust_agent.causes.table import Sample
from robust_agent.core.arrays import Floats

_ROWS, _INPUTS = 1500, 6
_SURE = 4.0
_SPARED = 0.35
"""The rows outside a scope have at most this share of its excess errors, row for row."""


class Bearing(NamedTuple):
    """An input on which the outcomes no longer depend as the model has it."""

    column: int
    reversed: bool


def scope_of(scan: Scan, now: Sample, excess: Floats) -> Scope:
    """All the rows, unless the others are surely spared."""
    scope = scan.best(excess / (excess.std() or 1), rising)[0]
    if (inside := scope.of(now.values)).all() or not inside.any():
        return scan.whole
    within, without = excess[inside], excess[~inside]
    error = np.sqrt(within.var() / len(within) + without.var() / len(without))
    is_spared = without.mean() < min(_SPARED * within.mean(), within.mean() - _SURE * error)
    return scope if is_spared else scan.whole


def bearing(bench: Bench, now: Sample, scope: Scope) -> Bearing | None:
    """The one input whose part in the answers had best be dropped or turned round, if there is one."""
    trial, outputs = Trial(bench, now, scope, _ROWS), bench.outputs
    rows, weights = trial.sample.rows, trial.sample.weights

    def fit(output: Singles) -> Floats:
        # Calibrated afresh, or whatever makes the model less sure would seem to help.
        by = outputs.calibrated(output[None], rows, weights, bench.calibration)
        return outputs.likelihood(output[None], rows, by) * weights

    plain, gains = fit(trial.output), {}
    for column in bench.suspects[:_INPUTS]:
        unknown = faults.scrambled(column, scope, bench.usual)
        without = trial.outputs([column], trial.candidates(unknown)).mean(0)
        gains[Bearing(column, False)] = fit(without) - plain
        gains[Bearing(column, True)] = fit(2 * without - trial.output) - plain
    if not gains:
        return None
    best = max(gains, key=lambda its: gains[its].sum())
    rival = max((its.sum() for key, its in gains.items() if key.column != best.column), default=0)
    return best if sureness(gains[best]) > _SURE and gains[best].sum() > 2 * rival else None
