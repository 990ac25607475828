"""Merging the small blocks and digests that trickling traffic leaves, and giving free space back."""

from robust_agent.core.times import DAY, HOUR
from robust_agent.pipeline.context import BEGINNING, JobContext
from robust_agent.pipeline.tree import compact
from robust_agent.store import space, summaries
from robust_agent.store.blocks import BLOCK_BYTES, BLOCK_ROWS, FOLDED, in_steps, pack_blocks
from robust_agent.store.schema import blocks

_WORTH_MERGING = 16


def tidy(work: JobContext) -> None:
    hour = work.clock // HOUR * HOUR
    thorough = hour > work.progress.tidied_until
    _merge_small_blocks(work, BEGINNING if thorough else hour - DAY)
    if thorough:
        _merge_parts(work, hour)
    space.give_back(work.session, work.check_stop)


def _merge_parts(work: JobContext, until: int) -> None:
    """Of the buckets that are over. Every long window would merge them again."""
    for span in (DAY, HOUR):
        over = summaries.buckets(work.session, work.name, span, work.progress.frozen_until, until - span + 1)
        for start in (start for start, bucket in over.items() if bucket.parts > 1):
            work.check_stop()
            compact(work, span, start)
    work.progress.tidied_until = until
    with work.session.transaction():
        work.save_progress()


def _merge_small_blocks(work: JobContext, since: int) -> None:
    small = blocks.c.rows < BLOCK_ROWS // 4, blocks.c.size < BLOCK_BYTES // 4
    for step in in_steps(work.predictions.find(FOLDED, blocks.c.last >= since, *small)):
        if len(step) >= _WORTH_MERGING:
            work.check_stop()
            merged = pack_blocks(work.predictions.read(step))
            with work.session.transaction():
                work.predictions.remove(step)
                work.predictions.put(merged)
