"""Small named documents, one set for each model."""

from collections.abc import Collection
from typing import TypeVar

import sqlalchemy as sa

from robust_agent.core.packing import pack, unpack
from robust_agent.store.database import Session
from robust_agent.store.schema import model_state

T = TypeVar("T")

_MODEL, _NAME = model_state.c.model == sa.bindparam("model"), model_state.c.name == sa.bindparam("name")
# Built once: every commit reads a few, and building a statement costs more than running it.
_VALUE = sa.select(model_state.c.value).where(_MODEL, _NAME)


def load(session: Session, model: str, name: str, kind: type[T]) -> T | None:
    data = session.execute(_VALUE, [{"model": model, "name": name}]).scalar()
    return None if data is None else unpack(data, kind)


def of_models(session: Session, models: Collection[str], name: str) -> list[tuple[str, bytes]]:
    """One document of each, still packed."""
    query = sa.select(*model_state.c["model", "value"]).filter_by(name=name)
    return list(session.execute(query.where(model_state.c.model.in_(models))))


def names(session: Session, model: str, prefix: str) -> list[str]:
    query = sa.select(model_state.c.name).filter_by(model=model).where(model_state.c.name.startswith(prefix))
    return list(session.execute(query).scalars())


def owners(session: Session, prefix: str) -> list[tuple[str, str]]:
    """The model and the name of every such document."""
    query = sa.select(*model_state.c["model", "name"]).where(model_state.c.name.startswith(prefix))
    return list(session.execute(query))


def delete(session: Session, model: str, name: str) -> None:
    session.execute(sa.delete(model_state).filter_by(model=model, name=name))


def save(session: Session, model: str, name: str, value: object) -> None:
    session.upsert(model_state, [{"model": model, "name": name, "value": pack(value)}])
