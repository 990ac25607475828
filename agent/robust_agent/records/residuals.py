"""A column named `error` may say how far off each prediction was, rather than why a call failed."""

import numpy as np
import polars as pl

from robust_agent.core.arrays import Floats
from robust_agent.values.cells import as_text


def holds_residuals(fields: dict[str, pl.Series]) -> bool:
    """No error code has a fraction, or equals the gap between prediction and outcome on every row."""
    errors = _plain_numbers(fields["error"])
    if errors is None or not (errors := np.nan_to_num(errors)).any():
        return False
    if (errors % 1 != 0).any():
        return True
    answers = [_plain_numbers(fields[name]) for name in ("prediction", "outcome") if name in fields]
    known = [values for values in answers if values is not None]
    if len(known) < 2:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array_equal(np.abs(errors), np.nan_to_num(np.abs(known[0] - known[1])))


def _plain_numbers(column: pl.Series) -> Floats | None:
    numbers = (column if column.dtype.is_numeric() else as_text(column)).cast(pl.Float64, strict=False)
    return numbers.to_numpy() if numbers.null_count() == column.null_count() else None
