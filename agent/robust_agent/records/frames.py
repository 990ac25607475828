"""Frames from Python records, from pandas, and from other frames, with no value lost to a type."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.values import limits
from robust_agent.values.cells import (
    as_text,
    holds_numbers,
    is_empty,
    is_list,
    present,
    repeated,
    value_text,
)
from robust_agent.values.columns import CLASS_SCORE, INPUT, Reject
from robust_agent.values.problems import shown
from robust_agent.values.spelling import PLAIN_INTEGERS, storable

NESTED = {"features": INPUT, "scores": CLASS_SCORE}
"""The fields that may hold an object, and what starts the column names of its entries."""

_SCALARS: dict[type, type[pl.DataType]] = {float: pl.Float64, int: pl.Int64, str: pl.String, bool: pl.Boolean}
_CONTAINERS = {list, tuple, dict}
_NOTHING: dict[Any, Any] = {}


def from_records(records: Sequence[object]) -> tuple[pl.DataFrame, list[Reject]]:
    """A row for each record. That of a record which is rejected here is all null.

    A field with values of several types becomes text, which reads as a CSV cell would.
    """
    reasons: dict[int, str] = {}
    objects = [record if isinstance(record, dict) else _NOTHING for record in records]
    for row, record in enumerate(records):
        if objects[row] is _NOTHING:
            reasons[row] = f"a record must be an object with named fields, not {type(record).__name__}"
    columns = typed_columns(_transposed(objects, reasons), reasons)
    frame = pl.DataFrame(columns or {"id": repeated(None, pl.Null, len(records))})
    if reasons:
        rows = np.arange(len(records))
        frame = frame.select(pl.when(pl.Series(~np.isin(rows, list(reasons)))).then(pl.all()).name.keep())
    return frame, [Reject(row, reasons[row]) for row in sorted(reasons)]


def typed_columns(cells: Mapping[str, Sequence[Any]], reasons: dict[int, str]) -> dict[str, pl.Series]:
    """A column for each field, and for each entry of a nested one. `reasons` gains the unreadable rows."""
    fields = dict(cells)
    for field, prefix in NESTED.items():
        values = fields.get(field, ())
        if dict in (types := set(map(type, values))):
            entries = _transposed([value if type(value) is dict else _NOTHING for value in values], reasons)
            fields |= {prefix + name: column for name, column in entries.items()}
            if types <= {dict, NoneType}:
                del fields[field]
            else:
                fields[field] = [None if type(value) is dict else value for value in values]
    return {name: _column(name, values, reasons) for name, values in fields.items()}


def _transposed(objects: list[dict[Any, Any]], reasons: dict[int, str]) -> dict[str, Sequence[Any]]:
    """Each field's value in every object."""
    sizes = set(map(len, objects))
    if len(sizes) == 1 and 1 < max(sizes) <= limits.MAX_FIELDS and set(map(type, objects[0])) == {str}:
        try:
            columns = zip(*map(itemgetter(*objects[0]), objects), strict=True)
            return dict(zip(map(storable, objects[0]), columns, strict=True))
        except KeyError:
            pass  # the records differ in their fields
    fields: dict[str, Sequence[Any]] = {}
    for key in _affordable_keys(objects, reasons):
        name, values = storable(str(key)), [record.get(key) for record in objects]
        if name in fields:  # MessagePack keys 1 and "1"
            values = [new if old is None else old for old, new in zip(fields[name], values, strict=True)]
        fields[name] = values
    return fields


def _affordable_keys(objects: list[dict[Any, Any]], reasons: dict[int, str]) -> Iterable[Any]:
    """A frame has a cell for every row and field, so records with ever new fields would fill memory."""
    for row, record in enumerate(objects):
        if len(record) > limits.MAX_FIELDS:
            reasons[row] = f"the record has {len(record):,} fields; the limit is {limits.MAX_FIELDS:,}"
    counts = Counter(chain.from_iterable(record for record in objects if len(record) <= limits.MAX_FIELDS))
    cells = max(limits.MAX_SPARSE_CELLS, limits.MAX_SPARSITY * counts.total())
    most = min(limits.MAX_FIELDS, cells // max(len(objects), 1))
    if len(counts) <= most:
        return counts
    kept = dict(counts.most_common(most))
    for row, record in enumerate(objects):
        if rare := [key for key in record if key not in kept]:
            cause = f"the batch has over {most:,} different fields, and few records have this one"
            reasons.setdefault(row, f"column {shown(str(rare[0]))}: {cause}; send smaller batches")
    return kept


def _column(name: str, values: Sequence[Any], reasons: dict[int, str]) -> pl.Series:
    types = set(map(type, values)) - {NoneType}
    if any(issubclass(kind, np.generic | np.ndarray) for kind in types):
        plain = [value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values]
        return _column(name, plain, reasons)
    try:
        column = _typed(values, types)
    except (OverflowError, TypeError, UnicodeError):
        column = None  # an integer past 64 bits, or a lone surrogate
    if column is not None:
        return column
    if types & _CONTAINERS:
        values = [_within_limits(name, row, value, reasons) for row, value in enumerate(values)]
    return pl.Series([value_text(value) for value in values], dtype=pl.String)


def _typed(values: Sequence[Any], types: set[type]) -> pl.Series | None:
    """The values in a column of their own type, if one holds them all exactly."""
    if not types:
        return repeated(None, pl.Null, len(values))
    if types <= {list, tuple}:
        items = set(map(type, chain.from_iterable(filter(None, values)))) - {NoneType}
        dtype = pl.Float64 if items == {int, float} else _sole_type(items or {str})
        return None if dtype is None else pl.Series(values, dtype=pl.List(dtype))
    if types == {int, float}:
        column = pl.Series(values, dtype=pl.Float64)
        large = np.flatnonzero(np.abs(column.to_numpy()) >= PLAIN_INTEGERS)
        return None if any(type(values[row]) is int for row in large.tolist()) else column
    if types == {date} or (types == {datetime} and len({not value.tzinfo for value in values if value}) == 1):
        return pl.Series(values)
    dtype = _sole_type(types)
    return None if dtype is None else pl.Series(values, dtype=dtype)


def _sole_type(types: set[type]) -> type[pl.DataType] | None:
    return _SCALARS.get(next(iter(types))) if len(types) == 1 else None


def _within_limits(name: str, row: int, value: object, reasons: dict[int, str]) -> object:
    level = [value]
    for _ in range(limits.MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, list | tuple | dict)]
        if not containers:
            return value
        level = list(chain.from_iterable(c.values() if isinstance(c, dict) else c for c in containers))
    column = shown(name.removeprefix(INPUT))
    reasons.setdefault(
        row, f"column {column}: is nested deeper than the limit of {limits.MAX_NESTING} levels"
    )
    return None


