"""KServe's requests and responses are stored as they come: the two halves can reach different agents."""

from collections.abc import Sequence

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.packing import pack
from robust_agent.pipeline.intake.delivery import Receipt
from robust_agent.readers.serving.kserve import Half
from robust_agent.store.database import Session
from robust_agent.store.schema import kserve_halves


def store_halves(session: Session, name: str, _: Model, halves: Sequence[Half | None]) -> list[Receipt]:
    """None stands for an event that is no inference."""
    with session.transaction():
        return [
            Receipt() if half is None else insert_half(session, name, half, times.now()) for half in halves
        ]


def insert_half(session: Session, name: str, half: Half, received: int) -> Receipt:
    row = {"model": name, "call": half.key, "side": half.side, "received": received, "half": pack(half)}
    insert = session.backend.insert(kserve_halves).values(row).on_conflict_do_nothing()
    new = len(session.execute(insert.returning(kserve_halves.c.call)).all())
    return Receipt(accepted=new, duplicates=1 - new)
