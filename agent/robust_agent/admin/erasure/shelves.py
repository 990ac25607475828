"""Erasing rows from blocks: predictions, labels that wait for the loss detector, and references."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from robust_agent.admin.erasure import queues
from robust_agent.admin.erasure.subjects import Subjects
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.references import in_force
from robust_agent.store import drift, gate, references, removal, summaries
from robust_agent.store.blocks import (
    LABELS,
    MEASURED_IDS,
    Block,
    BlockStore,
    in_steps,
    pack_blocks,
    stores_of,
)
from robust_agent.store.database import Session
from robust_agent.store.predictions import OUTCOME_KEY


class Cut(NamedTuple):
    block: Block
    gone: pl.DataFrame
    kept: pl.DataFrame


def with_their_rows(history: ModelHistory, subjects: Subjects) -> Subjects:
    """With their rows' ids. Not those in references, which may be other people's in production."""
    stored = _production_shelves(history)
    subjects = _with_cases(stored, subjects).with_ids(
        rows["id"] for rows in _rows(stored, subjects.named_row)
    )
    return subjects.with_ids(rows["id"] for rows in _rows(stored, subjects.own_row))


def every_shelf(history: ModelHistory, subjects: Subjects) -> list[tuple[BlockStore, Subjects]]:
    """Each with whom to look for in it."""
    own = [
        (shelf, _with_cases([shelf], subjects))
        for shelf in reference_shelves(history.session, history.name).values()
    ]
    return [(shelf, subjects) for shelf in _production_shelves(history)] + own


def _production_shelves(history: ModelHistory) -> list[BlockStore]:
    others = reference_shelves(history.session, history.name).values()
    return [shelf for shelf in stores_of(history.session, history.name) if shelf not in others]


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


def erase_predictions(history: ModelHistory, subjects: Subjects) -> int:
    """The rows that name a unit go last: if this is interrupted, they lead to the others again."""
    session, erased = history.session, 0
    turns = [subjects.own_row & pl.col("unit").is_null()] * bool(len(subjects.cases)) + [subjects.own_row]
    for cut in (cut for chosen in turns for cut in cuts(history.predictions, chosen)):
        with gate.changing(session, history.name) as its:
            orphans = removal.drop_predictions(session, history.name, cut.gone)
            orphans = orphans.filter(~orphans.is_in(cut.gone["id"].implode()))
            gate.bury(session, history.name, its, "outcome", orphans)
            queues.erase_waiting_outcomes(history.session, history.name, orphans)
            removal.replace_block(history.predictions, cut.block, pack_blocks(cut.kept))
            summaries.mark_stale(session, history.name, cut.gone["timestamp"])
        erased += cut.gone.height
    return erased


def erase_labels(session: Session, name: str, subjects: Subjects) -> None:
    for shelf in (BlockStore(session, name, kind) for kind in (LABELS, MEASURED_IDS)):
        for cut in cuts(shelf, subjects.own_row):
            with session.transaction():
                removal.replace_block(shelf, cut.block, pack_blocks(cut.kept))


def erase_from_references(context: JobContext, subjects: Subjects) -> int:
    erased = 0
    for number, shelf in reference_shelves(context.session, context.name).items():
        for cut in cuts(shelf, _with_cases([shelf], subjects).own_row):
            with context.session.transaction():
                removal.replace_block(shelf, cut.block, pack_blocks(cut.kept))
                _outdate_reference(context, number, cut.gone)
            erased += cut.gone.height
    return erased


def _outdate_reference(context: JobContext, number: int, gone: pl.DataFrame) -> None:
    """Its profile is made again, and with it all that rests on its bins and its baseline."""
    session = context.session
    references.note_removed(session, number, gone.height, gone["outcome"].count())
    amended = (its.references for its in drift.acceptances(session, context.name) if its.norm == number)
    resting = {number}.union(*amended)
    for watcher, seen in drift.last_seen(session, context.name, reviews=True).items():
        if int(watcher.split()[0]) in resting:
            drift.retire(session, context.name, watcher, seen, context.clock)
    if any(record.id == number for record in in_force(references.history(session, context.name)).values()):
        context.progress.layout = ""
        context.save_progress()


def reference_shelves(session: Session, name: str) -> dict[int, BlockStore]:
    history = references.history(session, name, accepted=True)
    return {record.id: references.shelf(session, name, record.id) for record in history}


def cuts(shelf: BlockStore, chosen: pl.Expr) -> Iterator[Cut]:
    """The blocks that hold a chosen row. Only those have their inputs read."""
    for step in in_steps(shelf.find()):
        theirs = shelf.read(step, inputs=()).select(chosen).to_series()
        for block in step:
            here, theirs = theirs[: block.rows], theirs[block.rows :]
            if here.any():
                rows = shelf.read([block])
                yield Cut(block, rows.filter(here), rows.filter(~here))
