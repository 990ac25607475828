"""The mean absolute percentage error."""

import numpy as np

from robust_agent.core.arrays import Floats, Rows
from robust_agent.metrics.means import mean_metric
from robust_agent.tasks import Task

_SMALLEST = np.finfo(np.float64).eps
"""A smaller outcome counts as this, as in scikit-learn."""


@mean_metric(
    "mape",
    "5.2.2",
    "lower",
    "Mean of the absolute error over the absolute outcome, as a ratio.",
    applies=lambda task: task.numeric,
    left_out="whose outcome is 0",
)
def mape(task: Task, rows: Rows) -> Floats:
    return np.where(
        rows.outcome == 0, np.nan, task.errors(rows) / np.maximum(np.abs(rows.outcome), _SMALLEST)
    )
