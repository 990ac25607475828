"""What a trial's rows add up to. Memory follows the units, not the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories, Flags, Floats, Ints, Rows
from robust_agent.metrics.contrasts.additive import Additive, share_of
from robust_agent.metrics.contrasts.unit_sums import Side, UnitSums, side
from robust_agent.metrics.summary import Summary
from robust_agent.sections.trials.calendar import UNKNOWN, Calendar, Setting, capped
from robust_agent.sections.trials.protocol import Frozen, needs_outcomes
from robust_agent.tasks import Task
from robust_collectors.assignment import assign

Segment = tuple[str, str]
"""An input and one of its values."""


class Register:
    """Numbers units from 0, in the order in which they come. Each takes sixteen bytes."""

    def __init__(self) -> None:
        self._hashes = np.zeros(0, np.uint64)
        self._numbers = np.zeros(0, np.int64)

    def numbers(self, units: pl.Series) -> Ints:
        hashes, of_row = np.unique(units.hash().to_numpy(), return_inverse=True)
        places = np.searchsorted(self._hashes, hashes)
        known = places < len(self._hashes)
        known[known] = self._hashes[places[known]] == hashes[known]
        numbers = len(self._hashes) + np.cumsum(~known) - 1
        numbers[known] = self._numbers[places[known]]
        if not known.all():
            self._hashes = np.insert(self._hashes, places[~known], hashes[~known])
            self._numbers = np.insert(self._numbers, places[~known], numbers[~known])
        return numbers[of_row]


class UnitSet:
    def __init__(self) -> None:
        self._members = np.zeros(0, np.bool_)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._members))

    def add(self, numbers: Ints) -> None:
        self._make_room(numbers)
        self._members[numbers] = True

    def holds(self, numbers: Ints) -> Flags:
        self._make_room(numbers)
        return self._members[numbers]

    def _make_room(self, numbers: Ints) -> None:
        if (needed := int(numbers.max(initial=-1)) + 1) > len(self._members):
            self._members = np.concatenate([self._members, np.zeros(needed, np.bool_)])


@dataclass(frozen=True)
class Batch:
    """Some rows of one arm. The two batches of a shadow trial hold the same ids in the same order."""

    rows: Rows
    units: pl.Series
    times: Ints
    measured: Floats | None = None
    """The primary measurement; NaN where none was reported."""
    segments: dict[str, Categories] = field(default_factory=dict)


class Summed:
    """One metric of one arm, by unit."""

    def __init__(self, metric: Additive) -> None:
        self.sums, self.units = UnitSums(metric), UnitSet()

    def add(self, numbers: Ints, rows: Rows, chosen: Flags, times: Ints | None = None) -> None:
        chosen = _counting(rows, chosen)
        self.sums.add(numbers[chosen], rows[chosen], None if times is None else times[chosen])
        self.units.add(numbers[chosen])

    def side(self) -> Side:
        return side(self.sums, len(self.units))


class Summarised:
    """One arm's rows. Without a calendar they are only counted."""

    def __init__(self, calendar: Calendar | None) -> None:
        self.calendar = calendar
        self.rows = self.labelled = 0
        self.units = UnitSet()

    def add(self, batch: Batch, counted: Ints) -> None:
        self.rows += len(batch.rows)
        self.labelled += int(np.count_nonzero(batch.rows.labelled))
        self.units.add(counted)
        if self.calendar:
            self.calendar.add(batch.rows, batch.times, batch.segments)


