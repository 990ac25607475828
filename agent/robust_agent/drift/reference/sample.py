"""A small sample of a stream's past: every recent row, and ever fewer of the older ones."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.reference.readings import Readings

DENSITY = 128
"""A row stays with probability density / its age, so a billion rows leave about 2,200."""
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample(msgspec.Struct, frozen=True):
    readings: Readings
    rows: Ints
    """Each one's number in the stream. It alone decides which stay, so batching does not."""
    density: int

    @property
    def end(self) -> int:
        return int(self.rows[-1]) + 1 if len(self.rows) else 0

    def followed_by(self, later: Readings) -> "Sample":
        rows = np.append(self.rows, self.end + np.arange(len(later)))
        return Sample(self.readings.followed_by(later), rows, self.density)

    def thinned(self, latest: int) -> "Sample":
        """Keeping at least the `latest` rows."""
        kept = (self._survivors(self.end) | (self.rows >= self.end - latest)).nonzero()[0]
        return Sample(self.readings[kept].compact(), self.rows[kept], self.density)

    def between(self, start: int, end: int) -> tuple[Readings, Floats]:
        """The rows that were in the sample at `end`, and how many each one stands for."""
        chosen = self.chosen(start, end)
        return self.readings[chosen], np.maximum(1, (end - self.rows[chosen]) / self.density)

    def chosen(self, start: int, end: int) -> Flags:
        return self._survivors(end) & (self.rows >= min(start, end - 1)) & (self.rows < end)

    def spaced(self, start: int, end: int, count: int) -> Ints:
        """The places of `count` rows, evenly spread, that were in the sample at `end`; and of one before."""
        places = np.flatnonzero(self.chosen(0, end))
        at = np.searchsorted(self.rows[places], np.linspace(start, end - 1, count))
        return places.take(np.append(max(0, at[0] - 1), at))

    def time_of(self, row: int, end: int) -> int:
        """Of that row, or of the next that was in the sample at `end`."""
        chosen = self._survivors(end) & (self.rows >= min(row, end - 1))
        return int(self.readings.times[chosen.argmax()])

    def rows_within(self, since: int, until: int) -> int:
        """At most so many of the stream's rows have a timestamp in this period."""
        times, steps = self.readings.times, np.diff(self.rows, prepend=-1)
        earliest = np.where(steps > 1, np.roll(times, 1), times)
        return int(steps[(earliest < until) & (times >= since)].sum())

    def evenly(self, latest: int) -> Readings:
        """An even sample of the `latest` rows."""
        return self.readings[(self.rows >= self.end - latest) & (self._luck() * latest <= self.density)]

    def _survivors(self, end: int) -> Flags:
        return self._luck() * (end - self.rows) <= self.density

    def _luck(self) -> Floats:
        mixed = self.rows.astype(np.uint64) * _GOLDEN
        luck: Floats = ((mixed ^ (mixed >> np.uint64(29))) * _GOLDEN) / 2.0**64
        return luck
