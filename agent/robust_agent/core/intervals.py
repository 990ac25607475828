"""Confidence intervals, over arrays. NaN stands for "undefined"; callers silence numpy's warnings."""

import math
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Estimate, finite_estimate

Bounded: TypeAlias = Floats
"""The first axis holds the value, its lower bound and its upper bound."""
Numbers: TypeAlias = Any
"""A float, or an array of them."""

ALPHA = 0.05
_PAST_95 = 1.96
MIN_EVENTS = 30
"""Intervals that rest on a normal approximation need this many rows, and as many of the rarer class."""


def scatter() -> "np.random.Generator":
    """For repeatable random splits. A common seed would line up with simulated data made from it."""
    return np.random.default_rng(24029_5320_9417)


def z_score(alpha: float) -> float:
    return -NormalDist().inv_cdf(alpha / 2)


def t_score(z: float, freedom: Numbers) -> Numbers:
    """Student's quantile for the normal one."""
    from scipy.special import ndtr, stdtrit  # not for a command that measures nothing

    return -stdtrit(np.maximum(freedom, 1), ndtr(-z))


def proportion(share: Numbers, trials: Numbers, z: float) -> Bounded:
    """Wilson's interval. Past 95% its tails are too thin, and Clopper and Pearson's takes over."""
    lower = _wilson_lower if z < _PAST_95 else _exact_lower
    below, above = lower(np.array([share, 1 - share]) * trials, trials, z)
    return np.array([share, below, 1 - above])


def _wilson_lower(events: Floats, trials: Numbers, z: float) -> Numbers:
    wilson = (events + z * z / 2 - z * np.sqrt(events * (1 - events / trials) + z * z / 4)) / (trials + z * z)
    if not (events < 9.5).any():
        return wilson
    # With a few events Wilson covers as little as 84%: use a Poisson bound for up to three (Brown, Cai and
    # DasGupta 2001), and the exact one while they are rare.
    poisson = math.erfc(z / math.sqrt(2)) ** (1 / np.abs(events)) * (0.59 + 0.41 * events) / trials
    rare = np.where(events < np.minimum(9.5, trials / 20), _exact_lower(events, trials, z), wilson)
    return np.minimum(wilson, np.where(events < 3.001, poisson, rare)).clip(0)


def _exact_lower(events: Floats, trials: Numbers, z: float) -> Numbers:
    """Clopper and Pearson's."""
    from scipy.special import betaincinv, ndtr

    return np.where(events < 0.999, 0, betaincinv(events, trials - events + 1, ndtr(-z)))


def tail_allowance(reach: Floats, z: float) -> Numbers:
    """Past 95%, adding the squares of lopsided intervals gives too thin a tail: a factor for that sum.

    The first axis of `reach` is below and above, and its last is the parts that are added.
    """
    if z < _PAST_95:
        return 1.0
    return np.nan_to_num(reach.max(0).sum(-1) / reach.min(0).sum(-1), nan=1).clip(1, 3)


def positive_mean(mean: Numbers, variance: Numbers, largest: Numbers, rows: Numbers, z: float) -> Bounded:
    """A gamma interval for a mean of losses (after Fay and Feuer 1997).

    A sample from a heavy tail usually lacks its share of large values, so the upper bound allows for one
    more row, half as far again from the mean as the worst seen.
    """
    t = t_score(z, rows - 1)
    extra = 1.5 * (largest - mean) / (rows + 1)
    low = _gamma_quantile(mean, variance / rows, -t)
    return np.array([mean, low, _gamma_quantile(mean + extra, variance / rows + extra**2, t)])


def _gamma_quantile(mean: Numbers, variance: Numbers, z: Numbers) -> Numbers:
    """Wilson and Hilferty's approximation."""
    spread = np.where(mean > 0, np.sqrt(np.maximum(variance, 0)) / (3 * mean), 0)
    return mean * np.maximum(1 - spread**2 + z * spread, 0) ** 3


def around(value: Numbers, below: Numbers, above: Numbers) -> Bounded:
    return np.array([value, value - below, value + above])


def difference(first: Estimate, second: Estimate, correlation: float = 0.0) -> Estimate:
    """First minus second, with the two intervals combined in Newcombe's way."""
    if first.value is None or second.value is None:
        return Estimate(None, reason=first.reason if first.value is None else second.reason)
    value, too_large = first.value - second.value, "the difference is too large to hold"
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return finite_estimate(value, math.nan, math.nan, too_large, first.reason or second.reason or "")

    def combined(a: float, b: float) -> float:
        return math.hypot(a - correlation * b, math.sqrt(1 - correlation**2) * b)

    below = combined(first.value - first.low, second.high - second.value)
    above = combined(first.high - first.value, second.value - second.low)
    return finite_estimate(value, value - below, value + above, too_large, too_large)
