"""One stream's segments. The alarms of the whole stream pass through here, so that a fault is told once."""

from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Ints
from robust_agent.core.packing import copied
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.open_alarms import Report, Topic
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.stats import ReferenceStats, fit_stats
from robust_agent.drift.segments.closing import close_round
from robust_agent.drift.segments.prior import take_up
from robust_agent.drift.segments.reader import ROUND_ROWS, Reader
from robust_agent.drift.segments.state import CLIMATE, VERSION, Segments, WholeChange
from robust_agent.drift.segments.whole import WholeAlarms
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.bank import Bank

_OFF_THE_SCALE = 2.0
_FEWEST_ROWS = 300
"""Of a rolling reference, for its scales to be kept."""


class Alarm(NamedTuple):
    """Where a change of the whole stream lies among its rows."""

    topic: Topic
    onset_row: int
    detected_row: int


def _copied(state: Segments) -> Segments:
    return replace(copied(replace(state, pinned=None)), pinned=state.pinned)


class SegmentWatch:
    """It does nothing while there is no segment and one version."""

    def __init__(
        self, settings: Settings, state: Segments, read: int, report: Report, *, served: bool, rolling: bool
    ) -> None:
        """`read` rows of the stream have gone before. `rolling`: its own stand in for a reference."""
        self._settings, self._report, self._served, self._rolling = settings, report, served, rolling
        self._state, self._read = _copied(state), read
        self._whole = WholeAlarms(self._state.whole, report)
        self._reader: Reader | None = None
        self._coming: dict[str, Categories] = {}
        self._heard: deque[tuple[int, Change, Alarm | None]] = deque()

    @property
    def state(self) -> Segments:
        return _copied(self._state)

    def expect(self, segments: dict[str, Categories]) -> None:
        """Of the rows that are about to be read."""
        self._coming = segments

    def hear(self, change: Change, bank: Bank | None) -> None:
        """From the bank, which reads first. It waits until the rows up to its own have been read here."""
        held = next((it for it in bank.state.open if it.change.key == change.key), None) if bank else None
        if bank and held and change.ended is None:
            alarm = Alarm(bank.alarms.topics[held.signal], held.onset_row, held.detected_row)
            self._heard.append((bank.state.rows, change, alarm))
        elif bank and bank.state.rows > self._read:
            self._heard.append((bank.state.rows, change, None))
        else:
            self._whole.tell(change)

    def read(
        self,
        stats: ReferenceStats | None,
        signals: Scores | None,
        readings: Readings,
        sample: Sample,
        runs: Ints,
    ) -> None:
        """The last rows of `sample`, as `stats` has encoded them. `runs` are the rows at which one begins."""
        size, first = len(readings), sample.end - len(readings)
        segments = {name: column[:size] for name, column in self._coming.items()}
        self._coming = {name: column[size:] for name, column in self._coming.items()}
        start, self._read = 0, sample.end
        if (
            stats is None
            or signals is None
            or (self._rolling and not self._state.pinned and stats.rows < _FEWEST_ROWS)
        ):
            self._pass_on(sample, sample.end)
            return
        while start < size:
            watched, stop = self._watched(segments, start, size)
            if watched:
                if self._heard:
                    stop = min(stop, max(start + 1, self._heard[0][0] - first))
                reader = self._reader_for(stats, int(readings.times[start]))
                if self._settings.cadence:
                    end = next((int(run) - start for run in runs if run > start), None)
                else:
                    end = reader.rest_of_round(readings.times[start:stop])
                rows = slice(start, stop := min(stop, start + (end or size)))
                own = (
                    signals[:, rows] if reader.stats is stats else reader.stats.encoder.encode(readings[rows])
                )
                reader.add(own, readings[rows], {name: segments[name][rows] for name in watched})
            self._pass_on(sample, first + stop)
            if watched and stop - start == end:
                self._close(stats, sample, first + stop)
            start = stop

    def settle(self, stats: ReferenceStats | None, sample: Sample) -> None:
        """The run in progress is complete."""
        if stats is not None and self._state.rows:
            self._reader_for(stats, self._state.latest)
        self._pass_on(sample, sample.end)
        if stats is not None and self._state.rows:
            self._close(stats, sample, sample.end)

    def _watched(self, segments: dict[str, Categories], start: int, stop: int) -> tuple[list[str], int]:
        """The segments to sum from this row on, and up to which. Versions are, once there is a second."""
        state, names = self._state, sorted(segments)
        if VERSION in state.tables or (versions := segments.get(VERSION)) is None:
            return names, stop
        codes, values = versions.codes[start:], [*versions.values, ""]
        if state.only_version is None:
            state.only_version = values[codes[0]]
        others = np.array([value != state.only_version for value in values])[codes]
        if others[0]:
            return names, stop
        return [name for name in names if name != VERSION], start + int(
            others.argmax()
        ) if others.any() else stop

    def _reader_for(self, stats: ReferenceStats, now: int) -> Reader:
        state = self._state
        if self._reader is None:
            if self._rolling:
                stats = state.pinned = state.pinned or stats
            if not state.begins:
                take_up(state, now)
            self._reader = Reader(state, stats, self._settings, self._coming)
        return self._reader

    def _pass_on(self, sample: Sample, until: int) -> None:
        while self._heard and self._heard[0][0] <= until:
            row, change, alarm = self._heard.popleft()
            reader = self._reader if self._state.tables else None
            if reader and alarm and row == alarm.detected_row and change.key not in self._state.whole:
                self._state.whole[change.key] = WholeChange(change, alarm.topic, shown=False)
            if reader and alarm and self._whole.is_undecided(change):
                if self._settings.cadence:
                    rounds = reader.rounds(alike=True)
                else:
                    chosen = sample.chosen(max(alarm.onset_row, row - ROUND_ROWS), row)
                    rounds = reader.sampled(sample.readings[chosen], until - sample.rows[chosen])
                self._whole.attribute(change, rounds)
            self._whole.tell(change)

    def _close(self, stats: ReferenceStats, sample: Sample, row: int) -> None:
        state = self._state
        reader = self._reader_for(stats, state.latest)
        rounds, begun = close_round(reader, self._settings, row, self._report, served=self._served)
        self._whole.review(rounds, begun, state.begins[-1], state.latest)
        for held in begun:
            self._report(held.change)
        reader.next_round()
        if any(table.changes for table in state.tables.values()):
            return
        if (versions := state.tables.get(VERSION)) and len(left := set(versions.values) - {None}) == 1:
            state.only_version = left.pop()
            del state.tables[VERSION]
        if self._rolling and self._is_off_the_scale(reader, stats):
            state.pinned = fit_stats(
                stats.encoder.lines, sample.between(0, row)[0], self._settings, dated=False
            )
            state.tables, state.live, state.anchor, self._reader = {}, None, "", None

    def _is_off_the_scale(self, reader: Reader, stats: ReferenceStats) -> bool:
        """The rows have left the pinned scales' range, beyond which no score tells them apart."""
        yardstick, pairs = (
            reader.yardstick,
            zip(reader.stats.encoder.scales, stats.encoder.scales, strict=True),
        )
        limits = np.where(
            yardstick.having("place"), _OFF_THE_SCALE, np.where(yardstick.having("beyond"), 0.5, np.inf)
        )
        settled = [table for table in self._state.tables.values() if table.rounds >= 3]
        return bool(settled) and (
            any(np.any(np.abs(table.by_signal[CLIMATE]) > limits) for table in settled)
            or any(len(now.edges) and not len(then.edges) for then, now in pairs)
        )
