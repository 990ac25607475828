"""Reads what a `Collector` sends."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any

import msgspec
import polars as pl

from robust_agent.core.errors import LimitError, UserError
from robust_agent.records.frames import concat, from_records, typed_columns
from robust_agent.values.columns import INPUT, Reject
from robust_collectors.wire import BATCH_BYTES, Prediction

# Reasons become Prometheus labels, so their form and number are bounded.
_Reason = Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]{1,32}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

_MOST_BYTES = 2 * BATCH_BYTES
_MOST_RECORDS = _MOST_BYTES // 32
_BYTES_AT_ONCE = 1 << 20
"""Python's objects take many times their bytes, and few of them stay in the processor's cache."""
_MOST_UNIFORM_INPUTS = 1000
"""msgspec searches a struct's fields one by one if they come out of order."""
_FIELDS = [name for name in Prediction.__struct_fields__ if name != "features"]


class _Batch(msgspec.Struct):
    collector: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]{1,64}\Z")]
    dropped: Annotated[dict[_Reason, _Count], msgspec.Meta(max_length=16)]
    records: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=_MOST_RECORDS)]


@dataclass(frozen=True)
class Collected:
    frame: pl.DataFrame
    """A row for each record, in the public shape. There are none in a batch that only reports drops."""
    rejects: list[Reject]
    collector: str
    """Names one collector in one process."""
    dropped: dict[str, int]
    """All that it has dropped so far, by reason. Batches can arrive out of order: keep the highest count."""


def decode_batch(data: bytes) -> Collected:
    if len(data) > _MOST_BYTES:
        raise LimitError(f"a collector's batch may take up to {_MOST_BYTES >> 20} MB")
    frames: list[pl.DataFrame] = []
    rejects: list[Reject] = []
    try:
        batch = msgspec.msgpack.decode(data, type=_Batch)
        step = max(1, len(batch.records) * _BYTES_AT_ONCE // len(data))
        for start in range(0, len(batch.records) or 1, step):
            frame, unreadable = _frame(batch.records[start : start + step])
            frames.append(frame)
            rejects += [Reject(start + reject.row, reject.reason) for reject in unreadable]
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"the body is not a collector's batch: {error}") from None
    return Collected(concat(frames).rechunk(), rejects, batch.collector, batch.dropped)


def _frame(raws: list[msgspec.Raw]) -> tuple[pl.DataFrame, list[Reject]]:
    uniform = _uniform_frame(raws)
    return from_records(list(map(msgspec.msgpack.decode, raws))) if uniform is None else (uniform, [])


def _uniform_frame(raws: list[msgspec.Raw]) -> pl.DataFrame | None:
    """What `from_records` would give, in half the time. None unless the first record names every input."""
    first = msgspec.msgpack.decode(raws[0]) if raws else None
    if not isinstance(first, dict) or not isinstance(features := first.get("features"), dict):
        return None
    # Or else cells could far outnumber bytes.
    if len(features) > min(_MOST_UNIFORM_INPUTS, _BYTES_AT_ONCE / len(raws)):
        return None
    try:
        decoder = _decoder(tuple(features))
        records = list(map(decoder.decode, raws))
    except (msgspec.ValidationError, ValueError, TypeError):  # another shape, or an odd name
        return None
    inputs, *fields = _by_field(records)
    cells = {
        name: values
        for name, values in zip(_FIELDS, fields, strict=True)
        if name in first or values.count(None) < len(raws)
    }
    cells |= {INPUT + name: values for name, values in zip(features, _by_field(inputs), strict=True)}
    reasons: dict[int, str] = {}
    columns = typed_columns(cells, reasons)
    return pl.DataFrame(columns) if columns and not reasons else None


def _by_field(structs: list[Any]) -> list[list[Any]]:
    width = len(structs[0].__struct_fields__)
    cells = list(chain.from_iterable(map(msgspec.structs.astuple, structs)))
    return [cells[place::width] for place in range(width)]


@lru_cache(maxsize=64)
def _decoder(names: tuple[str, ...]) -> msgspec.msgpack.Decoder[Any]:
    slots = {f"input_{place}": name for place, name in enumerate(names)}
    strict: dict[str, Any] = {"forbid_unknown_fields": True, "gc": False}
    inputs = msgspec.defstruct("Inputs", [(slot, Any, None) for slot in slots], rename=slots, **strict)
    fields: list[Any] = [("features", inputs), *((name, Any, None) for name in _FIELDS)]
    return msgspec.msgpack.Decoder(msgspec.defstruct("Record", fields, **strict))
