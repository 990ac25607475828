"""A stream of readings, cut into blocks for its detectors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from robust_agent.core.arrays import Ints, Observations
from robust_agent.drift.detectors.bank import Detectors, new_detection
from robust_agent.drift.detectors.blocks import BLOCK_ROWS, sum_blocks
from robust_agent.drift.detectors.runs import split_runs
from robust_agent.drift.episodes.open_alarms import Report
from robust_agent.drift.reference.cycles import fortnight_hours
from robust_agent.drift.reference.readings import Lines, Readings
from robust_agent.drift.reference.rolling import (
    STAND_IN_ROWS,
    RollingReference,
    fit_stand_in,
    lacks_a_line,
    second_opinion,
    were_test_labels,
)
from robust_agent.drift.reference.sample import DENSITY, Sample
from robust_agent.drift.reference.signals import FAR
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Detection, StreamState

_RENEWAL_ROWS = 1000


class Stream:
    """Without norms, served rows float: the rows after a change become the new normal. Labels stay pinned
    to their first rows, since a loss that has grown is not made acceptable by lasting.
    """

    def __init__(
        self,
        norms: ReferenceStats | None,
        settings: Settings,
        state: StreamState,
        report: Report,
        *,
        served: bool,
    ) -> None:
        self._settings, self._report, self._served = settings, report, served
        self._floating = served and norms is None
        self._stand_in, self._lines = state.stand_in, state.lines
        self._norms = state.stand_in.norms if state.stand_in else norms
        self._sample, self._partial, self._run = state.sample, state.partial, state.run
        self._detectors = None if self._norms is None else self._detectors_for(self._norms, state.detection)

    @property
    def state(self) -> StreamState:
        detection = None if self._detectors is None else self._detectors.state
        return StreamState(self._sample, self._partial, self._run, detection, self._stand_in, self._lines)

    @property
    def _may_renew(self) -> bool:
        return self._stand_in is not None or self._norms is None

    def observe(
        self, observations: Observations, read: Callable[[Observations], tuple[Lines, Readings]]
    ) -> None:
        """In pieces, so that temporary memory does not grow with the number of rows."""
        start = 0
        while start < len(observations):
            stop = start + (STAND_IN_ROWS if self._norms is None else self._norms.encoder.rows_at_once)
            self._observe(*read(observations[start:stop]))
            start = stop

    def _observe(self, lines: Lines, readings: Readings) -> None:
        self._lines = lines if self._may_renew else None
        if self._sample is None:
            density = STAND_IN_ROWS if self._may_renew and self._settings.cadence else DENSITY
            self._sample = Sample(readings[:0], np.zeros(0, np.int64), density)
        while len(readings):
            if self._settings.cadence:
                taken = self._take_runs(readings, self._sample, self._settings.cadence)
            else:
                taken = self._take_blocks(readings, self._sample)
            readings = readings[taken:]

    def settle(self) -> None:
        """The run in progress is complete."""
        if self._run is None or self._sample is None:
            return
        if self._partial is not None and self._detectors is not None:
            self._detectors.read(self._partial, self._sample)
        rows, self._run, self._partial = self._run.rows, None, None
        self._renew_norms(self._sample, max(rows, STAND_IN_ROWS), 1)

    def _take_blocks(self, readings: Readings, earlier: Sample) -> int:
        """Up to the next row at which the norms could be renewed."""
        period = STAND_IN_ROWS if self._norms is None else _RENEWAL_ROWS
        if self._may_renew:
            readings = readings[: period - earlier.end % period]
        starts = np.arange(-earlier.end % BLOCK_ROWS, len(readings), BLOCK_ROWS)
        sample = self._take(readings, earlier, starts)
        if sample.end % period == 0:
            self._renew_norms(sample, STAND_IN_ROWS, STAND_IN_ROWS)
        return len(readings)

    def _take_runs(self, readings: Readings, earlier: Sample, cadence: int) -> int:
        # Labels of several runs can mature together, and would otherwise make a run each.
        fewest = 1 if self._served else BLOCK_ROWS
        starts, run = split_runs(readings.times, cadence, self._run, fewest)
        if len(starts) and starts[0] == 0:
            self.settle()
        if self._may_renew and starts.any():
            readings = readings[: starts[starts > 0][0]]
            starts, run = split_runs(readings.times, cadence, self._run, fewest)
        self._take(readings, earlier, starts)
        self._run = run
        return len(readings)

    def _take(self, readings: Readings, earlier: Sample, starts: Ints) -> Sample:
        sample = earlier.followed_by(readings)
        if self._norms is not None and self._detectors is not None:
            context = min(FAR, len(earlier.rows))
            encoded = self._norms.encoder.encode(sample.readings[len(earlier.rows) - context :], context)
            hours = fortnight_hours(readings.times, self._settings.timezone)
            blocks = sum_blocks(*encoded, readings.times, hours, np.union1d(0, starts))
            if self._partial is not None:
                blocks.absorb(self._partial)
            whole = not self._settings.cadence and blocks.rows[-1] == BLOCK_ROWS
            self._partial = None if whole else blocks[np.array([-1])]
            self._detectors.read(blocks if whole else blocks[:-1], sample)
        self._sample = sample.thinned(STAND_IN_ROWS if self._may_renew else 0)
        return self._sample

    def _renew_norms(self, sample: Sample, latest: int, rows_since_alarm: int) -> None:
        if not self._may_renew or self._lines is None or sample.end < STAND_IN_ROWS:
            return
        if (renewed := self._next_stand_in(self._lines, sample, latest, rows_since_alarm)) is not None:
            if self._detectors is not None:
                self._detectors.end_all()
            self._stand_in, self._norms = renewed, renewed.norms
            self._detectors = self._detectors_for(self._norms, new_detection(self._norms, sample.end))

    def _next_stand_in(
        self, lines: Lines, sample: Sample, latest: int, patience: int
    ) -> RollingReference | None:
        detectors, stand_in = self._detectors, self._stand_in
        fit = partial(fit_stand_in, lines, sample, latest, self._settings)
        if detectors is None or stand_in is None:
            return fit(None)
        if self._floating:
            if detectors.open_kinds:
                return fit(stand_in) if detectors.rows_since_alarm >= patience else None
            if lacks_a_line(stand_in, sample):
                return fit(None)
        elif were_test_labels(stand_in, sample, outcomes_changed="outcome" in detectors.open_kinds):
            return fit(None)
        is_new = detectors.rows_read <= _RENEWAL_ROWS
        return second_opinion(stand_in, sample, self._settings) if is_new else None

    def _detectors_for(self, norms: ReferenceStats, state: Detection | None) -> Detectors:
        state = state or new_detection(norms, 0)
        return Detectors(norms, self._settings, state, self._report, floating=self._floating)
