"""Whose probability a score is, where the configuration leaves it to the rows."""

from collections.abc import Iterable

import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Model
from robust_agent.tasks.scores import ENOUGH_ROWS, SCALE_NOTES, Scores, explained
from robust_agent.values.columns import CLASS_SCORE, INPUT


def meaning_key(model: Model) -> tuple[object, ...]:
    """What summaries rest on besides the task. Empty where the scores are read as they are stored."""
    return (model.scores, model.threshold) if explained(model.scores) else ()


def is_open(model: Model) -> bool:
    """A scale settles nothing: such scores are turned into probabilities before they are stored."""
    return _may_be(model, "confidence") and model.scores in (None, *SCALE_NOTES)


def _may_be(model: Model, meaning: Scores) -> bool:
    return meaning in model.as_task().score_meanings


def as_told(model: Model, samples: Iterable[pl.DataFrame]) -> Model:
    """The samples are clean rows. Where one has the positive's scores, falling ones elsewhere are a fault."""
    found = {meaning for rows in samples for meaning in told(rows, model)} if is_open(model) else set()
    if "confidence" in found:
        return replace(model, scores="confidence")
    if model.scores is None and len(found) == 1 and found != {"probabilities"}:
        return replace(model, scores=found.pop())
    return model


def as_reference_tells(model: Model, rows: pl.DataFrame) -> Model:
    """A reference is often written by other code than the log, so its own rows come first."""
    if not _may_be(model, "other_class") or model.scores in ("probabilities", "logits", "ignored"):
        return as_told(model, [rows])
    return as_told(replace(model, scores=None), [rows]) if told(rows, model) else model


def told(rows: pl.DataFrame, model: Model) -> set[Scores]:
    """What each version's rows tell."""
    if rows.height < ENOUGH_ROWS or not _may_be(model, "confidence"):
        return set()
    # Where `score` is watched as an input, it stays one.
    spare = [INPUT + "score"] if model.features and "score" not in model.features.names else []
    wanted = pl.selectors.by_name("version", "prediction", "outcome", "score", *spare, require_all=False)
    rows = rows.select(wanted | pl.selectors.starts_with(CLASS_SCORE)).gather_every(rows.height // 50_000 + 1)
    task, versions = model.as_task(), rows.drop_nulls("prediction").partition_by("version")
    return {found for its in versions if its.height >= ENOUGH_ROWS and (found := task.told(its, model))}
