"""Where a look gets its evidence: from the logged rows, or from audits."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.core.estimates import Collapse, Estimate
from robust_agent.core.intervals import difference, z_score
from robust_agent.core.sequential import level_of_one_look, multiplier
from robust_agent.core.times import DAY, to_datetime
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.contrasts.unit_sums import Side, contrast, level, strays
from robust_agent.metrics.counts import FORMULAS, value_range
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Allowed, Labels, Strata
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.final import FIRST_DAY, Final
from robust_agent.pipeline.context import ModelHistory
from robust_agent.sections.audits.estimates import ENOUGH_COVER, pool
from robust_agent.sections.audits.store import LABELLED, TIED
from robust_agent.sections.trials.calendar import Calendar, Setting
from robust_agent.sections.trials.protocol import Frozen, Primary
from robust_agent.sections.trials.tallies import Segment, Summarised, Tallies

_SHARED_DAYS = 0.7
"""The arms of a randomised trial share their days, so those move the difference less than they do a level."""


class Comparison(NamedTuple):
    difference: Estimate
    arms: list[Estimate]
    labelled: list[int]
    units: int
    latest: Sequence[Collapse] = ()
    """The difference in ever more of the last periods."""
    alone: Estimate | None = None
    """The difference, if days did not differ."""


def is_brief(protocol: Frozen) -> bool:
    """It cannot show how days differ."""
    return protocol.until - protocol.since <= DAY


def for_good(protocol: Frozen, z: float, ended: bool, share: float = 1) -> Final:
    """A brief trial is decided at its end for its own hours. `share` is of the usual first day."""
    return Final(z, protocol.alpha, 0 if ended and is_brief(protocol) else share * FIRST_DAY)


def at_a_look(evidence: Evidence, protocol: Frozen, units: int, ended: bool, share: float = 1) -> Evidence:
    """With intervals that hold over all of a trial's looks."""

    def level_for(chances: float) -> float:
        return level_of_one_look(units / protocol.planned_units, protocol.alpha / chances)

    timing = evidence.timing._replace(final=for_good(protocol, z_score(level_for(1)), ended, share))
    found = dataclasses.replace(
        evidence, level=level_for, timing=timing, complete=ended and evidence.complete
    )
    vars(found)["labels"] = evidence.labels  # They are costly, and do not depend on the look.
    return found


class Logged:
    def __init__(self, tallies: Tallies, arms: Sequence[Summarised]) -> None:
        self._tallies, self._arms, self._task = tallies, arms, tallies.task

    def units(self) -> list[int]:
        """Those that its estimates rest on, by arm."""
        return [len(arm.units) for arm in self._arms]

    def labelled(self) -> list[int]:
        return [arm.labelled for arm in self._arms]

    def of_candidate(self, segment: Segment | None) -> Evidence:
        return _calendar(self._arms[-1]).evidence(segment)

    def compare(self, primary: Primary, ended: bool) -> Comparison:
        protocol, summed = self._tallies.protocol, self._tallies.primary
        sides = [arm.side() for arm in summed]
        units = protocol.total([side.units for side in sides])
        z = multiplier(max(units, 1) / protocol.planned_units, protocol.alpha)
        paired = protocol.design == "shadow"
        moved = strays(*sides, paired=paired)
        about = described(self._task, primary.metric, primary.of_class) if primary.metric else None
        name = about.plain_name if about else ""
        lowest, highest = value_range(name) if name in FORMULAS else (-math.inf, math.inf)
        lowest, highest = (0, 1) if about and about.is_share else (lowest, highest)
        share, final = (
            math.isfinite(highest - lowest),
            for_good(protocol, z, ended, 1 if paired else _SHARED_DAYS),
        )
        time = moved.final_reach(final, share=share) if moved else 0
        gap, alone = (contrast(sides[0], sides[1], z, its, paired=paired) for its in (time, 0))
        for calendar in (arm.calendar for arm in self._arms if primary.metric and arm.calendar):
            # Days without labels are as if the trial had paused, so only the other strata count.
            labels = Labels(self._task, calendar.summary, Strata(segments=calendar.segments))
            if reason := labels.bias and labels.doubt(primary.metric or "", primary.of_class):
                gap = alone = Estimate(gap.value, reason=reason)
        levels = [
            _within(_level(side, for_good(protocol, z, ended), share), lowest, highest) for side in sides
        ]
        gap = _within(gap, lowest - highest, highest - lowest)
        latest = [
            Collapse(to_datetime(since), value := (gap.value or 0) + stray, value - reach, value + reach)
            for since, stray, reach in (moved.latest(z) if moved and gap.low is not None else ())
        ]
        return Comparison(gap, levels, [arm.sums.rows for arm in summed], units, latest, alone)


