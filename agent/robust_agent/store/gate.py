"""What intake must refuse: days that have expired, and ids and units that were forgotten."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
import polars as pl

from robust_agent.store import state
from robust_agent.store.database import Session
from robust_agent.store.schema import tombstones

Buried = Literal["id", "unit", "outcome", "case"]
"""`outcome`: an outcome id that only forgotten rows awaited. New rows may come to await it.
`case`: one that a forgotten unit awaited. Only rows that name another unit may.
"""

_DOCUMENT = "gate"


class Gate(msgspec.Struct):
    frozen_until: int | None = None
    salt: bytes | None = None
    """None until something is forgotten."""


def read(session: Session, model: str) -> Gate | None:
    """None if nothing is refused. Inside a transaction, it cannot change before the commit."""
    session.backend.fence(session.connection, f"{_DOCUMENT} {model}", exclusive=False)
    return state.load(session, model, _DOCUMENT, Gate)


def hold_alone(session: Session, model: str) -> None:
    """First in a transaction: wait for the model's commits in flight, and keep later ones waiting."""
    session.backend.fence(session.connection, f"{_DOCUMENT} {model}", exclusive=True)


@contextmanager
def changing(session: Session, model: str) -> Iterator[Gate]:
    """A transaction that waits for the commits in flight. Later ones see the gate as it leaves it."""
    with session.transaction():
        hold_alone(session, model)
        gate = read(session, model) or Gate()
        yield gate
        state.save(session, model, _DOCUMENT, gate)


def bury(session: Session, model: str, gate: Gate, kind: Buried, names: pl.Series) -> None:
    gate.salt = gate.salt or secrets.token_bytes(16)
    digests = _digests(gate.salt, kind, names.drop_nulls().unique())
    session.insert_new(tombstones, digests.sort().to_frame(), model=model)


def is_buried(session: Session, model: str, gate: Gate, kind: Buried, names: pl.Series) -> pl.Series:
    """For each name, whether it has a tombstone."""
    if gate.salt is None or names.null_count() == len(names):
        return pl.repeat(False, len(names), eager=True)
    distinct = names.drop_nulls().unique()
    digests = _digests(gate.salt, kind, distinct)
    found = session.lookup(tombstones.c.digest, digests, ["digest"], tombstones.c.model == model)
    buried = distinct.filter(digests.is_in(found["digest"].implode()))
    return names.is_in(buried.implode()).fill_null(False)


def _digests(salt: bytes, kind: Buried, names: pl.Series) -> pl.Series:
    head = salt + f"{kind} ".encode()
    digests = [hashlib.blake2s(head + name.encode(), digest_size=16).hexdigest() for name in names.to_list()]
    return pl.Series("digest", digests, pl.String)
