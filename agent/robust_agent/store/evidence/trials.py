"""Trials, and the incidents of a model in the field."""

from typing import TypeVar

import msgspec
import sqlalchemy as sa

from robust_agent.store.database import Session
from robust_agent.store.schema import KEY, key, metadata, required

trials = sa.Table("trials", metadata, key("name"), required("model", KEY), required("trial", sa.Text))
incidents = sa.Table(
    "incidents", metadata, key("number", sa.BigInteger), required("model", KEY), required("incident", sa.Text)
)
T = TypeVar("T")


def add_trial(session: Session, model: str, name: str, trial: object) -> bool:
    """False if the name is taken."""
    insert = session.backend.insert(trials).values(name=name, model=model, trial=_text(trial))
    return session.execute(insert.on_conflict_do_nothing().returning(trials.c.name)).first() is not None


def save_trial(session: Session, name: str, trial: object) -> None:
    session.execute(sa.update(trials).filter_by(name=name).values(trial=_text(trial)))


def find_trials(session: Session, kind: type[T], **where: str) -> list[T]:
    """By `model` or by `name`."""
    return _decoded(session, sa.select(trials.c.trial).filter_by(**where), kind)


def trial_names(session: Session) -> list[str]:
    return sorted(session.execute(sa.select(trials.c.name)).scalars())


def next_incident_number(session: Session) -> int:
    return (session.execute(sa.select(sa.func.max(incidents.c.number))).scalar() or 0) + 1


def save_incident(session: Session, model: str, number: int, incident: object) -> None:
    session.upsert(incidents, [{"number": number, "model": model, "incident": _text(incident)}])


def find_incidents(session: Session, kind: type[T], **where: str | int) -> list[T]:
    """By `model` or by `number`, earliest first."""
    query = sa.select(incidents.c.incident).filter_by(**where).order_by(incidents.c.number)
    return _decoded(session, query, kind)


def _text(document: object) -> str:
    return msgspec.json.encode(document).decode()


def _decoded(session: Session, query: sa.Executable, kind: type[T]) -> list[T]:
    return [msgspec.json.decode(text, type=kind) for text in session.execute(query).scalars()]
