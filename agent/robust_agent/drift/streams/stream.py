"""A stream of readings, cut into blocks for its detectors."""

from collections.abc import Callable
from copy import copy
from functools import partial

import msgspec
import numpy as np

from robust_agent.core.arrays import Ints, Observations
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.open_alarms import Report
from robust_agent.drift.reference.cycles import fortnight_hours
from robust_agent.drift.reference.readings import Lines, Readings
from robust_agent.drift.reference.rolling import (
    FIRST_ROWS,
    ROLLING_ROWS,
    RollingReference,
    fit_rolling,
    lacks_a_line,
    second_opinion,
    were_test_labels,
    widened,
)
from robust_agent.drift.reference.sample import DENSITY, Sample
from robust_agent.drift.reference.signals import FAR
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.segments.watch import SegmentWatch
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Detection, StreamState
from robust_agent.drift.streams.allowance import nothing_learned
from robust_agent.drift.streams.bank import LONGEST_PERIOD, Bank
from robust_agent.drift.streams.blocks import BLOCK_ROWS, split_runs, sum_blocks

_PERIOD_ROWS = LONGEST_PERIOD * BLOCK_ROWS
_RENEWAL_ROWS = 1000
_SPARE_ROWS = 100
"""The first rolling reference waits for so many more, so that a fault in its last rows has been found."""