def _calendar(arm: Summarised) -> Calendar:
    assert arm.calendar is not None
    return arm.calendar


def _level(side: Side, final: Final, share: bool) -> Estimate:
    moved = strays(side)
    return level(side, final.z, moved.final_reach(final, share=share) if moved else 0)


class Audited:
    """The sequence counts audited rows, so it holds over successive audits."""

    def __init__(self, history: ModelHistory, protocol: Frozen, setting: Setting) -> None:
        self._protocol, self._task, self._setting = protocol, history.layout.task, setting
        inputs = [*protocol.population, *(goal.each for goal in protocol.fixed_goals if goal.each)]
        audits = pool(history, protocol.since, protocol.until, inputs)
        self._pool = audits and audits.with_bands(protocol.bands_beside(history.layout.bands))
        self._arms = [self._sample(version, None) for version in protocol.versions]

    def labelled(self) -> list[int]:
        return [arm.summary.labelled for arm in self._arms]

    units = labelled

    def unfinished(self) -> str | None:
        """Why the answers so far should not decide yet."""
        for sample in self._pool.samples if self._pool else ():
            if (share := sample.share(LABELLED | TIED)) < ENOUGH_COVER:
                return (
                    f"only {math.floor(100 * share)}% of {sample.audit.name} is answered; "
                    "record the rest, or decide on these with `robust-agent trial stop`"
                )
        return None

    def of_candidate(self, segment: Segment | None) -> Evidence:
        return self._sample(self._protocol.versions[-1], segment) if segment else self._arms[-1]

    def compare(self, primary: Primary, ended: bool) -> Comparison:
        """A shadow's pairing is not used, which widens the interval."""
        units = self._protocol.total(self.labelled())
        looks = (at_a_look(arm, self._protocol, units, ended, _SHARED_DAYS) for arm in self._arms)
        arms = [arm.estimate(primary.metric or "", primary.of_class, arm.level(1)) for arm in looks]
        return Comparison(difference(arms[1], arms[0]), arms, self.labelled(), units)

    def _sample(self, version: str, segment: Segment | None) -> Evidence:
        protocol = self._protocol
        listed = {name: values for name, values in protocol.population.items() if isinstance(values, tuple)}
        sample = self._pool and self._pool.within(
            protocol.since,
            protocol.until,
            version=version,
            population=listed,
            segment=segment,
            pasts=self._setting.pasts,
            timezone=self._setting.timezone,
        )
        return sample if sample and sample.summary.labelled else _Unaudited(self._task, Summary())


Source = Logged | Audited


class _Unaudited(Evidence):
    def allowed(self, metric: str, of_class: str | None, alpha: float) -> Allowed:
        nothing = Estimate(None, reason="no audit has labelled such a row; see `robust-agent audit draw`")
        return Allowed(nothing, nothing)


def _within(estimate: Estimate, lowest: float, highest: float) -> Estimate:
    """A symmetric interval can reach past the ends of a metric such as F1."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, lowest), high=min(estimate.high, highest))
