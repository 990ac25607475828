"""What is remembered of a stream's segments, as plain data."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.stats import ReferenceStats

VERSION = "version"
UNNAMED = 0
"""The slot of the rows that have no value, or one for which there was no room."""

Slots = NDArray[np.uint8]
Key = tuple[str, str, str, str, str]
"""A signal under any reference: its kind, its name, its aspect, its line's label and its category."""

OFFSET, FAST, SLOW, STREAK, WANDER, WAITING = range(6)
"""Of `Table.cells`: how far a value usually lies from its peers; how far it has lately been from that, over
few and over many rows; for how many rounds; the variance that sampling leaves; and what the streak will add
to that if it comes to nothing."""
KNOWN, FAST_NOISE, SLOW_NOISE, ROUNDS, FIRST, RUN, SEEN, SHARE, MISSED = range(9)
"""Of `Table.by_value`: the rows behind the offset; each mean's variance over a row's; the rounds that it was
in; 1 if it came before any offset was known; its rounds in succession; the table's age when it was last seen;
its share of rows, and the rows overdue."""
NOISE, CLIMATE, SWING, UNSETTLED, POOLED, POOLED_STEPS = range(6)
"""Of `Table.by_signal`: a row's variance among its like; the level that all values have lately shared, and
its variance from round to round; the rounds in which offsets are still to be learned afresh; and the values'
mean wander, from their offsets and from their recent past."""


class Tally(msgspec.Struct):
    """The rows of a round, by value and by stratum: rows close enough in time to share the weather."""

    counts: Floats
    """Strata by values."""
    totals: Floats
    """Strata by signals."""
    sums: Floats
    """Values by signals."""
    squares: Floats
    spells: Floats
    """By value: how often its rows followed another value's."""
    hour: int = 0

    @classmethod
    def empty(cls, values: int, signals: int) -> "Tally":
        by_stratum = np.zeros((0, values)), np.zeros((0, signals))
        return cls(*by_stratum, np.zeros((values, signals)), np.zeros(signals), np.zeros(values))


class Open(msgspec.Struct):
    change: Change
    slot: int
    key: Key
    level: float
    """How far the value lies from where it should."""
    rows: float = 0.0
    rounds: int = 0
    recovery: float = 0.0
    recovering_since: int = 0
    share: float = 0.0
    missed: float = 0.0
    """Its share of the rows when it last had any, and the others' rows since."""
    taken_from: Change | None = None
    """The alarm of the whole that was laid at this value's door."""
    is_stranger: bool = False
    adrift: bool = False
    """The value has only been seen broken; and it has yet to be given its peers' offsets."""


class Silence(msgspec.Struct):
    change: Change
    slot: int


class Table(msgspec.Struct):
    """One segment. Its signals are `Segments.live`."""

    values: list[str | None]
    """By slot; None where it is free."""
    cells: Scores
    by_value: Floats
    by_signal: Floats
    tally: Tally
    last_places: Scores
    last_numbers: Floats
    """Of each value's latest row: lines by values."""
    recent: Slots
    """Of the stream's latest rows."""
    open: list[Open] = []
    rounds: int = 0
    age: float = 0.0
    """In days of traffic."""
    clumping: float = 0.0
    """How many more rows of a value come in succession than would by chance."""
    churned: float = 0.0
    """The age at which a value last came or went."""
    longest_absence: float = 0.0
    silence: Silence | None = None

    @classmethod
    def empty(cls, lines: int, signals: int) -> "Table":
        return cls(
            [None],
            np.zeros((WAITING + 1, 1, signals), np.float32),
            np.zeros((MISSED + 1, 1)),
            np.zeros((POOLED_STEPS + 1, signals)),
            Tally.empty(1, signals),
            np.zeros((lines, 1), np.float32),
            np.full((lines, 1), np.nan),
            np.zeros(0, np.uint8),
        )

    def make_room(self) -> None:
        """For the values that have been appended."""
        size, tally = len(self.values), self.tally
        self.cells, self.by_value = padded(self.cells, 1, size), padded(self.by_value, 1, size)
        self.last_places = padded(self.last_places, 1, size)
        self.last_numbers = padded(self.last_numbers, 1, size, np.nan)
        tally.counts, tally.sums = padded(tally.counts, 1, size), padded(tally.sums, 0, size)
        tally.spells = padded(tally.spells, 0, size)

    def insert_signals(self, places: Ints) -> None:
        """They have been zero in every row so far."""
        for owner, names in ((self, ("cells", "by_signal")), (self.tally, ("totals", "sums", "squares"))):
            for name in names:
                setattr(owner, name, np.insert(getattr(owner, name), places, 0, axis=-1))

    def forget_lately(self, columns: Ints) -> None:
        """A value's fault in these signals has been in its peers' distances too."""
        calm = np.setdiff1d(np.arange(len(self.values)), [held.slot for held in self.open if held.rounds])
        self.cells[np.ix_(np.array([FAST, SLOW, STREAK, WAITING]), calm, columns)] = 0

    def unlearn(self) -> None:
        self.cells[:], self.by_value[:SEEN], self.by_signal[:], self.rounds = 0, 0, 0, 0

    def free(self, slot: int) -> None:
        self.values[slot] = None
        self.cells[:, slot], self.by_value[:, slot] = 0, 0
        self.last_places[:, slot], self.last_numbers[:, slot] = 0, np.nan
        self.recent[self.recent == slot] = UNNAMED

    @property
    def changes(self) -> list[Change]:
        return [held.change for held in (*self.open, self.silence) if held]


class WholeChange(msgspec.Struct):
    """An alarm of the whole stream that one value explains, or may yet be found to."""

    change: Change
    topic: tuple[str, str, str]
    shown: bool
    withheld: bool = False
    climate: dict[str, list[tuple[Key, float]]] = {}
    """By segment: where its values stood when the alarm came."""
    rounds: int = 0
    """Since the alarm, or since a value last explained it."""
    doubts: int = 0
    """Rounds in succession in which the other values had moved too."""
    released: tuple[int, int] | None = None
    """The onset and the detection of the whole's own change, which came later."""


class Segments(msgspec.Struct):
    tables: dict[str, Table] = {}
    live: Ints | None = None
    """The encoder's signals that are summed: flags join when they are first raised."""
    pinned: ReferenceStats | None = None
    """Where the stream has no reference, and renews its own too often to learn the values by."""
    anchor: str = ""
    """The segment with the most values. The others are judged net of their mix of its values."""
    together: dict[str, Floats] = {}
    """For each pair of segments, the round's rows by both."""
    rows: int = 0
    latest: int = 0
    """Of the round."""
    ended: int | None = None
    """The latest timestamp of the round before."""
    begins: list[int] = []
    """Of the latest rounds."""
    only_version: str | None = None
    whole: dict[str, WholeChange] = {}


def padded(array: NDArray[Any], axis: int, size: int, fill: float = 0) -> NDArray[Any]:
    if array.shape[axis] == size:
        return array
    shape = (*array.shape[:axis], size - array.shape[axis], *array.shape[axis + 1 :])
    return np.concatenate([array, np.full(shape, fill, array.dtype)], axis=axis)
