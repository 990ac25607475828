"""What a classifier's scores are, where their values tell: their scale, their class and their order."""

from typing import Any, Literal, NamedTuple, TypeGuard

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats
from robust_agent.values.answers import class_places
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems

Scores = Literal[
    "probabilities", "logits", "percentages", "log_probabilities", "confidence", "other_class", "ignored"
]

ENOUGH_ROWS = 20
"""Fewer rows tell nothing about a log."""
CLEAR = 0.9
"""The share of a server's decisions that a reading must explain. Rules may overrule a model in a few."""
SCALE_NOTES: dict[Scores | None, str] = {
    "percentages": "The scores are read as percentages (`scores: percentages`): they lie from 0 to 100.",
    "log_probabilities": "The scores are read as logarithms of probabilities (`scores: log_probabilities`): "
    "they come up to 0 and never pass it.",
}
ONLY_THE_WINNER = (
    "A single score is the predicted class's, so there is no AUC or log loss: they need them all."
)
_EXPLAINED: dict[Scores | None, str] = {
    "confidence": "The score is read as the probability of the predicted class (`scores: confidence`): "
    "whichever class is predicted, it is never below that class's even share.",
    "other_class": "The score is read as the probability of the other class (`scores: other_class`): "
    "it falls as the positive class is predicted.",
    "ignored": "The scores are not used: the highest is regularly that of another class than the predicted "
    "one. Log them by name, or list `classes` in their order.",
}
_HALF = 0.5 - 1e-6
_ROUNDING = 1e-6
"""A float32 softmax can overshoot 1 by this much."""
_LARGEST_LOGIT = 1e6
"""Stands in for the infinite logit of a masked class."""


class Example(NamedTuple):
    """A server's decision, beside scores that do not name their classes."""

    place: int
    score: Any
    """A number, or a list with one for each class."""
    usual: Scores | None
    """What outputs of these names hold, if they are a known container's."""


class Meaning(NamedTuple):
    """What a server's examples show."""

    lone: Scores | None = None
    """Whose probability a single number is. None: as its output's name suggests."""
    order: tuple[str, ...] = ()
    """The classes of a list of scores, if they are not in the declared order."""


def is_number(cell: Any) -> TypeGuard[float]:
    return isinstance(cell, int | float) and abs(cell) < 1e300


def scale_of(
    logged: list[Floats], declared: Scores | None, exclusive: bool, predictions: pl.Series
) -> Scores | None:
    if declared in (None, "confidence", "other_class"):
        return told_scale(logged, exclusive)
    # A reference or an export may hold probabilities, though the log does not.
    if declared == "percentages" and not any((values > 1).any() for values in logged):
        both = len(predictions) >= ENOUGH_ROWS and predictions.drop_nulls().n_unique() > 1
        return None if both else declared
    if declared == "log_probabilities" and not any((values < 0).any() for values in logged):
        return None if any((values > _ROUNDING).any() for values in logged) else declared
    return declared


def told_scale(logged: list[Floats], exclusive: bool = False) -> Scores | None:
    """Logits lie on both sides of 0. Scores that come up to it and never cross it are something else.

    `exclusive`: the columns are the classes of one answer, so their probabilities add up to 1.
    """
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
    whole = exclusive and len(logged) > 1
    return None if whole and (np.exp(logged).sum(axis=0) > 1.02).any() else "log_probabilities"


def as_probabilities(values: Floats, scale: Scores | None) -> Floats:
    if scale == "percentages":
        return values / 100
    return np.exp(np.minimum(values, 1)) if scale == "log_probabilities" else values


def winners_scores(values: Floats, classes: int) -> Floats:
    """A winner has at least its even share, so each value shows whether it is a percentage or a logarithm."""
    least = 0.98 / classes
    logarithm, percentage = (values <= 0) & (values >= np.log(least)), values >= max(100 * least, 1.01)
    return np.where(logarithm, np.exp(np.minimum(values, 0)), np.where(percentage, values / 100, values))


def in_range(column: pl.Series, values: Floats, logits: bool, problems: Problems) -> Floats:
    low, high = (-_LARGEST_LOGIT, _LARGEST_LOGIT) if logits else (0.0, 1.0)
    if not ((values < low) | (values > high)).any():
        return values
    if not logits:
        outside = (values < -_ROUNDING) | (values > 1 + _ROUNDING)
        hint = "if the scores are logits, set `scores: logits`; or else `percentages` or `log_probabilities`"
        problems.blame(column, outside, f"is outside 0 to 1; {hint}")
    return values.clip(low, high)


def explained(meaning: Scores | None) -> list[str]:
    return [_EXPLAINED[meaning]] if meaning in _EXPLAINED else []


