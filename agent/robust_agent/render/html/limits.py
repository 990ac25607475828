"""Where a goal's limits lie, and an interval placed against them."""

from dataclasses import dataclass
from typing import NamedTuple

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import Metric, metrics_for, per_class_metrics
from robust_agent.metrics.judge import limits_of_drop
from robust_agent.sections.report import Finding, GoalResult, ModelReport

_MARGIN = 0.2
_LABEL_WIDTH = 22
"""In percent of a gauge."""


class Limits(NamedTuple):
    floor: float | None = None
    ceiling: float | None = None

    def stated(self) -> list[float]:
        return [limit for limit in self if limit is not None]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    def place(self, value: float) -> float:
        """In percent from the left, kept on the scale."""
        if self.low == self.high:
            return 50
        return round(100 * min(1, max(0, (value - self.low) / (self.high - self.low))), 2)


@dataclass(frozen=True)
class Gauge:
    """Intervals on one scale, so that the segments of a goal can be read against each other."""

    scale: Scale
    limits: Limits

    def has_room_at(self, value: float) -> bool:
        """For a label that does not run into a limit's."""
        place = self.scale.place
        return all(abs(place(value) - place(limit)) > _LABEL_WIDTH for limit in self.limits.stated())


def scale_around(values: list[float], margin: float) -> Scale:
    low, high = min(values), max(values)
    # Rounding error must not be stretched into a trend.
    room = max(margin * (high - low), abs(high) / 1000) or margin
    return Scale(low - room, high + room)


def gauge(estimates: list[Estimate] | list[Finding], limits: Limits, *also: float) -> Gauge:
    ends = [end for found in estimates for end in (found.low, found.value, found.high) if end is not None]
    return Gauge(scale_around([*ends, *limits.stated(), *also], _MARGIN), limits)


def goal_gauge(model: ModelReport, goal: GoalResult, findings: list[Finding]) -> Gauge | None:
    """None for a drop in bias: its limit applies to the size of the bias, not to the change reported."""
    if goal.max_drop is None:
        return gauge(findings, Limits(goal.min, goal.max))
    direction = metric_of(model, goal).direction
    if direction == "zero":
        return None
    return gauge(findings, Limits(*limits_of_drop(0, goal.max_drop, direction)), 0)


def levels(model: ModelReport, metric: str) -> list[float]:
    """The values of a metric at which a goal on all classes is broken."""
    found = []
    reference = model.reference.get(metric, Estimate(None)).value
    for goal in model.goals:
        if goal.metric == metric and goal.of_class is None:
            found += Limits(goal.min, goal.max).stated()
            # With `each`, every segment has a reference of its own.
            if goal.max_drop is not None and reference is not None and not goal.each:
                direction = metric_of(model, goal).direction
                found += Limits(*limits_of_drop(reference, goal.max_drop, direction)).stated()
    return sorted(set(found))


def metric_of(model: ModelReport, goal: GoalResult) -> Metric:
    known = metrics_for(model.task) if goal.of_class is None else per_class_metrics(model.task)
    return known[goal.metric]
