"""Feeding new rows and labels to the drift detectors, in order, and storing what they find."""

import time

import numpy as np
import polars as pl

from robust_agent.config.schema import Period
from robust_agent.core.errors import UserError
from robust_agent.core.times import BEGINNING, MINUTE, SECOND
from robust_agent.pipeline import clock, references
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.intake.load import loading_lock
from robust_agent.pipeline.learning import review_inputs
from robust_agent.pipeline.watching.amend import fill_pauses
from robust_agent.pipeline.watching.carry import follow_orphans
from robust_agent.pipeline.watching.norms import follow_reference
from robust_agent.pipeline.watching.own_metrics import watch_own_metrics
from robust_agent.pipeline.watching.review import note_references, review_late
from robust_agent.pipeline.watching.rows import in_time_order
from robust_agent.pipeline.watching.watchers import Watchers, retire_unused
from robust_agent.store import batches
from robust_agent.store.blocks import LABELS, BlockStore, pack_blocks

ALLOWANCE = 10 * SECOND
"""The detectors stay this far behind the clock, so that rows from several senders fall into one order."""
RUN_PAUSE = 10 * MINUTE
"""A batch model's run is over when nothing has come for this long."""
_SAVED_EVERY_SECONDS = 2
"""The state of many inputs takes megabytes."""


def watch(context: JobContext) -> None:
    if cause := clock.complaint(context):
        raise UserError(cause)
    if is_loading(context):
        return
    # A period's own rows are the reference, and cannot differ from it.
    period = references.Lineage(context.session, context.name).period
    first = period.period[1] if period else BEGINNING
    follow_reference(context)
    retire_unused(context, first)
    if isinstance(context.model.reference, Period) and not context.layout.references:
        return
    note_references(context)
    context.progress.watched_until = max(context.progress.watched_until, first)
    horizon = max(context.clock - ALLOWANCE, min(context.progress.last_file_arrival, context.clock) + 1)
    watchers = Watchers(context, context.layout)
    _watch_rows(context, watchers, horizon)
    _watch_labels(context, watchers, first, horizon)
    if not (context.model.cadence and _run_goes_on(context, context.model.cadence)):
        review_late(context, first, labels=False)
        review_late(context, first, labels=True)
    follow_orphans(context)
    watch_own_metrics(context, first)
    review_inputs(context)


def is_loading(history: ModelHistory) -> bool:
    with history.session.lock(loading_lock(history.name), wait=False) as free:
        return not free or batches.has_waiting(history.session, history.name, "file")


def _run_goes_on(history: ModelHistory, cadence: int) -> bool:
    return history.clock - history.progress.last_live_arrival < min(cadence // 4, RUN_PAUSE)


def _watch_rows(context: JobContext, watchers: Watchers, horizon: int) -> None:
    progress, cadence = context.progress, context.model.cadence
    if cadence and progress.last_prediction and _run_goes_on(context, cadence):
        horizon = min(horizon, progress.last_prediction - cadence // 2)
    since, saved = progress.watched_until, time.monotonic()
    for rows, in_order in in_time_order(context.predictions, context.predictions.overlapping(since, horizon)):
        context.check_stop()
        rows = rows.filter(pl.col("timestamp").is_between(since, horizon, "left"))
        if rows.height:
            watchers.observe(rows.filter(~pl.col("shadow")))
            progress.watched_until = max(progress.watched_until, rows["timestamp"][-1] + 1)
            if in_order and time.monotonic() - saved > _SAVED_EVERY_SECONDS:
                with context.session.transaction():
                    watchers.save()
                saved = time.monotonic()
    if progress.watched_until > since:
        if cadence:
            watchers.settle()
        with context.session.transaction():
            watchers.save()


def _watch_labels(context: JobContext, watchers: Watchers, first: int, horizon: int) -> None:
    queue, cadence = BlockStore(context.session, context.name, LABELS), context.model.cadence
    if not (due := queue.overlapping(BEGINNING, horizon)):
        return
    progress, not_due, out_of_turn = context.progress, [], [np.zeros(0, np.int64)]
    matured_until, labelled_until = progress.labels_watched_until, progress.labelled_until
    for rows, _ in in_time_order(queue, due):
        context.check_stop()
        rows = rows.filter(pl.col("predicted_at") >= first)
        not_due += pack_blocks(rows.filter(pl.col("timestamp") >= horizon))
        rows = rows.filter(pl.col("timestamp") < horizon)
        predicted, matured = rows["predicted_at"].to_numpy(), rows["timestamp"].to_numpy()
        # Labels of back-filled history may bear today's date, and still say nothing of today.
        late = (matured < matured_until) | (
            progress.late_rows.were_filled(predicted) & (predicted < labelled_until)
        )
        progress.late_labels.note(predicted[late])
        out_of_turn.append(np.unique(matured[late] // MINUTE) * MINUTE)
        if len(predicted):
            progress.labelled_until = max(progress.labelled_until, int(predicted.max()) + 1)
        if (rows := rows.filter(~late)).height:
            rows = rows.with_columns(pl.col("timestamp").clip(progress.labels_watched_until))
            watchers.observe_labels(rows)
            progress.labels_watched_until = rows["timestamp"][-1]
    if cadence and not _run_goes_on(context, cadence):
        watchers.settle_labels()
    with context.session.transaction():
        queue.remove(due)
        queue.put(not_due)
        watchers.save()
        fill_pauses(context, "labels", np.concatenate(out_of_turn))
