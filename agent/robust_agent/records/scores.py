"""A classifier's scores, and the prediction that they imply."""

import numpy as np
import polars as pl

from robust_agent.arrays import Categories, Floats, Ints
from robust_agent.config.fields import class_score_fields
from robust_agent.config.schema import Model
from robust_agent.config.spelling import classes_of
from robust_agent.records.answers import checked_numbers, labels_text
from robust_agent.records.cells import is_empty, is_list, only, present, texts
from robust_agent.records.layout import Layout
from robust_agent.records.problems import Problems
from robust_agent.records.vectors import read_matrix

_ROUNDING = 1e-6
"""A float32 softmax can overshoot 1 by this much."""
_LARGEST_LOGIT = 1e6
"""Stands in for the infinite logit of a masked class."""


def read_scores(layout: Layout, model: Model, problems: Problems) -> dict[int, Floats]:
    """The scores that were logged, by their class's place; NaN where a row has none."""
    logged: list[tuple[int, pl.Series, Floats]] = []
    for field in ("score", "scores"):
        if field in layout.fields and not is_empty(column := layout.fields[field]):
            logged += _unnamed(field, column, model, problems)
    named = [(place, layout.fields.get(field)) for place, field in enumerate(class_score_fields(model))]
    for name, column in layout.nested_scores.items():
        place = classes_of(model.classes).place(name)
        if place is None:
            problems.blame(column, present(column), "is the score of a class that is not declared")
        else:
            named.append((place, column))
    logged += [(place, c, checked_numbers(c, problems).values) for place, c in named if c is not None]
    scores: dict[int, Floats] = {}
    for place, column, values in logged:
        values = _in_range(column, values, model, problems)
        scores[place] = (
            np.where(np.isnan(scores[place]), values, scores[place]) if place in scores else values
        )
    return _positive_only(scores, model) if model.task == "binary" else scores


def _unnamed(
    field: str, column: pl.Series, model: Model, problems: Problems
) -> list[tuple[int, pl.Series, Floats]]:
    """One score for the positive class, or a list with one for each class in the declared order."""
    if model.task != "binary" or field != "score" or is_list(column):
        return _listed(column, model, problems)
    pairs = []
    if column.dtype == pl.String and (lists := column.str.starts_with("[").fill_null(False).to_numpy()).any():
        pairs, column = _listed(only(lists, column), model, problems), only(~lists, column)
    return [*pairs, (model.as_task().positive, column, checked_numbers(column, problems).values)]


def _listed(column: pl.Series, model: Model, problems: Problems) -> list[tuple[int, pl.Series, Floats]]:
    matrix, wrong = read_matrix(column, len(model.classes), np.float64)
    problems.blame(column, wrong, f"is not a list of {len(model.classes)} numbers, one for each class")
    return [
        (place, column, values) for place, values in enumerate(np.ascontiguousarray(matrix.T, np.float64))
    ]


def _in_range(column: pl.Series, values: Floats, model: Model, problems: Problems) -> Floats:
    low, high = (-_LARGEST_LOGIT, _LARGEST_LOGIT) if model.scores == "logits" else (0.0, 1.0)
    if not ((values < low) | (values > high)).any():
        return values
    if model.scores != "logits":
        outside = (values < -_ROUNDING) | (values > 1 + _ROUNDING)
        problems.blame(column, outside, "is outside 0 to 1; if the scores are logits, set `scores: logits`")
    return values.clip(low, high)


def _positive_only(scores: dict[int, Floats], model: Model) -> dict[int, Floats]:
    positive = model.as_task().positive
    if (against := scores.get(1 - positive)) is None:
        return scores
    score = scores.get(positive, np.full(len(against), np.nan))
    if model.scores == "logits":
        # The softmax of two logits is the sigmoid of their difference.
        return {positive: np.where(np.isnan(against), score, score - against)}
    return {positive: np.where(np.isnan(score), 1 - against, score)}


def implied_predictions(scores: dict[int, Floats], model: Model) -> pl.Series | None:
    """Null where the scores do not settle it; None if they settle no row."""
    if not scores or (model.task != "multiclass" and model.threshold is None):
        return None
    if model.threshold is None:
        return _chosen(_highest(scores), list(model.classes))
    places = sorted(scores)
    matrix = np.array([scores[place] for place in places]).T
    unscored = np.isnan(matrix)
    flags = matrix >= model.threshold
    if model.task == "binary":
        return _chosen(np.where(unscored[:, 0], -1, flags[:, 0] == places[0]), list(model.classes))
    if len(places) < len(model.classes):
        return None
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    _, first, codes = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    sets = [labels_text(model.classes[place] for place in np.flatnonzero(flags[row])) for row in first]
    return _chosen(np.where(unscored.any(axis=1), -1, codes), sets)


def _highest(scores: dict[int, Floats]) -> Ints:
    """Each row's first class with the highest score; -1 if it has none."""
    rows = len(next(iter(scores.values())))
    top, highest = np.full(rows, -1), np.full(rows, -np.inf)
    for place, values in sorted(scores.items()):
        top[values > highest] = place
        np.fmax(highest, values, out=highest)
    return top


def _chosen(codes: np.ndarray, answers: list[str]) -> pl.Series:
    return texts(Categories(codes.astype(np.int32), answers), answers)
