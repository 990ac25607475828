"""Trying a fault out: with it undone, do the inputs look as they did, and do the answers fit the outcomes?"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robust_agent.causes.faults import Fault
from robust_agent.causes.network import Singles
from robust_agent.causes.outputs import Calibration
from robust_agent.causes.scopes import Scope
from robust_agent.causes.surrogate import Surrogate
from robust_agent.causes.table import Sample, Table, some
from robust_agent.causes.usual import Usual
from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.intervals import scatter

_MOST_SUSPECTS, _MATTERS = 16, 0.001
_ROWS_CALIBRATED = 3000
_ROWS_TRUSTED = 1000
"""Labels count as so many at most: with more, the surrogate's own flaws would outweigh the inputs' word."""
_CANDIDATES, _STRETCHES = 12, 25
_CELLS = 40_000
"""Rows by outputs, of a trial."""
_PRICES = {"unit": 3, "reshaped": 6, "scale": 0.5, "scrambled": 3, "wild": 3}
"""What a fault must explain beyond an offset, in nats."""
_PRICE_OF_A_SHARE = 3


class Bench:
    """What is learned once of a table."""

    def __init__(self, table: Table, surrogate: Surrogate) -> None:
        self.table, self.surrogate, self.outputs = table, surrogate, surrogate.outputs
        ranked = sorted(table.having("number", "category"), key=lambda its: -surrogate.importance[its])
        self.suspects = [its for its in ranked[:_MOST_SUSPECTS] if surrogate.importance[its] > _MATTERS]
        self.usual = Usual(table, self.suspects)

    @cached_property
    def output_then(self) -> Singles:
        return self.surrogate.output(self.table.then.values)

    @cached_property
    def calibration(self) -> Calibration:
        """Of a table whose rows are all labelled."""
        then = self.table.then
        self.outputs.learn(self.output_then, then.rows)
        rows = some(then.rows.labelled, self.affordable(_ROWS_CALIBRATED))
        return self.outputs.calibrated(
            self.output_then[None, rows], then.rows[rows], then.weights[rows], Calibration()
        )

    def affordable(self, rows: int) -> int:
        """Fewer, with very many classes."""
        return max(min(rows, rows * _CELLS // 1000 // self.outputs.task.columns), rows // 10)

    def candidates(self, fault: Fault, values: Floats, count: int) -> Floats:
        """Evenly spread over what each true value may have been; any one of them is a fair draw."""
        count = count if fault.lost else 1
        return fault.mend(values, (scatter().random(len(values)) + np.arange(count)[:, None] / count) % 1)


class Tried(NamedTuple):
    fault: Fault
    by_labels: float
    by_inputs: Floats
    """Both are log likelihood ratios. This one is by the aspects of `Usual.misfit`."""

    @property
    def evidence(self) -> float:
        price = _PRICES.get(self.fault.form, 0) + _PRICE_OF_A_SHARE * (self.fault.share < 1)
        return self.by_labels + float(self.by_inputs.sum()) - price


class Trial:
    """Some of the rows in one scope."""

    def __init__(self, bench: Bench, now: Sample, scope: Scope, most: int, *, labelled: bool = True) -> None:
        self.bench, self.scope, self.labelled = bench, scope, labelled
        inside = scope.of(now.values)
        self.places: Ints = some(inside, bench.affordable(most))
        self.sample = now[self.places]
        self.values = self.sample.values
        worth = now.weights[inside].sum() / now.weights.sum() * min(len(now), _ROWS_TRUSTED)
        self.weights = self.sample.weights * worth / self.sample.weights.sum()
        self._sums: dict[tuple[int, ...], Singles] = {}
        self._misfits: dict[int, Floats] = {}

    def tried(self, fault: Fault) -> Tried:
        candidates = self.candidates(fault)
        by_labels = self.weights @ self.gains(self.outputs(fault.columns, candidates)) if self.labelled else 0
        return Tried(fault, float(by_labels), self.by_inputs(fault.columns, candidates[0]))

    def candidates(self, fault: Fault, count: int = _CANDIDATES) -> Floats:
        mended = self.bench.candidates(fault, self.values, count)
        return np.where(fault.touches(self.values)[:, None], mended, self.values[:, fault.columns])

    def outputs(self, columns: Sequence[int], candidates: Floats) -> Singles:
        if (key := tuple(columns)) not in self._sums:
            self._sums[key] = self.bench.surrogate.sums(self.values, without=columns)
        return self.bench.surrogate.completed(self._sums[key], columns, candidates)

    def gains(self, outputs: Singles) -> Floats:
        """By how much each row's outcome is likelier than beside the logged inputs."""
        return self._likelihood(outputs) - self._as_logged

    def by_inputs(self, columns: Sequence[int], mended: Floats) -> Floats:
        usual, features = self.bench.usual, self.features
        if columns[0] not in usual.margins and columns[0] not in usual.levels:
            return np.zeros(1)
        if len(columns) > 1:
            values = self.values.copy()
            values[:, columns] = mended
            features = usual.features(values)
        after = [usual.misfit(its, mended[:, at], features, self.scope) for at, its in enumerate(columns)]
        return np.asarray(np.sum([self.misfit(its) for its in columns], 0) - np.sum(after, 0))

    def misfit(self, column: int) -> Floats:
        if column not in self._misfits:
            self._misfits[column] = self.bench.usual.misfit(
                column, self.values[:, column], self.features, self.scope
            )
        return self._misfits[column]

    def misfit_alone(self, column: int, source: int) -> float:
        """Of the values of `source`, taken for this column's, without regard to the other inputs."""
        return float(
            self.bench.usual.misfit(column, self.values[:, source], self.features, self.scope)[:2].sum()
        )

    @cached_property
    def features(self) -> Floats:
        return self.bench.usual.features(self.values)

    @cached_property
    def output(self) -> Singles:
        return self.bench.surrogate.output(self.values)

    @cached_property
    def _as_logged(self) -> Floats:
        return self._likelihood(self.output[None])

    def _likelihood(self, outputs: Singles) -> Floats:
        return self.bench.outputs.likelihood(outputs, self.sample.rows, self.bench.calibration)


def sureness(gains: Floats) -> float:
    """Their sum in standard errors. Neighbouring rows are alike, so it goes by stretches."""
    sums = np.array([part.sum() for part in np.array_split(gains, min(_STRETCHES, len(gains)))])
    return float(sums.sum() / (sums.std() * np.sqrt(len(sums)) + 1e-9))
