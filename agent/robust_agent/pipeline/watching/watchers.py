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
from robust_agent.core.times import DAY, END
from robust_agent.digests.layout import Layout, Monitored, drift_settings, fingerprint
from robust_agent.drift.episodes.accepted import Acceptance
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import is_outright, not_before, subject
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.state import State, StreamState
from robust_agent.pipeline import references
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.watching.norms import amending, load_norm
from robust_agent.pipeline.watching.rows import Past
from robust_agent.records.observe import to_rows
from robust_agent.store import drift

if TYPE_CHECKING:
    from robust_agent.drift.accepted import AcceptingWatcher, Norm

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 65_536
_ROWS_TO_LEARN, _ROWS_TO_SUCCEED = 5000, 20_000


def _names(layout: Layout) -> dict[int, str]:
    """By reference id; 0 is for rows without a reference. Other settings make another watcher."""
    key = references.profile_key(layout.model)
    names = {reference.id: f"{reference.id} {key}" for reference in layout.references.values()}
    if None not in layout.references:
        names[0] = f"0 {fingerprint(key, layout.monitored)}"
    return names


def retire_unused(context: JobContext, first: int) -> None:
    """Those of other settings or a replaced reference, and of a version that others have taken over from.

    No row before `first` is watched.
    """
    session, names = context.session, _names(context.layout)
    last_seen = drift.last_seen(session, context.name, reviews=True)
    latest = max((seen for name, seen in last_seen.items() if drift.REVIEW not in name), default=0)
    idle_since = latest - max(DAY, 2 * (context.model.cadence or 0))
    for name, seen in last_seen.items():
        is_live, number = drift.REVIEW not in name, int(name.split()[0])
        if name.partition(drift.REVIEW)[0] in names.values() and not (is_live and seen < idle_since):
            continue
        goes_on = is_live and seen >= idle_since and first <= context.progress.watched_until
        layout, successor = context.layout, Watchers(context, context.layout)
        heir = number if number in names else layout.references[None].id if None in layout.references else 0
        if goes_on := goes_on and drift.packed_state(session, context.name, names[heir]) is None:
            successor.succeed(heir, first if heir == number else None)
        with session.transaction():
            if goes_on:
                successor.inherit(heir, name, seen)
            drift.retire(session, context.name, name, seen, context.clock)


