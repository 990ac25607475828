"""Erasing rows from blocks: predictions, labels that wait for the loss detector, and references."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from robust_agent.admin.erasure import queues
from robust_agent.admin.erasure.subjects import Subjects
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.references import in_force
from robust_agent.store import drift, gate, references, removal, schema, summaries
from robust_agent.store.blocks import LABELS, Block, BlockStore, in_steps, pack_blocks
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.store.schema import blocks


class Cut(NamedTuple):
    block: Block
    gone: pl.DataFrame
    kept: pl.DataFrame


def with_their_rows(work: JobContext, subjects: Subjects) -> Subjects:
    """With their rows' ids. Not those in references, which may be other people's in production."""
    stored = _production_shelves(work)
    subjects = _with_cases(stored, subjects).with_ids(
        rows["id"] for rows in _rows(stored, subjects.named_row)
    )
    return subjects.with_ids(rows["id"] for rows in _rows(stored, subjects.own_row))


def every_shelf(work: JobContext, subjects: Subjects) -> list[tuple[BlockStore, Subjects]]:
    """Each with whom to look for in it."""
    own = [(shelf, _with_cases([shelf], subjects)) for shelf in reference_shelves(work).values()]
    return [(shelf, subjects) for shelf in _production_shelves(work)] + own


def _production_shelves(work: JobContext) -> list[BlockStore]:
    query = sa.select(blocks.c.shelf).where(blocks.c.model == work.name).distinct()
    names = set(work.session.execute(query).scalars()) - {
        its.name for its in reference_shelves(work).values()
    }
    return [BlockStore(work.session, work.name, name) for name in sorted(names)]


def _rows(stored: Sequence[BlockStore], chosen: pl.Expr) -> Iterator[pl.DataFrame]:
    for shelf in stored:
        for step in in_steps(shelf.find()):
            yield shelf.read(step, inputs=()).filter(chosen).select("id", key=OUTCOME_KEY)


def _with_cases(stored: Sequence[BlockStore], subjects: Subjects) -> Subjects:
    def keys(chosen: pl.Expr) -> pl.Series:
        return pl.concat(
            [pl.Series(dtype=pl.String), *(rows["key"] for rows in _rows(stored, chosen))]
        ).unique()

    if subjects.units.is_empty():
        return subjects
    of_theirs = pl.col("unit").is_in(subjects.units.implode())
    awaited = keys(of_theirs)
    shared = keys(~of_theirs & OUTCOME_KEY.is_in(awaited.implode()))
    return replace(subjects, cases=awaited.filter(~awaited.is_in(shared.implode())))


def erase_predictions(work: JobContext, subjects: Subjects) -> int:
    """The rows that name a unit go last: if this is interrupted, they lead to the others again."""
    session, erased = work.session, 0
    turns = [subjects.own_row & pl.col("unit").is_null()] * bool(len(subjects.cases)) + [subjects.own_row]
    for cut in (cut for chosen in turns for cut in cuts(work.predictions, chosen)):
        with gate.changing(session, work.name) as its:
            orphans = removal.drop_predictions(session, work.name, cut.gone)
            orphans = orphans.filter(~orphans.is_in(cut.gone["id"].implode()))
            gate.bury(session, work.name, its, "outcome", orphans)
            queues.erase_waiting_outcomes(work, orphans)
            removal.replace_block(work.predictions, cut.block, pack_blocks(cut.kept))
            summaries.mark_stale(session, work.name, cut.gone["timestamp"])
        erased += cut.gone.height
    return erased


def erase_labels(work: JobContext, subjects: Subjects) -> None:
    shelf = BlockStore(work.session, work.name, LABELS)
    for cut in cuts(shelf, subjects.own_row):
        with work.session.transaction():
            removal.replace_block(shelf, cut.block, pack_blocks(cut.kept))


def erase_from_references(work: JobContext, subjects: Subjects) -> int:
    erased = 0
    for number, shelf in reference_shelves(work).items():
        for cut in cuts(shelf, _with_cases([shelf], subjects).own_row):
            with work.session.transaction():
                removal.replace_block(shelf, cut.block, pack_blocks(cut.kept))
                _outdate_reference(work, number, cut.gone)
            erased += cut.gone.height
    return erased


def _outdate_reference(work: JobContext, number: int, gone: pl.DataFrame) -> None:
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


def reference_shelves(work: JobContext) -> dict[int, BlockStore]:
    history = references.history(work.session, work.name)
    return {record.id: references.shelf(work.session, work.name, record.id) for record in history}


def cuts(shelf: BlockStore, chosen: pl.Expr) -> Iterator[Cut]:
    """The blocks that hold a chosen row. Only those have their inputs read."""
    for step in in_steps(shelf.find()):
        theirs = shelf.read(step, inputs=()).select(chosen).to_series()
        for block in step:
            here, theirs = theirs[: block.rows], theirs[block.rows :]
            if here.any():
                rows = shelf.read([block])
                yield Cut(block, rows.filter(here), rows.filter(~here))
