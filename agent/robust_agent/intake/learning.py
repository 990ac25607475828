"""What a model's stored rows tell of its scores. Records that come one at a time tell only together."""

import logging

import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.config.schema import Model, Scores
from robust_agent.records.meanings import as_told, explained, is_open, told
from robust_agent.store import references, state
from robust_agent.store.blocks import PREDICTIONS, Block, Shelf, in_steps
from robust_agent.store.database import Session
from robust_agent.store.schema import blocks

log = logging.getLogger(__name__)

_DOCUMENT = "meaning of scores"
_BLOCKS = 500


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
    newest = session.execute(sa.select(sa.func.max(blocks.c.id)).where(blocks.c.model == name)).scalar() or 0
    if newest != known.newest:
        scores = _learn(session, name, model, known.scores)
        for sentence in explained(scores) if scores != known.scores else ():
            log.warning("%s: %s", name, sentence)
        known = _Learned(about, scores, newest)
        with session.transaction():
            state.save(session, name, _DOCUMENT, known)
    return msgspec.structs.replace(model, scores=known.scores)


def _learn(session: Session, name: str, model: Model, known: Scores | None) -> Scores | None:
    shelves = [PREDICTIONS]
    if history := references.history(session, name):
        shelves.append(references.shelf(session, name, history[-1].id).name)
    samples = [_latest(Shelf(session, name, shelf), model) for shelf in shelves]
    found = as_told(model, samples).scores
    if found != model.scores or known == model.scores:
        return found
    # `confidence` reads the positive's scores rightly too, unless they belong to a high threshold.
    latest = samples[0]
    if "probabilities" not in told(latest, model):
        return known
    if known == "confidence" and model.task == "binary":
        high = latest.filter(pl.col("prediction") != model.positive, pl.col("score") > 0.5)
        return found if high.height and _ordered(latest, model) else known
    return found


def _ordered(rows: pl.DataFrame, model: Model) -> bool:
    positive = pl.col("prediction") == model.positive
    score = pl.col("score")
    return bool(rows.select(score.filter(~positive).max() <= score.filter(positive).min()).item())


def _latest(shelf: Shelf, model: Model) -> pl.DataFrame:
    mine = blocks.c.model == shelf.model, blocks.c.shelf == shelf.name
    query = sa.select(*blocks.c[Block._fields]).where(*mine).order_by(blocks.c.id.desc()).limit(_BLOCKS)
    listed = next(in_steps(Block(*row) for row in shelf.session.execute(query).all()), None)
    return shelf.read(listed, [] if model.task == "binary" else ["score"]) if listed else pl.DataFrame()
