"""Reading rows that were set aside again, as after the configuration was mended."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.pipeline.intake import measurements
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.pipeline.intake.delivery import Delivery, Rejected
from robust_agent.pipeline.intake.halves import insert_half
from robust_agent.pipeline.intake.load import Loaded
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.readers.serving.kserve import Half, to_records
from robust_agent.records.frames import from_records
from robust_agent.records.names import numbered_ids
from robust_agent.store import rejects
from robust_agent.store.database import Session
from robust_agent.store.rejects import Defaults, SetAside
from robust_agent.values.columns import Cleaned, Reject
from robust_collectors.wire import Kind

_NO_ID = "\x01no id"


@dataclass(frozen=True)
class _Retried(Delivery):
    """Each row keeps the id, the time and the place that it would have had at first."""

    entries: Sequence[SetAside] = ()

    def clean(self, model: Model, clock: int) -> Cleaned:
        cleaned = super().clean(model, clock)
        entries = [self.entries[row] for row in cleaned.rows["row"]]
        received = pl.Series([entry.received for entry in entries], dtype=pl.Int64)
        ids = [numbered_ids(entry.defaults.id_prefix, entry.defaults.first_row, 1)[0] for entry in entries]
        rows = cleaned.rows.with_columns(
            timestamp=pl.when("dated").then("timestamp").otherwise(received),
            id=pl.when(pl.col("id").str.starts_with(_NO_ID))
            .then(pl.Series(ids, dtype=pl.String))
            .otherwise("id"),
        )
        return Cleaned(rows, cleaned.rejects)

    def set_aside(self, rejects: Sequence[Reject], clock: int) -> list[tuple[Rejected, SetAside]]:
        entries = [
            msgspec.structs.replace(self.entries[reject.row], reason=reject.reason) for reject in rejects
        ]
        return [(Rejected(entry.defaults.first_row, entry.reason, entry.line), entry) for entry in entries]


def retry(session: Session, name: str, model: Model, since: int, clock: int) -> Loaded:
    loaded, model = Loaded(), with_named_inputs(session, name, model)
    for page in rejects.rejected(session, name, since):
        groups = defaultdict(list)
        for entry in page:
            groups[entry.kind, entry.source, entry.defaults.version, entry.defaults.shadow].append(entry)
        for (kind, *_), entries in groups.items():
            if kind == "kserve":
                _retry_calls(session, name, model, entries, loaded)
            else:
                _retry_records(session, name, model, kind, entries, clock, loaded)
    return loaded


def _retry_records(
    session: Session, name: str, model: Model, kind: Kind, entries: list[SetAside], clock: int, loaded: Loaded
) -> None:
    readable, records = [], []
    for entry in entries:
        try:
            records.append(msgspec.json.decode(entry.record, type=dict))
            readable.append(entry)
        except (msgspec.DecodeError, RecursionError):
            loaded.add_problem(entry.source, Rejected(entry.defaults.first_row, entry.reason, entry.line))
    if not readable:
        return
    first = readable[0]
    frame, unreadable = from_records(records)
    defaults = Defaults(first.defaults.version, first.defaults.shadow, _NO_ID)
    delivery = _Retried(kind, frame, first.source, defaults, unreadable=unreadable, entries=readable)
    with session.transaction():
        rejects.release(session, name, readable)
        if kind == "measurements":
            receipt = measurements.write(session, name, model, delivery, clock)
        else:
            receipt = Intake(name, model, [delivery], clock).write(session, "file")[0].receipt()
    loaded.add(first.source, receipt)


def _retry_calls(session: Session, name: str, model: Model, entries: list[SetAside], loaded: Loaded) -> None:
    """Halves that now fit the model go back to the job that joins them."""
    for entry in entries:
        halves = {half.side: half for half in msgspec.json.decode(entry.record, type=list[Half])}
        try:
            loaded.accepted += len(to_records(halves.get("request"), halves.get("response"), model))
        except UserError as error:
            loaded.add_problem(entry.source, Rejected(0, str(error)))
            continue
        with session.transaction():
            rejects.release(session, name, [entry])
            for half in halves.values():
                insert_half(session, name, half, entry.received)
