"""One stream's detectors, from blocks to changes."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import chain

import msgspec
import numpy as np

from robust_agent.core.packing import copied, pack, unpack
from robust_agent.drift.detectors import DETECTORS, Detector
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Report, Topic
from robust_agent.drift.recent.values import Values
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import NEAR_STEPS
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Detection
from robust_agent.drift.streams.allowance import Allowance, nothing_learned
from robust_agent.drift.streams.blocks import Blocks
from robust_agent.drift.streams.pauses import LONGEST_USUAL
from robust_agent.drift.streams.weighing import Weighed, Weigher

_EARLY_BLOCKS = 16
_PERIODS = (_EARLY_BLOCKS, 1), (64, 8), (256, 16), (1024, 64)
LONGEST_PERIOD = 128
"""Blocks between reviews: up to so many blocks, and from then on."""


class Bank:
    """`floating`: there is no reference to stay near, so changes end only when the stream takes a new one."""

    def __init__(
        self, stats: ReferenceStats, settings: Settings, state: Detection, report: Report, *, floating: bool
    ) -> None:
        self._lines, self._cadence = stats.encoder.line_numbers, settings.cadence
        self._stats, self._saved = stats, state.detectors
        self.state = copied(msgspec.structs.replace(state, detectors={}))
        self.alarms = OpenAlarms(stats, settings, self.state, report, floating)
        self._woken: dict[str, Detector] = {}

    def _wake(self, kind: type[Detector]) -> Detector:
        """Only when it is needed: most runs of a quiet model complete no block."""
        if kind.name not in self._woken:
            saved = self._saved.get(kind.name)
            state = kind.State() if saved is None else unpack(saved, kind.State, writable=True)
            self._woken[kind.name] = kind(self.alarms, state)
        return self._woken[kind.name]

    @cached_property
    def _detectors(self) -> list[Detector]:
        return list(map(self._wake, DETECTORS.values()))

    @cached_property
    def _weigher(self) -> Weigher:
        alarms = self.alarms
        return Weigher(self._stats, self._cadence, floating=alarms.floating, provisional=alarms.provisional)

    @cached_property
    def _allowance(self) -> Allowance:
        return Allowance(self._stats, self.state.learned)

    @property
    def is_learning(self) -> bool:
        return not self.state.learned.done and not self._cadence

    def saved(self) -> Detection:
        states = self._saved | {name: pack(detector.saved()) for name, detector in self._woken.items()}
        return msgspec.structs.replace(copied(self.state), detectors=states)

    def followed_by(self, stats: ReferenceStats, rows: int, *, trusted: bool) -> Detection:
        """The state for the next rolling reference. `trusted`: what this one showed was the traffic's own."""
        learned, alarms = nothing_learned(stats), self.alarms
        learned.earlier, learned.alarms = alarms.age, self.state.learned.alarms
        wandered = self.state.learned.wandered
        learned.wandered = np.zeros_like(alarms.restless) if wandered is None else wandered.copy()
        if trusted and not alarms.provisional:
            changed = np.flatnonzero(alarms.plain)
            learned.wandered |= alarms.restless_in_reference | (
                alarms.restless & ~np.isin(np.arange(len(learned.wandered)), changed)
            )
        kept = {detector.name: detector.handed_on() for detector in self._detectors}
        return Detection(
            learned, rows, detectors={name: pack(it) for name, it in kept.items() if it is not None}
        )

    def note(self, readings: Readings) -> None:
        for kind in DETECTORS.values():
            if kind.note is not Detector.note:
                self._wake(kind).note(readings)

    def read(self, blocks: Blocks, sample: Sample) -> None:
        """`sample` reaches at least to the end of these blocks."""
        state, start = self.state, 0
        while start < len(blocks):
            if not state.blocks:
                first, last = int(blocks.first[0]), int(blocks.last[0])
                state.began = state.now = first if last - first <= LONGEST_USUAL else last
            # Allowances change only at fixed blocks, so that batching cannot matter.
            period = _review_period(state.blocks)
            stop = start + period - state.blocks % period
            self._read_between_reviews(blocks[start:stop], sample)
            if stop <= len(blocks):
                self.alarms.review()
            start = stop

    def _read_between_reviews(self, blocks: Blocks, sample: Sample) -> None:
        state, detectors = self.state, self._detectors  # They wake before anything moves on.
        values = Values(sample, state.rows, blocks.rows, runs=bool(self._cadence))
        weigh = partial(self._weigher.weigh, blocks, values, state.learned)
        weighed = weigh()
        learning = self.is_learning
        early = learning and state.blocks < _EARLY_BLOCKS
        if early:  # too early to judge a block without its own texture
            self._allowance.note_textures(blocks.textures * self.alarms.calm)
            self._advance(int(blocks.last[0]))
            self._allowance.review(state.now - state.began)
            weighed = weigh()
        sizes, (firsts, lasts) = blocks.rows.tolist(), weighed.times
        calm, plain = np.empty((2, len(blocks), len(self.alarms.calm)))
        for block, found in enumerate(zip(*(it.read(weighed) for it in detectors), strict=True)):
            state.blocks, state.rows = state.blocks + 1, state.rows + sizes[block]
            self._advance(lasts[block])
            # A further step replaces an open change before it can end, and an end clears the other alarms.
            if alarmed := any(found):
                self._open(found, sample, relative=True)
            if state.open:
                self._follow_open(weighed, block, firsts[block], sample)
            if alarmed:
                self._open(found, sample, relative=False)
            if learning:
                calm[block], plain[block] = self.alarms.calm, self.alarms.plain
        if learning:
            if not early:
                self._allowance.note_textures(blocks.textures * calm[:, None])
            # Nor must a run of one value that has raised an alarm pass for a slow swing.
            alive = (calm > 0) | ((blocks.textures[:, NEAR_STEPS] > 0) & (plain == 0))
            self._allowance.note_means(weighed.residuals * alive[:, self._lines])
            if not early and state.blocks % _review_period(state.blocks) == 0:
                self._allowance.review(state.now - state.began)

    def _advance(self, now: int) -> None:
        state = self.state
        if now - state.now > LONGEST_USUAL:  # Nothing was learned in a gap of years.
            state.began += now - state.now
        if now > state.now:
            state.now = now

    def _open(self, found: Sequence[Iterable[Lead]], sample: Sample, *, relative: bool) -> None:
        alarms = self.alarms
        chosen = (leads for it, leads in zip(self._detectors, found, strict=True) if it.relative == relative)
        for lead in chain.from_iterable(chosen):
            topic = alarms.topics[lead.signal]
            has_crept = not relative and alarms.has_crept(lead, sample)
            if has_crept or any(detector.doubts(lead) for detector in self._detectors):
                if topic not in alarms.open:
                    self._forget(topic)
                continue
            held = alarms.open.get(topic)
            if held and (not relative or self.state.rows - lead.rows < held.detected_row):
                continue
            if topic.aspect == "dependence" and self._has_moved_factor(lead):
                if not held:
                    self._forget(topic)
                continue
            if held:
                self._forget(topic)
            self._begin(lead, sample)

    def _has_moved_factor(self, lead: Lead) -> bool:
        """A product moves when either factor does: that is the input's change, not one of dependence."""
        encoder = self.alarms.stats.encoder
        signal = encoder.signals[lead.signal]
        lines = [signal.number, *encoder.partners.others[signal.part].tolist()]
        return any(self.alarms.topics[line] in self.alarms.open for line in lines)

    def _follow_open(self, blocks: Weighed, block: int, first: int, sample: Sample) -> None:
        alarms = self.alarms
        over = alarms.recovered(blocks, block, first)
        for topic, held in list(alarms.open.items()):
            ended = held.recovering_since if topic in over else None
            if topic.kind != "input":
                for detector in self._detectors:
                    ended = detector.ending(topic, ended)
            if ended is not None and not (topic in over and self._has_crossed(topic, sample)):
                alarms.end(topic, ended)
                self._forget(topic)
        for topic, held in alarms.open.items():
            if self.state.rows >= held.reword_row and not held.recovery:
                leads = filter(None, (detector.lead(topic) for detector in self._detectors))
                so_far = Lead(held.signal, held.side, held.level, 0)
                alarms.word(held, max(leads, key=lambda lead: bool(lead.words), default=so_far), sample)

    def _has_crossed(self, topic: Topic, sample: Sample) -> bool:
        """A change that seems over may have jumped to the far side. Once that is sure, it is a new change."""
        for evidence, lead in filter(None, (detector.rival(topic) for detector in self._detectors)):
            if evidence > self.alarms.threshold:
                self._forget(topic)
                self._begin(lead, sample)
            if evidence > self.alarms.threshold / 4:
                return True
        return False

    def _begin(self, lead: Lead, sample: Sample) -> None:
        self.alarms.begin(lead, sample)
        for detector in self._detectors:
            detector.opened(self.alarms.topics[lead.signal])

    def _forget(self, topic: Topic) -> None:
        for detector in self._detectors:
            detector.forget(topic)


def _review_period(blocks: int) -> int:
    return next((period for until, period in _PERIODS if blocks < until), LONGEST_PERIOD)
