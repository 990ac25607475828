"""Turns whatever a model works with into plain data, without importing the library that it came from."""

import copy
import math
from collections import UserString
from collections.abc import Callable, Sequence, Set, ValuesView
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from robust_collectors.notices import Unreadable
from robust_collectors.objects import SIMPLE, are_places, column_names, fields
from robust_collectors.wire import MOST_VALUES, RECORD_BYTES

_PRINTED = {
    "PurePath",
    "_BaseAddress",
    "_BaseNetwork",
    "Period",
    "Interval",
    "_BaseUrl",
    "Url",
    "ObjectId",
    "UUID",
}
"""Classes whose text is what a CSV file would hold."""
_converters: dict[type, Callable[[Any], Any]] = {}


def plain(value: Any) -> Any:
    """One step towards plain data: the parts of the result may need another."""
    try:
        convert = _converters[type(value)]
    except KeyError:
        if len(_converters) > 1000:  # classes made on the fly would otherwise be kept for ever
            _converters.clear()
        convert = _converters[type(value)] = _converter(value)
    return convert(value)


encode = msgspec.msgpack.Encoder(enc_hook=plain).encode


def _converter(value: Any) -> Callable[[Any], Any]:
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return lambda _: None
    for base, convert in _BASES:
        if issubclass(kind, base):
            return convert
    if hasattr(kind, "isoformat"):
        return lambda moment: moment.isoformat()
    if kind.__module__ == "numpy" and not hasattr(kind, "__len__"):
        scalars: dict[str, Callable[[Any], Any]] = {"f": float, "i": int, "u": int, "b": bool}
        return scalars.get(value.dtype.kind, to_list)
    if hasattr(kind, "as_py"):
        return lambda scalar: scalar.as_py()
    if hasattr(kind, "shape") or hasattr(kind, "tolist") or hasattr(kind, "to_pylist"):
        return _from_array
    if any(base.__name__ in _PRINTED for base in kind.__mro__):
        return str
    return float if hasattr(kind, "as_integer_ratio") else _from_object


_BASES: list[tuple[type, Callable[[Any], Any]]] = [
    (float, float),
    (int, int),
    (str, str.__str__),
    (UserString, str),
    (bytes, bytes),
    (Decimal, Decimal),
    # pandas' own spellings differ from those of the plain types, which is one value sent in two ways.
    (datetime, lambda moment: datetime.combine(moment.date(), moment.timetz())),
    (timedelta, lambda span: timedelta(span.days, span.seconds, span.microseconds)),
]


def _from_object(value: Any) -> Any:
    if (own := fields(value)) is not None:
        return own
    if hasattr(type(value), "model_dump"):  # a root model
        return value.root
    if isinstance(value, (Sequence, Set, ValuesView)):
        return list(islice(value, MOST_VALUES + 1))
    return placeholder(value)


def placeholder(value: Any) -> str:
    """Not the repr, which can be slow and can hold anything. The sidecar counts it as the wrong type."""
    return f"<{type(value).__name__}>"


def _from_array(array: Any) -> Any:
    """A model answers one request with shape (1,) or (1, n). That is a value, or one list."""
    if math.prod(getattr(array, "shape", ())) > MOST_VALUES:
        return placeholder(array)
    values = to_list(array)
    while type(values) in (list, tuple) and len(values) == 1:
        values = values[0]
    return values


def to_list(array: Any) -> Any:
    """The values of an array, a series or a tensor, or the rows of a frame."""
    is_numpy = type(array).__module__.startswith("numpy")
    if is_numpy and array.dtype.kind not in "MmV":
        return array.tolist()
    if hasattr(type(array), "iloc") and array.ndim == 2:  # as objects, or ints beside floats would be rounded
        return array.to_numpy(dtype=object).tolist()
    if names := column_names(array):
        table = array.reshape(-1) if is_numpy else array
        return list(zip(*(_column(table, name) for name in names), strict=True))
    if is_numpy:
        kind = array.dtype.kind  # numpy gives nanoseconds, and months, as bare numbers
        is_time = kind == "m" or (kind == "M" and not array.dtype.name.endswith("[D]"))
        return (array.astype(f"{kind}8[us]") if is_time else array).tolist()
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(array, method):
            return getattr(array, method)()
    for method in ("numpy", "toarray"):
        if hasattr(array, method):
            return getattr(array, method)().tolist()
    return list(array)


