"""From a clean frame to the arrays that the statistics and the drift detectors read."""

import zlib
from dataclasses import replace

import numpy as np
import polars as pl

from robust_agent.config.schema import Features, Model
from robust_agent.core.arrays import Flags, Floats, Ints, Observations, Rows
from robust_agent.core.errors import UserError
from robust_agent.records.forecasts import forecast_columns, quantile_in, with_quantiles
from robust_agent.records.frames import coalesce
from robust_agent.records.meanings import read_scores
from robust_agent.records.measured import is_measurement
from robust_agent.records.observe_inputs import (
    field_column,
    read_domain,
    read_inputs,
)
from robust_agent.records.own_columns import own_columns
from robust_agent.values.cells import distinct, is_empty, present, spread, value_text
from robust_agent.values.columns import INPUT, WEIGHT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems


def to_rows(clean: pl.DataFrame, model: Model, *, own: bool = True) -> Rows:
    """A prediction that is no longer a declared class counts as no answer. `own`: with `Rows.own`."""
    rows = _rows(clean, model, read_domain(clean, model), watched=False)
    return replace(rows, own=rows.own | own_columns(clean, model)) if own and model.metrics else rows


def to_observations(
    clean: pl.DataFrame, model: Model, features: Features, widths: dict[str, int]
) -> Observations:
    """`timestamps` is None if the frame says that none of its rows was dated.

    Of several classes' scores, the rows have only the highest: that is the one that is watched.
    """
    if WEIGHT in features.names and WEIGHT in clean.columns:
        # An earlier release took the column for an input, and may have learned to watch it.
        logged = [field_column(clean, name) for name in (WEIGHT, INPUT + WEIGHT)]
        clean = clean.with_columns(coalesce(logged).alias(INPUT + WEIGHT))
    if model.quantiles:
        clean = _with_quantiles_apart(clean, model, features)
    domain = read_domain(clean, model)
    dated = clean.get_column("dated", default=None)
    undated = dated is not None and clean.height > 0 and not dated.to_numpy().any()
    timestamps = clean.get_column("timestamp", default=None)
    inputs = read_inputs(clean, features, widths, {name: outside for name, (_, outside) in domain.items()})
    if model.scores == "confidence":
        inputs.unlisted.pop("score", None)
    for name in [name for name in inputs.unlisted if is_measurement(name, model)]:
        del inputs.unlisted[name]
    return Observations(
        None if timestamps is None or undated else timestamps.to_numpy(),
        _rows(clean, model, domain, watched=True),
        inputs,
    )


def _with_quantiles_apart(clean: pl.DataFrame, model: Model, features: Features) -> pl.DataFrame:
    """They are inputs only where `features` lists them, or has learned to before the model had any."""
    listed = (pl.col(field).alias(INPUT + n) for n in features.names if (field := quantile_in(n, model)))
    return with_quantiles(clean, model).with_columns(listed)


def outcome_text(model: Model, value: str | tuple[str, ...]) -> str:
    problems = Problems(1)
    text = model.as_task().read_answers(pl.Series("outcomes.default", [value_text(value)]), problems)[0]
    if text is None or not problems.good[0]:
        raise UserError(f"{value!r} is not an outcome of this {model.task} model")
    return str(text)


def _rows(
    clean: pl.DataFrame, model: Model, domain: dict[str, tuple[Flags, Flags]], *, watched: bool
) -> Rows:
    task = model.as_task()
    predicted, answered = task.to_array(field_column(clean, "prediction"))
    outcome, known, outside = task.truth(field_column(clean, "outcome"), model.outcomes.out_of_scope)
    censored = read_numbers(field_column(clean, "censored")).values == 1
    failed = present(field_column(clean, "error"))
    latency, unit = field_column(clean, "latency"), field_column(clean, "unit")
    inside = [has & ~beyond for has, beyond in domain.values()]
    rows = Rows(
        predicted=predicted,
        answered=answered,
        outcome=outcome,
        labelled=answered & known & ~censored,
        censored=censored if censored.any() else None,
        failed=failed if failed.any() else None,
        latency=None if is_empty(latency) else read_numbers(latency).values,
        unit=None if is_empty(unit) else _hashes(unit),
        in_domain=np.logical_and.reduce(inside) if inside else None,
        weight=_weights(field_column(clean, WEIGHT)),
        shares_outcome=None if is_empty(shared := field_column(clean, "outcome_id")) else present(shared),
        outside=None if outside is None else outside * (answered & ~censored),
        own=forecast_columns(clean, model, watched=watched),
    )
    if model.outcomes.default is not None and "reported" in clean.columns:
        presumed = rows.labelled & ~present(clean["reported"]) & task.differ(predicted, outcome)
        rows = replace(rows, presumed_wrong=presumed if presumed.any() else None)
    scores = read_scores(clean, rows, model, watched=watched)
    if scores is None and not watched and task.per_class:
        rows = replace(rows, confidence=read_scores(clean, rows, model, watched=True))
    return replace(rows, scores=scores)


def _weights(column: pl.Series) -> Floats | None:
    if is_empty(column):
        return None
    weights = column.fill_null(1.0).to_numpy()
    return None if (weights == 1).all() else weights


def _hashes(units: pl.Series) -> Ints:
    found = distinct(units)
    return spread(found, [zlib.crc32(unit.encode()) for unit in found.values], -1, np.int64)
