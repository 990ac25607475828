"""From a clean frame to the arrays that the statistics and the drift detectors read."""

import zlib
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.config.fields import RECORD_FIELDS, scores_each_class
from robust_agent.config.schema import Bounds, Features, Model
from robust_agent.config.spelling import classes_of, fold
from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Ints, Observations, Rows
from robust_agent.core.errors import UserError
from robust_agent.records.answers import read_answers
from robust_agent.records.columns import CLASS_SCORE, INPUT
from robust_agent.records.layout import claim_inputs, decoded, with_entries
from robust_agent.records.meanings import positive_scores
from robust_agent.records.objects import roots
from robust_agent.records.values.cells import (
    as_text,
    category_text,
    distinct,
    is_empty,
    present,
    repeated,
    respelled,
    sole_item,
    spread,
    texts,
    value_text,
)
from robust_agent.records.values.equals import spelled_like
from robust_agent.records.values.numbers import read_numbers
from robust_agent.records.values.precision import twins
from robust_agent.records.values.problems import Problems
from robust_agent.records.values.vectors import read_matrix


def to_rows(clean: pl.DataFrame, model: Model) -> Rows:
    """Text that is no longer a declared class counts as no answer."""
    return _rows(clean, model, _domain(clean, model), _all_scores(_score_columns(clean, model), model))


def to_observations(
    clean: pl.DataFrame, model: Model, features: Features, widths: dict[str, int]
) -> Observations:
    """`timestamps` is None if the frame says that none of its rows was dated.

    Of several classes' scores, the rows have only the highest: that is the one that is watched.
    """
    domain = _domain(clean, model)
    dated = clean.get_column("dated", default=None)
    undated = dated is not None and clean.height > 0 and not dated.to_numpy().any()
    timestamps = clean.get_column("timestamp", default=None)
    inputs = _inputs(clean, features, widths, {name: outside for name, (_, outside) in domain.items()})
    if model.scores == "confidence":
        inputs.unlisted.pop("score", None)
    return Observations(
        None if timestamps is None or undated else timestamps.to_numpy(),
        _rows(clean, model, domain, _watched_score(clean, model)),
        inputs,
    )


def segment_values(clean: pl.DataFrame, name: str, known: Iterable[str] = ()) -> pl.Series:
    """An input's canonical text, or that of the `known` value which it equals; null where it is missing."""
    column = _input(clean, name)
    found = spelled_like(_categories(column), known, numbers=column.dtype.is_numeric())
    return texts(found, found.values).alias(name)


def outcome_text(model: Model, value: str | tuple[str, ...]) -> str:
    problems = Problems(1)
    text = read_answers(pl.Series("outcomes.default", [value_text(value)]), model, problems)[0]
    if text is None or not problems.good[0]:
        raise UserError(f"{value!r} is not an outcome of this {model.task} model")
    return str(text)


def input_columns(clean: pl.DataFrame, entries: Sequence[str] = ()) -> dict[str, pl.Series]:
    """With these entries of objects too, for the rows that were stored before anyone asked for them."""
    columns = {column.name.removeprefix(INPUT): column for column in clean if column.name.startswith(INPUT)}
    return with_entries(columns, entries)


def stored_names(stored: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The stored columns that the wanted inputs are read from."""
    keys = {*map(fold, wanted), *roots(wanted)}
    return [name for name in stored if fold(name.removeprefix(INPUT)) in keys]


def _column(clean: pl.DataFrame, name: str) -> pl.Series:
    column = clean.get_column(name, default=None)
    return repeated(None, pl.Null, clean.height) if column is None else column


def _input(clean: pl.DataFrame, name: str) -> pl.Series:
    """The input, or else the record's own field of that name, such as `unit`."""
    column = clean.get_column(INPUT + name, default=None)
    if column is None or column.null_count():
        column = claim_inputs(input_columns(clean, [name]), [name]).get(name)
    return _column(clean, name if name in RECORD_FIELDS else INPUT + name) if column is None else column


def _rows(
    clean: pl.DataFrame, model: Model, domain: dict[str, tuple[Flags, Flags]], scores: Floats | None
) -> Rows:
    predicted, answered = _answers(_column(clean, "prediction"), model)
    outcome, known = _answers(_column(clean, "outcome"), model)
    censored = read_numbers(_column(clean, "censored")).values == 1
    failed = present(_column(clean, "error"))
    latency, unit = _column(clean, "latency"), _column(clean, "unit")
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
    )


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
    columns = [_column(clean, name) for name in names]
    unused = model.task == "regression" or model.scores == "ignored"
    return [] if unused or any(map(is_empty, columns)) else columns


def _watched_score(clean: pl.DataFrame, model: Model) -> Floats | None:
    highest = _highest_score(_score_columns(clean, model))
    if model.task != "multiclass" or model.scores != "confidence":
        return highest
    # Before it was known to be the winner's, it was stored as an input.
    logged = [column for name in ("score", INPUT + "score") if not is_empty(column := _column(clean, name))]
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


def _domain(clean: pl.DataFrame, model: Model) -> dict[str, tuple[Flags, Flags]]:
    """For each input with a domain: where it has a value, and where that value lies outside."""
    return {name: _against(_input(clean, name), allowed) for name, allowed in model.domain.items()}


def _against(column: pl.Series, allowed: Bounds | tuple[str, ...]) -> tuple[Flags, Flags]:
    if isinstance(allowed, Bounds):
        values = read_numbers(column).values
        low = -np.inf if allowed.min is None else min(twins(allowed.min))
        high = np.inf if allowed.max is None else max(twins(allowed.max))
        return ~np.isnan(values), (values < low) | (values > high)
    listed = {text for value in allowed if (text := category_text(value))}
    found = spelled_like(_categories(column), listed, numbers=column.dtype.is_numeric())
    return found.codes >= 0, spread(found, [value not in listed for value in found.values], False, np.bool_)


def _inputs(
    clean: pl.DataFrame, features: Features, widths: dict[str, int], outside: dict[str, Flags]
) -> Inputs:
    unlisted = input_columns(clean, features.names)
    columns = claim_inputs(unlisted, features.names)
    nothing = repeated(None, pl.Null, clean.height)
    inputs = Inputs(outside=outside)
    wrong: dict[str, Flags] = {}
    for name in features.numeric:
        inputs.numeric[name], wrong[name] = read_numbers(columns.get(name, nothing))
    for name in features.categorical:
        inputs.categorical[name], wrong[name] = _categorical(columns.get(name, nothing))
    for name in features.vector:
        inputs.vector[name], wrong[name] = read_matrix(
            columns.get(name, nothing), widths.get(name, 0), np.float32
        )
    inputs.wrong_type.update((name, flags) for name, flags in wrong.items() if flags.any())
    inputs.unlisted.update(
        (name, present(column)) for name, column in unlisted.items() if not is_empty(column)
    )
    return inputs


def _categories(column: pl.Series) -> Categories:
    return respelled(distinct(column), lambda text: category_text(sole_item(text)))


def _categorical(column: pl.Series) -> tuple[Categories, Flags]:
    """A list or an object is of the wrong type; a category such as `[18, 25)` or `[deleted]` is not."""
    found = _categories(column)
    nested = [text[0] in "[{" and isinstance(decoded(text), list | dict) for text in found.values]
    if not any(nested):
        return found, np.zeros(len(column), np.bool_)
    wrong = spread(found, nested, False, np.bool_)
    return Categories(np.where(wrong, np.int32(-1), found.codes), found.values), wrong
