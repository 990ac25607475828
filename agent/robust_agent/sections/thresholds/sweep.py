"""A window's stored rows, answered again at other thresholds and measured as any window is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import msgspec
import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.errors import UserError
from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.core.times import DAY, to_datetime
from robust_agent.metrics.catalogue import Metric, described, metrics_for
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.judge import Requirement, judge_on
from robust_agent.metrics.labels.strata import Strata
from robust_agent.metrics.summary import Summary, folded, merge, summarise, totals_of
from robust_agent.records.observe import to_rows
from robust_agent.records.own_columns import own_inputs
from robust_agent.sections.performance import Measured, counts
from robust_agent.sections.report import Counts
from robust_agent.sections.stored import Assessor
from robust_agent.tasks import Task
from robust_agent.values.precision import reaches

MOST = 100
_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_ALIKE = 1.15
"""Two thresholds whose odds of flagging a row differ by less say the same."""
_MOST_STRATA = 8


class Outcome(msgspec.Struct, kw_only=True):
    threshold: float | None
    """None for the answers that were served."""
    flagged: float
    """Rows predicted positive, or labels given, by their weights."""
    flagged_a_day: float | None
    metrics: dict[str, Estimate]
    goals: dict[str, Verdict]


class Sweep(msgspec.Struct, kw_only=True):
    model: str
    since: datetime
    until: datetime
    counts: Counts
    served: Outcome
    thresholds: list[Outcome]
    notes: list[str]


def sweep(stored: Assessor, since: int, until: int, at: Sequence[float] = ()) -> Sweep:
    context, model, task = stored.context, stored.context.model, stored.layout.task
    _check(context.name, model, at)
    since, until = stored.mature_bounds(since, until)
    notes = []
    if since < (kept := context.progress.frozen_until) and stored.measured(since, kept).total.predictions:
        since, notes = min(kept, until), ["Retention has expired the window's earlier rows."]
    measured = stored.measured(since, until)
    if not measured.total.predictions:
        raise UserError(f"{context.name} has no stored prediction in this window that is old enough to judge")
    usual = _telling(task, measured.total, model.threshold)
    thresholds, whole = sorted(set(at)) or usual, measured.evidence()
    first = (measured.digest.first or 0) // measured.period * measured.period
    # Only uneven labels need the periods, which show where they are lacking.
    periods = 1 if whole.labels.fair else _MOST_STRATA
    period = (((measured.digest.last or 0) - first) // (periods * measured.period) + 1) * measured.period
    found: dict[float, dict[int, Summary]] = defaultdict(dict)
    flagged, unscored = np.zeros(len(thresholds) + 1), 0
    for frame in context.rows(since, until, sorted({*own_inputs(model)})):
        frame = frame.filter(~pl.col("shadow"))
        starts = first + (frame["timestamp"].to_numpy() - first) // period * period
        answers = _Answers(frame, model)
        unscored += answers.unscored
        flagged[-1] += _flagged(task, answers.served)
        for place, threshold in enumerate(thresholds):
            rows, parts = answers.at(threshold), found[threshold]
            flagged[place] += _flagged(task, rows)
            for start in np.unique(starts).tolist():
                part = summarise(task, rows if periods == 1 else rows[np.flatnonzero(starts == start)])
                parts[start] = merge(task, [parts.get(start, Summary()), part])
    if unscored:
        notes.append(f"{unscored:,} rows have no score, and keep the answer that they were given.")
    if bias := whole.labels.bias:
        notes.append(f"The labels look selective: {bias}")
    judged = _Judged(model, measured, len(thresholds), _days(measured))
    return Sweep(
        model=context.name,
        since=to_datetime(since),
        until=to_datetime(until),
        counts=counts(measured.total),
        served=judged.outcome(None, whole, flagged[-1]),
        thresholds=[
            judged.outcome(threshold, _beside(whole, found[threshold], period), count)
            for threshold, count in zip(thresholds, flagged.tolist(), strict=False)
        ],
        notes=notes,
    )


def _check(name: str, model: Model, at: Sequence[float]) -> None:
    if "threshold" not in model.as_task().settings:
        raise UserError(f"{name} is a {model.task} model; only binary and multilabel ones have a threshold")
    if len(at) > MOST:
        raise UserError(f"at most {MOST} thresholds can be tried at once")
    for threshold in at:
        if not math.isfinite(threshold) or not (model.scores == "logits" or 0 <= threshold <= 1):
            kind = "a finite number" if model.scores == "logits" else "a probability, from 0 to 1"
            raise UserError(f"a threshold of {name} is {kind}; {threshold:g} is not")


def _telling(task: Task, summary: Summary, configured: float | None) -> list[float]:
    """Round thresholds that differ in how much they flag, wherever the scores lie."""
    if (table := totals_of(task, summary).served_scores) is None:
        raise UserError("no scores were logged in this window, so no other threshold can be tried")
    order = np.argsort(-table.log_odds)
    odds, shares = table.log_odds[order], table.entries.counts[order].cumsum() / table.entries.counts.sum()
    scores: Floats = odds if task.logits else 1 / (1 + np.exp(-odds))
    rates = [
        rate
        for rate in _RATES
        if rate <= max(0.2, 4 * np.average(table.predicted, weights=table.entries.counts))
    ]
    by_rate = scores[np.searchsorted(shares, rates).clip(max=len(scores) - 1)].tolist()
    usual = [0.0, -1, 1, -2, 2, -3, 3] if task.logits else [0.5, 0.3, 0.7, 0.1, 0.9, 0.2, 0.8, 0.4, 0.6]
    kept: dict[float, float] = {}
    for threshold in [
        *([] if configured is None else [configured]),
        *usual,
        *(_round(task, it) for it in by_rate),
    ]:
        share = float(
            np.append(0, shares)[np.searchsorted(-scores, -threshold, "right")].clip(1e-9, 1 - 1e-9)
        )
        place = math.log(share / (1 - share))
        is_new = all(abs(place - other) > math.log(_ALIKE) for other in kept.values())
        if threshold == configured or (is_new and 1e-8 < share < 1 - 1e-8):
            kept[threshold] = place
    return sorted(kept) or [float(usual[0])]


def _round(task: Task, score: float) -> float:
    """To two digits, counted from the nearer end."""
    if task.logits or score < 0.9:
        return float(f"{score:.2g}")
    return round(1 - float(f"{1 - score:.2g}"), 15)


class _Answers:
    """Some rows, with the answers that any threshold gives."""

    def __init__(self, frame: pl.DataFrame, model: Model) -> None:
        self._task = task = model.as_task()
        served = to_rows(frame, model)
        logged = np.full((len(served), task.columns), np.nan) if served.scores is None else served.scores
        self._scores = logged.reshape(len(served), task.columns)
        self._scored = served.answered & ~np.isnan(self._scores).any(axis=1)
        self.unscored = int(np.count_nonzero(served.answered & ~self._scored))
        self.served = replace(served, scores=None, latency=None)
        if task.exclusive:
            # The user's own metrics may read the prediction, so each row is worked out for both answers.
            negative_first = sorted(task.classes, key=lambda name: name == model.positive)
            answer = pl.when(pl.Series(self._scored))
            both = [
                frame.with_columns(prediction=answer.then(pl.lit(name)).otherwise("prediction"))
                for name in negative_first
            ]
            self._both = replace(to_rows(pl.concat(both), model), scores=None, latency=None)

    def at(self, threshold: float) -> Rows:
        flags, rows = reaches(self._scores, threshold), self.served
        if self._task.exclusive:
            return self._both[np.arange(len(rows)) + len(rows) * flags[:, 0]]
        return replace(rows, predicted=np.where(self._scored[:, None], flags, rows.predicted))


def _flagged(task: Task, rows: Rows) -> float:
    flags = rows.predicted == task.positive if task.exclusive else rows.predicted.sum(axis=1)
    return float(np.sum(flags * rows.answered * (1 if rows.weight is None else rows.weight)))


def _days(measured: Measured) -> float | None:
    """Of traffic. Two nightly runs are a day apart, yet two days' work."""
    span = ((measured.digest.last or 0) - (measured.digest.first or 0)) / DAY
    cadence = (measured.layout.model.cadence or 0) / DAY
    return span + cadence if span + cadence >= 0.9 else None


