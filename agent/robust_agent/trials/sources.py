"""Where a look gets its estimates: from the logged rows here, or from audits."""

import math
import typing
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.stats.counts import FORMULAS, value_range
from robust_agent.stats.labels import evenly_covered, find_bias, labelled_share
from robust_agent.stats.measure import measure, per_class
from robust_agent.stats.results import Estimate
from robust_agent.stats.sequential import multiplier
from robust_agent.stats.summary import Summary, folded
from robust_agent.stats.unit_sums import contrast, level
from robust_agent.task import Task
from robust_agent.trials.protocol import Guardrail, Primary, described
from robust_agent.trials.tallies import Segment, Summarised, Tallies


class Comparison(NamedTuple):
    difference: Estimate
    arms: list[Estimate]
    labelled: list[int]
    units: int


class Source(typing.Protocol):
    def units(self) -> list[int]:
        """Those that its estimates rest on, by arm."""

    def labelled(self) -> list[int]:
        """Rows, by arm."""

    def of_candidate(self, judged: Guardrail, segment: Segment | None, alpha: float) -> Estimate:
        """With an ordinary interval at that level."""

    def compare(self, primary: Primary) -> Comparison: ...


class Logged:
    def __init__(self, tallies: Tallies, arms: Sequence[Summarised]) -> None:
        self._tallies, self._arms, self._task = tallies, arms, tallies.task

    def units(self) -> list[int]:
        return [len(arm.units) for arm in self._arms]

    def labelled(self) -> list[int]:
        return [arm.summary.labelled for arm in self._arms]

    def of_candidate(self, judged: Guardrail, segment: Segment | None, alpha: float) -> Estimate:
        task, summary = self._task, folded(self._task, self._arms[-1].of(segment))
        estimate = estimate_of(task, summary, judged.metric, judged.of_class, alpha)
        if reason := _selective(task, summary, judged.metric, judged.of_class):
            return Estimate(estimate.value, reason=reason)
        source = described(task, judged.metric, judged.of_class).source
        even = evenly_covered(task, summary) if source == "classes" else None
        if even is None or estimate.value is None or estimate.low is None or estimate.high is None:
            return estimate
        # Labels that lean a little toward one predicted class: allow for what even coverage would give.
        corrected = estimate_of(task, even, judged.metric, judged.of_class, alpha).value
        shift = 0 if corrected is None else corrected - estimate.value
        return replace(estimate, low=estimate.low + min(shift, 0), high=estimate.high + max(shift, 0))

    def compare(self, primary: Primary) -> Comparison:
        protocol, summed = self._tallies.protocol, self._tallies.primary
        sides = [arm.side() for arm in summed]
        units = protocol.total([side.units for side in sides])
        z = multiplier(max(units, 1) / protocol.planned_units, protocol.alpha)
        difference = contrast(sides[0], sides[1], z, paired=protocol.design == "shadow")
        for arm in self._arms if primary.metric else ():
            if reason := _selective(self._task, arm.summary, primary.metric or "", primary.of_class):
                difference = Estimate(difference.value, reason=reason)
        lowest, highest = value_range(primary.metric) if primary.metric in FORMULAS else (-math.inf, math.inf)
        levels = [_within(level(side, z), lowest, highest) for side in sides]
        difference = _within(difference, lowest - highest, highest - lowest)
        return Comparison(difference, levels, [arm.sums.rows for arm in summed], units)


def estimate_of(task: Task, summary: Summary, metric: str, of_class: str | None, alpha: float) -> Estimate:
    if of_class is None:
        return measure(task, summary, names=[metric], alpha=alpha)[metric]
    return per_class(task, summary, classes=[of_class], alpha=alpha)[of_class][metric]


def _selective(task: Task, summary: Summary, metric: str, of_class: str | None) -> str | None:
    """Why the labelled rows cannot stand for all rows, as far as this metric goes."""
    if described(task, metric, of_class).source == "traffic" or not (bias := find_bias(task, summary)):
        return None
    return None if labelled_share(task, summary, bias, metric, of_class) == 1 else bias.reason


def _within(estimate: Estimate, lowest: float, highest: float) -> Estimate:
    """A symmetric interval can reach past the ends of a metric such as F1."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, lowest), high=min(estimate.high, highest))
