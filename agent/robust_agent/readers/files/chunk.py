"""What every format's reader gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from robust_agent.core.errors import LimitError
from robust_agent.values.limits import MAX_FIELDS

KEPT_TEXT = 100_000
"""How many characters of a broken line are kept."""


class Size(NamedTuple):
    """The most that a chunk holds. Only Parquet needs `bytes`: text is read in small blocks."""

    rows: int
    bytes: int


class BodyLimits(NamedTuple):
    cells: int
    """Of Parquet."""
    value_bytes: int
    """Of one line, or one JSON value."""
    text_at_once: int


@dataclass(frozen=True)
class BrokenLine:
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Chunk:
    frame: pl.DataFrame
    """Empty where the chunk holds only broken lines."""
    first_row: int
    """How many rows the source's earlier chunks had."""
    lines: pl.Series
    """The line on which each row starts, from 1. For Parquet and xlsx, the row's number."""
    broken: list[BrokenLine]
    progress: float
    broken_before: int = 0
    """How many broken lines the source's earlier chunks had."""


@dataclass(frozen=True)
class Piece:
    """Rows in whatever amount suits their format; the reader cuts them into chunks."""

    frame: pl.DataFrame
    lines: pl.Series
    broken: list[BrokenLine] = field(default_factory=list)
    progress: float | None = None
    """Given where the place in the byte stream does not tell it."""

    def without(self, rows: list[int], broken: Iterable[BrokenLine] = ()) -> "Piece":
        if not rows:
            return self
        keep = pl.repeat(True, len(self.lines), eager=True).scatter(sorted(rows), False)
        return Piece(self.frame.filter(keep), self.lines.filter(keep), [*self.broken, *broken], self.progress)


def broken_line(line: int, reason: str, text: str) -> BrokenLine:
    return BrokenLine(line, reason, text[:KEPT_TEXT].rstrip("\n"))


def line_range(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, eager=True)


def line_list(lines: list[int]) -> pl.Series:
    return pl.Series(lines, dtype=pl.Int64)


def check_width(columns: int) -> None:
    if columns > MAX_FIELDS:
        raise LimitError(f"it has more columns than the limit of {MAX_FIELDS:,}")
