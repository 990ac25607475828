"""The detectors' state, and the changes that they found."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from robust_agent.core.packing import pack, unpack
from robust_agent.drift.episodes.accepted import Acceptance, cut_short, era, marked
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import Seen, dated_as, joined, not_before
from robust_agent.drift.state import State
from robust_agent.store import state as documents
from robust_agent.store.database import Session
from robust_agent.store.schema import drift_changes, watchers

_DECODER = msgspec.json.Decoder(Change)
REVIEW = " review "
"""In the name of a watcher that reads late rows."""
_RETIRED = " retired "
_ACCEPTANCES, _OWN_CHANGES = "acceptances", "own changes"
_OPEN = drift_changes.c.ended.is_(None)
_ORPHANED = drift_changes.c.watcher.contains(_RETIRED)


class Orphan(NamedTuple):
    """An open change whose watcher is gone."""

    watcher: str
    change: Change
    reference: int
    seen: int
    """The timestamp of the last row that its watcher read."""


def is_of_review(watcher: str, number: int) -> bool:
    return f"{REVIEW}{number} " in f"{watcher} "


def last_seen(session: Session, model: str, *, reviews: bool = False) -> dict[str, int]:
    """For each watcher, the timestamp of the last row that it read."""
    query = sa.select(watchers.c.name, watchers.c.last_seen).where(watchers.c.model == model)
    return {name: seen for name, seen in session.execute(query) if reviews or REVIEW not in name}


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


def save_found(session: Session, model: str, watcher: str, found: Sequence[Change]) -> list[Change]:
    """What a watcher reports keeps the dates that it is known by, which late rows may have moved."""
    if not found:
        return []
    known = lasting(session, model, min(change.onset for change in found))
    own = {change.key: change for name, change in known if name == watcher}
    others: dict[str, list[Change]] = {}
    for name, change in known:
        others.setdefault(change.signal, []).extend([change] * (name != watcher))
    dated = [
        not_before(change, own[change.key].onset, own[change.key].detected)
        if change.key in own
        else dated_as(change, others.get(change.signal, ()))
        for change in found
    ]
    save_changes(session, model, watcher, dated)
    return dated


def remove_change(session: Session, model: str, watcher: str, change: Change) -> None:
    session.execute(sa.delete(drift_changes).filter_by(model=model, watcher=watcher, key=change.key))


def move_change(session: Session, model: str, watcher: str, change: Change, successor: str) -> None:
    its = sa.update(drift_changes).filter_by(model=model, watcher=watcher, key=change.key)
    session.execute(its.values(watcher=successor))


def changes(session: Session, model: str) -> list[Change]:
    """Each once, however many watchers saw it."""
    seen, accepted = undoubted(session, model, by_watcher(session, model)), acceptances(session, model)
    retired = {watcher: _reached(watcher) for watcher, _ in seen if _RETIRED in watcher}
    eras: dict[int, list[Seen]] = {}
    for watcher, change in seen:
        # Late rows can open again what an acceptance has ended.
        own = [its for its in accepted if int(watcher.split()[0]) in its.references]
        eras.setdefault(era(change, own), []).append((watcher, cut_short(change, own)))
    found = [change for its in eras.values() for change in joined(its, retired)]
    found += [
        cut_short(it, accepted) for it in documents.load(session, model, _OWN_CHANGES, list[Change]) or ()
    ]
    return [marked(change, accepted) for change in found]


def save_own_changes(session: Session, model: str, every: Sequence[Change]) -> None:
    """Those of the model's own metrics. They are found in the summaries, and so belong to no watcher."""
    documents.save(session, model, _OWN_CHANGES, every)


def acceptances(session: Session, model: str) -> list[Acceptance]:
    """Oldest first."""
    return documents.load(session, model, _ACCEPTANCES, list[Acceptance]) or []


def save_acceptances(session: Session, model: str, every: Sequence[Acceptance]) -> None:
    documents.save(session, model, _ACCEPTANCES, every)


