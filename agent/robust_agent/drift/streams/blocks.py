"""Rows summed into the blocks that the detectors read: 25 rows each, or a batch model's whole run."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Ints, Selection
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.cycles import FORTNIGHT_HOURS

BLOCK_ROWS = 25


class Blocks(msgspec.Struct, frozen=True):
    """The first axis of every array is the block."""

    rows: Ints
    first: Ints
    last: Ints
    """The earliest and the latest timestamp."""
    hours: Floats
    """Rows in each hour of the fortnight."""
    sums: Floats
    textures: Floats
    """These and `hours` are empty where nothing reads them."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, blocks: Selection) -> "Blocks":
        return Blocks(*(array[blocks] for array in msgspec.structs.astuple(self)))

    def absorb(self, partial: "Blocks") -> None:
        """Add the rows of one unfinished block to the first."""
        for name in ("rows", "hours", "sums", "textures"):
            if (own := getattr(self, name)).size:
                own[0] += getattr(partial, name)[0]
        self.first[0] = min(self.first[0], partial.first[0])
        self.last[0] = max(self.last[0], partial.last[0])


def sum_blocks(signals: Scores, textures: Scores, times: Ints, hours: Ints | None, starts: Ints) -> Blocks:
    rows = np.append(starts[1:], len(times)) - starts
    return Blocks(
        rows,
        np.minimum.reduceat(times, starts),
        np.maximum.reduceat(times, starts),
        np.zeros((len(rows), 0)) if hours is None else _by_hour(hours, rows),
        _sums(signals, starts, rows).T.astype(np.float64, order="C"),
        _sums(textures, starts, rows).transpose(2, 0, 1).astype(np.float64, order="C"),
    )


def _by_hour(hours: Ints, rows: Ints) -> Floats:
    cells = np.repeat(np.arange(len(rows)) * FORTNIGHT_HOURS, rows) + hours
    return np.bincount(cells, minlength=len(rows) * FORTNIGHT_HOURS).reshape(len(rows), -1).astype(np.float64)


def _sums(values: Scores, starts: Ints, rows: Ints) -> NDArray[Any]:
    """Along the last axis, and exact: single precision is enough for a short block."""
    if not values.size:
        return np.zeros((*values.shape[:-1], len(rows)))
    if len(rows) < 3 or rows.max() > BLOCK_ROWS or rows[1:-1].min() < BLOCK_ROWS:
        return np.add.reduceat(values, starts, axis=-1, dtype=np.float64)
    head, whole, tail = (
        values[..., : starts[1]],
        values[..., starts[1] : starts[-1]],
        values[..., starts[-1] :],
    )
    sums = whole.reshape(*values.shape[:-1], len(rows) - 2, BLOCK_ROWS) @ np.ones(BLOCK_ROWS, np.float32)
    return np.concatenate([head.sum(axis=-1, keepdims=True), sums, tail.sum(axis=-1, keepdims=True)], axis=-1)


class Run(NamedTuple):
    began: int
    latest: int
    """The timestamps of its first and its last row."""
    rows: int


def split_runs(times: Ints, cadence: int, current: Run | None = None, fewest: int = 1) -> tuple[Ints, Run]:
    """The rows at which runs begin, and the run then in progress. These rows may continue `current`.

    A run of at least `fewest` rows ends at a pause of a quarter of the cadence, or after a whole one.
    """
    starts = [] if current else [0]
    began, latest, rows = current or Run(int(times[0]), int(times[0]), 0)
    pauses = np.append(np.flatnonzero(np.abs(np.diff(times, prepend=latest)) >= cadence / 4), len(times))
    start = -rows
    while (earliest := max(0, start + fewest)) < len(times):
        pause = int(pauses[np.searchsorted(pauses, earliest)])
        overdue = times[earliest:pause] >= began + cadence
        end = earliest + int(overdue.argmax()) if overdue.any() else pause
        if end == len(times):
            break
        start, began = end, int(times[end])
        starts.append(start)
    return np.array(starts, np.int64), Run(began, int(times[-1]), len(times) - start)
