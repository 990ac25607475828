"""What a model's stored rows tell of its scores. Records that come one at a time tell only together."""

import logging
from bisect import bisect_left
from itertools import accumulate

import msgspec
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.records.meanings import as_told, is_open, told
from robust_agent.store import references, state
from robust_agent.store.blocks import BlockStore, in_steps, newest_block
from robust_agent.store.database import Session
from robust_agent.tasks.scores import Scores, explained

log = logging.getLogger(__name__)

_DOCUMENT = "meaning of scores"
_BLOCKS = 500
_ROWS = 5_000


class _Learned(msgspec.Struct, frozen=True):
    about: tuple[str | None, ...] = ()
    scores: Scores | None = None
    newest: int = 0
    """The last block that was looked at."""


def with_learned_scores(session: Session, name: str, model: Model) -> Model:
    """What was learned stands until later rows tell otherwise. Needs the model's lock."""
    if not is_open(model):
        return model
    about = (model.task, model.positive, model.scores, *model.classes)
    known = state.load(session, name, _DOCUMENT, _Learned)
    known = known if known and known.about == about else _Learned(about, model.scores)
    newest = newest_block(session, name)
    if newest != known.newest:
        scores = _learn(session, name, model, known.scores)
        for sentence in explained(scores) if scores != known.scores else ():
            log.warning("%s: %s", name, sentence)
        known = _Learned(about, scores, newest)
        with session.transaction():
            state.save(session, name, _DOCUMENT, known)
    return msgspec.structs.replace(model, scores=known.scores)


def _learn(session: Session, name: str, model: Model, known: Scores | None) -> Scores | None:
    shelf = BlockStore(session, name)
    latest = _sample(shelf, model, latest_first=True)
    if not told(latest, model):
        history = references.history(session, name)
        if known != model.scores or not history:
            return known
        latest = _sample(references.shelf(session, name, history[-1].id), model)
    found = as_told(model, [latest]).scores
    if found == known:
        return known
    if found == "other_class":  # Scores that once rose with the prediction have broken: that must show.
        return as_told(model, [latest, _sample(shelf, model)]).scores
    # `confidence` reads the positive's scores rightly too, unless they belong to a high threshold.
    if known == "confidence" and model.positive is not None and not _has_high_threshold(latest, model):
        return known
    return found


def _has_high_threshold(rows: pl.DataFrame, model: Model) -> bool:
    positive, score = pl.col("prediction") == model.positive, pl.col("score")
    highest = score.filter(~positive).max()
    return bool(rows.select((highest > 0.5) & (highest <= score.filter(positive).min())).item())


def _sample(shelf: BlockStore, model: Model, *, latest_first: bool = False) -> pl.DataFrame:
    listed = shelf.by_arrival(_BLOCKS, latest_first=latest_first)
    enough = bisect_left(list(accumulate(block.rows for block in listed)), _ROWS) + 1
    step = next(in_steps(listed[:enough]), None)
    return shelf.read(step, ["score"] if model.as_task().per_class else []) if step else pl.DataFrame()
