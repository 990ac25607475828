"""The interval of a difference between two sets of answers to the same rows, for any metric."""

import math

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, scatter, t_score, z_score

_PARTS = 20
_FEWEST_PARTS = 5
_TOO_FEW = "too few labels or units for an interval"


def parts_of(rows: int, unit: Ints | None) -> Ints:
    """Each row's part. A unit's rows stay together."""
    scattered = scatter().permutation(rows)
    return (scattered if unit is None else np.where(unit < 0, scattered, unit)) % _PARTS


def seen_reach(without_each_part: Floats, labelled: int) -> float:
    """The half-width that the difference's spread calls for. NaN if there is too little to tell."""
    if labelled < MIN_EVENTS or len(without_each_part) < _FEWEST_PARTS:
        return math.nan
    freedom = len(without_each_part) - 1
    return float(t_score(z_score(ALPHA), freedom) * without_each_part.std() * math.sqrt(freedom))


def paired_interval(difference: float, seen: float, unseen: float) -> Estimate:
    """`unseen` is what the few differing rows that a sample can miss might add. Without it, answers that
    never differed would seem proven equal."""
    reach = math.hypot(seen, unseen)
    return finite_estimate(difference, difference - reach, difference + reach, _TOO_FEW, _TOO_FEW)


def lopsidedness(estimate: Estimate) -> float:
    assert estimate.value is not None and estimate.low is not None and estimate.high is not None
    return abs(estimate.high + estimate.low - 2 * estimate.value)
