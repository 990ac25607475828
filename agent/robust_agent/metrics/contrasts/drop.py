"""How much worse any one metric is on other answers to the same rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robust_agent.core.arrays import Floats, Ints, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import difference
from robust_agent.core.jackknife import lopsidedness, paired_interval, parts_of, seen_reach
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, Metric, described
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.summary import Summary, summarise
from robust_agent.tasks import Task


@dataclass(frozen=True)
class Gauge:
    """One metric, of the whole task or of one class."""

    task: Task
    name: str
    of_class: str | None = None

    @property
    def metric(self) -> Metric:
        return described(self.task, self.name, self.of_class)

    def read(self, summary: Summary, reference: Summary) -> Estimate:
        return estimate_of(self.task, summary, self.name, self.of_class, reference=reference)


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
        part = parts_of(len(self._rows), _numbered(self._rows.unit))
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
    seen = seen_reach(after.without_each_part - before.without_each_part, before.labelled)
    if math.isnan(seen):
        return drop
    return paired_interval(drop.value, seen, max(_unseen(before), _unseen(after)))


def _unseen(side: Badness) -> float:
    """For a share of n rows, its interval's lopsidedness and squared width add up to about 4/n."""
    low, high = side.estimate.low, side.estimate.high
    assert low is not None and high is not None
    width = high - low if side.gauge.metric.source in ("classes", "traffic") else 0
    return lopsidedness(side.estimate) + width * min(width, 1)


def _numbered(unit: Ints | None) -> Ints | None:
    """Counted from 0, so that the few units of a small data set fill the parts evenly."""
    if unit is None:
        return None
    numbered = unit.copy()
    numbered[unit >= 0] = np.unique(unit[unit >= 0], return_inverse=True)[1]
    return numbered


def _negated(estimate: Estimate) -> Estimate:
    value, low, high = (None if x is None else -x for x in (estimate.value, estimate.high, estimate.low))
    return Estimate(value, low, high, estimate.reason)
