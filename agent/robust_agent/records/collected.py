"""Reads what a `Collector` sends."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import polars as pl

from robust_agent.errors import UserError
from robust_agent.records.columns import Reject
from robust_agent.records.frames import from_records

# Reasons become Prometheus labels, so their form and number are bounded.
_Reason = Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]{1,32}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _Batch(msgspec.Struct):
    collector: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]{1,64}\Z")]
    dropped: Annotated[dict[_Reason, _Count], msgspec.Meta(max_length=16)]
    records: list[Any]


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
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"the body is not a collector's batch: {error}") from None
    frame, rejects = from_records(batch.records)
    return Collected(frame, rejects, batch.collector, batch.dropped)
