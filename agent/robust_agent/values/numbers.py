"""Numbers, as programs, people and spreadsheets write them."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats
from robust_agent.values.cells import as_text, distinct, only, present
from robust_agent.values.durations import seconds
from robust_agent.values.problems import Problems

NO_VALUE = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?")
"""What exports write, in any letter case, where a number or a time is missing."""

EITHER_MARK = r"^\s*[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
"""1,234 and 1.234 are each a thousand times larger in one country than in another."""

_GROUPS = r"[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}"  # 1,234,567 and 12,34,567
_POINT_STYLE = rf"^[-+]?(?:{_GROUPS}|[0-9]*)(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?$"
_COMMA_STYLE = r"^[-+]?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]+)?(?:e[-+]?[0-9]+)?$"
_SPACED_GROUPS = r"^[-+]?[0-9]{1,3}(?:[\s'’][0-9]{3})+(?:[.,][0-9]+)?$"


class Numbers(NamedTuple):
    values: Floats
    """NaN where missing or unreadable."""
    unreadable: Flags


def read_numbers(column: pl.Series) -> Numbers:
    dtype = column.dtype
    if isinstance(dtype, pl.Duration):
        column = column.dt.total_microseconds() / 1e6
    elif not (dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null)):
        return _from_text(as_text(column))
    return Numbers(column.cast(pl.Float64).to_numpy(), np.zeros(len(column), np.bool_))


def checked_numbers(column: pl.Series, problems: Problems) -> Numbers:
    numbers = read_numbers(column)
    if numbers.unreadable.any():
        found = distinct(only(numbers.unreadable, column))
        problems.blame_values(column, found, [why_unreadable(text) for text in found.values])
    return numbers


def why_unreadable(text: str) -> str:
    if re.search(EITHER_MARK, text):
        return "is ambiguous: the separator may mark decimals or thousands; write it like 1234 or 1.234"
    return "is not a number"


def _from_text(text: pl.Series) -> Numbers:
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return Numbers(numbers.to_numpy(), np.zeros(len(text), np.bool_))
    failed = present(text) & ~present(numbers)
    # A comma anywhere puts the column's points in doubt too: 1.234 beside 1.234,5.
    again = present(text) if text[failed.nonzero()[0]].str.contains(r"[0-9],[0-9]").any() else failed
    values, unreadable = numbers.to_numpy(writable=True), np.zeros(len(text), np.bool_)
    values[again], unreadable[again] = _from_formatted(text.filter(pl.Series(again)))
    if unreadable.any():
        rows = np.flatnonzero(unreadable)
        values[rows] = seconds(text[rows])
        unreadable[rows] = np.isnan(values[rows])
    return Numbers(values, unreadable)


def _from_formatted(text: pl.Series) -> Numbers:
    cell, bare = pl.col("cell"), pl.col("bare")
    point, comma, either = pl.col("point"), pl.col("comma"), pl.col("either")
    uses_points, uses_commas = (point & ~comma).any(), (comma & ~point).any()
    as_point = bare.str.replace_all(",", "", literal=True)
    as_comma = bare.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    plain = (
        pl.when(either & uses_commas & ~uses_points)
        .then(as_comma)
        .when(either & uses_points & ~uses_commas)
        .then(as_point)
        .when(either & ~uses_commas & ~bare.str.contains(",", literal=True))
        .then(bare)
        .when(either)
        .then(None)
        .when(point)
        .then(as_point)
        .when(comma)
        .then(as_comma)
        .otherwise(bare.replace({"true": "1", "false": "0"}))
    )
    # Moving the point in the text gives the very number that 8.3% stands for; dividing by 100 does not.
    number = (
        pl.when(cell.str.ends_with("%")).then(plain + "e-2").otherwise(plain).cast(pl.Float64, strict=False)
    )
    read = (
        pl.LazyFrame({"cell": text})
        .with_columns(cell.str.strip_chars().str.to_lowercase())
        .with_columns(bare=_undecorated(cell))
        .with_columns(
            bare=pl.when(bare.str.contains(_SPACED_GROUPS))
            .then(bare.str.replace_all(r"[\s'’]", ""))
            .otherwise(bare)
        )
        .with_columns(
            point=bare.str.contains(_POINT_STYLE),
            comma=bare.str.contains(_COMMA_STYLE),
            either=bare.str.contains(EITHER_MARK),
        )
        .select(number=number, blank=cell.is_in(NO_VALUE))
        .collect()
    )
    return Numbers(read["number"].to_numpy(), ~present(read["number"]) & ~read["blank"].to_numpy())


def _undecorated(cell: pl.Expr) -> pl.Expr:
    """Without a currency or percent sign, and with a plain minus for `−` and for accountants' brackets."""
    return (
        cell.str.replace(r"^\[\s*([^,\s]+)\s*\]$", "${1}")  # a list of one
        .str.replace(r"^([-+−(]?)[$€£¥₹]\s*|\s*[$€£¥₹%]$", "${1}")
        .str.replace("−", "-", literal=True)
        .str.replace(r"^\(([0-9][0-9.,]*\.[0-9]+|[0-9.]+)\)$", "-${1}")
    )
