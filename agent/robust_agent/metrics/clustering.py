"""Design effects: by what factor unequal weights, and rows alike by unit or by time, inflate a variance.

That of weights is itself a weight: how many rows each row of an equally good unweighted sample would stand
for. It differs from metric to metric, with the rows that each rests on.
"""

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import Bounded, Numbers, proportion, t_score
from robust_agent.metrics.accumulators.moments import GROUPS, Moments
from robust_agent.metrics.accumulators.tally import Counts

ENOUGH_UNITS = 24
UNSEEN_ROWS = 0.7
"""A sample may lack the events among its heavy rows, so intervals allow for so many unseen ones."""


def with_unseen(
    sums: Numbers, squares: Numbers, usual: Numbers, size: Numbers = 1
) -> tuple[Numbers, Numbers]:
    """Sums under weights and under their squares. `size` is what an unseen row would add."""
    return sums + UNSEEN_ROWS * size * usual, squares + UNSEEN_ROWS * size * usual**2


def typical_weight(sums: Numbers, squares: Numbers, usual: Numbers, size: Numbers = 1) -> Numbers:
    """Allowing for unseen rows."""
    more, more_squares = with_unseen(sums, squares, usual, size)
    return np.nan_to_num(np.fmax(squares / sums, more_squares / more), nan=usual, posinf=usual)


def weighted_share(sums: Floats, squares: Floats, allowed: Floats, effect: Numbers, z: float) -> Bounded:
    """The first axis is the events, then the other trials. `allowed` is their `typical_weight`.

    Each is so many rows of its own weight. The share of those rows has the ordinary interval, and it only
    remains to weigh its bounds. A bound allows for unseen rows on the side that would pull the share its way.
    """
    seen = np.where(sums > 0, squares / sums, allowed)
    weights = np.array([[seen[0], allowed[0]], [allowed[1], seen[1]]])
    events, others = sums[:, None] / weights
    bounds = proportion(events / (events + others), (events + others) / effect, z)[[1, 2], [0, 1]]
    weighed = bounds * weights[0] / (bounds * weights[0] + (1 - bounds) * weights[1])
    return np.array([sums[0] / sums.sum(0), *weighed])


def share_of(sides: Counts, effect: Numbers, z: float, heavy: float | None = None) -> Bounded:
    """Of the events, then the other trials. `heavy` is the weight of an unseen row, if not a typical one."""
    sums, squares = sides.weights, sides.squares
    if not sides.weighted:
        return proportion(sums[0] / sums.sum(), sums.sum() / effect, z)
    allowed = typical_weight(sums, squares, heavy or squares.sum() / sums.sum())
    return weighted_share(sums, squares, allowed, effect, z)


def share_of_flags(moments: Moments, variable: int, z: float) -> Bounded:
    effect = mean_effects(moments, z)[variable]
    if moments.squared is None:
        share = round(moments.mean[variable] * moments.count) / moments.count
        return proportion(share, moments.count / effect, z)
    means, totals = np.array(
        [(its.mean[variable], its.total) for its in (moments, moments, moments.squared)]
    ).T
    sides = Counts((np.array([means, 1 - means]).clip(0) * totals).T)
    return share_of(sides, effect, z, moments.heaviest)


def design_effect(
    sums: Floats, sizes: Floats, variance: Numbers, rows: Numbers, weight: Numbers, z: float
) -> Numbers:
    """Of units, for the ratio of `sums` to `sizes`, whose last axis is the group of units.

    `variance` is that of one row, and `rows` also counts those that have no unit. `weight` is the effect of
    the weights, which the result leaves out.
    """
    by = np.asarray(weight)[..., None]
    sums, sizes, rows = sums / by, sizes / by, rows / weight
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


