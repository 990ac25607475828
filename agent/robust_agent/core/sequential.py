"""Tests that stay valid however often they are looked at."""

import math
from collections.abc import Sequence

_POWER_Z = 0.8416
"""The normal quantile of 80%."""
_SMALLEST_LEVEL = 1e-9
_SPLIT_PRIOR_UNITS = 200
"""Puts most of the prior on splits within a few points of the planned one."""


def multiplier(progress: float, alpha: float) -> float:
    """The asymptotic confidence sequence's half-width in standard errors (Waudby-Smith and others, 2024).

    `progress` is the units so far over the planned units. The sequence is tuned to be tight where it is 1.
    """
    tuned = progress * (-2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha)))
    return math.sqrt(2 * (tuned + 1) / tuned * math.log(math.sqrt(tuned + 1) / alpha))


def level_of_one_look(progress: float, alpha: float) -> float:
    """The `alpha` at which an ordinary interval is as wide as the sequence.

    Very early it stops falling: a million looks at the smallest level add up to a thousandth.
    """
    if not progress:
        return _SMALLEST_LEVEL
    return max(math.erfc(multiplier(progress, alpha) / math.sqrt(2)), _SMALLEST_LEVEL)


def units_to_show(effect: float, variance: float, alpha: float) -> float:
    """The planned units at which the sequence clears `effect` four times in five. `variance` is n × SE²."""
    return variance * ((multiplier(1, alpha) + _POWER_Z) / effect) ** 2


def split_evidence(counts: Sequence[int], shares: Sequence[float]) -> float:
    """The log Bayes factor against the planned shares (Dirichlet-multinomial; Lindon and Malek, 2022).

    Under those shares the factor ever passes 1/p with a chance of at most p.
    """
    evidence = math.lgamma(_SPLIT_PRIOR_UNITS) - math.lgamma(_SPLIT_PRIOR_UNITS + sum(counts))
    for count, share in zip(counts, shares, strict=True):
        prior = _SPLIT_PRIOR_UNITS * share
        evidence += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    return evidence
