"""ROC, precision-recall, lift and calibration curves."""

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Curve, Curves
from robust_agent.metrics.accumulators.score_table import pooled
from robust_agent.metrics.auc import Ranking
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task

MAX_POINTS = 101


@np.errstate(all="ignore")
def curves(task: Task, summary: Summary) -> Curves | None:
    """Several classes are pooled, but where just one is true, calibration is that of the top score."""
    totals = totals_of(task, summary)
    if totals.scores is None or totals.calibration is None:
        return None
    bins = (totals.calibration[:, -1] if task.exclusive else totals.calibration.sum(1)).weights
    rows, expected, observed = bins[:, bins[0] > 0]
    calibration = _curve(expected / rows, observed / rows)
    ranking = Ranking(pooled(totals.scores) if task.per_class else totals.scores)
    if not (ranking.positives[0] and ranking.negatives[0]):
        return Curves(calibration=calibration)
    found, mistaken = (np.append(0, counts[::-1].cumsum()) for counts in (ranking.positive, ranking.negative))
    recall, fallout, taken = found / found[-1], mistaken / mistaken[-1], found + mistaken
    deciles = np.arange(1, 11) / 10
    return Curves(
        roc=_thinned(fallout, recall, fallout + recall),
        precision_recall=_thinned(recall[1:], found[1:] / taken[1:], (recall + fallout / 4)[1:]),
        lift=_curve(deciles, np.interp(deciles, taken / taken[-1], recall) / deciles),
        calibration=calibration,
        auc_error_bound=float(ranking.auc_error_bound()[0]),
    )


def _thinned(x: Floats, y: Floats, progress: Floats) -> Curve:
    """Keeps points at even steps of `progress`, and both ends."""
    if len(x) <= MAX_POINTS:
        return _curve(x, y)
    kept = np.unique(np.searchsorted(progress, np.linspace(progress[0], progress[-1], MAX_POINTS)))
    return _curve(x[kept], y[kept])


def _curve(x: Floats, y: Floats) -> Curve:
    return Curve(x.round(6).tolist(), y.round(6).tolist())
