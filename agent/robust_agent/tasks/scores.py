"""What a classifier's scores are, where their values tell: their scale, their class and their order."""

from typing import Any, Literal, TypeGuard

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats
from robust_agent.values.answers import class_places
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems

Scores = Literal[
    "probabilities", "logits", "percentages", "log_probabilities", "confidence", "other_class", "ignored"
]
Reading = Scores | tuple[str, ...]
"""What rows tell of their scores. A tuple has the classes of scores that were listed in another order."""

ENOUGH_ROWS = 20
"""Fewer rows tell nothing about a log."""
SCALE_NOTES: dict[Scores | None, str] = {
    "percentages": "The scores are read as percentages (`scores: percentages`): they lie from 0 to 100.",
    "log_probabilities": "The scores are read as logarithms of probabilities (`scores: log_probabilities`): "
    "they come up to 0 and never pass it.",
}
ONLY_THE_WINNER = (
    "A single score is the predicted class's, so there is no AUC or log loss: they need them all."
)
_EXPLAINED: dict[Reading | None, str] = {
    "confidence": "The score is read as the probability of the predicted class (`scores: confidence`): "
    "whichever class is predicted, it is never below that class's even share.",
    "other_class": "The score is read as the probability of the other class (`scores: other_class`): "
    "it falls as the positive class is predicted.",
    "ignored": "The scores are not used (`scores: ignored`), so there is no AUC or log loss. Where the rows "
    "do not settle whose they are, set `scores: confidence` for the predicted class's, or `probabilities` "
    "for the positive class's or for a list in the order of `classes`.",
}
_HALF = 0.5 - 1e-6
_ROUNDING = 1e-6
"""A float32 softmax can overshoot 1 by this much."""
_LARGEST_LOGIT = 1e6
"""Stands in for the infinite logit of a masked class."""


def is_number(cell: Any) -> TypeGuard[float]:
    return isinstance(cell, int | float) and abs(cell) < 1e300


def scale_of(
    logged: list[Floats], declared: Scores | None, exclusive: bool, predictions: pl.Series
) -> Scores | None:
    if declared in (None, "confidence", "other_class", "ignored"):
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
    whole, likely = exclusive and len(logged) > 1, (every > np.log(0.5)).sum()
    # The logits of a rare class stay below 0 too, but few of them come near it.
    if (every > _ROUNDING).any() or likely < max(10, 0 if whole else 0.1 * len(every)):
        return None
    if (every < 0).mean() < 0.1 or (whole and (np.exp(logged).sum(axis=0) > 1.02).any()):
        return None
    return "log_probabilities"


def fit_as_logarithms(scores: Floats, truth: Floats) -> bool:
    """Whether the outcomes (1, 0 or NaN) are far likelier under logarithms than under logits."""
    if (scores > _ROUNDING).any():
        return False
    odds = np.exp(scores)
    chances = np.clip([odds, odds / (1 + odds)], 0.001, 0.999)
    as_logarithms, as_logits = np.nansum(np.log(np.abs(chances - 1 + truth)), axis=1)
    return bool(as_logarithms > as_logits + 3)


def as_probabilities(values: Floats, scale: Scores | None) -> Floats:
    if scale == "percentages":
        return values / 100
    return np.exp(np.minimum(values, 1)) if scale == "log_probabilities" else values


def winners_scores(values: Floats, classes: int) -> Floats:
    """A winner has at least its even share, so each value shows whether it is a percentage or a logarithm."""
    least = 0.98 / classes
    logarithm, percentage = (values <= 0) & (values >= np.log(least)), values >= max(100 * least, 1.01)
    logarithm &= (values < 0).any()  # Among probabilities, 0 is a failed call and not a certain one.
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


def explained(reading: Reading | None) -> list[str]:
    if isinstance(reading, tuple):
        return [f"Going by predictions and outcomes, the scores are read in the order {', '.join(reading)}."]
    return [_EXPLAINED[reading]] if reading in _EXPLAINED else []


