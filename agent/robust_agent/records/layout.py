"""Which column of a frame holds which field or input."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats
from robust_agent.records.frames import NESTED, coalesce, from_records
from robust_agent.records.objects import named_entries
from robust_agent.values.cells import as_text, decoded, is_list, present, shortened
from robust_agent.values.columns import CLASS_SCORE, INPUT, RECORD_FIELDS
from robust_agent.values.quantiles import meant_field
from robust_agent.values.spelling import fold, storable, unambiguous

_INDEX_COLUMN = re.compile(r"|Unnamed: [0-9]+|__index_level_[0-9]+__|__UNNAMED__[0-9]+")


@dataclass(frozen=True)
class Layout:
    """Each column keeps the name that it came with, for messages."""

    fields: dict[str, pl.Series]
    """By record field; `score_<class>` among them."""
    nested_scores: dict[str, pl.Series]
    """The entries of `scores: {class: p}`."""
    inputs: dict[str, pl.Series]


def lay_out(frame: pl.DataFrame, model: Model) -> Layout:
    flat, nested_inputs, nested_scores = _split(frame)
    inputs = model.named_inputs
    flat = with_entries(flat, [*inputs, *_nested_sources(flat, model)])
    nested_inputs = with_entries(nested_inputs, [*inputs, *model.columns.values()])
    fields = [field for field in RECORD_FIELDS if field not in ("score", "scores")]
    fields += model.as_task().score_fields(model, listed="score" in flat and is_list(flat["score"]))
    if "features" in inputs:
        fields.remove("features")
    found = _claim(flat, fields, inputs, model.columns)
    if model.quantiles:
        found = merged([found, *(_claim_quantiles(its, model) for its in (flat, nested_inputs))])
    if "error" in found and holds_residuals(found):
        flat["error"] = found.pop("error")
    if not nested_inputs:
        # In a flat file, one column may be both a record field and a listed input.
        flat |= {name: found[name] for name in inputs if name in found and name not in flat}
    renames = {name: column for name, column in model.columns.items() if name not in fields}
    named = [_named(columns, inputs, renames) for columns in (nested_inputs, flat)]
    return Layout(found, nested_scores, merged(named))


def _claim_quantiles(columns: dict[str, pl.Series], model: Model) -> dict[str, pl.Series]:
    """However their levels are spelt, and among `features` too. One that is a listed input stays there."""
    fields, inputs = model.quantile_fields, model.named_inputs
    meant = {name: field for name in columns if (field := meant_field(name)) in fields}
    return merged(
        {str(field): columns[name] if name in inputs else columns.pop(name)} for name, field in meant.items()
    )


def free_texts(model: Model) -> list[str]:
    """The columns in which an empty text is an answer."""
    fields = ("prediction", "outcome") if model.as_task().answers_freely else ()
    return [*fields, *(model.columns[name] for name in fields if name in model.columns)]


def find_fields(frame: pl.DataFrame, model: Model, fields: Sequence[str]) -> dict[str, pl.Series]:
    flat = _split(frame)[0]
    return _claim(with_entries(flat, _nested_sources(flat, model)), fields, (), model.columns)


def with_entries(columns: dict[str, pl.Series], names: Sequence[str]) -> dict[str, pl.Series]:
    """The columns, and those entries of their objects that are named and have no full column yet."""
    lacking = [name for name in names if "." in name and (name not in columns or columns[name].null_count())]
    entries = named_entries(columns, lacking) if lacking else {}
    return merged([columns, entries]) if entries else columns


def _nested_sources(flat: dict[str, pl.Series], model: Model) -> list[str]:
    """An export has a field under its standard name, beside the object that it once came from."""
    return [
        column
        for field, column in model.columns.items()
        if field not in flat or column.startswith(f"{field}.") or flat[field].null_count()
    ]


def merged(groups: Iterable[dict[str, pl.Series]]) -> dict[str, pl.Series]:
    parts: dict[str, list[pl.Series]] = {}
    for group in groups:
        for name, column in group.items():
            parts.setdefault(name, []).append(column)
    return {name: coalesce(columns) for name, columns in parts.items()}


def _split(frame: pl.DataFrame) -> tuple[dict[str, pl.Series], dict[str, pl.Series], dict[str, pl.Series]]:
    """Flat columns, the entries of `features`, and the entries of `scores`."""
    flat: dict[str, pl.Series] = {}
    inputs: dict[str, pl.Series] = {}
    scores: dict[str, pl.Series] = {}
    for column in unnested(frame):
        name = column.name
        if name.startswith(INPUT):
            inputs[name.removeprefix(INPUT)] = column
        elif name.startswith(CLASS_SCORE):
            scores[name.removeprefix(CLASS_SCORE)] = column
        elif not _INDEX_COLUMN.fullmatch(name):
            flat[name] = column
    return flat, inputs, scores


def unnested(frame: pl.DataFrame) -> list[pl.Series]:
    """The frame's columns, with objects in `features` and `scores` spread as `from_records` spreads them."""
    columns = frame.get_columns()
    nested = [column for column in columns if fold(column.name) in NESTED]
    if not nested:
        return columns
    others = {column.name: column for column in columns if fold(column.name) not in NESTED}
    return [column.alias(name) for name, column in merged([others, *map(_entries, nested)]).items()]


