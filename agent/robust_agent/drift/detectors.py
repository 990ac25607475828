"""One stream's detectors: from blocks to changes that open, are reworded, and end."""

from collections.abc import Callable

import msgspec
import numpy as np

from robust_agent.arrays import Floats
from robust_agent.drift.blocks import BLOCK_ROWS, Blocks
from robust_agent.drift.changes import Change
from robust_agent.drift.describe import describe, strength
from robust_agent.drift.evidence import SIDES, alarm_threshold, shift_sizes, tilt
from robust_agent.drift.norms import Norms
from robust_agent.drift.order import Allowance
from robust_agent.drift.pinned_sum import EVIDENCE, ROWS, TOTAL, PinnedSum
from robust_agent.drift.sample import Sample
from robust_agent.drift.settings import Settings
from robust_agent.drift.signals import RATES, Signal
from robust_agent.drift.state import Detection, OpenChange
from robust_agent.drift.sudden import HISTORY, SuddenChange
from robust_agent.times import DAY

_SHAPE = ("place", "spread", "share", "beyond", "stuck")
_REVIEW_BLOCKS = 16
_LEARNING_ROWS, _LEARNING_SPAN = 20_000, 8 * DAY
_FASTEST = 1000
_RECOVERY_ROWS = 200
_SUDDEN_SLACK = 0.5

Topic = tuple[str, str, str]


def _topic(signal: Signal) -> Topic:
    """Signals of one topic make one change, however many of them move."""
    return signal.line.kind, signal.line.signal, "shape" if signal.aspect in _SHAPE else signal.aspect


