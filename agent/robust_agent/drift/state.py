"""What a watcher remembers between runs, as plain data."""

import msgspec

from robust_agent.core.arrays import Floats
from robust_agent.drift.detectors.allowance import Learned
from robust_agent.drift.detectors.blocks import BLOCK_ROWS, Blocks
from robust_agent.drift.detectors.fields import Fields
from robust_agent.drift.detectors.pauses import Pauses
from robust_agent.drift.detectors.runs import Run
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.readings import Lines
from robust_agent.drift.reference.rolling import STAND_IN_ROWS, RollingReference
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.settings import Settings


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


class Detection(msgspec.Struct):
    """The detectors of one stream. It starts afresh when the stream's norms do."""

    learned: Learned
    pool: Floats
    """Each signal's total over the `pooled_rows` that Page-Hinkley has yet to read."""
    rows: int
    """Of the stream, up to the end of the last whole block."""
    blocks: int = 0
    began: int = 0
    now: int = 0
    sums: Floats | None = None
    open: list[OpenChange] = []
    histories: dict[int, Floats] = {}
    """The means that each Page-Hinkley test has read."""
    pool_rows: list[int] = []
    """The rows behind as many recent means."""
    pooled_rows: int = 0


class StreamState(msgspec.Struct):
    sample: Sample | None = None
    partial: Blocks | None = None
    run: Run | None = None
    detection: Detection | None = None
    stand_in: RollingReference | None = None
    lines: Lines | None = None

    @property
    def is_learning(self) -> bool:
        """Too few rows have come for any alarm."""
        needed = BLOCK_ROWS if self.stand_in is None else STAND_IN_ROWS + 4 * BLOCK_ROWS
        return self.detection is None or self.sample is None or self.sample.end < needed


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
