"""How much worse any one metric is on other answers to the same rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robust_agent.arrays import Floats, Ints, Rows
from robust_agent.stats.catalogue import JUDGED_AS_OBSERVED, Metric, metrics_for, per_class_metrics
from robust_agent.stats.intervals import ALPHA, MIN_EVENTS, difference, scatter, t_score, z_score
from robust_agent.stats.measure import measure, per_class
from robust_agent.stats.results import Estimate, finite_estimate
from robust_agent.stats.summary import Summary, summarise
from robust_agent.task import Task

_PARTS = 20
_FEWEST_PARTS = 5
_TOO_FEW = "too few labels or units for an interval"


@dataclass(frozen=True)
class Gauge:
    """One metric, of the whole task or of one class."""

    task: Task
    name: str
    of_class: str | None = None

    @property
    def metric(self) -> Metric:
        return (metrics_for if self.of_class is None else per_class_metrics)(self.task.kind)[self.name]

    def read(self, summary: Summary, reference: Summary) -> Estimate:
        if self.of_class is None:
            return measure(self.task, summary, names=[self.name], reference=reference)[self.name]
        return per_class(self.task, summary, classes=[self.of_class])[self.of_class][self.name]


class Badness:
    """A metric on some rows, turned so that higher is worse. The reference gives the output's range."""

    def __init__(self, gauge: Gauge, rows: Rows, reference: Summary) -> None:
        self.gauge, self._reference = gauge, reference
        self._rows = rows if gauge.metric.source == "scores" else replace(rows, scores=None)
        found, direction = self._read(self._rows), gauge.metric.direction
        self._turned = direction == "higher" or (direction == "zero" and (found.value or 0) < 0)
        self.estimate = _negated(found) if self._turned else found

    @cached_property
    def without_each_part(self) -> Floats:
        part = _parts(self._rows)
        values = np.array([self._read(self._rows[part != number]).value for number in np.unique(part)], float)
        return -values if self._turned else values

    @property
    def labelled(self) -> int:
        return int(self._rows.labelled.sum())

    def _read(self, rows: Rows) -> Estimate:
        return self.gauge.read(summarise(self.gauge.task, rows), self._reference)


def unpaired_drop(before: Badness, after: Badness) -> Estimate:
    return difference(after.estimate, before.estimate)


@np.errstate(all="ignore")
def paired_drop(before: Badness, after: Badness) -> Estimate:
    """The rows are the same, in the same order. A jackknife of the difference sees the pairing."""
    drop = unpaired_drop(before, after)
    if drop.value is None or drop.low is None or before.gauge.name in JUDGED_AS_OBSERVED:
        return drop
    differences = after.without_each_part - before.without_each_part
    if before.labelled < MIN_EVENTS or len(differences) < _FEWEST_PARTS or np.isnan(differences).any():
        return drop
    freedom = len(differences) - 1
    seen = t_score(z_score(ALPHA), freedom) * differences.std() * math.sqrt(freedom)
    reach = math.hypot(seen, max(_unseen(before), _unseen(after)))
    return finite_estimate(drop.value, drop.value - reach, drop.value + reach, _TOO_FEW, _TOO_FEW)


def _unseen(side: Badness) -> float:
    """What the few changed rows that a sample can miss might add: answers that never differed are not proven
    equal. For a share of n rows, its interval's lopsidedness and squared width add up to about 4/n."""
    value, low, high = side.estimate.value, side.estimate.low, side.estimate.high
    assert value is not None and low is not None and high is not None
    width = high - low if side.gauge.metric.source in ("classes", "traffic") else 0
    return abs(high + low - 2 * value) + width * min(width, 1)


def _parts(rows: Rows) -> Ints:
    """A unit's rows stay together."""
    part = scatter().permutation(len(rows))
    if rows.unit is not None:
        known = rows.unit >= 0
        part[known] = np.unique(rows.unit[known], return_inverse=True)[1]
    return part % _PARTS


def _negated(estimate: Estimate) -> Estimate:
    value, low, high = (None if x is None else -x for x in (estimate.value, estimate.high, estimate.low))
    return Estimate(value, low, high, estimate.reason)
