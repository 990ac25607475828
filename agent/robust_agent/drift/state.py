"""What a watcher remembers between runs, as plain data."""

import msgspec

from robust_agent.arrays import Floats, Ints
from robust_agent.drift.blocks import Blocks
from robust_agent.drift.changes import Change
from robust_agent.drift.fields import Fields
from robust_agent.drift.norms import Norms
from robust_agent.drift.pauses import Pauses
from robust_agent.drift.sample import Sample
from robust_agent.drift.settings import Settings


class OpenChange(msgspec.Struct):
    change: Change
    signal: int
    side: int
    """The signal that shows the change best, and its side."""
    level: float
    """That signal's standardised mean since the onset."""
    onset_row: int
    detected_row: int
    reword_row: int
    gain: float = 0.0
    boundary: float = 0.0
    recovery: float = 0.0
    """Evidence that the signal is back where the reference has it."""
    recovering_since: int = 0


class Detection(msgspec.Struct):
    """The detectors of one stream. It starts afresh when the stream's norms do."""

    sums: Floats
    """The pinned sums, with the rows and the total behind each."""
    textures: Floats
    fast: Floats
    margin: Floats
    blocks: int = 0
    rows: int = 0
    """Of the stream, up to the end of the last whole block."""
    began: int | None = None
    now: int = 0
    learning: bool = True
    open: list[OpenChange] = []
    histories: dict[int, Floats] = {}
    """The block means that each Page-Hinkley test has read."""
    block_rows: Ints | None = None
    """The sizes of as many recent blocks."""


class StreamState(msgspec.Struct):
    sample: Sample | None = None
    partial: Blocks | None = None
    detection: Detection | None = None
    norms: Norms | None = None
    """Only where they come from production itself."""


class State(msgspec.Struct):
    traffic: Pauses
    labels: Pauses
    fields: Fields
    served: StreamState
    labelled: StreamState


def silences(state: State, settings: Settings, now: int) -> list[Change]:
    """Traffic or labels that have stopped as of `now`. Labels are not missed while nothing awaits one."""
    traffic, labels = state.traffic, state.labels
    awaited = traffic.last is not None and labels.last is not None and traffic.last > labels.last
    found = [traffic.silence(now, settings), labels.silence(now, settings) if awaited else None]
    return [change for change in found if change is not None]
