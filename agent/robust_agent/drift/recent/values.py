"""Each block's rows in their own units, which neither saturate nor go stale as a reference's ranks do."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.streams.blocks import BLOCK_ROWS

_QUARTERS = np.arange(5)


class Ranks(NamedTuple):
    """Blocks by numbers."""

    median: Floats
    size: Floats
    """The larger of the quartiles, in absolute value."""
    extent: Floats
    """From the least to the greatest."""
    tied: Flags
    """Many rows share the median, so it moves in jumps."""


class Values:
    """Of blocks of so many `rows` from row `start`. Of `runs`, a block's worth of rows stands for each."""

    def __init__(self, sample: Sample, start: int, rows: Ints, *, runs: bool) -> None:
        self.sample, self._start, self._blocks = sample, start, len(rows)
        self._earlier: Ints | slice
        if runs:
            ends = start + rows.cumsum()
            places = np.array(
                [sample.spaced(*span, BLOCK_ROWS) for span in zip(ends - rows, ends, strict=True)]
            )
            self._rows, self._earlier = sample.readings[places[:, 1:].ravel()], places[:, :-1].ravel()
        else:
            first, size = int(sample.rows.searchsorted(start)), len(rows) * BLOCK_ROWS
            self._rows = sample.readings[first : first + size]
            self._earlier = slice(first - 1, first - 1 + size) if first else np.arange(-1, size - 1)

    @cached_property
    def present(self) -> Floats:
        """Blocks by the numbers and then the categories: the share of rows that have a value."""
        absent = np.concatenate([np.isnan(self._rows.numbers), self._rows.codes < 0])
        if not absent.any():
            return np.ones((self._blocks, len(absent)))
        present: Floats = 1 - absent.reshape(-1, self._blocks, BLOCK_ROWS).mean(axis=2).T
        return present

    @cached_property
    def repeats(self) -> Flags:
        """Lines by rows: a row has the value of the one before. The lines of faults follow: it is missing."""
        now, before = self._rows, self.sample.readings[self._earlier]
        same = now.numbers == before.numbers, (now.codes == before.codes) & (now.codes >= 0), now.faults == 1
        repeats: Flags = np.concatenate(same)
        repeats[:, 0] &= self._start > 0
        return repeats

    @cached_property
    def ranks(self) -> Ranks:
        ordered = np.sort(self._rows.numbers.reshape(-1, self._blocks, BLOCK_ROWS)).transpose(1, 0, 2)
        picked = ordered[..., _QUARTERS * (BLOCK_ROWS - 1) // 4]
        if np.isnan(picked[..., -1]).any():  # NaN sorts last.
            last = BLOCK_ROWS - 1 - np.isnan(ordered).sum(axis=2, keepdims=True)
            picked = np.take_along_axis(ordered, _QUARTERS * last // 4, 2)
        least, low, median, high, most = np.moveaxis(picked, 2, 0)
        with np.errstate(all="ignore"):
            return Ranks(median, np.maximum(-low, high), most - least, (low == median) | (high == median))
