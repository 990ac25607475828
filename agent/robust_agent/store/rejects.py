"""What did not become a stored record: rows set aside, and rows that collectors dropped."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal

import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.core.times import DAY
from robust_agent.store.database import Session
from robust_agent.store.schema import collector_drops, rejects, unmatched_outcomes
from robust_agent.values.columns import STILL_COUNTS
from robust_agent.values.spelling import storable
from robust_collectors.wire import Kind

_ROWS_AT_ONCE = 5_000


class Defaults(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the sender said of rows that do not say it themselves."""

    version: str | None = None
    shadow: bool = False
    id_prefix: str = "row"
    first_row: int = 0


class SetAside(msgspec.Struct, frozen=True):
    kind: Kind | Literal["kserve"]
    received: int
    source: str
    source_digest: str | None
    """Of the file that it came in; None if it came by itself."""
    line: int | None
    reason: str
    record: str
    """As it came: JSON, or the text of a line that could not be read."""
    defaults: Defaults
    records: int = 1
    """Refused records are not kept, and one entry counts all those of a delivery."""

    def __post_init__(self) -> None:
        for name in ("reason", "record"):
            msgspec.structs.force_setattr(self, name, storable(getattr(self, name)))

    @property
    def fingerprint(self) -> str:
        """Equal for a resend, so that it is not counted twice."""
        place = [self.source_digest, self.line] if self.source_digest else None
        identity = msgspec.json.encode([self.kind, self.record, self.defaults.version, place])
        return hashlib.blake2b(identity, digest_size=12).hexdigest()


def set_aside(session: Session, model: str, records: Sequence[SetAside]) -> None:
    ordered = sorted(((record.fingerprint, record) for record in records), key=itemgetter(0))
    for start in range(0, len(ordered), _ROWS_AT_ONCE):
        rows = [
            {"fingerprint": fingerprint}
            | msgspec.structs.asdict(record)
            | {"defaults": msgspec.json.encode(record.defaults).decode()}
            for fingerprint, record in ordered[start : start + _ROWS_AT_ONCE]
        ]
        session.insert_new(rejects, pl.DataFrame(rows, infer_schema_length=None), model=model)


def _since(model: str, since: int) -> sa.ColumnElement[bool]:
    return (rejects.c.model == model) & (rejects.c.received >= since)


def _read(
    session: Session, where: sa.ColumnElement[bool], order: Sequence[Any], limit: int
) -> list[SetAside]:
    query = sa.select(*rejects.c[SetAside.__struct_fields__]).where(where).order_by(*order).limit(limit)
    rows = session.execute(query).mappings()
    return [
        SetAside(**{**row, "defaults": msgspec.json.decode(row["defaults"], type=Defaults)}) for row in rows
    ]


def newest_rejected(session: Session, model: str, since: int, limit: int) -> list[SetAside]:
    return _read(
        session, _since(model, since), [rejects.c.received.desc(), rejects.c.source, rejects.c.line], limit
    )


def rejected(session: Session, model: str, since: int, page: int = _ROWS_AT_ONCE) -> Iterator[list[SetAside]]:
    """All the rows set aside since then, a page at a time."""
    key, after = rejects.c.fingerprint, ""
    while found := _read(session, _since(model, since) & (key > after), [key], page):
        after = found[-1].fingerprint
        yield found


def discard(session: Session, model: str, since: int) -> int:
    count: int = session.execute(sa.delete(rejects).where(_since(model, since))).rowcount
    return count


def release(session: Session, model: str, records: Sequence[SetAside]) -> None:
    fingerprints = pl.Series([record.fingerprint for record in records], dtype=pl.String)
    session.delete_keys(rejects.c.fingerprint, fingerprints, rejects.c.model == model)


def release_source(session: Session, model: str, digest: str) -> None:
    session.execute(sa.delete(rejects).where(rejects.c.model == model, rejects.c.source_digest == digest))


def count_rejected(session: Session, model: str, since: int) -> int:
    query = sa.select(sa.func.sum(rejects.c.records)).where(_since(model, since))
    return int(session.execute(query).scalar() or 0)


def count_left_out(session: Session, model: str, since: int) -> int:
    """Those of which the figures know nothing."""
    lost = _since(model, since) & ~rejects.c.reason.endswith(STILL_COUNTS)
    return int(session.execute(sa.select(sa.func.sum(rejects.c.records)).where(lost)).scalar() or 0)


def backdate(session: Session, model: str, now: int) -> None:
    """What a clock that was ahead has dated would count in every window until that date."""
    arrivals = rejects.c.received, unmatched_outcomes.c.received
    for column in (*arrivals, collector_drops.c.updated, collector_drops.c.heard):
        ahead = sa.update(column.table).where(column.table.c.model == model, column > now)
        session.execute(ahead.values({column.name: now}))


def note_drops(session: Session, model: str, collector: str, totals: Mapping[str, int], clock: int) -> None:
    """Collectors report running totals, so a resent or late batch changes nothing."""
    for reason, total in sorted(totals.items()):
        insert = session.backend.insert(collector_drops)
        grown = collector_drops.c.total < total
        news = {"total": total, "updated": clock}
        insert = insert.values(model=model, collector=collector, reason=reason, heard=clock, **news)
        changes = {
            name: sa.case((grown, insert.excluded[name]), else_=collector_drops.c[name]) for name in news
        }
        session.execute(
            insert.on_conflict_do_update(
                index_elements=collector_drops.primary_key,
                set_={**changes, "heard": clock},
                where=grown | (collector_drops.c.heard < clock - DAY),
            )
        )


def pool_drops(session: Session, model: str, horizon: int) -> None:
    """The totals of collectors that are gone become one, so that the counter of drops never falls."""
    columns = collector_drops.c
    gone = sa.delete(collector_drops).where(columns.model == model, columns.heard < horizon)
    pooled: dict[str, dict[str, Any]] = {}
    owner = {"model": model, "collector": "(earlier collectors)", "heard": 0, "total": 0, "updated": 0}
    for reason, total, updated in session.execute(
        gone.returning(*columns["reason", "total", "updated"])
    ).all():
        row = pooled.setdefault(reason, owner | {"reason": reason})
        row.update(total=row["total"] + total, updated=max(row["updated"], updated))
    session.upsert(collector_drops, list(pooled.values()))


def count_dropped(session: Session, model: str, since: int) -> dict[str, int]:
    """By reason, the totals of the collectors that have dropped something since then."""
    columns = collector_drops.c
    query = sa.select(columns.reason, sa.func.sum(columns.total)).group_by(columns.reason)
    found = session.execute(query.where(columns.model == model, columns.updated >= since))
    return {reason: int(total) for reason, total in found}
