"""The changes that are open on one stream: their wording, and the evidence that they are over."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.describe import describe, strength
from robust_agent.drift.episodes.facts import Told
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.rolling import FIRST_ROWS
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import RATES, SHAPE, Signal
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Detection, OpenChange
from robust_agent.drift.streams.allowance import restless_lines
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.evidence import (
    FIRST_REWORDING,
    RECOVERY_ROWS,
    RECOVERY_SHARE,
    alarm_threshold,
    recovery_test,
)
from robust_agent.drift.streams.pauses import LONGEST_USUAL
from robust_agent.drift.streams.weighing import SAME_PACE, Weighed

Report = Callable[[Change], None]

_RECURRING, _WITHIN = 3, 90 * DAY
"""With no reference, so many changes of a line, each this soon after the last, are its own ways."""
_GROSS = 2


class Topic(NamedTuple):
    """Signals of one topic make one change, however many of them move."""

    kind: str
    signal: str
    aspect: str


def topic_of(signal: Signal) -> Topic:
    return Topic(signal.line.kind, signal.line.signal, "shape" if signal.aspect in SHAPE else signal.aspect)


class Lead(NamedTuple):
    """The signal that shows a change best, and its standardised mean over the rows since the onset."""

    signal: int
    side: int
    """0 for a rise, 1 for a fall."""
    level: float
    rows: int
    words: Told | None = None
    """The description, from a detector that knows more than the sample shows."""
    was: float | None = None
    """The median to name in place of the reference's."""