def _beside(whole: Evidence, periods: dict[int, Summary], period: int) -> Evidence:
    """Other answers to the same rows share their good and bad days, and their gaps in the labels."""
    task, periods = whole.task, dict(sorted(periods.items()))
    strata = Strata(
        periods if len(periods) > 1 else {}, period, timezone=whole.strata.timezone, whole=whole.labels
    )
    return replace(whole, summary=folded(task, merge(task, list(periods.values()))), strata=strata)


class _Judged:
    def __init__(self, model: Model, measured: Measured, tried: int, days: float | None) -> None:
        self._tried, self._days, task = tried, days, measured.task
        self._names = [name for name, its in metrics_for(task).items() if _follows_answers(task, its)]
        self._goals = {
            goal.name: Requirement(goal.metric, goal.min, goal.max, goal.max_drop, goal.of_class)
            for goal in model.goals
            if not goal.each and _follows_answers(task, described(task, goal.metric, goal.of_class))
        }

    def outcome(self, threshold: float | None, evidence: Evidence, flagged: float) -> Outcome:
        return Outcome(
            threshold=threshold,
            flagged=float(flagged),
            flagged_a_day=self._days and float(flagged) / self._days,
            metrics=evidence.figures(self._names),
            goals={name: judge_on(its, evidence, self._tried).verdict for name, its in self._goals.items()},
        )


def _follows_answers(task: Task, metric: Metric) -> bool:
    if metric.own and metric.own.values:  # An expression is not worked out again for each set of labels.
        return task.exclusive and any(
            column.expression.mentions("prediction") for column in metric.own.columns
        )
    return metric.source == "classes" or metric.plain_name == "positive_rate"
