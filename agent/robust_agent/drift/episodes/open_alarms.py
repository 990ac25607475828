"""The changes that are open on one stream: their wording, and the evidence that they are over."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.describe import describe, strength
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import Signal
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Detection, OpenChange
from robust_agent.drift.streams.evidence import alarm_threshold, tilt
from robust_agent.drift.streams.pauses import LONGEST_USUAL
from robust_agent.drift.streams.weighing import Weighed

Report = Callable[[Change], None]

_SHAPE = ("place", "spread", "share", "beyond", "stuck", "repeated")
_FIRST_REWORDING = 100
_RECOVERY_SHARE = 0.75
"""Of the evidence that opens a change, what ends one."""
_RECOVERY_ROWS = 200
"""No change ends on fewer ordinary rows, or a fault that comes and goes would alert at every return."""


class Topic(NamedTuple):
    """Signals of one topic make one change, however many of them move."""

    kind: str
    signal: str
    aspect: str


def topic_of(signal: Signal) -> Topic:
    return Topic(signal.line.kind, signal.line.signal, "shape" if signal.aspect in _SHAPE else signal.aspect)


class Lead(NamedTuple):
    """The signal that shows a change best, and its standardised mean over the rows since the onset."""

    signal: int
    side: int
    """0 for a rise, 1 for a fall."""
    level: float
    rows: int
    words: str = ""
    """The description, from a detector that knows more than the sample shows."""


class OpenAlarms:
    def __init__(
        self, stats: ReferenceStats, settings: Settings, state: Detection, report: Report, floating: bool
    ) -> None:
        self.stats, self.settings, self.floating = stats, settings, floating
        self._state, self._report = state, report
        self.threshold = alarm_threshold(settings, stats.watched, labels=stats.encoder.lines.of_labels)
        """The log-likelihood ratio at which a side of a signal spends its share of the false alarms."""
        self.topics = [topic_of(signal) for signal in stats.encoder.signals]
        self.members: dict[Topic, list[int]] = {}
        for index, topic in enumerate(self.topics):
            self.members.setdefault(topic, []).append(index)
        self.open = {self.topics[held.signal]: held for held in state.open}
        self.calm = np.ones(stats.encoder.line_count)
        """By line: 0 while it has changed, and so must not teach what is usual."""
        for topic in self.open:
            self._set_calm(topic)
        self._cyclic = set(stats.cycles.signals.tolist())

    def begin(self, lead: Lead, sample: Sample) -> None:
        """It replaces a change that is open on the same topic."""
        state, topic = self._state, self.topics[lead.signal]
        onset = min(sample.time_of(state.rows - lead.rows, state.rows), state.now)
        if onset < state.began - LONGEST_USUAL:  # a stray date
            onset = state.began
        if topic in self.open:
            self.end(topic, onset)
        kind = "dependence" if topic.aspect == "dependence" else topic.kind
        change = Change(
            f"{kind} {state.rows} {lead.signal}", topic.signal, kind, onset, state.now, None, "", 0
        )
        held = self.open[topic] = OpenChange(change, state.rows - lead.rows, state.rows)
        state.open.append(held)
        self._set_calm(topic)
        self.word(held, lead, sample)

    def word(self, held: OpenChange, lead: Lead, sample: Sample) -> None:
        """Called again each time that the rows since the alarm have doubled, as the picture sharpens."""
        stats, rows = self.stats, self._state.rows
        held.signal, held.side, held.level = lead.signal, lead.side, lead.level
        held.reword_row = rows + max(_FIRST_REWORDING, rows - held.detected_row)
        held.change = msgspec.structs.replace(
            held.change,
            description=lead.words
            or describe(stats, lead.signal, lead.level, *sample.between(held.onset_row, rows)),
            strength=round(strength(stats, lead.signal, lead.level), 3),
        )
        margin = self._state.learned.margin[lead.side, lead.signal]
        shift = abs(lead.level) - margin
        shift = max(self.settings.min_shift, min(shift, 1), shift / 4)
        gain, slack = tilt(np.array(shift), stats.skew[lead.side, lead.signal])
        held.gain, held.boundary = float(gain), float(slack + margin / 2)
        self._report(held.change)

    def end(self, topic: Topic, ended: int) -> None:
        held = self.open.pop(topic)
        self._state.open.remove(held)
        self._set_calm(topic)
        self._report(msgspec.structs.replace(held.change, ended=max(ended, held.change.detected)))

    def recovered(self, blocks: Weighed, block: int, first: int) -> list[Topic]:
        """Read one block with the test that opened each change, the other way round."""
        residuals, worth, needed = (
            blocks.residuals[block],
            blocks.worth[block],
            _RECOVERY_SHARE * self.threshold,
        )
        most, over = needed * blocks.rows.item(block) / _RECOVERY_ROWS, []
        for topic, held in self.open.items():
            departure = residuals.item(held.signal) * (-1 if held.side else 1)
            if not held.recovery:
                if departure >= held.boundary:
                    continue
                held.recovering_since = first
            step = held.gain * worth.item(held.signal) * (held.boundary - departure)
            held.recovery = min(max(0.0, held.recovery + min(step, most)), needed)
            # A change that shows only at some hours is not over until they have come round.
            patience = DAY * (held.signal in self._cyclic)
            if held.recovery >= needed and self._state.now - held.recovering_since >= patience:
                over.append(topic)
        return over

    def _set_calm(self, topic: Topic) -> None:
        if topic.aspect == "shape":
            self.calm[self.stats.encoder.line_numbers[self.members[topic]]] = topic not in self.open
