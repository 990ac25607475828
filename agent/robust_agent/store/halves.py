"""KServe's requests and responses, each waiting for the other half of its call."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from robust_agent.store.database import Session
from robust_agent.store.removal import key_pages
from robust_agent.store.schema import kserve_halves as halves


class StoredHalf(NamedTuple):
    call: str
    side: str
    received: int
    half: bytes


def add(session: Session, model: str, half: StoredHalf) -> bool:
    """False if it was there already."""
    insert = session.backend.insert(halves).values(model=model, **half._asdict()).on_conflict_do_nothing()
    return bool(session.execute(insert.returning(halves.c.call)).all())


def ready(session: Session, model: str, waited_since: int) -> list[tuple[str, int]]:
    """The calls that are whole or have waited long enough, with their sizes. Oldest first."""
    first = sa.func.min(halves.c.received)
    query = sa.select(halves.c.call, sa.func.sum(sa.func.length(halves.c.half))).filter_by(model=model)
    query = query.group_by(halves.c.call).having((sa.func.count() == 2) | (first < waited_since))
    return list(session.execute(query.order_by(first)))


def backdate(session: Session, model: str, ahead: int, now: int) -> None:
    """A half that came while the host's clock was ahead would otherwise wait until that time came."""
    chosen = halves.c.model == model, halves.c.received > ahead
    if session.execute(sa.select(halves.c.call).where(*chosen).limit(1)).first():
        with session.transaction():
            session.execute(sa.update(halves).where(*chosen).values(received=now))


def calls(session: Session, model: str) -> Iterator[pl.Series]:
    return key_pages(session, halves.c.call, halves.c.model == model)


def of_calls(session: Session, model: str, chosen: Collection[str]) -> list[StoredHalf]:
    query = sa.select(*halves.c[StoredHalf._fields]).filter_by(model=model).where(halves.c.call.in_(chosen))
    return [StoredHalf(*row) for row in session.execute(query)]


def remove(session: Session, model: str, chosen: Collection[str], *sides: str) -> None:
    keys = pl.Series(list(chosen), dtype=pl.String)
    session.delete_keys(halves.c.call, keys, halves.c.model == model, halves.c.side.in_(sides))
