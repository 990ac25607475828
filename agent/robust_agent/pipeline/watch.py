"""Feeding new rows and labels to the drift detectors, in order, and storing what they find."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from robust_agent.config.schema import Period
from robust_agent.core.arrays import Inputs, Observations
from robust_agent.core.errors import UserError
from robust_agent.core.times import BEGINNING, DAY, MINUTE, SECOND
from robust_agent.digests.layout import drift_settings, fingerprint
from robust_agent.pipeline import clock, references
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.intake.load import loading_lock
from robust_agent.pipeline.learning import review_inputs
from robust_agent.pipeline.order import in_watching_order
from robust_agent.records.observe import to_rows
from robust_agent.store import batches, drift
from robust_agent.store.blocks import LABELS, OPTIONAL_FIELDS, Block, BlockStore, in_steps, pack_blocks
from robust_agent.values.cells import is_empty

if TYPE_CHECKING:
    from robust_agent.drift.watcher import Watcher

log = logging.getLogger(__name__)

ALLOWANCE = 10 * SECOND
"""The detectors stay this far behind the clock, so that rows from several senders fall into one order."""
RUN_PAUSE = 10 * MINUTE
"""A batch model's run is over when nothing has come for this long."""
_MOST_BYTES_HELD = 288 << 20
_ROWS_AT_ONCE = 65_536
_SAVED_EVERY_SECONDS = 2
"""The state of many inputs takes megabytes."""


def watch(context: JobContext) -> None:
    if cause := clock.complaint(context):
        raise UserError(cause)
    if is_loading(context):
        return
    watchers = _Watchers(context)
    watchers.retire_unused()
    if isinstance(context.model.reference, Period) and not context.layout.references:
        return
    # A period's own rows are the reference, and cannot differ from it.
    period = references.Lineage(context.session, context.name).period
    first = period.period[1] if period else BEGINNING
    context.progress.watched_until = max(context.progress.watched_until, first)
    horizon = max(context.clock - ALLOWANCE, min(context.progress.last_file_arrival, context.clock) + 1)
    _watch_rows(context, watchers, horizon)
    _watch_labels(context, watchers, first, horizon)
    review_inputs(context)


def is_loading(history: ModelHistory) -> bool:
    with history.session.lock(loading_lock(history.name), wait=False) as free:
        return not free or batches.has_waiting(history.session, history.name, "file")


