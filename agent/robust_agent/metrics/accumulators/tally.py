"""Sparse counts by integer key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Ints


class Tally(Struct, frozen=True, array_like=True):
    keys: np.ndarray
    """Distinct and ascending."""
    packed_counts: np.ndarray
    """In the narrowest type that holds them."""

    @property
    def counts(self) -> Floats:
        return self.packed_counts.astype(np.float64)


def run_starts(ordered: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return np.flatnonzero(first)


def runs(keys: NDArray[Any]) -> Tally:
    """Counts equal neighbours. That is a tally if the keys are in order."""
    starts = run_starts(keys)
    return _packed(keys[starts], np.diff(starts, append=len(keys)))


def tally(keys: NDArray[Any], counts: NDArray[Any] | None = None) -> Tally:
    """Each key counts once, or by `counts`. Negative counts take away, down to 0."""
    if counts is None and keys.itemsize <= 2:  # numpy sorts narrow types slowly
        dense = np.bincount(keys)
        found = np.flatnonzero(dense)
        return _packed(found.astype(keys.dtype), dense[found])
    if counts is None:
        return runs(np.sort(keys))
    order = np.argsort(keys, kind="stable")  # quick on the sorted runs that merging brings
    keys = keys[order]
    starts = run_starts(keys)
    # Differences of a running sum: `reduceat` is slow on short runs.
    before = np.zeros(len(keys) + 1, np.int64)
    np.cumsum(counts[order], dtype=np.int64, out=before[1:])
    return _packed(keys[starts], np.diff(before[starts], append=before[-1]).clip(0))


def _packed(keys: NDArray[Any], counts: Ints) -> Tally:
    return Tally(keys, counts.astype(np.min_scalar_type(counts.max(initial=0))))


def merge_tallies(parts: Sequence[Tally]) -> Tally:
    keys = np.concatenate([part.keys for part in parts])
    return tally(keys, np.concatenate([part.packed_counts for part in parts]))
