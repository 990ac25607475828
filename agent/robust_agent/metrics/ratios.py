"""The ratio of two means that move together, as errors and sales do with the size of a store."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import Bounded, positive_mean
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.clustering import design_effect, squared_second, typical_weight

RATIO = "ratio_"
"""Starts the name of moments that are kept for their first mean over their second. Their `wander` is that
of the ratio's logarithm."""


class Term(NamedTuple):
    """A sum of the variables that is never negative, in their scales."""

    factors: Floats
    largest: float
    constant: float = 0.0


class Ratio:
    """Its variance is that of the residual: each row's share of the upper mean, less that of the lower."""

    def __init__(self, moments: Moments, above: Term, below: Term, z: float) -> None:
        self._z, terms = z, (above, below)
        means = np.array([moments.mean @ term.factors + term.constant for term in terms])
        shares = np.array([term.factors for term in terms]) / means[:, None]
        residual = shares[0] - shares[1]
        self.value = means[0] / means[1]
        self._variance = max(residual @ moments.second @ residual, 0) / moments.total
        # A large row that the sample lacks would be large on both sides, and cancel as the others do.
        cancelling = self._variance * moments.total / np.vecdot(shares @ moments.second, shares)
        self._farthest = np.array([term.largest for term in terms]) / means - 1
        self._unseen = self._farthest * np.sqrt(np.fmin(cancelling, 1))
        squares = residual @ squared_second(moments) @ residual
        self.units, weights = 1.0, 1.0
        """The design effect."""
        if moments.group_sums is not None and moments.group_sizes is not None and self._variance:
            sums, sizes = shares @ moments.group_sums
            sizes = sizes + below.constant / means[1] * moments.group_sizes
            weight = squares / (self._variance * moments.total)
            self.units = float(design_effect(sums, sizes, self._variance, moments.total, weight, z))
        if moments.squared is not None:
            sum_of_squares = self._variance * moments.total
            weights = typical_weight(sum_of_squares, squares, moments.heaviest, self._unseen.max() ** 2)
        self._rows = moments.total / (self.units * weights)

    def bounded(self, wander: float, rows_below: float = np.inf) -> Bounded:
        """`wander` is the variance that time adds to its logarithm.

        Give `rows_below`, what the lower mean is worth in rows, if an unseen one may add to it alone.
        """
        rows, unseen = self._rows, self._unseen.copy()
        if np.isfinite(rows_below):
            unseen[1] = self._farthest[1] * max(rows / rows_below, 1)
        _, low, high = positive_mean(np.ones(2), self._variance + wander * rows, 1 + unseen, rows, self._z)
        factors = [1, min(low[0], 1 / high[1]), high[0]] if self.value else np.ones(3)
        return np.asarray(self.value * np.array(factors))


def ratio_of(moments: Moments, above: int, below: int, z: float) -> Ratio:
    """Of two variables that are never negative, each in its own scale."""
    each, largest = np.eye(len(moments.mean)), moments.high / moments.scale
    return Ratio(moments, Term(each[above], largest[above]), Term(each[below], largest[below]), z)
