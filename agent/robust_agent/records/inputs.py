"""Inputs as they are stored: compact, and still readable if the configuration changes their type."""

from typing import Any

import numpy as np
import polars as pl

from robust_agent.config.schema import Features, Model
from robust_agent.features import FEATURE_TYPES
from robust_agent.records.frames import from_records
from robust_agent.records.layout import Layout, merged
from robust_agent.values.cells import as_text, decoded, holds_numbers, is_empty, is_list, only, present
from robust_agent.values.columns import INPUT
from robust_agent.values.limits import MAX_TEXT_BYTES
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import PLAIN_NUMBER
from robust_agent.values.vectors import read_matrix

_KEPT = (pl.Float64, pl.Float32, pl.Boolean, pl.Int64, pl.Int32, pl.Int16, pl.Int8)
_PLAIN = f"^(?:{PLAIN_NUMBER}|NaN|nan)$"


def stored_inputs(layout: Layout, model: Model, problems: Problems) -> dict[str, pl.Series]:
    features = model.features or Features()
    columns = layout.inputs
    if "features" in layout.fields:
        columns = merged([columns, _tensor(layout.fields["features"], features)])
    kinds, stored = features.kinds, {}
    for name, column in columns.items():
        if is_empty(column):
            continue
        if not isinstance(column.dtype, _KEPT):
            kind = FEATURE_TYPES["vector"] if holds_numbers(column) else kinds.get(name)
            column = kind.stored(column, problems) if kind else _plain_numbers_or_text(column)
            _check_text(column, problems)
        stored[INPUT + name] = column
    return stored


def _tensor(column: pl.Series, features: Features) -> dict[str, pl.Series]:
    """An unnamed list maps to the numeric, then the categorical names.

    A list of another length cannot be trusted to line up. It stays whole, as an input called `features`.
    """
    if not (names := features.scalars):
        return {features.names[0] if len(features.names) == 1 else "features": column}
    if holds_numbers(column):
        matrix, misfit = read_matrix(column, len(names), np.float64)
        named = {
            name: pl.Series(name, values, nan_to_null=True)
            for name, values in zip(names, matrix.T, strict=True)
        }
    else:
        lists: list[Any] = (
            column.to_list() if is_list(column) else [decoded(text) for text in as_text(column)]
        )
        fits = [isinstance(items, list) and len(items) == len(names) for items in lists]
        records = [
            dict(zip(names, items, strict=True)) if ok else {} for items, ok in zip(lists, fits, strict=True)
        ]
        named = from_records([{"features": record} for record in records])[0].to_dict()
        named = {name.removeprefix(INPUT): values for name, values in named.items() if name.startswith(INPUT)}
        misfit = present(column) & ~np.array(fits, np.bool_)
    return named | ({"features": only(misfit, column)} if misfit.any() else {})


def _plain_numbers_or_text(column: pl.Series) -> pl.Series:
    """Text becomes numbers only if that changes no value as a category either."""
    if isinstance(column.dtype, pl.UInt8 | pl.UInt16 | pl.UInt32 | pl.UInt64):
        return column
    text = as_text(column)
    if text.head(16).cast(pl.Float64, strict=False).null_count() > text.head(16).null_count():
        return text
    if not text.str.contains(_PLAIN).all():
        return text
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == text.null_count() else text.cast(pl.Float64)


def _check_text(column: pl.Series, problems: Problems) -> None:
    if isinstance(column.dtype, pl.String) and column.estimated_size() > MAX_TEXT_BYTES:
        long = (column.str.len_bytes() > MAX_TEXT_BYTES).fill_null(False).to_numpy()
        problems.blame(column, long, f"is longer than the limit of {MAX_TEXT_BYTES:,} bytes")
