"""Expiring raw rows. A day is frozen first, in one transaction, and its rows are then deleted in many."""

from collections.abc import Iterator

import polars as pl

from robust_agent.config.schema import Period
from robust_agent.core.packing import pack
from robust_agent.core.times import DAY
from robust_agent.pipeline import frozen, references
from robust_agent.pipeline.clock import believed_time
from robust_agent.pipeline.context import BEGINNING, END, JobContext
from robust_agent.pipeline.leftovers import sweep
from robust_agent.pipeline.tree import FINER, stored_digests
from robust_agent.pipeline.watch import is_loading
from robust_agent.store import gate, removal, space, summaries
from robust_agent.store.blocks import FOLDED, pack_blocks
from robust_agent.store.schema import blocks
from robust_agent.store.summaries import Part


def expire(work: JobContext, keep: int, needed_since: int | None) -> None:
    """Keep at least the last `keep` of time, all from `needed_since` on, and the rows that await labels."""
    horizon = _midnight(believed_time(work) - max(keep, work.wait + DAY if work.wait else 0))
    due = summaries.buckets(work.session, work.name, DAY, work.progress.frozen_until, horizon)
    if due and not is_loading(work):
        line = _midnight(min(horizon, END if needed_since is None else needed_since, *_holds(work)))
        line = _outside_reference_period(work, line)
        for day, bucket in due.items():
            if day >= line or (bucket.rows and not _freeze(work, day, bucket.rows)):
                break
    dropped = _drop_frozen_rows(work)
    if sweep(work, horizon) or dropped:
        space.give_back(work.session, work.check_stop)


def _midnight(moment: int) -> int:
    return moment // DAY * DAY


def _holds(work: JobContext) -> Iterator[int]:
    """Moments from which on another job needs the rows."""
    progress = work.progress
    if unwatched := work.predictions.overlapping(max(progress.watched_until, progress.frozen_until), END):
        yield max(progress.watched_until, unwatched[0].first)
    if max(progress.last_live_arrival, progress.last_file_arrival) > (now := believed_time(work)) - DAY:
        # In a backfill, the rest of the latest day is still to come.
        yield max(summaries.buckets(work.session, work.name, DAY, progress.frozen_until, now))


def _outside_reference_period(work: JobContext, line: int) -> int:
    """A period is copied again when it has grown, so it expires all at once, and only after a copy."""
    if not isinstance(period := work.model.reference, Period):
        return line
    since, until = references.period_bounds(period, work.model)
    if not references.period_needs_its_rows(work, since):
        return line
    done = until <= line and references.period_is_copied(work, since, until)
    if done and since >= work.progress.frozen_until:
        references.keep_period_metrics(work, since, until)
    return line if done else min(line, _midnight(since))


def _freeze(work: JobContext, day: int, rows: int) -> bool:
    """False if rows that would be frozen have come since the catch-up. The next run folds them first."""
    work.check_stop()
    session, end = work.session, day + DAY
    digest = pack(work.layout.merge([digest for _, digest in stored_digests(work, DAY, day, end)]))
    with gate.changing(session, work.name) as its:
        if work.predictions.find(~FOLDED, blocks.c.first < end):
            return False
        its.frozen_until = end
        summaries.replace(session, work.name, [Part(DAY, day, rows, False, digest)])
        for span in FINER.values():
            summaries.clear(session, work.name, span, BEGINNING, end)
        frozen.extend(work, day)
        work.save_progress()
    return True


def _drop_frozen_rows(work: JobContext) -> bool:
    line = work.progress.frozen_until
    listed = work.predictions.overlapping(BEGINNING, line)
    for block in listed:
        work.check_stop()
        rows = work.predictions.read([block], inputs=() if block.last < line else None)
        kept = pack_blocks(rows.filter(pl.col("timestamp") >= line))
        with work.session.transaction():
            removal.drop_predictions(work.session, work.name, rows.filter(pl.col("timestamp") < line))
            removal.replace_block(work.predictions, block, kept)
    return bool(listed)
