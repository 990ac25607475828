"""What a collector sends: a `Batch` in MessagePack, posted to /v1/models/{model}/{kind}."""

from typing import Any, Literal, NamedTuple

import msgspec

CONTENT_TYPE = "application/vnd.robust-agent.batch+msgpack"

Kind = Literal["predictions", "outcomes", "measurements"]
KINDS: tuple[Kind, ...] = ("predictions", "outcomes", "measurements")

RECORD_BYTES = 1 << 20
BATCH_BYTES = 4 << 20
"""A batch is closed once it passes this size."""
MOST_VALUES = 25_000
"""In one array. A larger one is an image or the like, and converting it would hold up the request."""


class Prediction(msgspec.Struct, omit_defaults=True, gc=False):
    """The public record shape. Values travel as they were given: the sidecar judges them."""

    id: Any
    timestamp: Any
    features: Any = None
    prediction: Any = None
    score: Any = None
    scores: Any = None
    version: Any = None
    unit: Any = None
    latency: Any = None
    error: Any = None
    shadow: Any = None
    outcome: Any = None
    outcome_id: Any = None
    censored: Any = None
    sample_weight: Any = None


class Batch(msgspec.Struct):
    collector: str
    """Names one collector in one process."""
    dropped: dict[str, int]
    """All that it has dropped so far, by reason. Batches can arrive out of order: keep the highest count."""
    records: list[msgspec.Raw]


class EncodedBatch(NamedTuple):
    """An encoded `Batch`."""

    kind: Kind
    body: bytes
    records: int


def pack(kind: Kind, batch: Batch) -> EncodedBatch:
    return EncodedBatch(kind, msgspec.msgpack.encode(batch), len(batch.records))