def from_pandas(frame: Any) -> pl.DataFrame:
    """Needs no pyarrow. A named index becomes a column, and an unnamed index of times the `timestamp`."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif frame.index.dtype.kind == "M" and "timestamp" not in frame.columns:
        frame = frame.reset_index(names="timestamp")
    columns: dict[str, pl.Series] = {}
    for label, column in frame.items():
        name = storable(str(label))
        while name in columns:
            name += "_"
        columns |= _pandas_columns(name, column)
    return pl.DataFrame(columns)


def _pandas_columns(name: str, column: Any) -> dict[str, pl.Series]:
    if getattr(column.dtype, "tz", None) is not None:
        instants = column.dt.tz_convert("UTC").to_numpy("datetime64[us]")
        return {name: pl.Series(instants).dt.replace_time_zone("UTC")}
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "Mm":
        return {name: pl.Series(column.to_numpy().astype(f"{column.dtype.kind}8[us]"))}
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return {name: pl.Series(column.to_numpy())}
    values = column.astype(object).where(column.notna(), None).tolist()
    reasons: dict[int, str] = {}
    columns = typed_columns({name: values}, reasons)
    if reasons:
        raise UserError(f"data frame, row {min(reasons)}: {reasons[min(reasons)]}")
    return columns


def frame_digest(frame: pl.DataFrame) -> str:
    """SHA-256 of the names and values, in bytes that no library's version or memory layout decides."""
    digest = hashlib.sha256()
    for column in frame:
        digest.update(storable(f"{column.name}\n{len(column)}\n").encode())
        for part in _bytes_of(column):
            digest.update(part)
    return digest.hexdigest()


def _bytes_of(column: pl.Series) -> Iterator[Any]:
    yield np.packbits(present(column))
    column = column.drop_nulls()
    if isinstance(column.dtype, pl.Datetime | pl.Duration):
        column = column.dt.cast_time_unit("us")
    column = column.to_physical() if column.dtype.is_temporal() else column
    if isinstance(column.dtype, pl.Struct):
        yield from (part for entry in column.struct.unnest() for part in _bytes_of(entry))
    elif is_list(column):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        yield from _bytes_of(sizes := lists.list.len())
        yield from _bytes_of(lists.filter(sizes > 0).explode())
    elif column.dtype.is_float():
        values = np.ascontiguousarray(column.cast(pl.Float64).to_numpy(), "<f8")
        yield np.where(gaps, np.nan, values) if (gaps := np.isnan(values)).any() else values  # one NaN
    elif column.dtype in (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32):
        yield np.ascontiguousarray(column.to_numpy(), "<i8")
    elif len(column):
        text = column.bin.encode("hex") if column.dtype == pl.Binary else as_text(column)
        yield from _bytes_of(text.str.len_bytes())
        yield from (
            text.slice(start, 65_536).str.join().item().encode() for start in range(0, len(text), 65_536)
        )


def concat(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The frames' rows in order, with every column that any of them has."""
    if len(frames) <= 1:
        return frames[0] if frames else pl.DataFrame()
    parts: dict[str, list[pl.Series]] = {}
    for column in chain.from_iterable(frames):
        parts.setdefault(column.name, []).append(column)
    mixed = {name: _common_type(same) for name, same in parts.items() if len({c.dtype for c in same}) > 1}
    if mixed:
        frames = [
            pl.DataFrame([_cast(c, mixed[c.name]) if c.name in mixed else c for c in frame])
            for frame in frames
        ]
    return pl.concat(frames, how="diagonal")


def coalesce(columns: Sequence[pl.Series]) -> pl.Series:
    """Each row's first value among the columns, under the first one's name."""
    if len(columns) == 1:
        return columns[0]
    dtype = _common_type(columns)
    merged = _cast(columns[0], dtype)
    for column in columns[1:]:
        merged = merged.zip_with(pl.Series(present(merged)), _cast(column, dtype))
    return merged


def _common_type(columns: Sequence[pl.Series]) -> pl.DataType:
    filled = [column for column in columns if not is_empty(column)] or columns[:1]
    if len({column.dtype for column in filled}) == 1:
        return filled[0].dtype
    if all(map(_fits_float, filled)):
        return pl.Float64()
    return pl.List(pl.Float64) if all(map(holds_numbers, filled)) else pl.String()


def _fits_float(column: pl.Series) -> bool:
    if column.dtype.is_integer():
        return bool(np.nanmax(np.abs(column.cast(pl.Float64).to_numpy())) < PLAIN_INTEGERS)
    return column.dtype.is_float()


def _cast(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if is_empty(column):
        return repeated(None, pl.Null, len(column)).cast(dtype).alias(column.name)
    return as_text(column) if dtype == pl.String else column.cast(dtype)
