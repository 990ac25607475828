"""Traffic or labels that stop for much longer than they usually do."""

import math

import msgspec
import numpy as np

from robust_agent.core.arrays import Ints
from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.settings import Settings
from robust_agent.drift.wording import duration

_BREAK = 8 * DAY
"""A longer pause is an outage or a wrong date, and not the traffic's pace."""
_WRONG_DATE = 5 * 365 * DAY
_MEMORY = 30 * DAY
LONGEST_USUAL = 200 * DAY
"""No traffic is slower than this."""
_TIMES_USUAL = 3
_FEWEST_ARRIVALS = 50
_SHORTEST = 10 * MINUTE
_SHORTEST_FOR_LABELS = 6 * HOUR


class Pauses(msgspec.Struct):
    kind: str
    """traffic or labels."""
    known: int = 0
    """The longest pause in the reference."""
    history: int = 0
    """The time that the reference and production have covered."""
    arrivals: int = 0
    """Distinct timestamps."""
    last: int | None = None
    longest: dict[int, int] = {}
    """For the latest periods of `_MEMORY`. What has happened lately is not news again."""
    last_break: int = 0
    """Its length. Breaks are usual only if they recur, as between a monthly model's runs."""

    def observe(self, times: Ints, settings: Settings) -> list[Change]:
        """The pauses that these arrivals end."""
        gaps = np.diff(times, prepend=times[0] if self.last is None else self.last).clip(0)
        history = self.history + np.cumsum(gaps * (gaps <= _BREAK))
        arrivals = self.arrivals + np.cumsum(gaps > 0)
        found = []
        for row in np.flatnonzero(gaps > min(max(self.known, _SHORTEST // _TIMES_USUAL), _BREAK)).tolist():
            gap, now = int(gaps[row]), int(times[row])
            self.last, self.arrivals = now - gap, int(arrivals[row]) - 1
            self.history = int(history[row]) - gap * (gap <= _BREAK)
            if gap < _WRONG_DATE and (change := self.silence(now, settings)) is not None:
                found.append(msgspec.structs.replace(change, ended=now))
            period = now // _MEMORY
            if gap > _BREAK:
                recurs = gap <= min(_TIMES_USUAL * self.last_break, LONGEST_USUAL)
                history[row:] += gap * recurs
                self.longest = {period: max(gap * recurs, self._usual(self.last))}
                self.last_break = gap * (gap <= LONGEST_USUAL)
            else:
                self.longest = {recent: span for recent, span in self.longest.items() if recent >= period - 1}
                self.longest[period] = max(gap, self.longest.get(period, 0))
        self.last, self.history, self.arrivals = int(times[-1]), int(history[-1]), int(arrivals[-1])
        return found

    def silence(self, now: int, settings: Settings) -> Change | None:
        if (
            self.last is None
            or (limit := self._limit(self.last, settings)) is None
            or now - self.last <= limit
        ):
            return None
        return pause(self.kind, self.last, now, limit)

    def unlearn(self, length: int) -> bool:
        """A pause of this length was none: its rows were late. False if it was not remembered."""
        known = length == self.last_break or length in self.longest.values()
        self.longest = {period: span for period, span in self.longest.items() if span != length}
        self.last_break *= self.last_break != length
        return known

    def _usual(self, last: int) -> int:
        recent = [span for period, span in self.longest.items() if period >= last // _MEMORY - 1]
        return max((span for span in (self.known, *recent) if span <= LONGEST_USUAL), default=0)

    def _limit(self, last: int, settings: Settings) -> int | None:
        usual = self._usual(last)
        if settings.cadence and self.kind == "traffic":
            return max(2 * settings.cadence, usual + settings.cadence)
        # Until a whole day has been seen, a quiet hour may be ordinary.
        shortest = (
            _SHORTEST_FOR_LABELS if self.kind == "labels" else _SHORTEST if self.history >= DAY else HOUR
        )
        limit = max(_TIMES_USUAL * usual, shortest, 2 * (settings.cadence or 0))
        established = self.arrivals >= _FEWEST_ARRIVALS and self.history >= min(shortest, HOUR)
        return limit if established or self.history >= 2 * limit else None


def pause(kind: str, since: int, until: int, limit: int) -> Change:
    what = "predictions" if kind == "traffic" else "labels"
    description = f"{kind}: no {what} for {duration(until - since)}"
    strength = math.log2(1 + (until - since) / limit)
    return Change(f"{kind} {since}", kind, kind, since, since + limit, None, description, strength)


def usual_pauses(times: Ints) -> Pauses:
    """Of a reference's sorted timestamps. A single outage, or a stray row at either end, is not usual."""
    strays = len(times) // 1000 + (len(times) >= _FEWEST_ARRIVALS)
    gaps = np.sort(np.diff(times[strays : len(times) - strays]))
    gaps = gaps[gaps <= LONGEST_USUAL]
    if len(gaps) < 2:
        return Pauses("traffic")
    known = gaps[-1] if gaps[-1] <= 4 * DAY else gaps[-2]
    return Pauses("traffic", int(known), int(gaps.sum()), int(np.count_nonzero(gaps)))
