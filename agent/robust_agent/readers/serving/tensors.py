"""Tensors of the Open Inference Protocol, as JSON or as raw bytes after it."""

import math
import struct
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from robust_agent.core.errors import LimitError, UserError

MAX_VALUES = 10_000_000
_WIDEST_IN_DECIMALS = 256
"""A wider row is a picture or an embedding, which is kept as float32 in any case."""

_NUMPY_TYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{sign}INT{8 * size}": f"<{code}{size}"
    for sign, code in [("", "i"), ("U", "u")]
    for size in (1, 2, 4, 8)
}
_Size = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


@dataclass(frozen=True)
class Tensor:
    name: str
    """Empty if the payload gives none."""
    rows: list[Any]
    """For each row, one value or a flat list of them."""

    @property
    def width(self) -> int:
        return max((len(cells_of(row)) for row in self.rows), default=0)

    @property
    def cells(self) -> list[Any]:
        return [cell for row in self.rows for cell in cells_of(row)]


class _Parameters(msgspec.Struct):
    binary_data_size: _Size | None = None


class _Sent(msgspec.Struct):
    name: str
    shape: Annotated[list[_Size], msgspec.Meta(max_length=32)]
    datatype: str
    data: Any = None
    parameters: _Parameters | None = None


def are_tensors(value: object) -> bool:
    """Other protocols use the keys `inputs` and `outputs` too."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and {"name", "shape", "datatype"} <= first.keys()


def read_tensors(listed: object, raw: bytes) -> list[Tensor]:
    try:
        sent = msgspec.convert(listed, list[_Sent])
    except msgspec.ValidationError as error:
        raise UserError(f"a tensor is malformed: {error}") from None
    check_values(sum(math.prod(max(size, 1) for size in tensor.shape) for tensor in sent))
    tensors, start = [], 0
    for tensor in sent:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None or tensor.data:
            values = _from_json(tensor)
        else:
            values, start = _from_bytes(tensor, raw[start : start + size]), start + size
        if len(values) != math.prod(tensor.shape):
            raise UserError(f"tensor {tensor.name!r} has shape {tensor.shape} but {len(values)} values")
        if tensor.datatype in ("FP16", "FP32") and math.prod(tensor.shape[1:]) <= _WIDEST_IN_DECIMALS:
            values = _as_decimals(values, _NUMPY_TYPES[tensor.datatype])
        tensors.append(Tensor(tensor.name, split_rows(values, tensor.shape[0] if tensor.shape else 1)))
    return tensors


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        raise LimitError(f"one call holds over {MAX_VALUES:,} values")


def split_rows(values: list[Any], rows: int) -> list[Any]:
    width = len(values) // max(rows, 1)
    return values if width <= 1 else [values[start : start + width] for start in range(0, len(values), width)]


def cells_of(row: Any) -> list[Any]:
    return row if isinstance(row, list) else [row]


def flatten(value: Any) -> list[Any]:
    """Nested lists in row-major order."""
    cells = cells_of(value)
    while list in set(map(type, cells)):
        cells = [cell for part in cells for cell in cells_of(part)]
    return cells


def _from_json(tensor: _Sent) -> list[Any]:
    values = [] if tensor.data is None else flatten(tensor.data)
    if not tensor.datatype.startswith(("FP", "BF")):
        return values
    # Some servers write a probability of 1.0 as 1, which must not pass for a class.
    return [float(value) if type(value) is int and abs(value) <= 1 else value for value in values]


def _as_decimals(values: list[Any], kind: str) -> list[Any]:
    """0.1 is 0.10000000149 once it has been a float32, and would not equal the reference's 0.1."""
    places = [place for place, value in enumerate(values) if type(value) is float and value % 1 > 0]
    given = np.array([values[place] for place in places])
    with np.errstate(over="ignore"):
        narrow = given.astype(kind)
    widened = np.flatnonzero(narrow == given)
    for index, text in zip(widened.tolist(), narrow[widened].astype(str).tolist(), strict=True):
        values[places[index]] = float(text)
    return values


def _from_bytes(tensor: _Sent, data: bytes) -> list[Any]:
    if tensor.datatype != "BYTES" and tensor.datatype not in _NUMPY_TYPES:
        raise UserError(f"tensor {tensor.name!r} has the unknown datatype {tensor.datatype[:20]!r}")
    try:
        if tensor.datatype == "BYTES":
            return _strings(data)
        return list(np.frombuffer(data, _NUMPY_TYPES[tensor.datatype]).tolist())
    except (ValueError, struct.error):
        raise UserError(f"the bytes of tensor {tensor.name!r} are cut short") from None


def _strings(data: bytes) -> list[str]:
    strings: list[str] = []
    start = 0
    while start < len(data) and len(strings) <= MAX_VALUES:
        (length,) = struct.unpack_from("<I", data, start)
        (raw,) = struct.unpack_from(f"{length}s", data, start + 4)
        strings.append(raw.decode(errors="replace"))
        start += 4 + length
    return strings
