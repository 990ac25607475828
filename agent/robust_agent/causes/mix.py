"""How hard each case is, as the earlier rows tell; and those rows, weighted to be as hard as today's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robust_agent.causes.bench import Bench
from robust_agent.causes.network import Singles
from robust_agent.causes.table import Sample, Table, commonest, places_in
from robust_agent.causes.usual import Margin
from robust_agent.core.arrays import Flags, Floats, Ints, Rows

_EDGES = np.array([0.005, 0.02, 0.05, 0.12, 0.22, 0.35, 0.5, 0.65, 0.78, 0.88, 0.95, 0.98, 0.995])
_FEWEST_ROWS, _LEVELS, _MOST_INPUTS = 25, 60, 60
_STEPS, _SURE, _SHRINKAGE = 8, 4.0, 8

Binning = Callable[[Floats], Ints]


class _Step(NamedTuple):
    grouping: int
    above: float
    """Rows that are expected to have more errors than this have a mean of their own."""
    means: Floats


class Difficulty:
    """The errors to expect, by boosting on one input at a time, or on the model's own answer."""

    def __init__(self, bench: Bench) -> None:
        self._bench, table = bench, bench.table
        then = table.then
        inputs = sorted(
            table.having("number", "category", "component"), key=lambda its: -bench.surrogate.importance[its]
        )
        inputs = [its for its in inputs if bench.surrogate.surely_matters[its] or not _has_left(table, its)]
        self._columns = [*inputs[:_MOST_INPUTS], *table.having("segment")]
        self._binnings = [
            _ranges(then.values[:, its]) if table.columns[its].is_numeric else _levels(then.values[:, its])
            for its in self._columns
        ]
        self._of_answers = [
            _ranges(its) if numeric else _levels(its) for its, numeric in self._answers(bench.output_then)
        ]
        self._errors_then = self._errors(then.rows)
        self._mean = float(np.average(self._errors_then, weights=then.weights))
        self._groups_then, self._steps = self._groups(then.values, bench.output_then), list[_Step]()
        self._expected_then = self._boost(then.weights / then.weights.mean())
        self._latest: tuple[Sample, Singles, list[Ints]] | None = None

    def errors(self, now: Sample) -> Floats:
        """Those of the surrogate."""
        return self._errors(self._bench.outputs.answered(now.rows, self._seen(now)[0]))

    def excess(self, now: Sample) -> Floats:
        """The surrogate's errors beyond what such rows used to have."""
        return self.errors(now) - self._expected(self._seen(now)[1])

    def like(self, now: Sample) -> Rows:
        """The earlier rows, raked to the same shares of each difficulty and each answer."""
        then, groups = self._bench.table.then, self._seen(now)[1]
        binned, count = _ranges(self._expected_then), len(self._of_answers)
        margins = [*zip(self._groups_then[:count], groups, strict=False)]
        margins.append((binned(self._expected_then), binned(self._expected(groups))))
        weights = then.weights
        for before, after in margins * 4:
            size = max(before.max(), after.max()) + 1
            have, want = np.bincount(before, weights, size), np.bincount(after, now.weights, size)
            weights = weights * ((want / want.sum() + 1e-6) / (have / have.sum() + 1e-12))[before]
        return replace(then.rows, weight=weights / weights.mean())

    def driver(self, now: Sample) -> tuple[int, Flags, Flags] | None:
        """The input whose shift accounts for most of a harder mix, and its harder rows then and now."""
        then, groups, count = self._bench.table.then, self._seen(now)[1], len(self._of_answers)
        rise = np.average(self._expected(groups), weights=now.weights) - self._mean
        best, most = None, 0.5 * abs(rise)
        for column, before, after in zip(
            self._columns, self._groups_then[count:], groups[count:], strict=True
        ):
            size = max(before.max(), after.max()) + 1
            have, want = np.bincount(before, then.weights, size), np.bincount(after, now.weights, size)
            means = np.bincount(before, (self._expected_then - self._mean) * then.weights, size) / (
                have + 1e-12
            )
            parts = (want / want.sum() - have / have.sum()) * means
            if parts.sum() > most:
                harder = (means > 0) & (parts > 0.1 * parts.max())
                if not self._bench.table.columns[column].is_numeric:
                    harder = np.arange(size) == np.where(means > 0, parts, -np.inf).argmax()
                best, most = (
                    ((column, harder[before], harder[after]), parts.sum()) if harder.any() else (best, most)
                )
        return best

    def novel(self, now: Sample) -> tuple[int, Flags] | None:
        """The rows that no earlier ones are like, in inputs that matter; and the chief of those inputs."""
        bench, by_column = self._bench, {}
        for column in np.flatnonzero(bench.surrogate.surely_matters[:-1]):
            then, values = bench.table.then.values[:, column], now.values[:, column]
            if not bench.table.columns[column].is_numeric:
                by_column[int(column)] = ~np.isin(values, then) & ~np.isnan(values)
            elif len(known := then[~np.isnan(then)]):
                low, high = np.quantile(known, [0.003, 0.997])
                by_column[int(column)] = (values < low) | (values > high)
        by_column = {column: its for column, its in by_column.items() if its.mean() > 0.03}
        if not by_column:
            return None
        return max(by_column, key=lambda its: by_column[its].sum()), np.any(list(by_column.values()), axis=0)

    def _errors(self, rows: Rows) -> Floats:
        return np.nan_to_num(self._bench.outputs.task.errors(rows)).clip(max=1e100)

    def _seen(self, now: Sample) -> tuple[Singles, list[Ints]]:
        if self._latest is None or self._latest[0] is not now:
            output = self._bench.surrogate.output(now.values)
            self._latest = now, output, self._groups(now.values, output)
        return self._latest[1:]

    def _answers(self, output: Singles) -> Iterator[tuple[Floats, bool]]:
        """Each, and whether it is a number."""
        task, chances = self._bench.outputs.task, self._bench.outputs.link(output).astype(float)
        if output.shape[1] == 1:
            yield output[:, 0].astype(float), True
        elif task.exclusive:
            yield from ((chances.max(1), True), (chances.argmax(1).astype(float), False))
        else:
            yield from (((chances * (1 - chances)).sum(1), True), (chances.sum(1), True))

    def _groups(self, values: Floats, output: Singles) -> list[Ints]:
        columns = [*(its for its, _ in self._answers(output)), *(values[:, its] for its in self._columns)]
        return [
            binned(its) for binned, its in zip((*self._of_answers, *self._binnings), columns, strict=True)
        ]

    def _expected(self, groups: list[Ints]) -> Floats:
        expected = np.full(len(groups[0]), self._mean)
        for step in self._steps:
            expected += step.means[2 * groups[step.grouping] + (expected > step.above)]
        return expected

    def _boost(self, weights: Floats) -> Floats:
        expected, size = np.full(len(weights), self._mean), 2 * _LEVELS + 4
        for _ in range(_STEPS):
            left, best, most = (self._errors_then - expected) * weights, None, _SURE
            for above in {np.inf, float(np.quantile(expected, 0.7))}:
                for grouping, groups in enumerate(self._groups_then):
                    cells = 2 * groups + (expected > above)
                    sums, squares, rows = (np.bincount(cells, its, size) for its in (left, left**2, weights))
                    # A cell without errors has no variance of its own to be judged by.
                    tests = (sums**2 / (squares + rows * np.mean(left**2) / 4 + 1e-300))[rows > 0]
                    if (sureness := (tests.sum() - len(tests)) / np.sqrt(2 * len(tests))) > most:
                        best, most = (_Step(grouping, above, sums / (rows + _SHRINKAGE)), cells), sureness
            if best is None:
                break
            self._steps.append(best[0])
            expected = expected + best[0].means[best[1]]
        return expected


def _has_left(table: Table, column: int) -> bool:
    """Its earlier range, so that a few extreme rows of then would speak for most of now."""
    if not table.columns[column].is_numeric:
        return False
    low, high = Margin(table.then.values[:, column]).at(np.array([0.02, 0.98]))
    now = table.now.values[:, column]
    return bool(np.mean((now < low) | (now > high)) > 0.5)


def _ranges(values: Floats) -> Binning:
    known = values[~np.isnan(values)]
    shares = _EDGES[np.minimum(_EDGES, 1 - _EDGES) * len(known) >= _FEWEST_ROWS]
    edges = np.unique(np.quantile(known, shares, method="lower")) if len(shares) else np.zeros(0)
    return lambda its: np.where(np.isnan(its), len(edges) + 1, np.searchsorted(edges, its))


def _levels(values: Floats) -> Binning:
    levels = commonest(values, _LEVELS)
    return lambda its: places_in(levels, its)
