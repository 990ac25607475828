"""One stream's detectors, from blocks to alarms."""

from copy import deepcopy

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.detectors.allowance import Allowance, nothing_learned
from robust_agent.drift.detectors.blocks import BLOCK_ROWS, Blocks
from robust_agent.drift.detectors.cusum import EVIDENCE, ROWS, TOTAL, Cusum
from robust_agent.drift.detectors.evidence import alarm_threshold, shift_sizes, tilt
from robust_agent.drift.detectors.page_hinkley import HISTORY, SuddenChange
from robust_agent.drift.detectors.pauses import LONGEST_USUAL
from robust_agent.drift.detectors.weighing import SUDDEN_SLACK, Weigher
from robust_agent.drift.episodes.describe import strength
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Report, Topic
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import NEAR_STEPS
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Detection

_EARLY_BLOCKS = 16
_POOL_ROWS = 100
"""river takes one number at a time, so it reads the means of several blocks."""
_RECOVERY_SHARE = 0.75
"""Of the evidence that opens a change, what ends one."""


def new_detection(norms: ReferenceStats, rows: int) -> Detection:
    return Detection(nothing_learned(norms), np.zeros_like(norms.mean), rows)


class Detectors:
    """The pinned sums open changes, and Page-Hinkley finds a further step in an input that has already moved.

    `floating`: there is no reference to stay near, so Page-Hinkley watches every place and share instead.
    """

    def __init__(
        self, norms: ReferenceStats, settings: Settings, state: Detection, report: Report, *, floating: bool
    ) -> None:
        self._norms, self._settings, self._floating = norms, settings, floating
        self._state = state = deepcopy(state)
        self._ledger = OpenAlarms(norms, settings, state, report)
        self._allowance = Allowance(norms, state.learned)
        self._members: dict[Topic, list[int]] = {}
        for index, topic in enumerate(self._ledger.topics):
            self._members.setdefault(topic, []).append(index)
        self._weigher = Weigher(norms, settings.cadence, floating=floating)
        self._threshold = alarm_threshold(
            settings, int(norms.watched.sum()), labels=norms.encoder.lines.of_labels
        )
        self._pinned = Cusum(tuple(shift_sizes(settings)), self._threshold, norms.skew)
        self._calm_lines = np.ones(norms.encoder.line_count)
        self._sudden = {index: SuddenChange(means.tolist()) for index, means in state.histories.items()}
        self._sudden_gain = tilt(np.ones(1), norms.skew.max(axis=0))[0]
        self._sudden_slack = max(SUDDEN_SLACK, settings.min_shift / 2) + norms.cycles.reach(len(norms.mean))
        if state.sums is not None:
            self._pinned.sums = state.sums
        else:
            usual = [0.0] * (norms.rows // _POOL_ROWS)
            unpinned = np.flatnonzero(self._weigher.unpinned & norms.watched[0])
            self._sudden = {index: SuddenChange(usual) for index in unpinned.tolist()}
        for topic in self._ledger.open:
            self._set_open(topic, True)

    @property
    def state(self) -> Detection:
        self._state.sums = self._pinned.sums
        self._state.histories = {index: np.array(test.history) for index, test in self._sudden.items()}
        return deepcopy(self._state)

    @property
    def rows_since_alarm(self) -> int:
        """Since the oldest open change was detected; 0 if there is none."""
        return max((self._state.rows - held.detected_row for held in self._state.open), default=0)

    @property
    def rows_read(self) -> int:
        return self._state.blocks * BLOCK_ROWS

    @property
    def open_kinds(self) -> set[str]:
        return {topic.kind for topic in self._ledger.open}

    def end_all(self) -> None:
        for topic in list(self._ledger.open):
            self._ledger.end(topic, self._state.now)

    def read(self, blocks: Blocks, sample: Sample) -> None:
        """`sample` reaches at least to the end of these blocks."""
        state, start = self._state, 0
        while start < len(blocks):
            if not state.blocks:
                first, last = int(blocks.first[0]), int(blocks.last[0])
                state.began = state.now = first if last - first <= LONGEST_USUAL else last
            # Allowances change only at fixed blocks, so that batching cannot matter.
            period = _review_period(state.blocks)
            stop = start + period - state.blocks % period
            self._read_between_reviews(blocks[start:stop], sample)
            start = stop
        del state.pool_rows[:-HISTORY]

    def _read_between_reviews(self, blocks: Blocks, sample: Sample) -> None:
        state, levels = self._state, self._weigher.levels(blocks)
        learning = not state.learned.done and not self._settings.cadence
        if learning and state.blocks < _EARLY_BLOCKS:  # too early to judge a block without its own texture
            self._allowance.note(blocks.textures * self._calm_lines, levels.residuals)
            self._advance(int(blocks.last[0]))
            self._allowance.review(state.now - state.began)
            learning = False
        worth, excess, weight = self._weigher.weights(blocks, levels, state.learned)
        sizes, firsts, lasts = blocks.rows.tolist(), blocks.first.tolist(), blocks.last.tolist()
        calm = np.empty((len(blocks), 1, len(self._calm_lines)))
        for block in self._pinned.update_many(levels.means, blocks.rows.astype(np.float64), excess, weight):
            state.blocks, state.rows = state.blocks + 1, state.rows + sizes[block]
            self._advance(lasts[block])
            calm[block] = self._calm_lines
            if self._sudden:
                self._pool(levels.means[block], worth[block], sizes[block], sample)
            if state.open:
                self._follow_open(levels.residuals[block], worth[block], sizes[block], firsts[block], sample)
            if self._pinned.drift_detected:
                self._open_alarmed(sample)
        if learning:
            # Nor must a run of one value that has raised an alarm pass for a slow swing.
            alive = (calm[:, 0] > 0) | (blocks.textures[:, NEAR_STEPS] > 0)
            residuals = levels.residuals * alive[:, self._norms.encoder.line_numbers]
            self._allowance.note(blocks.textures * calm, residuals)
            if state.blocks % _review_period(state.blocks) == 0:
                self._allowance.review(state.now - state.began)

    def _advance(self, now: int) -> None:
        state = self._state
        if now - state.now > LONGEST_USUAL:  # Nothing was learned in a gap of years.
            state.began += now - state.now
        state.now = max(state.now, now)

    def _set_open(self, topic: Topic, is_open: bool) -> None:
        members = self._members[topic]
        self._pinned.mute(members, is_open)
        if topic.aspect == "shape":  # a changed line must not teach what is usual
            self._calm_lines[self._norms.encoder.line_numbers[members]] = not is_open

    def _open_alarmed(self, sample: Sample) -> None:
        topics = dict.fromkeys(self._ledger.topics[index] for index in self._pinned.alarmed())
        for topic in sorted(topics, key=lambda topic: topic.aspect == "dependence"):
            if topic.aspect == "dependence" and self._has_moved_factor(topic):
                self._pinned.forget(self._members[topic])
            elif (lead := self._lead(topic)) is not None:
                self._begin(lead, sample)

    def _has_moved_factor(self, topic: Topic) -> bool:
        """A product moves when either factor does: that is the input's change, not one of dependence."""
        encoder = self._norms.encoder
        signal = encoder.signals[self._members[topic][0]]
        lines = [signal.number, *encoder.partners.others[signal.part].tolist()]
        return any(self._ledger.topics[line] in self._ledger.open for line in lines)

    def _lead(self, topic: Topic) -> Lead | None:
        """The strongest of the topic's signals that have passed the threshold."""
        leads, all_sums = [], self._pinned.sums
        for index in self._members[topic]:
            sums = all_sums[..., index]
            size, side = divmod(int(sums[EVIDENCE].argmax()), 2)
            if sums[EVIDENCE, size, side] > self._threshold:
                rows = sums[ROWS, size, side]
                leads.append(Lead(index, side, float(sums[TOTAL, size, side] / rows), int(rows)))
        return max(leads, key=lambda lead: strength(self._norms, lead.signal, lead.level), default=None)

    def _begin(self, lead: Lead, sample: Sample) -> None:
        topic, signal = self._ledger.topics[lead.signal], self._norms.encoder.signals[lead.signal]
        self._ledger.begin(lead, sample)
        self._set_open(topic, True)
        if not self._floating and topic.aspect == "shape" and signal.line.role not in ("category", "rate"):
            self._sudden[signal.number] = SuddenChange()

    def _follow_open(self, residuals: Floats, worth: Floats, size: int, first: int, sample: Sample) -> None:
        state, ledger = self._state, self._ledger
        needed = _RECOVERY_SHARE * self._threshold
        for topic in () if self._floating else ledger.recovered(residuals, worth, size, first, needed):
            ledger.end(topic, ledger.open[topic].recovering_since)
            self._set_open(topic, False)
            self._pinned.forget(self._members[topic])
            for index in self._members[topic]:
                self._sudden.pop(index, None)
        for topic, held in ledger.open.items():
            if state.rows >= held.reword_row and not held.recovery:
                ledger.word(held, self._lead(topic) or Lead(held.signal, held.side, held.level, 0), sample)

    def _pool(self, means: Floats, worth: Floats, size: int, sample: Sample) -> None:
        state = self._state
        state.pool += means * size
        state.pooled_rows += size
        if (rows := state.pooled_rows) >= _POOL_ROWS:
            state.pool_rows.append(rows)
            self._find_sudden((state.pool / rows).tolist(), worth * rows / size, sample)
            state.pool[:] = state.pooled_rows = 0

    def _find_sudden(self, means: list[float], worth: Floats, sample: Sample) -> None:
        state, topics = self._state, self._ledger.topics
        thresholds = (self._threshold / (self._sudden_gain * worth)).tolist()
        # The slack is rounded because a test has to be replayed whenever it changes.
        slacks = (self._sudden_slack + (state.learned.margin[0] - self._norms.margin[0]).round(1)).tolist()
        for index, test in list(self._sudden.items()):
            held = self._ledger.open.get(topics[index])
            # An input that has changed may also have grown noisier.
            noise = 1.0 if held is None else (1 + min(abs(held.level), 2.0)) ** 2
            if not test.update(means[index], slacks[index], thresholds[index] * noise):
                continue
            pools, before, after = test.restart()
            rows = sum(state.pool_rows[-pools:])
            if held is None:
                self._begin(Lead(index, int(after < before), after, rows), sample)
            elif (
                not self._floating
                and state.rows - rows > held.detected_row
                and _moves_away(before, after, slacks[index])
            ):
                self._pinned.forget(self._members[topics[index]])
                self._begin(Lead(index, int(after < 0), after, rows), sample)


def _review_period(blocks: int) -> int:
    return 1 if blocks < _EARLY_BLOCKS else 8 if blocks < 64 else 16 if blocks < 256 else 64


def _moves_away(before: float, after: float, slack: float) -> bool:
    return abs(after) > slack and (abs(after) > abs(before) or after * before < 0)
