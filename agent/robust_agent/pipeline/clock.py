"""A host's clock can jump, and be put right again. Nothing that a jump did may outlast it."""

import msgspec

from robust_agent.core import times
from robust_agent.core.times import BEGINNING, DAY, END, HOUR, MINUTE
from robust_agent.pipeline.context import Clock, JobContext, ModelHistory
from robust_agent.store import batches, drift, rejects, state, summaries
from robust_agent.store.blocks import LABELS, BlockStore

LEAP = 2 * DAY
"""A longer step between two runs is a pause or a wrong clock, and only time can tell which."""
PROBATION = DAY
"""After a leap, the clock is believed once it has gone on for this long."""
LONGEST_PROBATION = 14 * DAY
"""Before rows are deleted, a long leap must last for a tenth of its length, up to this."""
SKEW = HOUR
"""Clocks that differ by less are taken to agree. That does harm for as long, and no longer."""
_DOCUMENT = "clock"


def follow_clock(context: JobContext) -> None:
    """Note the time of this run. If it shows that the clock was ahead, undo what that did."""
    now, stored = context.clock, state.load(context.session, context.name, _DOCUMENT, Clock)
    seen, last_right = stored or _first_reading(context), None
    if now > seen.latest + LEAP and not _on_probation(seen, now):
        context.readings = Clock(now, leapt_to=now, leapt_from=seen.latest)
    elif now >= seen.latest - SKEW:
        # An idle model writes no more often than it must.
        context.readings = Clock(
            now if now > seen.latest + MINUTE else seen.latest, seen.leapt_to, seen.leapt_from
        )
    elif _was_ahead(context, seen):
        context.readings = Clock(now, leapt_to=now, leapt_from=now)
        last_right = min(now, seen.leapt_from or now) if now < seen.leapt_to else now
    else:
        context.readings = msgspec.structs.replace(seen, behind_since=min(now, seen.behind_since or now))
    if context.readings != stored:
        with context.session.transaction():
            if last_right is not None:
                _rewind(context, last_right)
            state.save(context.session, context.name, _DOCUMENT, context.readings)


def believed_time(context: JobContext) -> int:
    """The time for what cannot be undone, such as deleting rows."""
    now, seen = context.clock, context.readings
    if seen is None or seen.leapt_from is None or not _on_probation(seen, now):
        return now
    # Rows that go on day after day show that the time has really passed.
    reached = seen.leapt_from
    for day in summaries.buckets(context.session, context.name, DAY, reached, now):
        reached = day + DAY if day <= reached + LEAP else reached
    return min(now, reached + max(0, now - seen.leapt_to))


def latest_time(context: JobContext) -> int:
    """The present, or the last run's time while the clock is behind that and not believed."""
    return max(context.clock, context.readings.latest) if context.readings else context.clock


def complaint(context: JobContext) -> str | None:
    if (latest := latest_time(context)) <= context.clock + SKEW:
        return None
    now, then = (f"{times.to_datetime(moment):%Y-%m-%d %H:%M}" for moment in (context.clock, latest))
    return (
        f"this host's clock reads {now} UTC, but the jobs have already run at {then}. "
        "Put the clock right; if it is right, the detectors go on by it within a day"
    )


def _on_probation(seen: Clock, now: int) -> bool:
    leap = seen.leapt_to - (seen.leapt_from or seen.leapt_to)
    return now < seen.leapt_to + min(max(leap // 10, PROBATION), LONGEST_PROBATION)


def _first_reading(history: ModelHistory) -> Clock:
    """When the jobs last tidied, or else when the first records came."""
    earlier = history.progress.tidied_until
    if earlier == BEGINNING:
        earlier = batches.backlog(history.session).get(history.name, (0, history.clock))[1]
    return Clock(earlier, leapt_to=earlier)


def _was_ahead(history: ModelHistory, seen: Clock) -> bool:
    """The clock has gone back. False while it may be the new time that is wrong."""
    now = history.clock
    if seen.latest - now <= LEAP or now >= (seen.behind_since or END) + PROBATION:
        return True
    if seen.leapt_from is not None:
        return seen.leapt_from - SKEW <= now < seen.leapt_to
    # It may have been wrong from the start. Then no row bears it out but those that it dated itself.
    since, until = now + SKEW, seen.leapt_to - PROBATION
    is_young = seen.latest < seen.leapt_to + PROBATION
    return is_young and next(history.predictions.between(since, until, inputs=()), None) is None


def _rewind(context: JobContext, last_right: int) -> None:
    """Inside the caller's transaction. `last_right` is the latest reading that there is no cause to doubt."""
    session, progress, now = context.session, context.progress, context.clock
    latest_row = context.predictions.latest_before(now)
    if max(progress.watched_until, progress.labels_watched_until) > now:
        drift.rewind(session, context.name, now, labels_until=last_right - (context.wait or 0))
        progress.read_again_from((latest_row or BEGINNING) + 1)
        progress.labels_watched_until = min(progress.labels_watched_until, last_right)
    # Rows were given their default outcome too soon, and labels wait for a time that is far off.
    labels = BlockStore(session, context.name, LABELS)
    if progress.mature_until > now - (context.wait or 0) or labels.overlaps(now + SKEW, END):
        labels.remove(labels.find())
        batches.queue_again(session, context.name, "replay", progress.frozen_until, now)
        progress.layout = ""
    if (progress.last_prediction or now) > now:
        progress.last_prediction = latest_row
    progress.last_outcome = progress.last_outcome and min(progress.last_outcome, now)
    progress.last_live_arrival = min(progress.last_live_arrival, now)
    progress.last_file_arrival = min(progress.last_file_arrival, now)
    progress.tidied_until = progress.swept_until = BEGINNING
    rejects.backdate(session, context.name, now)
    state.delete(session, context.name, "pull")
    context.save_progress()
