"""The units that a trial has met: sixteen bytes each, and one for each set that they are counted in."""

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Ints


class Register:
    """Numbers units from 0, in the order in which they come."""

    def __init__(self) -> None:
        self._hashes = np.zeros(0, np.uint64)
        self._numbers = np.zeros(0, np.int64)

    def numbers(self, units: pl.Series) -> Ints:
        hashes, of_row = np.unique(units.hash().to_numpy(), return_inverse=True)
        places = np.searchsorted(self._hashes, hashes)
        known = places < len(self._hashes)
        known[known] = self._hashes[places[known]] == hashes[known]
        numbers = len(self._hashes) + np.cumsum(~known) - 1
        numbers[known] = self._numbers[places[known]]
        if not known.all():
            self._hashes = np.insert(self._hashes, places[~known], hashes[~known])
            self._numbers = np.insert(self._numbers, places[~known], numbers[~known])
        return numbers[of_row]


class UnitSet:
    def __init__(self) -> None:
        self._members = np.zeros(0, np.bool_)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._members))

    def add(self, numbers: Ints) -> None:
        self._make_room(numbers)
        self._members[numbers] = True

    def holds(self, numbers: Ints) -> Flags:
        self._make_room(numbers)
        return self._members[numbers]

    def _make_room(self, numbers: Ints) -> None:
        if (needed := int(numbers.max(initial=-1)) + 1) > len(self._members):
            self._members = np.concatenate([self._members, np.zeros(needed, np.bool_)])
