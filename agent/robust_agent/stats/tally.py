"""Sparse counts by integer key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from robust_agent.arrays import Floats, Ints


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


def tally(keys: NDArray[Any], counts: NDArray[Any] | None = None) -> Tally:
    """Each key counts once, or by `counts`. Negative counts take away, down to 0."""
    if counts is None and keys.itemsize <= 2:  # numpy sorts narrow types slowly
        dense = np.bincount(keys)
        starts = np.flatnonzero(dense)
        keys, totals = np.arange(len(dense), dtype=keys.dtype), dense[starts]
    elif counts is None:
        keys = np.sort(keys)
        starts = run_starts(keys)
        totals = np.diff(starts, append=len(keys))
    else:
        order = np.argsort(keys, kind="stable")  # quick on the sorted runs that merging brings
        keys = keys[order]
        starts = run_starts(keys)
        totals = np.add.reduceat(counts[order], starts, dtype=np.int64).clip(0)
    return Tally(keys[starts], totals.astype(np.min_scalar_type(totals.max(initial=0))))


def merge_tallies(parts: Sequence[Tally]) -> Tally:
    keys = np.concatenate([part.keys for part in parts])
    return tally(keys, np.concatenate([part.packed_counts for part in parts]))
