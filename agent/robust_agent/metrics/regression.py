"""The metrics of a model that predicts a number."""

import numpy as np

from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import MIN_EVENTS, Bounded, around, positive_mean, t_score
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import (
    ABSOLUTE_ERROR,
    ABSOLUTE_OUTCOME,
    ERROR,
    OUTCOME,
    PREDICTION,
)
from robust_agent.metrics.clustering import effective_rows

_TOO_FEW = f"an interval needs {MIN_EVENTS} labels"
_TOO_LARGE = "it is too large to hold"
_OBSERVED = "a largest error has no interval"


class _Regression:
    """Works in each variable's own scale until the end, so that nothing overflows on the way."""

    def __init__(self, moments: Moments, z: float) -> None:
        self.moments, self.z = moments, z
        self.scale, self.mean, self.variance = moments.scale, moments.mean, moments.variance
        self.third, self.fourth = moments.third / moments.total, moments.fourth / moments.total
        self.low, self.high = moments.low / self.scale, moments.high / self.scale
        self.rows = effective_rows(moments, z)
        self.means = positive_mean(self.mean, self.variance, self.high, self.rows, z)

    def _mean_square(self, variable: int, offset: float, rows: float) -> Bounded:
        """Of the variable's deviations from its mean, plus `offset`."""
        mean, variance = self.mean[variable], self.variance[variable]
        spread = 4 * offset * (offset * variance + self.third[variable]) + self.fourth[variable] - variance**2
        largest = max(abs(edge[variable] - mean + offset) for edge in (self.low, self.high))
        return positive_mean(variance + offset**2, spread, largest**2, rows, self.z)

    def _squared_error(self) -> Bounded:
        return self._mean_square(ERROR, self.mean[ERROR], self.rows[ABSOLUTE_ERROR])

    def rmse(self) -> Bounded:
        return np.asarray(np.sqrt(self._squared_error()) * self.scale[ERROR])

    def mae(self) -> Bounded:
        return np.asarray(self.means[:, ABSOLUTE_ERROR] * self.scale[ABSOLUTE_ERROR])

    def wape(self) -> Bounded:
        correlation = np.nan_to_num(self._correlation(ABSOLUTE_ERROR, ABSOLUTE_OUTCOME))
        # Skewed intervals cancel less than their correlation suggests, so count only half of a helpful one.
        correlation = min(correlation, correlation / 2)
        ratio = _ratio(self.means[:, ABSOLUTE_ERROR], self.means[:, ABSOLUTE_OUTCOME], correlation)
        return np.asarray(ratio * (self.scale[ABSOLUTE_ERROR] / self.scale[ABSOLUTE_OUTCOME]))

    def bias(self) -> Bounded:
        """Student's interval, longer on the side of the skew (Johnson 1978)."""
        rows, variance = self.rows[ERROR], self.variance[ERROR]
        reach = t_score(self.z, rows - 1) * np.sqrt(variance / max(rows - 1, 1))
        skew = np.nan_to_num(self.third[ERROR] / variance) * (2 * self.z**2 + 1) / (6 * rows)
        return np.asarray(
            around(self.mean[ERROR], reach + max(-skew, 0), reach + max(skew, 0)) * self.scale[ERROR]
        )

    def r2(self) -> Bounded:
        unexplained = _ratio(self._squared_error(), self._mean_square(OUTCOME, 0, self.rows[OUTCOME]), 0)
        return np.asarray(1 - unexplained[[0, 2, 1]] * (self.scale[ERROR] / self.scale[OUTCOME]) ** 2)

    def pearson(self) -> Bounded:
        """Fisher's z, with the variance raised for tails that are heavier than normal."""
        value = self._correlation(PREDICTION, OUTCOME)
        kurtosis = np.nan_to_num(self.fourth / self.variance**2)
        tails = max(1, (kurtosis[ERROR] + kurtosis[[PREDICTION, OUTCOME]].max() - 2) / 4)
        rows = self.rows.min()
        reach = t_score(self.z, rows / tails**2) * np.sqrt(tails / max(rows - 3, 1))
        return np.array([value, *np.tanh(np.arctanh(value) + np.array([-reach, reach]))])

    def _correlation(self, first: int, second: int) -> float:
        covariance = self.moments.second[first, second] / self.moments.total
        return float(np.clip(covariance / np.sqrt(self.variance[[first, second]]).prod(), -1, 1))


def _ratio(above: Bounded, below: Bounded, correlation: float) -> Bounded:
    """Newcombe's combination, on the log scale."""
    up, down = np.abs(np.log(above[1:] / above[0])), np.abs(np.log(below[:0:-1] / below[0]))
    reach = np.where(np.isinf(up + down), np.inf, np.sqrt(up**2 + down**2 - 2 * correlation * up * down))
    factors = np.exp([0, -reach[0], reach[1]]) if above[0] else np.ones(3)
    return np.asarray(above[0] / below[0] * factors)


def regression_metrics(moments: Moments, output_width: float | None, z: float) -> dict[str, Estimate]:
    model = _Regression(moments, z)
    constant = moments.low == moments.high
    metrics = {
        "rmse": (model.rmse(), _TOO_LARGE),
        "mae": (model.mae(), _TOO_LARGE),
        "wape": (model.wape(), _TOO_LARGE if moments.high[ABSOLUTE_OUTCOME] else "every outcome is 0"),
        "bias": (model.bias(), _TOO_LARGE),
        "pearson": (
            model.pearson(),
            f"the {'outcomes' if constant[OUTCOME] else 'predictions'} are constant",
        ),
        "r2": (model.r2(), "the outcomes are constant" if constant[OUTCOME] else _TOO_LARGE),
    }
    estimates = {}
    for name, ((value, low, high), undefined) in metrics.items():
        if moments.events < MIN_EVENTS:
            estimates[name] = finite_estimate(value, np.nan, np.nan, undefined, _TOO_FEW)
        else:
            estimates[name] = finite_estimate(value, low, high, undefined, "a few rows or units dominate it")
    return estimates | _largest_errors(moments, output_width)


def one_row_dominates(moments: Moments, metric: str) -> bool:
    """Its error is nine tenths of the sum behind the metric."""
    power = 1 if metric in ("mae", "wape", "bias") else 2
    largest = (moments.high[ABSOLUTE_ERROR] / moments.scale[ABSOLUTE_ERROR]) ** power
    whole, under_squares = (
        (its.mean[ABSOLUTE_ERROR] ** power + (power - 1) * its.variance[ABSOLUTE_ERROR]) * its.total
        for its in (moments, moments.squared or moments)
    )
    # If it is, the ratio of the two sums is that row's weight.
    return bool(moments.count >= MIN_EVENTS and whole and largest * (under_squares / whole) > 0.9 * whole)


def _largest_errors(moments: Moments, output_width: float | None) -> dict[str, Estimate]:
    signed = float(max(moments.high[ERROR], moments.low[ERROR], key=abs))
    relative = Estimate(None, reason="it needs `output_range`, or a reference whose outcomes vary")
    if output_width:
        relative = finite_estimate(abs(signed) / output_width, np.nan, np.nan, _TOO_LARGE, _OBSERVED)
    return {
        "max_error": Estimate(abs(signed), reason=_OBSERVED, signed=signed),
        "relative_max_error": relative,
    }
