"""The numbers that a model's own metrics read from each row."""

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats
from robust_agent.records.expressions import evaluate, inputs_read
from robust_agent.tasks.own import Column
from robust_agent.values.columns import MEASURED
from robust_agent.values.numbers import read_numbers


def own_columns(rows: pl.DataFrame, model: Model) -> dict[str, Floats]:
    """As in `Rows.own`."""
    return {column.tag: _numbers(column, rows, model) for column in model.own_columns}


def own_inputs(model: Model) -> list[str]:
    """Those that the rows must be read with."""
    return [name for column in model.own_columns for name in inputs_read(column.expression, model)]


def _numbers(column: Column, rows: pl.DataFrame, model: Model) -> Floats:
    values = read_numbers(evaluate(column.expression, rows, model, ())).values
    if column.measured and (sent := rows.get_column(MEASURED + column.text, default=None)) is not None:
        values = np.where(sent.is_null().to_numpy(), values, read_numbers(sent).values)
    return np.where(np.isfinite(values), values, np.nan)
