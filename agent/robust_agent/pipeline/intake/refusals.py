"""Records that are readable, yet must not be stored. They are counted, and nothing of them is kept."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.times import to_datetime
from robust_agent.pipeline.intake import mentions
from robust_agent.pipeline.intake.delivery import Delivery, Rejected
from robust_agent.store import gate as gates
from robust_agent.store import removal
from robust_agent.store.database import Session
from robust_agent.store.gate import Buried, Gate
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.store.rejects import SetAside
from robust_agent.values.columns import Reject

FORGOTTEN = "refused, and not kept: the id or unit was forgotten"


@dataclass(frozen=True)
class Screen:
    session: Session
    name: str
    gate: Gate

    @classmethod
    def of(cls, session: Session, name: str) -> "Screen | None":
        """None for a model that refuses nothing. It holds until the caller's transaction ends."""
        gate = gates.read(session, name)
        return None if gate is None else cls(session, name, gate)

    def predictions(self, rows: pl.DataFrame) -> list[Reject]:
        forgotten = self.forgotten(rows)
        if forgotten.any():
            # Their outcomes will come without the unit.
            gates.bury(self.session, self.name, self.gate, "id", rows["id"].filter(forgotten))
            forgotten = rows["id"].is_in(rows["id"].filter(forgotten).implode())
        return self._refused(rows, forgotten, self._frozen(rows))

    def outcomes(self, rows: pl.DataFrame) -> list[Reject]:
        """An outcome that a stored row awaits is welcome, whatever its date."""
        orphaned, frozen = self._buried("outcome", rows["id"]), self._frozen(rows)
        doubtful = rows["id"].filter(orphaned | frozen).unique()
        unawaited = rows["id"].is_in(removal.unawaited(self.session, self.name, doubtful).implode())
        return self._refused(
            rows, self._buried("id", rows["id"]) | (orphaned & unawaited), frozen & unawaited
        )

    def measurements(self, rows: pl.DataFrame) -> list[Reject]:
        return [Reject(row, FORGOTTEN) for row in rows["row"].filter(self._buried("id", rows["id"]))]

    def forgotten(self, rows: pl.DataFrame) -> pl.Series:
        by_id = self._buried("id", rows["id"]) | self._buried("id", rows["outcome_id"])
        by_unit, keys = self._buried("unit", rows["unit"]), rows.select(OUTCOME_KEY).to_series()
        # A row that names no unit is theirs if it awaits an outcome of theirs that no other unit does.
        theirs = keys.is_in(keys.filter(by_unit).implode()) | self._buried(
            "case", keys.set(rows["unit"].is_not_null(), None)
        )
        shared = keys.is_in(keys.filter(rows["unit"].is_not_null() & ~by_unit).implode())
        return by_id | by_unit | (theirs & ~shared).fill_null(False)

    def blanked(self, entries: Sequence[SetAside], model: Model) -> list[SetAside]:
        """Unreadable records, emptied where they name an id or a unit that was forgotten."""
        if self.gate.salt is None or not entries:
            return list(entries)
        found = mentions.table(mentions.in_reject(entry, model) for entry in entries)
        by_id = found["maybe_id"] & self._buried("id", found["name"])
        places = set(
            found["place"].filter(by_id | (found["maybe_unit"] & self._buried("unit", found["name"])))
        )
        return [_count(entry, FORGOTTEN, 1) if n in places else entry for n, entry in enumerate(entries)]

    def _buried(self, kind: Buried, names: pl.Series) -> pl.Series:
        return gates.is_buried(self.session, self.name, self.gate, kind, names)

    def _frozen(self, rows: pl.DataFrame) -> pl.Series:
        line = self.gate.frozen_until
        return pl.repeat(False, rows.height, eager=True) if line is None else rows["timestamp"] < line

    def _refused(self, rows: pl.DataFrame, forgotten: pl.Series, frozen: pl.Series) -> list[Reject]:
        line = to_datetime(self.gate.frozen_until or 0)
        expired = f"refused, and not kept: retention has closed the days before {line:%Y-%m-%d} UTC"
        reasons = ((FORGOTTEN, forgotten), (expired, frozen & ~forgotten))
        return [Reject(row, reason) for reason, chosen in reasons for row in rows["row"].filter(chosen)]


def count(delivery: Delivery, refused: Sequence[Reject], clock: int) -> tuple[list[Rejected], list[SetAside]]:
    """What to tell the sender of each refused row, and one entry to keep for each reason."""
    without_contents = replace(delivery, originals=range(delivery.frame.height))
    by_reason: dict[str, list[tuple[Rejected, SetAside]]] = {reject.reason: [] for reject in refused}
    for told, entry in without_contents.set_aside(refused, clock) if refused else ():
        if told.reason in by_reason:  # The others are broken lines.
            by_reason[told.reason].append((told, entry))
    kept = [_count(its[0][1], reason, len(its)) for reason, its in by_reason.items()]
    return [told for its in by_reason.values() for told, _ in its], kept


def _count(entry: SetAside, reason: str, records: int) -> SetAside:
    # Equal entries are stored once. A file's differ by their line; the others need something to differ by.
    mark = "" if entry.source_digest else f"({secrets.token_hex(8)})"
    reason += f" ({records:,} records)" if records > 1 else ""
    return msgspec.structs.replace(entry, reason=reason, record=mark, records=records)
