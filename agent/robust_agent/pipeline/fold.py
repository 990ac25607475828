"""Folding waiting batches into the summaries. Predictions and outcomes meet here, each pair once."""

import polars as pl

from robust_agent.core.times import HOUR
from robust_agent.pipeline.clock import SKEW, latest_time
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.tree import Growth
from robust_agent.records.forecasts import with_quantiles
from robust_agent.records.own_columns import own_columns
from robust_agent.store import batches, measurements, outcomes, predictions, summaries
from robust_agent.store.batches import Batch
from robust_agent.store.blocks import LABELS, MEASURED_IDS, BlockStore, PackedBlock, in_steps, pack_blocks
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.values.columns import MEASURED


def fold(context: JobContext) -> None:
    """Fold what waits now. Later batches wait for the next run, so that this one ends."""
    newest = batches.newest(context.session, context.name)
    while step := batches.next_step(context.session, context.name, newest):
        context.check_stop()
        _Step(context, step).run()


def follow_measurements(context: JobContext) -> None:
    """For the rows that were folded before their latest measurement came. Others take theirs along."""
    session, shelf = context.session, BlockStore(context.session, context.name, MEASURED_IDS)
    for step in in_steps(shelf.find()):
        context.check_stop()
        growth, stale = Growth(context), [pl.Series(dtype=pl.Int64)]
        if context.model.measurements:
            changed = shelf.read(step).filter(pl.col("name").is_in(context.model.measurements))
            context.progress.measurements += changed.height
            ids, waiting = changed["id"].unique(), batches.numbers_waiting(session, context.name)
            moments = predictions.times_of(session, context.name, ids, other_than=waiting)
            for rows in context.predictions.at(moments, context.layout.judged_with):
                kept = pl.col("timestamp") >= context.progress.frozen_until
                rows = rows.filter(kept, ~pl.col("shadow"), pl.col("id").is_in(ids.implode()))
                rows, corrected = _with_first_values(context, rows, changed)
                growth.add(rows, labels_only=True)
                stale.append(corrected)
        with session.transaction():
            growth.write()
            summaries.mark_stale(session, context.name, pl.concat(stale))
            shelf.remove(step)
            context.save_progress()
        growth.compact()


def _with_first_values(
    context: JobContext, rows: pl.DataFrame, changed: pl.DataFrame
) -> tuple[pl.DataFrame, pl.Series]:
    """A first value can be added. Also gives the times of the rows whose value replaces another."""
    logged, corrected = own_columns(rows, context.model), pl.repeat(False, rows.height, eager=True)
    for column in (its for its in context.model.own_columns if its.measured):
        its = changed.filter(name=column.text)
        firsts = measurements.standing(context.session, context.name, column.text, its.filter("first")["id"])
        values = rows.select("id").join(firsts, on="id", how="left", maintain_order="left")["value"]
        corrected |= rows["id"].is_in(its.filter(~pl.col("first"))["id"].implode())
        corrected |= values.is_not_null() & pl.Series(logged[column.tag]).is_not_nan()
        rows = rows.with_columns(values.alias(MEASURED + column.text))
    return rows, rows["timestamp"].filter(corrected)


def mature(context: JobContext) -> None:
    """Pass over the rows that have become old enough: silence becomes the default, and labels are watched."""
    if context.wait is None:
        return
    progress, goal = context.progress, context.clock - context.wait
    while progress.mature_until < goal:
        context.check_stop()
        since, until = progress.mature_until, _end_of_step(context, goal)
        progress.mature_until = until
        growth = Growth(context)
        queued: list[PackedBlock] = []
        for rows in context.rows(since, until, context.layout.digested_with):
            rows = rows.drop(pl.selectors.starts_with(MEASURED))  # They were counted as they came.
            growth.add(
                rows.filter(pl.col("reported").is_null() & pl.col("outcome").is_not_null()), labels_only=True
            )
            queued += _for_the_loss_detector(context, rows)
        with context.session.transaction():
            growth.write()
            BlockStore(context.session, context.name, LABELS).put(queued)
            context.save_progress()
        growth.compact()


def _end_of_step(history: ModelHistory, goal: int) -> int:
    steps = in_steps(history.predictions.overlapping(history.progress.mature_until, goal))
    next(steps, None)
    second = next(steps, None)
    return goal if second is None else min(goal, max(second[0].first, history.progress.mature_until + HOUR))


def _for_the_loss_detector(
    context: JobContext, rows: pl.DataFrame, *, again: bool = False
) -> list[PackedBlock]:
    """`again`: they were queued before, and the detector has read them as far as it has got."""
    usable = pl.col("outcome").is_not_null() & pl.col("prediction").is_not_null()
    usable &= ~pl.col("shadow") & ~pl.col("censored")
    if context.wait is None:
        reported = (
            pl.when(pl.col("reported") > latest_time(context) + SKEW)
            .then(context.clock)
            .otherwise("reported")
        )
        matured = pl.max_horizontal("timestamp", reported)
    else:
        usable &= pl.col("timestamp") < context.progress.mature_until
        matured = pl.col("timestamp") + context.wait
    if again:
        usable &= pl.col("matured") > context.progress.labels_watched_until
    core = with_quantiles(rows, context.model).select(
        pl.exclude("^(in|score):.*$", "key", "reported"),
        *context.layout.segment_columns(rows),
        predicted_at="timestamp",
        matured=matured,
    )
    return pack_blocks(core.filter(usable).with_columns(timestamp="matured").drop("matured"))


