"""What each row's scores cost, given its outcome."""

import numpy as np

from robust_agent.core.arrays import UNKNOWN, Flags, Floats, Rows
from robust_agent.metrics.accumulators.score_table import Probabilities
from robust_agent.metrics.accumulators.totals import outcome_flags
from robust_agent.tasks import Task

LOSSES = ("hinge_loss", "log_loss", "brier")
IS_POSITIVE, IS_NEGATIVE, MISS_IF_POSITIVE, MISS_IF_NEGATIVE = range(3, 7)
CALIBRATION_BINS = 10

_SMALLEST = np.finfo(np.float64).eps
"""A confident mistake costs about 36 rather than infinity, as in scikit-learn."""
_CLEAR_OF_THE_MARGIN = 0.26
"""The hinge loss is 0 until the wrong side has a probability of 1 / (1 + e)."""


def probabilities(task: Task, logged: Floats) -> Probabilities:
    """`logged` is rows by columns."""
    scores = np.array(logged.T, order="C")
    if not task.logits:
        return Probabilities(scores.clip(0, 1, out=scores), 1 - scores)
    if not (task.exclusive and task.per_class):
        odds = np.exp(scores.clip(-700, 700))
        return Probabilities(odds / (1 + odds), 1 / (1 + odds))
    scores = scores.clip(-1e300, 1e300)
    weights = np.exp(scores - scores.max(0))
    whole, top = weights.sum(0), np.arange(len(scores))[:, None] == scores.argmax(0)
    # For the top class, whole - weight would round a small remainder to 0.
    others = np.where(top, np.where(top, 0, weights).sum(0), whole - weights)
    return Probabilities(weights / whole, others / whole)


def true_classes(task: Task, rows: Rows, scores: Probabilities) -> Flags:
    """Of several classes, an unknown outcome is taken for the least likely: the worst a typo can hide."""
    positive = outcome_flags(task, rows, for_the_positive=True)
    if rows.outside is not None and task.exclusive and task.per_class:
        unknown = np.flatnonzero(rows.outside == UNKNOWN)
        positive[scores.yes[:, unknown].argmin(0), unknown] = True
    return positive


def _log(probability: Floats) -> Floats:
    return np.asarray(np.log(probability.clip(_SMALLEST, 1 - _SMALLEST)))


def class_losses(scores: Probabilities, positive: Flags) -> Floats:
    """Columns by variables by rows: LOSSES, then what shows whether a unit's rows rank alike."""
    hit, miss = np.where(positive, scores.yes, scores.no), np.where(positive, scores.no, scores.yes)
    log_hit = _log(hit)
    # With many classes, few scores are near enough to the margin to be worth a logarithm.
    near, hinge = np.flatnonzero(miss > _CLEAR_OF_THE_MARGIN), np.zeros(hit.shape)
    hinge.ravel()[near] = np.maximum(1 - log_hit.take(near) + _log(miss.take(near)), 0)
    if_positive = miss * positive
    return np.stack([hinge, -log_hit, miss * miss, positive, ~positive, if_positive, miss - if_positive], 1)


def row_losses(task: Task, scores: Probabilities, positive: Flags, mean: Floats) -> Floats:
    """Variables by rows: the `mean` of the classes' losses, then LOSSES for one of several classes."""
    if not (task.exclusive and task.per_class):
        return mean
    log_true = _log(scores.yes.sum(0, where=positive))
    log_rival = _log(scores.yes.max(0, where=~positive, initial=0))
    brier = mean[LOSSES.index("brier")] * len(positive)
    return np.vstack([mean, np.maximum(1 - log_true + log_rival, 0), -log_true, brier])


def of_top_score(chance: Floats, positive: Flags) -> tuple[Floats, Flags]:
    """As one column: each row's highest score, and whether its class is the true one."""
    top = (chance == chance.max(0)).argmax(0)[None]  # as `chance.argmax(0)`, without its copy of them all
    return np.take_along_axis(chance, top, 0), np.take_along_axis(positive, top, 0)


def calibration_bins(chance: Floats, positive: Flags, weight: Floats | None = None) -> Floats:
    """Rows, sum of scores and positives, by column and bin."""
    # With many classes nearly all scores are in the first bin, which plain sums fill far more quickly.
    first = chance <= 1 / CALIBRATION_BINS
    others = np.flatnonzero(~first)
    higher, size = chance.take(others), len(chance) * CALIBRATION_BINS
    place = others // chance.shape[1] * CALIBRATION_BINS + np.ceil(higher * CALIBRATION_BINS).astype(int) - 1
    amounts = [None, higher, positive.take(others)]
    if weight is None:
        lowest = first.sum(1, np.int32), np.vecdot(chance, first), (positive & first).sum(1, np.int32)
    else:
        by = weight[others % chance.shape[1]]
        amounts = [by, by * higher, by * positive.take(others)]
        lowest = first @ weight, (chance * first) @ weight, (positive & first) @ weight
    sums = [np.bincount(place, amount, size) for amount in amounts]
    bins = np.array(sums, float).reshape(3, len(chance), CALIBRATION_BINS)
    bins[..., 0] += lowest
    return bins
