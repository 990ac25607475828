"""Daily and weekly rhythms: what the reference says to expect of a signal at each hour of the week."""

from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import DAY, HOUR, to_datetime
from robust_agent.drift.reference.cells import Scores, on_grid

WEEK_HOURS = 168
FORTNIGHT_HOURS = 2 * WEEK_HOURS

_HOURS = np.arange(FORTNIGHT_HOURS)
_ODD_DAY, _ODD_WEEK = _HOURS // 24 % 2, _HOURS // WEEK_HOURS
_WEEKEND = _HOURS // 24 % 7 >= 5
_SHAPES = ((_HOURS % 24, _ODD_DAY), (_HOURS % 24 + 24 * _WEEKEND, _ODD_DAY), (_HOURS % WEEK_HOURS, _ODD_WEEK))
"""Ways to group the hours of a fortnight, each with the halves that have to agree on it."""
_LEAST_GAIN = 0.003
_LARGEST_ERROR = 0.4
_FIRST_MONDAY = 4 * DAY
_FURTHEST = 1000 * 365 * DAY
"""At the ends of the calendar, local time overflows."""


def fortnight_hours(times: Ints, timezone: str) -> Ints:
    """Local hours since a Monday's midnight, in a cycle of two weeks."""
    return (local_times(times, timezone) - _FIRST_MONDAY) // HOUR % FORTNIGHT_HOURS


def local_times(times: Ints, timezone: str) -> Ints:
    if timezone == "UTC" or not len(times):
        return times
    weeks, hours = np.divmod(times.clip(-_FURTHEST, _FURTHEST) // HOUR, WEEK_HOURS)
    distinct, places = np.unique(weeks, return_inverse=True)
    return times + np.array([_offsets(timezone, week) for week in distinct.tolist()])[places, hours]


@lru_cache(maxsize=4096)
def _offsets(timezone: str, week: int) -> Ints:
    """In each hour of a week since 1970. Most weeks end as they began."""
    zone, first = ZoneInfo(timezone), week * WEEK_HOURS

    def offset(hour: int) -> int:
        return (to_datetime(hour * HOUR).astimezone(zone).utcoffset() or timedelta()) // timedelta.resolution

    if (usual := offset(first)) == offset(first + WEEK_HOURS - 1):
        return np.full(WEEK_HOURS, usual)
    return np.array([offset(first + hour) for hour in range(WEEK_HOURS)])


class Cycles(msgspec.Struct, frozen=True):
    signals: Ints
    """Those that have a rhythm."""
    means: Scores
    """Hours of the week by those signals."""
    variances: Scores
    """Of those means."""

    def band(self, hours: Floats, size: int) -> tuple[Floats, Floats]:
        """What is usual for blocks that hold so many rows from each hour of the fortnight.

        The centre is blocks by signals; by sides too, how far from the overall mean is still usual.
        That covers the hours on either side, for clock changes and for what moves within an hour.
        """
        centre, sides = np.zeros((len(hours), size)), np.zeros((len(hours), 2, size))
        if len(self.signals):
            hours = hours[:, :WEEK_HOURS] + hours[:, WEEK_HOURS:]
            rows = hours.sum(axis=1, keepdims=True)
            near = np.stack([np.roll(hours, shift, axis=1) for shift in (0, -1, 1)]) @ self.means / rows
            error = 2.5 * np.sqrt(np.square(hours) @ self.variances) / rows
            centre[:, self.signals] = near[0]
            sides[:, 0, self.signals] = error + near.max(axis=0)
            sides[:, 1, self.signals] = error - near.min(axis=0)
        return centre, sides

    def reach(self, size: int) -> Floats:
        """How far each signal's rhythm takes it from its mean."""
        reach = np.zeros(size)
        reach[self.signals] = np.abs(self.means).max(axis=0)
        return reach


class Rhythms(NamedTuple):
    """Hours of the fortnight by signals; zero for a signal without a rhythm."""

    means: Floats
    rows: Floats
    """Behind each mean."""
    held_out: Floats
    """The means from the other half of the reference, which cannot explain away this half's noise."""
    explained: Floats
    """The share of each signal's variance."""

    def cycles(self, long_run: Floats) -> Cycles:
        signals = np.flatnonzero(self.explained)
        variances = long_run[signals] / self.rows[:WEEK_HOURS, signals].clip(1e-9)
        means = self.means[:WEEK_HOURS, signals]
        return Cycles(signals, on_grid(means, 1024), on_grid(variances.clip(max=_LARGEST_ERROR**2), 1 << 16))


def find_rhythms(sums: Floats, rows: Floats, parents: Ints) -> Rhythms:
    """From each standardised signal's sum, and the number of rows, in each hour of the fortnight.

    A signal takes on its parent's rhythm, which moves it too, if too faintly for the halves to agree on.
    """
    best = Rhythms(*np.zeros((3, *sums.shape)), np.zeros(sums.shape[1]))  # type: ignore[call-arg]
    for groups, halves in _SHAPES:
        members = (
            np.stack([(groups == np.unique(groups)[:, None]) & (halves == half) for half in (0, 1)]) * 1.0
        )
        totals, counts = members @ sums, (members @ rows)[:, :, None]
        means = totals / counts.clip(1)
        weights = counts.min(axis=0)
        sizes = np.sqrt((weights * means**2).sum(axis=1).prod(axis=0))
        agreement = (weights * means.prod(axis=0)).sum(axis=0) / sizes.clip(1e-9)
        held_out = means[1 - halves, groups]
        gain = (2 * held_out * sums - held_out**2 * rows[:, None]).sum(axis=0) / max(1, rows.sum())
        better = (agreement * np.sqrt(np.count_nonzero(weights)) > 2.5) & (
            gain > best.explained + _LEAST_GAIN
        )
        better |= better[parents]
        whole = (totals.sum(axis=0) / counts.sum(axis=0).clip(1))[groups]
        for kept, found in zip(
            best, (whole, counts.sum(axis=0)[groups], held_out, gain.clip(1e-6)), strict=True
        ):
            np.copyto(kept, found, where=better)
    return best
