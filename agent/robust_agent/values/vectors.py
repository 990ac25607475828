"""Lists of numbers: embeddings, and score lists."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Ints
from robust_agent.values.cells import as_text, holds_numbers, present
from robust_agent.values.numbers import NO_VALUE

_ITEM = r"[^\s,;\[\](){}]+"


def number_lists(column: pl.Series) -> tuple[pl.Series, Flags]:
    """The column as lists of numbers, and where it holds something else (those rows are null).

    Text may be JSON, or a list as Python, numpy or PostgreSQL prints it.
    """
    if holds_numbers(column):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        return lists, np.zeros(len(column), np.bool_)
    cell, items, numbers = pl.col("cell"), pl.col("items"), pl.col("numbers")
    is_vector = cell.str.contains(r"(?s)^[\[({].*[\])}]$") & (numbers.list.count_matches(None) == 0)
    read = (
        pl.LazyFrame({"cell": as_text(column)})
        .with_columns(cell.str.strip_chars())
        .with_columns(items=cell.str.replace_all("null|None", "NaN").str.extract_all(_ITEM))
        .with_columns(numbers=items.cast(pl.List(pl.Float64), strict=False))
        .select(
            numbers=pl.when(is_vector).then(numbers),
            blank=cell.str.head(8).str.to_lowercase().is_in(NO_VALUE).fill_null(True),
        )
        .collect()
    )
    return read["numbers"].alias(column.name), ~present(read["numbers"]) & ~read["blank"].to_numpy()


def lengths(lists: pl.Series) -> Ints:
    """-1 where there is no list."""
    return lists.to_frame("v").select(pl.col("v").list.len().cast(pl.Int64).fill_null(-1))["v"].to_numpy()


def usual_width(column: pl.Series) -> int:
    """The commonest length of the column's lists of numbers; 0 if it has none."""
    found = lengths(number_lists(column)[0])
    return int(np.bincount(found[found > 0], minlength=1).argmax())


def read_matrix(
    column: pl.Series, width: int, dtype: type[np.floating]
) -> tuple[NDArray[np.floating], Flags]:
    """A row of NaN where there is no list of this width, and where there is something else instead."""
    lists, wrong = number_lists(column)
    found = lengths(lists)
    fits = found == width
    flat = lists.filter(pl.Series(fits)).explode() if width and fits.any() else pl.Series(dtype=pl.Float64)
    values = flat.cast(pl.Float32 if dtype is np.float32 else pl.Float64).to_numpy()
    if fits.all():
        return values.reshape(len(column), width), wrong
    matrix = np.full((len(column), width), np.nan, dtype)
    matrix[fits] = values.reshape(int(fits.sum()), width)
    return matrix, wrong | (~fits & (found >= 0))
