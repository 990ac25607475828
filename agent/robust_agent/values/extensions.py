"""Arrow's extension types as plain ones. pandas' periods and intervals become the text that it prints."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import polars as pl

_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
"""Where numpy's name differs from that of some version of pandas."""
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def without_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    if not any(map(_has_extension, frame.dtypes)):
        return frame
    return pl.DataFrame([_plain(column) for column in frame])


def _has_extension(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_extension(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _has_extension(dtype.inner)
    return isinstance(dtype, pl.BaseExtension)


def _plain(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if not _has_extension(dtype):
        return column
    if isinstance(dtype, pl.Struct):
        entries = without_extensions(column.struct.unnest())
        return entries.select(pl.when(column.is_not_null()).then(pl.struct(pl.all())).alias(column.name))[
            :, 0
        ]
    if not isinstance(dtype, pl.BaseExtension):
        return pl.Series(column.name, [items if items is None else _plain(items) for items in column])
    stored = _plain(column.ext.storage())
    if (write := _WRITERS.get(dtype.ext_name())) is None:
        return stored
    try:
        settings = msgspec.json.decode(dtype.ext_metadata() or "")
        values = stored.drop_nulls().unique()
        written = pl.Series([write(value, settings) for value in values], dtype=pl.String)
    except (ValueError, LookupError, TypeError):
        return stored  # not written by pandas
    pairs = pl.DataFrame({"value": values, "text": written})
    found = stored.to_frame("value").join(pairs, on="value", how="left", maintain_order="left")
    return found["text"].alias(column.name)


def _period(count: int, settings: dict[str, str]) -> str:
    """`count` periods have passed since the start of 1970."""
    unit, _, end = settings["freq"].lstrip("0123456789").partition("-")
    if unit in ("Y", "A"):
        return str(1970 + count)
    if unit == "Q":
        return f"{1970 + count // 4}Q{count % 4 + 1}"
    if unit == "W":
        last = np.datetime64("1969-12-28") + 7 * count + _WEEKDAYS.index(end)
        return f"{last - 6}/{last}"
    if unit == "B":
        return str(np.busday_offset(np.datetime64("1970-01-01"), count))
    unit = _UNITS.get(unit, unit)
    return str(np.array(count, f"datetime64[{unit}]")).replace("T", " ") + (":00" if unit == "h" else "")


def _interval(ends: dict[str, object], settings: dict[str, str]) -> str:
    marks = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}[settings["closed"]]
    return f"{marks[0]}{ends['left']}, {ends['right']}{marks[1]}"


_WRITERS: dict[str, Callable[[Any, dict[str, str]], str]] = {
    "pandas.period": _period,
    "pandas.interval": _interval,
}
