"""Erasing rows from blocks: predictions, labels that wait for the loss detector, and references."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from robust_agent.erasure import queues
from robust_agent.erasure.subjects import Subjects
from robust_agent.jobs.references import in_force
from robust_agent.jobs.workspace import Workspace
from robust_agent.store import drift, gate, references, removal, schema, summaries
from robust_agent.store.blocks import LABELS, Block, Shelf, in_steps, pack_blocks
from robust_agent.store.schema import blocks


class Cut(NamedTuple):
    block: Block
    gone: pl.DataFrame
    kept: pl.DataFrame


def ids_of(work: Workspace, subjects: Subjects) -> Iterator[pl.Series]:
    """The ids of their rows. Not in references, whose ids may be other people's in production."""
    query = sa.select(blocks.c.shelf).where(blocks.c.model == work.name).distinct()
    ignored = {shelf.name for shelf in reference_shelves(work).values()}
    for name in set(work.session.execute(query).scalars()) - ignored:
        shelf = Shelf(work.session, work.name, name)
        for step in in_steps(shelf.find()):
            yield shelf.read(step, inputs=()).filter(subjects.own_row)["id"]


def erase_predictions(work: Workspace, subjects: Subjects) -> int:
    session, erased = work.session, 0
    for cut in cuts(work.shelf, subjects):
        with gate.changing(session, work.name) as its:
            orphans = removal.drop_predictions(session, work.name, cut.gone)
            orphans = orphans.filter(~orphans.is_in(cut.gone["id"].implode()))
            gate.bury(session, work.name, its, "outcome", orphans)
            queues.erase_waiting_outcomes(work, orphans)
            removal.replace_block(work.shelf, cut.block, pack_blocks(cut.kept))
            summaries.mark_stale(session, work.name, cut.gone["timestamp"])
        erased += cut.gone.height
    return erased


def erase_labels(work: Workspace, subjects: Subjects) -> None:
    shelf = Shelf(work.session, work.name, LABELS)
    for cut in cuts(shelf, subjects):
        with work.session.transaction():
            removal.replace_block(shelf, cut.block, pack_blocks(cut.kept))


def erase_from_references(work: Workspace, subjects: Subjects) -> int:
    erased = 0
    for number, shelf in reference_shelves(work).items():
        for cut in cuts(shelf, subjects):
            with work.session.transaction():
                removal.replace_block(shelf, cut.block, pack_blocks(cut.kept))
                _outdate_reference(work, number, cut.gone)
            erased += cut.gone.height
    return erased


def _outdate_reference(work: Workspace, number: int, gone: pl.DataFrame) -> None:
    """Its profile is made again, and with it all that rests on its bins and its baseline."""
    session, table = work.session, schema.references
    fewer = {"rows": table.c.rows - gone.height, "labelled": table.c.labelled - gone["outcome"].count()}
    session.execute(sa.update(table).where(table.c.id == number).values(fewer))
    references.save_profile(session, number, None, None)
    for watcher, seen in drift.last_seen(session, work.name).items():
        if watcher.startswith(f"{number} "):
            drift.retire(session, work.name, watcher, seen, work.clock)
    if any(record.id == number for record in in_force(references.history(session, work.name)).values()):
        work.progress.layout = ""
        work.save_progress()


def reference_shelves(work: Workspace) -> dict[int, Shelf]:
    history = references.history(work.session, work.name)
    return {record.id: references.shelf(work.session, work.name, record.id) for record in history}


def cuts(shelf: Shelf, subjects: Subjects) -> Iterator[Cut]:
    """The blocks that hold a row of theirs. Only those have their inputs read."""
    for step in in_steps(shelf.find()):
        theirs = shelf.read(step, inputs=()).select(subjects.own_row).to_series()
        for block in step:
            here, theirs = theirs[: block.rows], theirs[block.rows :]
            if here.any():
                rows = shelf.read([block])
                yield Cut(block, rows.filter(here), rows.filter(~here))
