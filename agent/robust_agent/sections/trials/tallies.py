"""What a trial's rows add up to. Memory follows the units, not the rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories, Flags, Floats, Ints, Rows
from robust_agent.digests.digest import OTHER
from robust_agent.digests.digester import MAX_SEGMENT_VALUES
from robust_agent.metrics.contrasts.additive import Additive, share_of
from robust_agent.metrics.contrasts.unit_sums import Side, UnitSums, side
from robust_agent.metrics.summary import Summary, merge, summarise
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
    measured: Floats | None = None
    """The primary measurement; NaN where none was reported."""
    segments: dict[str, Categories] = field(default_factory=dict)


class Summed:
    """One metric of one arm, by unit."""

    def __init__(self, metric: Additive) -> None:
        self.sums, self.units = UnitSums(metric), UnitSet()

    def add(self, numbers: Ints, rows: Rows, chosen: Flags) -> None:
        chosen = _counting(rows, chosen)
        self.sums.add(numbers[chosen], rows[chosen])
        self.units.add(numbers[chosen])

    def side(self) -> Side:
        return side(self.sums, len(self.units))


class Summarised:
    """One arm's rows in all, and by segment."""

    def __init__(self, task: Task, *, only_counts: bool = False) -> None:
        self.task, self.only_counts = task, only_counts
        self.rows = 0
        self.summary = Summary()
        self.segments: dict[str, dict[str, Summary]] = defaultdict(dict)
        self.units = UnitSet()

    def add(self, batch: Batch, counted: Ints) -> None:
        self.rows += len(batch.rows)
        self.units.add(counted)
        if self.only_counts:
            return
        self.summary = self._with(self.summary, batch.rows)
        for name, column in batch.segments.items():
            known = self.segments[name]
            order = np.argsort(column.codes, kind="stable")
            codes, starts = np.unique(column.codes[order], return_index=True)
            pooled = np.zeros(len(order), np.bool_)
            for code, places in zip(codes, np.split(order, starts[1:]), strict=False):
                value = column.values[code]
                if value in known or len(known) < MAX_SEGMENT_VALUES:
                    known[value] = self._with(known.get(value), batch.rows[places])
                else:
                    pooled[places] = True
            if pooled.any():
                known[OTHER] = self._with(known.get(OTHER), batch.rows[pooled])

    def of(self, segment: Segment | None) -> Summary:
        return self.summary if segment is None else self.segments[segment[0]].get(segment[1], Summary())

    def _with(self, summary: Summary | None, rows: Rows) -> Summary:
        return merge(self.task, [summary or Summary(), summarise(self.task, rows)])


class Tallies:
    """A row is added twice: when it arrives, and when its `outcome_wait` has passed.

    So a guardrail on failed calls stops a trial at once, while quick outcomes cannot outrun slow ones.
    Every list has an entry for each arm.
    """

    def __init__(self, protocol: Frozen, task: Task) -> None:
        self.protocol, self.task = protocol, task
        arms, primary = protocol.versions, protocol.primary
        limited = bool(protocol.guardrails or protocol.fixed_goals)
        self.arrived = [Summarised(task, only_counts=not limited or arm != arms[-1]) for arm in arms]
        self.matured = [Summarised(task) for _ in arms]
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
        if self.primary and not self.primary_waits:
            self._add_primary([batch.rows for batch in batches], numbers)

    def mature(self, batches: Sequence[Batch]) -> None:
        numbers = self._numbers(batches)
        for arm, batch, own in zip(self.matured, batches, numbers, strict=True):
            arm.add(batch, own[_counting(batch.rows, batch.rows.labelled)])
        if self.primary_waits:
            rows = [_for_primary(batch) for batch in batches]
            self._add_primary(rows, numbers)
            self._add_coverage(rows, numbers)

    def _numbers(self, batches: Sequence[Batch]) -> list[Ints]:
        if self.protocol.design == "shadow":
            return [self._register.numbers(batches[0].units)] * 2
        return [self._register.numbers(batch.units) for batch in batches]

    def _add_primary(self, rows: list[Rows], numbers: list[Ints]) -> None:
        usable = [self.primary[0].sums.metric.usable(own) for own in rows]
        if self.protocol.design == "shadow":
            usable = [usable[0] & usable[1]] * 2
        for arm, summed in enumerate(self.primary):
            summed.add(numbers[arm], rows[arm], usable[arm])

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
