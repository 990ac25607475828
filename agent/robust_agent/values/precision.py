"""What becomes of a number that is kept as a float32 or a float16."""

import numpy as np
from numpy.typing import NDArray

NARROW = (np.float32, np.float16)


def narrowed(value: float, kind: type[np.floating]) -> tuple[float, float]:
    """The narrow number exactly, and as it prints: 0.10000000149011612 and 0.1."""
    with np.errstate(over="ignore"):
        narrow = kind(value)
    return float(narrow), float(str(narrow))


def twins(value: float) -> list[float]:
    """The value, and those that only its rounding explains. 16777216 and 0.25 are numbers of their own."""
    forms = (narrowed(value, kind) for kind in NARROW)
    return [value, *(exact for exact, printed in forms if exact != printed and exact % 1)]


def reaches(values: NDArray[np.float64], threshold: float) -> NDArray[np.bool_]:
    """At least the threshold, or the threshold itself as a narrower number."""
    return (values >= threshold) | np.isin(values, twins(threshold))


def unwidened(value: float) -> float:
    """0.1 for 0.10000000149011612."""
    forms = (narrowed(value, kind) for kind in reversed(NARROW))
    return next((printed for exact, printed in forms if exact == value and value % 1), value)
