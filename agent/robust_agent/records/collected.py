"""Reads what a `Collector` sends."""

from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import polars as pl

from robust_agent.errors import UserError
from robust_agent.records.columns import INPUT, Reject
from robust_agent.records.frames import from_records, typed_columns
from robust_collectors.wire import Prediction

# Reasons become Prometheus labels, so their form and number are bounded.
_Reason = Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]{1,32}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

_MOST_RECORDS = 1_000_000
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
    try:
        batch = msgspec.msgpack.decode(data, type=_Batch)
        uniform = _uniform_frame(batch.records, len(data))
        if uniform is not None:
            return Collected(uniform, [], batch.collector, batch.dropped)
        records = list(map(msgspec.msgpack.decode, batch.records))
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"the body is not a collector's batch: {error}") from None
    frame, rejects = from_records(records)
    return Collected(frame, rejects, batch.collector, batch.dropped)


def _uniform_frame(raws: list[msgspec.Raw], size: int) -> pl.DataFrame | None:
    """What `from_records` would give, in half the time. None unless the first record names every input."""
    first = msgspec.msgpack.decode(raws[0]) if raws else None
    if not isinstance(first, dict) or not isinstance(features := first.get("features"), dict):
        return None
    if len(features) > min(_MOST_UNIFORM_INPUTS, size / len(raws)):  # else cells could far outnumber bytes
        return None
    try:
        decoder, slots = _decoder(tuple(features))
        records = list(map(decoder.decode, raws))
    except (msgspec.ValidationError, ValueError, TypeError):  # another shape, or an odd name
        return None
    inputs = [record.features for record in records]
    cells = {name: list(map(attrgetter(name), records)) for name in _FIELDS}
    cells = {
        name: values for name, values in cells.items() if name in first or values.count(None) < len(raws)
    }
    cells |= {INPUT + name: list(map(attrgetter(slot), inputs)) for slot, name in slots.items()}
    reasons: dict[int, str] = {}
    columns = typed_columns(cells, reasons)
    return pl.DataFrame(columns) if columns and not reasons else None


@lru_cache(maxsize=64)
def _decoder(names: tuple[str, ...]) -> tuple[msgspec.msgpack.Decoder[Any], dict[str, str]]:
    slots = {f"input_{place}": name for place, name in enumerate(names)}
    strict: dict[str, Any] = {"forbid_unknown_fields": True, "gc": False}
    inputs = msgspec.defstruct("Inputs", [(slot, Any, None) for slot in slots], rename=slots, **strict)
    fields: list[Any] = [("features", inputs), *((name, Any, None) for name in _FIELDS)]
    return msgspec.msgpack.Decoder(msgspec.defstruct("Record", fields, **strict)), slots
