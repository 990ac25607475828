"""For a task whose answers are neither classes nor numbers, but are right or wrong."""

from robust_agent.core.arrays import Flags, Rows
from robust_agent.metrics.means import mean_metric
from robust_agent.metrics.metric import classifies
from robust_agent.tasks import Task


@mean_metric(
    "accuracy",
    "5.2.3",
    "higher",
    "Share of predictions that are right.",
    applies=lambda task: task.row_metric == "accuracy" and not classifies(task),
)
def accuracy(task: Task, rows: Rows) -> Flags:
    return ~task.differ(rows.predicted, rows.outcome)
