"""Numbers that users report about a prediction, such as a rating."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import polars as pl
import sqlalchemy as sa

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.pipeline.intake import refusals
from robust_agent.pipeline.intake.bodies import Body, committing, records_delivery
from robust_agent.pipeline.intake.delivery import Delivery, Receipt
from robust_agent.records.answers import checked_numbers
from robust_agent.records.layout import find_fields
from robust_agent.records.names import read_ids
from robust_agent.records.timestamps import read_timestamps
from robust_agent.store import rejects, state
from robust_agent.store.database import Session
from robust_agent.store.schema import key, metadata, required
from robust_agent.values.cells import present, repeated
from robust_agent.values.columns import Cleaned
from robust_agent.values.problems import Problems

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

LARGEST = 1e100
"""Sums of the squares of such numbers stay finite."""
_KEY = ["id", "name", "timestamp"]
_LAST_CHANGE = "measured"


def store_measurements(session: Session, name: str, model: Model, bodies: Sequence[Body]) -> list[Receipt]:
    clock = times.now()
    receipts = [Receipt() for _ in bodies]
    with committing(session, name, bodies, clock):
        for receipt, body in zip(receipts, bodies, strict=True):
            for delivery in chain(_deliveries(body), body.later):
                receipt.add(write(session, name, model, delivery, clock))
    return receipts


def _clean(delivery: Delivery, model: Model, clock: int) -> Cleaned:
    frame = delivery.frame
    problems = Problems(frame.height)
    for reject in delivery.unreadable:
        problems.good[reject.row] = False
    fields = find_fields(frame, model, ("id", "name", "value", "timestamp"))
    nothing = repeated(None, pl.String, frame.height)
    columns = {field: read_ids(fields.get(field, nothing), problems) for field in ("id", "name")}
    values = checked_numbers(fields.get("value", nothing), problems).values
    columns["value"] = pl.Series(values, nan_to_null=True)
    for field, column in columns.items():
        problems.add(~present(column), f"it has no {field}; a measurement has an id, a name and a value")
    problems.blame(fields.get("value", nothing), np.abs(values) > LARGEST, f"is beyond ±{LARGEST:g}")
    instants, dated = read_timestamps(fields.get("timestamp", nothing), model, problems)
    rows = pl.DataFrame(columns | {"timestamp": np.where(dated, instants, clock), "dated": dated})
    return Cleaned(
        rows.with_row_index("row").filter(problems.good), [*delivery.unreadable, *problems.rejects()]
    )


def write(session: Session, name: str, model: Model, delivery: Delivery, clock: int) -> Receipt:
    """Inside the caller's transaction."""
    cleaned, screen = _clean(delivery, model, clock), refusals.Screen.of(session, name)
    refused = screen.measurements(cleaned.rows) if screen else []
    rows = cleaned.rows.filter(~pl.col("row").is_in([reject.row for reject in refused])).drop("row")
    fresh = _unseen(session, name, rows)
    if fresh.height:
        # First, because its row lock makes writers take turns: two of them then cannot deadlock.
        state.save(session, name, _LAST_CHANGE, clock)
        session.upsert(measurements, fresh.with_columns(model=pl.lit(name)).to_dicts())
    entries = delivery.set_aside(cleaned.rejects, clock)
    told_of_refusals, counted = refusals.count(delivery, refused, clock)
    kept = [entry for _, entry in entries]
    rejects.set_aside(session, name, (screen.blanked(kept, model) if screen else kept) + counted)
    return Receipt(fresh.height, rows.height - fresh.height, [told for told, _ in entries] + told_of_refusals)


def standing(session: Session, model: str, name: str, ids: pl.Series) -> pl.DataFrame:
    """For each of the ids that has this measurement, its latest `value`."""
    where = measurements.c.model == model, measurements.c.name == name
    found = session.lookup(measurements.c.id, ids.unique(), ["id", "timestamp", "value"], *where)
    return found.sort("timestamp").unique("id", keep="last").drop("timestamp")


def last_change(session: Session, model: str) -> int | None:
    return state.load(session, model, _LAST_CHANGE, int)


def forget(session: Session, model: str, ids: pl.Series) -> int:
    return session.delete_keys(measurements.c.id, ids, measurements.c.model == model)


def _deliveries(body: Body) -> list[Delivery]:
    return [records_delivery("measurements", body.records, "HTTP")] if body.records else body.deliveries


def _unseen(session: Session, model: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Without a date of its own, a value seen before must not undo a later correction."""
    rows = rows.unique(_KEY, keep="last")
    seen = session.lookup(
        measurements.c.id, rows["id"].unique(), [*_KEY, "value"], measurements.c.model == model
    )
    same_time = ~pl.col("dated") | (pl.col("timestamp") == pl.col("timestamp_seen"))
    repeats = rows.join(seen, on=["id", "name"], suffix="_seen").filter(
        same_time, pl.col("value").is_close(pl.col("value_seen"), rel_tol=1e-13)
    )
    return rows.join(repeats, on=_KEY, how="anti").drop("dated").sort(_KEY)
