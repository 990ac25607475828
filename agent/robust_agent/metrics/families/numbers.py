"""The metrics of a model that predicts a number."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import MIN_EVENTS, Bounded, positive_mean, t_score
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import WANDER, Batch, Totals, accumulator
from robust_agent.metrics.clustering import time_effect
from robust_agent.metrics.means import LARGEST_NUMBER, TOO_LARGE, Means, one_row_dominates
from robust_agent.metrics.metric import Direction, Measuring, Metric, register
from robust_agent.metrics.ratios import Ratio, Term, ratio_of
from robust_agent.tasks import Task

PREDICTION, OUTCOME, ERROR, ABSOLUTE_ERROR, ABSOLUTE_OUTCOME = range(5)
_MOST_OFFSET = 1e4
"""Of the outcomes' mean, in their standard deviations."""
_SQUARABLE = 1e150
_WORST_DAYS = 3
"""The level of r2 rests on its worst days, which the wander of absolute errors understates by this factor."""
_OBSERVED = "a largest error has no interval"

_METRICS: list[tuple[str, str, Direction, str]] = [
    ("rmse", "5.2.2", "lower", "Root of the mean squared error."),
    ("mae", "5.2.2", "lower", "Mean absolute error."),
    ("wape", "5.2.2", "lower", "Sum of absolute errors over the sum of absolute outcomes."),
    ("bias", "5.2.2", "zero", "Mean of prediction minus outcome."),
    ("max_error", "5.2.2", "lower", "Largest absolute error."),
    ("relative_max_error", "5.2.2", "lower", "Largest absolute error over the width of the output's range."),
    ("pearson", "5.2.2", "higher", "Correlation of predictions with outcomes."),
    ("r2", "5.2.2", "higher", "Share of the outcomes' variance that the predictions explain."),
]
_TERMS = {
    "mae": lambda task, rows: (task.errors(rows), np.ones(len(rows))),
    "wape": lambda task, rows: (task.errors(rows), np.abs(rows.outcome)),
}


def number_variables(predicted: Floats, outcome: Floats) -> Floats:
    predicted, outcome = (values.clip(-LARGEST_NUMBER, LARGEST_NUMBER) for values in (predicted, outcome))
    error = predicted - outcome
    return np.array([predicted, outcome, error, np.abs(error), np.abs(outcome)])


class _Regression(Means):
    def _mean_square(self, variable: int, offset: float, like: int) -> Bounded:
        """Of the variable's deviations from its mean, plus `offset`. Design effects are those of `like`."""
        mean, variance = self.mean[variable], self.variance[variable]
        spread = 4 * offset * (offset * variance + self.third[variable]) + self.fourth[variable] - variance**2
        largest = max(abs(edge[variable] - mean + offset) for edge in (self.low, self.high))
        square = variance + offset**2
        # From day to day, a square moves by twice the share by which its root does.
        wander = (self.widening[like] - 1) * self.variance[like]
        spread += (
            4 * wander * square * (np.nan_to_num(square / self.mean[like] ** 2) if like != variable else 1)
        )
        return positive_mean(square, spread, largest**2, self.rows[like], self.z)

    def _squared_error(self) -> Bounded:
        return self._mean_square(ERROR, self.mean[ERROR], ABSOLUTE_ERROR)

    def rmse(self) -> Bounded:
        return np.asarray(np.sqrt(self._squared_error()) * self.scale[ERROR])

    def wape(self, wander: Floats | None) -> Bounded:
        """`wander` is that of its logarithm."""
        ratio = wape_of(self.moments, self.z).bounded(float(np.sum(time_effect(wander, 1, 1, self.z))))
        return np.asarray(ratio * (self.scale[ABSOLUTE_ERROR] / self.scale[ABSOLUTE_OUTCOME]))

    def r2(self, squares: Moments | None) -> Bounded:
        mean, variance = self.mean[OUTCOME], self.variance[OUTCOME]
        # Far from zero, squares have lost the digits that their spread lies in.
        if squares is None or (squares.scale != 1).any() or not mean**2 < _MOST_OFFSET**2 * variance:
            unexplained = _apart(self._squared_error(), self._mean_square(OUTCOME, 0, OUTCOME))
            return np.asarray(1 - unexplained[[0, 2, 1]] * (self.scale[ERROR] / self.scale[OUTCOME]) ** 2)
        farthest = max(self.high[OUTCOME] - mean, mean - self.low[OUTCOME])
        errors = Term(np.array([1.0, 0, 0]), squares.high[0])
        deviations = Term(np.array([0, 1, -2 * mean]), farthest**2, mean**2)
        by_time = (self.widening - 1) * self.variance / self.rows
        wander = 4 * (np.nan_to_num(by_time / self.mean**2)[ABSOLUTE_ERROR] + by_time[OUTCOME] / variance)
        ratio = Ratio(squares, errors, deviations, self.z)
        ratio.value = squares.mean[0] / variance  # exact
        return np.asarray(1 - ratio.bounded(_WORST_DAYS * wander, self.rows[OUTCOME])[[0, 2, 1]])

    def pearson(self) -> Bounded:
        """Fisher's z, with the variance raised for tails that are heavier than normal."""
        value = self._correlation(PREDICTION, OUTCOME)
        kurtosis = np.nan_to_num(self.fourth / self.variance**2)
        tails = max(1, (kurtosis[ERROR] + kurtosis[[PREDICTION, OUTCOME]].max() - 2) / 4)
        rows = self.rows.min()
        widening = self.widening[[ERROR, ABSOLUTE_ERROR]].max()
        reach = t_score(self.z, rows / tails**2) * np.sqrt(tails * widening / max(rows - 3, 1))
        return np.array([value, *np.tanh(np.arctanh(value) + np.array([-reach, reach]))])

    def _correlation(self, first: int, second: int) -> float:
        covariance = self.moments.second[first, second] / self.moments.total
        return float(np.clip(covariance / np.sqrt(self.variance[[first, second]]).prod(), -1, 1))


