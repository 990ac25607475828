"""Taking stored rows out, for retention and erasure alike."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.core.arrays import Ints
from robust_agent.store import drift, outcomes, predictions, state
from robust_agent.store.blocks import Block, BlockStore, PackedBlock
from robust_agent.store.database import Session
from robust_agent.store.measurements import measurements
from robust_agent.store.schema import blocks, kserve_halves, rejects, unmatched_outcomes
from robust_agent.store.schema import outcomes as outcome_table
from robust_agent.store.schema import predictions as prediction_table

EXPLANATIONS = "explanations"
EXAMPLES = "examples"
"""The document with the ids of the rows that show each change. It goes whenever a row does."""
_KEYS_A_TRANSACTION = 8_192
_LONG_FOLDED = 0
"""The number of no batch."""


def replace_block(shelf: BlockStore, block: Block, packed: list[PackedBlock]) -> None:
    """Inside the caller's transaction. Rows that waited to be folded still do."""
    batch = shelf.session.execute(sa.select(blocks.c.batch).where(blocks.c.id == block.id)).scalar()
    shelf.remove([block])
    shelf.put(packed, batch)


def drop_predictions(session: Session, model: str, rows: pl.DataFrame) -> pl.Series:
    """Inside the caller's transaction. Their outcomes go too, unless another row awaits them.

    Gives the ids of the outcomes that went.
    """
    keys = rows.select(predictions.OUTCOME_KEY.unique()).to_series()
    inline = outcomes.folded(session, model, keys).filter(position=outcomes.INLINE_POSITION)
    columns = prediction_table.c
    for (version,), its in rows.select("id", "version").group_by("version"):
        session.delete_keys(columns.id, its["id"], columns.model == model, columns.version == version)
    gone = unawaited(session, model, keys)
    drop_outcomes(session, model, gone)
    state.delete(session, model, EXAMPLES)
    _drop_from_watchers(session, model, rows["timestamp"].to_numpy())
    # An outcome that came in a dropped row's record may be another row's too.
    outcomes.insert(session, model, _LONG_FOLDED, inline.filter(~pl.col("id").is_in(gone.implode())))
    return gone


def _drop_from_watchers(session: Session, model: str, times: Ints) -> None:
    """A watcher keeps some rows' vectors and hashed words, from which their texts can be guessed."""
    for watcher, seen in drift.last_seen(session, model, reviews=True).items():
        with suppress(msgspec.DecodeError):  # The drift job drops a damaged state whole.
            if (its := drift.load_state(session, model, watcher)) and its.forget(times):
                drift.save_state(session, model, watcher, its, seen)


def unawaited(session: Session, model: str, keys: pl.Series) -> pl.Series:
    """Those of the distinct outcome ids that belong to no stored prediction."""
    awaited = predictions.awaiting(session, model, keys, other_than=[])["key"]
    return keys.filter(~keys.is_in(awaited.implode()))


def drop_outcomes(session: Session, model: str, keys: pl.Series) -> None:
    session.delete_keys(outcome_table.c.id, keys, outcome_table.c.model == model)
    outcomes.note_matched(session, model, keys)


def sweep(session: Session, model: str, horizon: int, frozen_until: int) -> Iterator[None]:
    """Delete what expires by its own age and not with a row. It yields between its short transactions."""
    old = {
        rejects.c.fingerprint: rejects.c.received < horizon,
        kserve_halves.c.call: kserve_halves.c.received < horizon,
        measurements.c.id: measurements.c.timestamp < frozen_until,
        unmatched_outcomes.c.id: unmatched_outcomes.c.received < horizon,
    }
    for key, is_old in old.items():
        for keys in key_pages(session, key, mine := key.table.c.model == model, is_old):
            yield
            with session.transaction():
                if key.table is unmatched_outcomes:
                    drop_outcomes(session, model, unawaited(session, model, keys))
                else:
                    session.delete_keys(key, keys, mine, is_old)


def key_pages(session: Session, key: sa.Column[Any], *where: sa.ColumnElement[bool]) -> Iterator[pl.Series]:
    """The keys of the matching rows, as many at a time as a short transaction can delete."""
    query, after = sa.select(key).where(*where).distinct().order_by(key).limit(_KEYS_A_TRANSACTION), ""
    while page := session.execute(query.where(key > after)).scalars().all():
        after = page[-1]
        yield pl.Series(page, dtype=pl.String)
