"""Small named documents, one set for each model."""

from typing import TypeVar

import sqlalchemy as sa

from robust_agent.packing import pack, unpack
from robust_agent.store.database import Session
from robust_agent.store.schema import model_state

T = TypeVar("T")


def load(session: Session, model: str, name: str, kind: type[T]) -> T | None:
    query = sa.select(model_state.c.value).where(model_state.c.model == model, model_state.c.name == name)
    data = session.execute(query).scalar()
    return None if data is None else unpack(data, kind)


def save(session: Session, model: str, name: str, value: object) -> None:
    session.upsert(model_state, [{"model": model, "name": name, "value": pack(value)}])
