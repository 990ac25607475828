"""The detectors' state, and the changes that they found."""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from robust_agent.core.packing import pack, unpack
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.state import State
from robust_agent.store.database import Session
from robust_agent.store.schema import drift_changes, watchers

_DECODER = msgspec.json.Decoder(Change)


def last_seen(session: Session, model: str) -> dict[str, int]:
    """For each watcher, the timestamp of the last row that it read."""
    query = sa.select(watchers.c.name, watchers.c.last_seen).where(watchers.c.model == model)
    return dict(session.execute(query).all())


def packed_state(session: Session, model: str, watcher: str) -> bytes | None:
    query = sa.select(watchers.c.state).where(watchers.c.model == model, watchers.c.name == watcher)
    data: bytes | None = session.execute(query).scalar()
    return data


def load_state(session: Session, model: str, watcher: str) -> State | None:
    data = packed_state(session, model, watcher)
    return None if data is None else unpack(data, State)


def save_state(session: Session, model: str, watcher: str, state: State, seen: int) -> None:
    session.upsert(watchers, [{"model": model, "name": watcher, "last_seen": seen, "state": pack(state)}])


def save_changes(session: Session, model: str, watcher: str, changes: Iterable[Change]) -> None:
    owner: dict[str, object] = {"model": model, "watcher": watcher}
    rows = [
        owner | {"key": c.key, "onset": c.onset, "ended": c.ended, "change": msgspec.json.encode(c).decode()}
        for c in changes
    ]
    session.upsert(drift_changes, rows)


def changes(session: Session, model: str, *where: sa.ColumnElement[bool]) -> list[Change]:
    query = sa.select(drift_changes.c.change).where(drift_changes.c.model == model, *where)
    ordered = query.order_by(drift_changes.c.onset, drift_changes.c.watcher, drift_changes.c.key)
    return [_DECODER.decode(text) for text in session.execute(ordered).scalars()]


def has_open(session: Session, model: str) -> bool:
    query = sa.select(drift_changes.c.key).filter_by(model=model, ended=None)
    return session.execute(query.limit(1)).first() is not None


def by_watcher(session: Session, model: str) -> list[tuple[str, Change]]:
    query = sa.select(*drift_changes.c["watcher", "change"]).where(drift_changes.c.model == model)
    return [(watcher, _DECODER.decode(text)) for watcher, text in session.execute(query)]


def retire(session: Session, model: str, watcher: str, ended: int, clock: int) -> None:
    """Drop a watcher's state, and end its open changes. Its name is free for a new one."""
    its = drift_changes.c.watcher == watcher
    still_open = changes(session, model, its, drift_changes.c.ended.is_(None))
    closed = (msgspec.structs.replace(change, ended=max(ended, change.detected)) for change in still_open)
    save_changes(session, model, watcher, closed)
    renamed = sa.update(drift_changes).values(watcher=f"{watcher} retired {clock}")
    session.execute(renamed.where(drift_changes.c.model == model, its))
    session.execute(sa.delete(watchers).where(watchers.c.model == model, watchers.c.name == watcher))


def rewind(session: Session, model: str, until: int, labels_until: int) -> None:
    """Drop what was found after a moment, and start the watchers afresh. Labels have their own moment."""
    for watcher, change in by_watcher(session, model):
        # A pause that lasted into the future is the jump itself.
        found = (change.ended or until) if change.kind in ("traffic", "labels") else change.detected
        if found > (labels_until if change.kind in ("loss", "outcome") else until):
            session.execute(sa.delete(drift_changes).filter_by(model=model, watcher=watcher, key=change.key))
        elif (change.ended or until) > until:
            save_changes(session, model, watcher, [msgspec.structs.replace(change, ended=until)])
    for watcher, seen in last_seen(session, model).items():
        retire(session, model, watcher, min(seen, until), until)


def forget_all(session: Session, model: str) -> None:
    for table in (watchers, drift_changes):
        session.execute(sa.delete(table).where(table.c.model == model))
