"""Watching signals whose level was accepted: each is told of by a watcher that is held to that level."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Ints, Observations
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.accepted import Acceptance, Signal, cut_short
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import aspect_of, blur, end_of, not_before
from robust_agent.drift.reference.baseline import Baseline
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import Accepted, State
from robust_agent.drift.streams.allowance import restless_lines
from robust_agent.drift.watcher import Watcher
from robust_agent.features.neighbours import Neighbours
from robust_agent.tasks import Task

_OF_LABELS = ("loss", "outcome")
_PAUSES = ("traffic", "labels")
_MOVES_KEPT = 8
_COMMON = 0.02


@dataclass(frozen=True)
class Norm:
    acceptance: Acceptance
    baseline: Baseline | None
    neighbours: dict[str, Neighbours] | None
    key: str
    """Of what the baseline rests on. A state is good only for the baseline that it was made with."""


class _Level:
    """A few days at a new level do not show how a restless signal swings. So its move from there counts only
    once the reference's watcher, which knows the swings, has seen it step or return.
    """

    def __init__(
        self, norm: Norm, watcher: Watcher, signals: set[Signal], restless: set[Signal], saved: Accepted
    ) -> None:
        self.acceptance, self.watcher, self.signals = norm.acceptance, watcher, signals
        self._restless, self.saved = restless, saved

    def note_rows(self, first: int) -> None:
        self.saved = replace(self.saved, first=self.saved.first or first)

    def sifted(self, of_reference: Sequence[Change]) -> tuple[list[Change], Accepted]:
        """What there is to tell, and what to remember. Its `state` is left to the caller."""
        saved, moves = self.saved, self._moves(of_reference)
        found = {it.key: it for it in (*saved.held, *self.watcher.updates()) if _about(it) in self.signals}
        told, held, keys = [], [], set(saved.told)
        for change in found.values():
            seen = (at for at in moves.get(_name(change), ()) if change.onset - DAY <= at < end_of(change))
            if change.key in keys or not self._needs_a_move(change):
                told.append(change)
            elif moved := next(seen, None):
                told.append(not_before(change, moved, moved))
            elif change.ended is None:
                held.append(change)
        keys = (keys | {it.key for it in told}) - {it.key for it in told if it.ended}
        named = [replace(it, key=f"{it.key} after {self.acceptance.episode}") for it in told]
        return named, replace(saved, moves=moves, held=held, told=sorted(keys))

    def _needs_a_move(self, change: Change) -> bool:
        return _about(change) in self._restless and aspect_of(change) not in FAULTS

    def _moves(self, of_reference: Sequence[Change]) -> dict[str, list[int]]:
        moves, first = dict(self.saved.moves), self.saved.first or self.acceptance.at
        for change in of_reference:
            # A watcher that starts at the accepted level finds that at once, which is no move.
            began = change.onset if change.onset > first + blur(change) else 0
            if _about(change) in self._restless:
                times = {at for at in (began, change.ended or 0) if at > self.acceptance.at}
                moves[_name(change)] = sorted(times.union(moves.get(_name(change), ())))[-_MOVES_KEPT:]
        return moves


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
            is_short = not (baseline and norm.baseline and 0 < _span(baseline) <= _span(norm.baseline))
            restless = {*_restless(baseline), *_restless(norm.baseline)} & signals if is_short else set()
            self._levels.append(_Level(norm, watcher, signals, restless, saved))

    @property
    def state(self) -> State:
        found = super().updates()
        saved = (replace(level.sifted(found)[1], state=level.watcher.state) for level in self._levels)
        return replace(super().state, accepted={its.key: its for its in saved})

    def updates(self) -> list[Change]:
        own = super().updates()
        told = [change for change in own if self._judge_of(change) is None]
        for level in self._levels:
            told += [change for change in level.sifted(own)[0] if self._judge_of(change) is level]
        ended = (cut_short(change, self._acceptances) for change in told)
        return sorted(ended, key=lambda change: (change.detected, change.key))

    def observe_accepted(self, times: Ints, read: Callable[[Acceptance, int], Observations]) -> None:
        """After `observe`, with the same rows. `read` gives those from a place on, as a norm sees them."""
        for level in self._levels:
            start = int(np.searchsorted(times, level.acceptance.at))
            if start < len(times) and self._is_needed(level, int(times[0]), of_labels=False):
                level.note_rows(int(times[start]))
                level.watcher.observe(read(level.acceptance, start))

    def observe_labels(self, matured: Ints, observations: Observations) -> None:
        super().observe_labels(matured, observations)
        times = observations.timestamps
        assert times is not None
        for level in self._levels:
            later = times >= level.acceptance.at
            if later.any() and self._is_needed(level, int(times.min()), of_labels=True):
                level.note_rows(int(times[later].min()))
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


def _about(change: Change) -> Signal:
    return change.kind, change.signal


def _name(change: Change) -> str:
    return f"{change.kind} {change.signal}"


def _span(baseline: Baseline) -> int:
    return baseline.pauses.history


def _restless(baseline: Baseline | None) -> Iterator[Signal]:
    for stats in filter(None, (baseline.served, baseline.labelled) if baseline else ()):
        restless = restless_lines(stats, stats.fast)[stats.encoder.sources]
        for line in (stats.encoder.signals[index].line for index in np.flatnonzero(restless)):
            yield line.kind, line.signal
            yield "dependence", line.signal


def _with_recoveries(baseline: Baseline | None) -> Baseline | None:
    """Where a fault was accepted, its going is a change too."""
    if baseline is None or (stats := baseline.served) is None:
        return baseline
    watched = stats.watched.copy()
    watched[1] |= stats.encoder.having(*FAULTS) & (stats.mean > _COMMON) & watched[0]
    return replace(baseline, served=replace(stats, watched=watched))
