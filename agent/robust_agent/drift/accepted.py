"""Watching signals whose level was accepted: each is told of by a watcher that is held to that level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Ints, Observations
from robust_agent.drift.episodes.accepted import Acceptance, Signal, cut_short
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import aspect_of, end_of
from robust_agent.drift.reference.baseline import Baseline
from robust_agent.drift.reference.readings import FAULTS, Line
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Accepted, State
from robust_agent.drift.streams.allowance import restless_lines
from robust_agent.drift.watcher import Watcher
from robust_agent.features.neighbours import Neighbours
from robust_agent.tasks import Task

_OF_LABELS = ("loss", "outcome")
_PAUSES = ("traffic", "labels")
_SHARES = 0.1, 0.5, 0.9
_SWING = 0.75
"""Of the range that holds the middle 80% of the reference: about two standard deviations."""
_OTHER_UNITS = 10
"""A level whose range is so much narrower than the reference's is in other units."""
_COMMON = 0.02


@dataclass(frozen=True)
class Norm:
    acceptance: Acceptance
    baseline: Baseline | None
    neighbours: dict[str, Neighbours] | None
    key: str
    """Of what the baseline rests on. A state is good only for the baseline that it was made with."""


class _Level:
    """A few days at a new level do not show how a restless number swings, but the reference does. So its move
    from there counts only if it is large by the reference's range.
    """

    def __init__(
        self, norm: Norm, watcher: Watcher, signals: set[Signal], baseline: Baseline | None, saved: Accepted
    ) -> None:
        self.acceptance, self.watcher, self.signals = norm.acceptance, watcher, signals
        self._saved, self._stats = saved, norm.baseline and norm.baseline.served
        self._swings = _swings(baseline, norm.baseline) if baseline and norm.baseline else {}

    def sifted(self) -> tuple[list[Change], Accepted]:
        """What there is to tell, and what to remember."""
        saved, state = self._saved, self.watcher.state
        found = {it.key: it for it in (*saved.held, *self.watcher.updates()) if _about(it) in self.signals}
        told = {key: it for key, it in found.items() if key in saved.told or not self._is_a_swing(it, state)}
        held = [it for key, it in found.items() if key not in told and it.ended is None]
        keys = {*saved.told, *told} - {key for key, it in told.items() if it.ended}
        named = [replace(it, key=f"{key} after {self.acceptance.episode}") for key, it in told.items()]
        return named, Accepted(saved.key, state, held, sorted(keys))

    def _is_a_swing(self, change: Change, state: State) -> bool:
        stats, sample = self._stats, state.served.sample
        if not (stats and sample) or change.segment or aspect_of(change) not in ("shape", "stuck"):
            return False
        readings, weights = sample.between(0, sample.end)
        during = (change.onset <= readings.times) & (readings.times <= end_of(change))
        lines = [it for it in enumerate(stats.encoder.lines.numbers) if _about(it[1]) == _about(change)]
        for number, line in lines:
            chosen = during & np.isfinite(values := readings.numbers[number])
            if line not in self._swings or not chosen.any() or np.ptp(values[chosen]) == 0:
                return False
            now = np.quantile(values[chosen], _SHARES, weights=weights[chosen], method="inverted_cdf")
            if np.abs(now - stats.encoder.scales[number].quantiles[1:4]).max() > self._swings[line]:
                return False
        return bool(lines)


