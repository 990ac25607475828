"""The inputs' types, told from their values."""

import re
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from robust_agent.config.schema import Features
from robust_agent.records.layout import claim_inputs
from robust_agent.records.lists import holds_single_values
from robust_agent.records.objects import named_entries, usual_entries
from robust_agent.records.observe import input_columns
from robust_agent.values.cells import as_text, categories, holds_numbers, sample
from robust_agent.values.numbers import read_numbers
from robust_agent.values.spelling import fold
from robust_agent.values.vectors import lengths, number_lists, usual_width

Kind: TypeAlias = Literal[
    "numeric", "categorical", "vector", "identifier", "free text", "time", "nested", "map", "empty"
]

_ENOUGH_ROWS = 50
"""With fewer rows, a column of values that all differ may still be a category."""
_MOSTLY = 0.9
_ID_NAME = re.compile(r"(?:^|_)(?:id|uuid|guid)$")
_CAMEL_ID_NAME = re.compile(r"[a-z]I[dD]$")
_CODE_NAME = re.compile(r"(?:^|_)(?:code|zip|zipcode|postcode)$")
_ROW_NUMBER_NAMES = ("index", "level_0", "row", "row_number")
_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}|^[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{4}"


def infer_features(clean: pl.DataFrame) -> Features:
    """Identifiers, free text and times are left out: their values are new in every row."""
    return features_of(input_kinds(clean))


def features_of(kinds: dict[str, Kind]) -> Features:
    return Features(
        *(
            tuple(name for name in kinds if kinds[name] == kind)
            for kind in ("numeric", "categorical", "vector")
        )
    )


def input_kinds(clean: pl.DataFrame) -> dict[str, Kind]:
    """An object gives way to its entries. It is named too if it has more than those."""
    columns = {name: sample(column) for name, column in input_columns(clean).items()}
    entries, whole = usual_entries(columns)
    columns |= {name: sample(entry) for name, entry in named_entries(columns, entries).items()}
    kinds = {name: _kind(name, column) for name, column in columns.items() if name not in whole}
    return kinds | {name: "map" for name in whole if not whole[name]}


def vector_widths(clean: pl.DataFrame, features: Features) -> dict[str, int]:
    """Each vector's commonest width; 0 for one that no row has."""
    columns = claim_inputs(input_columns(clean, features.vector), features.vector)
    return {
        name: usual_width(sample(columns[name], 1_000)) if name in columns else 0 for name in features.vector
    }


def _kind(name: str, column: pl.Series) -> Kind:
    if not len(column):
        return "empty"
    if holds_numbers(column) or (column.dtype == pl.String and column.str.contains(r"^\s*[\[{]").any()):
        few = sample(column, 200)
        found = lengths(number_lists(few)[0])
        if (found == 1).all():
            return "numeric"
        if (found > 0).mean() >= _MOSTLY:
            return "vector" if (found == usual_width(few)).mean() >= _MOSTLY else "nested"
        if as_text(few).str.contains(r"""^\[["'\[\]{]|^\{["'}]""").all() and not holds_single_values(few):
            return "nested"
    named_as_id = bool(_ID_NAME.search(fold(name)) or _CAMEL_ID_NAME.search(name))
    if column.dtype != pl.Boolean and not named_as_id and _is_quantity(column):
        return _kind_of_integers(name, column) if column.dtype.is_integer() else "numeric"
    return _kind_of_text(column, named_as_id)


def _is_quantity(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return True
    if not column.str.contains("[0-9]").any():
        return False
    values, unreadable = read_numbers(column)
    readable = (~np.isnan(values)).sum()
    codes = column.str.contains(r"(?i)^\s*(?:0[0-9]+|[0-9]{16,}|true|false)\s*$").sum()
    # A word or two for "not known" may fill many rows.
    stand_ins = column.filter(pl.Series(unreadable)).n_unique() <= 3 and len(np.unique(values)) > 32
    mostly = stand_ins or readable >= _MOSTLY * (readable + unreadable.sum())
    return bool(readable and mostly and codes <= 0.02 * readable)


def _kind_of_integers(name: str, column: pl.Series) -> Kind:
    """Small integers that repeat are usually codes: an hour, a weekday, a flag."""
    values = np.unique(column.cast(pl.Float64).to_numpy())
    if fold(name) in _ROW_NUMBER_NAMES and len(values) == len(column):
        return "identifier"
    small = values[0] >= 0 and values[-1] <= 31 and len(column) >= max(_ENOUGH_ROWS, 5 * len(values))
    return "categorical" if small or _CODE_NAME.search(fold(name)) else "numeric"


def _kind_of_text(column: pl.Series, named_as_id: bool) -> Kind:
    values = categories(column).values
    if not values:
        return "empty"
    text = pl.Series(values)
    if text.str.contains(_TIME).all():
        return "time"
    varied = len(column) >= _ENOUGH_ROWS and len(values) > 0.5 * len(column)
    if varied or (named_as_id and (len(values) > 100 or len(values) == len(column) > 1)):
        return "free text" if text.str.contains(" ").sum() > len(values) / 2 else "identifier"
    return "categorical"