def _reached(retired: str) -> int:
    """The release's names end in the time of retirement instead, which is seldom far off."""
    return int(retired.split()[-1])


def undoubted(session: Session, model: str, seen: list[Seen]) -> list[Seen]:
    """Without those that begin just where a review has got to: they showed only while rows were lacking."""
    reached = {at for name, at in last_seen(session, model, reviews=True).items() if REVIEW in name}
    return [(watcher, change) for watcher, change in seen if change.onset - 1 not in reached]


def has_open(session: Session, model: str) -> bool:
    """A watcher holds a change open."""
    query = sa.select(drift_changes.c.key).where(drift_changes.c.model == model, _OPEN, ~_ORPHANED)
    return session.execute(query.limit(1)).first() is not None


def by_watcher(session: Session, model: str, *where: sa.ColumnElement[bool]) -> list[Seen]:
    """By onset."""
    query = sa.select(*drift_changes.c["watcher", "change"]).where(drift_changes.c.model == model, *where)
    ordered = query.order_by(*drift_changes.c["onset", "watcher", "key"])
    return [(watcher, _DECODER.decode(text)) for watcher, text in session.execute(ordered)]


def lasting(session: Session, model: str, since: int) -> list[Seen]:
    """Those that had not ended before a moment."""
    return by_watcher(session, model, _OPEN | (drift_changes.c.ended >= since))


def orphans(session: Session, model: str) -> list[Orphan]:
    return [
        Orphan(watcher, change, int(watcher.split()[0]), _reached(watcher))
        for watcher, change in by_watcher(session, model, _OPEN, _ORPHANED)
    ]


def retire(session: Session, model: str, watcher: str, seen: int, clock: int) -> None:
    """Drop a watcher's state. Its open changes stay open, as orphans, and its name is free for a new one."""
    _rename(session, model, watcher, f"{watcher}{_RETIRED}{clock} {seen}")
    session.execute(sa.delete(watchers).where(watchers.c.model == model, watchers.c.name == watcher))


def _rename(session: Session, model: str, watcher: str, name: str) -> None:
    taken = sa.select(drift_changes.c.key).filter_by(model=model, watcher=name).limit(1)
    if session.execute(taken).first():  # The clock has read this before.
        _rename(session, model, watcher, name.replace(_RETIRED, f"{_RETIRED}again ", 1))
    else:
        session.execute(sa.update(drift_changes).filter_by(model=model, watcher=watcher).values(watcher=name))


def reopen(session: Session, model: str, watcher: str, change: Change, seen: int) -> None:
    """No rows have shown its end. It is an orphan, known to have lasted until `seen`."""
    remove_change(session, model, watcher, change)
    owner = f"{watcher}{_RETIRED}{change.onset} {seen}"
    save_changes(session, model, owner, [msgspec.structs.replace(change, ended=None)])


def rewind(session: Session, model: str, until: int, labels_until: int) -> None:
    """Drop what was found after a moment, and start the watchers afresh. Labels have their own moment."""
    for watcher, seen in last_seen(session, model, reviews=True).items():
        retire(session, model, watcher, min(seen, until), until)
    for watcher, change in by_watcher(session, model):
        # A pause that lasted into the future is the jump itself.
        found = (change.ended or until) if change.kind in ("traffic", "labels") else change.detected
        if found > (labels_until if change.kind in ("loss", "outcome") else until):
            remove_change(session, model, watcher, change)
        elif (change.ended or until) > until:
            reopen(session, model, watcher, change, until)


def start_again(session: Session, model: str, clock: int) -> None:
    """Before all rows are read again. Only what is open is kept."""
    session.execute(sa.delete(drift_changes).where(drift_changes.c.model == model, ~_OPEN))
    for watcher, seen in last_seen(session, model, reviews=True).items():
        retire(session, model, watcher, seen, clock)