class _Step:
    """Some batches. All is read and computed first, so that intake waits only for the final writes."""

    def __init__(self, context: JobContext, step: list[Batch]) -> None:
        self.context = context
        # The agent that took them in may have had a clock that was ahead.
        ahead = latest_time(context) + SKEW
        self.step = step = [b._replace(received=context.clock) if b.received > ahead else b for b in step]
        self.numbers = [batch.id for batch in step]
        self.received = max(batch.received for batch in step)
        self.growth = Growth(context, self.numbers)
        self.queued: list[PackedBlock] = []
        self.stale: list[pl.Series] = []
        self.redated: pl.DataFrame | None = None
        self.unmatched = self.matched = pl.Series(dtype=pl.String)

    def run(self) -> None:
        context = self.context
        listed = context.predictions.waiting(self.numbers)
        rows = context.predictions.read(listed) if listed else None
        row_keys = pl.Series(dtype=pl.String) if rows is None else rows.select(OUTCOME_KEY).to_series()
        arrived = batches.outcomes_of(context.session, self.numbers)
        keys = pl.concat([row_keys, *(frame["id"] for frame in arrived)]).unique()
        before = outcomes.folded(context.session, context.name, keys)
        standing = outcomes.standing(pl.concat([before, *arrived]))
        if arrived:
            self.redated = outcomes.overruling(standing, pl.concat(arrived), latest_time(context) + SKEW)
            if self.redated is not None:
                standing = outcomes.standing(pl.concat([standing, self.redated]))
            self._label_earlier_rows(before, standing, row_keys)
        if rows is not None:
            self._add_rows(
                context.labelled(rows.filter(pl.col("timestamp") >= context.progress.frozen_until), standing)
            )
            self.matched = before["id"].filter(before["id"].is_in(row_keys.implode()))
        self._note_arrivals(sum(frame.height for frame in arrived))
        self._write()

    def _label_earlier_rows(self, before: pl.DataFrame, standing: pl.DataFrame, row_keys: pl.Series) -> None:
        context = self.context
        changed = standing.join(before.select("id", was="outcome"), on="id", how="left")
        changed = changed.filter(pl.col("outcome").ne_missing(pl.col("was")))
        awaiting = predictions.awaiting(context.session, context.name, changed["id"], other_than=self.numbers)
        first_time = changed.filter(pl.col("was").is_null())["id"]
        self.unmatched = first_time.filter(
            ~first_time.is_in(pl.concat([awaiting["key"], row_keys]).implode())
        )
        known = changed.select("outcome", "was", key="id", reported="timestamp")
        for rows in context.predictions.at(awaiting["timestamp"], context.layout.digested_with):
            rows = rows.with_columns(key=OUTCOME_KEY).join(known, on="key")
            was = context.or_implied("was")
            # A report that only repeats the default still turns a presumed error into a known one.
            confirmed = pl.col("was").is_null() & (was != pl.col("prediction"))
            self.stale.append(rows.filter((was != pl.col("outcome")) | confirmed)["timestamp"])
            fresh = rows.filter(was.is_null()).drop("was")
            self.growth.add(fresh, labels_only=True)
            self.queued += _for_the_loss_detector(context, fresh)

    def _add_rows(self, rows: pl.DataFrame) -> None:
        self.growth.add(rows)
        origin = self.step[0].origin
        if origin != "refold":
            self.queued += _for_the_loss_detector(self.context, rows, again=origin == "replay")
        if origin not in batches.REQUEUED:
            progress = self.context.progress
            served = rows["timestamp"].filter(~rows["shadow"]).to_numpy()
            progress.predictions += len(served)
            progress.late_rows.note(served[served < progress.watched_until])
            if len(past := served[served <= self.received + HOUR]):
                progress.last_prediction = max(int(past.max()), progress.last_prediction or int(past[0]))

    def _note_arrivals(self, new_outcomes: int) -> None:
        progress = self.context.progress
        progress.outcomes += new_outcomes
        if new_outcomes:
            progress.last_outcome = max(self.received, progress.last_outcome or 0)
        for batch in self.step:
            if batch.origin == "live":
                progress.last_live_arrival = max(progress.last_live_arrival, batch.received)
            elif batch.origin == "file":
                progress.last_file_arrival = max(progress.last_file_arrival, batch.received)

    def _write(self) -> None:
        context, session = self.context, self.context.session
        with session.transaction():
            self.growth.write()
            if self.stale:
                summaries.mark_stale(session, context.name, pl.concat(self.stale))
            if self.redated is not None:
                outcomes.insert(session, context.name, max(self.numbers), self.redated.drop("batch"))
            outcomes.note_matched(session, context.name, self.matched)
            outcomes.note_unmatched(session, context.name, self.unmatched, self.received)
            BlockStore(session, context.name, LABELS).put(self.queued)
            batches.close_batches(session, self.numbers)
            context.save_progress()
        self.growth.compact()
