"""Rows summed by value, and each value's distance from the rows that came beside its own."""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Categories, Flags, Floats, Ints
from robust_agent.core.times import HOUR
from robust_agent.drift.reference.cells import Scale, Scores, compact, cut
from robust_agent.drift.segments.state import UNNAMED, Slots, Table, Tally
from robust_agent.drift.streams.blocks import BLOCK_ROWS

MOST_VALUES = 200


def admit(table: Table, column: Categories) -> Slots:
    """New values take the free slots in the order in which they come, so that batching cannot matter."""
    known = {value: slot for slot, value in enumerate(table.values)}
    if len(column.values) > len(column.codes):  # as ids would be
        column = compact(column)
    slots = np.array([known.get(value, UNNAMED) for value in column.values] + [UNNAMED], np.uint8)
    found = slots.take(column.codes)
    if found.all() or len(known) > MOST_VALUES:
        return found
    if len(new := column.codes[(found == UNNAMED) & (column.codes >= 0)]):
        codes, firsts = np.unique(new, return_index=True)
        free = (it for it in count(1) if it >= len(table.values) or table.values[it] is None)
        for code in codes[np.argsort(firsts)].tolist():
            if (value := column.values[code]) not in known:
                if (slot := next(free)) > MOST_VALUES:
                    continue
                table.values[slot : slot + 1], known[value] = [value], slot
            slots[code] = known[value]
        table.make_room()
    return slots.take(column.codes)


class Grouped:
    """Some rows, in the order of their values. `last` is the slot of the round's row before them."""

    def __init__(self, slots: Slots, last: int = -1) -> None:
        self.slots, self.order = slots, (order := slots.argsort(kind="stable"))
        sizes = np.bincount(slots)
        self.present = sizes.nonzero()[0]
        stops = sizes.cumsum()[self.present]
        self.starts = stops - sizes[self.present]
        self._firsts, self._lasts = order[self.starts], order[stops - 1]
        self._previous = np.zeros(len(slots), np.intp)
        self._previous[order[1:]] = order[:-1]
        self.followers = np.append(slots[:1] == last, slots[1:] == slots[:-1])

    def steps(self, places: Scores, last: Scores) -> Scores:
        """From each row's predecessor of the same value. `last` holds those of the first, and is moved on."""
        before: Scores = self._before(places, last)
        np.subtract(places, before, out=before)
        np.abs(before, out=before)
        return before

    def repeats(self, numbers: Floats, last: Floats, scales: list[Scale]) -> Flags:
        repeats: Flags = numbers == self._before(numbers, last)
        for line in np.flatnonzero(repeats.any(axis=1)).tolist() if np.count_nonzero(repeats) else ():
            if not (scale := scales[line]).can_stick.all():
                repeats[line] &= scale.can_stick[cut(numbers[line], scale.edges)]
        return repeats

    def _before(self, lines: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
        before = lines.take(self._previous, axis=1, mode="clip")
        before[:, self._firsts] = last.take(self.present, axis=1)
        last[:, self.present] = lines.take(self._lasts, axis=1)
        return before


def strata(tally: Tally, times: Ints, rows: int, *, fine: bool) -> Ints:
    """The rows at which strata begin, after `rows` of the round: the blocks that start in one hour."""
    starts = np.arange(-rows % BLOCK_ROWS, len(times), BLOCK_ROWS)
    if fine or not len(starts):
        return starts
    hours = times[starts] // HOUR
    new: Flags = np.empty(len(hours), bool)
    new[0], new[1:], tally.hour = hours[0] != tally.hour, hours[1:] != hours[:-1], int(hours[-1])
    return starts[new]


def add(tally: Tally, signals: Scores, rows: Grouped, starts: Ints) -> None:
    """The signals lie on a grid, so these sums are exact."""
    goes_on = not len(starts) or starts[0] > 0
    edges = np.concatenate([[0] * int(goes_on), starts, [len(rows.slots)]]).astype(np.intp)
    starts, size = edges[:-1], len(tally.sums)
    cells = np.arange(0, len(starts) * size, size).repeat(edges[1:] - starts) + rows.slots
    counts = np.bincount(cells, minlength=len(starts) * size).reshape(-1, size)
    totals = np.add.reduceat(signals, starts, axis=1).T
    if goes_on and len(tally.counts):
        tally.counts[-1] += counts[0]
        tally.totals[-1] += totals[0]
        counts, totals = counts[1:], totals[1:]
    tally.counts = np.concatenate([tally.counts, counts])
    tally.totals = np.concatenate([tally.totals, totals])
    tally.spells += np.bincount(rows.slots[~rows.followers], minlength=size)
    ordered = signals.take(rows.order, axis=1, mode="clip")
    tally.sums[rows.present] += np.add.reduceat(ordered, rows.starts, axis=1).T
    wide = signals.astype(np.float64)
    tally.squares += np.vecdot(wide, wide)


class Contrasts:
    """The analysis of a round as an incomplete block design, whose strata take up what all values share."""

    def __init__(self, tally: Tally) -> None:
        self._tally, counts = tally, tally.counts
        self.rows: Floats = counts.sum(axis=0)
        shares = counts / counts.sum(axis=1, keepdims=True)
        self.means: Floats = tally.sums / np.maximum(self.rows, 1)[:, None]
        self._adjusted = tally.sums - shares.T @ tally.totals
        self._links = np.diag(self.rows) - shares.T @ counts
        self.worth: Floats = self._links.diagonal().copy()
        """A value's distance has the variance of a mean of so many rows."""
        self.compared: Flags = self.worth > 1e-6
        self._inverse: Floats = (self.compared / np.maximum(self.worth, 1e-6))[:, None]
        others = 1 - self.rows / self.rows.sum()
        self.clumping: Floats = self.rows * others / np.maximum(tally.spells, 1) - 1
        """By value: how many more rows come in succession than would by chance."""

    @cached_property
    def noise(self) -> tuple[Floats, float]:
        """A row's variance within its value and its stratum, and the degrees of freedom."""
        tally = self._tally
        by_time = (tally.totals**2 / tally.counts.sum(axis=1, keepdims=True)).sum(axis=0)
        by_value = (self._adjusted**2 / np.maximum(self.rows, 1)[:, None]).sum(axis=0)
        freedom = max(0.0, self.rows.sum() - len(tally.counts) - np.count_nonzero(self.compared) + 1)
        return (tally.squares - by_time - by_value).clip(0) / max(1, freedom), freedom

    def variance(self, column: int) -> float:
        """Of a row around its value's mean."""
        squares = self._tally.squares[column] - self.rows @ self.means[:, column] ** 2
        return max(0.0, float(squares / self.rows.sum()))

    def distances(self, offsets: Floats, loose: Flags, columns: Ints | slice = slice(None)) -> Floats:
        """How far each value lies from its offset, by its peers. `loose` values are no measure of others."""
        left: Floats = self._adjusted[:, columns] - self._links @ offsets[:, columns]
        if not len(free := (loose & self.compared).nonzero()[0]):
            return left * self._inverse
        links = self._links[:, free]
        fitted = np.linalg.solve(links[free] + 1e-6 * np.eye(len(free)), left[free])
        found: Floats = (left - links @ fitted) * self._inverse
        found[free] = fitted
        return found
