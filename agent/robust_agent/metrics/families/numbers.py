"""The metrics of a model that predicts a number."""

from functools import partial

import numpy as np

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import Batch, Totals, accumulator
from robust_agent.metrics.means import LARGEST_NUMBER, one_row_dominates
from robust_agent.metrics.metric import Direction, Measuring, Metric, register
from robust_agent.metrics.regression import ABSOLUTE_ERROR, OUTCOME, number_variables, regression_metrics
from robust_agent.tasks import Task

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


def _family(measuring: Measuring) -> dict[str, Estimate]:
    task, totals, z, wanted, reference = measuring
    width = _output_width(task, reference()) if "relative_max_error" in wanted else None
    return regression_metrics(totals.numbers, width, z) if totals.numbers else {}


def _output_width(task: Task, reference: Totals) -> float | None:
    if task.output_range:
        return task.output_range[1] - task.output_range[0]
    numbers = reference.numbers
    return None if numbers is None else float(numbers.high[OUTCOME] - numbers.low[OUTCOME])


def _dominated(name: str, totals: Totals) -> bool:
    return one_row_dominates(totals.numbers, ABSOLUTE_ERROR, 1 if name in ("mae", "wape", "bias") else 2)


for row in _METRICS:
    terms, dominated = _TERMS.get(row[0]), partial(_dominated, row[0])
    register(Metric(*row, "numbers", lambda task: task.numeric, ("numbers",), _family, terms, dominated))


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
