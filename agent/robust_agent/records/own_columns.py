"""The numbers that a model's own metrics read from each row."""

from contextlib import suppress

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats
from robust_agent.core.errors import UserError
from robust_agent.records.expressions import as_flags, evaluate, inputs_read
from robust_agent.records.forecasts import forecast_inputs
from robust_agent.records.layout import claim_inputs
from robust_agent.records.measured import is_measurement
from robust_agent.records.observe_inputs import input_columns, stored_names
from robust_agent.tasks.own import Column
from robust_agent.values.cells import is_empty, present, repeated
from robust_agent.values.columns import INPUT, MEASURED
from robust_agent.values.expressions import Expression
from robust_agent.values.numbers import read_numbers

_LARGEST = 1e100
"""Sums of the squares of such numbers stay finite."""


def own_columns(rows: pl.DataFrame, model: Model) -> dict[str, Floats]:
    """As in `Rows.own`."""
    needed = set(stored_names(rows.columns, own_inputs(model)))
    rows = pl.DataFrame([its for its in rows if its.name in needed or not its.name.startswith(INPUT)])
    return {column.tag: _numbers(column, rows, model) for column in model.own_columns}


def without_measurements(rows: pl.DataFrame, model: Model) -> pl.DataFrame:
    """A reference's file has them as columns, which production would seem to lack."""
    return rows.drop(INPUT + name for name in input_columns(rows) if is_measurement(name, model))


def own_inputs(model: Model) -> list[str]:
    """Those that the rows must be read with."""
    read = {name for column in model.own_columns for name in inputs_read(column.expression, model)}
    return sorted(read.union(forecast_inputs(model), (MEASURED + name for name in model.measurements)))


def _numbers(column: Column, rows: pl.DataFrame, model: Model) -> Floats:
    values = _as_numbers(_evaluated(column.expression, rows, model))
    # An export may have brought it, and one that was sent since takes its place.
    for prefix in (INPUT + MEASURED, MEASURED) if column.measured else ():
        if (sent := rows.get_column(prefix + column.text, default=None)) is not None:
            values = np.where(present(sent), read_numbers(sent).values, values)
    return np.where(np.abs(values) <= _LARGEST, values, np.nan)


def _evaluated(expression: Expression, rows: pl.DataFrame, model: Model) -> pl.Series:
    """Rows that it cannot be worked out for have no value: they must not stop the model's jobs."""
    wanted = inputs_read(expression, model)
    inputs = claim_inputs(input_columns(rows, wanted), wanted)
    if wanted and expression.expr.meta.is_column():
        return inputs.get(wanted[0], repeated(None, pl.Null, rows.height))
    with suppress(UserError):
        return evaluate(expression, rows, model, model.features, strict=False)
    return repeated(None, pl.Null, rows.height)


def _as_numbers(column: pl.Series) -> Floats:
    if column.dtype == pl.Boolean or column.dtype.is_numeric():
        return column.cast(pl.Float64).to_numpy()
    values = read_numbers(column).values
    return values if is_empty(column) else np.where(np.isnan(values), _as_numbers(as_flags(column)), values)