class Detectors:
    """`floating`: there is no reference to return to, so only sudden changes of shape count."""

    def __init__(
        self,
        norms: Norms,
        settings: Settings,
        state: Detection | None,
        report: Callable[[Change], None],
        *,
        floating: bool,
        by_runs: bool,
        rows: int = 0,
    ) -> None:
        self._norms, self._settings, self._report = norms, settings, report
        self._floating, self._by_runs = floating, by_runs
        self._signals = norms.encoder.signals
        self._topics = [_topic(signal) for signal in self._signals]
        self._members: dict[Topic, list[int]] = {}
        for index, topic in enumerate(self._topics):
            self._members.setdefault(topic, []).append(index)
        self._threshold = alarm_threshold(settings, int(norms.watched.sum()))
        self._pinned = PinnedSum(tuple(shift_sizes(settings)), self._threshold, norms.skew)
        self._allowance = Allowance(norms)
        self._reach = norms.cycles.reach(len(self._signals))
        self._sudden_gain = tilt(np.ones(1), norms.skew.max(axis=0))[0]
        centred = ~norms.encoder.having(*RATES)
        self._watched = norms.watched & ~(centred & floating)
        self._state = state or Detection(
            self._pinned.sums, np.zeros_like(norms.textures), norms.fast, norms.margin, rows=rows
        )
        self._pinned.sums = self._state.sums.copy()
        self._open = {self._topics[change.signal]: change for change in self._state.open}
        self._sudden = {
            index: SuddenChange(history.tolist()) for index, history in self._state.histories.items()
        }
        self._block_rows = [] if self._state.block_rows is None else self._state.block_rows.tolist()
        if floating and state is None:
            watched = np.flatnonzero(centred & norms.watched[0]).tolist()
            self._sudden = {
                index: SuddenChange([0.0] * min(20, norms.rows // BLOCK_ROWS)) for index in watched
            }
        self._mute_open()

    @property
    def state(self) -> Detection:
        return msgspec.structs.replace(
            self._state,
            sums=self._pinned.sums.copy(),
            open=[msgspec.structs.replace(change) for change in self._open.values()],
            histories={index: np.array(test.history) for index, test in self._sudden.items()},
            block_rows=np.array(self._block_rows[-HISTORY:], np.int64),
        )

    @property
    def rows_since_alarm(self) -> int:
        """Since the oldest open change was detected; 0 if there is none."""
        return max((self._state.rows - change.detected_row for change in self._open.values()), default=0)

    def end_all(self) -> None:
        for topic in list(self._open):
            self._end(topic, self._state.now)

    def read(self, blocks: Blocks, sample: Sample) -> None:
        """`sample` reaches at least to the end of these blocks."""
        state, self._sample = self._state, sample
        start = 0
        while start < len(blocks):
            # Allowances change only at fixed blocks, so that batching cannot matter.
            early = state.blocks < _REVIEW_BLOCKS
            stop = start + (1 if early else _REVIEW_BLOCKS - state.blocks % _REVIEW_BLOCKS)
            self._read_evenly(blocks[start:stop], early)
            start = stop
        del self._block_rows[:-HISTORY]

    def _read_evenly(self, blocks: Blocks, early: bool) -> None:
        state, norms = self._state, self._norms
        if state.began is None:
            state.began = state.now = int(blocks.first[0])
        learning = state.learning and not self._by_runs
        if learning and early:
            self._note_textures(blocks.textures[0])
            self._review()
        rows = blocks.rows.astype(np.float64)
        means = (blocks.sums / rows[:, None] - norms.mean) / norms.deviation
        band = norms.cycles.band(blocks.hours, len(self._signals))
        usual = np.stack([band.high, -band.low], axis=1) + state.margin
        worth = rows[:, None] / (state.fast + norms.slow * self._haste(blocks)[:, None])
        # Where a rare event is more usual, it is also noisier.
        weight = worth[:, None] / (1 + norms.skew * usual) * self._watched
        steps = self._pinned.weigh(means, rows, SIDES * means[:, None] - usual, weight)
        residuals = means - band.centre
        for block, (size, first, last) in enumerate(
            zip(blocks.rows.tolist(), blocks.first.tolist(), blocks.last.tolist(), strict=True)
        ):
            state.blocks, state.rows, state.now = state.blocks + 1, state.rows + size, max(state.now, last)
            self._block_rows.append(size)
            if learning and not early:
                self._note_textures(blocks.textures[block])
            self._pinned.add(steps[block])
            if self._sudden:
                self._find_sudden(means[block].tolist(), worth[block])
            if self._open and not self._floating:
                self._follow(residuals[block], worth[block], size, first)
            if self._pinned.drift_detected:
                self._open_alarms()
        if learning and not early and state.blocks % _REVIEW_BLOCKS == 0:
            self._review()

    def _haste(self, blocks: Blocks) -> Floats:
        """How many times faster than in the reference the rows come."""
        cadence = self._settings.cadence
        spans = (
            cadence * BLOCK_ROWS / blocks.rows if cadence and self._by_runs else blocks.last - blocks.first
        )
        haste: Floats = (self._norms.block_span / (spans + 1)).clip(1, _FASTEST)
        return haste

    def _note_textures(self, textures: Floats) -> None:
        self._state.textures = self._state.textures + textures * self._calm_lines

    def _review(self) -> None:
        state = self._state
        span = state.now - (state.began or 0)
        state.fast, state.margin = self._allowance.learn(state.textures, cycles_seen=span >= 2 * DAY)
        state.learning = state.blocks * BLOCK_ROWS < _LEARNING_ROWS or span < _LEARNING_SPAN

    def _mute_open(self) -> None:
        self._limits = np.full(len(self._signals), self._threshold)
        self._calm_lines = np.ones(self._norms.encoder.line_count)
        for topic in self._open:
            self._limits[self._members[topic]] = np.inf
            if topic[2] == "shape":
                self._calm_lines[self._norms.encoder.line_numbers[self._members[topic]]] = 0

    def _open_alarms(self) -> None:
        evidence = self._pinned.sums[EVIDENCE].max(axis=(0, 1))
        alarmed = dict.fromkeys(
            self._topics[index] for index in np.flatnonzero(evidence > self._limits).tolist()
        )
        for topic in sorted(alarmed, key=lambda topic: topic[2] == "dependence"):
            if self._is_explained(topic):
                self._pinned.forget(self._members[topic])
            elif (lead := self._lead(topic)) is not None:
                self._begin(*lead)

    def _is_explained(self, topic: Topic) -> bool:
        """Products move when either factor does: that is the other input's change, not one of dependence."""
        if topic[2] != "dependence":
            return False
        signal = self._signals[self._members[topic][0]]
        lines = [signal.number, *self._norms.encoder.partners.others[signal.part].tolist()]
        return any(self._topics[line] in self._open for line in lines)

    def _lead(self, topic: Topic) -> tuple[int, int, float, int] | None:
        """The topic's strongest alarmed signal: its index, side, mean, and the rows since its onset."""
        leads = []
        for index in self._members[topic]:
            sums = self._pinned.sums[..., index]
            size, side = divmod(int(sums[EVIDENCE].argmax()), 2)
            if sums[EVIDENCE, size, side] > self._threshold:
                rows = sums[ROWS, size, side]
                leads.append((index, side, float(sums[TOTAL, size, side] / rows), int(rows)))
        return max(leads, key=lambda lead: strength(self._norms, lead[0], lead[2]), default=None)

    def _begin(self, index: int, side: int, level: float, rows: int) -> None:
        state, signal, topic = self._state, self._signals[index], self._topics[index]
        onset = min(self._sample.time_of(state.rows - rows, state.rows), state.now)
        if topic in self._open:
            self._end(topic, onset)
        kind = "dependence" if signal.aspect == "dependence" else signal.line.kind
        key = f"{signal.line.kind} {state.rows} {index}"
        change = Change(key, signal.line.signal, kind, onset, state.now, None, "", 0.0)
        self._open[topic] = OpenChange(change, index, side, level, state.rows - rows, state.rows, 0)
        self._word(self._open[topic])
        self._mute_open()
        if (
            not self._floating
            and topic[2] == "shape"
            and signal.line.role in ("number", "distance", "direction")
        ):
            self._sudden[signal.number] = SuddenChange()

    def _word(self, held: OpenChange) -> None:
        rows = self._state.rows
        description = describe(
            self._norms, held.signal, held.level, *self._sample.between(held.onset_row, rows)
        )
        size = round(strength(self._norms, held.signal, held.level), 3)
        held.change = msgspec.structs.replace(held.change, description=description, strength=size)
        held.reword_row = rows + max(4 * BLOCK_ROWS, rows - held.detected_row)
        shift = abs(held.level) - self._state.margin[held.side, held.signal]
        gain, slack = tilt(
            np.array(max(self._settings.min_shift, min(shift, 1), shift / 4)),
            self._norms.skew[held.side, held.signal],
        )
        held.gain, held.boundary = float(gain), float(slack + self._state.margin[held.side, held.signal] / 2)
        self._report(held.change)

    def _end(self, topic: Topic, ended: int) -> None:
        held = self._open.pop(topic)
        self._report(msgspec.structs.replace(held.change, ended=max(ended, held.change.detected)))
        self._pinned.forget(self._members[topic])
        if not self._floating:
            for index in self._members[topic]:
                self._sudden.pop(index, None)
        self._mute_open()

    def _follow(self, residuals: Floats, worth: Floats, size: int, first: int) -> None:
        """The same test as opened a change, the other way round, ends it."""
        state, needed = self._state, 0.75 * self._threshold
        most = needed * size / _RECOVERY_ROWS
        for topic, held in list(self._open.items()):
            index = held.signal
            departure = -residuals.item(index) if held.side else residuals.item(index)
            if not held.recovery:
                held.recovering_since = first
            step = held.gain * worth.item(index) * (held.boundary - departure)
            held.recovery = min(max(0.0, held.recovery + min(step, most)), needed)
            if held.recovery >= needed:
                # A change that shows only at some hours is not over until they have come round.
                if not self._reach[index] or state.now - held.recovering_since >= DAY:
                    self._end(topic, held.recovering_since)
            elif state.rows >= held.reword_row and not held.recovery:
                if (lead := self._lead(topic)) is not None:
                    held.signal, held.side, held.level, _ = lead
                    self._word(held)

    def _find_sudden(self, means: list[float], worth: Floats) -> None:
        norms, slack = self._norms, max(_SUDDEN_SLACK, self._settings.min_shift / 2)
        thresholds = (self._threshold / (self._sudden_gain * worth)).tolist()
        slacks = (slack + self._reach + np.round(self._state.margin[0] - norms.margin[0], 1)).tolist()
        for index, test in list(self._sudden.items()):
            held = self._open.get(self._topics[index])
            noise = 1.0 if held is None else (1 + min(abs(held.level), 2.0)) ** 2
            if test.update(means[index], slacks[index], thresholds[index] * noise):
                blocks, before, after = test.restart()
                rows = sum(self._block_rows[-blocks:])
                if self._floating:
                    if held is None and not self._is_explained(self._topics[index]):
                        self._begin(index, int(after < before), after, rows)
                elif (
                    held is not None
                    and abs(after) > slacks[index]
                    and (abs(after) > abs(before) or after * before < 0)
                ):
                    if self._state.rows - rows >= held.detected_row + BLOCK_ROWS:
                        self._begin(index, int(after < 0), after, rows)
