"""Segments that share rows, as devices do with their region, or with a version."""

from itertools import combinations

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.segments.judging import Finding
from robust_agent.drift.segments.round import Round
from robust_agent.drift.segments.state import UNNAMED, Open, Slots, Table, Tally, padded
from robust_agent.drift.segments.tally import Contrasts
from robust_agent.drift.segments.yardstick import Yardstick

_MOSTLY = 0.5
_CLEARLY = 1.2
_OWN_PART = 0.25


def count_together(together: dict[str, Floats], slots: dict[str, Slots]) -> None:
    for first, second in combinations(sorted(slots), 2):
        pair = _pair(first, second)
        before = together.get(pair, np.zeros((0, 0)))
        shape = np.maximum(before.shape, [int(slots[first].max()) + 1, int(slots[second].max()) + 1])
        cells = slots[first].astype(np.intp) * shape[1] + slots[second]
        together[pair] = _sized(before, *shape) + np.bincount(cells, minlength=shape.prod()).reshape(shape)


def _pair(first: str, second: str) -> str:
    return repr((first, second))


def _sized(counts: Floats, rows: int, columns: int) -> Floats:
    return padded(padded(counts, 0, rows), 1, columns)


class Rounds:
    """The same rows by every segment, each net of what the others explain."""

    def __init__(
        self,
        tables: dict[str, Table],
        tallies: dict[str, Tally],
        together: dict[str, Floats],
        anchor: str,
        yardstick: Yardstick,
        *,
        alike: bool = False,
    ) -> None:
        self._tables, self._together, self.anchor = tables, together, anchor
        self.yardstick = yardstick
        self.of: dict[str, Round] = {}
        for name in sorted(tallies, key=lambda name: (name != anchor, name)):
            contrasts, mix = Contrasts(tallies[name]), self._mix(name)
            self.of[name] = Round(name, tables[name], yardstick, contrasts, mix, alike=alike)
        faults = {name: it.distances * it.changed for name, it in self.of.items() if it.table.open}
        for name, round in self.of.items():
            if others := [self.shares(name, other) @ its for other, its in faults.items() if other != name]:
                explained = (
                    round.explained + np.sum(others, axis=0) * ~round.changed.any(axis=0) * ~yardstick.spreads
                )
                self.of[name] = Round(name, round.table, yardstick, round.contrasts, explained, alike=alike)

    def _mix(self, name: str) -> Floats | float:
        """A region's level moves when one of its devices leaves, though none of them has changed."""
        if (finest := self.of.get(self.anchor)) is None:
            return 0.0
        levels = finest.offsets + finest.distances * finest.new[:, None]
        mix: Floats = self.shares(name, self.anchor) @ levels * ~finest.yardstick.spreads
        return mix

    def shares(self, name: str, other: str) -> Floats:
        """For each value of the one segment, its rows' shares by the values of the other."""
        counts = self._together.get(_pair(*sorted((name, other))), np.zeros((0, 0)))
        sizes = len(self._tables[name].values), len(self._tables[other].values)
        counts = _sized(counts if name < other else counts.T, *sizes)
        shares: Floats = counts / counts.sum(axis=1, keepdims=True).clip(1)
        return shares

    def overlap(self, finding: Finding, other: str) -> Floats:
        """With each value of another segment: the share of the smaller of the two."""
        name, slot = finding.round.name, finding.slot
        overlap: Floats = np.maximum(self.shares(name, other)[slot], self.shares(other, name)[:, slot])
        return overlap

    def best_account(self, finding: Finding) -> Finding:
        """A region's fault shows in each of its devices, and a device's in its region."""
        best, column = finding, finding.column
        most = _CLEARLY * finding.round.explains(finding.slot, column)
        for name, round in self.of.items():
            if round is finding.round:
                continue
            for slot in np.flatnonzero(self.overlap(finding, name) >= _MOSTLY).tolist():
                distance, known = round.distances[slot, column], not round.new[slot]
                if known and distance * finding.level > 0 and round.explains(slot, column) > most:
                    best, most = Finding(round, slot, column, float(distance)), round.explains(slot, column)
        return best

    def forerunner(self, finding: Finding) -> tuple[Table, Open] | None:
        """A smaller part of the same rows, which took an alarm of the whole before the rest showed it."""
        yardstick, rows = self.yardstick, finding.round.contrasts.rows[finding.slot]
        for name, round in self.of.items():
            for held in round.table.open if round is not finding.round else ():
                if (
                    held.taken_from
                    and held.rounds <= 1
                    and yardstick.topics[yardstick.columns[held.key]] == yardstick.topics[finding.column]
                    and self.overlap(finding, name)[held.slot] >= _MOSTLY
                    and round.contrasts.rows[held.slot] < _MOSTLY * rows
                ):
                    return round.table, held
        return None

    def is_echo(self, finding: Finding) -> bool:
        """Of a change that is open in another segment, or of the mix of that segment's values."""
        yardstick, column = finding.round.yardstick, finding.column
        for name, round in self.of.items():
            if round is finding.round:
                continue
            overlap = self.overlap(finding, name)
            for held in round.table.open:
                its = yardstick.columns[held.key]
                if yardstick.names[its] != yardstick.names[column] or overlap[held.slot] < _MOSTLY:
                    continue
                is_wider = (
                    round.contrasts.rows[held.slot] >= _MOSTLY * finding.round.contrasts.rows[finding.slot]
                )
                is_further = held.rounds and finding.is_step
                if not is_further or (is_wider and yardstick.topics[its] == yardstick.topics[column]):
                    return True
            if name == self.anchor and yardstick.spreads[column] and overlap[UNNAMED + 1 :].max() >= _MOSTLY:
                # A region's rows also vary more when its devices merely lie further apart.
                own = self.shares(finding.round.name, name)[finding.slot] @ round.distances[:, column]
                if own / finding.level < _OWN_PART:
                    return True
        return False