def _run_goes_on(history: ModelHistory, cadence: int) -> bool:
    return history.clock - history.progress.last_live_arrival < min(cadence // 4, RUN_PAUSE)


def _watch_rows(context: JobContext, watchers: "_Watchers", horizon: int) -> None:
    progress, cadence = context.progress, context.model.cadence
    if cadence and progress.last_prediction and _run_goes_on(context, cadence):
        horizon = min(horizon, progress.last_prediction - cadence // 2)
    since, saved = progress.watched_until, time.monotonic()
    for rows in _in_time_order(context.predictions, context.predictions.overlapping(since, horizon)):
        context.check_stop()
        rows = rows.filter(pl.col("timestamp").is_between(since, horizon, "left"))
        if rows.height:
            watchers.observe(rows.filter(~pl.col("shadow")))
            progress.watched_until = rows["timestamp"][-1] + 1
            if time.monotonic() - saved > _SAVED_EVERY_SECONDS:
                with context.session.transaction():
                    watchers.save()
                saved = time.monotonic()
    if progress.watched_until > since:
        if cadence:
            watchers.settle()
        with context.session.transaction():
            watchers.save()


def _watch_labels(context: JobContext, watchers: "_Watchers", first: int, horizon: int) -> None:
    queue, cadence = BlockStore(context.session, context.name, LABELS), context.model.cadence
    if not (due := queue.overlapping(BEGINNING, horizon)):
        return
    not_due = []
    for rows in _in_time_order(queue, due):
        context.check_stop()
        rows = rows.filter(pl.col("predicted_at") >= first)
        not_due += pack_blocks(rows.filter(pl.col("timestamp") >= horizon))
        # A label that comes out of turn is read now, as if it had just matured.
        rows = rows.filter(pl.col("timestamp") < horizon)
        rows = rows.with_columns(pl.col("timestamp").clip(context.progress.labels_watched_until))
        if rows.height:
            watchers.observe_labels(rows)
            context.progress.labels_watched_until = rows["timestamp"][-1]
    if cadence and not _run_goes_on(context, cadence):
        watchers.settle_labels()
    with context.session.transaction():
        queue.remove(due)
        queue.put(not_due)
        watchers.save()


def _in_time_order(shelf: BlockStore, listed: Sequence[Block]) -> Iterator[pl.DataFrame]:
    """Blocks overlap in time, so rows are held until no unread block can hold an earlier one."""
    steps = list(in_steps(listed))
    held: list[pl.DataFrame] = []
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        held.append(_without_empty_fields(shelf.read(step)))
        if following is None or sum(rows.estimated_size() for rows in held) > _MOST_BYTES_HELD:
            ready, held = held, []
        else:
            early = pl.col("timestamp") < following[0].first
            ready = [rows.filter(early) for rows in held]
            held = [late for rows in held if (late := rows.filter(~early)).height]
        yield in_watching_order(ready)


def _without_empty_fields(rows: pl.DataFrame) -> pl.DataFrame:
    """Each would take up to 16 bytes a row."""
    return rows.drop(name for name in OPTIONAL_FIELDS if is_empty(rows[name]))


def watcher_names(history: ModelHistory) -> dict[int, str]:
    """By reference id; 0 is for rows without a reference. Other settings make another watcher."""
    key = references.profile_key(history.model)
    names = {reference.id: f"{reference.id} {key}" for reference in history.layout.references.values()}
    if None not in history.layout.references:
        names[0] = f"0 {fingerprint(key, history.layout.monitored)}"
    return names


class _Watchers:
    """One watcher for each reference, loaded when a row first needs it."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._names = watcher_names(context)
        self._references = {reference.id: reference for reference in context.layout.references.values()}
        self._last_seen = drift.last_seen(context.session, context.name)
        self._loaded: dict[int, Watcher] = {}

    def retire_unused(self) -> None:
        """Those of a replaced reference, and of a version that others have long taken over from."""
        context = self._context
        idle_since = max(self._last_seen.values(), default=0) - max(DAY, 2 * (context.model.cadence or 0))
        for name, seen in list(self._last_seen.items()):
            if name not in self._names.values() or seen < idle_since:
                with context.session.transaction():
                    drift.retire(context.session, context.name, name, seen, context.clock)
                del self._last_seen[name]

    def observe(self, rows: pl.DataFrame) -> None:
        for number, its in self._by_reference(rows):
            monitored = self._references[number].monitored if number else self._context.layout.monitored
            for some in its.iter_slices(_ROWS_AT_ONCE):
                self._watcher(number).observe(monitored.observe(some, self._context.model))
            self._last_seen[self._names[number]] = its["timestamp"][-1]

    def observe_labels(self, rows: pl.DataFrame) -> None:
        for number, its in self._by_reference(rows):
            labelled = Observations(
                its["predicted_at"].to_numpy(), to_rows(its, self._context.model), Inputs()
            )
            self._watcher(number).observe_labels(its["timestamp"].to_numpy(), labelled)
            self._last_seen.setdefault(self._names[number], its["predicted_at"][-1])

    def settle(self) -> None:
        for watcher in self._loaded.values():
            watcher.settle()

    def settle_labels(self) -> None:
        for watcher in self._loaded.values():
            watcher.settle_labels()

    def save(self) -> None:
        """With the job's progress, inside the caller's transaction."""
        context = self._context
        for number, watcher in self._loaded.items():
            name = self._names[number]
            drift.save_state(context.session, context.name, name, watcher.state, self._last_seen[name])
            drift.save_changes(context.session, context.name, name, watcher.updates())
        context.save_progress()

    def _by_reference(self, rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        owners = self._context.layout.reference_ids(rows)
        for number in owners.unique().sort():
            yield number, rows.filter(owners == number)

    def _watcher(self, number: int) -> "Watcher":
        from robust_agent.drift.watcher import Watcher  # not for a report that has no new rows

        if number not in self._loaded:
            context = self._context
            baseline = self._references[number].baseline if number else None
            name = self._names[number]
            try:
                saved = drift.load_state(context.session, context.name, name)
            except msgspec.DecodeError:
                log.warning("%s: the detectors' stored state is damaged, so they start afresh", context.name)
                with context.session.transaction():
                    drift.retire(context.session, context.name, name, self._last_seen[name], context.clock)
                saved = None
            self._loaded[number] = Watcher(
                context.layout.task, drift_settings(context.model), baseline, saved
            )
        return self._loaded[number]
