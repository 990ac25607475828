"""A model's watchers, between the store and the detectors."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl

from robust_agent.core.arrays import Inputs, Observations
from robust_agent.core.times import DAY
from robust_agent.digests.layout import Layout, drift_settings, fingerprint
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import is_outright
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.state import State, StreamState
from robust_agent.drift.streams.fields import Fields
from robust_agent.pipeline import references
from robust_agent.pipeline.context import JobContext
from robust_agent.records.observe import to_rows
from robust_agent.store import drift

if TYPE_CHECKING:
    from robust_agent.drift.watcher import Watcher

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 65_536
_ROWS_TO_LEARN = 5000


def _names(layout: Layout) -> dict[int, str]:
    """By reference id; 0 is for rows without a reference. Other settings make another watcher."""
    key = references.profile_key(layout.model)
    names = {reference.id: f"{reference.id} {key}" for reference in layout.references.values()}
    if None not in layout.references:
        names[0] = f"0 {fingerprint(key, layout.monitored)}"
    return names


def retire_unused(context: JobContext, *, skips_rows: bool) -> None:
    """Those of other settings or a replaced reference, and of a version that others have taken over from."""
    session, names = context.session, _names(context.layout).values()
    last_seen = drift.last_seen(session, context.name, reviews=True)
    latest = max((seen for name, seen in last_seen.items() if drift.REVIEW not in name), default=0)
    idle_since = latest - max(DAY, 2 * (context.model.cadence or 0))
    for name, seen in last_seen.items():
        is_idle = seen < idle_since and drift.REVIEW not in name
        if name.partition(drift.REVIEW)[0] not in names or is_idle:
            with session.transaction():
                if drift.REVIEW not in name and seen == latest and not skips_rows:
                    _hand_on(context, name, seen)
                drift.retire(session, context.name, name, seen, context.clock)


def _hand_on(context: JobContext, name: str, seen: int) -> None:
    """What rests on no setting and no reference: pauses, and the rules of calendar inputs that are broken."""
    session, layout, names = context.session, context.layout, _names(context.layout)
    general, number = layout.references.get(None), int(name.split()[0])
    its = next((its for its in layout.references.values() if its.id == number), general)
    successor, baseline = names[its.id if its else 0], its.baseline if its else None
    if drift.packed_state(session, context.name, successor):
        return
    with suppress(msgspec.DecodeError):
        if old := drift.load_state(session, context.name, name):
            old.traffic.known = max(old.traffic.known, baseline.pauses.known if baseline else 0)
            fields = Fields(baseline.fields if baseline else [])
            state = State(
                old.traffic, old.labels, fields, StreamState(), StreamState(), sees_unknown_outcomes=True
            )
            watched = (its or layout).monitored.features.names
            broken = (
                [(signal, kept.broken.change) for signal, kept in old.keeper.kept.items()]
                if old.keeper
                else []
            )
            for change in (change for signal, change in broken if change and signal in watched):
                state.keeper = old.keeper
                drift.move_change(session, context.name, name, change, successor)
            drift.save_state(session, context.name, successor, state, seen)


class Watchers:
    """One watcher for each reference, loaded when a row first needs it. A review has its own."""

    def __init__(self, context: JobContext, layout: Layout, review: int | None = None, rows: int = 0) -> None:
        """`rows`: about how many the review is to read."""
        self._context, self._layout, self._rows = context, layout, rows
        suffix = "" if review is None else f"{drift.REVIEW}{review}"
        self._names = {number: name + suffix for number, name in _names(layout).items()}
        self._references = {reference.id: reference for reference in layout.references.values()}
        self._last_seen = drift.last_seen(context.session, context.name, reviews=True)
        self._loaded: dict[int, Watcher] = {}

    def observe(self, rows: pl.DataFrame) -> None:
        layout = self._layout
        for number, its in self._by_reference(rows):
            monitored = self._references[number].monitored if number else layout.monitored
            for some in its.iter_slices(_ROWS_AT_ONCE):
                seen = monitored.observe(some, layout.model)
                self._watcher(number).observe(dataclasses.replace(seen, segments=layout.segments_of(some)))
            self._last_seen[self._names[number]] = its["timestamp"][-1]

    def observe_labels(self, rows: pl.DataFrame) -> None:
        layout = self._layout
        for number, its in self._by_reference(rows):
            labelled = Observations(
                its["predicted_at"].to_numpy(), to_rows(its, layout.model), Inputs(), layout.segments_of(its)
            )
            self._watcher(number).observe_labels(its["timestamp"].to_numpy(), labelled)
            self._last_seen.setdefault(self._names[number], its["predicted_at"][-1])

    def settle(self) -> None:
        for watcher in self._loaded.values():
            watcher.settle()

    def settle_labels(self) -> None:
        for watcher in self._loaded.values():
            watcher.settle_labels()

    def updates(self) -> list[Change]:
        return [change for watcher in self._loaded.values() for change in watcher.updates()]

    # These write, inside the caller's transaction.

    def save(self) -> None:
        """With the job's progress."""
        self.save_states()
        self.save_changes(list)
        self._context.save_progress()

    def save_states(self, seen: int | None = None) -> None:
        context = self._context
        for number, watcher in self._loaded.items():
            name = self._names[number]
            drift.save_state(
                context.session, context.name, name, watcher.state, seen or self._last_seen[name]
            )

    def save_changes(self, choose: Callable[[list[Change]], list[Change]]) -> None:
        context = self._context
        for number, watcher in self._loaded.items():
            name, found = self._names[number], choose(watcher.updates())
            found = drift.save_found(context.session, context.name, name, found)
            baseline = self._references[number].baseline if number else None
            # With no reference, any change soon becomes the new normal. An outright fault must not.
            for change in found if baseline is None or baseline.served is None else ():
                if change.ended and change.kind in ("input", "output") and is_outright(change):
                    drift.reopen(context.session, context.name, name, change, change.detected)

    def retire_loaded(self, seen: int) -> None:
        context = self._context
        for number in self._loaded:
            drift.retire(context.session, context.name, self._names[number], seen, context.clock)

    def _by_reference(self, rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        owners = self._layout.reference_ids(rows)
        for number in owners.unique().sort():
            yield number, rows.filter(owners == number)

    def _watcher(self, number: int) -> "Watcher":
        from robust_agent.drift.watcher import Watcher  # not for a report that has no new rows

        if number not in self._loaded:
            name, its = self._names[number], self._references.get(number)
            baseline, neighbours = (its.baseline, its.neighbours) if its else (None, None)
            build = partial(Watcher, self._layout.task, drift_settings(self._context.model), baseline)
            saved = self._state(name)
            is_new_review = saved is None and drift.REVIEW in name
            if is_new_review and baseline and (live := self._state(name.partition(drift.REVIEW)[0])):
                saved = build().state
                _prime(saved.served, live.served, baseline.served, self._rows)
                _prime(saved.labelled, live.labelled, baseline.labelled, self._rows)
            self._loaded[number] = build(saved, neighbours)
        return self._loaded[number]

    def _state(self, name: str) -> State | None:
        context = self._context
        try:
            return drift.load_state(context.session, context.name, name)
        except msgspec.DecodeError:
            log.warning("%s: the detectors' stored state is damaged, so they start afresh", context.name)
            with context.session.transaction():
                drift.retire(context.session, context.name, name, self._last_seen[name], context.clock)
            return None


def _prime(fresh: StreamState, live: StreamState, stats: ReferenceStats | None, rows: int) -> None:
    """A short review cannot learn how the traffic moves. It takes what is known, but not from a fault."""
    if not (stats and fresh.detection and live.detection):
        return
    known, prior, lines = live.detection.learned, fresh.detection.learned, stats.encoder.line_numbers
    if known.done or rows < _ROWS_TO_LEARN:
        changed = np.isin(lines, lines[[held.signal for held in live.detection.open]]) & stats.dated
        fresh.detection.learned = msgspec.structs.replace(
            known,
            long_run_variance=np.where(changed, prior.long_run_variance, known.long_run_variance),
            margin=np.where(changed, prior.margin, known.margin),
            done=True,
        )
