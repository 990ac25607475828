"""The `outcomes` table: every outcome reported, and which of them stands."""

import zlib
from collections.abc import Sequence

import polars as pl
import sqlalchemy as sa

from robust_agent.store import batches
from robust_agent.store.database import Session
from robust_agent.store.schema import outcomes, unmatched_outcomes

_KEY = ["id", "timestamp", "checksum"]
COLUMNS = ["id", "outcome", "timestamp", "batch", "position"]


def narrow(rows: pl.DataFrame) -> pl.DataFrame:
    """Clean outcomes without their repeats, sorted by key. `position` is their `row`."""
    rows = rows.drop_nulls("outcome")
    checksums = {text: zlib.crc32(text.encode()) for text in rows["outcome"].unique().to_list()}
    checksum = pl.col("outcome").replace_strict(checksums, default=0, return_dtype=pl.Int64)
    rows = rows.select("id", "timestamp", "outcome", "dated", checksum=checksum, position="row")
    if rows["id"].n_unique() == rows.height:
        return rows.sort("id")
    return rows.unique(_KEY, keep="first", maintain_order=True).sort(_KEY)


def insert(session: Session, model: str, batch: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Insert narrow outcomes, and give those that were new, in `COLUMNS`."""
    mine = outcomes.c.model == model
    if not rows["dated"].all():
        # Without a date of its own, an outcome seen before must not undo a later correction.
        undated = rows.filter(~pl.col("dated"))["id"].unique()
        seen = session.lookup(outcomes.c.id, undated, ["id", "outcome"], mine).with_columns(dated=False)
        rows = rows.join(seen, on=["id", "outcome", "dated"], how="anti", maintain_order="left")
    if session.insert_new(outcomes, rows.drop("dated"), model=model, batch=batch) < rows.height:
        mine &= outcomes.c.batch == batch
        fresh = session.lookup(outcomes.c.id, rows["id"].unique(), ["position"], mine)
        rows = rows.join(fresh, on="position", how="semi")
    return rows.with_columns(batch=pl.lit(batch, pl.Int64)).select(COLUMNS)


def standing(reported: pl.DataFrame) -> pl.DataFrame:
    """For each id the outcome with the latest timestamp, then the later arrival."""
    if reported["id"].n_unique() == reported.height:
        return reported
    return reported.sort("timestamp", "batch", "position").unique("id", keep="last")


def folded(session: Session, model: str, keys: pl.Series, also: Sequence[int] = ()) -> pl.DataFrame:
    """The standing outcomes that the summaries know of, or will once the batches `also` are folded."""
    unfolded = batches.waiting(model)
    if also:
        unfolded = unfolded.where(unfolded.selected_columns.id.not_in(also))
    where = outcomes.c.model == model, outcomes.c.batch.not_in(unfolded)
    return standing(session.lookup(outcomes.c.id, keys, COLUMNS, *where))


def note_unmatched(session: Session, model: str, keys: pl.Series, received: int) -> None:
    session.insert_new(unmatched_outcomes, keys.sort().to_frame("id"), model=model, received=received)


def note_matched(session: Session, model: str, keys: pl.Series) -> None:
    session.delete_keys(unmatched_outcomes.c.id, keys, unmatched_outcomes.c.model == model)


def count_unmatched(session: Session, model: str, since: int) -> int:
    table = unmatched_outcomes
    query = sa.select(sa.func.count()).where(table.c.model == model, table.c.received >= since)
    count: int = session.execute(query).scalar_one()
    return count
