"""The queue between intake and the jobs: one entry for each commit that is not folded yet."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl
import sqlalchemy as sa

from robust_agent.store.blocks import (
    FOLDED,
    PREDICTIONS,
    STEP_BYTES,
    BlockStore,
    from_arrow,
    in_steps,
    to_arrow,
)
from robust_agent.store.database import Session
from robust_agent.store.schema import batches, blocks

Origin = Literal["live", "file", "refold", "replay"]
"""`refold`: stored rows whose summaries are built again. `replay`: the detectors read them again too."""

REQUEUED: tuple[Origin, ...] = ("refold", "replay")

_BATCHES_A_STEP = 2_000


class Batch(NamedTuple):
    id: int
    origin: Origin
    received: int
    size: int


def open_batch(session: Session, model: str, origin: Origin, received: int, size: int) -> int:
    row = {"model": model, "origin": origin, "received": received, "size": size}
    number: int = session.execute(sa.insert(batches), [row]).inserted_primary_key[0]
    return number


def attach_outcomes(session: Session, batch: int, outcomes: pl.DataFrame) -> None:
    session.execute(sa.update(batches).where(batches.c.id == batch).values(outcomes=to_arrow(outcomes)))


def close_batches(session: Session, numbers: Sequence[int]) -> None:
    session.execute(sa.delete(batches).where(batches.c.id.in_(numbers)))
    session.execute(sa.update(blocks).where(blocks.c.batch.in_(numbers)).values(batch=None))


def newest(session: Session, model: str) -> int:
    return session.execute(sa.select(sa.func.max(batches.c.id)).where(batches.c.model == model)).scalar() or 0


def next_step(session: Session, model: str, up_to: int) -> list[Batch]:
    """The next waiting batches that fit in memory together. New rows never mix with requeued ones.

    Files of outcomes go before new rows, which are then summarised once, with their labels.
    """
    outcomes_alone = (batches.c.origin == "file") & ~sa.exists().where(blocks.c.batch == batches.c.id)
    turn = sa.case((batches.c.origin.in_(REQUEUED), 0), (outcomes_alone, 1), else_=2)
    query = sa.select(*batches.c[Batch._fields]).where(batches.c.model == model, batches.c.id <= up_to)
    step: list[Batch] = []
    size = 0
    for row in session.execute(query.order_by(turn, batches.c.id).limit(_BATCHES_A_STEP)).all():
        size += row.size
        if step and (size > STEP_BYTES or (row.origin in REQUEUED) != (step[0].origin in REQUEUED)):
            break
        step.append(Batch(*row))
    return step


def outcomes_of(session: Session, numbers: Sequence[int]) -> list[pl.DataFrame]:
    query = sa.select(batches.c.outcomes).where(batches.c.id.in_(numbers), batches.c.outcomes.is_not(None))
    return [from_arrow(data) for data in session.execute(query).scalars()]


def waiting(model: str) -> sa.Select[int]:
    return sa.select(batches.c.id).where(batches.c.model == model)


def numbers_waiting(session: Session, model: str) -> list[int]:
    return list(session.execute(waiting(model)).scalars())


def has_waiting(session: Session, model: str, *origins: Origin) -> bool:
    return session.execute(waiting(model).where(batches.c.origin.in_(origins)).limit(1)).first() is not None


def backlog(session: Session) -> dict[str, tuple[int, int]]:
    """For each model with waiting work: how many batches, and when the oldest came."""
    query = sa.select(batches.c.model, sa.func.count(), sa.func.min(batches.c.received))
    return {model: (count, oldest) for model, count, oldest in session.execute(query.group_by("model"))}


def queue_again(session: Session, model: str, origin: Origin, since: int, clock: int) -> None:
    """Put the folded blocks that reach `since` or later back in the queue."""
    if origin == "replay":
        unfinished = (batches.c.model == model) & (batches.c.origin == "refold")
        session.execute(sa.update(batches).where(unfinished).values(origin=origin))
    for step in in_steps(BlockStore(session, model, PREDICTIONS).find(FOLDED, blocks.c.last >= since)):
        batch = open_batch(session, model, origin, clock, sum(block.size for block in step))
        session.execute(sa.update(blocks).where(blocks.c.id.in_([b.id for b in step])).values(batch=batch))
