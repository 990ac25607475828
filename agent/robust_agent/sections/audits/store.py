"""Audits in the database. Each keeps its own copy of the rows that it drew, which outlives the raw ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from robust_agent.core.errors import UserError
from robust_agent.core.packing import pack, unpack
from robust_agent.sections.audits.plan import Plan
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.audits.review import Review
from robust_agent.store.blocks import BlockStore, pack_blocks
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

# A sample has the columns of clean rows, every version's answer for each id that was drawn, and these:
PLACE = "place"
"""In the reviewers' file, from 1. Null for a row that is not in it."""
SOURCE = "source"
"""The audit whose reviewers answer the row: an earlier one, if they had done so already."""
PROBABILITY = "probability"
"""Of being drawn. Null for another version's answer, which only came along."""
BATCH = "batch"


@dataclass
class Audit:
    id: int
    model: str
    since: int
    until: int
    plan: Plan
    review: Review

    @property
    def name(self) -> str:
        return f"audit-{self.id}"


def add(session: Session, model: str, since: int, until: int, plan: Plan) -> Audit:
    row = {"model": model, "since": since, "until": until, "plan": pack(plan), "review": pack(Review())}
    (number,) = session.execute(sa.insert(audits), [row]).inserted_primary_key
    return Audit(number, model, since, until, plan, Review())


def named(session: Session, name: str) -> Audit:
    number = re.fullmatch(r"audit-([0-9]{1,9})", name.strip().lower())
    if not number or not (found := _load(session, audits.c.id == int(number[1]))):
        raise UserError(f"no audit is named {name!r}; `robust-agent audit status` lists them")
    return found[0]


def overlapping(session: Session, model: str, since: int, until: int) -> list[Audit]:
    """Earliest drawn first."""
    return _load(session, *_overlap(model, since, until))


def reviews(session: Session, numbers: Sequence[int]) -> dict[int, Review]:
    query = sa.select(audits.c.id, audits.c.review).where(audits.c.id.in_(numbers))
    return {number: unpack(review, Review) for number, review in session.execute(query)}


def reports(session: Session, model: str, since: int, until: int) -> list[AuditReport]:
    query = sa.select(audits.c.report).where(*_overlap(model, since, until)).order_by(audits.c.id)
    return [unpack(report, AuditReport) for report in session.execute(query).scalars()]


def save(session: Session, audit: Audit) -> None:
    changes = {"plan": pack(audit.plan), "review": pack(audit.review)}
    session.execute(sa.update(audits).where(audits.c.id == audit.id).values(changes))


def save_report(session: Session, audit: Audit, report: AuditReport) -> None:
    session.execute(sa.update(audits).where(audits.c.id == audit.id).values(report=pack(report)))


def read_sample(session: Session, audit: Audit, inputs: Sequence[str] | None = None) -> pl.DataFrame:
    """It has no columns if every row was forgotten."""
    shelf = BlockStore(session, audit.model, audit.name)
    return shelf.read(shelf.find(), inputs)


def write_sample(session: Session, audit: Audit, rows: pl.DataFrame) -> None:
    shelf = BlockStore(session, audit.model, audit.name)
    shelf.remove(shelf.find())
    shelf.put(pack_blocks(rows))


def _overlap(model: str, since: int, until: int) -> tuple[sa.ColumnElement[bool], ...]:
    return audits.c.model == model, audits.c.since < until, audits.c.until > since


def _load(session: Session, *where: sa.ColumnElement[bool]) -> list[Audit]:
    query = sa.select(*audits.c["id", "model", "since", "until", "plan", "review"]).where(*where)
    return [
        Audit(row.id, row.model, row.since, row.until, unpack(row.plan, Plan), unpack(row.review, Review))
        for row in session.execute(query.order_by(audits.c.id))
    ]