def share_effect(groups: Floats, sides: Counts, z: float) -> Numbers:
    """Of units. The first axis is the events, then the other trials."""
    counts, squares = sides.weights, sides.squares
    trials = counts.sum(0)
    share = counts[0] / trials
    weight = (squares / counts * counts[::-1]).sum(0) / trials
    weight = np.where(weight > 0, weight, squares.sum(0) / trials)
    return design_effect(groups[0], groups.sum(0), share * (1 - share), trials, weight, z)


def time_effect(wander: Floats | None, sums: Numbers, squares: Numbers, z: float) -> Numbers:
    """What it adds to the effect of units, for rows whose weights have these sums."""
    if wander is None:
        return 0
    return wander[0] * np.nan_to_num(sums**2 / squares) * (t_score(z, wander[1]) / z) ** 2


def mean_effects(moments: Moments, z: float) -> Numbers:
    """Of units and time, for the mean of each variable."""
    return _unit_effects(moments, z) + _time_effects(moments, z)


def widening(moments: Moments, z: float) -> Numbers:
    """By what factor time inflates the variance that `effective_rows` leave. It makes no rows unseen."""
    if moments.wander is None:
        return np.ones_like(moments.mean)
    return 1 + _time_effects(moments, z) / _unit_effects(moments, z)


def _time_effects(moments: Moments, z: float) -> Numbers:
    return time_effect(moments.wander, moments.total, (moments.squared or moments).total, z)


def _unit_effects(moments: Moments, z: float) -> Numbers:
    if moments.group_sums is None or moments.group_sizes is None:
        return np.ones_like(moments.mean)
    span = (moments.high - moments.low) / moments.scale
    span = np.where(span > 0, span, 1)  # on a span of 1, variance times rows counts events as for a share
    sums, sizes = moments.group_sums / span[..., None], moments.group_sizes.astype(float)
    return design_effect(sums, sizes, moments.variance / span**2, moments.total, _weights(moments, 0), z)


def effective_rows(moments: Moments, z: float) -> Numbers:
    """For the mean of each variable: how many independent rows of equal weight would be as precise."""
    return moments.total / (_unit_effects(moments, z) * _weights(moments, 1))


def _weights(moments: Moments, unseen: int) -> Numbers:
    """Their effect on the mean of each variable. An unseen row is as heavy and as far out as any seen."""
    if moments.squared is None:
        return 1
    farthest = np.abs(np.array([moments.low, moments.high]) / moments.scale - moments.mean).max(0)
    sums, squares = (
        np.diagonal(its, axis1=-2, axis2=-1) for its in (moments.second, squared_second(moments))
    )
    return typical_weight(sums, squares, moments.heaviest, unseen * farthest**2)


def squared_second(moments: Moments) -> Floats:
    """As `second`, about the same mean, but under squared weights."""
    squared = moments.squared or moments
    gap = squared.mean - moments.mean
    return np.asarray(squared.second + squared.total * gap[..., None] * gap[..., None, :])


def residual_variance(
    moments: Moments, above: Floats, below: Floats, second: Floats | None = None
) -> Numbers:
    """Of the ratio of two sums of the variables, for each one that the denominator counts."""
    denominator = np.vecdot(moments.mean, below)
    factors = above - (np.vecdot(moments.mean, above) / denominator)[..., None] * below
    spread = np.vecdot(factors, np.matvec(moments.second if second is None else second, factors))
    return np.maximum(spread, 0) / (moments.total * denominator)


def ratio_effect(moments: Moments, above: Floats, below: Floats, z: float) -> Numbers:
    """Of units."""
    denominator = np.vecdot(moments.mean, below)
    if moments.group_sums is None:
        return np.ones_like(denominator)
    sums, sizes = np.vecmat(above, moments.group_sums), np.vecmat(below, moments.group_sums)
    variance = residual_variance(moments, above, below)
    squares = residual_variance(moments, above, below, squared_second(moments))
    weight = np.where(variance * squares > 0, squares / variance, moments.typical_weight)
    return design_effect(sums, sizes, variance, denominator * moments.total, weight, z)