def meaning_of(scores: Floats, positive: Flags, outcomes: Floats) -> Scores | None:
    """`positive`: where that class was predicted. `outcomes` are 1 where it was true, and NaN if unknown."""
    high, low = scores[positive], scores[~positive]
    fewer = min(len(high), len(low))
    if len(scores) < ENOUGH_ROWS or fewer < 3 or scores.min() == scores.max():
        return None
    if chance_higher(scores, positive.astype(np.float64)) < 0.001 and (high.min() < _HALF or fewer >= 50):
        return "other_class"
    # However high a threshold is, the positive class is not predicted among the other's lowest scores.
    mixed = (high <= np.quantile(low, 0.25)).sum() >= max(2, 0.05 * fewer)
    if low.min() < _HALF or not mixed:
        return "probabilities"
    missed = outcomes[~positive]
    known = min((missed == 0).sum(), (missed == 1).sum())
    rising = chance_higher(low, missed) > 0.5 + 1 / np.sqrt(max(known, 1))
    return "probabilities" if rising else "confidence"


def are_winners(scores: Floats, classes: int) -> bool:
    known = scores[~np.isnan(scores)]
    least = 1 / classes - 0.01
    return len(known) >= ENOUGH_ROWS and bool(known.min() >= least and known.max() <= 1.001)


def are_winners_of_two(
    score: pl.Series, predicted: pl.Series, classes: tuple[str, ...], outcome: pl.Series | None = None
) -> bool:
    """Which class is positive is not known yet, so neither may have a score below a half."""
    values, places = read_numbers(score).values, class_places(predicted, classes)
    truth = np.full(len(values), np.nan) if outcome is None else class_places(outcome, classes)
    values = winners_scores(values, 2) if told_scale([values]) else values
    known = ~np.isnan(values + places)
    if not known.any() or (values[known] < 0.4999).any() or (values[known] > 1.001).any():
        return False
    return all(
        meaning_of(values[known], places[known] == place, np.abs(truth[known] - 1 + place)) == "confidence"
        for place in (0, 1)
    )


def chance_higher(scores: Floats, places: Floats, ties: float = 0.5) -> float:
    """That a row of the second class scores above a row of the first."""
    first, second = (np.sort(scores[(places == place) & ~np.isnan(scores)]) for place in (0, 1))
    if not (len(first) and len(second)):
        return 0.5
    below, reached = np.searchsorted(first, second, "left"), np.searchsorted(first, second, "right")
    return float((below + ties * (reached - below)).mean() / len(first))


def score_order(scores: Floats, places: Floats, least: float = 0.95) -> list[int] | None:
    """The class of each column of scores, if the answers' `places` show another order than the declared."""
    scores, places = scores[:5_000], places[:5_000]
    top = np.where(np.isnan(scores).any(axis=1), np.nan, scores.argmax(axis=1))
    if (top == places).mean() > 0.95:
        return None
    order = pairing(top, places, scores.shape[1], least)
    return None if order == list(range(scores.shape[1])) else order


def commonest_pairs(indices: Floats, places: Floats, classes: int) -> dict[int, int]:
    """Each index with a class of its own: the one that it most often comes with."""
    pairs, counts = np.unique(indices * classes + places, return_counts=True)
    order: dict[int, int] = {}
    for pair in pairs[np.argsort(-counts, kind="stable")].astype(int).tolist():
        if pair // classes not in order and pair % classes not in order.values():
            order[pair // classes] = pair % classes
    return order


def pairing(indices: Floats, places: Floats, classes: int, least: float) -> list[int] | None:
    """The class that each index goes with. None unless at least this share of the rows agree on it."""
    known = ~np.isnan(indices + places)
    order = commonest_pairs(indices[known], places[known], classes)
    seen = len(order)
    # Indices that no row settles keep their own class, or take the only one left.
    left = set(range(classes)) - set(order.values())
    order |= {index: min(left) if len(left) == 1 else index for index in range(classes) if index not in order}
    if known.sum() < max(ENOUGH_ROWS, 3 * seen) or seen < 2 or len(set(order.values())) < classes:
        return None
    paired = np.array([order[index] for index in range(classes)])[indices[known].astype(int)]
    agree = paired == places[known]
    beyond_chance = kappa(paired, places[known]) > max(0.2, 4 / np.sqrt(len(agree)))
    return [order[index] for index in range(classes)] if agree.mean() >= least and beyond_chance else None


def kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's: how far two columns of places agree beyond chance."""
    size = int(max(first.max(), second.max())) + 1
    ours, theirs = (np.bincount(its.astype(int), minlength=size) / len(its) for its in (first, second))
    chance = float(ours @ theirs)
    return (float((first == second).mean()) - chance) / (1 - chance) if chance < 1 else 0.0
