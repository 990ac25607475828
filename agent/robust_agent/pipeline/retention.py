"""Expiring raw rows. A day is frozen first, in one transaction, and its rows are then deleted in many."""

from collections.abc import Iterator

import polars as pl

from robust_agent.config.schema import Period
from robust_agent.core.packing import pack
from robust_agent.core.times import BEGINNING, DAY, END
from robust_agent.pipeline import frozen, references
from robust_agent.pipeline.clock import believed_time
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.tree import FINER, stored_digests
from robust_agent.pipeline.watch import is_loading
from robust_agent.store import gate, rejects, removal, summaries
from robust_agent.store.backends import space
from robust_agent.store.blocks import pack_blocks
from robust_agent.store.summaries import Part


def expire(context: JobContext, keep: int, needed_since: int | None) -> None:
    """Keep at least the last `keep` of time, all from `needed_since` on, and the rows that await labels."""
    horizon = _midnight(believed_time(context) - max(keep, context.wait + DAY if context.wait else 0))
    due = summaries.buckets(context.session, context.name, DAY, context.progress.frozen_until, horizon)
    if due and not is_loading(context):
        line = _midnight(min(horizon, END if needed_since is None else needed_since, *_holds(context)))
        line = _outside_reference_period(context, line)
        for day, bucket in due.items():
            if day >= line or (bucket.rows and not _freeze(context, day, bucket.rows)):
                break
    dropped = _drop_frozen_rows(context)
    if _sweep(context, horizon) or dropped:
        space.give_back(context.session, context.check_stop)


def _sweep(context: JobContext, horizon: int) -> bool:
    """False if that is done already: the horizon moves once a day."""
    session, progress = context.session, context.progress
    if horizon <= progress.swept_until:
        return False
    for _ in removal.sweep(session, context.name, horizon, progress.frozen_until):
        context.check_stop()
    with session.transaction():
        rejects.pool_drops(session, context.name, horizon)
        progress.swept_until = horizon
        context.save_progress()
    return True


def _midnight(moment: int) -> int:
    return moment // DAY * DAY


def _holds(context: JobContext) -> Iterator[int]:
    """Moments from which on another job needs the rows."""
    progress = context.progress
    if unwatched := context.predictions.overlapping(max(progress.watched_until, progress.frozen_until), END):
        yield max(progress.watched_until, unwatched[0].first)
    yield from (late.waiting[0].since for late in (progress.late_rows, progress.late_labels) if late.waiting)
    if max(progress.last_live_arrival, progress.last_file_arrival) > (now := believed_time(context)) - DAY:
        # In a backfill, the rest of the latest day is still to come.
        yield max(summaries.buckets(context.session, context.name, DAY, progress.frozen_until, now))


def _outside_reference_period(context: JobContext, line: int) -> int:
    """A period is copied again when it has grown, so it expires all at once, and only after a copy."""
    if not isinstance(period := context.model.reference, Period):
        return line
    since, until = references.period_bounds(period, context.model)
    lineage = references.Lineage(context.session, context.name)
    if not lineage.needs_rows(since, context.progress.frozen_until):
        return line
    done = until <= line and lineage.holds(since, until)
    if done and since >= context.progress.frozen_until:
        references.keep_period_metrics(context, since, until)
    return line if done else min(line, _midnight(since))


def _freeze(context: JobContext, day: int, rows: int) -> bool:
    """False if rows that would be frozen have come since the catch-up. The next run folds them first."""
    context.check_stop()
    session, end = context.session, day + DAY
    parts = [digest for _, digest in stored_digests(context, DAY, day, end)]
    digest = pack(context.layout.lasting(context.layout.merge(parts).compacted(context.layout.task)))
    with gate.changing(session, context.name) as its:
        if any(block.first < end for block in context.predictions.waiting()):
            return False
        its.frozen_until = end
        summaries.replace(session, context.name, [Part(DAY, day, rows, False, digest)])
        for span in FINER.values():
            summaries.clear(session, context.name, span, BEGINNING, end)
        frozen.extend(context, day)
        context.save_progress()
    return True


def _drop_frozen_rows(context: JobContext) -> bool:
    line = context.progress.frozen_until
    listed = context.predictions.overlapping(BEGINNING, line)
    for block in listed:
        context.check_stop()
        rows = context.predictions.read([block], inputs=() if block.last < line else None)
        kept = pack_blocks(rows.filter(pl.col("timestamp") >= line))
        with context.session.transaction():
            removal.drop_predictions(context.session, context.name, rows.filter(pl.col("timestamp") < line))
            removal.replace_block(context.predictions, block, kept)
    return bool(listed)
