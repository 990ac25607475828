"""Testing each value of a segment at the end of a round, and learning from those that pass."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.drift.segments.round import ESTABLISHED_ROWS, MEMORY_DAYS, Round
from robust_agent.drift.segments.state import (
    CLIMATE,
    FAST,
    FAST_NOISE,
    FIRST,
    KNOWN,
    NOISE,
    OFFSET,
    POOLED,
    POOLED_STEPS,
    ROUNDS,
    RUN,
    SLOW,
    SLOW_NOISE,
    STREAK,
    SWING,
    UNNAMED,
    UNSETTLED,
    WAITING,
    WANDER,
)

_FAST_ROWS, _SLOW_ROWS = 32, 256
_LONGEST_STREAK = 16
_ROWS_A_DAY = 25_000
_SUSPECT = 4
"""A value so many deviations out is not taken to have moved its offset, until it has long been."""
_MANY = 6
_MAD = 1.48


class Finding(NamedTuple):
    round: Round
    slot: int
    column: int
    level: float
    """The value's distance from where it should be."""
    is_step: bool = False


def thresholds(false_alarm_rows: int, cells: int, rows: float) -> tuple[float, float]:
    """In standard deviations of sampling, so that all the cells' three tests spend under a tenth of the
    budget; and in those of wander, which follows the clock however few rows come.
    """
    rounds = false_alarm_rows / rows, false_alarm_rows / _ROWS_A_DAY
    of_sampling, of_wander = (math.sqrt(2 * math.log(max(100.0, 3 * cells * it))) for it in rounds)
    return of_sampling, of_wander


def bound(sigmas: float, deviation: Floats, jump: Floats) -> Floats:
    """Bernstein's: a normal law alone takes a few rare events, each a `jump`, for overwhelming evidence."""
    tail = sigmas**2 * jump / 6
    limit: Floats = tail + np.hypot(tail, sigmas * deviation)
    return limit


def scatter(scores: Floats) -> float:
    """How much more than they should most values differ. It is then not one of them that has changed."""
    if len(scores) < _MANY:
        return 1.0
    return max(1.0, _MAD * float(np.median(np.abs(scores - np.median(scores)))))


