"""Reading rows that were set aside again, as after the configuration was mended."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.pipeline.intake import measurements
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.pipeline.intake.delivery import Delivery, Receipt, Rejected
from robust_agent.pipeline.intake.halves import insert_half
from robust_agent.pipeline.intake.load import Loaded
from robust_agent.pipeline.intake.naming import with_named_inputs
from robust_agent.readers.serving.kserve import Half, to_records
from robust_agent.records.frames import from_records
from robust_agent.records.names import numbered_ids
from robust_agent.store import outcomes, rejects
from robust_agent.store.database import Session
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.store.rejects import Defaults, SetAside
from robust_agent.values.columns import STILL_COUNTS, Cleaned, Reject
from robust_agent.values.spelling import fold
from robust_collectors.wire import Kind

_NO_ID = "\x01no id"


@dataclass(frozen=True)
class _Retried(Delivery):
    """Each row keeps the id, the time and the place that it would have had at first."""

    entries: Sequence[SetAside] = ()
    session_and_name: tuple[Session, str] | None = None
    """Given if they were set aside for their outcomes, which may have been put right since."""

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
        cleaned = replace(cleaned, rows=rows)
        return self._without_corrected(cleaned, *self.session_and_name) if self.session_and_name else cleaned

    def _without_corrected(self, cleaned: Cleaned, session: Session, name: str) -> Cleaned:
        """A correction often bears the same date, and would lose to the older record for coming first."""
        rows = cleaned.rows.with_columns(key=OUTCOME_KEY if self.kind == "predictions" else "id")
        standing = outcomes.latest(session, name, rows["key"].unique())
        both = rows.join(standing.select(key="id", stands="outcome", since="timestamp"), on="key")
        corrected = both.filter(pl.col("since") >= pl.col("timestamp"), pl.col("stands") != pl.col("outcome"))
        current = ~pl.col("row").is_in(corrected["row"].implode())
        rows = cleaned.rows.with_columns(outcome=pl.when(current).then("outcome"))
        gone = set(corrected["row"])
        return replace(cleaned, rows=rows, strays=[its for its in cleaned.strays if its.row not in gone])

    def set_aside(self, rejects: Sequence[Reject], clock: int) -> list[tuple[Rejected, SetAside]]:
        entries = [
            msgspec.structs.replace(self.entries[reject.row], reason=reject.reason) for reject in rejects
        ]
        return [(Rejected(entry.defaults.first_row, entry.reason, entry.line), entry) for entry in entries]


def retry(session: Session, name: str, model: Model, since: int, clock: int) -> Loaded:
    loaded = Loaded()
    for page in rejects.rejected(session, name, since):
        retry_page(session, name, model, page, clock, loaded)
    return loaded


def retry_page(
    session: Session, name: str, model: Model, page: list[SetAside], clock: int, loaded: Loaded | None = None
) -> None:
    loaded, model = loaded or Loaded(), with_named_inputs(session, name, model)
    groups = defaultdict(list)
    for entry in page:
        alike = (
            entry.source,
            entry.defaults.version,
            entry.defaults.shadow,
            is_about_the_outcome(entry, model),
        )
        groups[entry.kind, alike].append(entry)
    for (kind, _), entries in groups.items():
        if kind == "kserve":
            _retry_calls(session, name, model, entries, loaded)
        else:
            _retry_records(session, name, model, kind, entries, clock, loaded)


def is_about_the_outcome(entry: SetAside, model: Model) -> bool:
    if entry.reason.endswith(STILL_COUNTS):
        return True
    column = re.match("column '(.*?)': ", entry.reason)
    return column is not None and fold(column[1]) in (
        "outcome",
        fold(model.columns.get("outcome", "outcome")),
    )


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
    if for_outcomes := is_about_the_outcome(first, model):
        delivery = replace(delivery, session_and_name=(session, name))
    with session.transaction():
        rejects.release(session, name, readable)
        if kind == "measurements":
            receipt = measurements.write(session, name, model, delivery, clock)
        else:
            receipt = Intake(name, model, [delivery], clock).write(session, "file")[0].receipt()
    if for_outcomes:  # Most were stored all along.
        receipt = Receipt(receipt.accepted + receipt.duplicates, 0, receipt.rejected)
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
