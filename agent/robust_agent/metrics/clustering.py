"""The design effect: by what factor the likeness of one unit's rows inflates a variance."""

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import Numbers, t_score
from robust_agent.metrics.accumulators.moments import GROUPS, Moments

ENOUGH_UNITS = 24


def design_effect(sums: Floats, sizes: Floats, variance: Numbers, rows: Numbers, z: float) -> Numbers:
    """For the ratio of `sums` to `sizes`, whose last axis is the group of units.

    `variance` is that of one row, and `rows` also counts those that have no unit.
    """
    size = sizes.sum(-1)
    residuals = sums - (sums.sum(-1) / size)[..., None] * sizes
    group_size = (sizes**2).sum(-1) / size
    freedom = np.maximum(size / group_size - 1, 1)
    measured = (residuals**2).sum(-1) / (variance * size) * (1 + 1 / freedom) * (t_score(z, freedom) / z) ** 2
    measured = np.where(variance > 0, measured, 1)

    # Few units, or few events, cannot show how alike rows are: lean toward a unit counting as one row.
    # Hashing scatters the groups' sizes in proportion to the size of a unit, which gives that size.
    unit_size = (group_size - size / GROUPS) * GROUPS / (GROUPS - 1)
    few_units = 4 * (1 / np.count_nonzero(sizes, axis=-1) - 1 / ENOUGH_UNITS)
    events = np.minimum(variance, 1) * size / np.maximum(measured, 1)
    doubt = np.maximum(few_units, 1 / (1 + events)).clip(0, 1)
    effect = np.minimum(measured + doubt * np.maximum(unit_size - measured, 0), group_size)
    return np.where(size > 0, 1 + np.maximum(effect - 1, 0) * size / rows, 1)


def share_effect(events: Floats, trials: Floats, share: Numbers, rows: Numbers, z: float) -> Numbers:
    return design_effect(events, trials, share * (1 - share), rows, z)


def mean_effects(moments: Moments, z: float) -> Numbers:
    """For the mean of each variable."""
    if moments.group_sums is None or moments.group_sizes is None:
        return np.ones_like(moments.mean)
    span = (moments.high - moments.low) / moments.scale
    span = np.where(span > 0, span, 1)  # on a span of 1, variance times rows counts events as for a share
    sums, sizes = moments.group_sums / span[..., None], moments.group_sizes.astype(float)
    return design_effect(sums, sizes, moments.variance / span**2, moments.count, z)


def residual_variance(moments: Moments, above: Floats, below: Floats) -> Numbers:
    """Of the ratio of two weighted sums of the variables, for each one that the denominator counts."""
    denominator = np.vecdot(moments.mean, below)
    weights = above - (np.vecdot(moments.mean, above) / denominator)[..., None] * below
    spread = np.vecdot(weights, np.matvec(moments.second, weights))
    return np.maximum(spread, 0) / (moments.count * denominator)


def ratio_effect(moments: Moments, above: Floats, below: Floats, z: float) -> Numbers:
    denominator = np.vecdot(moments.mean, below)
    if moments.group_sums is None:
        return np.ones_like(denominator)
    sums, sizes = np.vecmat(above, moments.group_sums), np.vecmat(below, moments.group_sums)
    variance = residual_variance(moments, above, below)
    return design_effect(sums, sizes, variance, denominator * moments.count, z)
