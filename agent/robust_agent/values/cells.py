"""Reading a column of any type as text or as distinct values.

A polars expression costs about 100 microseconds however few its rows, while casts and numpy cost
almost nothing. So this package reaches for expressions only where a column needs them.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.core.arrays import Categories, Flags
from robust_agent.values.limits import MAX_CATEGORY_CHARS
from robust_agent.values.spelling import canonical, storable

T = TypeVar("T")

EXACT_INTEGERS = 2**53
"""A Float64 holds every integer below this."""

_FEW_ROWS = 1_000
_LIST_OF_ONE = re.compile(r"""\[\s*(?:"([^"\\]+)"|'([^'\\]+)'|(-?[0-9][0-9.e+-]*|true|false))\s*\]""")


def present(column: pl.Series) -> Flags:
    nulls = column.null_count()
    if nulls in (0, len(column)):
        return np.full(len(column), nulls == 0)
    return column.is_not_null().to_numpy(writable=True)


def is_empty(column: pl.Series) -> bool:
    return column.null_count() == len(column)


def is_list(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def holds_numbers(column: pl.Series) -> bool:
    """Whether it is a column of lists of numbers."""
    return isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()


def repeated(value: object, dtype: type[pl.DataType], rows: int) -> pl.Series:
    one = _null(dtype) if value is None else pl.Series([value], dtype=dtype)
    return one.new_from_index(0, rows)


@cache
def _null(dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series([None], dtype=dtype)


def value_text(value: object) -> str | None:
    """Text as it is; lists and objects as JSON; anything else as it prints."""
    if isinstance(value, Enum):
        return value_text(value.value)
    if value is None or isinstance(value, str):
        return value and storable(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, bool | list | tuple | dict):
        return storable(str(value))
    try:
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except (TypeError, ValueError):
        return storable(repr(value))


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def as_text(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, pl.String):
        return column
    if dtype.is_nested() and _is_json(dtype):
        wrapped = pl.struct("v").struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
        text = pl.when(pl.col("v").is_not_null()).then(wrapped).alias(column.name)
        return column.to_frame("v").select(text).to_series()
    if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Duration | pl.Object):
        return pl.Series(column.name, [value_text(value) for value in column.to_list()], dtype=pl.String)
    # Widening first gives a Float32 the same text before and after it meets a Float64 column.
    return (column.cast(pl.Float64) if dtype.is_float() else column).cast(pl.String, strict=False)


def _is_json(dtype: Any) -> bool:
    """Whether polars writes it as `value_text` would."""
    if isinstance(dtype, pl.Struct):
        return bool(dtype.fields) and all(_is_json(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return dtype.key == pl.String and _is_json(dtype.value)
    if isinstance(dtype, pl.List | pl.Array):
        return _is_json(dtype.inner)
    return bool(dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Null))


def distinct(column: pl.Series) -> Categories:
    """The column's distinct texts, exactly as written."""
    text = as_text(column)
    if len(text) <= _FEW_ROWS:
        places: dict[str | None, int] = {None: -1}
        codes = [places.setdefault(value, len(places) - 1) for value in text.to_list()]
        return Categories(np.array(codes, np.int32), [value for value in places if value is not None])
    # Categories of its own: the shared ones would keep every value that any column has had.
    known = pl.Categories.random()
    coded = text.cast(pl.Categorical(known))
    physical = coded.to_physical().cast(pl.Int32)
    filled = physical.fill_null(-1) if physical.null_count() else physical
    return Categories(filled.to_numpy(), known.to_series().to_list())


def spread(found: Categories, results: Sequence[T], missing: T, dtype: type[np.generic]) -> NDArray[Any]:
    """Each row's result, from the result of each distinct value."""
    return np.array([*results, missing], dtype)[found.codes]


def texts(found: Categories, results: Sequence[str | None]) -> pl.Series:
    """As `spread`, for text."""
    places = np.where(found.codes < 0, len(results), found.codes).astype(np.uint32)
    return pl.Series([*results, None], dtype=pl.String)[places]


def respelled(found: Categories, spell: Callable[[str], str | None]) -> Categories:
    places: dict[str | None, int] = {None: -1}
    codes = [places.setdefault(spell(value), len(places) - 1) for value in found.values]
    return Categories(spread(found, codes, -1, np.int32), [value for value in places if value is not None])


def shortened(text: str, limit: int = MAX_CATEGORY_CHARS) -> str:
    """A checksum of the whole keeps apart two texts that start alike."""
    return text if len(text) <= limit else f"{text[: limit - 9]}…{zlib.crc32(text.encode()):08x}"


def sole_item(text: str) -> str:
    """The value in a list of one, as a model answers a batch of one. Any other text as it is."""
    match = text[:1] == "[" and _LIST_OF_ONE.fullmatch(text)
    return next(filter(None, match.groups())) if match else text


def category_text(text: str) -> str | None:
    value = canonical(text)
    return value and shortened(value)


def categories(column: pl.Series) -> Categories:
    """The column's values in canonical spelling."""
    return respelled(distinct(column), category_text)


def only(rows: Flags, column: pl.Series) -> pl.Series:
    """The column, null outside `rows`."""
    return column.zip_with(pl.Series(rows), repeated(None, pl.Null, len(column)).cast(column.dtype))


def sample(column: pl.Series, rows: int = 20_000) -> pl.Series:
    """Values from all through the column, which may be sorted."""
    values = column.drop_nulls() if column.null_count() else column
    return values if len(values) <= rows else values[np.linspace(0, len(values) - 1, rows).astype(np.uint32)]


def decoded(text: str | None) -> object:
    """A cell's JSON value, or else its text."""
    try:
        return text and msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
