"""Each block's rows in their own units, which neither saturate nor go stale as a reference's ranks do."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.streams.blocks import BLOCK_ROWS

_QUARTERS = np.arange(5)


class Values(NamedTuple):
    """The first axis is the block, and the second the line."""

    median: Floats
    size: Floats
    """The larger of the quartiles, in absolute value."""
    extent: Floats
    """From the least to the greatest."""
    tied: Flags
    """Of the numbers. Where many rows share the median, it moves in jumps."""
    present: Floats
    """Of the numbers and then the categories: the share of rows that have a value."""
    repeats: Flags
    """Lines by rows: a row has the value of the one before. The lines of faults follow: it has one."""
    sample: Sample
    """Of the stream, at least to the end of these blocks."""


def read_values(sample: Sample, start: int, rows: Ints, *, runs: bool) -> Values:
    """Of blocks of so many `rows` from row `start`. Of `runs`, a block's worth of rows stands for each."""
    if runs:
        ends = start + rows.cumsum()
        spaced = [sample.spaced(end - size, end, BLOCK_ROWS) for size, end in zip(rows, ends, strict=True)]
        now, before = (sample.readings[np.ravel([it[part] for it in spaced])] for part in np.s_[1:, :-1])
    else:
        first, size = int(np.searchsorted(sample.rows, start)), len(rows) * BLOCK_ROWS
        earlier = slice(first - 1, first - 1 + size) if first else np.arange(-1, size - 1)
        now, before = sample.readings[first : first + size], sample.readings[earlier]
    known = now.codes >= 0
    repeats = np.vstack([now.numbers == before.numbers, (now.codes == before.codes) & known, now.faults > 0])
    repeats[:, 0] &= start > 0

    ordered = np.sort(now.numbers.reshape(-1, len(rows), BLOCK_ROWS)).transpose(1, 0, 2)
    counts = np.full(ordered.shape[:2], BLOCK_ROWS)
    picked = ordered[..., _QUARTERS * (BLOCK_ROWS - 1) // 4]
    if np.isnan(picked[..., -1]).any():  # NaN sorts last.
        counts -= np.isnan(ordered).sum(axis=2)
        picked = np.take_along_axis(ordered, _QUARTERS * (counts[..., None] - 1) // 4, 2)
    least, low, median, high, most = np.moveaxis(picked, 2, 0)
    with np.errstate(all="ignore"):
        size, extent = np.maximum(-low, high), most - least
    tied = (low == median) | (high == median)
    present = np.hstack([counts, known.reshape(-1, len(rows), BLOCK_ROWS).sum(axis=2).T]) / BLOCK_ROWS
    return Values(median, size, extent, tied, present, repeats, sample)
