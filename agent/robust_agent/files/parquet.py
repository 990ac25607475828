"""Parquet, a batch at a time."""

from collections.abc import Iterator
from typing import BinaryIO

import polars as pl

from robust_agent.errors import LimitError, UserError
from robust_agent.files.chunk import Piece, check_width, line_range
from robust_agent.serving.decoding import MEGABYTE

_BATCH_BYTES = 64 * MEGABYTE


def read_parquet(stream: BinaryIO, rows: int, max_cells: int | None = None) -> Iterator[Piece]:
    """Given an open file, polars cannot take its name for a pattern or a URL."""
    try:
        scan = pl.scan_parquet(stream)
        schema = scan.collect_schema()
        check_width(len(schema))
        total = scan.select(pl.len()).collect().item()
        if max_cells and total * len(schema) > max_cells:
            raise LimitError(f"it holds over {max_cells:,} values; send it in parts")
        if not total:
            yield Piece(scan.collect(), line_range(1, 0))
            return
        done = 0
        for frame in scan.collect_batches(chunk_size=min(rows, _rows_that_fit(scan))):
            yield Piece(frame, line_range(done + 1, frame.height), progress=(done + frame.height) / total)
            done += frame.height
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"it is not readable as Parquet, and may be cut short ({cause})") from None


def _rows_that_fit(scan: pl.LazyFrame) -> int:
    sample = scan.head(64).collect()
    row_bytes = max(sample.estimated_size() / max(sample.height, 1), 8 * sample.width, 1)
    return max(int(_BATCH_BYTES / row_bytes), 1)
