"""A classifier's scores, and the prediction that they imply."""

import numpy as np
import polars as pl

from robust_agent.config.fields import class_score_fields, has_one_score
from robust_agent.config.schema import Model, Scores
from robust_agent.core.arrays import Categories, Flags, Floats, Ints
from robust_agent.records.answers import checked_numbers, class_places, labels_text
from robust_agent.records.layout import Layout
from robust_agent.records.meanings import ENOUGH_ROWS, score_order
from robust_agent.values.cells import is_empty, is_list, only, present, texts
from robust_agent.values.precision import twins
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import classes_of
from robust_agent.values.vectors import lengths, number_lists, read_matrix

WINNER = -1
"""The place of a score that belongs to whichever class was predicted."""
SCALE_NOTES: dict[Scores | None, str] = {
    "percentages": "The scores are read as percentages (`scores: percentages`): they lie from 0 to 100.",
    "log_probabilities": "The scores are read as logarithms of probabilities (`scores: log_probabilities`): "
    "they come up to 0 and never pass it.",
}
_Logged = list[tuple[int, pl.Series, Floats]]
"""A class's place, the column for messages, and its scores."""
_ROUNDING = 1e-6
"""A float32 softmax can overshoot 1 by this much."""
_LARGEST_LOGIT = 1e6
"""Stands in for the infinite logit of a masked class."""


def read_scores(
    layout: Layout, model: Model, predictions: pl.Series, problems: Problems
) -> dict[int, Floats]:
    """The scores that were logged, by their class's place; NaN where a row has none."""
    logged: _Logged = []
    for field in ("score", "scores"):
        if field in layout.fields and not is_empty(column := layout.fields[field]):
            logged += _in_order(_unnamed(field, column, model, problems), model, predictions, problems)
    named = [(place, layout.fields.get(field)) for place, field in enumerate(class_score_fields(model))]
    for name, column in layout.nested_scores.items():
        place = classes_of(model.classes).place(name)
        if place is None:
            problems.blame(column, present(column), "is the score of a class that is not declared")
        else:
            named.append((place, column))
    logged += [(place, c, checked_numbers(c, problems).values) for place, c in named if c is not None]
    if model.scores == "confidence" and len(logged) == 1 and "score" in layout.fields:
        logged = [(place, column, winners_scores(values, model)) for place, column, values in logged]
    scale = _scale([values for _, _, values in logged], model, predictions)
    if scale != model.scores and scale in SCALE_NOTES:
        problems.notes.append(SCALE_NOTES[scale])
    scores: dict[int, Floats] = {}
    for place, column, values in logged:
        values = _in_range(column, as_probabilities(values, scale), model, problems)
        scores[place] = (
            np.where(np.isnan(scores[place]), values, scores[place]) if place in scores else values
        )
    return _positive_only(scores, model) if model.task == "binary" else scores


def _scale(logged: list[Floats], model: Model, predictions: pl.Series) -> Scores | None:
    if model.scores in (None, "confidence", "other_class"):
        return told_scale(logged, model)
    # A reference or an export may hold probabilities, though the log does not.
    if model.scores == "percentages" and not any((values > 1).any() for values in logged):
        both = len(predictions) >= ENOUGH_ROWS and predictions.drop_nulls().n_unique() > 1
        return None if both else model.scores
    if model.scores == "log_probabilities" and not any((values < 0).any() for values in logged):
        return None if any((values > _ROUNDING).any() for values in logged) else model.scores
    return model.scores


def told_scale(logged: list[Floats], model: Model) -> Scores | None:
    """Logits lie on both sides of 0. Scores that come up to it and never cross it are something else."""
    if not any(((values < 0) | (values > 1 + _ROUNDING)).any() for values in logged):
        return None
    every = np.concatenate(logged)
    every = every[~np.isnan(every)]
    if len(every) < ENOUGH_ROWS:
        return None
    if ((every >= 0) & (every <= 100)).mean() > 0.99 and (every > 1).mean() > 0.1 and (every > 20).sum() > 2:
        return "percentages"
    if (every > _ROUNDING).any() or (every > np.log(0.5)).sum() < 10 or (every < 0).mean() < 0.1:
        return None
    whole = model.task == "multiclass" and len(logged) > 1
    return None if whole and (np.exp(logged).sum(axis=0) > 1.02).any() else "log_probabilities"


def as_probabilities(values: Floats, scale: Scores | None) -> Floats:
    if scale == "percentages":
        return values / 100
    return np.exp(np.minimum(values, 1)) if scale == "log_probabilities" else values


def winners_scores(values: Floats, model: Model) -> Floats:
    """A winner has at least its even share, so each value shows whether it is a percentage or a logarithm."""
    least = 0.98 / len(model.classes)
    logarithm, percentage = (values <= 0) & (values >= np.log(least)), values >= max(100 * least, 1.01)
    return np.where(logarithm, np.exp(np.minimum(values, 0)), np.where(percentage, values / 100, values))


def _in_order(logged: _Logged, model: Model, predictions: pl.Series, problems: Problems) -> _Logged:
    """A list in another order than `classes` has its highest score in the wrong place, row after row."""
    if model.task != "multiclass" or len(logged) != len(model.classes) or len(predictions) < ENOUGH_ROWS:
        return logged
    some = slice(None, None, len(predictions) // 2_000 + 1)
    matrix = np.array([values[some] for _, _, values in logged]).T
    order = score_order(matrix, class_places(predictions[some], model.classes))
    if order is None:
        return logged
    names = ", ".join(model.classes[place] for place in order)
    problems.notes.append(f"Going by the predictions, the listed scores are read in the order {names}.")
    return [(order[place], column, values) for place, column, values in logged]


def _unnamed(field: str, column: pl.Series, model: Model, problems: Problems) -> _Logged:
    """One score, or a list with one for each class in the declared order."""
    if not has_one_score(model) or field != "score":
        return _listed(column, model, problems)
    pairs = []
    if (is_list(column) or column.dtype == pl.String) and (lists := _several(column)).any():
        if lists.all():
            return _listed(column, model, problems)
        pairs, column = _listed(only(lists, column), model, problems), only(~lists, column)
    place = model.as_task().positive if model.task == "binary" else WINNER
    return [*pairs, (place, column, checked_numbers(column, problems).values)]


def _several(column: pl.Series) -> Flags:
    """Where a cell is a list, and not of one number."""
    if is_list(column):
        lists = present(column)
    else:
        lists = column.str.starts_with("[").fill_null(False).to_numpy(writable=True)
    if lists.any():
        lists &= lengths(number_lists(column)[0]) != 1
    return lists


def _listed(column: pl.Series, model: Model, problems: Problems) -> _Logged:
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
        hint = "if the scores are logits, set `scores: logits`; or else `percentages` or `log_probabilities`"
        problems.blame(column, outside, f"is outside 0 to 1; {hint}")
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
    scores = {place: values for place, values in scores.items() if place != WINNER}
    if not scores or (model.task != "multiclass" and model.threshold is None):
        return None
    if model.task == "binary" and model.scores == "confidence":
        return None  # it does not say whose it is
    if model.threshold is None:
        return _chosen(_highest(scores), list(model.classes))
    places = sorted(scores)
    matrix = np.array([scores[place] for place in places]).T
    unscored = np.isnan(matrix)
    flags = (1 - matrix if model.scores == "other_class" else matrix) >= min(twins(model.threshold))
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
