"""Logged fields that are not monitored, watched only for appearing and vanishing."""

import msgspec

from robust_agent.core.arrays import Flags, Ints
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts, Told

WINDOW = 100
_MOST_FIELDS = 1000
_STEADY_WINDOWS = 3
_NOTICE_WINDOWS = 10
"""A field that came or went is the new normal after this long."""


class _Field(msgspec.Struct, array_like=True):
    new: bool
    """Neither in the reference nor in production's first rows, and not yet reported."""
    count: int = 0
    first: int = 0
    last: int = 0
    streak: int = 0
    """Windows in a row in which nearly every row had it."""
    optional: bool = False
    """It has been away before, so its absence says nothing."""
    change: Change | None = None
    reported: int = 0


class Fields(msgspec.Struct):
    known: list[str] = []
    """In the reference. It seldom has the same extras as a log, so that difference is no change."""
    rows: int = 0
    fields: dict[str, _Field] = {}

    def observe(self, times: Ints, present: dict[str, Flags]) -> list[Change]:
        if not present and not self.fields:
            self.rows += len(times)
            return []
        found: list[Change] = []
        start = 0
        while start < len(times):
            stop = min(len(times), start + WINDOW - self.rows % WINDOW)
            for name in sorted(present):
                self._count(name, times[start:stop][present[name][start:stop]])
            self.rows += stop - start
            if self.rows % WINDOW == 0:
                changes = (
                    self._judge(name, field, int(times[stop - 1])) for name, field in self.fields.items()
                )
                found += filter(None, changes)
                if len(self.fields) >= _MOST_FIELDS:  # Names that came once must not keep out later ones.
                    self.fields = {name: it for name, it in self.fields.items() if it.streak or it.change}
            start = stop
        return found

    def _count(self, name: str, times: Ints) -> None:
        if not len(times):
            return
        if name not in self.fields:
            if len(self.fields) >= _MOST_FIELDS:
                return
            self.fields[name] = _Field(self.rows >= WINDOW and name not in self.known, first=int(times[0]))
        field = self.fields[name]
        field.count += len(times)
        field.last = int(times[-1])

    def _judge(self, name: str, field: _Field, now: int) -> Change | None:
        count, field.count = field.count, 0
        was_steady = field.streak >= _STEADY_WINDOWS and not field.optional
        field.streak = field.streak + 1 if count >= 0.9 * WINDOW else field.streak * (count > 0)
        if field.change is not None:
            returned = count > 0 and field.optional
            if not returned and self.rows < field.reported + _NOTICE_WINDOWS * WINDOW:
                return None
            ended, field.change = msgspec.structs.replace(field.change, ended=now), None
            return ended
        if field.new and count >= WINDOW / 2:
            field.new = False
            return self._report(
                name, field, field.first, now, Told("a new field is being logged", Facts("field"))
            )
        if count == 0:
            field.optional = True
            if was_steady:
                return self._report(
                    name,
                    field,
                    field.last,
                    now,
                    Told("this field is no longer logged", Facts("field", fell=True)),
                )
        return None

    def _report(self, name: str, field: _Field, onset: int, now: int, told: Told) -> Change:
        field.reported = self.rows
        field.change = Change(f"field {self.rows} {name}", name, "field", onset, now, None, "", 0).saying(
            told, 1
        )
        return field.change
