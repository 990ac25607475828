"""Parquet, a batch at a time."""

from collections.abc import Iterator
from typing import BinaryIO

import polars as pl

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.chunk import Piece, Size, check_width, line_range
from robust_agent.readers.serving.decoding import MEGABYTE
from robust_agent.values.cells import is_list
from robust_agent.values.columns import byte_size
from robust_agent.values.extensions import without_extensions

_SLICE_BYTES = 64 * MEGABYTE
_SLICE_OF_NARROW_ROWS = 1 << 20
"""The usual row group."""
_MOST_SLICES = 16


def read_parquet(stream: BinaryIO, size: Size, max_cells: int | None = None) -> Iterator[Piece]:
    """Given an open file, polars cannot take its name for a pattern or a URL."""
    try:
        scan = pl.scan_parquet(stream)
        schema = scan.collect_schema()
        check_width(len(schema))
        total = scan.select(pl.len()).collect().item()
        sample = without_extensions(scan.head(64).collect())
        if max_cells and total * _values_a_row(sample) > max_cells:
            raise LimitError(f"it holds over {max_cells:,} values; send it in parts")
        if not total:
            yield Piece(sample, line_range(1, 0))
            return
        done = 0
        for frame in map(without_extensions, _batches(scan, sample, total, size)):
            yield Piece(frame, line_range(done + 1, frame.height), progress=(done + frame.height) / total)
            done += frame.height
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"it is not readable as Parquet, and may be cut short ({cause})") from None


def _values_a_row(sample: pl.DataFrame) -> float:
    """The items of lists count too."""
    items = sum(len(column.explode()) - len(column) for column in sample if is_list(column))
    return sample.width + items / max(sample.height, 1)


def _batches(scan: pl.LazyFrame, sample: pl.DataFrame, total: int, size: Size) -> Iterator[pl.DataFrame]:
    """polars decodes whole row groups, and several ahead, unless it is asked for a slice.

    Each slice of a row group passes over all of it again, so the slices are few.
    """
    row_bytes = max(byte_size(sample) / max(sample.height, 1), 8 * sample.width, 1)
    batch = min(size.rows, max(int(size.bytes / row_bytes), 1))
    wanted = _SLICE_BYTES / row_bytes if batch < size.rows else _SLICE_OF_NARROW_ROWS
    span = max(round(max(wanted, total / _MOST_SLICES) / batch), 1) * batch
    for start in range(0, total, span):
        yield from scan.slice(start, span).collect_batches(chunk_size=batch)
