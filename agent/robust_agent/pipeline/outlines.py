"""The outlines of past days, stored once made: a report needs months of them, and digests are large."""

from contextlib import suppress
from itertools import groupby

import msgspec

from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import BEGINNING, DAY, END
from robust_agent.digests.layout import fingerprint
from robust_agent.metrics.summary import accumulator_keys
from robust_agent.metrics.time.outline import Outline
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.tree import stored_digests
from robust_agent.store import summaries


class _Kept(msgspec.Struct, array_like=True):
    made_for: str
    outline: Outline | None
    """None if the day was frozen under another task."""


class DayOutlines:
    def __init__(self, context: JobContext) -> None:
        self._context, task = context, context.layout.task
        self._key = fingerprint(task, accumulator_keys(task), Outline.__struct_fields__, *context.layout.gaps)
        self._days = list(summaries.buckets(context.session, context.name, DAY, BEGINNING, END))
        self._known: dict[int, Outline | None] = {}

    def before(self, until: int, count: int) -> dict[int, Outline]:
        """Of the latest days with rows that start before `until`."""
        days = [day for day in self._days if day < until][-count:]
        if unknown := [day for day in days if day not in self._known]:
            self._load(unknown[0], unknown[-1] + 1)
        if made := self._make([day for day in days if day not in self._known]):
            with self._context.session.transaction():
                summaries.keep_outlines(self._context.session, self._context.name, made)
        return {day: outline for day in days if (outline := self._known[day])}

    def _load(self, since: int, until: int) -> None:
        for day, data in summaries.outlines(self._context.session, self._context.name, since, until).items():
            with suppress(msgspec.DecodeError):  # Another release may have written it.
                if (kept := unpack(data, _Kept)).made_for == self._key:
                    self._known[day] = kept.outline

    def _make(self, days: list[int]) -> dict[int, bytes]:
        """Gives those that are worth keeping: the newest day changes with every row."""
        context, wanted = self._context, set(days)
        self._known |= dict.fromkeys(days)
        for is_wanted, together in groupby(self._days, wanted.__contains__):
            run = list(together)
            digests = stored_digests(context, DAY, run[0], run[-1] + 1) if is_wanted else ()
            for day, parts in groupby(digests, lambda part: part[0]):
                merged = context.layout.merge([its for _, its in parts])
                self._known[day] = context.layout.outline(merged, scores=True)
        return {day: pack(_Kept(self._key, self._known[day])) for day in days if day < context.clock - DAY}
