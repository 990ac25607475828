"""The metrics that need scores: ranking, losses and calibration."""

import numpy as np

from robust_agent.core.intervals import Bounded, Numbers, around, positive_mean
from robust_agent.metrics import losses
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.auc import Ranking, area_interval
from robust_agent.metrics.clustering import (
    effective_rows,
    mean_effects,
    ratio_effect,
    typical_weight,
    widening,
)


def mean_losses(moments: Moments, z: float) -> Bounded:
    """For each variable."""
    rows, scale = effective_rows(moments, z), moments.scale
    variance = moments.variance * widening(moments, z)
    return positive_mean(moments.mean, variance, moments.high / scale, rows, z) * scale


def ranking_effects(moments: Moments, z: float) -> tuple[Numbers, Numbers]:
    """Design effects for AUC and for what also depends on prevalence, by how alike the scores are."""
    if moments.group_sums is None and moments.wander is None:
        return 1.0, 1.0
    pick = np.eye(moments.mean.shape[-1])
    of_positives = ratio_effect(moments, pick[losses.MISS_IF_POSITIVE], pick[losses.IS_POSITIVE], z)
    of_negatives = ratio_effect(moments, pick[losses.MISS_IF_NEGATIVE], pick[losses.IS_NEGATIVE], z)
    means = mean_effects(moments, z)
    auc = np.maximum(np.maximum(of_positives, of_negatives), means[..., losses.LOSSES.index("brier")])
    return auc, np.maximum(auc, means[..., losses.IS_POSITIVE])


def ranking_metrics(ranking: Ranking, effects: tuple[Numbers, Numbers], z: float) -> dict[str, Bounded]:
    events = ranking.effective()
    return {
        "roc_auc": area_interval(ranking.roc_auc(), events.min(0), effects[0], z),
        "average_precision": area_interval(ranking.average_precision(), events[0], effects[1], z),
    }


def calibration_error(bins: Counts, effect: Numbers, z: float) -> Bounded:
    """Noise alone opens a gap in every bin, so the lower bound also gives up what noise would add."""
    (rows, expected, observed), squares = bins.weights, bins.squares
    gaps, weight = np.abs(expected - observed), 1
    if bins.weighted:
        usual = np.where(rows > 0, squares[0] / rows, 1)
        sides = [(observed, squares[2]), (rows - observed, squares[0] - squares[2])]
        positive, negative = (typical_weight(*side, usual) for side in sides)
        weight = positive + (negative - positive) * (observed + usual / 2) / (rows + usual)
    share = (observed + weight / 2) / (rows + weight)
    variances = (
        (rows * share * (1 - share) + gaps**2 / (rows + weight)) * weight * np.asarray(effect)[..., None]
    )
    reach = z * np.sqrt(variances.sum(-1))
    noise = np.sqrt(2 / np.pi * variances).sum(-1)
    return np.asarray((around(gaps.sum(-1), reach + noise, reach) / rows.sum(-1)).clip(0, 1))
