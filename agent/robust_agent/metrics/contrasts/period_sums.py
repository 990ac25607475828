"""A metric's sums by day and by hour, and what time adds to a level or to a difference between two arms."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.intervals import t_score
from robust_agent.core.times import DAY, HOUR
from robust_agent.metrics.contrasts.additive import Terms
from robust_agent.metrics.time.allan import Series
from robust_agent.metrics.time.course import LATEST, TOO_FEW, worth
from robust_agent.metrics.time.final import Final
from robust_agent.metrics.time.periods import Span

_HANDS = 256
_ROW_OF_A_SHARE = (0.12, 0.25)
"""A row's variance. Rows that have agreed so far need not go on so, and a rare class has no wilder days."""
_FINE = 1e4
"""A period is handed to `Series` as at least so many rows, so that their spread is the unit."""


class Moves(NamedTuple):
    """One arm's periods of one length."""

    starts: Ints
    strays: Floats
    """Each one's value minus that of them all."""
    weights: Floats
    squared_weights: Floats


class Dated(NamedTuple):
    span: Span
    moves: dict[int, Moves]
    """By the length of the period."""
    pulls: Floats
    """Of the rows, dealt out in turn, whatever their units."""


class PeriodSums:
    def __init__(self, width: int) -> None:
        self._span, self._rows = Span(), 0
        self._hands = np.zeros((_HANDS, width))
        self._sums: dict[int, dict[int, Floats]] = {DAY: {}, HOUR: {}}
        """The metric's, then of the weights and of their squares."""

    def add(self, times: Ints, terms: Terms, weight: Floats) -> None:
        """The terms are weighted already."""
        self._span.add(times)
        self._hands += self._summed((self._rows + np.arange(len(times))) % _HANDS, _HANDS, terms)
        self._rows += len(times)
        self._sums = {period: self._sums[period] for period in self._span.periods}
        for period, known in self._sums.items():
            numbers, place = np.unique(times // period, return_inverse=True)
            sizes = (np.bincount(place, its) for its in (weight, weight**2))
            found = np.column_stack([self._summed(place, len(numbers), terms), *sizes])
            for start, sums in zip((numbers * period).tolist(), found, strict=True):
                known[start] = known.get(start, 0) + sums

    def _summed(self, owners: Ints, count: int, terms: Terms) -> Floats:
        width = self._hands.shape[1]
        flat = (owners * width + terms.places).ravel()
        return np.bincount(flat, terms.amounts.ravel(), count * width).astype(float).reshape(count, width)

    def linearised(self, slopes: Floats) -> Dated | None:
        if not self._rows:
            return None
        moves = {}
        for period, known in self._sums.items():
            starts = sorted(known)
            sums = np.array([known[start] for start in starts])
            weights, squares = sums[:, -2:].T
            strays = sums[:, :-2] @ slopes * weights.sum() / weights
            moves[period] = Moves(np.array(starts), strays, weights, squares)
        return Dated(self._span, moves, self._hands @ slopes)


class _Course(NamedTuple):
    starts: Ints
    strays: Floats
    chances: Floats
    """The variance that sampling gives each."""
    series: Series
    unit: float


class Strays:
    """How one arm's metric moved over time; or of two arms, the second's minus the first's.

    `variances` are what sampling gives each arm's value. Paired arms have one, that of the difference.
    """

    @np.errstate(all="ignore")
    def __init__(self, arms: Sequence[Dated], variances: Sequence[float]) -> None:
        self._since, self._until = max(arm.span.since for arm in arms), min(arm.span.until for arm in arms)
        signs = (-1, 1)[-len(arms) :]
        paired = len(variances) < len(arms)
        pulls = [arms[1].pulls - arms[0].pulls] if paired else [arm.pulls for arm in arms]
        thinness = [
            its.squared_weights.sum() / its.weights.sum() ** 2 for its in (a.moves[DAY] for a in arms)
        ]
        self._row = max(*variances, *(its @ its / thin for its, thin in zip(pulls, thinness, strict=False)))
        self._courses: dict[int, _Course] = {}
        for period in (period for period in (DAY, HOUR) if all(period in arm.moves for arm in arms)):
            moves = [arm.moves[period] for arm in arms]
            starts = np.intersect1d(moves[0].starts, moves[-1].starts)
            shared = [Moves._make(part[np.isin(its.starts, starts)] for part in its) for its in moves]
            strays = np.sum([sign * its.strays for sign, its in zip(signs, shared, strict=True)], 0)
            parts = zip(variances, thinness, shared, strict=False)
            chances = np.sum(
                [var / thin * its.squared_weights / its.weights**2 for var, thin, its in parts], 0
            )
            if len(starts) and 0 < (unit := _FINE * chances.max()) < math.inf:
                rows, mean = unit / chances, strays / math.sqrt(unit)
                sums = rows * np.array([mean**0, mean, mean**0, mean, mean**2 + 1])
                self._courses[period] = _Course(starts, strays, chances, Series(sums[:, None]), unit)

    def reach(self, z: float, since: int | None = None) -> float:
        """What time adds to an ordinary interval, of the periods from `since` on."""
        found = [0.0]
        for period, course in self._courses.items():
            if len(course.starts) > TOO_FEW:
                wander = course.series.wander(self._length(period, since))
                found.append(math.sqrt(wander.variance[0] * course.unit) * t_score(z, wander.freedom[0]))
        return max(found)

    def final_reach(self, final: Final, *, share: bool) -> float:
        """`share`: the metric is one, or ranges as one does."""
        found, (least, most) = [0.0], _ROW_OF_A_SHARE if share else (0, math.inf)
        row = min(self._row, most)
        final = final._replace(first_day=final.first_day * math.sqrt(max(least / row, 1) if row else 1))
        for period, course in self._courses.items():
            if period == DAY or len(course.starts) > TOO_FEW:
                wander = final.wander(
                    course.series, self._length(period), daily=period == DAY, row=row / course.unit
                )
                found.append(math.sqrt(wander.variance[0] * course.unit) * final.z)
        return max(found)

    def latest(self, z: float) -> Iterator[tuple[int, float, float]]:
        """Ever more of the last periods, up to half of them: their start, their stray and its reach."""
        if not self._courses:
            return
        course = self._courses[min(self._courses)]
        for count in (count for count in LATEST if 2 * count <= len(course.starts)):
            since, precisions = int(course.starts[-count]), 1 / course.chances[-count:]
            reach = math.hypot(z / math.sqrt(precisions.sum()), self.reach(z, since))
            yield since, float(np.average(course.strays[-count:], weights=precisions)), reach

    def _length(self, period: int, since: int | None = None) -> int:
        course, since = self._courses[period], self._since if since is None else since
        inside = course.chances[course.starts > since - period]
        return max(round(min(worth(1 / inside), (self._until - since) / period)), 1) if len(inside) else 1
