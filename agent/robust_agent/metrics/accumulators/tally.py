"""Weighted counts: in a dense array, or by integer key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Ints


class Counts(Struct, frozen=True, array_like=True):
    powers: np.ndarray
    """The first axis holds the rows, their weights and their squared weights; only rows if all weigh 1."""

    @property
    def weighted(self) -> bool:
        return len(self.powers) > 1

    @property
    def rows(self) -> Floats:
        return np.asarray(self.powers[0], float)

    @property
    def weights(self) -> Floats:
        return np.asarray(self.powers[len(self.powers) // 2], float)

    @property
    def squares(self) -> Floats:
        return np.asarray(self.powers[-1], float)

    @property
    def effective(self) -> Floats:
        """How many rows of equal weight would say as much (Kish)."""
        if not self.weighted:
            return self.rows
        return np.asarray(self.weights * (self.weights / np.where(self.squares > 0, self.squares, 1)))

    @property
    def events(self) -> Floats:
        """To hold against a least number of rows. A few heavy ones cannot make up for it."""
        return np.minimum(self.rows, 3 * self.effective) if self.weighted else self.rows

    def __getitem__(self, place: Any) -> "Counts":
        return Counts(self.powers[(slice(None), *np.index_exp[place])])

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.powers + other.powers)

    def sum(self, axis: int = 0) -> "Counts":
        return Counts(self.powers.sum(axis + 1))

    @staticmethod
    def merge(parts: Sequence["Counts"]) -> "Counts":
        return Counts(np.asarray(sum(part.powers for part in parts)))


class Tally(Struct, frozen=True, array_like=True):
    keys: np.ndarray
    """Distinct and ascending."""
    rows: np.ndarray
    """In the narrowest type that holds them."""
    weights: np.ndarray | None = None
    """Their sums, and the sums of their squares. None if all are 1."""

    @property
    def counts(self) -> Floats:
        return np.asarray(self.rows if self.weights is None else self.weights[0], float)

    @property
    def by_key(self) -> Counts:
        return Counts(self.rows[None] if self.weights is None else np.vstack([self.rows, self.weights]))

    def under(self, keys: NDArray[Any]) -> "Tally":
        """With other keys, of which some may be equal."""
        return tally(keys, self.rows, self.weights)

    @staticmethod
    def merge(parts: Sequence["Tally"]) -> "Tally":
        keys, rows = np.concatenate([p.keys for p in parts]), np.concatenate([p.rows for p in parts])
        if all(part.weights is None for part in parts):
            return tally(keys, rows)
        return tally(keys, rows, np.hstack([[p.rows] * 2 if p.weights is None else p.weights for p in parts]))


def run_starts(ordered: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return np.flatnonzero(first)


def runs(keys: NDArray[Any]) -> Tally:
    """Counts equal neighbours. That is a tally if the keys are in order."""
    starts = run_starts(keys)
    return Tally(keys[starts], _narrow(np.diff(starts, append=len(keys))))


def tally(keys: NDArray[Any], rows: NDArray[Any] | None = None, weights: Floats | None = None) -> Tally:
    """Each key counts once, or by `rows`. Negative ones take away, down to 0."""
    if rows is None and weights is None:
        if keys.itemsize > 2:  # numpy sorts narrow types slowly
            return runs(np.sort(keys))
        dense = np.bincount(keys)
        found = np.flatnonzero(dense)
        return Tally(found.astype(keys.dtype), _narrow(dense[found]))
    order = np.argsort(keys, kind="stable")  # quick on the sorted runs that merging brings
    keys = keys[order]
    starts = run_starts(keys)
    # Differences of a running sum: `reduceat` is slow on short runs, but only it keeps a light row's weight.
    before = np.arange(len(keys) + 1)
    if rows is not None:
        np.cumsum(rows[order], dtype=np.int64, out=before[1:])
    sums = None if weights is None else np.add.reduceat(weights.take(order, 1), starts, 1).clip(0)
    return Tally(keys[starts], _narrow(np.diff(before[starts], append=before[-1]).clip(0)), sums)


def _narrow(counts: Ints) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
