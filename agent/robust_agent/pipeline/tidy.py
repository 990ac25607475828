"""Merging the small blocks and digests that trickling traffic leaves, and giving free space back."""

from robust_agent.core.times import BEGINNING, DAY, HOUR
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.tree import compact
from robust_agent.store import summaries
from robust_agent.store.backends import space
from robust_agent.store.blocks import in_steps, pack_blocks

_WORTH_MERGING = 16


def tidy(context: JobContext) -> None:
    hour = context.clock // HOUR * HOUR
    thorough = hour > context.progress.tidied_until
    _merge_small_blocks(context, BEGINNING if thorough else hour - DAY)
    if thorough:
        _merge_parts(context, hour)
    space.give_back(context.session, context.check_stop)


def _merge_parts(context: JobContext, until: int) -> None:
    """Of the buckets that are over. Every long window would merge them again."""
    for span in (DAY, HOUR):
        over = summaries.buckets(
            context.session, context.name, span, context.progress.frozen_until, until - span + 1
        )
        for start in (start for start, bucket in over.items() if bucket.parts > 1):
            context.check_stop()
            compact(context, span, start)
    context.progress.tidied_until = until
    with context.session.transaction():
        context.save_progress()


def _merge_small_blocks(context: JobContext, since: int) -> None:
    for step in in_steps(context.predictions.small(since)):
        if len(step) >= _WORTH_MERGING:
            context.check_stop()
            merged = pack_blocks(context.predictions.read(step))
            with context.session.transaction():
                context.predictions.remove(step)
                context.predictions.put(merged)