class AcceptingWatcher(Watcher):
    def __init__(
        self,
        task: Task,
        settings: Settings,
        baseline: Baseline | None,
        state: State | None,
        neighbours: dict[str, Neighbours] | None,
        norms: Sequence[Norm],
    ) -> None:
        super().__init__(task, settings, baseline, state, neighbours)
        self._acceptances, self._levels = [norm.acceptance for norm in norms], []
        # With no reference, served rows become the normal by themselves.
        floats = baseline is None or baseline.served is None
        for norm in norms:
            signals = {its for its in norm.acceptance.signals if its[0] not in _PAUSES}
            signals = {its for its in signals if its[0] in _OF_LABELS or not floats}
            saved = (state.accepted.get(norm.key) if state else None) or Accepted(norm.key)
            watcher = Watcher(task, settings, _with_recoveries(norm.baseline), saved.state, norm.neighbours)
            self._levels.append(_Level(norm, watcher, signals, baseline, saved))

    @property
    def state(self) -> State:
        saved = (level.sifted()[1] for level in self._levels)
        return replace(super().state, accepted={its.key: its for its in saved})

    def updates(self) -> list[Change]:
        told = [change for change in super().updates() if self._judge_of(change) is None]
        for level in self._levels:
            told += [change for change in level.sifted()[0] if self._judge_of(change) is level]
        ended = (cut_short(change, self._acceptances) for change in told)
        return sorted(ended, key=lambda change: (change.detected, change.key))

    def observe_accepted(self, times: Ints, read: Callable[[Acceptance, int], Observations]) -> None:
        """After `observe`, with the same rows. `read` gives those from a place on, as a norm sees them."""
        for level in self._levels:
            start = int(np.searchsorted(times, level.acceptance.at))
            if start < len(times) and self._is_needed(level, int(times[0]), of_labels=False):
                level.watcher.observe(read(level.acceptance, start))

    def observe_labels(self, matured: Ints, observations: Observations) -> None:
        super().observe_labels(matured, observations)
        times = observations.timestamps
        assert times is not None
        for level in self._levels:
            later = times >= level.acceptance.at
            if later.any() and self._is_needed(level, int(times.min()), of_labels=True):
                level.watcher.observe_labels(matured[later], observations[later])

    def settle(self) -> None:
        super().settle()
        for level in self._levels:
            level.watcher.settle()

    def settle_labels(self) -> None:
        super().settle_labels()
        for level in self._levels:
            level.watcher.settle_labels()

    def _judge_of(self, change: Change) -> _Level | None:
        return self._level_at(_about(change), change.detected)

    def _level_at(self, signal: Signal, moment: int) -> _Level | None:
        holding = (its for its in reversed(self._levels) if its.acceptance.at < moment)
        return next((level for level in holding if signal in level.signals), None)

    def _is_needed(self, level: _Level, moment: int, *, of_labels: bool) -> bool:
        """Later acceptances have not taken over all its signals."""
        signals = (its for its in level.signals if (its[0] in _OF_LABELS) == of_labels)
        return any(self._level_at(its, max(moment, level.acceptance.at + 1)) is level for its in signals)


def _about(found: Change | Line) -> Signal:
    return found.kind, found.signal


def restless_in(stats: ReferenceStats) -> set[Line]:
    restless = restless_lines(stats, stats.fast)[stats.encoder.sources]
    return {stats.encoder.signals[index].line for index in np.flatnonzero(restless)}


def _swings(reference: Baseline, norm: Baseline) -> dict[Line, float]:
    """How far each restless number may move by itself, where the norm is too short to show it."""
    if not (reference.served and norm.served) or 0 < reference.pauses.history <= norm.pauses.history:
        return {}
    before, after = _quantiles(reference.served), _quantiles(norm.served)
    restless = restless_in(reference.served) | (set() if reference.served.dated else restless_in(norm.served))
    swings = {}
    for line in restless & before.keys() & after.keys():
        (low, was, high), (new_low, now, new_high) = before[line], after[line]
        span = min(high - low, _OTHER_UNITS * (new_high - new_low) or inf)
        # A return to the old level must count, however small the step was.
        swings[line] = _SWING * min(span, max(abs(now - was), span / 2))
    return swings


def _quantiles(stats: ReferenceStats) -> dict[Line, tuple[float, ...]]:
    scales = zip(stats.encoder.lines.numbers, stats.encoder.scales, strict=True)
    return {line: scale.quantiles[1:4] for line, scale in scales}


def _with_recoveries(baseline: Baseline | None) -> Baseline | None:
    """Where a fault was accepted, its going is a change too."""
    if baseline is None or (stats := baseline.served) is None:
        return baseline
    watched = stats.watched.copy()
    watched[1] |= stats.encoder.having(*FAULTS) & (stats.mean > _COMMON) & watched[0]
    return replace(baseline, served=replace(stats, watched=watched))
