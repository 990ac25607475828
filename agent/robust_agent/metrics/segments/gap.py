"""How far apart the best and the worst of some groups lie.

The lower bound is the highest of every pair's, at a level that allows for the number of pairs: the extremes
of equal groups differ by luck. The upper bound needs no such allowance, for the true extremes are one pair.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Collapse, Estimate, Judgement, Verdict, finite_estimate
from robust_agent.core.times import to_datetime
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Allowed
from robust_agent.metrics.outside import why_open

_CONTENDERS = 25
"""On either side. Only they are measured again, at stricter levels."""
_UNKNOWN = 1e300


class Group(Struct, frozen=True):
    """One end of a gap. Its interval leaves out the good and bad days that all groups share."""

    segment: str
    value: float
    low: float | None
    high: float | None
    labelled: int


class _Pair(NamedTuple):
    bound: float
    upper: str
    lower: str


class Gap:
    """`evidence` gives a group's rows. Those of thousands are not all held at once."""

    def __init__(
        self,
        metric: str,
        of_class: str | None,
        limit: float,
        whole: Evidence,
        groups: Collection[str],
        evidence: Callable[[str], Evidence],
    ) -> None:
        self._metric, self._of_class, self._limit, self._whole = metric, of_class, limit, whole
        self._about = described(whole.task, metric, of_class)
        self._count = max(len(groups), 2)
        self._found: dict[bool, dict[str, Allowed]] = {False: {}, True: {}}
        self._labelled: dict[str, int] = {}
        self._doubt: str | None = None
        held, self._evidence = {}, evidence
        for name in groups:
            rows = evidence(name)
            self._found[False][name] = found = self._allowed(rows, 1)
            self._found[True][name] = found if rows.alone is rows else self._allowed(rows.alone, 1)
            self._labelled[name], self._doubt = rows.summary.labelled, self._doubt or rows.doubt
            if len(groups) <= 2 * _CONTENDERS:
                held[name] = rows
        names, (_, low, high) = _bounded(self._found[True])
        ranked = np.concatenate([np.argsort(-low)[:_CONTENDERS], np.argsort(high)[:_CONTENDERS]])
        self._contenders = held or {names[at]: evidence(names[at]) for at in np.unique(ranked)}

    @property
    def ends(self) -> tuple[Group, Group] | None:
        """The best and the worst. Where neither way is better, the highest and the lowest."""
        groups = [
            Group(name, its.shown.value, its.shown.low, its.shown.high, self._labelled[name])
            for name, its in self._found[False].items()
            if its.shown.value is not None
        ]
        if len(groups) < 2:
            return None
        # Of equal values, the one with most labels says most.
        top = max(groups, key=lambda its: (its.value, its.labelled))
        bottom = min((its for its in groups if its is not top), key=lambda its: (its.value, -its.labelled))
        way = self._about.direction
        turned = way == "lower" or (way == "zero" and abs(bottom.value) < abs(top.value))
        return (bottom, top) if turned else (top, bottom)

    def is_violated(self, chances: float, *, alone: bool = False) -> bool:
        least = self._least(self._contenders, chances, alone)
        return least is not None and least.bound > self._limit

    def judge(self, *, alone: bool = False) -> Judgement:
        """`alone`: as if no other days were to come, or had been."""
        found = self._found[alone]
        lacking = [name for name, its in found.items() if its.judged.low is None or its.judged.high is None]
        if (ends := self.ends) is None:
            reason = _unmeasured(lacking, found) if lacking else "a gap takes two values with rows"
            return Judgement("undecided", Estimate(None, reason=reason), reason)
        least, most = self._least(self._contenders, 1, alone), _furthest(found, surely=False)
        low, high = (max(least.bound, 0), most.bound) if least and most else (math.nan, math.nan)
        value = abs(ends[0].value - ends[1].value)
        shown = finite_estimate(value, low, high if high < _UNKNOWN else math.inf, "the gap is too large")
        verdict: Verdict = "violated" if low > self._limit else "undecided"
        collapse, why = None, None
        if verdict == "violated":
            if least and {least.upper, least.lower} != {its.segment for its in ends}:
                why = f"the surest gap is between {least.upper} and {least.lower}"
        elif not alone and (collapse := self._collapse()):
            since = collapse.since.astimezone(ZoneInfo(self._whole.strata.timezone))
            why = f"since {since:%Y-%m-%d %H:%M}, the gap is {collapse.value:.3g}, surely beyond the limit"
        elif lacking:
            why = _unmeasured(lacking, found)
        elif most and max(high, value) > self._limit:
            why = self._why_open(most, found)
        elif not (why := self._doubt or self._unknown_outcomes(shown)):
            verdict = "met"
        return Judgement(verdict, shown, why, collapse=collapse)

    def _allowed(self, rows: Evidence, chances: float) -> Allowed:
        return rows.allowed(self._metric, self._of_class, rows.level(chances))

    def _least(self, groups: Mapping[str, Evidence], chances: float, alone: bool = False) -> _Pair | None:
        """Few days make long tails, and then intervals that all hold at once say more than those of pairs."""

        def at(more: int) -> dict[str, Allowed]:
            return {
                name: self._allowed(its.alone if alone else its, chances * more)
                for name, its in groups.items()
            }

        if self._count == 2:
            return _furthest(at(1), surely=True)
        names, (_, low, high) = _bounded(at(2 * self._count))
        if len(names) < 2:
            return None
        apart = _Pair(float(low.max() - high.min()), names[low.argmax()], names[high.argmin()])
        paired = _furthest(at(2 * math.comb(self._count, 2)), surely=True)
        return apart if apart.bound > max(paired.bound if paired else 0, 0) else paired

    def _collapse(self) -> Collapse | None:
        """No mean hides a gap that has opened lately."""
        by_start: dict[int, dict[str, Evidence]] = {}
        for name, rows in self._contenders.items():
            for since, latest in rows.latest(self._about):
                by_start.setdefault(since, {})[name] = latest
        for since, groups in sorted(by_start.items(), reverse=True):
            if (least := self._least(groups, 1)) and least.bound > self._limit:
                pair = {name: self._allowed(groups[name], 1) for name in least[1:]}
                most, values = _furthest(pair, surely=False), _bounded(pair)[1][0]
                high = most.bound if most and most.bound < _UNKNOWN else None
                return Collapse(to_datetime(since), float(np.ptp(values)), least.bound, high)
        return None

    def _why_open(self, most: _Pair, found: Mapping[str, Allowed]) -> str:
        def width(name: str, among: Mapping[str, Allowed] = found) -> float:
            return (among[name].judged.high or 0) - (among[name].judged.low or 0)

        name = max(most.upper, most.lower, key=width)
        rows = self._contenders.get(name) or self._evidence(name)
        if bias := rows.labels.doubt(self._metric, self._of_class):
            return f"{name}: {bias}"
        if 0 < width(name, self._found[True]) < width(name) / math.sqrt(2):
            return "the gap differs from day to day, and a longer window may settle it"
        return f"the interval lies on both sides of the limit, and {name} is known least well"

    def _unknown_outcomes(self, shown: Estimate) -> str | None:
        if self._about.source == "traffic":
            return None
        return why_open(self._whole.task, self._whole.summary, met=True, shown=shown)


