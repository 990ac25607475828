"""What every kind of perturbation has in common."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from robust_agent.sections.benchmarks.datasets.data import Array

Function = TypeVar("Function", bound=Callable[..., object])


class Fault(NamedTuple, Generic[Function]):
    apply: Function
    unit: str
    severities: tuple[float, ...]
    most: float = 1e6
    """The largest severity that means anything."""
    signed: bool = False
    """It can go down as well as up, and is then given a negative severity."""


def as_stored(values: Array, dtype: np.dtype) -> Array:
    """Whole numbers stay whole and within their type, as a sensor or a file would keep them."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.rint(values, dtype=np.float64).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return values.astype(dtype)
