"""One arm's summaries by day and by hour, as evidence that allows for time and for uneven labels."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Categories, Ints, Rows
from robust_agent.core.times import DAY, HOUR
from robust_agent.digests.digest import Digest
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.strata import Strata
from robust_agent.metrics.summary import Summary, folded, merge, summarise
from robust_agent.metrics.time.course import Slicing, Timing
from robust_agent.metrics.time.outline import Outline
from robust_agent.metrics.time.periods import Span, by_period, courses, grouped
from robust_agent.tasks import Task
from robust_agent.values.segments import MAX_SEGMENT_VALUES, OTHER

_ALL = ""
"""In place of a version: an arm has only one."""


class Setting(NamedTuple):
    """What is known beside a trial's own rows."""

    pasts: Sequence[Sequence[Outline]] = ((),)
    """Runs of earlier days. The one that allows for most counts."""
    timezone: str = "UTC"


UNKNOWN = Setting()


class Calendar:
    """Only the segments that are `judged` by themselves are kept by period."""

    def __init__(self, task: Task, judged: Collection[str], setting: Setting, *, dated: bool = True) -> None:
        """Unless `dated`, nothing is kept by period."""
        self.task, self._judged, self._setting, self._dated = task, judged, setting, dated
        self.summary = Summary()
        self.segments: dict[str, dict[str, Summary]] = defaultdict(dict)
        self._span = Span()
        self._digests: dict[int, dict[int, Digest]] = {DAY: {}, HOUR: {}}
        self._outlines: dict[tuple[int, int], Outline] = {}
        self._evidence: dict[Slicing | None, Evidence] = {}

    def add(self, rows: Rows, times: Ints, segments: dict[str, Categories]) -> None:
        if not len(rows):
            return
        self._evidence.clear()
        segments = {name: capped(self.segments[name], column) for name, column in segments.items()}
        for name, column in segments.items():
            self._join(self.segments[name], self._by_value(rows, column))
        if not self._dated:
            self.summary = merge(self.task, [self.summary, summarise(self.task, rows)])
            return
        self._span.add(times)
        self._digests = {period: self._digests[period] for period in self._span.periods}
        parts = []
        for start, places in by_period(times, self._span.periods[-1]):
            own = rows[places]
            slices = {
                name: self._by_value(own, Categories(column.codes[places], column.values))
                for name, column in segments.items()
                if name in self._judged
            }
            parts.append(Digest({_ALL: summarise(self.task, own)}, segments=slices))
            for period, known in self._digests.items():
                digest = known.setdefault(start // period * period, Digest({}, segments={}))
                self._outlines.pop((period, start // period * period), None)
                self._join(digest.served, parts[-1].served)
                for name, values in slices.items():
                    self._join(digest.segments.setdefault(name, {}), values)
        self.summary = merge(self.task, [self.summary, *(its.served[_ALL] for its in parts)])

    def evidence(self, of: Slicing | None = None) -> Evidence:
        """All rows, or one segment value's."""
        if of not in self._evidence:
            period = self._span.periods[-1]
            found = {start: _slice(its, of) for start, its in sorted(self._digests[period].items())}
            periods = {start: its for start, its in found.items() if its}
            strata = Strata(periods, period, timezone=self._setting.timezone)
            if of:
                whole, own = self.evidence(), folded(self.task, self.segments[of[0]].get(of[1], Summary()))
                strata, timing = (
                    strata._replace(whole=whole.labels, subject=of[0]),
                    whole.timing._replace(of=of),
                )
            else:
                own = folded(self.task, self.summary)
                strata, timing = strata._replace(segments=self.segments), self._timing(own)
            self._evidence[of] = Evidence(self.task, own, strata=strata, timing=timing)
        return self._evidence[of]

    def _timing(self, whole: Summary) -> Timing:
        for period, known in self._digests.items():
            for start in (start for start in known if (period, start) not in self._outlines):
                self._outlines[period, start] = known[start].outline(self.task)
        outlines = {
            period: {start: self._outlines[period, start] for start in sorted(known)}
            for period, known in self._digests.items()
        }
        return Timing(
            courses(self.task, whole, outlines, self._setting.pasts), self._span.since, self._span.until
        )

    def _by_value(self, rows: Rows, column: Categories) -> dict[str, Summary]:
        groups = grouped(column.codes.astype(np.int64))
        return {column.values[code]: summarise(self.task, rows[places]) for code, places in groups}

    def _join(self, known: dict[str, Summary], new: dict[str, Summary]) -> None:
        for key, summary in new.items():
            known[key] = merge(self.task, [known[key], summary]) if key in known else summary


def capped(known: dict[str, Summary], column: Categories) -> Categories:
    """Values that come after the first so many are pooled. The others are added to `known`."""
    places: dict[str, int] = {}
    codes = np.zeros(len(column.values), np.int32)
    for code in np.unique(column.codes):
        value = column.values[code]
        value = value if value in known or len(known) < MAX_SEGMENT_VALUES else OTHER
        known.setdefault(value, Summary())
        codes[code] = places.setdefault(value, len(places))
    return Categories(codes[column.codes], list(places))


def _slice(digest: Digest, of: Slicing | None) -> Summary | None:
    return digest.served[_ALL] if of is None else digest.segments.get(of[0], {}).get(of[1])
