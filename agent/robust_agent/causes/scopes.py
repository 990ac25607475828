"""Which rows something is confined to: a stretch of time, a value of a segment, or both."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from robust_agent.causes.table import Sample, Table, commonest, places_in
from robust_agent.core.arrays import Flags, Floats, Ints

_BINS, _VALUES, _GROUPINGS = 32, 200, 12
_FEWEST_ROWS = 20
_NARROWER = 1.08
"""A narrower scope must be so much stronger."""


class Scope(NamedTuple):
    """The rows from `start` to `stop`; only those with a `value` in a column, if there is one."""

    start: int
    stop: int
    column: int | None = None
    value: float = np.nan

    def of(self, values: Floats) -> Flags:
        inside = np.zeros(len(values), bool)
        inside[self.start : self.stop] = True
        return inside & self.group(values)

    def group(self, values: Floats) -> Flags:
        return np.ones(len(values), bool) if self.column is None else values[:, self.column] == self.value


Strength = Callable[[Floats, Floats], Floats]
"""Of some rows, from the sum of a signal and their number."""


def standing_out(total: Floats, rows: Floats) -> Floats:
    """For a signal that is about 0 in the usual rows: twice the log likelihood ratio of a shift."""
    return total**2 / np.maximum(rows, 1)


def rising(total: Floats, rows: Floats) -> Floats:
    return standing_out(np.maximum(total, 0), rows)


def summing(total: Floats, rows: Floats) -> Floats:
    return total


class Scan:
    def __init__(self, table: Table, sample: Sample) -> None:
        self._values, self._dated = sample.values, sample.times is not None
        self.whole = Scope(0, len(sample))
        bins = _BINS if self._dated else 1
        self._bins = np.arange(len(sample)) * bins // len(sample)
        self._edges = np.searchsorted(self._bins, np.arange(bins + 1))
        self._first, self._last = np.triu_indices(bins + 1, 1)
        self._groupings = list(self._grouped(table))

    def best(self, signal: Floats, strength: Strength, but: int | None = None) -> tuple[Scope, float]:
        """With its strength. `but` is a column not to slice by."""
        best, most = self.whole, float(strength(signal.sum(), np.array(len(signal))))
        for column, levels, cells, rows in self._groupings:
            if column is not None and column == but:
                continue
            found = np.where(
                rows >= _FEWEST_ROWS, strength(self._stretches(signal, cells, levels), rows), -np.inf
            )
            # What lasts to the end, or was there from the start, is the simpler story.
            found /= _NARROWER ** (
                (self._first > 0) * 0.5 + (self._last < len(self._edges) - 1) + (column is not None)
            )
            level, stretch = np.unravel_index(found.argmax(), found.shape)
            if found[level, stretch] > most + 2:
                start, stop = self._edges[[self._first[stretch], self._last[stretch]]]
                best, most = Scope(int(start), int(stop), column, levels[level]), float(found[level, stretch])
        return self.sharpened(best, signal, strength), most

    def sharpened(self, scope: Scope, signal: Floats, strength: Strength) -> Scope:
        """With each inner edge moved to the very row."""
        group, (start, stop) = scope.group(self._values), scope[:2]
        totals, rows = (np.append(0, np.cumsum(its)) for its in (signal * group, group))
        reach = len(signal) // _BINS + 1
        if start > 0:
            tried = np.arange(max(start - reach, 0), min(start + reach, stop))[::-1]
            tried = tried[rows[stop] - rows[tried] >= _FEWEST_ROWS]
            start = tried[strength(totals[stop] - totals[tried], rows[stop] - rows[tried]).argmax()]
        if stop < len(signal):
            tried = np.arange(max(stop - reach, start) + 1, min(stop + reach, len(signal)) + 1)
            tried = tried[rows[tried] - rows[start] >= _FEWEST_ROWS]
            stop = tried[strength(totals[tried] - totals[start], rows[tried] - rows[start]).argmax()]
        return scope._replace(start=int(start), stop=int(stop))

    def _stretches(self, signal: Floats | None, cells: Ints, levels: Floats) -> Floats:
        """Sums by level and stretch."""
        width = len(self._edges)
        sums = (
            np.bincount(cells, signal, (len(levels) + 2) * width).reshape(-1, width)[: len(levels)].cumsum(1)
        )
        return np.asarray(sums[:, self._last] - sums[:, self._first], float)

    def _grouped(self, table: Table) -> Iterator[tuple[int | None, Floats, Ints, Floats]]:
        versions = [] if table.unannounced else table.having("version")
        columns = [*versions, *table.having("segment"), *table.having("category")]
        for column in (None, *columns[:_GROUPINGS]):
            values = np.zeros(len(self._values)) if column is None else self._values[:, column]
            if len(levels := commonest(values, _VALUES)) > 1 or column is None:
                cells = places_in(levels, values) * len(self._edges) + self._bins + 1
                yield column, levels, cells, self._stretches(None, cells, levels)