def _column(table: Any, name: Any) -> Any:
    """A structure within a structured array keeps its names."""
    column = table[name]
    names = column_names(column)
    return [dict(zip(names, row, strict=True)) for row in to_list(column)] if names else to_list(column)


def named(values: Any, names: Sequence[Any] | None = None) -> Any:
    """One row as a dict, if it has names or is given them. Otherwise as a list."""
    if values is None or isinstance(values, dict):
        return values
    if (own := _own_names(values)) is not None:
        return own
    if type(values) not in SIMPLE and not isinstance(values, (list, tuple)):
        given, values = values, plain(values)
        if type(values) is str and values == placeholder(given):
            raise Unreadable(f"{values} is of an unknown type, or has over {MOST_VALUES:,} values")
    if isinstance(values, dict):
        return values
    values = list(values) if isinstance(values, (list, tuple)) else [values]
    if len(values) == 1 and (isinstance(values[0], (list, tuple, dict)) or _is_object(values[0])):
        return named(values[0], names)
    if names is None:
        return values
    if len(names) != len(values):
        raise Unreadable(f"there are {len(names)} names for {len(values)} values")
    return dict(zip(names, values, strict=True))


def _own_names(row: Any) -> Any:
    """The row as a dict, if it names its values."""
    if type(row) in (list, tuple) or (type(row).__name__ == "ndarray" and not row.dtype.names):
        return None
    if not (names := column_names(row)):
        return fields(row)
    if (count := row.shape[0] if row.shape else 1) != 1:
        raise Unreadable(f"a frame of {count} rows is a batch, for `predictions`")
    return None if are_places(names) else dict(zip(names, to_list(row)[0], strict=True))


def _is_object(value: Any) -> bool:
    return type(value) not in SIMPLE and not hasattr(value, "shape") and fields(value) is not None


def snapshot(value: Any) -> Any:
    """A copy, for inputs that are logged only after a model has had the chance to change them."""
    try:
        if type(value) is dict:
            return {name: item if type(item) in SIMPLE else snapshot(item) for name, item in value.items()}
        if type(value) is list:
            return [item if type(item) in SIMPLE else snapshot(item) for item in value]
        for method in ("model_copy", "clone", "copy"):
            if hasattr(type(value), method):
                return getattr(value, method)()
        return copy.copy(value)
    except Exception:  # the value as it is may still be logged
        return value


def instant(moment: Any) -> Any:
    """Epoch seconds, unless it has no zone: then text, to be read in the model's time zone."""
    if isinstance(moment, datetime) and moment.tzinfo:
        return moment.timestamp()
    return moment


def salvage(record: Any) -> dict[str, Any]:
    """A copy that can be encoded. An odd input is a finding about production, so the row is kept."""
    entries = record if isinstance(record, dict) else msgspec.structs.asdict(record)
    return {name: _salvaged(value, ()) for name, value in entries.items() if value is not None}


def _salvaged(value: Any, around: tuple[int, ...]) -> Any:
    """A nested input's fields are inputs too, so an odd one spares the others."""
    whole = _encodable(value) if around or not isinstance(value, dict) else None
    if (
        isinstance(whole, msgspec.Raw)
        or not isinstance(value, dict)
        or id(value) in around
        or len(around) > 3
    ):
        return whole
    parts = {_text(str(key)): _salvaged(item, (*around, id(value))) for key, item in value.items()}
    return _encodable(parts) if around else parts


def _encodable(value: Any) -> Any:
    if isinstance(value, int) and 64 <= value.bit_length() < 4096:
        return str(value)
    try:
        encoded = encode(_text(value) if isinstance(value, str) else value)
    except Exception:
        return placeholder(value)
    return msgspec.Raw(encoded) if len(encoded) <= RECORD_BYTES // 4 else placeholder(value)


def as_sent(value: Any) -> Any:
    """The plain data that the sidecar would see."""
    return value if type(value) in SIMPLE else msgspec.msgpack.decode(encode(_encodable(value)))


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()


def key_text(value: Any) -> str:
    """17, 17.0, "17" and numpy's 17 are one id, one unit or one category."""
    value = as_sent(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value.decode(errors="replace") if type(value) is bytes else str(value)
