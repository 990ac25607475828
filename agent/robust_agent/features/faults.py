"""What every perturbation of a benchmark has in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., object])
SHARES = (0.01, 0.05, 0.1, 0.25, 0.5)


class Fault(NamedTuple, Generic[Function]):
    apply: Function
    unit: str
    severities: tuple[float, ...]
    most: float = 1e6
    """The largest severity that means anything."""
    signed: bool = False
    """It can go down as well as up, and is then given a negative severity."""
    takes: Callable[[pl.DataType], bool] = lambda dtype: dtype.is_numeric()
    """The types of column that it can be applied to."""


@dataclass
class Whole:
    """A whole column of the clean data, which sets the scale of its faults."""

    clean: pl.Series
    stuck_at: float | None = None

    @cached_property
    def finite(self) -> Floats:
        values = self.clean.cast(pl.Float64).to_numpy()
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


ColumnFault: TypeAlias = Fault[Callable[[pl.Series, Whole, float, Generator], pl.Series]]


def some(column: pl.Series, share: float, random: Generator) -> pl.Series:
    return pl.Series(random.random(len(column)) < share)


def as_stored(values: NDArray[Any], dtype: np.dtype) -> NDArray[Any]:
    """Whole numbers stay whole and within their type, as a sensor or a file would keep them."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.rint(values, dtype=np.float64).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return values.astype(dtype)


def _missing(column: pl.Series, whole: Whole, severity: float, random: Generator) -> pl.Series:
    return column.clear(len(column)).zip_with(some(column, severity, random), column)


MISSING: ColumnFault = Fault(_missing, "share of values missing", SHARES, most=1, takes=lambda dtype: True)
