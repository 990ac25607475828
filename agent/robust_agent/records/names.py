"""The fields that are alike in every task: ids, units, versions, errors, flags and weights."""

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags
from robust_agent.values.cells import EXACT_INTEGERS, as_text, distinct, present, shortened, spread, texts
from robust_agent.values.limits import MAX_ERROR_CHARS, MAX_NAME_BYTES
from robust_agent.values.numbers import NO_VALUE, read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import canonical, storable

_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0", *NO_VALUE)
_ROUNDED = r"^[0-9]\.[0-9]{1,16}[eE]\+[0-9]{2}$"
_NEEDS_CARE = r"[\x00]|^\s|\s$|^$|\.0$|[eE]\+[0-9]{2}$|^(?:nan|NaN)$"
_NO_WEIGHT = r"(?i)^\s*(?:null|\\N)?\s*$"
_NO_COUNT = r"(?i)[a-df-z:]"
"""Flags and spans of time, which read as numbers elsewhere."""
_LOST_DIGITS = "has lost digits by being stored as a decimal number; save the column as text"
_TOO_LONG = f"is longer than the limit of {MAX_NAME_BYTES} bytes"
_NOT_SINGLE = "is a list or an object, not text or a number"


def read_ids(column: pl.Series, problems: Problems) -> pl.Series:
    """17, 17.0 and "17" are one id, and "017" is another."""
    text = as_text(column)
    if column.dtype.is_integer():
        return text
    if column.dtype.is_nested():
        problems.blame(column, present(column), _NOT_SINGLE)
    if column.dtype.is_float():
        exact = 2**24 if column.dtype == pl.Float32 else EXACT_INTEGERS
        problems.blame(column, np.abs(column.cast(pl.Float64).to_numpy()) >= exact, _LOST_DIGITS)
    cell = pl.col(text.name)
    odd = cell.str.contains(_NEEDS_CARE) | (cell.str.len_bytes() > MAX_NAME_BYTES)
    if not text.to_frame().select(odd.any()).item():
        return text
    text = text.str.strip_chars().str.replace(r"^(-?[0-9]+)\.0$", "${1}").replace(["", "nan", "NaN"], None)
    for bad, cause in (
        (text.str.len_bytes() > MAX_NAME_BYTES, _TOO_LONG),
        (text.str.contains("\0", literal=True), "contains a NUL character"),
        (text.str.contains(_ROUNDED), _LOST_DIGITS),
    ):
        problems.blame(column, bad.fill_null(False).to_numpy(), cause)
    return text


def read_versions(column: pl.Series, default: str, problems: Problems) -> pl.Series:
    """Text stays as written, because 1.10 is not 1.1."""
    found = distinct(column)
    spell = canonical if column.dtype.is_float() else str.strip
    versions = [storable(spell(value) or default) for value in found.values]
    causes = [_TOO_LONG if len(version.encode()) > MAX_NAME_BYTES else None for version in versions]
    problems.blame_values(column, found, causes)
    result = texts(found, versions)
    return result.fill_null(default) if result.null_count() else result


def read_errors(column: pl.Series) -> pl.Series:
    """`false`, 0 and the like say that the call did not fail."""
    found = distinct(column)
    errors = [canonical(value) or "" for value in found.values]
    return texts(found, [None if e.lower() in _FALSE else shortened(e, MAX_ERROR_CHARS) for e in errors])


def read_flags(column: pl.Series, default: bool, problems: Problems) -> Flags:
    found = distinct(column)
    words = [(canonical(value) or "").lower() for value in found.values]
    causes = [None if word in _TRUE or word in _FALSE else "is neither true nor false" for word in words]
    problems.blame_values(column, found, causes)
    return spread(
        found, [default if word in NO_VALUE else word in _TRUE for word in words], default, np.bool_
    )


def read_weights(column: pl.Series, problems: Problems) -> pl.Series:
    """Null where none is given. NaN is not that: it comes of a calculation that failed."""
    weights, given = read_numbers(column).values, present(column)
    usable = np.isfinite(weights) & (weights >= 0)
    if not column.dtype.is_numeric():
        text = as_text(column).fill_null("")
        given &= ~text.str.contains(_NO_WEIGHT).to_numpy()
        usable &= ~text.str.contains(_NO_COUNT).to_numpy()
    problems.blame(column, given & ~usable, "is not a weight: a finite number, 0 or more")
    return pl.Series(np.where(usable, weights + 0.0, np.nan), nan_to_null=True)


def numbered_ids(prefix: str, first: int, rows: int) -> pl.Series:
    """Ids that sort in row order."""
    digits = 10
    padded = pl.Series(np.arange(first, first + rows) + 10**digits).cast(pl.String).str.slice(1)
    return f"{storable(prefix)}-" + padded
