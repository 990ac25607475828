"""A model's own metrics by five minutes, as the loss alarm reads them.

Each is also summed by the cube roots of its values, under the square roots of the amounts that weigh them: a
heavy tail hides any change of the plain mean for long.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from robust_agent.core.arrays import Flags, Floats, Ints, Rows
from robust_agent.core.intervals import Numbers
from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.metrics.accumulators.tally import run_starts
from robust_agent.metrics.catalogue import Metric, metrics_for
from robust_agent.metrics.contrasts.additive import Additive, additive
from robust_agent.tasks import Task
from robust_agent.tasks.base import surely_judged

SLOT = 5 * MINUTE
WEIGHT, SUM, SQUARES, SQUARED_WEIGHT, PLAIN_WEIGHT, PLAIN_SUM, _, _, ROWS = range(9)
"""The first four are of the roots, and the next four are the same of the plain values."""
_MOST_SLOTS = 2048
_LARGEST = 1e100


class Slots(Struct, frozen=True, array_like=True):
    starts: np.ndarray
    """Distinct and ascending."""
    sums: np.ndarray
    """WEIGHT to ROWS, by slot."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Flags | slice) -> "Slots":
        return Slots(self.starts[chosen], self.sums[:, chosen])

    def plain(self) -> "Slots":
        return Slots(self.starts, as_plain(self.sums))

    def by(self, period: int) -> "Slots":
        return _summed(self.starts // period * period, self.sums)


def as_plain(sums: Floats) -> Floats:
    """With the plain values in the place of their roots."""
    return np.concatenate([sums[PLAIN_WEIGHT:ROWS], sums[PLAIN_WEIGHT:]])


NO_SLOTS = Slots(np.zeros(0, np.int64), np.zeros((ROWS + 1, 0)))


class Followed(NamedTuple):
    """A mean over rows that stands for a metric."""

    metric: Metric
    plain: Additive | None = None
    """The built-in metric that it weighs otherwise, if that is one fraction of sums."""

    @property
    def is_exact(self) -> bool:
        """Or else it is the rows' errors, under the metric's weights."""
        return self.metric.is_own_mean or self.plain is not None

    @property
    def key(self) -> str:
        assert self.metric.own is not None
        words = [self.metric.own.metric or "mean", *(its.tag for its in self.metric.own.columns)]
        # Its accumulators are named by the settings that its values depend on, such as the baseline.
        sums = [f"{zlib.crc32(' '.join(self.metric.needs).encode()):x}"] if self.plain else []
        return " ".join(words + sums)

    @property
    def worse(self) -> int:
        """Which way."""
        return -1 if self.is_exact and self.metric.direction == "higher" else 1

    def value(self, mean: Numbers) -> Numbers:
        """The metric, where it is exact. It rises with the mean."""
        if self.metric.is_quotient:
            return np.divide(mean, 1 - mean)
        return np.sqrt(mean) if self.plain and self.plain.is_root else mean

    @np.errstate(all="ignore")
    def of(self, task: Task, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's value, and what its weight is multiplied by: 0 where it does not count."""
        own = self.metric.own
        assert own is not None
        by = rows.own[own.weights.tag] if own.weights else np.ones(len(rows))
        if own.values:
            values = rows.own[own.values.tag]
        elif self.plain:
            above, below = _fraction(self.plain, rows)
            # A row's a / b has no bound, and no value where b is 0. Its a / (a + b) has both.
            below = above + below if self.metric.is_quotient else below
            values, by = (above / below).clip(-_LARGEST, _LARGEST), np.where(below > 0, by * below, 0)
        else:
            values = task.errors(rows).clip(0, _LARGEST)
        counts = ~np.isnan(values) & (by > 0)
        if self.metric.source != "traffic":
            counts &= surely_judged(rows)
        return np.where(counts, values, 0), np.where(counts, by, 0)


def _fraction(metric: Additive, rows: Rows) -> Floats:
    """What each row adds above the line, and below it."""
    assert metric.fraction is not None
    sides, usable = np.zeros((2, len(rows))), metric.usable(rows)
    if usable.any():
        places, amounts = metric.terms(rows if usable.all() else rows[usable])
        sides[:, usable] = [
            (side[places] * amounts.clip(-_LARGEST, _LARGEST)).sum(0) for side in metric.fraction
        ]
    return sides


@lru_cache(maxsize=1024)
def followed(task: Task) -> tuple[Followed, ...]:
    own = [its for its in metrics_for(task).values() if its.own and its.direction in ("higher", "lower")]
    return tuple(_followed(task, its) for its in own if its.is_own_mean or its.source != "traffic")


def _followed(task: Task, metric: Metric) -> Followed:
    plain = None if metric.is_own_mean else additive(task, metric.plain_name)
    return Followed(metric, plain if plain and plain.fraction is not None else None)


class Terms(NamedTuple):
    """What the rows that count add to one metric's slots."""

    places: Ints
    sums: Floats

    def by_slot(self, timestamps: Ints, part: slice = slice(None)) -> Slots:
        """Of a part of all the rows."""
        own = slice(*np.searchsorted(self.places, part.indices(len(timestamps))[:2]))
        return _bounded(_summed(timestamps[self.places[own]] // SLOT * SLOT, self.sums[:, own]))


def terms(task: Task, rows: Rows, served: Flags, *, labels_only: bool) -> dict[str, Terms]:
    """Under each `Followed.key`. `labels_only` is as for a summary."""
    found = {}
    for its in followed(task) if task.own else ():
        if labels_only and its.metric.source == "traffic" and not its.metric.is_measured:
            continue
        values, by = its.of(task, rows)
        places = np.flatnonzero(served & (by > 0) & (rows.weight is None or rows.weight > 0))
        values, by, sums = values[places], by[places].clip(0, 1e50), np.ones((ROWS + 1, len(places)))
        stands_for = 1 if rows.weight is None else rows.weight[places].clip(0, 1e50)
        for at, value, factor in ((WEIGHT, np.cbrt(values), np.sqrt(by)), (PLAIN_WEIGHT, values, by)):
            weight = np.multiply(stands_for, factor, out=sums[at])
            np.multiply(np.multiply(weight, value, out=sums[at + SUM]), value, out=sums[at + SQUARES])
            np.square(weight, out=sums[at + SQUARED_WEIGHT])
        found[its.key] = Terms(places, sums)
    return found


def joined(parts: Sequence[Slots]) -> Slots:
    starts, sums = [its.starts for its in (NO_SLOTS, *parts)], [its.sums for its in (NO_SLOTS, *parts)]
    return _summed(np.concatenate(starts), np.hstack(sums))


def merge_slots(parts: Iterable[dict[str, Slots]]) -> dict[str, Slots]:
    """Long stretches are kept by the hour, or by the day."""
    grouped: dict[str, list[Slots]] = {}
    for key, slots in (entry for part in parts for entry in part.items()):
        grouped.setdefault(key, []).append(slots)
    return {key: _bounded(joined(its)) if its[1:] else its[0] for key, its in grouped.items()}


def _bounded(slots: Slots) -> Slots:
    for period in (HOUR, DAY):
        slots = slots.by(period) if len(slots) > _MOST_SLOTS else slots
    return slots


def _summed(starts: Ints, sums: Floats) -> Slots:
    if not len(starts):
        return NO_SLOTS
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        starts, sums = starts[order], sums[:, order]
    firsts = run_starts(starts)
    return Slots(starts[firsts], np.add.reduceat(sums, firsts, 1))
