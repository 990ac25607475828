"""A stream of readings, cut into blocks for its detectors."""

from collections.abc import Callable

import numpy as np

from robust_agent.arrays import Ints
from robust_agent.drift.blocks import BLOCK_ROWS, Blocks, run_starts, sum_blocks
from robust_agent.drift.changes import Change
from robust_agent.drift.cycles import fortnight_hours
from robust_agent.drift.detectors import Detectors
from robust_agent.drift.norms import Norms, fit_norms
from robust_agent.drift.readings import Lines, Readings
from robust_agent.drift.sample import Sample
from robust_agent.drift.settings import Settings
from robust_agent.drift.signals import FAR
from robust_agent.drift.state import Detection, StreamState

STAND_IN_ROWS = 500
"""Without a reference, so many rows of production take its place."""


class Stream:
    """Without norms, served rows float: the rows after a change become the new normal. Labels stay pinned
    to their first rows, since a loss that has grown is not made acceptable by lasting.
    """

    def __init__(
        self,
        norms: Norms | None,
        settings: Settings,
        state: StreamState,
        report: Callable[[Change], None],
        *,
        served: bool,
    ) -> None:
        self._settings, self._report = settings, report
        self._stands_in = norms is None
        self._floating = served and norms is None
        self._cadence = settings.cadence if served else None
        self._norms = norms or state.norms
        self._sample, self._partial = state.sample, state.partial
        self._detectors = None if self._norms is None else self._detectors_for(self._norms, state.detection)

    @property
    def state(self) -> StreamState:
        detection = None if self._detectors is None else self._detectors.state
        return StreamState(self._sample, self._partial, detection, self._norms if self._stands_in else None)

    @property
    def rows_at_once(self) -> int:
        return STAND_IN_ROWS if self._norms is None else self._norms.encoder.rows_at_once

    def observe(self, lines: Lines, readings: Readings) -> None:
        while len(readings):
            sample = self._sample or Sample(readings[:0], np.zeros(0, np.int64))
            size = len(readings)
            if not self._cadence and (self._floating or self._norms is None):
                size = STAND_IN_ROWS - sample.end % STAND_IN_ROWS
            elif self._cadence and self._floating:
                size = int(self._starts(readings.times, sample.end)[1:].min(initial=size))
            self._take(lines, sample, readings[:size])
            readings = readings[size:]

    def settle(self, lines: Lines | None = None) -> None:
        """The run in progress is complete."""
        if self._cadence and self._partial is not None and self._sample is not None:
            run, self._partial = self._partial, None
            if self._detectors is not None:
                self._detectors.read(run, self._sample)

    def _take(self, lines: Lines, earlier: Sample, readings: Readings) -> None:
        sample = earlier.followed_by(readings)
        if self._norms is not None and self._detectors is not None:
            context = min(FAR, len(earlier.rows))
            encoded = self._norms.encoder.encode(sample.readings[len(earlier.rows) - context :], context)
            hours = fortnight_hours(readings.times, self._settings.timezone)
            starts = self._starts(readings.times, earlier.end)
            self._read(
                sum_blocks(*encoded, readings.times, hours, np.union1d(0, starts)),
                starts,
                sample,
                self._detectors,
            )
        self._sample = sample.thinned(STAND_IN_ROWS if self._floating or self._norms is None else 0)
        if sample.end % STAND_IN_ROWS == 0:
            self._renew_norms(lines, self._sample)

    def _starts(self, times: Ints, seen: int) -> Ints:
        if self._cadence:
            run = self._partial
            return run_starts(
                times, self._cadence, None if run is None else (int(run.first[0]), int(run.last[0]))
            )
        return np.arange(-seen % BLOCK_ROWS, len(times), BLOCK_ROWS)

    def _read(self, blocks: Blocks, starts: Ints, sample: Sample, detectors: Detectors) -> None:
        if self._partial is not None:
            if len(starts) and starts[0] == 0:
                detectors.read(self._partial, sample)
            else:
                blocks.absorb(self._partial)
        whole = not self._cadence and blocks.rows[-1] == BLOCK_ROWS
        self._partial = None if whole else blocks[np.array([-1])]
        detectors.read(blocks if whole else blocks[:-1], sample)

    def _renew_norms(self, lines: Lines, sample: Sample) -> None:
        if self._detectors is not None:
            if not self._floating or self._detectors.rows_since_alarm < STAND_IN_ROWS:
                return
            self._detectors.end_all()
        self._norms = fit_norms(lines, sample.readings[-STAND_IN_ROWS:], self._settings, dated=True)
        self._detectors = self._detectors_for(self._norms, None, sample.end)

    def _detectors_for(self, norms: Norms, state: Detection | None, rows: int = 0) -> Detectors:
        return Detectors(
            norms,
            self._settings,
            state,
            self._report,
            floating=self._floating,
            by_runs=bool(self._cadence),
            rows=rows,
        )
