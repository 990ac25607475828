"""Folding waiting batches into the summaries. Predictions and outcomes meet here, each pair once."""

import polars as pl

from robust_agent.core.times import HOUR
from robust_agent.pipeline.clock import SKEW, latest_time
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.tree import Growth
from robust_agent.store import batches, outcomes, predictions, summaries
from robust_agent.store.batches import Batch
from robust_agent.store.blocks import LABELS, BlockStore, PackedBlock, in_steps, pack_blocks
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.store.schema import blocks


def fold(work: JobContext) -> None:
    """Fold what waits now. Later batches wait for the next run, so that this one ends."""
    newest = batches.newest(work.session, work.name)
    while step := batches.next_step(work.session, work.name, newest):
        work.check_stop()
        _Step(work, step).run()


def mature(work: JobContext) -> None:
    """Pass over the rows that have become old enough: silence becomes the default, and labels are watched."""
    if work.wait is None:
        return
    progress, goal = work.progress, work.clock - work.wait
    while progress.mature_until < goal:
        work.check_stop()
        since, until = progress.mature_until, _end_of_step(work, goal)
        progress.mature_until = until
        growth = Growth(work)
        queued: list[PackedBlock] = []
        for rows in work.rows(since, until, work.layout.segments):
            growth.add(
                rows.filter(pl.col("reported").is_null() & pl.col("outcome").is_not_null()), labels_only=True
            )
            queued += _for_the_loss_detector(work, rows)
        with work.session.transaction():
            growth.write()
            BlockStore(work.session, work.name, LABELS).put(queued)
            work.save_progress()
        growth.compact()


def _end_of_step(work: JobContext, goal: int) -> int:
    steps = in_steps(work.predictions.overlapping(work.progress.mature_until, goal))
    next(steps, None)
    second = next(steps, None)
    return goal if second is None else min(goal, max(second[0].first, work.progress.mature_until + HOUR))


def _for_the_loss_detector(work: JobContext, rows: pl.DataFrame, *, again: bool = False) -> list[PackedBlock]:
    """`again`: they were queued before, and the detector has read them as far as it has got."""
    usable = pl.col("outcome").is_not_null() & pl.col("prediction").is_not_null()
    usable &= ~pl.col("shadow") & ~pl.col("censored")
    if work.wait is None:
        reported = (
            pl.when(pl.col("reported") > latest_time(work) + SKEW).then(work.clock).otherwise("reported")
        )
        matured = pl.max_horizontal("timestamp", reported)
    else:
        usable &= pl.col("timestamp") < work.progress.mature_until
        matured = pl.col("timestamp") + work.wait
    if again:
        usable &= pl.col("matured") > work.progress.labels_watched_until
    core = rows.select(
        pl.exclude("^(in|score):.*$", "key", "reported"), predicted_at="timestamp", matured=matured
    )
    return pack_blocks(core.filter(usable).with_columns(timestamp="matured").drop("matured"))


class _Step:
    """Some batches. All is read and computed first, so that intake waits only for the final writes."""

    def __init__(self, work: JobContext, step: list[Batch]) -> None:
        self.work = work
        # The agent that took them in may have had a clock that was ahead.
        ahead = latest_time(work) + SKEW
        self.step = step = [b._replace(received=work.clock) if b.received > ahead else b for b in step]
        self.numbers = [batch.id for batch in step]
        self.received = max(batch.received for batch in step)
        self.growth = Growth(work, self.numbers)
        self.queued: list[PackedBlock] = []
        self.stale: list[pl.Series] = []
        self.redated: pl.DataFrame | None = None
        self.unmatched = self.matched = pl.Series(dtype=pl.String)

    def run(self) -> None:
        work = self.work
        listed = work.predictions.find(blocks.c.batch.in_(self.numbers))
        rows = work.predictions.read(listed) if listed else None
        row_keys = pl.Series(dtype=pl.String) if rows is None else rows.select(OUTCOME_KEY).to_series()
        arrived = batches.outcomes_of(work.session, self.numbers)
        keys = pl.concat([row_keys, *(frame["id"] for frame in arrived)]).unique()
        before = outcomes.folded(work.session, work.name, keys)
        standing = outcomes.standing(pl.concat([before, *arrived]))
        if arrived:
            self.redated = outcomes.overruling(standing, pl.concat(arrived), latest_time(work) + SKEW)
            if self.redated is not None:
                standing = outcomes.standing(pl.concat([standing, self.redated]))
            self._label_earlier_rows(before, standing, row_keys)
        if rows is not None:
            self._add_rows(
                work.labelled(rows.filter(pl.col("timestamp") >= work.progress.frozen_until), standing)
            )
            self.matched = before["id"].filter(before["id"].is_in(row_keys.implode()))
        self._note_arrivals(sum(frame.height for frame in arrived))
        self._write()

    def _label_earlier_rows(self, before: pl.DataFrame, standing: pl.DataFrame, row_keys: pl.Series) -> None:
        work = self.work
        changed = standing.join(before.select("id", was="outcome"), on="id", how="left")
        changed = changed.filter(pl.col("outcome").ne_missing(pl.col("was")))
        awaiting = predictions.awaiting(work.session, work.name, changed["id"], other_than=self.numbers)
        first_time = changed.filter(pl.col("was").is_null())["id"]
        self.unmatched = first_time.filter(
            ~first_time.is_in(pl.concat([awaiting["key"], row_keys]).implode())
        )
        known = changed.select("outcome", "was", key="id", reported="timestamp")
        for rows in work.predictions.at(awaiting["timestamp"], work.layout.segments):
            rows = rows.with_columns(key=OUTCOME_KEY).join(known, on="key")
            was = work.or_implied("was")
            self.stale.append(rows.filter(was != pl.col("outcome"))["timestamp"])
            fresh = rows.filter(was.is_null()).drop("was")
            self.growth.add(fresh, labels_only=True)
            self.queued += _for_the_loss_detector(work, fresh)

    def _add_rows(self, rows: pl.DataFrame) -> None:
        self.growth.add(rows)
        origin = self.step[0].origin
        if origin != "refold":
            self.queued += _for_the_loss_detector(self.work, rows, again=origin == "replay")
        if origin not in batches.REQUEUED:
            progress = self.work.progress
            served = rows["timestamp"].filter(~rows["shadow"]).to_numpy()
            progress.predictions += len(served)
            if len(past := served[served <= self.received + HOUR]):
                progress.last_prediction = max(int(past.max()), progress.last_prediction or int(past[0]))

    def _note_arrivals(self, new_outcomes: int) -> None:
        progress = self.work.progress
        progress.outcomes += new_outcomes
        if new_outcomes:
            progress.last_outcome = max(self.received, progress.last_outcome or 0)
        for batch in self.step:
            if batch.origin == "live":
                progress.last_live_arrival = max(progress.last_live_arrival, batch.received)
            elif batch.origin == "file":
                progress.last_file_arrival = max(progress.last_file_arrival, batch.received)

    def _write(self) -> None:
        work, session = self.work, self.work.session
        with session.transaction():
            self.growth.write()
            if self.stale:
                summaries.mark_stale(session, work.name, pl.concat(self.stale))
            if self.redated is not None:
                outcomes.insert(session, work.name, max(self.numbers), self.redated.drop("batch"))
            outcomes.note_matched(session, work.name, self.matched)
            outcomes.note_unmatched(session, work.name, self.unmatched, self.received)
            BlockStore(session, work.name, LABELS).put(self.queued)
            batches.close_batches(session, self.numbers)
            work.save_progress()
        self.growth.compact()
