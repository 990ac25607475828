"""Stored digests. A time bucket has one or more parts, which merge to its digest."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from robust_agent.core.times import DAY, SECOND
from robust_agent.store.database import Session
from robust_agent.store.schema import stale_seconds, summaries

_DIGESTS_A_QUERY = 32
_OUTLINE, _SLOTS = 0, -1
"""In place of a span: what was derived from a day's digest, and goes whenever that changes."""


class Bucket(NamedTuple):
    rows: int = 0
    parts: int = 0
    split: bool = False
    """Finer buckets cover it too."""


class Part(NamedTuple):
    span: int
    start: int
    rows: int
    split: bool
    digest: bytes


def _within(model: str, span: int, since: int, until: int) -> sa.ColumnElement[bool]:
    columns = summaries.c
    return sa.and_(
        columns.model == model, columns.span == span, columns.start >= since, columns.start < until
    )


def buckets(session: Session, model: str, span: int, since: int, until: int) -> dict[int, Bucket]:
    """The buckets of one span that start in the period, by their start."""
    start = summaries.c.start
    split = sa.func.max(sa.cast(summaries.c.split, sa.Integer))
    query = sa.select(start, sa.func.sum(summaries.c.rows), sa.func.count(), split)
    found = session.execute(query.where(_within(model, span, since, until)).group_by(start).order_by(start))
    return {start: Bucket(int(rows), parts, bool(split)) for start, rows, parts, split in found}


def edition(session: Session, model: str, since: int, until: int) -> tuple[int, ...]:
    """It changes whenever the days that start in the period gain a row or a label."""
    columns = summaries.c
    query = sa.select(sa.func.count(), sa.func.max(columns.id), sa.func.sum(sa.func.length(columns.digest)))
    return tuple(int(it or 0) for it in session.execute(query.where(_within(model, DAY, since, until))).one())


def digests(session: Session, model: str, span: int, since: int, until: int) -> Iterator[tuple[int, bytes]]:
    """The start and packed digest of each part, earliest first."""
    start, number = summaries.c.start, summaries.c.id
    listed = session.execute(
        sa.select(number).where(_within(model, span, since, until)).order_by(start, number)
    )
    for some in list(listed.scalars().partitions(_DIGESTS_A_QUERY)):
        query = sa.select(start, summaries.c.digest).where(number.in_(some))
        yield from session.execute(query.order_by(start, number)).all()


def add(session: Session, model: str, parts: Sequence[Part]) -> None:
    if parts:
        session.execute(sa.insert(summaries), [{"model": model, **part._asdict()} for part in parts])
    if days := {part.start for part in parts if part.span == DAY}:
        _drop(session, model, days, _OUTLINE, _SLOTS)


def outlines(session: Session, model: str, since: int, until: int) -> dict[int, bytes]:
    query = sa.select(summaries.c.start, summaries.c.digest).where(_within(model, _OUTLINE, since, until))
    return dict(session.execute(query).all())


def keep_outlines(session: Session, model: str, packed: Mapping[int, bytes]) -> None:
    _drop(session, model, packed, _OUTLINE)
    add(session, model, [Part(_OUTLINE, day, 0, False, data) for day, data in packed.items()])


def slots(session: Session, model: str, since: int, until: int) -> dict[int, bytes]:
    query = sa.select(summaries.c.start, summaries.c.digest).where(_within(model, _SLOTS, since, until))
    return dict(session.execute(query).all())


def keep_slots(session: Session, model: str, packed: Mapping[int, bytes]) -> None:
    """For days that have none. Like outlines, they go when their day changes."""
    add(session, model, [Part(_SLOTS, day, 0, False, data) for day, data in packed.items()])


def _drop(session: Session, model: str, days: Collection[int], *kinds: int) -> None:
    query = sa.delete(summaries).filter_by(model=model).where(summaries.c.span.in_(kinds))
    session.execute(query.where(summaries.c.start.in_(days)))


def replace(session: Session, model: str, parts: Sequence[Part]) -> None:
    """Make each part the only one of its bucket."""
    for part in parts:
        clear(session, model, part.span, part.start, part.start + 1)
    add(session, model, parts)


def clear(session: Session, model: str, span: int, since: int, until: int) -> None:
    for its in (span, _OUTLINE, _SLOTS) if span == DAY else (span,):
        session.execute(sa.delete(summaries).where(_within(model, its, since, until)))


def mark_stale(session: Session, model: str, timestamps: pl.Series) -> None:
    """Ask for the buckets of these rows to be built again from the raw rows."""
    seconds = (timestamps // SECOND * SECOND).unique().sort()
    session.insert_new(stale_seconds, seconds.to_frame("start"), model=model)


def stale(session: Session, model: str) -> list[int]:
    query = sa.select(stale_seconds.c.start).where(stale_seconds.c.model == model).order_by("start")
    return list(session.execute(query).scalars())


def clear_stale(session: Session, model: str, since: int, until: int) -> None:
    columns = stale_seconds.c
    where = columns.model == model, columns.start >= since, columns.start < until
    session.execute(sa.delete(stale_seconds).where(*where))
