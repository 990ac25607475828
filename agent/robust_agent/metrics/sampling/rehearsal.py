"""How many rows an audit needs to settle a goal, found by rehearsing it on imagined outcomes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.core.intervals import scatter
from robust_agent.metrics.judge import Requirement, judge_on
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.sampling.design import Design, threshold
from robust_agent.metrics.sampling.weighted import Sampled, Weighted
from robust_agent.metrics.summary import Summary, summarise

_SIZES = [
    step * scale // 10
    for scale in (10, 100, 1000)
    for step in (50, 60, 80, 100, 125, 150, 200, 250, 300, 400)
]
LARGEST = 10_000
_REHEARSALS, _MAY_FAIL = 25, 5


class Part(NamedTuple):
    """Rows on which the goal is judged by itself."""

    members: Flags
    reference: Summary | None


@dataclass(frozen=True)
class Rehearsal:
    design: Design
    requirement: Requirement
    rows: Rows
    """A uniform sample of those to draw from."""
    weights: Floats
    controls: Floats
    parts: Sequence[Part]
    error: tuple[float, float] = (0, 0)
    """For numbers: the mean and the standard deviation of prediction minus outcome."""

    def rows_needed(self) -> int | None:
        """To settle it four times in five. None if not even all the rows would, or LARGEST of them."""
        most = min(len(self.rows), LARGEST)
        sizes = [*(size for size in _SIZES if size < most), most]
        place = bisect_left(sizes, True, key=self._suffices)
        return sizes[place] if place < len(sizes) else None

    def expected(self) -> Estimate:
        """The metric, over all the rows."""
        places = np.resize(np.arange(len(self.rows)), max(len(self.rows), 2 * LARGEST))
        task = self.design.task
        summary = summarise(task, self._imagined(places, scatter()))
        return estimate_of(task, summary, self.requirement.metric, self.requirement.of_class)

    def _suffices(self, size: int) -> bool:
        random, failures = scatter(), 0
        for _ in range(_REHEARSALS):
            failures += not self._settles(size, random)
            if failures > _MAY_FAIL:
                return False
        return True

    def _settles(self, size: int, random: "np.random.Generator") -> bool:
        keys = random.random(len(self.rows)) / self.weights
        limit = threshold(keys, size)
        undecided = False
        for part in self.parts:
            verdict = self._verdict(np.flatnonzero((keys < limit) & part.members), limit, part, random)
            if verdict == "violated":
                return True
            undecided |= verdict == "undecided"
        return not undecided

    def _verdict(self, drawn: np.ndarray, limit: float, part: Part, random: "np.random.Generator") -> Verdict:
        rows, probabilities = self._imagined(drawn, random), np.minimum(self.weights[drawn] * limit, 1)
        totals = part.members @ self.controls
        sample = Weighted(self.design.task, rows, probabilities, self.controls[drawn], totals, rows.labelled)
        return judge_on(self.requirement, Sampled.of([sample], part.reference), len(self.parts)).verdict

    @cached_property
    def _chances(self) -> Floats:
        return self.design.outlook(self.rows)[1].T

    def _imagined(self, places: np.ndarray, random: "np.random.Generator") -> Rows:
        task, rows = self.design.task, self.rows[places]
        if task.numeric:
            outcome = rows.predicted - random.normal(*self.error, len(rows))
        elif task.exclusive and task.per_class:
            below = self._chances[places].cumsum(1)
            outcome = (below < random.random((len(rows), 1)) * below[:, -1:]).sum(1)
        else:
            outcome = random.random(self._chances[places].shape) < self._chances[places]
            if task.exclusive:
                outcome = np.where(outcome[:, 0], task.positive, 1 - task.positive)
        return replace(rows, outcome=outcome, labelled=np.ones(len(rows), bool), unit=None, outside=None)