class Watchers:
    """One watcher for each reference, loaded when a row first needs it. A review has its own."""

    def __init__(self, context: JobContext, layout: Layout, review: int | None = None, rows: int = 0) -> None:
        """`rows`: about how many the review is to read."""
        self._context, self._layout, self._rows = context, layout, rows
        suffix = "" if review is None else f"{drift.REVIEW}{review}"
        self._names = {number: name + suffix for number, name in _names(layout).items()}
        self._references = {reference.id: reference for reference in layout.references.values()}
        self._last_seen = drift.last_seen(context.session, context.name, reviews=True)
        self._loaded: dict[int, AcceptingWatcher] = {}
        self._accepted: dict[tuple[int, int], Monitored] = {}

    def observe(self, rows: pl.DataFrame) -> None:
        for number, its in self._by_reference(rows):
            for some in its.iter_slices(_ROWS_AT_ONCE):
                watcher = self._watcher(number)
                watcher.observe(self._seen(self._monitored(number), some))
                watcher.observe_accepted(some["timestamp"].to_numpy(), partial(self._seen_by, number, some))
            self._last_seen[self._names[number]] = its["timestamp"][-1]

    def _monitored(self, number: int) -> Monitored:
        return self._references[number].monitored if number else self._layout.monitored

    def _seen(self, monitored: Monitored, rows: pl.DataFrame) -> Observations:
        seen = monitored.observe(rows, self._layout.model)
        return dataclasses.replace(seen, segments=self._layout.segments_of(rows))

    def _seen_by(self, number: int, rows: pl.DataFrame, acceptance: Acceptance, start: int) -> Observations:
        return self._seen(self._accepted[number, acceptance.norm], rows[start:])

    def observe_labels(self, rows: pl.DataFrame) -> None:
        layout = self._layout
        for number, its in self._by_reference(rows):
            labelled = Observations(
                its["predicted_at"].to_numpy(),
                to_rows(its, layout.model, own=False),
                Inputs(),
                layout.segments_of(its),
            )
            self._watcher(number).observe_labels(its["timestamp"].to_numpy(), labelled)
            self._last_seen.setdefault(self._names[number], its["predicted_at"][-1])

    def succeed(self, number: int, first: int | None) -> None:
        """Under the same reference, a new watcher learns what the old one knew, from rows since `first`."""
        past = Past(self._context, labels=False)
        self._watcher(number)
        for rows in (
            () if first is None else past.between(past.back(past.end, _ROWS_TO_SUCCEED, first), past.end)
        ):
            self._context.check_stop()
            self.observe(rows.filter(self._layout.reference_ids(rows) == number))
        if self._context.model.cadence:
            self.settle()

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

    def inherit(self, number: int, predecessor: str, seen: int) -> None:
        """What rests on no setting or reference: pauses, and the rules of calendar inputs that are broken."""
        session, model, name = self._context.session, self._context.name, self._names[number]
        state, found = self._loaded[number].state, self._loaded[number].updates()
        # What has ended is history. A new normal may have been taken at another row, and is no news.
        known = {subject(it): it for _, it in drift.lasting(session, model, END)}
        found = [it for it in found if it.ended is None and (number or subject(it) in known)]
        twins = (known.get(subject(it), it) for it in found)
        found = [not_before(it, twin.onset, twin.detected) for it, twin in zip(found, twins, strict=True)]
        with suppress(msgspec.DecodeError):
            if old := drift.load_state(session, model, predecessor):
                old.traffic.known = max(old.traffic.known, state.traffic.known)
                state.traffic, state.labels = old.traffic, old.labels
                watched = (self._references.get(number) or self._layout).monitored.features.names
                for signal, kept in old.keeper.kept.items() if old.keeper else ():
                    if kept.broken.change and signal in watched:
                        state.keeper = old.keeper
                        drift.move_change(session, model, predecessor, kept.broken.change, name)
        drift.save_state(session, model, name, state, seen)
        drift.save_found(session, model, name, found)

    def retire_loaded(self, seen: int) -> None:
        context = self._context
        for number in self._loaded:
            drift.retire(context.session, context.name, self._names[number], seen, context.clock)

    def _by_reference(self, rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        owners = self._layout.reference_ids(rows).to_numpy()
        for number in (numbers := np.flatnonzero(np.bincount(owners)).tolist()):
            yield number, rows if len(numbers) == 1 else rows.filter(owners == number)

    def _watcher(self, number: int) -> "AcceptingWatcher":
        from robust_agent.drift.accepted import AcceptingWatcher  # not for a report that has no new rows

        if number not in self._loaded:
            name, its = self._names[number], self._references.get(number)
            baseline, neighbours = (its.baseline, its.neighbours) if its else (None, None)
            build = partial(
                AcceptingWatcher, self._layout.task, drift_settings(self._context.model), baseline
            )
            saved = self._state(name)
            is_new_review = saved is None and drift.REVIEW in name
            if is_new_review and baseline and (live := self._state(name.partition(drift.REVIEW)[0])):
                saved = build(None, None, ()).state
                _prime(saved.served, live.served, baseline.served, self._rows)
                _prime(saved.labelled, live.labelled, baseline.labelled, self._rows)
            self._loaded[number] = build(saved, neighbours, list(self._norms(number)))
        return self._loaded[number]

    def _norms(self, number: int) -> "Iterator[Norm]":
        from robust_agent.drift.accepted import Norm

        for acceptance in amending(self._context, number):
            if norm := load_norm(self._context, acceptance, self._monitored(number)):
                self._accepted[number, norm.id] = norm.monitored
                key = fingerprint(norm.id, norm.monitored.features)
                yield Norm(acceptance, norm.baseline, norm.neighbours, key)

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
