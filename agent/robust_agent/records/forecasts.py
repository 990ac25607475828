"""A regression's predicted quantiles and its baseline, from stored rows."""

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats
from robust_agent.records.frames import coalesce
from robust_agent.records.layout import claim_inputs
from robust_agent.records.observe_inputs import field_column, input_columns
from robust_agent.tasks.own import Column
from robust_agent.values.columns import INPUT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.quantiles import meant_field
from robust_agent.values.spelling import fold


def forecast_columns(rows: pl.DataFrame, model: Model, *, watched: bool) -> dict[str, Floats]:
    """As in `Rows.own`. The detectors need no baseline."""
    apart = with_quantiles(rows, model)
    found = {name: _finite(apart[name]) for name in model.quantile_fields}
    if model.baseline and not watched:
        logged = claim_inputs(input_columns(rows, [model.baseline]), [model.baseline])
        column = logged.get(model.baseline, field_column(rows, INPUT + model.baseline))
        found[Column(model.baseline).tag] = _finite(column)
    return found


def forecast_inputs(model: Model) -> list[str]:
    """Those that the rows must be read with."""
    renamed = (model.columns[name] for name in model.quantile_fields if name in model.columns)
    return [*model.quantile_fields, *renamed, *filter(None, [model.baseline])]


def with_quantiles(rows: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Each in its field. Rows that were stored before the model had `quantiles` hold them as inputs."""
    found, moved = {name: [field_column(rows, name)] for name in model.quantile_fields}, []
    for name in rows.columns if found else ():
        if name.startswith(INPUT) and (field := quantile_in(name.removeprefix(INPUT), model)):
            found[field].append(pl.Series(read_numbers(rows[name]).values, nan_to_null=True))
            moved.append(name)
    fields = [coalesce(columns).cast(pl.Float64).alias(name) for name, columns in found.items()]
    return rows.with_columns(fields).drop(moved) if fields else rows


def quantile_in(name: str, model: Model) -> str | None:
    """The field that an input of this name stands for, if any."""
    for field in model.quantile_fields:
        if meant_field(name) == field or fold(name) == fold(model.columns.get(field, field)):
            return field
    return None


def _finite(column: pl.Series) -> Floats:
    values = read_numbers(column).values
    return np.where(np.isfinite(values), values, np.nan)