class Tests:
    """Three for each value and signal: its latest few rows against its offset, its latest many, and the
    few against the many. Arrays have these on their first axis.
    """

    def __init__(self, round: Round, sigmas: float, of_wander: float) -> None:
        self.round, self._sigmas = round, sigmas
        table, worth = round.table, round.contrasts.worth
        self._rates = np.array(
            [-np.expm1(-worth / _FAST_ROWS), (-np.expm1(-worth / _SLOW_ROWS)).clip(max=0.35)]
        )
        self._noises = (1 - self._rates) ** 2 * table.by_value[[FAST_NOISE, SLOW_NOISE]]
        self._noises += self._rates**2 / np.maximum(worth, 1e-6)
        before = table.cells[FAST : SLOW + 1]
        self._means = means = np.empty((3, *round.distances.shape))
        means[:2] = before + self._rates[..., None] * (round.distances - before)
        means[2] = means[0] - before[1]
        self._shares = np.vstack([self._noises, self._noises.sum(axis=0)])[..., None]
        self._doubt = round.offset_variance()
        self._sampling = self._shares * round.row_variance
        self._sampling[:2] += self._doubt
        level, steps = round.wander()
        self._variance = self._sampling + 1e-12
        self._variance[:2] += level * (leniency := min(1.0, (of_wander / sigmas) ** 2))
        self._variance[2] += steps * leniency
        self._squares = means**2 / self._variance
        self._steady: Flags = table.by_value[RUN] >= 3
        self._squares[2] *= self._steady[:, None]
        self._spared: Flags = round.changed.copy()
        """Cells that teach nothing in this round."""

    def findings(self) -> Iterator[Finding]:
        """Faults first, since a missing value moves its input's other signals."""
        round, yardstick = self.round, self.round.yardstick
        passed = (self._squares > self._sigmas**2).any(axis=0) & yardstick.tested
        if not passed.any():
            return
        rows = round.table.by_value[KNOWN] + round.contrasts.worth
        passed &= (round.contrasts.compared & (rows >= ESTABLISHED_ROWS))[:, None]
        passed &= round.table.by_signal[UNSETTLED] <= 0
        passed[UNNAMED] = False
        columns = np.flatnonzero(passed.any(axis=0))
        strongest = (self._squares.max(axis=0) * passed).max(axis=0)
        for column in sorted(columns.tolist(), key=lambda it: (not yardstick.faults[it], -strongest[it])):
            # A value whose change is open is no peer, so it accounts for no other's distance.
            for group in (round.changed[:, column], ~round.changed[:, column]):
                yield from self._blamed(column, np.flatnonzero(passed[:, column] & group).tolist())

    def _blamed(self, column: int, slots: list[int]) -> Iterator[Finding]:
        """A value that moves one way makes its peers seem to move the other."""
        round, peers = self.round, self.round.peers(column)
        count, ranked = np.count_nonzero(peers), []
        for slot in slots:
            if (passed := self._passed(slot, column, peers)) is None:
                continue
            margin, finding = passed
            own = round.moves[slot, column] - self._home(column)
            itself = bool(math.copysign(1, finding.level) * (2 * own - round.distances[slot, column]) >= 0)
            if itself or count > 2 or not peers[slot]:
                ranked.append((itself or count >= _MANY, margin, -slot, finding))
        if ranked:
            best = max(ranked, key=lambda it: it[:3])[-1]
            yield from (
                it for *_, it in sorted(ranked, key=lambda it: -it[1]) if it.level / best.level >= 0.5
            )

    def _home(self, column: int) -> float:
        """Where the values have lately been. At first: the busiest, unless it is far the worst."""
        round = self.round
        if round.table.rounds:
            return float(round.climate[column])
        present = round.contrasts.rows > 0
        moves = round.moves[present, column]
        away, busiest = np.abs(moves - round.climate[column]), round.contrasts.rows[present].argmax()
        return float(moves[away.argmin() if 3 * away.min() < away[busiest] else busiest])

    def _passed(self, slot: int, column: int, peers: Flags) -> tuple[float, Finding] | None:
        round, yardstick = self.round, self.round.yardstick
        means, distance = self._means[:, slot, column], float(round.distances[slot, column])
        deviations = np.sqrt(self._variance[:, :, column])
        widened = [scatter(self._means[test, peers, column] / deviations[test, peers]) for test in range(3)]
        jumps = yardstick.jump[column] * self._shares[:, slot, 0]
        limits = bound(self._sigmas, deviations[:, slot] * widened, jumps)
        limits = np.maximum(limits, round.least()[slot, column]) + self._allowance(slot, column)
        margins = np.abs(means) / limits * [1, 1, self._steady[slot]]
        if means[2] * means[0] <= 0 or abs(means[0]) < limits[2] / 2:  # a step back
            margins[2] = 0
        best = int(margins.argmax())
        if margins[best] <= 1 or means[best] * distance <= 0:
            return None
        if round.is_only_pace(slot, column):
            return None
        level = max(float(means[min(best, 1)]), distance, key=abs)
        return float(margins[best]), Finding(round, slot, column, level, bool(margins[2] > 1))

    def _allowance(self, slot: int, column: int) -> float:
        """Scores flatten towards the ends of the reference, and are zero where there is no value. Either
        takes from an offset.
        """
        round, yardstick = self.round, self.round.yardstick
        if yardstick.faults[column]:
            return 0.0
        columns = yardstick.of_input(column)
        faults = columns[yardstick.faults[columns]]
        lacking = np.abs(round.contrasts.means[slot, faults] - yardstick.mean[faults]).sum()
        place = yardstick.sibling(column, "place")
        place = column if place is None else place
        weather = abs(round.weather[place] - yardstick.mean[place]) / yardstick.deviation[place]
        offset = abs(round.expected[slot, column]) + (place != column) * abs(round.expected[slot, place]) / 2
        level = abs(round.weather[column]) + offset
        return float(min(1.0, weather / 3) * offset + 2 * lacking * level)

    def start_afresh(self, column: int) -> None:
        columns = self.round.yardstick.of_input(column)
        self.round.table.forget_lately(columns)
        self._spared[:, columns] = True

    def accept(self, finding: Finding) -> None:
        """A move that is no fault, such as a fall of the loss, is the value's new offset."""
        self.round.offsets[finding.slot, finding.column] += finding.level
        self.start_afresh(finding.column)

    def learn(self, days: float) -> None:
        """`days` is how long the round took."""
        round, table = self.round, self.round.table
        cells, by_value, contrasts = table.cells, table.by_value, round.contrasts
        compared = contrasts.compared.copy()
        compared[UNNAMED] = False
        unsettled = (table.by_signal[UNSETTLED] > 0) & (not round.of_versions)
        taught = compared[:, None] & ~self._spared
        self._learn_wander(taught & ~round.new[:, None] & ~unsettled, days)
        weight = self._doubt * contrasts.worth[:, None]
        suspect = (self._squares[0] > _SUSPECT**2) & (cells[STREAK] <= _LONGEST_STREAK)
        rate = weight / (weight + round.row_variance) * ~suspect * taught
        if unsettled.any():
            rate = np.maximum(rate, self._afresh(taught & unsettled))
        # Each of two values sees the whole of the gap between them.
        part = np.where(round.new, 1, contrasts.worth / np.maximum(contrasts.rows, 1))[:, None]
        cells[OFFSET] = round.offsets + rate * part * round.distances
        windows = cells[FAST : SLOW + 1]
        moved = windows + self._rates[..., None] * (round.distances * (1 - rate) - windows)
        windows[:] = np.where(taught | round.changed, moved, windows) * ~(unsettled & ~round.changed)
        by_value[[FAST_NOISE, SLOW_NOISE]] = self._noises
        by_value[KNOWN] = by_value[KNOWN] * math.exp(-days / MEMORY_DAYS) + contrasts.worth * compared
        by_value[ROUNDS] += compared
        if round.established.sum() < _MANY:
            by_value[FIRST, round.new & compared] = 1
        self._learn_weather(days)

    def _afresh(self, chosen: Flags) -> Floats:
        """The part of each distance that is a new offset, going by how far all exceed their noise."""
        round, worth = self.round, np.maximum(self.round.contrasts.worth, 1e-6)[:, None]
        weights, noise = chosen * worth, round.row_variance / worth
        moved = (weights * (round.distances**2 - noise / 2)).sum(axis=0) / np.maximum(
            weights.sum(axis=0), 1e-9
        )
        rate: Floats = chosen * moved.clip(0) / (moved.clip(0) + noise)
        round.table.cells[WANDER] += rate * noise
        return rate

    def _learn_wander(self, taught: Flags, days: float) -> None:
        """What a streak shows waits until it is over, or a fault that builds up would hide itself."""
        table = self.round.table
        cells = table.cells
        streak = (cells[STREAK] + 1) * (self._squares[:2].max(axis=0) > 4)
        np.copyto(cells[STREAK], streak, where=taught, casting="same_kind")
        excess = self._squares[::2].clip(max=self._sigmas**2) * self._variance[::2] - self._sampling[::2]
        excess *= taught
        excess[0] += cells[WAITING]
        waits = (cells[STREAK] > 0) & (cells[STREAK] <= _LONGEST_STREAK)
        cells[WAITING] = excess[0] * waits
        excess[0] *= ~waits
        rate = np.maximum(1 / np.maximum(table.by_value[ROUNDS], 1), days / MEMORY_DAYS)[:, None]
        cells[WANDER] += rate * (excess[0] - cells[WANDER] * taught)
        # Values with few rows tell little.
        weights = np.array([np.ones_like(self._steady), self._steady]) * self._rates[0] ** 2
        pooled = table.by_signal[POOLED : POOLED_STEPS + 1]
        counts = weights @ taught
        rounds = np.array([table.rounds, table.rounds - 2]).clip(1)[:, None]
        seen = (weights[:, None] @ excess)[:, 0] / np.maximum(counts, 1e-9)
        pooled += np.maximum(1 / rounds, days / MEMORY_DAYS) * (seen - pooled) * (counts > 0)

    def _learn_weather(self, days: float) -> None:
        round, table = self.round, self.round.table
        by_signal, (noise, freedom) = table.by_signal, round.contrasts.noise
        rate = max(1 / (table.rounds + 1), days / MEMORY_DAYS)
        if not table.rounds:
            by_signal[NOISE], by_signal[CLIMATE] = round.noise, round.weather
        by_signal[NOISE] += max(rate, 0.1) * freedom / (freedom + 10) * (noise - by_signal[NOISE])
        # A burst stays in the means for some rounds.
        np.maximum(by_signal[NOISE], round.noise / 2, out=by_signal[NOISE])
        change, unsettled = round.weather - by_signal[CLIMATE], by_signal[UNSETTLED] > 0
        usual = 9 * by_signal[SWING] + (round.yardstick.unit / 2) ** 2
        by_signal[SWING] += rate * (np.minimum(change**2, usual) - by_signal[SWING]) * ~unsettled
        by_signal[CLIMATE] += np.where(unsettled, 1, max(rate, 0.15)) * change
        by_signal[UNSETTLED] -= unsettled
        if (weight := round.contrasts.worth.sum()) > 1:
            clumping = round.contrasts.worth @ round.contrasts.clumping / weight
            table.clumping += max(rate, 0.05) * float(clumping - table.clumping)
        table.rounds, table.age = table.rounds + 1, table.age + days