class Tallies:
    """A row is added twice: when it arrives, and when its `outcome_wait` has passed.

    So a guardrail on failed calls stops a trial at once, while quick outcomes cannot outrun slow ones.
    Every list has an entry for each arm.
    """

    def __init__(self, protocol: Frozen, task: Task, setting: Setting = UNKNOWN) -> None:
        self.protocol, self.task = protocol, task
        arms, primary = protocol.versions, protocol.primary
        limits = (*protocol.guardrails, *protocol.fixed_goals)
        each = {goal.each for goal in protocol.fixed_goals if goal.each}
        on_calls = any(not needs_outcomes(task, limit) for limit in limits)
        self.arrived = [
            Summarised(Calendar(task, each, setting) if on_calls and arm == arms[-1] else None)
            for arm in arms
        ]
        self.matured = [
            Summarised(Calendar(task, each, setting, dated=bool(limits) and arm == arms[-1])) for arm in arms
        ]
        self.values: dict[str, dict[str, Summary]] = {name: {} for name in each}
        """Of the segments that are judged by themselves, as far as they are kept apart."""
        metric = primary and primary.sums(task)
        self.primary = [Summed(metric) for _ in arms] if metric else []
        self.primary_waits = primary is not None and needs_outcomes(task, primary)
        known = share_of(lambda rows: rows.answered, lambda rows: rows.labelled)
        self.coverage = [Summed(known) for _ in arms] if self.primary_waits else []
        self.crossed = UnitSet()
        """Those that met both versions."""
        self.misplaced = UnitSet()
        """Those that met another version than `assign` gives them."""
        self.outside = 0
        """Rows left out because they are not of the population."""
        self.unpaired = 0
        """The control's rows that the shadow did not answer."""
        self._register = Register()

    def arrive(self, batches: Sequence[Batch]) -> None:
        numbers = self._numbers(batches)
        for arm, batch in enumerate(batches):
            if self.protocol.design == "randomised":
                self._note_misplaced(arm, batch.units, numbers[arm])
            self.arrived[arm].add(batch, numbers[arm])
        for name, known in self.values.items():
            capped(known, batches[-1].segments[name])
        if self.primary and not self.primary_waits:
            self._add_primary([batch.rows for batch in batches], numbers, batches)

    def mature(self, batches: Sequence[Batch]) -> None:
        numbers = self._numbers(batches)
        for arm, batch, own in zip(self.matured, batches, numbers, strict=True):
            measured = (~np.isnan(batch.rows.own[column.tag]) for column in self.protocol.measured)
            arm.add(batch, own[_counting(batch.rows, np.logical_or.reduce([batch.rows.labelled, *measured]))])
        if self.primary_waits:
            rows = [_for_primary(batch) for batch in batches]
            self._add_primary(rows, numbers, batches)
            self._add_coverage(rows, numbers)

    def _numbers(self, batches: Sequence[Batch]) -> list[Ints]:
        if self.protocol.design == "shadow":
            return [self._register.numbers(batches[0].units)] * 2
        return [self._register.numbers(batch.units) for batch in batches]

    def _add_primary(self, rows: list[Rows], numbers: list[Ints], batches: Sequence[Batch]) -> None:
        usable = [self.primary[0].sums.metric.usable(own) for own in rows]
        if self.protocol.design == "shadow":
            usable = [usable[0] & usable[1]] * 2
        for arm, summed in enumerate(self.primary):
            summed.add(numbers[arm], rows[arm], usable[arm], batches[arm].times)

    def _add_coverage(self, rows: list[Rows], numbers: list[Ints]) -> None:
        """A version could look better by failing on the hard cases, so failures are missing outcomes
        unless a guardrail bounds them."""
        guarded = any(guardrail.metric == "error_rate" for guardrail in self.protocol.guardrails)
        for summed, own, units in zip(self.coverage, rows, numbers, strict=True):
            usable = self.primary[0].sums.metric.usable(own)
            summed.add(units, replace(own, labelled=usable), own.answered | (not guarded))

    def _note_misplaced(self, arm: int, units: pl.Series, numbers: Ints) -> None:
        protocol = self.protocol
        self.crossed.add(numbers[self.arrived[1 - arm].units.holds(numbers)])
        if protocol.assignment != "external" and isinstance(protocol.arms, dict):
            firsts = np.unique(numbers, return_index=True)[1]
            firsts = firsts[~self.arrived[arm].units.holds(numbers[firsts])]
            version = protocol.versions[arm]
            wrong = [
                assign(protocol.name, unit, protocol.arms) != version for unit in units[firsts].to_list()
            ]
            self.misplaced.add(numbers[firsts][np.array(wrong, np.bool_)])


def _counting(rows: Rows, chosen: Flags) -> Flags:
    return chosen if rows.weight is None else chosen & (rows.weight > 0)


def _for_primary(batch: Batch) -> Rows:
    if batch.measured is None:
        return batch.rows
    return replace(batch.rows, outcome=batch.measured, labelled=~np.isnan(batch.measured))
