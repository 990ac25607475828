"""Every reference that a model has had, with its rows."""

from typing import Literal

import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.store.blocks import BlockStore, pack_blocks
from robust_agent.store.database import Session
from robust_agent.store.schema import references


class Record(msgspec.Struct, frozen=True, kw_only=True):
    id: int = 0
    version: str | None = None
    """None: for every version that has no reference of its own."""
    origin: Literal["file", "period", "none", "command", "accepted"]
    """The first three follow the configuration; `command` is `reference set`; `accepted` is no reference,
    but the rows that show an accepted level."""
    source: str
    fingerprint: str
    set_at: int
    rows: int = 0
    labelled: int = 0
    rejected: int = 0

    @property
    def period(self) -> tuple[int, int]:
        """Of a period of production."""
        since, until = map(int, self.source.split("/"))
        return since, until


def history(session: Session, model: str, *, accepted: bool = False) -> list[Record]:
    """Oldest first."""
    query = sa.select(*references.c[Record.__struct_fields__]).where(references.c.model == model)
    query = query if accepted else query.where(references.c.origin != "accepted")
    return [Record(**row) for row in session.execute(query.order_by(references.c.id)).mappings()]


def add(session: Session, model: str, record: Record, rows: pl.DataFrame) -> None:
    packed = pack_blocks(rows)
    with session.transaction():
        shelf(session, model, insert(session, model, record)).put(packed)


def insert(session: Session, model: str, record: Record) -> int:
    """Inside the caller's transaction. Gives its id."""
    values = {name: value for name, value in msgspec.structs.asdict(record).items() if name != "id"}
    (number,) = session.execute(sa.insert(references), [{"model": model, **values}]).inserted_primary_key
    return int(number)


def note_removed(session: Session, number: int, rows: int, labelled: int) -> None:
    """Its profile goes too."""
    fewer = {"rows": references.c.rows - rows, "labelled": references.c.labelled - labelled}
    session.execute(
        sa.update(references).filter_by(id=number).values(**fewer, profile_key=None, profile=None)
    )


def shelf(session: Session, model: str, number: int) -> BlockStore:
    return BlockStore(session, model, f"reference {number}")


def load_profile(session: Session, number: int, key: str) -> bytes | None:
    """What was derived from the rows, if it was under the same settings."""
    query = sa.select(references.c.profile).where(references.c.id == number, references.c.profile_key == key)
    profile: bytes | None = session.execute(query).scalar()
    return profile


def save_profile(session: Session, number: int, key: str, profile: bytes) -> None:
    session.execute(
        sa.update(references).where(references.c.id == number).values(profile_key=key, profile=profile)
    )
