"""From a clean frame to the arrays that the statistics and the drift detectors read."""

import zlib
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.config.fields import scores_each_class
from robust_agent.config.schema import Features, Model
from robust_agent.core.arrays import Categories, Flags, Floats, Ints, Observations, Rows
from robust_agent.core.errors import UserError
from robust_agent.records.answers import read_answers
from robust_agent.records.frames import coalesce
from robust_agent.records.layout import decoded
from robust_agent.records.meanings import positive_scores
from robust_agent.records.observe_inputs import field_column, read_domain, read_inputs
from robust_agent.records.observe_inputs import input_columns as input_columns
from robust_agent.records.observe_inputs import segment_values as segment_values
from robust_agent.records.observe_inputs import stored_names as stored_names
from robust_agent.values.cells import (
    as_text,
    distinct,
    is_empty,
    present,
    spread,
    value_text,
)
from robust_agent.values.columns import CLASS_SCORE, INPUT, WEIGHT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import classes_of


def to_rows(clean: pl.DataFrame, model: Model) -> Rows:
    """Text that is no longer a declared class counts as no answer."""
    return _rows(clean, model, read_domain(clean, model), _all_scores(_score_columns(clean, model), model))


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
    domain = read_domain(clean, model)
    dated = clean.get_column("dated", default=None)
    undated = dated is not None and clean.height > 0 and not dated.to_numpy().any()
    timestamps = clean.get_column("timestamp", default=None)
    inputs = read_inputs(clean, features, widths, {name: outside for name, (_, outside) in domain.items()})
    if model.scores == "confidence":
        inputs.unlisted.pop("score", None)
    return Observations(
        None if timestamps is None or undated else timestamps.to_numpy(),
        _rows(clean, model, domain, _watched_score(clean, model)),
        inputs,
    )


def outcome_text(model: Model, value: str | tuple[str, ...]) -> str:
    problems = Problems(1)
    text = read_answers(pl.Series("outcomes.default", [value_text(value)]), model, problems)[0]
    if text is None or not problems.good[0]:
        raise UserError(f"{value!r} is not an outcome of this {model.task} model")
    return str(text)


def _rows(
    clean: pl.DataFrame, model: Model, domain: dict[str, tuple[Flags, Flags]], scores: Floats | None
) -> Rows:
    predicted, answered = _answers(field_column(clean, "prediction"), model)
    outcome, known = _answers(field_column(clean, "outcome"), model)
    censored = read_numbers(field_column(clean, "censored")).values == 1
    failed = present(field_column(clean, "error"))
    latency, unit = field_column(clean, "latency"), field_column(clean, "unit")
    if scores is not None and model.task == "binary":
        scores = positive_scores(scores, answered & (predicted != model.as_task().positive), model)
    inside = [has & ~outside for has, outside in domain.values()]
    return Rows(
        predicted=predicted,
        answered=answered,
        outcome=outcome,
        labelled=answered & known & ~censored,
        scores=scores,
        censored=censored if censored.any() else None,
        failed=failed if failed.any() else None,
        latency=None if is_empty(latency) else read_numbers(latency).values,
        unit=None if is_empty(unit) else _hashes(unit),
        in_domain=np.logical_and.reduce(inside) if inside else None,
        weight=_weights(field_column(clean, WEIGHT)),
    )


def _weights(column: pl.Series) -> Floats | None:
    if is_empty(column):
        return None
    weights = column.fill_null(1.0).to_numpy()
    return None if (weights == 1).all() else weights


def _answers(column: pl.Series, model: Model) -> tuple[NDArray[Any], Flags]:
    if model.task == "regression":
        values = as_text(column).cast(pl.Float64, strict=False).to_numpy()
        known = np.isfinite(values)
        return np.where(known, values, 0.0), known
    found = distinct(column)
    if model.task == "multilabel":
        return _label_flags(found, model.classes)
    lookup = classes_of(model.classes)
    places = [-1 if (place := lookup.place(text)) is None else place for text in found.values]
    codes = spread(found, places, -1, np.int64)
    return np.maximum(codes, 0), codes >= 0


def _label_flags(found: Categories, classes: tuple[str, ...]) -> tuple[Flags, Flags]:
    lookup = {name: place for place, name in enumerate(classes)}
    flags = np.zeros((len(found.values) + 1, len(classes)), np.bool_)
    known = np.zeros(len(flags), np.bool_)
    raised = []
    for code, labels in enumerate(map(decoded, found.values)):
        if isinstance(labels, list) and lookup.keys() >= set(labels):
            known[code] = True
            raised += [code * len(classes) + lookup[label] for label in labels]
    flags.put(raised, True)
    return flags[found.codes], known[found.codes]


def _score_columns(clean: pl.DataFrame, model: Model) -> list[pl.Series]:
    """No columns, unless each has a score."""
    names = [CLASS_SCORE + name for name in model.classes] if scores_each_class(model) else ["score"]
    columns = [field_column(clean, name) for name in names]
    unused = model.task == "regression" or model.scores == "ignored"
    return [] if unused or any(map(is_empty, columns)) else columns


def _watched_score(clean: pl.DataFrame, model: Model) -> Floats | None:
    highest = _highest_score(_score_columns(clean, model))
    if model.task != "multiclass" or model.scores != "confidence":
        return highest
    # Before it was known to be the winner's, it was stored as an input.
    logged = [
        column for name in ("score", INPUT + "score") if not is_empty(column := field_column(clean, name))
    ]
    found = [read_numbers(column).values for column in logged] + ([] if highest is None else [highest])
    return reduce(np.fmax, found) if found else None


def _highest_score(columns: list[pl.Series]) -> Floats | None:
    return reduce(np.maximum, (read_numbers(column).values for column in columns)) if columns else None


def _all_scores(columns: list[pl.Series], model: Model) -> Floats | None:
    if not columns or model.task == "binary":
        return _highest_score(columns)
    # A class's scores stay side by side, as the statistics read them.
    scores = pl.DataFrame(columns).to_numpy(order="fortran", writable=True)
    if any(column.null_count() for column in columns):
        scores[np.isnan(scores).any(axis=1)] = np.nan
    return scores


def _hashes(units: pl.Series) -> Ints:
    found = distinct(units)
    return spread(found, [zlib.crc32(unit.encode()) for unit in found.values], -1, np.int64)
