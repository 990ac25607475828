"""From two sets of rows to an explanation, wherever they are stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import polars as pl
from msgspec import structs

from robust_agent.causes.bench import Bench
from robust_agent.causes.movement import movers, what_moved
from robust_agent.causes.outputs import outputs_for
from robust_agent.causes.split import Metric, Part, is_left, of_rule, plain_faults, split
from robust_agent.causes.stand_in import stand_in
from robust_agent.causes.table import Table
from robust_agent.causes.threshold import redecided
from robust_agent.config.schema import Model
from robust_agent.core.arrays import Observations, Rows
from robust_agent.core.errors import UserError
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import ALPHA
from robust_agent.core.times import to_datetime
from robust_agent.digests.layout import Layout, Monitored
from robust_agent.drift.wording import numbers, percent, quoted, where
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.measure import change_between, estimate_of
from robust_agent.metrics.summary import summarise
from robust_agent.records.meanings import as_reference_tells
from robust_agent.records.observe import to_rows
from robust_agent.sections.explaining.report import Explanation
from robust_agent.sections.explaining.sentences import Telling
from robust_agent.values.columns import by_time

FEWEST_ROWS = 30
_LEAST_FIT, _LEAST_FIT_UNSCORED = 0.7, 0.55
"""Without scores, one answer in ten that the surrogate gets wrong already takes its fit down to 0.7."""
ROWS_WANTED = 20_000
_CELLS_WANTED = 2_000_000
_SUBJECTS = {"mean_prediction": "the mean prediction", "prediction_spread": "the predictions' spread"}
_WITHIN_CHANCE = "that is within what chance and ordinary days do"
_NOT_SHARES = ("loss", "ratio", "lift", "entropy", "brier")


@dataclass(frozen=True)
class Case:
    layout: Layout
    monitored: Monitored
    now: Evidence
    before: Evidence | None
    read: Callable[[bool], tuple[pl.DataFrame, pl.DataFrame]]
    """Samples of the served rows of then and of now; for their labels, or not."""
    period: tuple[int, int] | None
    """None if the rows of now have no timestamps of their own."""
    against: Literal["reference", "time before"] = "reference"
    segment: dict[str, str] | None = None
    onset: int | None = None

    @property
    def is_labelled(self) -> bool:
        return (
            self.before is not None
            and min(self.now.summary.labelled, self.before.summary.labelled) >= FEWEST_ROWS
        )

    def finding(self, metric: str, change: Estimate, description: str) -> Explanation:
        description += where(self.segment)
        since, until = map(to_datetime, self.period) if self.period else (None, None)
        return Explanation(
            since=since,
            until=until,
            metric=metric,
            change=change,
            description=description,
            against=self.against,
            segment=self.segment,
        )


def checked_metric(model: Model, metric: str | None) -> None:
    known = metrics_for(model.as_task())
    if metric is not None and metric not in known:
        usable = ", ".join(name for name, its in known.items() if its.source != "traffic" and not its.own)
        raise UserError(f"{metric!r} is not a metric of a {model.task} model; use one of {usable}")
    if metric is not None and known[metric].own:
        instead = model.as_task().watched[0] if known[metric].is_own_mean else known[metric].plain_name
        raise UserError(f"{metric} is the model's own metric, and those cannot be explained; try {instead}")
    if metric is not None and known[metric].source == "traffic":
        raise UserError(
            f"{metric} does not depend on outcomes, and cannot be explained; try {model.as_task().watched[0]}"
        )


def rows_wanted(layout: Layout) -> int:
    inputs = layout.monitored
    width = layout.task.columns + len(inputs.features.names) + sum(inputs.widths.values()) // 4
    return min(ROWS_WANTED, max(_CELLS_WANTED // width, 2000))


@np.errstate(all="ignore")
def by_labels(case: Case, metric: str | None) -> Explanation:
    """Of the first metric that surely got worse, unless one is named."""
    assert case.before
    changes = [_Change(case.now, case.before, name, alpha) for name, alpha in _metrics(case, metric)]
    change = next((its for its in changes if its.is_worse), changes[0])
    found = case.finding(change.metric, change.estimate, change.words(change.is_real))
    if not (change.is_worse or change.may_be_worse):
        return _without_cause(found, change.reason)
    size = change.estimate.value or 0
    # Ordinary days bring harder cases and other outcomes, but they break no input.
    find = partial(split, noise=change.noise) if change.is_worse else plain_faults
    parts, table, caveat = _parts(
        case,
        _table(case, labelled=True).labelled(),
        found,
        change.of_rows,
        change.noise,
        lambda bench, left: find(bench, change.of_rows, left),
    )
    if not change.is_worse and sum(its.effect for its in parts) / size <= 0.5:
        return _without_cause(found, change.reason)
    if not parts:
        return _without_cause(found, caveat or change.reason)
    found = structs.replace(case.finding(change.metric, change.estimate, change.words(True)), fit=found.fit)
    telling = Telling(table, size, change.in_points, True, case.layout.model.timezone, case.onset)
    found.causes = [telling.cause(part) for part in parts]
    return _with_causes(found, caveat)


@np.errstate(all="ignore")
def by_predictions(case: Case) -> Explanation:
    task, table = case.layout.task, _table(case, labelled=False)
    if min(len(table.then), len(table.now)) < FEWEST_ROWS or not outputs_for(task, table.then.rows):
        reason = _too_few(table) or "only classes and numbers can be explained"
        found = case.finding(task.watched[0], Estimate(None, reason=reason), "Nothing can be explained")
        return _without_cause(structs.replace(found, basis="predictions"), reason)
    quantity, change = what_moved(task, table)
    subject = _SUBJECTS.get(quantity.name) or f"the share predicted {quoted(quantity.of_class or '')}"
    words = _went(subject, quantity.mean(table.then), quantity.mean(table.now), _is_real(change))
    found = case.finding(quantity.name, change, f"Without labels: {words}")
    found.basis = "predictions"
    if not _is_real(change):
        return _without_cause(found, _WITHIN_CHANCE)
    mean = partial(quantity.mean, table.now)
    parts, table, caveat = _parts(case, table, found, mean, 0, lambda its, left: movers(its, quantity, left))
    if not parts:
        return _without_cause(found, caveat or "no one input accounts for much of it")
    telling = Telling(
        table, change.value or 0, not task.numeric, False, case.layout.model.timezone, case.onset
    )
    found.causes = [telling.cause(part) for part in parts]
    _with_causes(found, caveat)
    if found.causes[0].kind == "mix" or found.causes[0].fault in ("offset", "creep"):
        found.description += " Labels will tell whether that is real or a fault."
    return found


class _Change:
    def __init__(self, now: Evidence, before: Evidence, metric: str, alpha: float) -> None:
        self._sides, self.metric, self._alpha = (now, before), metric, alpha
        self._described = metrics_for(now.task)[metric]
        self._now, self._was = (its.figures([metric])[metric] for its in self._sides)
        self.estimate = change_between(self._now, self._was)

    @cached_property
    def is_real(self) -> bool:
        if not _is_real(self.estimate):
            # A worst case has no interval, and is judged as it was observed.
            return bool(self.estimate.value) and self.metric.endswith("max_error")
        # Whatever is left over is called the concept, so a fall by chance alone must be rare.
        tests = (self._sides, self._alpha), ([its.alone for its in self._sides], ALPHA / 5)
        return all(
            _is_real(change_between(*(its.estimate(self.metric, None, alpha) for its in sides)))
            for sides, alpha in tests
        )

    @property
    def is_worse(self) -> bool:
        return self._is_adverse and self.is_real

    @property
    def may_be_worse(self) -> bool:
        """Enough to look for a broken input, whose repair is judged row by row, and so far more surely."""
        return self._is_adverse and abs(self.estimate.value or 0) > self.noise / 3 > 0

    @property
    def _is_adverse(self) -> bool:
        now, was = self._now.value or 0, self._was.value or 0
        worse = {"higher": now < was, "lower": now > was, "zero": abs(now) > abs(was), "neither": True}
        return worse[self._described.direction]

    @property
    def noise(self) -> float:
        value, low, high = self.estimate.value or 0, self.estimate.low, self.estimate.high
        return 0 if low is None or high is None else value - low if value > 0 else high - value

    @property
    def in_points(self) -> bool:
        return self._described.source != "numbers" and not any(word in self.metric for word in _NOT_SHARES)

    def words(self, really: bool) -> str:
        if self._now.value is None or self._was.value is None:
            return f"{self.metric} cannot be compared"
        return _went(self.metric, self._was.value, self._now.value, really)

    @property
    def reason(self) -> str:
        if self.is_real:
            return self.estimate.reason or "that is for the better"
        for side, rows in zip(self._sides, ("the window", "the earlier rows"), strict=True):
            if side.labels.bias and (doubt := side.labels.doubt(self.metric, None)):
                return f"the labels cannot speak for all of {rows}: {doubt.removesuffix('.')}"
        return self.estimate.reason or _WITHIN_CHANCE

    def of_rows(self, rows: Rows) -> float:
        task, reference = self._sides[0].task, self._sides[1].summary
        rows = rows if self._described.source == "scores" else replace(rows, scores=None, confidence=None)
        value = estimate_of(task, summarise(task, rows), self.metric, None, reference=reference).value
        return np.nan if value is None else value


def _metrics(case: Case, metric: str | None) -> Iterator[tuple[str, float]]:
    """Each with its alpha. The later ones share a fifth of it, or one would often seem to have fallen."""
    task, known = case.layout.task, metrics_for(case.layout.task)
    goals = (goal.metric for goal in case.layout.model.goals if goal.of_class is None)
    named = [
        name
        for name in (*task.watched, *goals)
        if known[name].source != "traffic" and "max_error" not in name and not known[name].own
    ]
    first, *others = [metric] if metric else dict.fromkeys(named)
    yield first, ALPHA
    yield from ((name, ALPHA / 5 / len(others)) for name in others)


def _is_real(change: Estimate) -> bool:
    return change.low is not None and change.high is not None and (change.low > 0 or change.high < 0)


def _went(subject: str, was: float, now: float, really: bool) -> str:
    verb = "went" if not really else "fell" if now < was else "rose"
    return "{} {} from {} to {}".format(subject, verb, *numbers([was, now]))


def _table(case: Case, *, labelled: bool) -> Table:
    model, (then, now) = case.layout.model, case.read(labelled)
    told = as_reference_tells(model, then) if case.against == "reference" and then.height else model
    now = now.with_columns(dated=case.period is not None)
    return Table.of(_observed(case, then, told), _observed(case, now, model))


def _observed(case: Case, rows: pl.DataFrame, model: Model) -> Observations:
    dated = "dated" not in rows.columns or rows["dated"].all()
    rows = by_time(rows) if dated else rows
    found = case.monitored.observe(rows, model)
    answers = to_rows(rows, structs.replace(model, domain={}))
    return Observations(
        found.timestamps if dated else None, answers, found.inputs, case.layout.segments_of(rows)
    )


def _too_few(table: Table) -> str | None:
    for side, sample in (("in the window", table.now), ("to contrast the window with", table.then)):
        if len(sample) < FEWEST_ROWS:
            return f"{'too few' if len(sample) else 'no'} rows are stored {side}"
    return None


def _parts(
    case: Case,
    table: Table,
    found: Explanation,
    metric: Metric,
    noise: float,
    find: Callable[[Bench, float], list[Part]],
) -> tuple[list[Part], Table, str | None]:
    """Largest first, with the table that they speak of, and what could not be looked at. Notes the fit."""
    task, size = case.layout.task, found.change.value or 0
    if reason := _too_few(table):
        return [], table, reason
    parts: list[Part] = []
    if (rule := redecided(task, table)) and (parts := of_rule(rule, table.now.rows, metric, size)):
        table = rule.table
    if not is_left(parts, size, noise):
        return parts, table, None
    if not table.having("number", "category", "component"):
        return parts, table, "no inputs are logged"
    if (outputs := outputs_for(task, table.then.rows)) is None:
        return parts, table, "a surrogate can only learn classes and numbers"
    table, surrogate, gone = stand_in(table, outputs)
    found.fit = round(surrogate.fit, 3)
    names = " and ".join(table.columns[its].name for its in gone)
    caveat = f"the model still seems to read {names}, which the log now lacks" if gone else None
    if surrogate.fit < (_LEAST_FIT_UNSCORED if surrogate.is_unscored else _LEAST_FIT):
        inputs = "the inputs in `features`" if case.layout.model.features else "the logged inputs"
        return parts, table, caveat or f"{inputs} explain only {percent(found.fit)} of the model's answers"
    parts += find(Bench(table, surrogate), size - sum(its.effect for its in parts))
    return sorted(parts, key=lambda its: -abs(its.effect)), table, caveat


def _without_cause(found: Explanation, reason: str) -> Explanation:
    found.reason, found.description = reason, f"{found.description}. No cause is named: {reason}."
    return found


def _with_causes(found: Explanation, caveat: str | None) -> Explanation:
    found.description += f": {'; '.join(cause.description for cause in found.causes)}."
    found.description += f" There may be another cause: {caveat}." if caveat else ""
    return found
