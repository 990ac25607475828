"""What each row's scores cost, given its outcome."""

import numpy as np

from robust_agent.arrays import Flags, Floats
from robust_agent.stats.score_table import Probabilities
from robust_agent.task import Task

LOSSES = ("hinge_loss", "log_loss", "brier")
IS_POSITIVE, IS_NEGATIVE, MISS_IF_POSITIVE, MISS_IF_NEGATIVE = range(3, 7)
CALIBRATION_BINS = 10

_SMALLEST = np.finfo(np.float64).eps
"""A confident mistake costs about 36 rather than infinity, as in scikit-learn."""


def probabilities(task: Task, logged: Floats) -> Probabilities:
    """`logged` is rows by columns."""
    scores = np.ascontiguousarray(logged.T)
    if not task.logits:
        scores = scores.clip(0, 1)
        return Probabilities(scores, 1 - scores)
    if task.kind != "multiclass":
        odds = np.exp(scores.clip(-700, 700))
        return Probabilities(odds / (1 + odds), 1 / (1 + odds))
    scores = scores.clip(-1e300, 1e300)
    weights = np.exp(scores - scores.max(0))
    whole, top = weights.sum(0), _top_flags(scores)
    # For the top class, whole - weight would round a small remainder to 0.
    others = np.where(top, np.where(top, 0, weights).sum(0), whole - weights)
    return Probabilities(weights / whole, others / whole)


def _top_flags(scores: Floats) -> Flags:
    flags: Flags = np.arange(len(scores))[:, None] == scores.argmax(0)
    return flags


def _log(probability: Floats) -> Floats:
    return np.asarray(np.log(probability.clip(_SMALLEST, 1 - _SMALLEST)))


def class_losses(scores: Probabilities, positive: Flags) -> Floats:
    """Columns by variables by rows: LOSSES, then what shows whether a unit's rows rank alike."""
    hit, miss = np.where(positive, scores.yes, scores.no), np.where(positive, scores.no, scores.yes)
    log_hit = _log(hit)
    hinge = np.maximum(1 - log_hit + _log(miss), 0)
    return np.stack([hinge, -log_hit, miss * miss, positive, ~positive, miss * positive, miss * ~positive], 1)


def row_losses(task: Task, scores: Probabilities, positive: Flags, by_class: Floats) -> Floats:
    """Variables by rows: the mean of `by_class` over the classes, then for multiclass its own LOSSES."""
    mean: Floats = by_class.mean(0)
    if task.kind != "multiclass":
        return mean
    log_true = _log((scores.yes * positive).sum(0))
    log_rival = _log((scores.yes * ~positive).max(0))
    brier = mean[LOSSES.index("brier")] * len(positive)
    return np.vstack([mean, np.maximum(1 - log_true + log_rival, 0), -log_true, brier])


def calibration_bins(task: Task, scores: Probabilities, positive: Flags) -> Floats:
    chance = scores.yes
    if task.kind == "multiclass":
        positive = np.vstack([positive, (positive & _top_flags(chance)).any(0)])
        chance = np.vstack([chance, chance.max(0)])
    place = (np.ceil(chance * CALIBRATION_BINS).astype(np.int64) - 1).clip(0)
    place += np.arange(len(chance))[:, None] * CALIBRATION_BINS
    size = len(chance) * CALIBRATION_BINS
    sums = [np.bincount(place.ravel(), weights, size) for weights in (None, chance.ravel(), positive.ravel())]
    return np.array(sums, float).reshape(3, len(chance), CALIBRATION_BINS)
