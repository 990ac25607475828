"""Records as they came, and the answer that their sender gets."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.readers.files.bodies import check_rejected
from robust_agent.readers.files.reader import BrokenLine, Chunk
from robust_agent.records.clean import clean_outcomes, clean_predictions
from robust_agent.store.rejects import Defaults, SetAside
from robust_agent.values.columns import Cleaned, Reject
from robust_collectors.wire import Kind

_LONGEST_KEPT_RECORD = 1 << 20


class Rejected(msgspec.Struct, frozen=True, omit_defaults=True):
    row: int
    """Its place among the records sent, from 0."""
    reason: str
    line: int | None = None


class Receipt(msgspec.Struct):
    accepted: int = 0
    duplicates: int = 0
    rejected: list[Rejected] = []

    def add(self, other: "Receipt") -> None:
        self.accepted += other.accepted
        self.duplicates += other.duplicates
        self.rejected += other.rejected
        check_rejected(self.rejected)


@dataclass
class Tally:
    """What became of one delivery's records."""

    sent: int
    duplicates: list[int] = field(default_factory=list)
    """Their rows in the frame, in order."""
    rejected: list[Rejected] = field(default_factory=list)

    def receipt(self) -> Receipt:
        return Receipt(
            self.sent - len(self.duplicates) - len(self.rejected), len(self.duplicates), self.rejected
        )

    def part(self, start: int, stop: int) -> "Tally":
        """For one sender, where several senders' records were pooled."""
        duplicates = self.duplicates[bisect_left(self.duplicates, start) : bisect_left(self.duplicates, stop)]
        first, last = (
            bisect_left(self.rejected, row, key=lambda reject: reject.row) for row in (start, stop)
        )
        rejected = [Rejected(reject.row - start, reject.reason) for reject in self.rejected[first:last]]
        return Tally(stop - start, duplicates, rejected)


@dataclass(frozen=True)
class Delivery:
    kind: Kind
    frame: pl.DataFrame
    source: str
    defaults: Defaults = field(default_factory=Defaults)
    source_digest: str | None = None
    lines: pl.Series | None = None
    """In a file, the line of each row."""
    broken: Sequence[BrokenLine] = ()
    broken_before: int = 0
    unreadable: Sequence[Reject] = ()
    """Rows of the frame that only hold the place of a record."""
    originals: Sequence[object] | None = None
    """The records that the frame was built from, if it was."""
    earlier_digest: str | None = None

    @classmethod
    def of(cls, kind: Kind, chunk: Chunk, source: str, defaults: Defaults, digest: str | None) -> "Delivery":
        defaults = msgspec.structs.replace(defaults, first_row=chunk.first_row)
        return cls(
            kind, chunk.frame, source, defaults, digest, chunk.lines, chunk.broken, chunk.broken_before
        )

    def clean(self, model: Model, clock: int) -> Cleaned:
        if self.kind == "outcomes":
            cleaned = clean_outcomes(self.frame, model, now=clock)
        else:
            cleaned = clean_predictions(self.frame, model, now=clock, **msgspec.structs.asdict(self.defaults))
        if not self.unreadable:
            return cleaned
        first_reasons = {reject.row: reject for reject in [*cleaned.rejects, *self.unreadable]}
        rows = cleaned.rows.filter(~pl.col("row").is_in(first_reasons))
        strays = [stray for stray in cleaned.strays if stray.row not in first_reasons]
        return Cleaned(rows, list(first_reasons.values()), cleaned.notes, strays)

    def set_aside(self, rejects: Sequence[Reject], clock: int) -> list[tuple[Rejected, SetAside]]:
        """What to tell the sender, and what to keep, for each of the rejects and broken lines."""
        broken_lines = [broken.line for broken in self.broken]
        lines = self.lines.to_list() if self.lines is not None and (rejects or self.broken) else []
        found = []
        for reject, record in zip(rejects, self._records([reject.row for reject in rejects]), strict=True):
            line = lines[reject.row] if lines else None
            place = reject.row + bisect_left(broken_lines, line or 0)
            found.append(self._entry(place, reject.row, line, reject.reason, record, clock))
        for earlier, broken in enumerate(self.broken):
            place = earlier + bisect_left(lines, broken.line)
            found.append(self._entry(place, 0, broken.line, broken.reason, broken.text, clock))
        return sorted(found, key=lambda entry: entry[0].row)

    def _entry(
        self, place: int, row: int, line: int | None, reason: str, record: str, clock: int
    ) -> tuple[Rejected, SetAside]:
        first_row = self.defaults.first_row
        defaults = msgspec.structs.replace(self.defaults, first_row=first_row + row)
        kept = SetAside(self.kind, clock, self.source, self.source_digest, line, reason, record, defaults)
        return Rejected(first_row + self.broken_before + place, reason, line), kept

    def _records(self, rows: list[int]) -> list[str]:
        if not rows:
            return []
        if self.originals is not None:
            records: Iterable[object] = (self.originals[row] for row in rows)
        else:
            # Fields that only other records of the batch have would make a resend look new.
            named = self.frame[rows].iter_rows(named=True)
            records = ({name: value for name, value in row.items() if value is not None} for row in named)
        return [_as_json(record)[:_LONGEST_KEPT_RECORD] for record in records]


def _spelled_out(value: object) -> object:
    """JSON would have null for NaN and infinity, and a retry would take a weight of null for 1."""
    if isinstance(value, dict):
        return {name: _spelled_out(item) for name, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _as_json(record: object) -> str:
    try:
        return msgspec.json.encode(_spelled_out(record), enc_hook=str).decode()
    except (TypeError, UnicodeError):
        return ascii(record)
    except RecursionError:
        return "(nested too deeply to keep)"
