"""What a model's stored rows tell of its scores. Records that come one at a time tell only together."""

import logging
from bisect import bisect_left
from contextlib import suppress
from itertools import accumulate

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.digests.reference_file import read_reference
from robust_agent.readers.files.reader import sources
from robust_agent.records.frames import concat
from robust_agent.records.meanings import (
    Readings,
    as_told,
    explanations,
    is_open,
    meaning_key,
    read_as,
    readings_of,
    told,
)
from robust_agent.store import batches, outcomes, references, state
from robust_agent.store.blocks import STEP_BYTES, Block, BlockStore, in_steps, newest_block
from robust_agent.store.database import Session
from robust_agent.store.predictions import OUTCOME_KEY
from robust_agent.tasks.scores import ENOUGH_ROWS

log = logging.getLogger(__name__)

_DOCUMENT = "readings of scores"
_BLOCKS = 500
_ROWS = 5_000
_OF_HISTORY = 100_000
"""About how many rows are read from all over a model's history, where its scores are in doubt."""


class _Learned(msgspec.Struct, frozen=True):
    about: tuple[str | None, ...]
    readings: Readings
    newest: int = 0
    """The last block that was looked at."""


def with_learned_scores(session: Session, name: str, model: Model) -> Model:
    """What was learned stands until later rows or outcomes tell otherwise. Needs the model's lock."""
    if not is_open(model):
        return model
    about = (model.task, model.positive, model.scores, *model.classes)
    known = state.load(session, name, _DOCUMENT, _Learned)
    known = known if known and known.about == about else _Learned(about, readings_of(model))
    before, newest = read_as(model, known.readings), newest_block(session, name)
    # Outcomes come in batches without blocks, and only a guess can be refuted.
    if newest == known.newest and not (meaning_key(before) and batches.newest(session, name)):
        return before
    after = _learn(BlockStore(session, name), before, known.newest)
    for sentence in explanations(after) if meaning_key(after) != meaning_key(before) else ():
        log.warning("%s: %s", name, sentence)
    with session.transaction():
        state.save(session, name, _DOCUMENT, _Learned(about, readings_of(after), newest))
    return after


def _learn(shelf: BlockStore, model: Model, seen: int) -> Model:
    listed = shelf.by_arrival(_BLOCKS, latest_first=True)
    latest = _first(listed)
    rows = _read(shelf, latest, model)
    missed = any(block.id > seen for block in listed[len(latest) :])
    if _are_plain(rows, model) and not (missed or meaning_key(model)):
        return as_told(model, [rows])  # the usual log, spared the rest
    if earlier := sorted(set(shelf.find()) - set(latest)):
        count, size = sum(block.rows for block in earlier), sum(block.size for block in earlier)
        step = max(count // _OF_HISTORY, size // (8 * STEP_BYTES), len(earlier) // _BLOCKS) + 1
        rows = concat([_read(shelf, earlier[::step], model), rows])
    if _are_plain(rows, model):
        return as_told(model, [rows])
    labelled = [_labelled(shelf, rows)] if rows.height else []
    return as_told(model, labelled, _reference(shelf.session, shelf.model, model))


def _are_plain(rows: pl.DataFrame, model: Model) -> bool:
    return rows.height >= ENOUGH_ROWS and set(told(rows, model).values()) <= {"probabilities"}


def _first(listed: list[Block]) -> list[Block]:
    enough = bisect_left(list(accumulate(block.rows for block in listed)), _ROWS) + 1
    return next(in_steps(listed[:enough]), [])


def _read(shelf: BlockStore, listed: list[Block], model: Model) -> pl.DataFrame:
    return shelf.read(listed, ["score"] if model.as_task().per_class else []) if listed else pl.DataFrame()


def _labelled(shelf: BlockStore, rows: pl.DataFrame) -> pl.DataFrame:
    session, name = shelf.session, shelf.model
    rows = rows.drop("outcome", strict=False).with_columns(key=OUTCOME_KEY)
    keys = rows["key"].gather_every(rows.height // _ROWS + 1).unique()
    known = outcomes.folded(session, name, keys, also=batches.numbers_waiting(session, name))
    return rows.join(known.select("outcome", key="id"), on="key", how="left", maintain_order="left")


def _reference(session: Session, name: str, model: Model) -> pl.DataFrame | None:
    if history := references.history(session, name):
        shelf = references.shelf(session, name, history[-1].id)
        return _read(shelf, _first(shelf.find()), model)
    # The job that stores it runs later, and says why if it cannot.
    with suppress(UserError, OSError):
        if isinstance(model.reference, str):
            return read_reference(sources([model.reference]), model)[0]
    return None
