"""The share of forecasts that are near enough to plan by."""

import numpy as np

from robust_agent.core.arrays import Flags, Rows
from robust_agent.metrics.means import mean_metric
from robust_agent.tasks import Task


@mean_metric(
    "within_tenth",
    "5.2.2",
    "higher",
    "Share of predictions within a tenth of the outcome.",
    applies=lambda task: task.numeric,
)
def within_tenth(task: Task, rows: Rows) -> Flags:
    return np.asarray(task.errors(rows) <= 0.1 * np.abs(rows.outcome))
