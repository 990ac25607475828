"""One round of one segment: how far each value is from where its peers and its own past put it."""

from functools import cached_property

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.segments.state import (
    CLIMATE,
    FAST_NOISE,
    FIRST,
    KNOWN,
    NOISE,
    OFFSET,
    POOLED,
    POOLED_STEPS,
    ROUNDS,
    SHARE,
    SWING,
    UNNAMED,
    UNSETTLED,
    VERSION,
    WANDER,
    Table,
)
from robust_agent.drift.segments.tally import Contrasts
from robust_agent.drift.segments.yardstick import Yardstick

MEMORY_DAYS = 28
ESTABLISHED_ROWS = 10
STUCK_SHARE = 0.9
_QUIETEST = 0.02
"""Of a signal's whole variance, the least that a row is taken to have among its like."""
_UNSEEN_WANDER = 0.25
"""What values are taken to wander by until they have been seen to, in the same terms."""
_STEP = 0.5
_SEASONAL = 1.2
"""By so many deviations the weather that goes with a wind may differ from one season to the next."""
_BURST = 2.5
_TIMES_OFFSET = 2.5
_CHANCE_CLUMPING = 0.4


class Round:
    """Arrays are values by signals, or by one of the two.

    `explained` is what other segments say of each value's level. Versions serve the same traffic, so they
    have no offsets of their own to learn.
    """

    def __init__(
        self,
        name: str,
        table: Table,
        yardstick: Yardstick,
        contrasts: Contrasts,
        explained: Floats | float = 0.0,
        *,
        alike: bool = False,
    ) -> None:
        """`alike`: where no offset has been learned yet, take all to be equal."""
        self.name, self.table, self.yardstick, self.contrasts = name, table, yardstick, contrasts
        self.of_versions, self.explained = name == VERSION, explained
        self.climate: Floats = table.by_signal[CLIMATE].copy() if table.rounds else yardstick.mean
        known = table.by_value[KNOWN]
        self.established: Flags = known >= ESTABLISHED_ROWS
        self.alike = self.of_versions or (alike and not self.established.any())
        self.new: Flags = (known == 0) & (not self.alike)
        self.new[UNNAMED] = True
        self.offsets: Floats = table.cells[OFFSET].astype(np.float64)
        if self.established.any() and not self.of_versions and contrasts.rows[self.new].any():
            self.offsets[self.new] = self.offsets[self.established].mean(axis=0)
        self.expected: Floats = self.offsets + explained
        self.moves: Floats = contrasts.means - self.expected
        self.distances = contrasts.distances(self.expected, self.new)
        self.changed: Flags = np.zeros(self.moves.shape, bool)
        """A change is open on this value, in this signal's input."""
        self._measure_open()
        fitted = self.distances * (self.changed | self.new[:, None])
        self.weather: Floats = contrasts.rows @ (self.moves - fitted) / contrasts.rows.sum()

    def _measure_open(self) -> None:
        yardstick, contrasts = self.yardstick, self.contrasts
        firsts = {yardstick.of_input(yardstick.columns[held.key])[0] for held in self.table.open}
        for held in self.table.open:
            self.changed[held.slot, yardstick.of_input(yardstick.columns[held.key])] = True
        for first in sorted(firsts):
            columns, changed = yardstick.of_input(first), self.changed[:, first]
            loose = self.new | changed
            found = contrasts.distances(self.expected, loose, columns)
            sound = contrasts.compared & ~changed
            if sound.any() and self.new[sound].all():  # Then the distances are from the mean of all.
                found[contrasts.compared] -= found[sound].mean(axis=0)
            # With no peer left, as when a canary takes over, the level that they last had must serve.
            alone = changed & (contrasts.rows > 0) & ~(contrasts.compared & sound.any())
            found[alone] = np.nan_to_num(self.moves[alone][:, columns] - self.climate[columns])
            self.distances[:, columns] = found

    @cached_property
    def noise(self) -> Floats:
        """By signal. A round that is noisier than the past is taken at its word."""
        whole, (now, freedom) = self.yardstick.deviation**2, self.contrasts.noise
        past = self.table.by_signal[NOISE] if self.table.rounds else whole
        blend = past + (now - past) * freedom / (freedom + np.where(now > _BURST * past, 3, 30))
        return np.maximum(np.maximum(past * bool(self.table.rounds), blend), _QUIETEST * whole)

    @cached_property
    def row_variance(self) -> Floats:
        """Where a rare event is more usual, it is also noisier."""
        variance: Floats = self.noise + self.yardstick.jump * np.abs(self.expected)
        return variance + self._turns * np.maximum(variance, self.yardstick.deviation**2)

    @cached_property
    def _turns(self) -> Floats:
        """Values that take turns, as weekdays and winds do, have each had weather of their own. This is how
        many of a row's neighbours say no more than it does.
        """
        clumping = np.maximum(self.contrasts.clumping, self.table.clumping) - _CHANCE_CLUMPING
        if clumping.max() <= 0 or self.yardstick.in_runs:
            return np.zeros((len(clumping), 1))
        turns: Floats = np.maximum(clumping, 0)[:, None] * self._correlation()
        return turns

    @property
    def takes_turns(self) -> bool:
        return self.table.clumping > _CHANCE_CLUMPING and not self.yardstick.in_runs

    def least(self, part: float = 1.0) -> Floats:
        """The smallest distance worth reporting. Devices may differ by far more than each varies."""
        yardstick = self.yardstick
        unit = np.maximum(np.sqrt(self.noise), np.where(yardstick.flags, 1, 0.5) * yardstick.unit)
        taking_turns = self.takes_turns or self.table.rounds < 3
        seasonal = np.minimum(3 * self._turns, 1) * taking_turns * np.maximum(unit, yardstick.unit)
        least: Floats = np.maximum(part * yardstick.least_shift * unit, _SEASONAL * seasonal)
        return least

    def _correlation(self) -> Floats:
        """By signal, of successive rows."""
        yardstick, rows, noise = self.yardstick, self.contrasts.rows, self.contrasts.noise[0]
        steps = rows @ self.contrasts.means[:, yardstick.spreads] / rows.sum()
        noise = noise[: len(steps)]
        by_line = np.where(noise > 1e-6, 1 - np.pi / 4 * steps**2 / (noise + 1e-9), 1).clip(0)
        correlation = np.full(len(yardstick.live), by_line.max(initial=0))
        correlation[: 2 * len(steps)] = np.tile(by_line, 2)
        return correlation

    def offset_variance(self, *, wary: bool = True) -> Floats:
        """A value that is little known may lie as far out as the others do; further, if those are few."""
        count = int(self.established.sum())
        if self.alike:
            return np.zeros_like(self.offsets)
        offsets = self.offsets[self.established]
        spread = np.maximum(np.vecdot(offsets.T, offsets.T) - offsets.sum(axis=0) ** 2 / max(1, count), 0)
        spread /= max(1, count - 1)
        if wary:
            freedom = max(0.2, count - 1)
            spread = spread * (1 + 20 / freedom) + (2 * self.yardstick.deviation / freedom) ** 2
        known, first = self.table.by_value[[KNOWN, FIRST], :, None]
        # The first values' offsets were not drawn towards any others'.
        precision = known / np.maximum(self.row_variance, self.yardstick.deviation**2) + (1 - first) / (
            spread + 1e-12
        )
        variance: Floats = 1 / (precision + 1e-9)
        return variance

    def wander(self, *, wary: bool = True) -> tuple[Floats, Floats]:
        """The variance beyond sampling, of a value's distance from its offset and from its recent past."""
        table = self.table
        freedom = max(0, int(self.established.sum()) - 1) * min(table.age, table.rounds, 28) / 2
        level, steps = table.by_signal[[POOLED, POOLED_STEPS]].clip(0)
        # So much would be measured by chance, where there is none.
        chance = table.by_value[FAST_NOISE] * np.sqrt(3 / table.by_value[ROUNDS].clip(1, 2 * MEMORY_DAYS))
        own = (table.cells[WANDER] - level - 1.5 * chance[:, None] * self.row_variance).clip(0)
        if self.of_versions:  # A lasting difference between them is no wander.
            level, own = steps, own * 0
        scale, doubt = 1 + 20 / (4 + freedom), 0.0
        if wary and not self.of_versions:
            doubt = _UNSEEN_WANDER / (1 + freedom) ** 1.5 * self.yardstick.deviation**2
        own = own + doubt
        young = 1 + 1 / np.maximum(table.by_value[ROUNDS, :, None], 1)
        return (level * scale + own) * young, steps * scale + own

    def peers(self, column: int) -> Flags:
        """The values that the others are measured by."""
        return self.contrasts.compared & ~self.new & ~self.changed[:, column]

    def all_stepped(self) -> Flags | None:
        """By signal: most values have left the level that they shared. None if there are too few to say."""
        chosen = ~self.new & (self.contrasts.rows >= 3)
        if (count := np.count_nonzero(chosen)) < 2:
            return None
        limit = _STEP * self.yardstick.unit + 3 * np.sqrt(self.table.by_signal[SWING])
        stepped: Flags = np.abs(self.weather - self.climate) > limit / 4
        if not stepped.any():
            return stepped
        doubt = np.sqrt(self.noise / self.contrasts.rows[chosen, None])
        moves = np.abs(self.moves[chosen] - self.climate) - doubt
        moves[self.changed[chosen]] = np.inf
        middle = np.partition(moves, (count - 1) // 2, axis=0)[(count - 1) // 2]
        stepped &= (middle > limit) & np.isfinite(middle)
        return stepped

    def rest_moved(self, without: Flags, columns: Ints, climate: Floats) -> bool:
        """The other values' rows are not where they were, in one of these signals."""
        rows = self.contrasts.rows * ~without
        if not (count := rows.sum()):
            return False
        moves = rows @ self.moves[:, columns] / count - climate
        return bool(np.any(np.abs(moves) > self._usual_move(count, columns)))

    def _usual_move(self, rows: Floats, columns: Ints) -> Floats:
        yardstick = self.yardstick
        noise = np.where(yardstick.flags, yardstick.deviation**2, self.noise)
        long_run = (noise + yardstick.deviation**2 * (yardstick.long_run - 1))[columns]
        chance = np.sqrt(long_run / rows + self.table.by_signal[SWING, columns])
        usual: Floats = 0.6 * yardstick.least_shift * yardstick.unit[columns] + 3.3 * chance
        return usual

    def is_its_share(self, slot: int, column: int, level: float) -> bool:
        """Of a change of the whole. An input that is scaled, stuck or lost moves each value by an amount
        of its own, which goes with its offset; and so does all that follows from that input.
        """
        yardstick, rows = self.yardstick, self.contrasts.rows
        columns, others = yardstick.of_input(column), (rows > 0) & ~self.changed[:, column]
        others[slot] = False
        if not others.any():
            return False
        offsets = self.expected[slot] - rows[others] @ self.expected[others] / rows[others].sum()
        if (
            abs(level)
            > _TIMES_OFFSET * np.abs(offsets / yardstick.unit)[columns].max() * yardstick.unit[column]
        ):
            return False
        moves = np.abs(self.moves[others][:, columns] - self.climate[columns])
        most_moved = (moves > self._usual_move(rows[others, None], columns)).mean(axis=0).max() >= 0.5
        return bool(most_moved or self.table.by_signal[UNSETTLED, column] > 0)

    def is_only_pace(self, slot: int, column: int) -> bool:
        """The distance is what comes of a value's rows lying closer together in time, or further apart."""
        yardstick, contrasts, distance = self.yardstick, self.contrasts, self.distances[slot, column]
        own = contrasts.means[slot, column]
        if yardstick.stuck[column]:  # A coarse value often repeats. A stuck one nearly always does.
            return bool(own < STUCK_SHARE or distance < 0.5)
        if not yardstick.spreads[column] or (place := yardstick.sibling(column, "place")) is None:
            return False
        if distance < 0:
            share = contrasts.rows[slot] / contrasts.rows.sum()
            even = 1 / np.count_nonzero(contrasts.rows)
            return bool(
                share > 1.15 * (even if self.of_versions else self.table.by_value[SHARE, slot] or even)
            )
        unrelated = 2 * np.sqrt((contrasts.variance(place) + self.table.by_signal[SWING, place]) / np.pi)
        return bool(own - distance < 0.9 * unrelated and own < 1.1 * unrelated)

    def explains(self, slot: int, column: int) -> float:
        """The sum of squares that this value's distance accounts for, by which overlapping ones compete."""
        return float(self.contrasts.worth[slot] * self.distances[slot, column] ** 2)
