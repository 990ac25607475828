"""What a watcher remembers between runs, as plain data."""

from typing import Any

import msgspec

from robust_agent.core.arrays import Ints
from robust_agent.core.packing import pack
from robust_agent.drift.calendar.keeper import Keeper
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.readings import Lines
from robust_agent.drift.reference.rolling import ROLLING_ROWS, RollingReference
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.renames import Renames
from robust_agent.drift.segments.state import Segments
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.allowance import Learned
from robust_agent.drift.streams.blocks import BLOCK_ROWS, Blocks, Run
from robust_agent.drift.streams.fields import Fields
from robust_agent.drift.streams.pauses import Pauses
from robust_agent.drift.streams.topics import Topics
from robust_agent.drift.vocabulary.watch import Vocabularies

_RELEASED = {"cusum": ["sums"], "steps": ["histories"]}


class OpenChange(msgspec.Struct):
    change: Change
    onset_row: int
    detected_row: int
    reword_row: int = 0
    signal: int = 0
    side: int = 0
    level: float = 0.0
    """The signal that shows the change best, its side, and its standardised mean since the onset."""
    gain: float = 0.0
    boundary: float = 0.0
    recovery: float = 0.0
    """Evidence that the signal is back on the reference's side of `boundary`."""
    recovering_since: int = 0
    was: float | None = None
    """The median just before the onset, of an input that seldom sits at its reference's."""


class Detection(msgspec.Struct, omit_defaults=True):
    """The detectors of one stream. It starts afresh when the stream's reference does."""

    learned: Learned
    rows: int
    """Of the stream, up to the end of the last whole block."""
    blocks: int = 0
    began: int = 0
    now: int = 0
    open: list[OpenChange] = []
    detectors: dict[str, bytes] = {}
    """Each one's packed state, by its name."""

    # The release kept its two detectors' state in these.
    sums: Any = None
    histories: Any = None

    def __post_init__(self) -> None:
        for name, fields in _RELEASED.items() if self.sums else ():
            self.detectors[name] = pack({field: getattr(self, field) for field in fields})
            for field in fields:
                setattr(self, field, None)


class StreamState(msgspec.Struct):
    sample: Sample | None = None
    partial: Blocks | None = None
    run: Run | None = None
    detection: Detection | None = None
    rolling: RollingReference | None = msgspec.field(default=None, name="stand_in")
    lines: Lines | None = None
    segments: Segments = msgspec.field(default_factory=Segments)

    @property
    def is_learning(self) -> bool:
        """Too few rows have come for any alarm."""
        needed = BLOCK_ROWS if self.rolling is None else ROLLING_ROWS + 4 * BLOCK_ROWS
        return self.detection is None or self.sample is None or self.sample.end < needed


class Accepted(msgspec.Struct):
    """Of the watcher that is held to an accepted level."""

    key: str
    state: "State | None" = None
    held: list[Change] = []
    """Open changes that are too small to tell of, so far."""
    told: list[str] = []
    """The keys of the other open ones."""


class State(msgspec.Struct):
    traffic: Pauses
    labels: Pauses
    fields: Fields
    served: StreamState
    labelled: StreamState
    topics: Topics = msgspec.field(default_factory=Topics)
    sees_unknown_outcomes: bool = False
    """An earlier release never showed it one, so those that have always come would pass for new."""
    keeper: Keeper | None = None
    renames: Renames | None = None
    accepted: dict[str, Accepted] = {}
    words: Vocabularies = msgspec.field(default_factory=Vocabularies)

    def forget(self, times: Ints) -> bool:
        """Drop the vectors and words that rows of these times may have left. True if there were any."""
        levels = [its.state.forget(times) for its in self.accepted.values() if its.state]
        return any([self.topics.forget(times), self.words.forget(times), *levels])


def silences(state: State, settings: Settings, now: int) -> list[Change]:
    """Traffic or labels that have stopped as of `now`. Labels are not missed while nothing awaits one."""
    traffic, labels = state.traffic, state.labels
    awaited = traffic.last is not None and labels.last is not None and traffic.last > labels.last
    found = [traffic.silence(now, settings), labels.silence(now, settings) if awaited else None]
    return [change for change in found if change is not None]
