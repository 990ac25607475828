"""What metrics read beside the answers, and a benchmark's data or a version may lack."""

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.metrics.accumulators.loose import has_scores
from robust_agent.metrics.catalogue import Metric
from robust_agent.records.expressions import fields_of, inputs_read
from robust_agent.records.forecasts import forecast_columns
from robust_agent.records.layout import claim_inputs
from robust_agent.records.observe_inputs import field_column, input_columns
from robust_agent.records.own_columns import own_columns
from robust_agent.tasks import Task
from robust_agent.tasks.own import Column
from robust_agent.tasks.regression import Regression
from robust_agent.values.cells import is_empty
from robust_agent.values.columns import WEIGHT
from robust_agent.values.spelling import fold

_MEANINGFUL_IF_EMPTY = ("error", WEIGHT)


def read_columns(answers: pl.DataFrame, rows: Rows, logged: pl.DataFrame, model: Model) -> dict[str, Floats]:
    """As in `Rows.own`. Quantiles are the version's, and the baseline is the data's."""
    found = forecast_columns(logged, model, watched=False)
    found |= {name: rows.own[name] for name in model.quantile_fields}
    both = pl.DataFrame(answers.to_dict() | logged.to_dict())
    found |= own_columns(both, model) if model.metrics else {}
    for values in filter(None, (its.values for its in model.metrics)):
        found[values.tag] = np.where(rows.answered, found[values.tag], np.nan)
    # `CASE WHEN amount > 100 THEN 1 ELSE 0 END` would be a flawless 0 where there are no amounts.
    blind = (column for column in model.own_columns if _reads_a_gap(column, both, model))
    return found | {column.tag: np.full(len(rows), np.nan) for column in blind}


def inputs_lacking(metric: Metric, logged: pl.DataFrame, model: Model) -> list[str]:
    columns = metric.own.columns if metric.own else ()
    names = [name for column in columns for name in inputs_read(column.expression, model)]
    names += [model.baseline] if model.baseline and metric.plain_name == "relative_mae" else []
    return _lacking(list(dict.fromkeys(names)), logged)


def outputs_withheld(metric: Metric, rows: Rows, task: Task) -> Flags:
    """The rows that were answered without a score or a quantile that the metric reads."""
    if isinstance(task, Regression) and metric.plain_name in ("pinball_loss", "interval_coverage"):
        return np.asarray(rows.answered & np.isnan([rows.own[name] for name in task.quantile_fields]).any(0))
    reads_scores = metric.source == "scores" or metric.plain_name == "top_k_accuracy"
    return rows.answered & ~has_scores(rows) & reads_scores


def _reads_a_gap(column: Column, rows: pl.DataFrame, model: Model) -> bool:
    fields = {fields_of(model).get(fold(name)) for name in column.names}.difference(_MEANINGFUL_IF_EMPTY)
    unfilled = any(is_empty(field_column(rows, field)) for field in fields if field)
    return unfilled or bool(_lacking(inputs_read(column.expression, model), rows))


def _lacking(names: list[str], rows: pl.DataFrame) -> list[str]:
    found = claim_inputs(input_columns(rows, names), names)
    return [name for name in names if name not in found or is_empty(found[name])]
