"""KServe's requests and responses are stored as they come: the two halves can reach different agents."""

from collections.abc import Sequence

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.packing import pack
from robust_agent.pipeline.intake.delivery import Receipt
from robust_agent.readers.serving.kserve import Half
from robust_agent.store import halves as stored
from robust_agent.store.database import Session
from robust_agent.store.halves import StoredHalf


def store_halves(session: Session, name: str, _: Model, halves: Sequence[Half | None]) -> list[Receipt]:
    """None stands for an event that is no inference."""
    with session.transaction():
        return [
            Receipt() if half is None else insert_half(session, name, half, times.now()) for half in halves
        ]


def insert_half(session: Session, name: str, half: Half, received: int) -> Receipt:
    new = int(stored.add(session, name, StoredHalf(half.key, half.side, received, pack(half))))
    return Receipt(accepted=new, duplicates=1 - new)
