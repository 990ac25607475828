"""Storing the bodies of HTTP requests, many in one commit."""

import hashlib
import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.pipeline.intake.delivery import Delivery, Receipt, Tally
from robust_agent.pipeline.intake.load import chunk_delivery
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.readers.files.bodies import JSON, check_rejected, few_json_records, read_body
from robust_agent.readers.files.date_order import with_settled_dates
from robust_agent.records.collected import decode_batch
from robust_agent.records.frames import from_records
from robust_agent.records.layout import free_texts
from robust_agent.store import gate, rejects
from robust_agent.store.database import Session
from robust_agent.store.rejects import Defaults
from robust_collectors import wire
from robust_collectors.wire import Kind

JSON_LINES = (
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
    "application/json-lines",
)
FILE_TYPES = (
    "text/csv",
    "application/csv",
    "text/tab-separated-values",
    "application/vnd.apache.parquet",
    "application/x-parquet",
    "application/parquet",
    "application/octet-stream",
)
CONTENT_TYPES = (JSON, *JSON_LINES, *FILE_TYPES, wire.CONTENT_TYPE)
_SOURCE = "HTTP"


@dataclass
class Body:
    """One request's records: as `records` if they are JSON, or else as deliveries."""

    records: list[object] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    collector: str = ""
    dropped: dict[str, int] = field(default_factory=dict)
    later: Iterable[Delivery] = ()
    """The rest of a large body. It is read inside the transaction, a part at a time."""


def decode(kind: Kind, data: bytes, content_type: str, model: Model) -> Body:
    if content_type == wire.CONTENT_TYPE:
        collected = decode_batch(data)
        delivery = Delivery(kind, collected.frame, "collector", _fresh_ids(), unreadable=collected.rejects)
        return Body([], [delivery] if collected.frame.height else [], collected.collector, collected.dropped)
    chunks = with_settled_dates(lambda: read_body(data, content_type, free_texts(model)), model)
    if content_type in FILE_TYPES:
        digest = hashlib.sha256(data).hexdigest()
        return _in_turn(chunk_delivery(kind, chunk, _SOURCE, digest, Defaults()) for chunk in chunks)
    if (records := few_json_records(data, lines=content_type != JSON)) is not None:
        return Body(records)
    return _in_turn(Delivery.of(kind, chunk, _SOURCE, _fresh_ids(), None) for chunk in chunks)


def _in_turn(deliveries: Iterator[Delivery]) -> Body:
    first, second = next(deliveries), next(deliveries, None)
    return Body(deliveries=[first], later=itertools.chain([second], deliveries) if second else ())


def records_delivery(kind: Kind, records: Sequence[object], source: str) -> Delivery:
    frame, unreadable = from_records(records)
    return Delivery(kind, frame, source, _fresh_ids(), unreadable=unreadable, originals=records)


def _fresh_ids() -> Defaults:
    """For records without an id. Time-ordered ids keep the index's inserts at its end."""
    return Defaults(id_prefix=f"{times.now():014x}{secrets.token_hex(4)}")


def store(kind: Kind, session: Session, name: str, model: Model, bodies: Sequence[Body]) -> list[Receipt]:
    """Commit the bodies together. Their JSON records become one frame, which costs little more than one."""
    clock, model = times.now(), with_named_inputs(session, name, model)
    records = [record for body in bodies for record in body.records]
    pooled = [records_delivery(kind, records, _SOURCE)] if records else []
    deliveries = [*pooled, *(delivery for body in bodies for delivery in body.deliveries)]
    intake = Intake(name, model, deliveries, clock) if deliveries else None
    check_rejected(intake.rejects if intake else [])
    starts = itertools.accumulate((len(body.records) for body in bodies), initial=0)
    with committing(session, name, bodies, clock):
        tallies = iter(intake.write(session, "live") if intake else [])
        pool = next(tallies) if pooled else Tally(0)
        receipts = []
        for body, start in zip(bodies, starts, strict=False):
            receipts.append(receipt := pool.part(start, start + len(body.records)).receipt())
            for _ in body.deliveries:
                receipt.add(next(tallies).receipt())
            for delivery in body.later:
                receipt.add(Intake(name, model, [delivery], clock).write(session, "live")[0].receipt())
    return receipts


@contextmanager
def committing(session: Session, name: str, bodies: Sequence[Body], clock: int) -> Iterator[None]:
    with session.transaction():
        # Keys are sorted only within a part, so beside another writer a body in parts could deadlock.
        if any(body.later for body in bodies):
            gate.hold_alone(session, name)
        yield
        for body in sorted(bodies, key=lambda body: body.collector):
            rejects.note_drops(session, name, body.collector, body.dropped, clock)
