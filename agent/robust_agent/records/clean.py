"""From a frame as it was read to a clean frame (see `columns`), and the reasons for the rows left out."""

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Flags
from robust_agent.records.inputs import stored_inputs
from robust_agent.records.layout import Layout, find_fields, lay_out
from robust_agent.records.names import (
    numbered_ids,
    read_errors,
    read_flags,
    read_ids,
    read_versions,
    read_weights,
)
from robust_agent.records.timestamps import read_timestamps
from robust_agent.tasks.base import Columns
from robust_agent.values.cells import is_empty, only, present, repeated
from robust_agent.values.columns import PREDICTION_COLUMNS, STILL_COUNTS, WEIGHT, Cleaned, Reject
from robust_agent.values.limits import MAX_FIELDS
from robust_agent.values.numbers import checked_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import storable


def clean_predictions(
    frame: pl.DataFrame,
    model: Model,
    *,
    now: int,
    version: str | None = None,
    shadow: bool = False,
    id_prefix: str | None = "row",
    first_row: int = 0,
    as_reference: bool = False,
) -> Cleaned:
    """`version` and `shadow` fill rows that have none; a row without an id is numbered after any `id_prefix`.

    A reference may lack the model's answers altogether, as a training set does.
    """
    problems, strays = Problems(frame.height), Problems(frame.height)
    if frame.width > MAX_FIELDS:
        problems.add(problems.good, f"there are {frame.width:,} columns; the limit is {MAX_FIELDS:,}")
        frame = frame[:, :1]
    layout = lay_out(frame, model)
    fields = layout.fields
    columns = {name: repeated(None, type(dtype), frame.height) for name, dtype in PREDICTION_COLUMNS.items()}
    columns |= _identity(fields, id_prefix, first_row, problems)
    columns |= _timing(fields, model, now, problems)
    columns |= _circumstances(fields, storable(version or ""), shadow, problems)
    excused = present(columns["error"]) | (as_reference and _has_inputs_only(layout, model))
    columns |= _answers(layout, model, excused, problems)
    columns["outcome"] = _outcomes(fields, model, strays)
    columns |= stored_inputs(layout, model, problems)
    return _cleaned(columns, problems, strays)


def clean_outcomes(frame: pl.DataFrame, model: Model, *, now: int) -> Cleaned:
    """A record whose outcome is empty says nothing: it is neither a row nor a reject."""
    problems, strays = Problems(frame.height), Problems(frame.height)
    fields = find_fields(frame, model, ("id", "outcome_id", "outcome", "timestamp"))
    nothing = repeated(None, pl.String, frame.height)
    id_column = fields.get("id", fields.get("outcome_id"))
    ids = nothing if id_column is None else read_ids(id_column, problems)
    problems.add(~present(ids), _missing("id", fields, model))
    if "outcome" not in fields:
        problems.add(problems.good, _missing("outcome", fields, model))
    outcomes = _outcomes(fields, model, strays)
    problems.adopt(strays, ~present(outcomes))  # A task need not keep text that it cannot read.
    problems.good &= present(outcomes)
    columns = {"id": ids, "outcome": outcomes} | _timing(fields, model, now, problems)
    return _cleaned(columns, problems, strays)


def _outcomes(fields: Columns, model: Model, strays: Problems) -> pl.Series:
    if "outcome" not in fields:
        return repeated(None, pl.String, len(strays.good))
    return model.as_task().read_outcomes(fields["outcome"], model.outcomes.out_of_scope, strays)


def _cleaned(columns: Columns, problems: Problems, strays: Problems) -> Cleaned:
    rows = pl.DataFrame(columns | {"row": pl.Series(np.arange(len(problems.good)))})
    kept = [Reject(its.row, its.reason + STILL_COUNTS) for its in strays.rejects() if problems.good[its.row]]
    rows = rows if problems.good.all() else rows.filter(problems.good)
    return Cleaned(rows, problems.rejects(), problems.notes, kept)


def _missing(field: str, fields: Columns, model: Model) -> str:
    if field in fields:
        return f"column {fields[field].name!r} is empty"
    if field in model.columns:
        return f"there is no column {model.columns[field]!r}, which the configuration gives for the {field}"
    return f"there is no column {field!r}; if it has another name, set `columns: {{{field}: NAME}}`"


def _identity(fields: Columns, prefix: str | None, first_row: int, problems: Problems) -> Columns:
    columns: Columns = {
        name: read_ids(fields[name], problems) for name in ("id", "outcome_id", "unit") if name in fields
    }
    if prefix is not None and ("id" not in columns or columns["id"].null_count()):
        numbered = numbered_ids(prefix, first_row, len(problems.good))
        columns["id"] = columns["id"].fill_null(numbered) if "id" in columns else numbered
    if "outcome_id" in columns and "id" in columns:
        columns["outcome_id"] = only(
            columns["outcome_id"].ne_missing(columns["id"]).to_numpy(), columns["outcome_id"]
        )
    return columns


def _timing(fields: Columns, model: Model, now: int, problems: Problems) -> Columns:
    if "timestamp" not in fields:
        rows = len(problems.good)
        return {"timestamp": repeated(now, pl.Int64, rows), "dated": repeated(False, pl.Boolean, rows)}
    instants, dated = read_timestamps(fields["timestamp"], model, problems)
    return {"timestamp": pl.Series(np.where(dated, instants, now)), "dated": pl.Series(dated)}


def _circumstances(fields: Columns, version: str, shadow: bool, problems: Problems) -> Columns:
    rows = len(problems.good)
    columns = {"version": repeated(version, pl.String, rows)}
    if "version" in fields:
        columns["version"] = read_versions(fields["version"], version, problems)
    for name, default in (("shadow", shadow), ("censored", False)):
        flags = read_flags(fields[name], default, problems) if name in fields else np.full(rows, default)
        columns[name] = pl.Series(flags)
    if "error" in fields:
        columns["error"] = read_errors(fields["error"])
    if "latency" in fields:
        seconds = checked_numbers(fields["latency"], problems).values
        problems.blame(fields["latency"], (seconds < 0) | np.isinf(seconds), "is not a number of seconds")
        columns["latency"] = pl.Series(seconds, nan_to_null=True)
    if WEIGHT in fields and not is_empty(weights := read_weights(fields[WEIGHT], problems)):
        columns[WEIGHT] = weights
    return columns


def _has_inputs_only(layout: Layout, model: Model) -> bool:
    answers = layout.nested_scores or any(name.startswith(("prediction", "score")) for name in layout.fields)
    wanted = model.features.names if model.features else layout.inputs
    return not answers and any(name in layout.inputs for name in wanted)


def _answers(layout: Layout, model: Model, excused: Flags, problems: Problems) -> Columns:
    """The `excused` rows need no prediction."""
    task, fields, nothing = model.as_task(), layout.fields, repeated(None, pl.String, len(excused))
    predictions = task.read_predictions(fields, model, problems) if "prediction" in fields else nothing
    scored = task.read_scores(fields, layout.nested_scores, predictions, model, problems)
    columns = {"prediction": predictions, "outcome": nothing} | scored
    if columns["prediction"].null_count():
        reasons = _missing("prediction", fields, model), task.advice(fields, bool(scored), model)
        problems.add(~present(columns["prediction"]) & ~excused, "; ".join(filter(None, reasons)))
    return columns
