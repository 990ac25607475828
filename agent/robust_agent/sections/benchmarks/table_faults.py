"""Perturbations of a table, a column at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.random import Generator

from robust_agent.core.arrays import Floats
from robust_agent.sections.benchmarks.faults import Fault, as_stored


@dataclass
class Input:
    """A whole column of the clean data, which sets the scale of its faults."""

    clean: pl.Series
    stuck_at: float | None = None

    @cached_property
    def finite(self) -> Floats:
        values = _floats(self.clean)
        return values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)

    @cached_property
    def deviation(self) -> float:
        return float(self.finite.std())

    @cached_property
    def lowest(self) -> float:
        return float(self.finite.min())

    @cached_property
    def categories(self) -> pl.Series:
        return self.clean.drop_nulls().unique().sort()


def _noise(column: pl.Series, whole: Input, severity: float, random: Generator) -> pl.Series:
    return _like(column, _floats(column) + severity * whole.deviation * random.standard_normal(len(column)))


def _missing(column: pl.Series, whole: Input, severity: float, random: Generator) -> pl.Series:
    return column.clear(len(column)).zip_with(_some(column, severity, random), column)


def _stuck(column: pl.Series, whole: Input, severity: float, random: Generator) -> pl.Series:
    reading = whole.lowest if whole.stuck_at is None else whole.stuck_at
    return _like(column, np.full(len(column), reading)).zip_with(_some(column, severity, random), column)


def _offset(column: pl.Series, whole: Input, severity: float, random: Generator) -> pl.Series:
    return _like(column, _floats(column) + severity * whole.deviation)


def _rescale(column: pl.Series, whole: Input, severity: float, random: Generator) -> pl.Series:
    return _like(column, _floats(column) * (1 + severity if severity > 0 else 1 / (1 - severity)))


def _swap(column: pl.Series, whole: Input, severity: float, random: Generator) -> pl.Series:
    count = len(whole.categories)
    if count < 2:
        return column
    own = whole.categories.search_sorted(column.fill_null(whole.categories[0])).to_numpy()
    others = whole.categories.gather((own + random.integers(1, count, len(column))) % count)
    return others.zip_with(_some(column, severity, random) & column.is_not_null(), column)


def _some(column: pl.Series, share: float, random: Generator) -> pl.Series:
    return pl.Series(random.random(len(column)) < share)


def _floats(column: pl.Series) -> Floats:
    return column.cast(pl.Float64).to_numpy()


def _like(column: pl.Series, values: Floats) -> pl.Series:
    """In the column's own type: a server with a schema would refuse another."""
    if column.dtype.is_float():
        return pl.Series(values, nan_to_null=True).cast(column.dtype)
    whole = pl.Series(as_stored(np.nan_to_num(values), column.clear().to_numpy().dtype))
    return whole.scatter(np.flatnonzero(np.isnan(values)), None)


_SHARES = (0.01, 0.05, 0.1, 0.25, 0.5)
FAULTS: dict[str, Fault[Callable[[pl.Series, Input, float, Generator], pl.Series]]] = {
    "noise": Fault(_noise, "standard deviations of each input", (0.05, 0.1, 0.25, 0.5, 1)),
    "missing": Fault(_missing, "share of values missing", _SHARES, most=1),
    "stuck": Fault(_stuck, "share of readings stuck", (0.05, 0.1, 0.25, 0.5, 1), most=1),
    "offset": Fault(_offset, "standard deviations of each input", (0.1, 0.25, 0.5, 1, 2), signed=True),
    "rescale": Fault(_rescale, "scale factor less 1", (0.05, 0.1, 0.25, 0.5, 1), signed=True),
    "swap": Fault(_swap, "share of categories swapped", _SHARES, most=1),
}
