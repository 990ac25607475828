"""A number."""

import re
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.random import Generator

from robust_agent.core.arrays import Flags, Floats
from robust_agent.features.base import ENOUGH_ROWS, MOSTLY, FeatureType, named_as_id, register
from robust_agent.features.faults import MISSING, Fault, Whole, as_stored, some
from robust_agent.values.cells import as_text
from robust_agent.values.durations import HOUR_AND_MINUTE, seconds
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import fold

_CODE_NAME = re.compile(r"(?:^|_)(?:code|zip|zipcode|postcode)$")
_ROW_NUMBER_NAMES = ("index", "level_0", "row", "row_number")


def _noise(column: pl.Series, whole: Whole, severity: float, random: Generator) -> pl.Series:
    return _like(column, _floats(column) + severity * whole.deviation * random.standard_normal(len(column)))


def _stuck(column: pl.Series, whole: Whole, severity: float, random: Generator) -> pl.Series:
    reading = whole.lowest if whole.stuck_at is None else whole.stuck_at
    return _like(column, np.full(len(column), reading)).zip_with(some(column, severity, random), column)


def _offset(column: pl.Series, whole: Whole, severity: float, random: Generator) -> pl.Series:
    return _like(column, _floats(column) + severity * whole.deviation)


def _rescale(column: pl.Series, whole: Whole, severity: float, random: Generator) -> pl.Series:
    return _like(column, _floats(column) * (1 + severity if severity > 0 else 1 / (1 - severity)))


def _floats(column: pl.Series) -> Floats:
    return column.cast(pl.Float64).to_numpy()


def _like(column: pl.Series, values: Floats) -> pl.Series:
    """In the column's own type: a server with a schema would refuse another."""
    if column.dtype.is_float():
        return pl.Series(values, nan_to_null=True).cast(column.dtype)
    whole = pl.Series(as_stored(np.nan_to_num(values), column.clear().to_numpy().dtype))
    return whole.scatter(np.flatnonzero(np.isnan(values)), None)


@register
class Numeric(FeatureType):
    """Read as floats: NaN where missing, with infinities kept."""

    name = "numeric"
    scalar = ordered = True
    precedence = 1
    perturbations: ClassVar = {
        "noise": Fault(_noise, "standard deviations of each input", (0.05, 0.1, 0.25, 0.5, 1)),
        "missing": MISSING,
        "stuck": Fault(_stuck, "share of readings stuck", (0.05, 0.1, 0.25, 0.5, 1), most=1),
        "offset": Fault(_offset, "standard deviations of each input", (0.1, 0.25, 0.5, 1, 2), signed=True),
        "rescale": Fault(_rescale, "scale factor less 1", (0.05, 0.1, 0.25, 0.5, 1), signed=True),
    }

    def recognise(self, name: str, column: pl.Series) -> str | None:
        if column.dtype == pl.Boolean or named_as_id(name) or not _is_quantity(column):
            return None
        return _kind_of_integers(name, column) if column.dtype.is_integer() else self.name

    def stored(self, column: pl.Series, problems: Problems) -> pl.Series:
        """Read now, while the whole column can say what its commas mean. Unreadable cells keep their text."""
        values, wrong = read_numbers(column)
        numbers = pl.Series(column.name, values, nan_to_null=True)
        return as_text(column).zip_with(pl.Series(wrong), as_text(numbers)) if wrong.any() else numbers

    def read(self, column: pl.Series, width: int) -> tuple[Floats, Flags]:
        """Where a number is expected, `09:30` is a time of day, and `t` and `f` are PostgreSQL's flags."""
        values, wrong = read_numbers(column)
        if wrong.any():
            rows, values = np.flatnonzero(wrong), values.copy()
            text = as_text(column[rows]).str.strip_chars().str.replace(HOUR_AND_MINUTE.pattern, "${0}:00")
            flags = text.is_in(["f", "t"]).all()
            values[rows] = (text == "t").to_numpy() if flags else seconds(text)
            wrong[rows] = np.isnan(values[rows])
        return values, wrong


def _is_quantity(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return True
    if not column.str.contains("[0-9]").any():
        return False
    values, unreadable = read_numbers(column)
    readable = (~np.isnan(values)).sum()
    codes = column.str.contains(r"(?i)^\s*(?:0[0-9]+|[0-9]{16,}|true|false)\s*$").sum()
    # A word or two for "not known" may fill many rows.
    placeholders = column.filter(pl.Series(unreadable)).n_unique() <= 3 and len(np.unique(values)) > 32
    mostly = placeholders or readable >= MOSTLY * (readable + unreadable.sum())
    return bool(readable and mostly and codes <= 0.02 * readable)


def _kind_of_integers(name: str, column: pl.Series) -> str:
    """Small integers that repeat are usually codes: an hour, a weekday, a flag."""
    values = np.unique(column.cast(pl.Float64).to_numpy())
    if fold(name) in _ROW_NUMBER_NAMES and len(values) == len(column):
        return "identifier"
    small = values[0] >= 0 and values[-1] <= 31 and len(column) >= max(ENOUGH_ROWS, 5 * len(values))
    return "categorical" if small or _CODE_NAME.search(fold(name)) else "numeric"
