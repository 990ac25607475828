"""From a clean frame to its inputs: their values, their segments, and whether they lie in the domain."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from robust_agent.config.schema import Bounds, Features, Model
from robust_agent.core.arrays import Categories, Flags, Inputs
from robust_agent.features.categorical import read_categories
from robust_agent.features.words import words_of
from robust_agent.records.layout import claim_inputs, with_entries
from robust_agent.records.objects import roots
from robust_agent.values.cells import (
    as_text,
    category_text,
    is_empty,
    present,
    repeated,
    spread,
    texts,
)
from robust_agent.values.columns import INPUT, RECORD_FIELDS
from robust_agent.values.equals import as_printed, spelled_like
from robust_agent.values.numbers import read_numbers
from robust_agent.values.precision import twins
from robust_agent.values.quantiles import meant_field
from robust_agent.values.segments import CROSS, Bands, banded, crossed, inputs_of
from robust_agent.values.spelling import fold

_NO_BANDS: Bands = {}


def segment_values(
    clean: pl.DataFrame, name: str, known: Iterable[str] = (), bands: Bands = _NO_BANDS
) -> pl.Series:
    """An input's canonical text, or that of the `known` value which it equals; null where it is missing."""
    found = segment_categories(clean, name, known, bands)
    return texts(found, found.values).alias(name)


def segment_categories(
    clean: pl.DataFrame, name: str, known: Iterable[str] = (), bands: Bands = _NO_BANDS
) -> Categories:
    column, known = _input(clean, name), dict.fromkeys(known)
    if name in bands:
        return banded(read_numbers(column).values, bands[name])
    if CROSS in name and is_empty(column):  # An input's own name may look like a combination's.
        parts = inputs_of(name)
        split = [its for value in known if len(its := inputs_of(value)) == len(parts)]
        return crossed(
            [
                segment_categories(clean, part, (its[at] for its in split), bands)
                for at, part in enumerate(parts)
            ]
        )
    found = spelled_like(read_categories(column), known, numbers=column.dtype.is_numeric())
    return Categories(found.codes, [text if text in known else as_printed(text) for text in found.values])


def segment_inputs(clean: pl.DataFrame, segments: Iterable[str]) -> list[pl.Series]:
    """The columns that these segments are read from."""
    names = dict.fromkeys(name for segment in segments for name in (segment, *inputs_of(segment)))
    return [its.alias(INPUT + name) for name in names if not is_empty(its := _input(clean, name))]


def value_names(clean: pl.DataFrame, name: str) -> set[str]:
    """What an input's values are called, as categories and as segments."""
    values = read_categories(_input(clean, name)).values
    return {*values, *map(as_printed, values)}


def word_names(clean: pl.DataFrame, name: str) -> set[str]:
    return set(words_of(as_text(_input(clean, name)))[1].unique())


def input_columns(clean: pl.DataFrame, entries: Sequence[str] = ()) -> dict[str, pl.Series]:
    """With these entries of objects too, for the rows that were stored before anyone asked for them."""
    columns = {column.name.removeprefix(INPUT): column for column in clean if column.name.startswith(INPUT)}
    return with_entries(columns, entries)


def stored_names(stored: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The stored columns that the wanted inputs are read from."""
    wanted = [*wanted, *(part for name in wanted if CROSS in name for part in inputs_of(name))]
    keys, plain = {*map(fold, wanted), *roots(wanted)}, {name: name.removeprefix(INPUT) for name in stored}
    return [name for name, its in plain.items() if fold(its) in keys or meant_field(its) in keys]


def field_column(clean: pl.DataFrame, name: str) -> pl.Series:
    column = clean.get_column(name, default=None)
    return repeated(None, pl.Null, clean.height) if column is None else column


def _input(clean: pl.DataFrame, name: str) -> pl.Series:
    """The input, or else the record's own field of that name, such as `unit`."""
    column = clean.get_column(INPUT + name, default=None)
    if column is None or column.null_count():
        column = claim_inputs(input_columns(clean, [name]), [name]).get(name)
    return field_column(clean, name if name in RECORD_FIELDS else INPUT + name) if column is None else column


def read_domain(clean: pl.DataFrame, model: Model) -> dict[str, tuple[Flags, Flags]]:
    """For each input with a domain: where it has a value, and where that value lies outside."""
    return {name: _against(_input(clean, name), allowed) for name, allowed in model.domain.items()}


def _against(column: pl.Series, allowed: Bounds | tuple[str, ...]) -> tuple[Flags, Flags]:
    if isinstance(allowed, Bounds):
        values = read_numbers(column).values
        low = -np.inf if allowed.min is None else min(twins(allowed.min))
        high = np.inf if allowed.max is None else max(twins(allowed.max))
        return ~np.isnan(values), (values < low) | (values > high)
    listed = {text for value in allowed if (text := category_text(value))}
    found = spelled_like(read_categories(column), listed, numbers=column.dtype.is_numeric())
    return found.codes >= 0, spread(found, [value not in listed for value in found.values], False, np.bool_)


def read_inputs(
    clean: pl.DataFrame, features: Features, widths: dict[str, int], outside: dict[str, Flags]
) -> Inputs:
    unlisted = input_columns(clean, features.names)
    columns = claim_inputs(unlisted, features.names)
    nothing = repeated(None, pl.Null, clean.height)
    inputs = Inputs(outside=outside)
    for name, kind in features.kinds.items():
        inputs.of(kind.name)[name], wrong = kind.read(columns.get(name, nothing), widths.get(name, 0))
        if wrong.any():
            inputs.wrong_type[name] = wrong
    inputs.unlisted.update(
        (name, present(column)) for name, column in unlisted.items() if not is_empty(column)
    )
    return inputs