def _unmeasured(names: list[str], found: Mapping[str, Allowed]) -> str:
    more = f" and {len(names) - 1:,} more" if names[1:] else ""
    return f"nothing bounds it in {names[0]}{more}: {found[names[0]].shown.reason}"


def _bounded(found: Mapping[str, Allowed]) -> tuple[list[str], Floats]:
    """The groups that have an interval, and their values, lower bounds and upper bounds."""
    figures = {name: (its.judged.value, its.judged.low, its.judged.high) for name, its in found.items()}
    known = {name: its for name, its in figures.items() if None not in its}
    return list(known), np.array(list(known.values()), float).reshape(-1, 3).T


@np.errstate(all="ignore")
def _furthest(found: Mapping[str, Allowed], *, surely: bool) -> _Pair | None:
    """The pair whose difference has the highest lower bound, or else upper bound, in Newcombe's way."""
    names, (value, low, high) = _bounded(found)
    below, above, furthest = value - low, high - value, None
    for at, name in enumerate(names if names[1:] else ()):
        reach = -np.hypot(below[at], above) if surely else np.hypot(above[at], below)
        bounds = value[at] - value + reach
        bounds[at] = -np.inf
        other = int(bounds.argmax())
        if furthest is None or bounds[other] > furthest.bound:
            furthest = _Pair(float(bounds[other]), name, names[other])
    return furthest
