"""A stream's rows, summed by segment into rounds of a day or a few thousand rows."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.readings import FAULTS, Readings
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.segments.overlap import Rounds, count_together
from robust_agent.drift.segments.state import UNNAMED, VERSION, Segments, Slots, Table, Tally
from robust_agent.drift.segments.tally import Grouped, add, admit, strata
from robust_agent.drift.segments.yardstick import Yardstick, always_live
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import BLOCK_ROWS

ROUND_ROWS = 4000
_WRONG_DATE = 30 * DAY
_ROUNDS_DATED = 20


class Reader:
    def __init__(
        self, state: Segments, stats: ReferenceStats, settings: Settings, segments: Iterable[str]
    ) -> None:
        self.state, self.stats, self._settings = state, stats, settings
        if state.live is None:
            state.live = always_live(stats.encoder, set(segments) - {VERSION})
        self.live: Ints = state.live
        self._lines = len(stats.encoder.scales)
        self._is_stuck = stats.encoder.having("stuck")
        self._flags = stats.encoder.having("beyond", "unseen").nonzero()[0]
        self._is_fault = stats.encoder.having(*FAULTS)

    @cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick(self.stats, self._settings, self.live, self.state.tables.keys() - {VERSION})

    def table(self, name: str) -> Table:
        if name not in self.state.tables:
            self.state.tables[name] = Table.empty(self._lines, len(self.live))
            vars(self).pop("yardstick", None)
        return self.state.tables[name]

    def rest_of_round(self, times: Ints) -> int | None:
        """How many of these rows end it."""
        state, times = self.state, times[: ROUND_ROWS - self.state.rows]
        stops = np.arange(BLOCK_ROWS - state.rows % BLOCK_ROWS, len(times) + 1, BLOCK_ROWS)
        if not len(stops):
            return None
        latest = np.maximum.accumulate(
            np.maximum.reduceat(times[: stops[-1]], np.maximum(stops - BLOCK_ROWS, 0))
        )
        latest = np.maximum(latest, state.latest if state.rows else times[0])
        began = state.begins[-1] if state.rows else times[0]
        span = latest - (began if state.ended is None else state.ended)
        over = (span >= DAY) | (span < -_WRONG_DATE) | (state.rows + stops >= ROUND_ROWS)
        return int(stops[over.argmax()]) if over.any() else None

    def add(self, signals: Scores, readings: Readings, segments: dict[str, Categories]) -> None:
        """Rows of one round."""
        state, times, size = self.state, readings.times, len(readings)
        slots = {name: admit(self.table(name), column) for name, column in segments.items()}
        raised = np.zeros(len(signals), bool)
        raised[self._flags] = signals[self._flags].max(axis=1) > 0
        if readings.faults.any():
            raised[self._is_fault] = np.ravel(
                [(readings.faults == code + 1).any(axis=1) for code in range(len(FAULTS))]
            )
        own = {}
        for name, its in slots.items():
            table = state.tables[name]
            rows = Grouped(its, int(table.recent[-1]) if state.rows and len(table.recent) else -1)
            own[name] = rows, *self._own_signals(signals, readings, rows, table)
            raised[self._is_stuck] |= own[name][2].any(axis=1)
        self._enliven(raised)
        for name, (rows, steps, repeats) in own.items():
            table = state.tables[name]
            starts = self._strata(name, table.tally, times, state.rows)
            add(table.tally, self._live_signals(signals, steps, repeats), rows, starts)
            table.recent = np.append(table.recent, rows.slots)[-ROUND_ROWS:]
        count_together(state.together, slots)
        if not state.rows:
            state.begins, state.latest = [*state.begins[-_ROUNDS_DATED:], int(times[0])], int(times[0])
        state.rows, state.latest = state.rows + size, max(state.latest, int(times.max()))

    def _own_signals(
        self, signals: Scores, readings: Readings, rows: Grouped, table: Table
    ) -> tuple[Scores, Flags]:
        steps = rows.steps(signals[: self._lines], table.last_places)
        return steps, rows.repeats(readings.numbers, table.last_numbers, self.stats.encoder.scales)

    def _live_signals(self, signals: Scores, steps: Scores, repeats: Flags) -> Scores:
        live = signals[self.live]
        live[self._lines : 2 * self._lines] = steps
        if len(stuck := self._is_stuck[self.live].nonzero()[0]):
            live[stuck] = repeats[self.live[stuck] - self._is_stuck.argmax()]
        return live

    def _strata(self, name: str, tally: Tally, times: Ints, rows: int) -> Ints:
        # A run may be sorted. A version that takes over within the hour has had no peer.
        if self._settings.cadence:
            return np.zeros(0, np.int64)
        return strata(tally, times, rows, fine=name == VERSION)

    def _enliven(self, raised: Flags) -> None:
        raised[self.live] = False
        if len(new := raised.nonzero()[0]):
            for table in self.state.tables.values():
                table.insert_signals(np.searchsorted(self.live, new))
            self.state.live = self.live = np.union1d(self.live, new)
            vars(self).pop("yardstick", None)

    def rounds(self, *, alike: bool = False) -> Rounds:
        """Of the round so far."""
        state = self.state
        tallies = {name: table.tally for name, table in state.tables.items() if len(table.tally.counts)}
        return Rounds(state.tables, tallies, state.together, state.anchor, self.yardstick, alike=alike)

    def sampled(self, readings: Readings, ages: Ints) -> Rounds:
        """Of some of the latest rows, as if they were a round. The last row's age is 1."""
        state, signals = self.state, self.stats.encoder.encode(readings)
        slots: dict[str, Slots] = {}
        tallies: dict[str, Tally] = {}
        for name, table in state.tables.items():
            slots[name] = np.append(np.uint8(UNNAMED), table.recent)[-ages.clip(max=len(table.recent) + 1)]
            blank, rows = Table.empty(self._lines, len(self.live)), Grouped(slots[name])
            blank.values = table.values
            blank.make_room()
            own = self._live_signals(signals, *self._own_signals(signals, readings, rows, blank))
            add(blank.tally, own, rows, self._strata(name, blank.tally, readings.times, 0))
            tallies[name] = blank.tally
        together: dict[str, Floats] = {}
        count_together(together, slots)
        return Rounds(state.tables, tallies, together, state.anchor, self.yardstick, alike=True)

    def next_round(self) -> None:
        state = self.state
        for table in state.tables.values():
            table.tally = Tally.empty(len(table.values), len(self.live))
        state.together, state.rows, state.ended = {}, 0, state.latest