def turns(reading: Reading | None) -> bool:
    """Whether it gives scores to other classes, as would also hide a fault in what logs them."""
    return reading == "other_class" or isinstance(reading, tuple)


def meaning_of(scores: Floats, positive: Flags, outcomes: Floats, threshold: float = 0.5) -> Scores | None:
    """`positive`: where that class was predicted. `outcomes` are 1 where it was true, and NaN if unknown.

    The predictions hint at a reading, and the outcomes can refute it. `ignored`: several readings fit.
    """
    high, low = scores[positive], scores[~positive]
    fewer = min(len(high), len(low))
    if len(scores) < ENOUGH_ROWS or len(low) < 3 or scores.min() == scores.max():
        return None
    rising = chance_higher(scores, positive.astype(np.float64))
    if fewer >= 3 and (rising < 0.05 if not _hardly_any(high < _HALF) else rising < 0.001 and fewer >= 50):
        return "probabilities" if trend(scores, outcomes) > 2 else "other_class"
    # These would have been predicted positive, if they were that class's scores and the cut is as thought.
    disputed = ~positive & (scores > max(0.5, threshold))
    winners = _hardly_any(low < min(0.5, 1 - threshold) - _ROUNDING)
    among_disputed = trend(scores[disputed], outcomes[disputed])
    if disputed.sum() < max(2, len(low) / 4) or among_disputed > 2:
        return "probabilities"
    if fewer < 3:
        return "ignored" if winners else "probabilities"
    # However high a cut is, the positive class is not predicted among the other's scores.
    quartiles = np.quantile(scores[disputed], [0.25, 0.75])
    mixed, overlapping = ((high <= edge).sum() >= max(2, 0.05 * fewer) for edge in quartiles)
    if winners and mixed:
        return "confidence"
    return "ignored" if overlapping and among_disputed < -3 and _hardly_any(high < _HALF) else "probabilities"


def _hardly_any(odd: Flags) -> bool:
    """A log has its fallbacks, failed calls and rules that overrule the model."""
    return bool(odd.sum() <= max(1, 0.02 * len(odd)))


def trend(scores: Floats, places: Floats) -> float:
    """By how many standard errors the second class's rows score above the first's (Mann and Whitney)."""
    first, second = (int(((places == place) & ~np.isnan(scores)).sum()) for place in (0, 1))
    return (chance_higher(scores, places) - 0.5) * float(np.sqrt(12 * first * second / (first + second + 1)))


def are_winners(scores: Floats, classes: int) -> bool:
    known = scores[~np.isnan(scores)]
    return len(known) >= ENOUGH_ROWS and _hardly_any((known < 1 / classes - 0.01) | (known > 1.001))


def are_winners_of_two(
    score: pl.Series, predicted: pl.Series, classes: tuple[str, ...], outcome: pl.Series | None = None
) -> bool:
    """Which class is positive is not known yet, so neither may have a score below a half."""
    values, places = read_numbers(score).values, class_places(predicted, classes)
    truth = np.full(len(values), np.nan) if outcome is None else class_places(outcome, classes)
    values = winners_scores(values, 2) if told_scale([values]) else values
    known = ~np.isnan(values + places)
    if not are_winners(values[known], 2):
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


def gain_of_order(scores: Floats, truth: Floats, order: list[int]) -> float:
    """By how many standard errors the true classes' scores rise if the columns are read in this order."""
    known = ~np.isnan(truth + scores.sum(axis=1))
    scores, places = scores[known], truth[known].astype(int)
    rows = np.arange(len(places))
    gains: Floats = np.sign(scores[rows, np.argsort(order)[places]] - scores[rows, places])
    return float(gains.sum() / max(1.0, np.abs(gains).sum()) ** 0.5)


def _commonest_pairs(indices: Floats, places: Floats, classes: int) -> dict[int, int]:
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
    order = _commonest_pairs(indices[known], places[known], classes)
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
