"""What a reference teaches of its segments."""

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Categories, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.segments.closing import close_round
from robust_agent.drift.segments.reader import ROUND_ROWS, Reader
from robust_agent.drift.segments.state import (
    FAST,
    MISSED,
    POOLED,
    POOLED_STEPS,
    ROUNDS,
    RUN,
    SLOW,
    STREAK,
    SWING,
    VERSION,
    WAITING,
    WANDER,
    Segments,
)
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import split_runs

_MOST_ROWS, _LONGEST = 200_000, 200 * DAY
_STALEST = 4.0


def learn_segments(
    stats: ReferenceStats,
    reference: Readings,
    segments: dict[str, Categories],
    order: Ints,
    settings: Settings,
) -> Segments:
    """The rows of `order` are read as production's would be."""
    segments = {name: it for name, it in segments.items() if name != VERSION and np.ptp(it.codes)}
    if not segments:
        return Segments()
    settings = settings if stats.dated else replace(settings, cadence=None)
    reader = Reader(state := Segments(), stats, settings, segments)
    runs = split_runs(np.sort(reference.times[order]), settings.cadence)[0][1:] if settings.cadence else None
    recent = np.flatnonzero(reference.times[order] >= np.quantile(reference.times[order], 0.99) - _LONGEST)
    kept = recent[_evenly(len(recent))]
    for run in np.split(order[kept], np.searchsorted(kept, [] if runs is None else runs)):
        while len(run):
            stop = None if settings.cadence else reader.rest_of_round(reference.times[run[:ROUND_ROWS]])
            rows, run = np.split(run, [min(stop or ROUND_ROWS, stats.encoder.rows_at_once)])
            readings = reference[rows]
            reader.add(stats.encoder.encode(readings), readings, {k: it[rows] for k, it in segments.items()})
            if len(rows) == stop or not len(run):
                close_round(reader, settings, 0, None, served=False)
                reader.next_round()
    _leave_the_past(state, dated=stats.dated)
    return state


def _evenly(rows: int) -> Ints:
    """At random, since a stride could fall in step with devices that report in turn."""
    return np.flatnonzero(np.random.default_rng(0).random(rows) * rows < _MOST_ROWS)


def _leave_the_past(state: Segments, *, dated: bool) -> None:
    state.begins, state.ended = [], state.ended if dated else None
    for table in state.tables.values():
        table.cells[WANDER] += table.cells[WAITING] / table.by_value[ROUNDS, :, None].clip(1)
        table.cells[[FAST, SLOW, STREAK, WAITING]] = table.by_value[[RUN, MISSED]] = 0
        table.recent, table.last_numbers[:] = table.recent[:0], np.nan
        if not dated:  # It cannot show how anything wanders.
            table.cells[WANDER] = table.by_signal[[POOLED, POOLED_STEPS, SWING]] = 0
            table.rounds, table.by_value[ROUNDS] = 1, table.by_value[ROUNDS].clip(max=1)


def take_up(state: Segments, now: int) -> None:
    """At production's first row. The values have wandered on since the reference ended."""
    gap, state.ended = 0 if state.ended is None else abs(now - state.ended) / DAY, None
    for table in state.tables.values():
        stale = min(_STALEST, 1 + gap / max(1.0, table.age))
        table.cells[WANDER] *= stale
        table.by_signal[POOLED] *= stale
