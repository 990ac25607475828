"""Audits: the plan of each draw, its reviewers' answers and its report."""

from collections.abc import Collection
from typing import TypeVar

import sqlalchemy as sa

from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import BEGINNING, END
from robust_agent.store import batches
from robust_agent.store.database import Session
from robust_agent.store.schema import KEY, metadata, required, serial_id

audits = sa.Table(
    "audits",
    metadata,
    serial_id(),
    required("model", KEY),
    required("since", sa.BigInteger),
    required("until", sa.BigInteger),
    required("plan", sa.LargeBinary),
    required("review", sa.LargeBinary),
    sa.Column("report", sa.LargeBinary),
)
_DRAWS = sa.select(*audits.c["id", "model", "since", "until", "plan", "review"]).order_by(audits.c.id)
StoredAudit = tuple[int, str, int, int, bytes, bytes]
T = TypeVar("T")


def mark_arrivals(session: Session, model: str, clock: int) -> tuple[int, list[int]]:
    """A batch number that every later row's exceeds, and the earlier batches that are not folded yet."""
    unfolded = list(session.execute(batches.waiting(model)).scalars())
    batch = batches.open_batch(session, model, "file", clock, 0)
    batches.close_batches(session, [batch])
    return batch, unfolded


def add(session: Session, model: str, since: int, until: int, plan: object, review: object) -> int:
    row = {"model": model, "since": since, "until": until, "plan": pack(plan), "review": pack(review)}
    return int(session.execute(sa.insert(audits), [row]).inserted_primary_key[0])


def save(session: Session, number: int, plan: object, review: object, report: object) -> None:
    changes = {"plan": pack(plan), "review": pack(review), "report": pack(report)}
    session.execute(sa.update(audits).filter_by(id=number).values(changes))


def save_review(session: Session, number: int, review: object, *, outdates: bool) -> None:
    """An audit whose report is outdated has none until the next `save`."""
    changes = {"review": pack(review)} | ({"report": None} if outdates else {})
    session.execute(sa.update(audits).filter_by(id=number).values(changes))


def unreported(session: Session, model: str, since: int = BEGINNING, until: int = END) -> list[StoredAudit]:
    return list(session.execute(_DRAWS.where(_overlap(model, since, until), audits.c.report.is_(None))))


def numbered(session: Session, numbers: Collection[int]) -> list[StoredAudit]:
    return list(session.execute(_DRAWS.where(audits.c.id.in_(numbers))))


def overlapping(session: Session, model: str, since: int, until: int) -> list[StoredAudit]:
    """Earliest drawn first."""
    return list(session.execute(_DRAWS.where(_overlap(model, since, until))))


def reports(session: Session, model: str, since: int, until: int, kind: type[T]) -> list[T]:
    query = sa.select(audits.c.report).where(_overlap(model, since, until)).order_by(audits.c.id)
    return [unpack(report, kind) for report in session.execute(query).scalars() if report]


def _overlap(model: str, since: int, until: int) -> sa.ColumnElement[bool]:
    return sa.and_(audits.c.model == model, audits.c.since < until, audits.c.until > since)
