"""Metrics estimated for rows without labels, and the estimate's record against the labels that did come."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Estimate, Estimated, TrackRecord
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, Bounded, difference, z_score
from robust_agent.metrics.accumulators.score_table import ScoreTable, coarse_bits, coarsened, without
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.auc import Ranking
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.classification import Classified, macro_averages, only_column, to_estimate
from robust_agent.metrics.clustering import share_of
from robust_agent.metrics.count_metrics import table_metrics
from robust_agent.metrics.counts import SHARES
from robust_agent.metrics.labels.bias import find_bias
from robust_agent.metrics.outside import unscored_errors
from robust_agent.metrics.score_metrics import ranking_metrics
from robust_agent.metrics.summary import Summary, folded, totals_of
from robust_agent.metrics.unlabelled.calibration import Calibration, chances, fit, supporting_rows
from robust_agent.tasks import Task

__all__ = ["Calibration", "calibrate", "estimate"]

MATERIAL_ERROR = 0.02
"""An estimate is not withdrawn for being off by less."""
_RECENT_LABELS = 1000
_CONTRADICTION_ALPHA = 0.002
_ESTIMATED = ("prevalence", "balanced_accuracy", "recall", "specificity", "precision", "f1", "mcc")


class _Check(NamedTuple):
    """Expected and actual cells of the same labelled rows."""

    expected: Counts
    actual: Counts
    support: Floats
    design_effect: float

    @property
    def labels(self) -> int:
        return round(float(self.actual.rows[:, 0].sum()))


@np.errstate(all="ignore")
def calibrate(task: Task, reference: Summary) -> Calibration | None:
    """None unless the reference has scores, and enough labels that are not selective."""
    totals = totals_of(task, reference)
    if totals.scores is None or totals.class_cells is None or find_bias(task, reference):
        return None
    if unscored_errors(totals) > MATERIAL_ERROR:
        return None
    cells = _cells(totals.scores, totals.scores.positive.astype(float))
    if (cells[:2] + cells[2:]).events.min(0).sum() < MIN_EVENTS:
        return None
    return fit(totals.scores, Classified(task, totals, z_score(ALPHA)).error_effect, _accuracy(task, cells))


@np.errstate(all="ignore")
def estimate(
    task: Task, calibration: Calibration, summary: Summary, history: Sequence[Summary]
) -> Estimated | None:
    """None when every scored row has its label. `history` is consecutive periods, oldest first."""
    summary = folded(task, summary)
    totals = totals_of(task, summary)
    if totals.served_scores is None or totals.lacks(task, ["scores"]):
        return None
    waiting = totals.served_scores
    # Where labels are selective, so are the rows without one. Only all the rows together are a fair sample.
    if totals.scores is not None and not find_bias(task, summary):
        waiting = without(waiting, totals.scores)
    rows = round(int(waiting.entries.rows.sum()) / waiting.columns)
    if not rows:
        return None
    own = _checks(task, calibration, [summary])
    checks = _checks(task, calibration, history) or own
    contradictions = [_contradiction(task, check) for check in checks]
    record = _record(task, calibration, checks, contradictions) if checks else None
    if any(unscored_errors(totals_of(task, its)) > MATERIAL_ERROR for its in (summary, *history[-1:])):
        return Estimated(
            {}, rows, "outcomes that are out of scope are errors that no score foretells", record
        )
    if reason := _withdrawal(task, own, checks, contradictions):
        return Estimated({}, rows, reason, record)
    return Estimated(_expected_metrics(task, calibration, waiting, rows), rows, None, record)


def _cells(table: ScoreTable, chance: Floats) -> Counts:
    places, size = table.column + table.columns * ~table.predicted, 2 * table.columns
    sums = np.array(
        [
            [np.bincount(places, by * share, size) for share in (chance, 1 - chance)]
            for by in table.entries.by_key.powers
        ]
    )
    return Counts(sums.reshape(len(sums), 2, 2, -1).swapaxes(1, 2).reshape(len(sums), 4, -1))


def _right_and_wrong(task: Task, cells: Counts) -> Counts:
    summed = cells.sum(1)
    return summed[:2] if task.exclusive and task.per_class else summed[:2] + summed[[3, 2]]


def _accuracy(task: Task, cells: Counts) -> float:
    right, wrong = _right_and_wrong(task, cells).weights
    return float(right / (right + wrong))


def _metrics(
    task: Task, cells: Counts, effect: Floats, z: float, ranked: dict[str, Bounded] | None = None
) -> dict[str, Estimate]:
    """`effect` is by column."""
    table = table_metrics(cells, np.tile(effect, (len(SHARES), 1)), z)
    by_class = {name: table[name] for name in _ESTIMATED} | (ranked or {})
    labels_a_row = 1 if task.exclusive else len(effect)
    accuracy = share_of(_right_and_wrong(task, cells), effect.mean() * labels_a_row, z)
    if task.exclusive:
        whole = {"accuracy": to_estimate("accuracy", accuracy)}
    else:
        whole = {"hamming_loss": to_estimate("hamming_loss", 1 - accuracy[[0, 2, 1]])}
    if not task.per_class:
        return whole | only_column(by_class)
    every = np.ones(len(effect), bool)
    shared = dict.fromkeys(by_class, 2.0 if task.exclusive else float(len(effect)))
    return whole | macro_averages(by_class, shared, ~every, ~every, z)


def _expected_metrics(
    task: Task, calibration: Calibration, waiting: ScoreTable, rows: int
) -> dict[str, Estimate]:
    """The intervals allow for chance in these rows and in the reference, but not for a changed concept."""
    chance, z = chances(calibration, waiting), z_score(ALPHA)
    cells = _cells(waiting, chance)
    effect = 1 + cells.sum().effective / supporting_rows(calibration, waiting)
    ranked = ranking_metrics(Ranking(waiting, chance), (effect, effect), z) if rows >= MIN_EVENTS else {}
    metrics = _metrics(task, cells, effect, z, ranked)
    return {name: metrics[name] for name in metrics_for(task.kind) if name in metrics}


def _checks(task: Task, calibration: Calibration, periods: Sequence[Summary]) -> list[_Check]:
    """Selective labels would contradict a sound estimate, so they are left out."""
    checks = []
    for period in periods:
        period = folded(task, period)
        totals = totals_of(task, period)
        if totals.scores is None or totals.class_cells is None or find_bias(task, period):
            continue
        table = coarsened(totals.scores, coarse_bits(totals.scores.columns))
        expected, actual = (
            _cells(table, chances(calibration, table)),
            _cells(table, table.positive.astype(float)),
        )
        effect = Classified(task, totals, z_score(ALPHA)).error_effect
        checks.append(_Check(expected, actual, supporting_rows(calibration, table), effect))
    return checks


def _pool(checks: Sequence[_Check]) -> _Check:
    expected, actual, support, effect = zip(*checks, strict=True)
    labels = [check.labels for check in checks]
    return _Check(
        Counts.merge(expected),
        Counts.merge(actual),
        np.average(support, 0, labels),
        float(np.average(effect, 0, labels)),
    )


def _contradiction(task: Task, check: _Check) -> str | None:
    """Accuracy alone is not enough: lost recall and gained specificity cancel in it."""
    z = z_score(_CONTRADICTION_ALPHA)
    expected = _metrics(task, check.expected, check.actual.sum().effective / check.support, z)
    actual = _metrics(task, check.actual, np.full(len(check.support), check.design_effect), z)
    for name in expected:
        gap = difference(actual[name], expected[name])
        checked = name.startswith(("accuracy", "hamming_loss", "recall", "precision"))
        if not checked or gap.value is None or gap.low is None or gap.high is None:
            continue
        if abs(gap.value) > MATERIAL_ERROR and not gap.low <= 0 <= gap.high:
            return f"it put {name} at {expected[name].value:.3f}, and they gave {actual[name].value:.3f}"
    return None


def _withdrawal(
    task: Task, own: list[_Check], checks: list[_Check], contradictions: list[str | None]
) -> str | None:
    if not checks:
        return None
    newest_first = np.cumsum([check.labels for check in reversed(checks)])
    recent = checks[-1 - int(np.searchsorted(newest_first[:-1], _RECENT_LABELS)) :]
    for which, some in (("this window's", own), ("the latest", recent), ("the last", checks)):
        if some and (how := _contradiction(task, pool := _pool(some))):
            return f"{which} {pool.labels:,} labels contradict the estimate: {how}"
    found = [how for how in contradictions if how]
    if len(found) >= max(2, len(checks) / 4):
        return f"labels contradict the estimate in {len(found)} of {len(checks)} periods: last, {found[-1]}"
    return None


def _record(
    task: Task, calibration: Calibration, checks: list[_Check], contradictions: list[str | None]
) -> TrackRecord:
    expected, actual = np.array([[_accuracy(task, c.expected), _accuracy(task, c.actual)] for c in checks]).T
    labels = [check.labels for check in checks]
    return TrackRecord(
        metric="accuracy" if task.exclusive else "hamming_loss",
        periods=len(checks),
        labels=sum(labels),
        contradicted=sum(how is not None for how in contradictions),
        mean_error=float(np.average(np.abs(actual - expected), weights=labels)),
        mean_error_assuming_no_change=float(
            np.average(np.abs(actual - calibration.accuracy), weights=labels)
        ),
    )