def _entries(column: pl.Series) -> dict[str, pl.Series]:
    field = fold(column.name)
    if isinstance(column.dtype, pl.Struct):
        return {NESTED[field] + entry.name: entry for entry in column.struct.unnest()}
    if column.dtype == pl.String and column.str.starts_with("{").any():
        return from_records([{field: decoded(text)} for text in column.to_list()])[0].to_dict()
    return {column.name: column}


def _claim(
    columns: dict[str, pl.Series], wanted: Sequence[str], rivals: Sequence[str], renames: dict[str, str]
) -> dict[str, pl.Series]:
    """Take the wanted columns out of `columns`.

    The configured name comes first, then the exact one, then one that differs in case or padding. A
    later match joins the first if they share no row, as when records from two senders share a batch.
    """
    spoken_for = {*wanted, *rivals, *renames.values()}
    loose: dict[str, list[str]] = {}
    for name in columns:
        if name not in spoken_for:
            loose.setdefault(fold(name), []).append(name)
    spellings = [(renames[name], name) for name in wanted if name in renames]
    taken = {*renames.values()} | {*rivals}.intersection(renames)
    spellings += [(name, name) for name in wanted if name not in taken]
    sole = (
        unambiguous((fold(spelling), place) for place, (spelling, _) in enumerate(spellings)) if loose else {}
    )
    found: dict[str, pl.Series] = {}
    for spelling, name in spellings:
        key = fold(spelling)
        for header in (spelling, *(loose.get(key, ()) if key in sole else ())):
            if header in columns and not (name in found and _overlap(found[name], columns[header])):
                column = columns.pop(header)
                found[name] = coalesce([found[name], column]) if name in found else column
    return found


def _overlap(first: pl.Series, second: pl.Series) -> bool:
    return bool((present(first) & present(second)).any())


def claim_inputs(columns: dict[str, pl.Series], names: Sequence[str]) -> dict[str, pl.Series]:
    """Take the named inputs out of `columns`, whatever their letter case and padding."""
    return _claim(columns, names, (), {})


def _named(
    columns: dict[str, pl.Series], names: Sequence[str], renames: dict[str, str]
) -> dict[str, pl.Series]:
    if not columns:
        return {}
    listed = _claim(columns, names, (), renames)
    others = {shortened(storable(name.strip())): column for name, column in columns.items()}
    return listed | {name: column for name, column in others.items() if name not in listed}


def holds_residuals(fields: dict[str, pl.Series]) -> bool:
    """A column named `error` may say how far off each prediction was, rather than why a call failed.

    No error code has a fraction, or equals the gap between prediction and outcome on every row.
    """
    errors = _plain_numbers(fields["error"])
    if errors is None or not (errors := np.nan_to_num(errors)).any():
        return False
    if (errors % 1 != 0).any():
        return True
    answers = [_plain_numbers(fields[name]) for name in ("prediction", "outcome") if name in fields]
    known = [values for values in answers if values is not None]
    if len(known) < 2:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array_equal(np.abs(errors), np.nan_to_num(np.abs(known[0] - known[1])))


def _plain_numbers(column: pl.Series) -> Floats | None:
    numbers = (column if column.dtype.is_numeric() else as_text(column)).cast(pl.Float64, strict=False)
    return numbers.to_numpy() if numbers.null_count() == column.null_count() else None
