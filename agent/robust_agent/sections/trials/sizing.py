"""How many units a trial will probably need, going by the rows logged before it or by the reference."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from robust_agent.core.intervals import ALPHA, MIN_EVENTS, z_score
from robust_agent.core.sequential import units_to_show
from robust_agent.core.times import BEGINNING, DAY
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.summary import totals_of
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.window import read_window
from robust_agent.records.observe import to_rows
from robust_agent.sections.trials.protocol import FixedGoal, Frozen, Guardrail, Primary, needs_outcomes
from robust_agent.store import measurements

_RECENT = 30 * DAY
_RECENT_BLOCKS = 8
_SHADOW_CORRELATION = 0.6
"""That of two models which are right on 85% of rows and agree on 90%."""
_WORTH_FINDING = 0.1
_LARGEST = 10**9
_GUESS = "a guess, as there are no labelled rows from before the start"


class Size(NamedTuple):
    units: int | None
    basis: str
    """What the figure assumes, or why there is none."""


class _Spread(NamedTuple):
    value: float
    variance: float
    """The squared standard error, times the units."""
    source: str


def size_of(history: ModelHistory, protocol: Frozen) -> Size:
    if protocol.primary:
        return _for_primary(history, protocol, protocol.primary)
    return max(
        (_for_goal(history, protocol, goal) for goal in protocol.fixed_goals), key=lambda s: s.units or 0
    )


def _for_primary(history: ModelHistory, protocol: Frozen, primary: Primary) -> Size:
    spread: _Spread | None
    if primary.metric is None:
        spread = _of_measurement(history, primary.name) or _Spread(
            0, 1, "a standard deviation of 1, as a guess"
        )
        gain = _WORTH_FINDING * math.sqrt(spread.variance)
    else:
        spread = _of_metric(history, protocol, Guardrail(metric=primary.metric, of_class=primary.of_class))
        if spread is None:
            return _unknown(primary.name)
        short_of_one = primary.better == "higher" and 0 <= spread.value < 1
        gain = _WORTH_FINDING * (1 - spread.value if short_of_one else abs(spread.value))
    shares = protocol.shares
    arms = sum(1 / share for share in shares) if shares else 2 * (1 - _SHADOW_CORRELATION)
    aim = "two equally good versions" if primary.margin else f"an improvement of {gain:.2g}"
    pairing = "" if shares else f", if their errors correlate at {_SHADOW_CORRELATION}"
    return _size(
        primary.margin or gain,
        spread.variance * arms,
        protocol,
        f"for {aim}{pairing}, going by {spread.source}",
    )


def _for_goal(history: ModelHistory, protocol: Frozen, goal: FixedGoal) -> Size:
    spread = _of_metric(history, protocol, goal)
    if spread is None:
        return _unknown(goal.metric)
    room = min(abs(spread.value - limit) for limit in (goal.min, goal.max) if limit is not None)
    values = len(goal.required_values or history.layout.segment_values.get(goal.each or "", "")) or 1
    room = room if spread.source != _GUESS else 0.05
    basis = f"for {goal.name}, if {goal.metric} lies {room:.2g} from its limit, going by {spread.source}"
    return _size(room, spread.variance * values, protocol, basis)


def _unknown(metric: str) -> Size:
    return Size(None, f"neither recent rows nor a reference show how much {metric} varies")


def _size(effect: float, variance: float, protocol: Frozen, basis: str) -> Size:
    units = units_to_show(effect, variance, protocol.alpha) if effect > 1e-100 else math.inf
    if not units < _LARGEST:
        return Size(None, f"no number would do {basis}")
    return Size(int(float(f"{max(units, 2 * MIN_EVENTS):.2g}")), basis)


def _of_metric(history: ModelHistory, protocol: Frozen, judged: Guardrail) -> _Spread | None:
    task, version = history.layout.task, protocol.versions[0]
    until = min(protocol.since, history.clock)
    summaries = {"the last 30 days": read_window(history, until - _RECENT, until).digest.total(task)}
    if reference := history.layout.reference_for(version):
        summaries["the reference"] = reference.digest.total(task)
    for source, summary in summaries.items():
        estimate = estimate_of(task, summary, judged.metric, judged.of_class, ALPHA)
        rows = summary.labelled if needs_outcomes(task, judged) else summary.predictions
        if (metric := described(task, judged.metric, judged.of_class)).is_measured:
            rows = moments.count if (moments := getattr(totals_of(task, summary), metric.needs[0])) else 0
        if estimate.value is not None and estimate.low is not None and estimate.high is not None:
            error = (estimate.high - estimate.low) / (2 * z_score(ALPHA))
            units = rows if source == "the reference" else rows / _rows_a_unit(history, until)
            return _Spread(estimate.value, error**2 * units, source)
    counted = described(task, judged.metric, judged.of_class).source == "classes"
    return _Spread(0.8, 0.16, _GUESS) if counted else None


def _recent_rows(history: ModelHistory, until: int) -> pl.DataFrame | None:
    listed = history.predictions.overlapping(BEGINNING, until)[-_RECENT_BLOCKS:]
    return history.predictions.read(listed, []).filter(~pl.col("shadow")) if listed else None


def _rows_a_unit(history: ModelHistory, until: int) -> float:
    rows = _recent_rows(history, until)
    if rows is None or rows.is_empty():
        return 1
    return rows.height / rows["unit"].fill_null(rows["id"]).n_unique()


def _of_measurement(history: ModelHistory, name: str) -> _Spread | None:
    rows = _recent_rows(history, history.clock)
    if rows is None:
        return None
    measured = rows.join(measurements.standing(history.session, history.name, name, rows["id"]), on="id")
    values, weight = measured["value"].to_numpy(), to_rows(measured, history.model).weight
    weight = np.ones(len(values)) if weight is None else weight
    if np.count_nonzero(weight) < MIN_EVENTS or not values[weight > 0].var():
        return None
    mean = np.average(values, weights=weight)
    return _Spread(mean, np.var((values - mean) * weight / weight.mean()), "the latest measurements")