def wape_of(numbers: Moments, z: float) -> Ratio:
    return ratio_of(numbers, ABSOLUTE_ERROR, ABSOLUTE_OUTCOME, z)


def _apart(above: Bounded, below: Bounded) -> Bounded:
    """A ratio of unrelated means: Newcombe's combination, on the log scale."""
    up, down = np.abs(np.log(above[1:] / above[0])), np.abs(np.log(below[:0:-1] / below[0]))
    reach = np.hypot(up, down)
    factors = np.exp([0, -reach[0], reach[1]]) if above[0] else np.ones(3)
    return np.asarray(above[0] / below[0] * factors)


def _family(measuring: Measuring) -> dict[str, Estimate]:
    task, totals, z, wanted, reference = measuring
    if (moments := totals.numbers) is None:
        return {}
    model = _Regression(moments, z)
    width = _output_width(task, reference()) if "relative_max_error" in wanted else None
    constant = "outcomes" if moments.low[OUTCOME] == moments.high[OUTCOME] else None
    return _largest_errors(moments, width) | {
        "rmse": model.estimate(model.rmse()),
        "mae": model.estimate(model.positive(ABSOLUTE_ERROR)),
        "wape": model.estimate(
            model.wape(totals.states.get(WANDER)),
            TOO_LARGE if moments.high[ABSOLUTE_OUTCOME] else "every outcome is 0",
        ),
        "bias": model.estimate(model.signed(ERROR)),
        "pearson": model.estimate(
            model.pearson(), f"the {constant or 'predictions'} are constant", MIN_EVENTS
        ),
        "r2": model.estimate(
            model.r2(totals.squares), "the outcomes are constant" if constant else TOO_LARGE
        ),
    }


def _largest_errors(moments: Moments, output_width: float | None) -> dict[str, Estimate]:
    signed = float(max(moments.high[ERROR], moments.low[ERROR], key=abs))
    relative = Estimate(None, reason="it needs `output_range`, or a reference whose outcomes vary")
    if output_width:
        relative = finite_estimate(abs(signed) / output_width, np.nan, np.nan, TOO_LARGE, _OBSERVED)
    return {
        "max_error": Estimate(abs(signed), reason=_OBSERVED, signed=signed),
        "relative_max_error": relative,
    }


def _output_width(task: Task, reference: Totals) -> float | None:
    if task.output_range:
        return task.output_range[1] - task.output_range[0]
    numbers = reference.numbers
    return None if numbers is None else float(numbers.high[OUTCOME] - numbers.low[OUTCOME])


def _dominated(name: str, totals: Totals) -> bool:
    return one_row_dominates(totals.numbers, ABSOLUTE_ERROR, 1 if name in ("mae", "wape", "bias") else 2)


for row in _METRICS:
    terms, dominated = _TERMS.get(row[0]), partial(_dominated, row[0])
    metric = Metric(*row, "numbers", lambda task: task.numeric, ("numbers",), _family, terms, dominated)
    register(replace(metric, is_quotient=metric.name == "wape"))


@accumulator("served_numbers", Moments, lambda task: task.numeric)
def _served_numbers(batch: Batch) -> Moments | None:
    """All predictions, labelled or not."""
    predictions = batch.rows.predicted.clip(-LARGEST_NUMBER, LARGEST_NUMBER)
    return batch.moments(predictions[None], batch.served & batch.rows.answered)


@accumulator("numbers", Moments, lambda task: task.numeric)
def _numbers(batch: Batch) -> Moments | None:
    """Of the variables from PREDICTION to ABSOLUTE_OUTCOME."""
    rows = batch.labelled.rows
    return batch.labelled.moments(number_variables(rows.predicted, rows.outcome))


@accumulator("squares", Moments, lambda task: task.numeric)
def _squares(batch: Batch) -> Moments | None:
    """Of the error and of the outcome, and the outcome itself. Without them, r2 only has a wider interval."""
    rows = batch.labelled.rows
    predicted, outcome = (values.clip(-_SQUARABLE, _SQUARABLE) for values in (rows.predicted, rows.outcome))
    return batch.labelled.moments(np.array([(predicted - outcome) ** 2, outcome**2, outcome]))
