"""Rows that are not read from stored digests, by day and by hour, and the courses that they make."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from robust_agent.core.arrays import Ints
from robust_agent.core.times import DAY, HOUR
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.course import Course
from robust_agent.metrics.time.outline import Outline
from robust_agent.tasks import Task

_DAYS_BY_THE_HOUR = 3


class Span:
    """When some rows came. They are told apart by the hour too, while they lie in a few days."""

    def __init__(self) -> None:
        self.since = self.until = 0
        self._days: set[int] = set()

    def add(self, times: Ints) -> None:
        if len(times):
            first, end = int(times.min()), int(times.max()) + 1
            self.since, self.until = (
                (min(self.since, first), max(self.until, end)) if self._days else (first, end)
            )
            self._days.update(np.unique(times // DAY).tolist())

    @property
    def periods(self) -> tuple[int, ...]:
        """The finest is the last."""
        return (DAY, HOUR) if len(self._days) <= _DAYS_BY_THE_HOUR else (DAY,)


def grouped(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key, with its places."""
    order = np.argsort(keys, kind="stable")
    found, starts = np.unique(keys[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts[1:]), strict=False)


def by_period(times: Ints, period: int) -> Iterator[tuple[int, Ints]]:
    return grouped(times // period * period)


def courses(
    task: Task,
    whole: Summary,
    outlines: Mapping[int, Mapping[int, Outline]],
    pasts: Sequence[Sequence[Outline]],
) -> list[Course]:
    """`outlines` are by the length of the period, then by its start. The days follow each of `pasts`."""
    return [
        Course(task, whole, period, its, earlier)
        for period, its in outlines.items()
        for earlier in (pasts if period == DAY else [()])
        if its
    ]