class Stream:
    """Without a reference, served rows float: the rows after a change become the new normal. Labels stay held
    to their first rows, since a loss that has grown is not made acceptable by lasting.
    """

    def __init__(
        self,
        stats: ReferenceStats | None,
        settings: Settings,
        state: StreamState,
        report: Report,
        *,
        served: bool,
    ) -> None:
        self._settings, self._served = settings, served
        self._floating = served and stats is None
        self._may_renew = stats is None or state.rolling is not None
        self._state = copy(state)
        read = state.sample.end if state.sample else 0
        self._segments = SegmentWatch(
            settings, state.segments, read, report, served=served, rolling=self._may_renew
        )
        self._watch(state.rolling.stats if state.rolling else stats, state.detection)

    @property
    def state(self) -> StreamState:
        detection = self._bank and self._bank.saved()
        return msgspec.structs.replace(self._state, detection=detection, segments=self._segments.state)

    def _report(self, change: Change) -> None:
        self._segments.hear(change, self._bank)

    def observe(
        self, observations: Observations, read: Callable[[Observations], tuple[Lines, Readings]]
    ) -> None:
        """In pieces, so that temporary memory does not grow with the number of rows."""
        start = 0
        self._segments.expect(observations.segments)
        while start < len(observations):
            size = ROLLING_ROWS if self._stats is None else self._stats.encoder.rows_at_most
            if self._bank is not None and size >= _PERIOD_ROWS:  # A period is quickest when read whole.
                size -= size % _PERIOD_ROWS
                size -= self._bank.state.blocks * BLOCK_ROWS % _PERIOD_ROWS
                size -= self._state.sample.end % BLOCK_ROWS if self._state.sample else 0
            stop = start + size
            self._observe(*read(observations[start:stop]))
            start = stop

    def _observe(self, lines: Lines, readings: Readings) -> None:
        self._state.lines = lines if self._may_renew else None
        if self._state.sample is None:
            density = ROLLING_ROWS if self._may_renew and self._settings.cadence else DENSITY
            self._state.sample = Sample(readings[:0], np.zeros(0, np.int64), density)
        while len(readings):
            if self._settings.cadence:
                taken = self._take_runs(readings, self._state.sample, self._settings.cadence)
            else:
                taken = self._take_blocks(readings, self._state.sample)
            readings = readings[taken:]

    def settle(self) -> None:
        """The run in progress is complete."""
        state = self._state
        if state.run is None or state.sample is None:
            return
        if state.partial is not None and self._bank is not None:
            self._bank.read(state.partial, state.sample)
        self._segments.settle(self._stats, state.sample)
        rows, state.run, state.partial = state.run.rows, None, None
        self._renew(state.sample, max(rows, ROLLING_ROWS), 1)

    def _take_blocks(self, readings: Readings, earlier: Sample) -> int:
        """Up to the next row at which the reference could be renewed."""
        period = _RENEWAL_ROWS
        if self._bank is None:
            period = FIRST_ROWS if self._floating else ROLLING_ROWS
        elif self._bank.alarms.provisional and earlier.end < ROLLING_ROWS + _SPARE_ROWS:
            period = ROLLING_ROWS + _SPARE_ROWS
        if self._may_renew:
            readings = readings[: period - earlier.end % period]
        starts = np.arange(-earlier.end % BLOCK_ROWS, len(readings), BLOCK_ROWS)
        sample = self._take(readings, earlier, starts)
        if sample.end % period == 0:
            self._renew(sample, ROLLING_ROWS if period == _RENEWAL_ROWS else period, ROLLING_ROWS)
        return len(readings)

    def _take_runs(self, readings: Readings, earlier: Sample, cadence: int) -> int:
        # Labels of several runs can mature together, and would otherwise make a run each.
        fewest = 1 if self._served else BLOCK_ROWS
        starts, run = split_runs(readings.times, cadence, self._state.run, fewest)
        if len(starts) and starts[0] == 0:
            self.settle()
        if self._may_renew and starts.any():
            readings = readings[: starts[starts > 0][0]]
            starts, run = split_runs(readings.times, cadence, self._state.run, fewest)
        self._take(readings, earlier, starts)
        self._state.run = run
        return len(readings)

    def _take(self, readings: Readings, earlier: Sample, starts: Ints) -> Sample:
        sample, encoded = earlier.followed_by(readings), None
        if self._stats is not None and self._bank is not None:
            context = min(FAR, len(earlier.rows))
            cyclic, recent = (
                len(self._stats.cycles.signals) > 0,
                sample.readings[len(earlier.rows) - context :],
            )
            encoded = self._stats.encoder.encode_after(
                context, recent, textured=cyclic or self._bank.is_learning
            )
            hours = fortnight_hours(readings.times, self._settings.timezone) if cyclic else None
            blocks = sum_blocks(*encoded, readings.times, hours, np.append(0, starts[starts > 0]))
            if self._state.partial is not None:
                blocks.absorb(self._state.partial)
            whole = not self._settings.cadence and blocks.rows[-1] == BLOCK_ROWS
            self._state.partial = None if whole else blocks[np.array([-1])]
            self._bank.note(readings)
            self._bank.read(blocks if whole else blocks[:-1], sample)
        self._segments.read(self._stats, encoded and encoded[0], readings, sample, starts)
        latest = ROLLING_ROWS + _SPARE_ROWS * (sample.end <= ROLLING_ROWS + _SPARE_ROWS)
        self._state.sample = sample.thinned(latest if self._may_renew else 0)
        return self._state.sample

    def _renew(self, sample: Sample, latest: int, patience: int) -> None:
        if not self._may_renew or self._state.lines is None or sample.end < latest:
            return
        if (renewed := self._next_rolling(self._state.lines, sample, latest, patience)) is not None:
            state = Detection(nothing_learned(renewed.stats), sample.end)
            if (bank := self._bank) is not None:
                if self._floating:
                    state = bank.followed_by(renewed.stats, sample.end, trusted=not renewed.checked)
                for topic in list(bank.alarms.open):
                    bank.alarms.end(topic, bank.state.now)
            self._state.rolling = renewed
            self._watch(renewed.stats, state)
        bank, rolling = self._bank, self._state.rolling
        if self._floating and bank is not None and rolling is not None:
            # What a change brings is not yet usual.
            restless = bank.alarms.restless[: len(bank.alarms.calm)] & (bank.alarms.calm > 0)
            if (stats := widened(rolling.stats, sample, restless)) is not None:
                self._state.rolling = msgspec.structs.replace(rolling, stats=stats)
                self._watch(stats, bank.saved())

    def _next_rolling(
        self, lines: Lines, sample: Sample, latest: int, patience: int
    ) -> RollingReference | None:
        """`patience` is how many rows must have followed the oldest open change's alarm."""
        fit = partial(fit_rolling, lines, sample, latest, self._settings)
        if self._bank is None or (rolling := self._state.rolling) is None:
            return fit()
        read = self._bank.state
        if self._floating:
            if read.open:
                due = read.rows - read.open[0].detected_row >= patience
                return (
                    fit_rolling(
                        lines, sample, latest if self._settings.cadence else ROLLING_ROWS, self._settings
                    )
                    if due
                    else None
                )
            if self._bank.alarms.provisional:
                return fit(spare=latest - ROLLING_ROWS)
            if lacks_a_line(rolling, sample):
                return fit()
        elif were_test_labels(rolling, sample, changed={held.change.kind for held in read.open}):
            return fit()
        is_new = read.blocks * BLOCK_ROWS <= _RENEWAL_ROWS
        return second_opinion(rolling, sample, self._settings) if is_new else None

    def _watch(self, stats: ReferenceStats | None, state: Detection | None) -> None:
        self._stats, self._bank = stats, None
        if stats is not None:
            state = state or Detection(nothing_learned(stats), 0)
            self._bank = Bank(stats, self._settings, state, self._report, floating=self._floating)
