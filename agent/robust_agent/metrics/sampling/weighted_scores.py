"""The metrics of scores from a weighted sample."""

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import MIN_EVENTS, Bounded, positive_mean
from robust_agent.metrics.accumulators.score_table import ScoreTable
from robust_agent.metrics.accumulators.tally import Tally
from robust_agent.metrics.accumulators.totals import class_flags
from robust_agent.metrics.auc import Ranking, area_interval
from robust_agent.metrics.classification import only_column
from robust_agent.metrics.losses import (
    LOSSES,
    calibration_bins,
    class_losses,
    of_top_score,
    probabilities,
    row_losses,
)
from robust_agent.metrics.sampling.weighted import Weighted
from robust_agent.metrics.sampling.weighted_counts import averaged, cell_flags
from robust_agent.metrics.score_metrics import calibration_error
from robust_agent.tasks import Task


class Scored:
    """Every row must have scores."""

    def __init__(self, task: Task, rows: Rows, sample: Weighted, z: float) -> None:
        assert rows.scores is not None
        self.task, self.sample, self.z = task, sample, z
        self.scores = probabilities(task, rows.scores.reshape(len(rows), task.columns))
        self.predicted, self.positive = class_flags(task, rows.predicted), class_flags(task, rows.outcome)
        self.losses = class_losses(self.scores, self.positive)

    def of_class(self, column: int) -> dict[str, Bounded]:
        return self._pooled(slice(column, column + 1))

    def metrics(self) -> dict[str, Estimate]:
        if self.task.kind == "binary":
            return only_column(self.of_class(0))
        each = [self.of_class(column) for column in range(len(self.positive))]
        by_class = {name: np.stack([one[name] for one in each], 1) for name in each[0]}
        shared = dict.fromkeys(by_class, 2.0 if self.task.kind == "multiclass" else float(len(each)))
        estimates = averaged(by_class, shared, cell_flags(self.predicted, self.positive).sum(-1), self.z)
        micro = only_column(self._pooled(slice(None)))
        estimates |= {f"{name}_micro": estimate for name, estimate in micro.items()}
        estimates |= {f"{name}_macro": micro[name] for name in LOSSES}
        return estimates | (only_column(self._whole()) if self.task.kind == "multiclass" else {})

    def _pooled(self, columns: slice) -> dict[str, Bounded]:
        yes, no, positive = self.scores.yes[columns], self.scores.no[columns], self.positive[columns]
        metrics = dict(zip(LOSSES, map(self._mean, self.losses[columns].mean(0)), strict=False))
        metrics |= self._ranking(np.log(yes) - np.log(no), positive)
        metrics["calibration_error"] = self._calibration(yes, positive)
        return _withheld(metrics, min(positive.sum(), (~positive).sum(), positive.shape[1]))

    def _whole(self) -> dict[str, Bounded]:
        losses = row_losses(self.task, self.scores, self.positive, self.losses.mean(0))[-len(LOSSES) :]
        metrics = dict(zip(LOSSES, map(self._mean, losses), strict=True))
        metrics["calibration_error"] = self._calibration(*of_top_score(self.scores.yes, self.positive))
        return _withheld(metrics, self.positive.shape[1] - self.positive.sum(1).max())

    def _mean(self, losses: Floats) -> Bounded:
        weights = self.sample.weights
        mean = np.average(losses, weights=weights)
        variance = np.average((losses - mean) ** 2, weights=weights)
        rows = weights.sum() / self.sample.effective_weight(losses)
        return positive_mean(mean, variance, losses.max(), rows, self.z)

    def _ranking(self, log_odds: Floats, positive: Flags) -> dict[str, Bounded]:
        ranks = np.unique(log_odds, return_inverse=True)[1].reshape(positive.shape)
        keys, places = np.unique((ranks << 2 | positive).ravel(), return_inverse=True)
        counts = np.bincount(places, np.tile(self.sample.weights, len(positive)))
        ranking = Ranking(ScoreTable(1, 0, Tally(keys, counts)))
        auc, positives, negatives = ranking.roc_auc(), ranking.positives, ranking.negatives
        of_positive = (
            1 - (ranking.negative_above + ranking.negative / 2) / negatives - auc.value
        ) / positives
        of_negative = ((ranking.positive_above + ranking.positive / 2) / positives - auc.value) / negatives
        influence = np.nan_to_num(np.where(positive, of_positive[ranks], of_negative[ranks]))
        effect = self.sample.effective_weight(influence.sum(0))
        return {
            "roc_auc": area_interval(auc, np.minimum(positives, negatives), effect, self.z)[:, 0],
            "average_precision": area_interval(ranking.average_precision(), positives, effect, self.z)[:, 0],
        }

    def _calibration(self, chance: Floats, positive: Flags) -> Bounded:
        # Turned on their side, the rows get bins of their own, which can then be weighted.
        by_row = calibration_bins(chance.T, positive.T)
        return calibration_error(self.sample.weights @ by_row / self.sample.typical_weight, 1, self.z)


def _withheld(metrics: dict[str, Bounded], events: int) -> dict[str, Bounded]:
    if events >= MIN_EVENTS:
        return metrics
    return {name: bounded * [1, np.nan, np.nan] for name, bounded in metrics.items()}
