"""The distribution of some numbers, in nested bins that need no reference.

A key is a float32's bits, arranged to rise with it. Clearing low bits makes wider bins that contain the
narrower ones, so a sketch depends on its rows alone, and is as fine as its numbers' range allows.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Floats
from robust_agent.metrics.accumulators.tally import Tally, runs, tally

_MOST_BINS = 1024
_SIGN = np.uint32(1 << 31)
_LARGEST = float(np.finfo(np.float32).max)


class Sketch(Struct, frozen=True, array_like=True):
    cleared: int
    entries: Tally

    @property
    def values(self) -> Floats:
        """At the middle of each bin."""
        keys = self.entries.keys + np.uint32(1 << self.cleared >> 1)
        bits = np.where(keys & _SIGN, keys ^ _SIGN, ~keys)
        return np.asarray(np.nan_to_num(bits.view(np.float32)), np.float64)

    def coarsened(self, cleared: int) -> "Sketch":
        if cleared <= self.cleared:
            return self
        return Sketch(cleared, self.entries.under(self.entries.keys >> cleared << cleared))

    @staticmethod
    def merge(parts: Sequence["Sketch"]) -> "Sketch":
        cleared = max(part.cleared for part in parts)
        merged = Sketch(cleared, Tally.merge([part.coarsened(cleared).entries for part in parts]))
        return merged.coarsened(_bits_to_clear(merged.entries.keys))


def sketch(values: Floats, weights: Floats | None) -> Sketch | None:
    if not len(values):
        return None
    bits = (values.clip(-_LARGEST, _LARGEST).astype(np.float32) + np.float32(0)).view(np.int32)
    keys = (bits ^ (bits >> 31)).view(np.uint32) | _SIGN
    keys ^= bits.view(np.uint32) & _SIGN
    ordered = np.sort(keys)
    cleared = _bits_to_clear(ordered)
    if weights is None:
        return Sketch(cleared, runs(ordered >> cleared << cleared))
    return Sketch(cleared, tally(keys >> cleared << cleared, None, weights))


def _bits_to_clear(ordered: np.ndarray) -> int:
    steps = ordered[1:] ^ ordered[:-1]
    return bisect_left(
        range(32), True, key=lambda bits: int(np.count_nonzero(steps >= 1 << bits)) < _MOST_BINS
    )
