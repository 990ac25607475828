"""Turns whatever a model works with into plain data, without importing the library that it came from."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec

from robust_collectors.wire import RECORD_BYTES

MOST_VALUES = 25_000
"""In one array. A larger one is an image or the like, and converting it would hold up the request."""
_SIMPLE = frozenset((str, int, float, bool, type(None)))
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
    for base, convert in ((float, float), (int, int), (str, str.__str__), (Mapping, dict)):
        if issubclass(kind, base):
            return convert
    if hasattr(kind, "isoformat"):
        return lambda moment: moment.isoformat()
    if kind.__module__ == "numpy" and not hasattr(kind, "__len__"):
        scalars: dict[str, Callable[[Any], Any]] = {"f": float, "i": int, "u": int, "b": bool}
        return scalars.get(value.dtype.kind, to_list)
    if hasattr(kind, "shape") or hasattr(kind, "tolist") or hasattr(kind, "to_pylist"):
        return _from_array
    if hasattr(kind, "model_dump"):
        return lambda model: model.model_dump()
    if kind.__name__ in ("deque", "range", "dict_values"):
        return lambda values: list(islice(values, MOST_VALUES + 1))
    return _placeholder


def _placeholder(value: Any) -> str:
    """Not the repr, which can be slow and can hold anything. The sidecar counts it as the wrong type."""
    return f"<{type(value).__name__}>"


def _from_array(array: Any) -> Any:
    """A model answers one request with shape (1,) or (1, n). That is a value, or one list."""
    if math.prod(getattr(array, "shape", ())) > MOST_VALUES:
        return _placeholder(array)
    values = to_list(array)
    while isinstance(values, (list, tuple)) and len(values) == 1:
        values = values[0]
    return values


def to_list(array: Any) -> Any:
    """The values of an array, a series or a tensor, or the rows of a frame."""
    if type(array).__module__ == "numpy":
        # numpy gives a time in nanoseconds as a bare number
        return (array.astype("datetime64[us]") if array.dtype.kind == "M" else array).tolist()
    if hasattr(type(array), "iloc") and array.ndim == 2:  # as objects, or ints beside floats would be rounded
        return array.to_numpy(dtype=object).tolist()
    if hasattr(type(array), "columns"):
        return list(zip(*map(to_list, (array[name] for name in column_names(array))), strict=True))
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(array, method):
            return getattr(array, method)()
    for method in ("numpy", "toarray"):
        if hasattr(array, method):
            return getattr(array, method)().tolist()
    return list(array)


def column_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names" if hasattr(type(frame), "column_names") else "columns"))


def named(values: Any, names: Sequence[Any] | None = None) -> Any:
    """One row as a dict, if it has names or is given them. Otherwise as a list."""
    if values is None or isinstance(values, dict):
        return values
    if type(values).__name__ != "ndarray" and (own := _own_names(values)) is not None:
        return own
    if type(values) not in _SIMPLE and not isinstance(values, (list, tuple)):
        given, values = values, plain(values)
        if type(values) is str and values == _placeholder(given):
            raise ValueError(f"{values} is of an unknown type, or has over {MOST_VALUES:,} values")
    if isinstance(values, dict):
        return values
    values = list(values) if isinstance(values, (list, tuple)) else [values]
    if len(values) == 1 and isinstance(values[0], (list, tuple, dict)):
        return named(values[0], names)
    if names is None:
        return values
    if len(names) != len(values):
        raise ValueError(f"there are {len(names)} names for {len(values)} values")
    return dict(zip(names, values, strict=True))


def _own_names(row: Any) -> Any:
    """The row as a dict, if it names its values."""
    if hasattr(type(row), "columns"):
        if len(row) != 1:
            raise ValueError(f"a frame of {len(row)} rows is a batch, for `predictions`")
        names, values = column_names(row), to_list(row)[0]
    elif hasattr(type(row), "iloc"):
        names, values = row.index.tolist(), row.tolist()
    elif hasattr(row, "_fields"):
        names, values = row._fields, row
    elif hasattr(row, "__dataclass_fields__") or hasattr(row, "__struct_fields__"):
        return as_sent(row)
    else:
        return None
    return None if are_places(names) else dict(zip(names, values, strict=True))


def are_places(names: Sequence[Any]) -> bool:
    """pandas numbers the columns of a frame that has no names."""
    return list(names) == list(range(len(names)))


def snapshot(value: Any) -> Any:
    """A copy, for inputs that are logged only after a model has had the chance to change them."""
    try:
        if type(value) is dict:
            return {name: item if type(item) in _SIMPLE else snapshot(item) for name, item in value.items()}
        if type(value) is list:
            return [item if type(item) in _SIMPLE else snapshot(item) for item in value]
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
    fields = record if isinstance(record, dict) else msgspec.structs.asdict(record)
    return {
        name: {_text(str(key)): _encodable(item) for key, item in value.items()}
        if isinstance(value, dict)
        else _encodable(value)
        for name, value in fields.items()
        if value is not None
    }


def _encodable(value: Any) -> Any:
    if isinstance(value, int) and 64 <= value.bit_length() < 4096:
        return str(value)
    try:
        encoded = encode(_text(value) if isinstance(value, str) else value)
    except Exception:
        return _placeholder(value)
    return msgspec.Raw(encoded) if len(encoded) <= RECORD_BYTES // 4 else _placeholder(value)


def as_sent(value: Any) -> Any:
    """The plain data that the sidecar would see."""
    return value if type(value) in _SIMPLE else msgspec.msgpack.decode(encode(_encodable(value)))


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()


def key_text(value: Any) -> str:
    """17, 17.0, "17" and numpy's 17 are one id, one unit or one category."""
    value = as_sent(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value.decode(errors="replace") if type(value) is bytes else str(value)
