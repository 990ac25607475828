"""The stored trials."""

import msgspec
import sqlalchemy as sa

from robust_agent.config.source import nearest
from robust_agent.core.errors import UserError
from robust_agent.sections.trials.protocol import Frozen
from robust_agent.sections.trials.report import Amendment, Finding
from robust_agent.store.database import Session
from robust_agent.store.schema import KEY, key, metadata, required

trials = sa.Table("trials", metadata, key("name"), required("model", KEY), required("trial", sa.Text))


class Mark(msgspec.Struct, frozen=True):
    """How much had been stored when a look was taken."""

    clock: int
    rows: int
    outcomes: int
    others: str
    """Changes with every new measurement or audit label."""


class Trial(msgspec.Struct, kw_only=True):
    protocol: Frozen
    protocol_hash: str
    registered: int
    amendments: list[Amendment] = []
    finding: Finding
    data_until: int | None = None
    decided: int | None = None
    looked: Mark | None = None


def save(session: Session, trial: Trial) -> None:
    session.upsert(trials, [_row(trial)])


def add(session: Session, trial: Trial) -> bool:
    """False if the name is taken."""
    insert = session.backend.insert(trials).values(_row(trial)).on_conflict_do_nothing()
    return session.execute(insert.returning(trials.c.name)).first() is not None


def of_model(session: Session, model: str) -> list[Trial]:
    """In the order of their registration."""
    stored = session.execute(sa.select(trials.c.trial).where(trials.c.model == model)).scalars()
    return sorted((msgspec.json.decode(text, type=Trial) for text in stored), key=lambda t: t.registered)


def named(session: Session, name: str) -> Trial:
    text = session.execute(sa.select(trials.c.trial).where(trials.c.name == name)).scalar()
    if text is None:
        names = sorted(session.execute(sa.select(trials.c.name)).scalars())
        raise UserError(
            f"no trial is named {name!r}; {nearest(name, names) if names else 'none was started'}"
        )
    return msgspec.json.decode(text, type=Trial)


def _row(trial: Trial) -> dict[str, str]:
    protocol = trial.protocol
    return {"name": protocol.name, "model": protocol.model, "trial": msgspec.json.encode(trial).decode()}
