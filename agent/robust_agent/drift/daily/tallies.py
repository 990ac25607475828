"""Weighted rows, summed by the day of their prediction, in whatever order they come."""

from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints, Selection
from robust_agent.core.times import HOUR

KEPT_DAYS = 112
_SEASON_DAYS = 28
ROWS, WEIGHT, SQUARED_WEIGHT, VALUES = range(4)
"""A day's sums. Its weighted values follow from `VALUES` on, one for each column."""
_NO_WEIGHT = 1e-300


class Entries(NamedTuple):
    """Rows, and those of their values that are not zero."""

    times: Ints
    weights: Floats
    """Zero where a row has no values."""
    row: Ints
    column: Ints
    value: Floats

    def between(self, start: int, stop: int) -> "Entries":
        its = slice(*self.row.searchsorted((start, stop)))
        times, weights = self.times[start:stop], self.weights[start:stop]
        return Entries(times, weights, self.row[its] - start, self.column[its], self.value[its])


class Mean(NamedTuple):
    """Of sums that lie along the last axis."""

    level: Floats
    rows: Floats
    """The rows of equal weight that it is worth, by Kish's formula."""

    @classmethod
    def of(cls, sums: Floats) -> "Mean":
        weights = np.maximum(sums[..., WEIGHT:VALUES], _NO_WEIGHT)
        return cls(sums[..., VALUES:] / weights[..., :1], weights[..., :1] ** 2 / weights[..., 1:])


class Days(msgspec.Struct, frozen=True):
    """The days that have rows, in order."""

    numbers: Ints
    hours: Ints
    """A bit for each hour that has rows."""
    sums: Floats

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, days: Selection) -> "Days":
        return Days(self.numbers[days], self.hours[days], self.sums[days])

    def since(self, day: int) -> "Days":
        return self[int(self.numbers.searchsorted(day)) :]

    def running(self) -> Floats:
        """The totals before each day, and after the last."""
        totals = np.zeros((len(self) + 1, self.sums.shape[1]))
        np.cumsum(self.sums, axis=0, out=totals[1:])
        return totals

    @classmethod
    def of(cls, rows: Entries, hours: Ints, width: int) -> "Days":
        """With each row in its one of `hours`, counted from 1970."""
        # Rows mostly come in order, so runs of one hour are far fewer than they.
        edges = np.concatenate([[0], (hours[1:] != hours[:-1]).nonzero()[0] + 1, [len(hours)]])
        starts = edges[:-1]
        run_days, run_hours = np.divmod(hours[starts], 24)
        numbers = np.array(sorted(set(run_days.tolist())))
        places = numbers.searchsorted(run_days)
        cells = (places * width + VALUES).repeat(edges[1:] - starts).take(rows.row) + rows.column
        values = np.bincount(cells, rows.weights.take(rows.row) * rows.value, len(numbers) * width)
        sums, bits = (
            values.astype(np.float64, copy=False).reshape(-1, width),
            np.zeros(len(numbers), np.int64),
        )
        amounts = np.add.reduceat([rows.weights > 0, rows.weights, rows.weights**2], starts, axis=1)
        np.add.at(sums[:, :VALUES], places, amounts.T)
        np.bitwise_or.at(bits, places, (amounts[ROWS] > 0) << run_hours)
        days = cls(numbers, bits, sums)
        return days if np.count_nonzero(bits) == len(bits) else days[bits > 0]

    def __add__(self, other: "Days") -> "Days":
        numbers = np.array(sorted({*self.numbers.tolist(), *other.numbers.tolist()}), np.int64)
        both = Days(numbers, np.zeros(len(numbers), np.int64), np.zeros((len(numbers), self.sums.shape[1])))
        old, new = numbers.searchsorted(self.numbers), numbers.searchsorted(other.numbers)
        both.hours[old], both.sums[old] = self.hours, self.sums
        both.hours[new] |= other.hours
        both.sums[new] += other.sums
        return both


class Tally(msgspec.Struct):
    days: Days
    total: Floats
    """Of all days: their sums; then the values, and their squares, by the squared weight."""
    seasons: Floats | None = None
    """In a long reference, each column's least and greatest level over four weeks."""

    @classmethod
    def empty(cls, columns: int) -> "Tally":
        nothing = np.zeros(0, np.int64)
        return cls(Days(nothing, nothing, np.zeros((0, VALUES + columns))), np.zeros((3, VALUES + columns)))

    def add(self, rows: Entries) -> Days:
        """Gives the days of these rows alone."""
        width, weights = self.total.shape[1], rows.weights.take(rows.row)
        days, columns, values = (
            Days.of(rows, rows.times // HOUR, width),
            VALUES + rows.column,
            weights * rows.value,
        )
        squared = (np.bincount(columns, values * it, width) for it in (weights, values))
        self.days, self.total = self.days + days, self.total + np.array([np.add.reduce(days.sums), *squared])
        return days

    def keep_seasons(self) -> None:
        """And of the days only the latest."""
        if len(self.days) >= 2 * _SEASON_DAYS:
            totals = self.days.running()
            levels = Mean.of(totals[_SEASON_DAYS:] - totals[:-_SEASON_DAYS]).level
            self.seasons = np.array([levels.min(axis=0), levels.max(axis=0)])
        self.days = self.days[-KEPT_DAYS:]

    @property
    def weighted(self) -> bool:
        rows, weight, squared = self.total[0, :VALUES].tolist()
        return bool(rows * squared > 1.01 * weight**2)
