"""Whose probability a score is, where the configuration leaves it to the rows. Stored values never change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import asdict, replace

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.records.frames import concat
from robust_agent.tasks.scores import ENOUGH_ROWS, SCALE_NOTES, Reading, Scores, explained, turns
from robust_agent.values.columns import CLASS_SCORE, INPUT


class Readings(Struct, frozen=True):
    reference: Reading | None = None
    versions: dict[str, Reading] = {}
    """Earliest first."""

    @property
    def usual(self) -> Reading:
        """For the rows of a version that has told nothing yet."""
        return next(reversed(self.versions.values()), self.reference or "probabilities")


class Told(Model, frozen=True, kw_only=True):
    """A model with what its rows have told. Its `scores` are the usual reading."""

    configured: Scores | None
    readings: Readings


def readings_of(model: Model) -> Readings:
    return (
        model.readings
        if isinstance(model, Told)
        else Readings(model.scores if explained(model.scores) else None)
    )


def _configured(model: Model) -> Scores | None:
    return model.configured if isinstance(model, Told) else model.scores


def read_as(model: Model, readings: Readings) -> Told:
    usual, configured = readings.usual, _configured(model)
    plain = configured if configured in SCALE_NOTES else None
    scores = usual if isinstance(usual, str) and explained(usual) else plain
    settings: dict[str, Any] = asdict(model) | {"configured": configured, "readings": readings}
    return replace(Told(**settings), scores=scores)


def _exceptions(readings: Readings) -> dict[str, Reading]:
    return {version: its for version, its in readings.versions.items() if its != readings.usual}


def meaning_key(model: Model) -> tuple[object, ...]:
    """What summaries rest on besides the task. Empty where the scores are read as they are stored."""
    readings = readings_of(model)
    others = _exceptions(readings)
    return (readings.usual, model.threshold, others) if others or explained(readings.usual) else ()


def explanations(model: Model) -> list[str]:
    readings = readings_of(model)
    if not _exceptions(readings):
        return explained(readings.usual)
    return [
        f"Version {version!r}: {note}"
        for version, its in readings.versions.items()
        for note in explained(its)
    ]


def read_scores(clean: pl.DataFrame, rows: Rows, model: Model, *, watched: bool) -> Floats | None:
    """Each version's in its own way."""
    task, readings = model.as_task(), readings_of(model)
    if not isinstance(model, Told):
        return task.scores(clean, rows, model, watched=watched)

    def read(reading: Reading) -> Floats | None:
        if isinstance(reading, str):
            return task.scores(clean, rows, replace(model, scores=reading), watched=watched)
        names = {CLASS_SCORE + a: CLASS_SCORE + b for a, b in zip(model.classes, reading, strict=True)}
        return task.scores(
            clean.rename(names, strict=False), rows, replace(model, scores=None), watched=watched
        )

    scores = read(readings.usual)
    for version, reading in _exceptions(readings).items() if "version" in clean.columns else ():
        if (its := clean["version"].eq_missing(version).to_numpy()).any():
            scores = _spliced(scores, read(reading), its)
    return scores


def _spliced(scores: Floats | None, others: Floats | None, where: Flags) -> Floats | None:
    if (either := scores if others is None else others) is None:
        return None
    spliced = np.full_like(either, np.nan) if scores is None else scores.copy()
    spliced[where] = np.nan if others is None else others[where]
    return spliced


def is_open(model: Model) -> bool:
    """A scale settles nothing: such scores are turned into probabilities before they are stored."""
    return "confidence" in model.as_task().score_meanings and _configured(model) in (None, *SCALE_NOTES)


def as_told(model: Model, samples: Sequence[pl.DataFrame], reference: pl.DataFrame | None = None) -> Model:
    """The samples and the reference are clean rows. What was told before stands where they tell nothing."""
    if not is_open(model):
        return model
    known = readings_of(model)
    standard = known.reference if reference is None else _told_as_one(reference, model)
    versions = dict(known.versions)
    for version, found in (told(concat(list(samples)), model) if samples else {}).items():
        before = versions.get(version, "ignored")
        versions[version] = found if found != "ignored" else before if before != found else standard or found
    # Scores that once were the right way round have broken, and that must show.
    upright = standard in ("probabilities", "confidence")
    for version, found in versions.items():
        upright |= any(its in ("probabilities", "confidence") for its in (found, known.versions.get(version)))
        versions[version] = "probabilities" if upright and turns(found) else found
    return read_as(model, Readings(standard, versions))


def as_reference_tells(model: Model, rows: pl.DataFrame) -> Model:
    """A reference is often written by other code than the log, so its own rows come first."""
    if _configured(model) in ("probabilities", "logits", "ignored") or not (own := _told_as_one(rows, model)):
        return model
    return model if own == "ignored" and meaning_key(model) else read_as(model, Readings(own))


def as_benchmarked(model: Model, rows: pl.DataFrame) -> Model:
    """A winner's score is read as such. Scores that are the wrong way round are a fault to be found."""
    winners = is_open(model) and _told_as_one(rows, model) == "confidence"
    return read_as(model, Readings("confidence")) if winners else model


def _told_as_one(rows: pl.DataFrame, model: Model) -> Reading | None:
    return told(rows.with_columns(version=pl.lit("")), model).get("")


def told(rows: pl.DataFrame, model: Model) -> dict[str, Reading]:
    """What each version's rows tell, the earliest first."""
    task = model.as_task()
    if rows.height < ENOUGH_ROWS or "confidence" not in task.score_meanings:
        return {}
    # Where `score` is watched as an input, it stays one.
    spare = [INPUT + "score"] if model.features and "score" not in model.features.names else []
    fields = "timestamp", "version", "prediction", "outcome", "score"
    wanted = pl.selectors.by_name(*fields, *spare, require_all=False) | pl.selectors.starts_with(CLASS_SCORE)
    rows = rows.select(wanted).gather_every(rows.height // 50_000 + 1).drop_nulls("prediction")
    versions = rows.sort("timestamp", maintain_order=True).partition_by("version")
    found = {its["version"][0]: task.told(its, model) for its in versions if its.height >= ENOUGH_ROWS}
    return {version: reading for version, reading in found.items() if reading}
