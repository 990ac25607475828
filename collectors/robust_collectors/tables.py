"""Reads the arguments of a batch call a slice at a time, so that a large frame is never copied whole."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from robust_collectors.notices import Unreadable
from robust_collectors.objects import Row, are_places, column_names
from robust_collectors.values import named, to_list
from robust_collectors.wire import MOST_VALUES

_SLICE_VALUES = 20_000


def is_column(value: Any) -> bool:
    """Anything else is one value for all the rows."""
    if isinstance(value, (str, bytes)) or hasattr(type(value), "_fields"):
        return False
    return len(value.shape) > 0 if hasattr(value, "shape") else hasattr(value, "__len__")


def length(table: Any) -> int:
    if isinstance(table, Mapping):
        return common_length(table)
    return int(table.shape[0]) if hasattr(table, "shape") else len(table)


def common_length(columns: Mapping[Any, Any]) -> int:
    lengths = {name: length(column) for name, column in columns.items() if is_column(column)}
    if len(set(lengths.values())) != 1:
        raise Unreadable(f"a batch needs columns of one length, not {lengths}")
    return next(iter(lengths.values()))


def slices(count: int, table: Any) -> list[slice]:
    width = len(table) if isinstance(table, Mapping) else _width(table)
    step = min(max(_SLICE_VALUES // max(width, 1), 1), 1000)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def cells(column: Any, part: slice) -> list[Any]:
    if not is_column(column):
        return [column] * (part.stop - part.start)
    column = _cut(column, part)
    if hasattr(column, "shape") and tuple(column.shape[1:]) == (1,):
        return [row[0] for row in to_list(column)]
    return _values(column)


def input_cells(column: Any, part: slice) -> Iterable[Any]:
    """An input's column may be a table itself, whose names privacy needs."""
    if isinstance(column, Mapping):
        return rows(column, part, None)
    if is_column(column) and (names := column_names(column)):
        return (Row(names, row) for row in to_list(_cut(column, part)))
    return cells(column, part)


def rows(
    table: Any,
    part: slice,
    names: Sequence[Any] | None,
    name_row: Callable[[Any, Any], Any] = named,
    read: Callable[[Any, slice], Iterable[Any]] = input_cells,
) -> Iterable[Any]:
    """Each row as a dict if the table has names or is given them, and otherwise as a list."""
    if not is_column(table):
        return repeat(name_row(table, names), part.stop - part.start)
    if isinstance(table, Mapping):
        return dicts(list(table), zip(*(read(column, part) for column in table.values()), strict=True))
    table = _cut(table, part)
    if (own := column_names(table)) and not are_places(own):
        return dicts(own, to_list(table))
    if names is not None and tuple(getattr(table, "shape", ())[1:]) == (len(names),):
        return dicts(names, to_list(table))
    return (name_row(row, names) for row in _values(table))


def dicts(names: Sequence[Any], values: Iterable[Iterable[Any]]) -> Iterable[dict[Any, Any]]:
    return map(dict, map(zip, repeat(names), values))


def _width(table: Any) -> int:
    return int(math.prod(getattr(table, "shape", ())[1:]))


def _values(column: Any) -> list[Any]:
    """Rows that are too large to log are not converted."""
    return list(column if _width(column) > MOST_VALUES else to_list(column))


def _cut(table: Any, part: slice) -> Any:
    if part.start == 0 and part.stop == length(table):
        return table
    return getattr(table, "iloc", table)[part]
