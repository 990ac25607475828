"""Every outcome reported, and which of them stands.

An outcome that came in its prediction's record is in that row of `predictions`; the rest are in `outcomes`.
"""

import zlib
from collections.abc import Sequence

import polars as pl
import sqlalchemy as sa

from robust_agent.store import batches, state
from robust_agent.store.database import Session
from robust_agent.store.schema import outcomes, predictions, unmatched_outcomes

_REPORT = ["id", "timestamp", "outcome"]
_COLUMNS = [*_REPORT, "batch", "position"]
_HAS_INLINE = "has inline outcomes"
INLINE_POSITION = -1
"""Within a batch, an outcome in the row of `predictions` counts as the first to arrive."""


def narrow(rows: pl.DataFrame) -> pl.DataFrame:
    """Clean outcomes without their repeats. `position` is their `row`."""
    rows = rows.select(*_REPORT, "dated", position="row").drop_nulls("outcome")
    if rows["id"].n_unique() == rows.height:
        return rows
    return rows.unique(_REPORT, keep="first", maintain_order=True)


def not_seen_before(session: Session, model: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Without a date of its own, an outcome that was seen before must not undo a later correction."""
    if rows["dated"].all():
        return rows
    seen = _reported(session, model, rows["id"].filter(~rows["dated"]).unique(), None)
    return (
        rows
        if seen.is_empty()
        else rows.join(seen.with_columns(dated=False), on=["id", "outcome", "dated"], how="anti")
    )


def insert(session: Session, model: str, batch: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Insert narrow outcomes into `outcomes`, and give those that were new."""
    if rows.is_empty():
        return rows
    if _has_inline(session, model):
        rows = rows.join(_inline(session, model, rows["id"].unique()), on=_REPORT, how="anti")
    checksums = {text: zlib.crc32(text.encode()) - 2**31 for text in rows["outcome"].unique().to_list()}
    checksum = pl.col("outcome").replace_strict(checksums, default=0, return_dtype=pl.Int64)
    keyed = rows.select(*_REPORT, "position", checksum=checksum).sort("id", "timestamp", "checksum")
    if session.insert_new(outcomes, keyed, model=model, batch=batch) == rows.height:
        return rows
    where = outcomes.c.model == model, outcomes.c.batch == batch
    return rows.join(
        session.lookup(outcomes.c.id, rows["id"].unique(), ["position"], *where), on="position", how="semi"
    )


def announce(session: Session, batch: int, new: pl.DataFrame) -> None:
    """Hand a batch's new outcomes to the jobs."""
    if new.height:
        batches.attach_outcomes(
            session, batch, new.with_columns(batch=pl.lit(batch, pl.Int64)).select(_COLUMNS)
        )


def standing(reported: pl.DataFrame) -> pl.DataFrame:
    """For each id the outcome with the latest timestamp, then the later arrival."""
    if reported["id"].n_unique() == reported.height:
        return reported
    return reported.sort("timestamp", "batch", "position", "outcome").unique("id", keep="last")


def overruling(standing_now: pl.DataFrame, arrived: pl.DataFrame, horizon: int) -> pl.DataFrame | None:
    """An outcome dated past the horizon would stand against every correction until that date.

    Gives the corrections that came after such a one, dated just after it.
    """
    ahead = standing_now.filter(pl.col("timestamp") > horizon)
    if ahead.is_empty():
        return None
    both = arrived.filter(pl.col("timestamp") <= horizon).join(ahead, on="id", suffix="_ahead")
    batch, position = (pl.col(name) - pl.col(f"{name}_ahead") for name in ("batch", "position"))
    later = standing(both.filter((batch > 0) | ((batch == 0) & (position > 0))))
    return later.with_columns(timestamp=pl.col("timestamp_ahead") + 1).select(_COLUMNS)


def folded(session: Session, model: str, keys: pl.Series, also: Sequence[int] = ()) -> pl.DataFrame:
    """The standing outcomes that the summaries know of, or will once the batches `also` are folded."""
    unfolded = batches.waiting(model)
    if also:
        unfolded = unfolded.where(unfolded.selected_columns.id.not_in(also))
    return standing(_reported(session, model, keys, unfolded))


def latest(session: Session, model: str, keys: pl.Series) -> pl.DataFrame:
    """The standing outcomes, folded or not."""
    return standing(_reported(session, model, keys, None))


def _reported(session: Session, model: str, keys: pl.Series, unfolded: sa.Select[int] | None) -> pl.DataFrame:
    def outside(table: sa.Table) -> sa.ColumnElement[bool]:
        return sa.true() if unfolded is None else table.c.batch.not_in(unfolded)

    apart = session.lookup(outcomes.c.id, keys, _COLUMNS, outcomes.c.model == model, outside(outcomes))
    if not _has_inline(session, model):
        return apart
    return pl.concat([apart, _inline(session, model, keys, outside(predictions))])


def _inline(session: Session, model: str, keys: pl.Series, *where: sa.ColumnElement[bool]) -> pl.DataFrame:
    where = predictions.c.model == model, predictions.c.outcome.is_not(None), *where
    found = session.lookup(predictions.c.id, keys, _COLUMNS[:-1], *where)
    return found.with_columns(position=pl.lit(INLINE_POSITION, pl.Int64))


def note_inline(session: Session, model: str) -> None:
    """Until a model has one, no look-up needs to search `predictions`."""
    if not _has_inline(session, model):
        state.save(session, model, _HAS_INLINE, True)


def _has_inline(session: Session, model: str) -> bool:
    return bool(state.load(session, model, _HAS_INLINE, bool))


def note_unmatched(session: Session, model: str, keys: pl.Series, received: int) -> None:
    session.insert_new(unmatched_outcomes, keys.sort().to_frame("id"), model=model, received=received)


def note_matched(session: Session, model: str, keys: pl.Series) -> None:
    session.delete_keys(unmatched_outcomes.c.id, keys, unmatched_outcomes.c.model == model)


def count_unmatched(session: Session, model: str, since: int) -> int:
    table = unmatched_outcomes
    query = sa.select(sa.func.count()).where(table.c.model == model, table.c.received >= since)
    count: int = session.execute(query).scalar_one()
    return count
