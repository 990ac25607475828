"""Plain data with numpy arrays, to MessagePack and back. Nothing here can load code."""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

T = TypeVar("T")


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"cannot pack {type(value).__name__}")


def _decode_array(_: type, value: Any) -> Any:
    dtype, shape, data = value
    return np.frombuffer(data, dtype).reshape(shape)


def _decode_writable(_: type, value: Any) -> Any:
    dtype, shape, data = value
    return np.ndarray(shape, dtype, bytearray(data))


@cache
def _decoder(kind: Any, writable: bool) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_decode_writable if writable else _decode_array)


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_numpy)


def unpack(data: bytes, kind: type[T], *, writable: bool = False) -> T:
    """Arrays come back read-only, unless they are asked for `writable`."""
    value: T = _decoder(cast(Any, kind), writable).decode(data)
    return value


def copied(value: T) -> T:
    """A struct as a restart would find it. Several times quicker than `deepcopy`."""
    return unpack(pack(value), type(value), writable=True)


def convert(plain: object, kind: type[T]) -> T:
    """Of what was unpacked as `Any`."""
    return msgspec.convert(plain, kind, dec_hook=_decode_array)
