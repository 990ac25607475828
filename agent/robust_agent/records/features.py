"""The inputs' kinds, told from their values."""

from typing import TypeAlias

import polars as pl

from robust_agent.config.features import Features
from robust_agent.features import FEATURE_TYPES
from robust_agent.records.layout import claim_inputs
from robust_agent.records.objects import named_entries, usual_entries
from robust_agent.records.observe_inputs import input_columns
from robust_agent.values.cells import sample

Kind: TypeAlias = str
"""A kind of input, or why a column is of none: identifier, free text, time, nested, map or empty."""

_ASKED = sorted(FEATURE_TYPES.values(), key=lambda kind: -kind.precedence)


def infer_features(clean: pl.DataFrame) -> Features:
    return Features.of(input_kinds(clean))


def input_kinds(clean: pl.DataFrame) -> dict[str, Kind]:
    """An object gives way to its entries. It is named too if it has more than those."""
    columns = {name: sample(column) for name, column in input_columns(clean).items()}
    entries, whole = usual_entries(columns)
    columns |= {name: sample(entry) for name, entry in named_entries(columns, entries).items()}
    kinds = {name: _kind(name, column) for name, column in columns.items() if name not in whole}
    return kinds | {name: "map" for name in whole if not whole[name]}


def vector_widths(clean: pl.DataFrame, features: Features) -> dict[str, int]:
    """The commonest width of each input whose kind has one; 0 if no row has it."""
    kinds = {name: kind for name, kind in features.kinds.items() if not kind.scalar}
    columns = claim_inputs(input_columns(clean, list(kinds)), list(kinds))
    widths = {name: kind.width(columns.get(name, pl.Series())) for name, kind in kinds.items()}
    return {name: width for name, width in widths.items() if width is not None}


def _kind(name: str, column: pl.Series) -> Kind:
    return next(filter(None, (kind.recognise(name, column) for kind in _ASKED))) if len(column) else "empty"
