"""Counts of scores: exact up to a cap, then in nested bins on a logit-like scale.

A key is, from its highest bit down: the class, the score's code, "predicted" and "positive". The code is the
bit pattern of min(p, 1 - p), mirrored above one half. It rises with the score, resolves both ends equally
well, and clearing its low bits makes wider bins that contain the narrower ones. So a table depends on its
rows alone, not on how they were merged.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.metrics.accumulators.tally import Tally, run_starts, runs, tally

SCORES_A_CLASS = 10_240
SCORES_IN_ALL = 262_144

_HALF = np.float64(0.5).view(np.uint64)
_FLAG_BITS = 2
_FLAGS = np.uint64(3)
_BITS_IN_AN_OCTAVE = 51


class Probabilities(NamedTuple):
    """Classes by rows. Keeping 1 - p beside p preserves the order of large logits."""

    yes: Floats
    no: Floats


class ScoreTable(Struct, frozen=True, array_like=True):
    columns: int
    cleared: int
    """How many low bits of the code are cleared; 0 while the table is exact."""
    entries: Tally

    @property
    def column(self) -> Ints:
        return np.asarray(self.entries.keys >> 1 >> (63 - _column_bits(self.columns)), np.int64)

    @property
    def positive(self) -> Flags:
        return np.asarray(self.entries.keys & 1, bool)

    @property
    def predicted(self) -> Flags:
        return np.asarray(self.entries.keys & 2, bool)

    @property
    def bin_starts(self) -> Ints:
        """The first entry of each distinct class and score."""
        return run_starts(self.entries.keys >> _FLAG_BITS)

    @property
    def log_odds(self) -> Floats:
        """At the middle of each entry's bin."""
        middle = (self.entries.keys & ~_FLAGS) + ((1 << (self.cleared + _FLAG_BITS)) >> 1)
        code = np.minimum(middle << _column_bits(self.columns) >> 1, 2 * _HALF)
        tail = np.maximum(np.minimum(code, 2 * _HALF - code).view(np.float64), 1e-300)
        return np.asarray(np.where(code > _HALF, -1, 1) * np.log(tail / (1 - tail)))

    def in_bins(self, cleared: int) -> "ScoreTable":
        """Entry for entry, each with the key of its wider bin."""
        return ScoreTable(
            self.columns, cleared, replace(self.entries, keys=_clear(self.entries.keys, cleared))
        )

    @staticmethod
    def merge(parts: Sequence["ScoreTable"]) -> "ScoreTable":
        cleared = max(part.cleared for part in parts)
        entries = [part.in_bins(cleared).entries for part in parts]
        return _capped(ScoreTable(parts[0].columns, cleared, Tally.merge(entries)))


def _column_bits(columns: int) -> int:
    return (columns - 1).bit_length()


def coarse_bits(columns: int) -> int:
    """What to clear for 32 bins each time that the odds double: enough for estimates without labels."""
    return _BITS_IN_AN_OCTAVE - 5 - _column_bits(columns)


def score_table(
    scores: Probabilities,
    predicted: Flags,
    positive: Flags | None,
    cleared: int = 0,
    weights: Floats | None = None,
) -> ScoreTable:
    columns = len(scores.yes)
    bits = _column_bits(columns)
    tail = np.minimum(scores.yes, scores.no)
    keys = np.abs(tail, out=tail).view(np.uint64)  # abs: -0.0 has its top bit set
    np.subtract(2 * _HALF, keys, out=keys, where=scores.yes > scores.no)
    keys >>= 1 + bits + cleared
    keys <<= cleared + _FLAG_BITS
    keys |= np.arange(columns, dtype=np.uint64)[:, None] << 1 << (63 - bits)
    flags = predicted.view(np.uint8) * np.uint8(2)
    keys |= flags if positive is None else flags | positive
    if weights is not None:
        return _capped(ScoreTable(columns, cleared, tally(keys.ravel(), None, np.tile(weights, columns))))
    keys.sort()  # column by column, which is quicker, and leaves the whole in order too
    keys = keys.ravel()
    if (needed := _bits_to_clear(keys, columns)) <= cleared:
        return ScoreTable(columns, cleared, runs(keys))
    # Only the flags are now out of order, so most of a bin's keys are counted before they are sorted again.
    binned = runs(_clear(keys, needed))
    return ScoreTable(columns, needed, binned.under(binned.keys))


def _capped(table: ScoreTable) -> ScoreTable:
    return coarsened(table, _bits_to_clear(table.entries.keys, table.columns))


def coarsened(table: ScoreTable, cleared: int) -> ScoreTable:
    if cleared <= table.cleared:
        return table
    return ScoreTable(table.columns, cleared, table.entries.under(_clear(table.entries.keys, cleared)))


def as_served(labelled: ScoreTable, cleared: int = 0) -> ScoreTable:
    """The table that the same rows give while they have no labels."""
    cleared = max(cleared, labelled.cleared, coarse_bits(labelled.columns))
    keys = _clear(labelled.entries.keys >> 1 << 1, cleared)
    return ScoreTable(labelled.columns, cleared, labelled.entries.under(keys))


def without(served: ScoreTable, labelled: ScoreTable) -> ScoreTable:
    """The scores that are still waiting for their label."""
    labelled = as_served(labelled, served.cleared)
    keys, rows, weights = astuple(labelled.entries)
    taken = Tally(keys, -rows.astype(np.int64), None if weights is None else -weights)
    keys, rows, weights = astuple(Tally.merge([coarsened(served, labelled.cleared).entries, taken]))
    kept = rows > 0
    left = Tally(keys[kept], rows[kept], None if weights is None else weights[:, kept])
    return ScoreTable(served.columns, labelled.cleared, left)


def pooled(table: ScoreTable) -> ScoreTable:
    """The scores of all classes as those of one."""
    keys, bits = table.entries.keys, _column_bits(table.columns)
    keys = (keys & ~_FLAGS) << bits | keys & _FLAGS
    return ScoreTable(1, table.cleared and table.cleared + bits, table.entries.under(keys))


def _clear(keys: NDArray[Any], cleared: int) -> NDArray[Any]:
    return np.asarray(keys & ~np.uint64(((1 << cleared) - 1) << _FLAG_BITS))


def _bits_to_clear(keys: NDArray[Any], columns: int) -> int:
    """The fewest that bring the distinct scores among these sorted keys within the cap."""
    cap = max(min(SCORES_A_CLASS * columns, SCORES_IN_ALL), 16 * columns)
    if len(keys) <= cap:
        return 0
    # Two neighbours share a bin once the highest bit in which they differ is cleared.
    differences = keys[1:] ^ keys[:-1]

    def fits(cleared: int) -> bool:
        return bool(np.count_nonzero(differences >= 1 << (cleared + _FLAG_BITS)) < cap)

    return bisect_left(range(64 - _FLAG_BITS), True, key=fits)
