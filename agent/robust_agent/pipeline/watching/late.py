"""Where rows have come that the detectors had already passed. Only times and counts are kept."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Ints
from robust_agent.core.times import BEGINNING, MINUTE

_MOST_STRETCHES = 64
_TIMES_USUAL_GAP = 20


class Stretch(msgspec.Struct, frozen=True, array_like=True):
    since: int
    until: int
    rows: int
    """The late ones."""

    def within(self, since: int, until: int) -> "Stretch | None":
        since, until = max(since, self.since), min(until, self.until)
        rows = -(-self.rows * (until - since) // (self.until - self.since))
        return Stretch(since, until, rows) if since < until else None


class Review(msgspec.Struct):
    """A second reading of the stream, with its late rows. One that follows a lagging sender is kept."""

    number: int
    since: int
    until: int
    patience: int = 0
    """How far the sender may fall behind before it counts as caught up, or gone."""
    pace: float | None = None
    """After a first delivery: rows that come this fast include the sender's."""


class Lateness(msgspec.Struct):
    """Of served rows or of labels, by the time of the prediction."""

    waiting: list[Stretch] = []
    read: list[Stretch] = []
    filled: list[Stretch] = []
    """Those that were read where no rows had been."""
    reviews: list[Review] = []
    delivered: tuple[int, int] = (BEGINNING, BEGINNING)
    """How far the last delivery reached, and how far the detectors had read by then."""
    owed: int = 0
    """Rows that were read again, and that new rows or time have yet to make up for."""
    paid: tuple[int, int] = (0, BEGINNING)
    """At how many predictions, and when."""

    def note(self, times: Ints) -> None:
        if not len(times):
            return
        times = np.sort(times)
        gaps = np.diff(times)
        usual = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 0
        breaks = np.flatnonzero(gaps > max(MINUTE, _TIMES_USUAL_GAP * int(usual)))
        breaks = np.sort(breaks[np.argsort(gaps[breaks])[-_MOST_STRETCHES:]])
        new = [Stretch(int(part[0]), int(part[-1]) + 1, len(part)) for part in np.split(times, breaks + 1)]
        self.waiting = merged([*self.waiting, *new])

    def were_filled(self, times: Ints) -> Flags:
        edges = [edge for stretch in self.filled for edge in (stretch.since, stretch.until)]
        inside: Flags = np.searchsorted(np.array(edges, np.int64), times, "right") % 2 == 1
        return inside

    def rewind(self, until: int) -> None:
        """The detectors will read all later rows in their turn."""
        self.waiting, self.read, self.filled = (
            within(its, BEGINNING, until) for its in (self.waiting, self.read, self.filled)
        )
        self.reviews, self.delivered = [], (BEGINNING, BEGINNING)


def within(stretches: list[Stretch], since: int, until: int) -> list[Stretch]:
    return [part for stretch in stretches if (part := stretch.within(since, until))]


def merged(stretches: list[Stretch]) -> list[Stretch]:
    """In order and apart. If there are too many, the nearest become one."""
    found = sorted(stretches, key=lambda stretch: stretch.since)
    while len(found) > 1:
        at = min(range(1, len(found)), key=lambda place: found[place].since - found[place - 1].until)
        if found[at].since > found[at - 1].until and len(found) <= _MOST_STRETCHES:
            break
        found[at - 1 : at + 1] = [spanning(found[at - 1 : at + 1])]
    return found


def spanning(stretches: list[Stretch]) -> Stretch:
    since, until = min(its.since for its in stretches), max(its.until for its in stretches)
    return Stretch(since, until, sum(its.rows for its in stretches))
