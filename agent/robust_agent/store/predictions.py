"""The narrow `predictions` table: it knows repeats, and leads an outcome to its rows."""

import zlib
from collections.abc import Sequence

import polars as pl
import sqlalchemy as sa

from robust_agent.store.database import Session
from robust_agent.store.schema import predictions
from robust_agent.values.columns import CLASS_SCORE, WEIGHT, Reject

OUTCOME_KEY = pl.coalesce("outcome_id", "id")
_KEY = ["id", "version"]
_ANSWER = ["prediction", "score", "scores_checksum"]
# The same score, once as float32 and once as text, is a repeat and not a conflict.
_SCORE_TOLERANCE = 1e-6


def narrow(rows: pl.DataFrame) -> pl.DataFrame:
    """The table's columns, `row`, and `first` where a key is not a repeat. Sorted by key."""
    weighted = [
        pl.col(name) * (1 + zlib.crc32(name.encode()) / 2**32)
        for name in rows.columns
        if name.startswith(CLASS_SCORE)
    ]
    checksum = pl.sum_horizontal(weighted) if weighted else pl.lit(None, pl.Float64)
    if WEIGHT in rows.columns:
        # A weight of 1 adds nothing, and the logarithm keeps a large one from drowning the scores.
        weight = pl.when(pl.col(WEIGHT) != 1).then(((pl.col(WEIGHT) + 1) / 2).log())
        checksum = pl.coalesce(checksum + weight, checksum, weight)
    kept = rows.select(
        *_KEY,
        *("row", "outcome_id", "timestamp", "shadow", "prediction", "score"),
        scores_checksum=checksum,
        outcome=pl.when(pl.col("outcome_id").is_null()).then("outcome"),
    )
    kept = kept.sort(_KEY if rows["version"].n_unique() > 1 else "id", maintain_order=True)
    return kept.with_columns(first=pl.any_horizontal(pl.col(_KEY).ne_missing(pl.col(_KEY).shift())))


def insert(session: Session, model: str, batch: int, rows: pl.DataFrame) -> tuple[list[int], list[Reject]]:
    """Insert narrow rows. Gives the `row` of each duplicate, and the conflicts."""
    firsts = rows.filter("first").drop("row", "first")
    if session.insert_new(predictions, firsts, model=model, batch=batch) == rows.height:
        return [], []
    stored = session.lookup(
        predictions.c.id, rows["id"].unique(), [*_KEY, *_ANSWER, "batch"], predictions.c.model == model
    )
    repeats = rows.join(stored, on=_KEY, suffix="_stored").filter(
        ~pl.col("first") | (pl.col("batch") != batch)
    )
    same = _same_answer() & _close("score") & _close("scores_checksum")
    conflicts = repeats.filter(~same).iter_rows(named=True)
    return repeats.filter(same)["row"].to_list(), [Reject(row["row"], _conflict(row)) for row in conflicts]


def _same_answer() -> pl.Expr:
    """A fraction is the same as its float32 form."""
    new, stored = pl.col("prediction"), pl.col("prediction_stored")
    one, other = (text.cast(pl.Float64, strict=False) for text in (new, stored))
    narrowed = (one.cast(pl.Float32).cast(pl.Float64) == other) | (
        other.cast(pl.Float32).cast(pl.Float64) == one
    )
    # Classes such as 1.1 and 1.10, or 16777216 and 16777217, stay apart.
    return new.eq_missing(stored) | (narrowed & (one != other) & (one != one.round())).fill_null(False)


def _close(name: str) -> pl.Expr:
    new, stored = pl.col(name), pl.col(f"{name}_stored")
    near = new.is_close(stored, rel_tol=_SCORE_TOLERANCE, abs_tol=_SCORE_TOLERANCE)
    return new.eq_missing(stored) | near.fill_null(False)


def _conflict(row: dict[str, object]) -> str:
    stored = row["prediction_stored"]
    same = stored == row["prediction"]
    difference = "another score or weight" if same else f"another prediction ({stored})"
    return f"conflict: id {row['id']!r} is already stored for this version with {difference}"


def stored(session: Session, model: str, ids: pl.Series) -> pl.DataFrame:
    """The `id`, `version`, `timestamp` and `batch` of every row that has one of the distinct ids."""
    wanted = [*_KEY, "timestamp", "batch"]
    return session.lookup(predictions.c.id, ids, wanted, predictions.c.model == model)


def times_of(session: Session, model: str, ids: pl.Series, other_than: Sequence[int]) -> pl.Series:
    """The timestamps of the predictions with these ids, outside some batches."""
    where = predictions.c.model == model, predictions.c.batch.not_in(other_than)
    return session.lookup(predictions.c.id, ids, ["id", "timestamp"], *where)["timestamp"]


def awaiting(session: Session, model: str, keys: pl.Series, other_than: Sequence[int]) -> pl.DataFrame:
    """The `key` and `timestamp` of the predictions that these outcome ids belong to, outside some batches."""
    where = predictions.c.model == model, predictions.c.batch.not_in(other_than)
    by_id = session.lookup(
        predictions.c.id, keys, ["id", "timestamp"], *where, predictions.c.outcome_id.is_(None)
    )
    found = [by_id.rename({"id": "key"})]
    shared = predictions.c.outcome_id.is_not(None)
    # min() makes both databases ask the partial index, which is empty for most models.
    if session.execute(sa.select(sa.func.min(predictions.c.outcome_id)).where(where[0], shared)).scalar():
        by_outcome_id = session.lookup(
            predictions.c.outcome_id, keys, ["outcome_id", "timestamp"], *where, shared
        )
        found.append(by_outcome_id.rename({"outcome_id": "key"}))
    return pl.concat(found)
