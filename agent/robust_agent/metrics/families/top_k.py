"""Whether the true class is among those with the highest scores."""

import numpy as np

from robust_agent.core.arrays import Floats, Rows
from robust_agent.metrics.means import mean_metric
from robust_agent.tasks import Task
from robust_agent.tasks.multiclass import Multiclass


def _k(task: Task) -> int:
    return (task.k or 0) if isinstance(task, Multiclass) else 0


@mean_metric(
    "top_k_accuracy",
    "5.2.3",
    "higher",
    "Share of rows whose true class is among the `k` with the highest scores.",
    applies=lambda task: _k(task) > 0,
    left_out="without a score for each class",
    setting=_k,
)
def top_k_accuracy(task: Task, rows: Rows) -> Floats:
    """Of equal scores, the later class comes first, as in scikit-learn."""
    if rows.scores is None:
        return np.full(len(rows), np.nan)
    scores, place = rows.scores, rows.outcome.astype(np.int64)[:, None]
    true = np.take_along_axis(scores, place.clip(max=task.columns - 1), axis=1)
    ahead = (scores > true) | ((scores == true) & (np.arange(task.columns) > place))
    among = (ahead.sum(axis=1) < _k(task)) & (place[:, 0] < task.columns)
    return np.where(np.isnan(scores).any(axis=1), np.nan, among)
