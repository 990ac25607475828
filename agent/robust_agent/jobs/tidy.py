"""Merging the small blocks that trickling traffic leaves, and giving free space back."""

from robust_agent.jobs.workspace import Workspace
from robust_agent.store import space
from robust_agent.store.blocks import BLOCK_BYTES, BLOCK_ROWS, FOLDED, in_steps, pack_blocks
from robust_agent.store.schema import blocks

_WORTH_MERGING = 16


def tidy(work: Workspace) -> None:
    _merge_small_blocks(work)
    space.give_back(work.session, work.check_stop)


def _merge_small_blocks(work: Workspace) -> None:
    small = work.shelf.find(FOLDED, blocks.c.rows < BLOCK_ROWS // 4, blocks.c.size < BLOCK_BYTES // 4)
    for step in in_steps(small):
        if len(step) >= _WORTH_MERGING:
            work.check_stop()
            merged = pack_blocks(work.shelf.read(step))
            with work.session.transaction():
                work.shelf.remove(step)
                work.shelf.put(merged)
