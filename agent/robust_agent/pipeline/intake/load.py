"""Loading files and frames, a chunk at a time."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.core.prefetch import one_ahead
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.pipeline.intake.delivery import Delivery, Receipt, Rejected
from robust_agent.readers.files.reader import Chunk, Source
from robust_agent.readers.files.translated import chunks_of, holds_outcomes
from robust_agent.records.frames import frame_digest
from robust_agent.records.names import numbered_ids
from robust_agent.records.remarks import remarks
from robust_agent.store import predictions, rejects
from robust_agent.store.database import Session
from robust_agent.store.rejects import Defaults
from robust_agent.values.columns import STILL_COUNTS, byte_size
from robust_collectors.wire import Kind

_PROBLEMS_SHOWN = 10
_IDS_TRIED = 1_000
_FRAME_CHUNK_BYTES = 24 << 20
# With this many unreadable rows and not one good, the fault is the command's or the configuration's.
_HOPELESS_ROWS = 20


@dataclass
class Loaded:
    accepted: int = 0
    duplicates: int = 0
    rejected: int = 0
    problems: list[str] = field(default_factory=list)
    """The place and reason of the first few rejected rows."""
    notes: list[str] = field(default_factory=list)
    """How the rows were read, and what the configuration names in vain."""
    said: set[str] = field(default_factory=set, repr=False)

    def add(self, source: str, receipt: Receipt) -> None:
        self.accepted += receipt.accepted
        self.duplicates += receipt.duplicates
        for reject in receipt.rejected:
            self.add_problem(source, reject)

    def add_problem(self, source: str, reject: Rejected) -> None:
        self.rejected += 1
        if len(self.problems) < _PROBLEMS_SHOWN:
            place = f", row {reject.row}" if reject.line is None else f":{reject.line}"
            self.problems.append(f"{source}{place}: {reject.reason}")


def loading_lock(model: str) -> str:
    """Held while files go in. The detectors wait for it, as the rest of a file may hold earlier rows."""
    return f"load {model}"


def id_prefix(digest: str) -> str:
    return digest[:12]


def chunk_delivery(kind: Kind, chunk: Chunk, source: str, digest: str, defaults: Defaults) -> Delivery:
    defaults = msgspec.structs.replace(defaults, id_prefix=id_prefix(digest))
    return Delivery.of(kind, chunk, source, defaults, digest)


def from_sources(
    kind: Kind,
    found: Sequence[Source],
    model: Model,
    defaults: Defaults,
    on_progress: Callable[[float], None],
) -> list[Iterator[Delivery]]:
    """`on_progress` gets the share of all their bytes that is done."""
    *before, total = accumulate((source.size for source in found), initial=0)

    def deliveries(source: Source, done: int) -> Iterator[Delivery]:
        digest = source.digest()
        its_kind = "outcomes" if holds_outcomes(source) else kind
        for chunk in chunks_of(source, model):
            yield chunk_delivery(its_kind, chunk, source.name, digest, defaults)
            on_progress((done + chunk.progress * source.size) / max(1, total))

    return list(map(deliveries, found, before))


def from_frame(kind: Kind, frame: pl.DataFrame, defaults: Defaults) -> Iterator[Delivery]:
    if not frame.height:
        return
    digest = frame_digest(frame)
    earlier = hashlib.sha256(frame.hash_rows(seed=0).to_numpy().tobytes()).hexdigest()
    step = max(1, min(131_072, frame.height * _FRAME_CHUNK_BYTES // max(1, byte_size(frame))))
    for first_row in range(0, frame.height, step):
        its_defaults = msgspec.structs.replace(defaults, id_prefix=id_prefix(digest), first_row=first_row)
        yield Delivery(
            kind, frame.slice(first_row, step), "data frame", its_defaults, digest, earlier_digest=earlier
        )


def load(session: Session, name: str, model: Model, deliveries: Iterable[Delivery], loaded: Loaded) -> None:
    """One file or frame. Each chunk is a commit; after an interruption, load it again."""
    started, deliveries = times.now(), _under_earlier_ids(session, name, iter(deliveries))
    # Undated outcomes share one moment, so that the loss detector reads them in their predictions' order.
    intakes = (
        Intake(name, model, [delivery], started if delivery.kind == "outcomes" else times.now())
        for delivery in deliveries
    )
    for number, intake in enumerate(one_ahead(intakes)):
        (delivery,) = intake.deliveries
        with session.transaction():
            if number == 0:
                _refuse_if_hopeless(intake)
                # What an earlier load set aside is read again now, perhaps under a mended configuration.
                rejects.release_source(session, name, delivery.source_digest or "")
            (tally,) = intake.write(session, "file")
        loaded.add(delivery.source, tally.receipt())
        if number == 0 and delivery.kind == "predictions":
            notes = [note for note in remarks(delivery.frame, model) if note not in loaded.said]
            loaded.said.update(notes)
            loaded.notes += [f"{delivery.source}: {note}" for note in notes]


def _under_earlier_ids(session: Session, name: str, deliveries: Iterator[Delivery]) -> Iterable[Delivery]:
    """Databases hold frames whose ids came from polars' own hash. Such a frame keeps them."""
    if (first := next(deliveries, None)) is None:
        return ()
    every = chain([first], deliveries)
    if not (digest := first.earlier_digest):
        return every
    ids = numbered_ids(id_prefix(digest), 0, min(first.frame.height, _IDS_TRIED))
    with session.transaction():
        rejects.release_source(session, name, digest)
        stored = predictions.stored(session, name, ids)
    if stored.is_empty():
        return every
    return (
        replace(its, defaults=msgspec.structs.replace(its.defaults, id_prefix=id_prefix(digest)))
        for its in every
    )


def _refuse_if_hopeless(intake: Intake) -> None:
    no_column = intake.rejects and all(
        reject.reason.startswith("there is no column") for reject in intake.rejects
    )
    (delivery,) = intake.deliveries
    unread = intake.rejects if intake.rows.is_empty() else []
    # A few new classes may fill a file of outcomes. So many values come from the wrong column.
    all_stray = delivery.kind == "outcomes" and len(intake.strays) == intake.rows.height
    if all_stray and intake.rows["outcome"].n_unique() >= _HOPELESS_ROWS:
        unread = intake.strays
    if unread and (no_column or len(unread) >= _HOPELESS_ROWS):
        hint = " If these are outcomes, add --outcomes." if _looks_like_outcomes(delivery) else ""
        raise UserError(
            f"{delivery.source}: none of its first {len(unread):,} rows can be read, so nothing "
            f"of it was stored. The first: {unread[0].reason.removesuffix(STILL_COUNTS)}.{hint}"
        )


def _looks_like_outcomes(delivery: Delivery) -> bool:
    return delivery.kind == "predictions" and delivery.frame.width <= 3
