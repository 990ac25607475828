"""Taking in the numbers that users report about a prediction, such as a rating."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.pipeline.intake import refusals
from robust_agent.pipeline.intake.bodies import Body, committing, records_delivery
from robust_agent.pipeline.intake.delivery import Delivery, Receipt
from robust_agent.records.layout import find_fields
from robust_agent.records.names import read_ids
from robust_agent.records.timestamps import read_timestamps
from robust_agent.store import measurements, rejects
from robust_agent.store.database import Session
from robust_agent.values.cells import present, repeated
from robust_agent.values.columns import Cleaned
from robust_agent.values.numbers import checked_numbers
from robust_agent.values.problems import Problems

LARGEST = 1e100
"""Sums of the squares of such numbers stay finite."""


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
    new = measurements.add(session, name, rows, clock)
    entries = delivery.set_aside(cleaned.rejects, clock)
    told_of_refusals, counted = refusals.count(delivery, refused, clock)
    kept = [entry for _, entry in entries]
    rejects.set_aside(session, name, (screen.blanked(kept, model) if screen else kept) + counted)
    return Receipt(new, rows.height - new, [told for told, _ in entries] + told_of_refusals)


def _deliveries(body: Body) -> list[Delivery]:
    return [records_delivery("measurements", body.records, "HTTP")] if body.records else body.deliveries
