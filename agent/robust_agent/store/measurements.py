"""Numbers that users report about a prediction, such as a rating."""

from collections.abc import Collection

import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.store import state
from robust_agent.store.blocks import MEASURED_IDS, BlockStore, in_steps, pack_blocks
from robust_agent.store.database import Session
from robust_agent.store.schema import key, metadata, required
from robust_agent.values.columns import MEASURED
from robust_agent.values.spelling import fold

# Corrected values stay, as outcomes do: that is how an old file is known to be old.
measurements = sa.Table(
    "measurements",
    metadata,
    key("model"),
    key("id"),
    key("name"),
    key("timestamp", sa.BigInteger),
    required("value", sa.Double),
    sqlite_with_rowid=False,
)

_KEY = ["id", "name", "timestamp"]
_LAST_CHANGE, _TURN = "measured", "measuring"
_MANY = 2000


def add(session: Session, model: str, rows: pl.DataFrame, clock: int) -> int:
    """Inside the caller's transaction. Counts those that were new.

    Without a date of its own, a value seen before must not undo a later correction.
    """
    rows = rows.unique(_KEY, keep="last")
    if rows.height:
        # Its row lock makes writers take turns: two can neither deadlock, nor both bring a first value.
        state.save(session, model, _TURN, clock)
    seen = session.lookup(
        measurements.c.id, rows["id"].unique(), [*_KEY, "value"], measurements.c.model == model
    )
    same_time = ~pl.col("dated") | (pl.col("timestamp") == pl.col("timestamp_seen"))
    repeats = rows.join(seen, on=["id", "name"], suffix="_seen").filter(
        same_time, pl.col("value").is_close(pl.col("value_seen"), rel_tol=1e-13)
    )
    fresh = rows.join(repeats, on=_KEY, how="anti").drop("dated").sort(_KEY)
    if fresh.height:
        state.save(session, model, _LAST_CHANGE, clock)
        session.upsert(measurements, fresh.with_columns(model=pl.lit(model)).to_dicts())
        earlier = seen.select("id", "name", first=False).unique()
        changed = fresh.select("id", "name").unique().join(earlier, on=["id", "name"], how="left")
        changed = changed.with_columns(pl.col("first").fill_null(True), timestamp=pl.lit(clock, pl.Int64))
        BlockStore(session, model, MEASURED_IDS).put(pack_blocks(changed))
    return fresh.height


def standing(session: Session, model: str, name: str, ids: pl.Series) -> pl.DataFrame:
    """For each of the ids that has this measurement, its latest `value`."""
    return _latest(session, model, ids, measurements.c.name == name).drop("name")


def joined(
    session: Session, model: str, rows: pl.DataFrame, names: Collection[str] | None = None
) -> pl.DataFrame:
    """The rows with all their standing measurements, or with these, whether or not a metric reads them."""
    if (names is not None and not names) or last_change(session, model) is None:
        return rows
    found = _latest(session, model, rows["id"])
    wanted = None if names is None else set(map(fold, names))
    for (name,), its in sorted(found.partition_by("name", as_dict=True).items()):
        if wanted is None or fold(name) in wanted:
            rows = beside(rows, name, its.drop("name"))
    return rows


def beside(rows: pl.DataFrame, name: str, found: pl.DataFrame) -> pl.DataFrame:
    """A shadow has the id of a measured row, but nobody saw its answer."""
    sent = rows.select("id", "shadow").join(found, on="id", how="left", maintain_order="left")
    return rows.with_columns(sent.select(pl.when(~pl.col("shadow")).then("value").alias(MEASURED + name)))


def _latest(session: Session, model: str, ids: pl.Series, *also: sa.ColumnElement[bool]) -> pl.DataFrame:
    where = measurements.c.model == model, *also
    if len(ids) > _MANY:  # Few rows are rated, so the ids that have any measurement may be far fewer.
        some = sa.select(measurements.c.id).where(where[0]).limit(len(ids) // 2).subquery()
        if session.execute(sa.select(sa.func.count()).select_from(some)).scalar_one() < len(ids) // 2:
            text = session.execute(sa.select(session.backend.json_list(some.c.id))).scalar()
            rated = pl.Series(msgspec.json.decode(text or "[]"), dtype=pl.String)
            ids = ids.filter(ids.is_in(rated.implode()))
    found = session.lookup(measurements.c.id, ids.unique(), [*_KEY, "value"], *where)
    return found.sort("timestamp").unique(["id", "name"], keep="last").drop("timestamp")


def folded(session: Session, model: str, name: str, ids: pl.Series) -> pl.DataFrame:
    """As `standing`, without the first values that the jobs are still to add to the summaries."""
    found, shelf = standing(session, model, name, ids), BlockStore(session, model, MEASURED_IDS)
    for step in in_steps(shelf.find()) if found.height else ():
        found = found.join(shelf.read(step).filter("first", name=name), on="id", how="anti")
    return found


def last_change(session: Session, model: str) -> int | None:
    return state.load(session, model, _LAST_CHANGE, int)


def forget(session: Session, model: str, ids: pl.Series) -> int:
    return session.delete_keys(measurements.c.id, ids, measurements.c.model == model)