class OpenAlarms:
    def __init__(
        self, stats: ReferenceStats, settings: Settings, state: Detection, report: Report, floating: bool
    ) -> None:
        self.stats, self.settings, self.floating = stats, settings, floating
        self._state, self._report = state, report
        self.threshold = alarm_threshold(settings, stats.watched, labels=stats.encoder.lines.of_labels)
        """The log-likelihood ratio at which a side of a signal spends its share of the false alarms."""
        self.open = {self.topics[held.signal]: held for held in state.open}
        self.calm = np.ones(stats.encoder.line_count)
        """By line: 0 while it has changed, and so must not teach what is usual."""
        self.restless_in_reference = restless_lines(stats, stats.fast)
        self.plain = np.zeros(stats.encoder.line_count)
        """By line: 1 while its change is plainly no swing that the reference failed to show."""
        for topic in self.open:
            self._set_calm(topic)
        self._cyclic = set(stats.cycles.signals.tolist())
        self.provisional = floating and not settings.cadence and stats.rows <= FIRST_ROWS
        """The rolling reference is the stream's very first rows, and good only for gross faults."""
        if state.learned.restless is None:
            self.review()

    @cached_property
    def topics(self) -> list[Topic]:
        return [topic_of(signal) for signal in self.stats.encoder.signals]

    @cached_property
    def members(self) -> dict[Topic, list[int]]:
        members: dict[Topic, list[int]] = {}
        for index, topic in enumerate(self.topics):
            members.setdefault(topic, []).append(index)
        return members

    @property
    def restless(self) -> Flags:
        """By line: it moves by itself, so it is held to its own habits."""
        assert self._state.learned.restless is not None
        return self._state.learned.restless

    @property
    def rows(self) -> int:
        """Of the stream, before the block that detectors are reading."""
        return self._state.rows

    @property
    def age(self) -> int:
        return self._state.learned.earlier + self._state.now - self._state.began

    @property
    def young(self) -> bool:
        """The stream has yet to go through two weekends."""
        return self.age < 15 * DAY

    @property
    def keeps_pace(self) -> bool:
        """Rows come as close together as in the reference, as far as is known."""
        return self.stats.dated and self._state.learned.haste <= SAME_PACE

    def has_other_smooth_line(self, line: int) -> bool:
        return bool(np.delete(self.restless, line).any())

    def found_restless(self, lines: Ints) -> None:
        """It counts from the next review."""
        learned = self._state.learned
        if learned.wandered is None:
            learned.wandered = np.zeros_like(self.restless)
        learned.wandered[lines] = True

    def has_crept(self, lead: Lead, sample: Sample) -> bool:
        """A number has left its rolling reference, but by no jump from the rows just before."""
        signal, end = self.stats.encoder.signals[lead.signal], self._state.rows
        if not self.floating or not (
            signal.aspect == "place" or (signal.aspect == "beyond" and self.provisional)
        ):
            return False
        rows, values = sample.rows, sample.readings.numbers[signal.number]
        chosen, onset = sample.chosen(0, end) & np.isfinite(values), end - lead.rows
        before, after = values[chosen & (rows < onset - 10)][-BLOCK_ROWS:], values[chosen & (rows >= onset)]
        if self.settings.cadence or not len(before) or not len(after):
            return False
        _, low, _, high, _ = self.stats.encoder.scales[signal.number].quantiles
        was, now = (np.quantile(it, 0.5, method="nearest").item() for it in (before, after))
        is_wider = np.mean(np.abs(after / 4 - was / 4) > high - low) > 0.05
        return bool(abs(now - was) < 0.85 * (high - low) and not is_wider)

    def review(self) -> None:
        learned = self._state.learned
        learned.restless = restless_lines(self.stats, learned.long_run_variance)
        learned.new = self.age < 2 * DAY
        if learned.wandered is not None:
            learned.restless |= learned.wandered

    def rows_since_onset(self, topic: Topic) -> int:
        return self._state.rows - self.open[topic].onset_row

    def strongest(self, topic: Topic, levels: Floats, rows: int, *, stuck: bool = False) -> Lead | None:
        """The topic's signal that shows these levels best. `stuck`: its line is known to have stopped."""
        stats, sides = self.stats, (levels < 0).astype(int)
        leads = [
            Lead(index, int(sides[index]), float(levels[index]), rows)
            for index in self.members[topic]
            if stats.watched[sides[index], index]
            and (stuck or stats.encoder.signals[index].aspect != "stuck")
        ]
        return max(leads, key=lambda lead: strength(stats, lead.signal, lead.level), default=None)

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
        held = self.open[topic] = OpenChange(change, state.rows - lead.rows, state.rows, was=lead.was)
        state.open.append(held)
        self.word(held, lead, sample)
        if self.floating:
            line = int(self.stats.encoder.sources[lead.signal])
            count, last = state.learned.alarms.get(line, (0, 0))
            count = 1 + count * (state.now - last <= _WITHIN)
            state.learned.alarms[line] = count, state.now
            if count >= _RECURRING:
                self.found_restless(np.array([line]))

    def stepped_back(self, topic: Topic, rows: int, sample: Sample) -> None:
        """About so many rows ago, a changed line went back to its level before the last step."""
        held, end = self.open[topic], self._state.rows
        if not self._has_anchor(held):
            held.recovery, held.recovering_since = 1e-9 * (not held.recovery), sample.time_of(end - rows, end)

    def _has_anchor(self, held: OpenChange) -> bool:
        """A rolling reference shows what is a fault, but not where a line should be."""
        return not self.floating or self.stats.encoder.signals[held.signal].aspect in RATES

    def word(self, held: OpenChange, lead: Lead, sample: Sample) -> None:
        """Called again each time that the rows since the alarm have doubled, as the picture sharpens."""
        stats, rows = self.stats, self._state.rows
        held.signal, held.side, held.level = lead.signal, lead.side, lead.level
        held.reword_row = rows + max(FIRST_REWORDING, rows - held.detected_row)
        told = lead.words or describe(
            stats, lead.signal, lead.level, *sample.between(held.onset_row, rows), held.was
        )
        held.change = held.change.saying(told, strength(stats, lead.signal, lead.level))
        margin, skew = (it[lead.side, lead.signal] for it in (self._state.learned.margin, stats.skew))
        size, least = abs(lead.level), self.settings.min_shift
        if held.change.kind == "loss":  # What is left of a collapse would take days to be found anew.
            size = min(size, margin + 2 * least)
        held.gain, held.boundary = recovery_test(size, least, margin, skew)
        self._set_calm(self.topics[lead.signal])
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
            RECOVERY_SHARE * self.threshold,
        )
        present, lines = blocks.values.present[block], self.stats.encoder.line_numbers
        most, over = needed * blocks.rows.item(block) / RECOVERY_ROWS, []
        for topic, held in self.open.items():
            if blocks.times[1][block] < held.change.onset:  # Labels of earlier days say nothing of an end.
                continue
            if not self._has_anchor(held):
                held.recovery += most * (held.recovery > 0)
                over += [topic] * (held.recovery >= needed)
                continue
            # Rows without a value score as the reference's mean, but do not show that the input is back.
            absent = topic.aspect in ("shape", "dependence") and not present[lines[held.signal]]
            if absent and not self._is_explained(topic, blocks.means[block]):
                continue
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

    def _is_explained(self, topic: Topic, means: Floats) -> bool:
        """Its rows are blank with no fault, so they have values, which follow the calendar."""
        faults = [i for fault in FAULTS[:3] for i in self.members.get(topic._replace(aspect=fault), ())]
        shares = means[faults] * self.stats.deviation[faults] + self.stats.mean[faults]
        return topic.kind == "input" and bool(shares.sum() < 0.5)

    def _set_calm(self, topic: Topic) -> None:
        if topic.aspect == "shape":
            stats, held = self.stats, self.open.get(topic)
            lines = stats.encoder.line_numbers[self.members[topic]]
            self.calm[lines] = held is None
            self.plain[lines] = held is not None and (
                abs(held.level) > _GROSS or (stats.dated and not self.restless_in_reference[lines].any())
            )
