"""Where a look gets its estimates: from the logged rows here, or from audits."""

import math
import typing
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.core.sequential import multiplier
from robust_agent.metrics.contrasts.unit_sums import contrast, level
from robust_agent.metrics.counts import FORMULAS, value_range
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.missing_labels import allowing_for_coverage, selective
from robust_agent.metrics.summary import folded
from robust_agent.sections.trials.protocol import Guardrail, Primary
from robust_agent.sections.trials.tallies import Segment, Summarised, Tallies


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
        if reason := selective(task, summary, judged.metric, judged.of_class):
            return Estimate(estimate.value, reason=reason)
        return allowing_for_coverage(estimate, task, summary, judged.metric, judged.of_class)

    def compare(self, primary: Primary) -> Comparison:
        protocol, summed = self._tallies.protocol, self._tallies.primary
        sides = [arm.side() for arm in summed]
        units = protocol.total([side.units for side in sides])
        z = multiplier(max(units, 1) / protocol.planned_units, protocol.alpha)
        difference = contrast(sides[0], sides[1], z, paired=protocol.design == "shadow")
        for arm in self._arms if primary.metric else ():
            if reason := selective(self._task, arm.summary, primary.metric or "", primary.of_class):
                difference = Estimate(difference.value, reason=reason)
        lowest, highest = value_range(primary.metric) if primary.metric in FORMULAS else (-math.inf, math.inf)
        levels = [_within(level(side, z), lowest, highest) for side in sides]
        difference = _within(difference, lowest - highest, highest - lowest)
        return Comparison(difference, levels, [arm.sums.rows for arm in summed], units)


def _within(estimate: Estimate, lowest: float, highest: float) -> Estimate:
    """A symmetric interval can reach past the ends of a metric such as F1."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, lowest), high=min(estimate.high, highest))
