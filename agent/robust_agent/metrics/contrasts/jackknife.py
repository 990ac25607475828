"""The difference between two sets of answers to the same rows, for any metric."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from robust_agent.core.arrays import Floats, Ints, Rows
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, difference, scatter, t_score, z_score
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, described
from robust_agent.metrics.measure import estimate_of, measure
from robust_agent.metrics.summary import Summary, merge, summarise
from robust_agent.tasks import Task

_PARTS = 20
_FEWEST_PARTS = 5
_TOO_FEW = "too few labels or units for an interval"


class Jackknife:
    """Metrics of some rows, in all and without each part in turn. The reference gives the output's range."""

    def __init__(
        self,
        task: Task,
        rows: Rows,
        names: Sequence[str],
        of_class: str | None = None,
        reference: Summary | None = None,
    ) -> None:
        self._task, self._of_class, self._reference = task, of_class, reference
        self.metrics = {name: described(task, name, of_class) for name in names}
        if all(metric.source in ("classes", "traffic") for metric in self.metrics.values()):
            rows = replace(rows, scores=None)
        rows = rows if rows.weight is None else rows[rows.weight > 0]
        part = _parts_of(len(rows), rows.unit)
        self._parts = [summarise(task, rows[np.flatnonzero(part == number)]) for number in np.unique(part)]
        self._before = self._running(self._parts)
        self.rows, self.labelled = len(rows), self._before[-1].labelled
        self.estimates = self._read(self._before[-1])

    @cached_property
    def without_each_part(self) -> dict[str, Floats]:
        """Each part is summarised once, and serves every metric."""
        after = self._running(self._parts[:0:-1])[::-1]
        rests = [self._read(merge(self._task, pair)) for pair in zip(self._before[:-1], after, strict=False)]
        return {name: np.array([rest[name].value for rest in rests], float) for name in self.metrics}

    def _running(self, parts: list[Summary]) -> list[Summary]:
        return list(accumulate(parts, lambda a, b: merge(self._task, [a, b]), initial=Summary()))

    def _read(self, summary: Summary) -> dict[str, Estimate]:
        if self._of_class is None:
            return measure(self._task, summary, names=self.metrics, reference=self._reference)
        return {name: estimate_of(self._task, summary, name, self._of_class) for name in self.metrics}


@np.errstate(all="ignore")
def change(
    before: Jackknife, after: Jackknife, name: str, *, drop: bool = False, paired: bool = True
) -> Estimate:
    """After minus before; with `drop`, how much worse. Paired rows are the same, in the same order."""
    first, second = (_worse_way(side, name) if drop else 1 for side in (before, after))
    found = difference(_times(second, after.estimates[name]), _times(first, before.estimates[name]))
    if not paired or found.value is None or found.low is None or name in JUDGED_AS_OBSERVED:
        return found
    moves = second * after.without_each_part[name] - first * before.without_each_part[name]
    counted = before.rows if before.metrics[name].source == "traffic" else before.labelled
    if counted < MIN_EVENTS or len(moves) < _FEWEST_PARTS or np.isnan(moves).any():
        return found if drop else Estimate(found.value, reason=_TOO_FEW)
    seen = t_score(z_score(ALPHA), len(moves) - 1) * moves.std() * math.sqrt(len(moves) - 1)
    reach = math.hypot(seen, max(_unseen(before, name), _unseen(after, name)))
    return finite_estimate(found.value, found.value - reach, found.value + reach, _TOO_FEW, _TOO_FEW)


def _unseen(side: Jackknife, name: str) -> float:
    """What the few differing rows that a sample can miss might add; else equal answers seem proven equal.

    For a share of n rows, its interval's lopsidedness and squared width add up to about 4/n.
    """
    found = side.estimates[name]
    assert found.value is not None and found.low is not None and found.high is not None
    is_share = side.metrics[name].source in ("classes", "traffic") and not side.metrics[name].is_own_mean
    width = found.high - found.low if is_share else 0
    return abs(found.high + found.low - 2 * found.value) + width * min(width, 1)


def _parts_of(rows: int, unit: Ints | None) -> Ints:
    """A unit's rows stay together. Units are counted from 0, so that a few of them fill the parts evenly."""
    part = scatter().permutation(rows)
    if unit is not None:
        part[unit >= 0] = np.unique(unit[unit >= 0], return_inverse=True)[1]
    return part % _PARTS


def _worse_way(side: Jackknife, name: str) -> int:
    direction, value = side.metrics[name].direction, side.estimates[name].value or 0
    return -1 if direction == "higher" or (direction == "zero" and value < 0) else 1


def _times(sign: int, estimate: Estimate) -> Estimate:
    if sign > 0:
        return estimate
    value, low, high = (None if x is None else -x for x in (estimate.value, estimate.high, estimate.low))
    return Estimate(value, low, high, estimate.reason)
