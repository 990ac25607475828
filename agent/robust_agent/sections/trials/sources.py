"""Where a look gets its evidence: from the logged rows, or from audits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import difference
from robust_agent.core.sequential import level_of_one_look, multiplier
from robust_agent.metrics.contrasts.unit_sums import contrast, level
from robust_agent.metrics.counts import FORMULAS, value_range
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import selective
from robust_agent.metrics.summary import Summary, folded
from robust_agent.pipeline.context import ModelHistory
from robust_agent.sections.audits.estimates import pool
from robust_agent.sections.trials.protocol import Frozen, Primary
from robust_agent.sections.trials.tallies import Segment, Summarised, Tallies


class Comparison(NamedTuple):
    difference: Estimate
    arms: list[Estimate]
    labelled: list[int]
    units: int


class Logged:
    def __init__(self, tallies: Tallies, arms: Sequence[Summarised]) -> None:
        self._tallies, self._arms, self._task = tallies, arms, tallies.task

    def units(self) -> list[int]:
        """Those that its estimates rest on, by arm."""
        return [len(arm.units) for arm in self._arms]

    def labelled(self) -> list[int]:
        return [arm.summary.labelled for arm in self._arms]

    def of_candidate(self, segment: Segment | None) -> Evidence:
        return Evidence(self._task, folded(self._task, self._arms[-1].of(segment)))

    def compare(self, primary: Primary) -> Comparison:
        protocol, summed = self._tallies.protocol, self._tallies.primary
        sides = [arm.side() for arm in summed]
        units = protocol.total([side.units for side in sides])
        z = multiplier(max(units, 1) / protocol.planned_units, protocol.alpha)
        gap = contrast(sides[0], sides[1], z, paired=protocol.design == "shadow")
        for arm in self._arms if primary.metric else ():
            if reason := selective(self._task, arm.summary, primary.metric or "", primary.of_class):
                gap = Estimate(gap.value, reason=reason)
        lowest, highest = value_range(primary.metric) if primary.metric in FORMULAS else (-math.inf, math.inf)
        levels = [_within(level(side, z), lowest, highest) for side in sides]
        gap = _within(gap, lowest - highest, highest - lowest)
        return Comparison(gap, levels, [arm.sums.rows for arm in summed], units)


class Audited:
    """The sequence counts audited rows, so it holds over successive audits and partly filled files alike."""

    def __init__(self, history: ModelHistory, protocol: Frozen) -> None:
        self._protocol, self._task = protocol, history.layout.task
        inputs = [*protocol.population, *(goal.each for goal in protocol.fixed_goals if goal.each)]
        self._pool = pool(history, protocol.since, protocol.until, inputs)
        self._arms = [self._sample(version, None) for version in protocol.versions]

    def labelled(self) -> list[int]:
        return [arm.summary.labelled for arm in self._arms]

    units = labelled

    def of_candidate(self, segment: Segment | None) -> Evidence:
        return self._sample(self._protocol.versions[-1], segment) if segment else self._arms[-1]

    def compare(self, primary: Primary) -> Comparison:
        """A shadow's pairing is not used, which widens the interval."""
        units = self._protocol.total(self.labelled())
        alpha = level_of_one_look(units / self._protocol.planned_units, self._protocol.alpha)
        arms = [arm.estimate(primary.metric or "", primary.of_class, alpha) for arm in self._arms]
        return Comparison(difference(arms[1], arms[0]), arms, self.labelled(), units)

    def _sample(self, version: str, segment: Segment | None) -> Evidence:
        protocol = self._protocol
        listed = {name: values for name, values in protocol.population.items() if isinstance(values, tuple)}
        sample = self._pool and self._pool.within(
            protocol.since, protocol.until, version=version, population=listed, segment=segment
        )
        return sample if sample and sample.summary.labelled else _Unaudited(self._task, Summary())


Source = Logged | Audited


class _Unaudited(Evidence):
    def estimate(self, metric: str, of_class: str | None, alpha: float) -> Estimate:
        return Estimate(None, reason="no audit has labelled such a row; see `robust-agent audit draw`")


def _within(estimate: Estimate, lowest: float, highest: float) -> Estimate:
    """A symmetric interval can reach past the ends of a metric such as F1."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, lowest), high=min(estimate.high, highest))
