"""The evidence that a change is over, from stored rows, once the detectors that found it are gone."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.describe import strength
from robust_agent.drift.episodes.twins import aspect_of
from robust_agent.drift.reference.cycles import fortnight_hours
from robust_agent.drift.reference.readings import FAULTS, Readings
from robust_agent.drift.reference.signals import SHAPE
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.blocks import BLOCK_ROWS, split_runs, sum_blocks
from robust_agent.drift.streams.evidence import RECOVERY_ROWS, RECOVERY_SHARE, alarm_threshold, recovery_test

_SLIGHT = 0.2
"""In deviations. It is no setting, so that none can end a change."""


class Departures(NamedTuple):
    """Blocks of rows, and how far each signal lies from what is usual for their hour."""

    rows: Ints
    first: Ints
    last: Ints
    residuals: Floats
    present: Floats
    """The share of rows that have a value: one that is missing says nothing of the input's shape."""


def departures(stats: ReferenceStats, readings: Readings, settings: Settings) -> Departures:
    encoder, times = stats.encoder, readings.times
    starts = (
        split_runs(times, settings.cadence)[0] if settings.cadence else np.arange(0, len(times), BLOCK_ROWS)
    )
    hours = fortnight_hours(times, settings.timezone)
    blocks = sum_blocks(*encoder.encode_after(0, readings, textured=False), times, hours, starts)
    has_value = np.vstack([np.isfinite(readings.numbers), readings.codes >= 0])
    counted = np.add.reduceat(has_value, starts, axis=1, dtype=np.int64).T[:, encoder.line_numbers]
    counted[:, encoder.having(*FAULTS)] = blocks.rows[:, None]
    means = (blocks.sums / counted.clip(1) - stats.mean) / stats.deviation
    residuals = means - stats.cycles.band(blocks.hours, len(stats.mean))[0]
    return Departures(blocks.rows, blocks.first, blocks.last, residuals, counted / blocks.rows[:, None])


def signals_of(stats: ReferenceStats, change: Change, aspect: str | None = None) -> list[int]:
    aspect, kind = aspect or aspect_of(change), "input" if change.kind == "dependence" else change.kind
    aspects = SHAPE if aspect in ("shape", "stuck") else (aspect,)
    return [
        index
        for index, signal in enumerate(stats.encoder.signals)
        if (signal.line.kind, signal.line.signal) == (kind, change.signal)
        and signal.aspect in aspects
        and stats.watched[:, index].any()
    ]


class Recovery:
    """Follows the signal that showed the change best in its own latest rows, as a cumulative sum."""

    def __init__(
        self, stats: ReferenceStats, settings: Settings, change: Change, own: list[Departures]
    ) -> None:
        self._stats = stats
        weights = np.vstack([part.present * part.rows[:, None] for part in own])
        levels = (np.vstack([part.residuals for part in own]) * weights).sum(axis=0) / weights.sum(
            axis=0
        ).clip(1)
        self.signal = signal = _lead(stats, change, levels)
        self._side, size = int(levels[signal] < 0), abs(float(levels[signal]))
        margin = float(stats.margin[self._side, signal])
        self.shows = size > margin + _SLIGHT or strength(stats, signal, levels[signal]) > change.strength / 2
        """The change's rows depart from this reference."""
        least = min(_SLIGHT, max(change.strength, _SLIGHT / 4))
        gain, self._boundary = recovery_test(
            size, least, min(margin, size / 2), stats.skew[self._side, signal]
        )
        self._gain = float(gain / (stats.fast + stats.slow)[signal])
        threshold = alarm_threshold(settings, stats.watched, labels=stats.encoder.lines.of_labels)
        self._needed, self._evidence = RECOVERY_SHARE * threshold, 0.0
        self.since: int | None = None
        """Where the rows began that speak for an end."""
        self.last_value: int | None = None

    def is_over(self, blocks: Departures) -> bool:
        # A change that shows only at some hours is not over until they have come round.
        patience = DAY * (self.signal in self._stats.cycles.signals)
        away = blocks.residuals[:, self.signal] * (-1 if self._side else 1)
        rows = blocks.rows * blocks.present[:, self.signal]
        steps = rows * np.minimum(self._gain * (self._boundary - away), self._needed / RECOVERY_ROWS)
        for block in np.flatnonzero(rows).tolist():
            self._evidence = min(max(0.0, self._evidence + steps[block]), self._needed)
            self.last_value = int(blocks.last[block])
            if not self._evidence:
                self.since = None
                continue
            self.since = self.since or int(blocks.first[block])
            if self._evidence >= self._needed and self.last_value - self.since >= patience:
                return True
        return False


def _lead(stats: ReferenceStats, change: Change, levels: Floats) -> int:
    def size(index: int) -> float:
        return strength(stats, index, levels[index]) if stats.watched[int(levels[index] < 0), index] else 0

    aspect, chosen = aspect_of(change), signals_of(stats, change)
    stuck = [index for index in chosen if stats.encoder.signals[index].aspect == "stuck"]
    if aspect == "stuck" and max(map(size, stuck), default=0) > 1:
        chosen = stuck
    elif aspect == "outside" and max(map(size, chosen)) < change.strength / 2:
        chosen += signals_of(
            stats, change, "shape"
        )  # The domain has been widened, and the values are still odd.
    return max(chosen, key=size)
