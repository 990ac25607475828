"""How far a mean over some periods strays from the level around it, beyond what sampling explains.

It is Allan's variance: half the squared difference between the means of neighbouring blocks of periods.
Blocks as long as the window hold whatever makes its days alike, be it a storm or a season, and a weekly
rhythm cancels in them as it does in the window. Its unit is one row's variance, or the squared mean of a
size, so that it carries over to other levels.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import Numbers

WEIGHT, SUM, SQUARED_WEIGHT, SQUARED_SUM, SQUARES = range(5)
"""What a period's rows add up to: w, wy, w², w²y and w²y²."""

_SHORT, _WEEK = 3, 7
BLOCKS = (1, 2, 4, 7, 14, 28)
"""What moves more slowly than the longest is a change of level, and no noise."""
_FEWEST_BLOCKS = 6
_USUAL_DECAY = 0.6
"""The variance falls as this power of the length, until periods show otherwise. Independent ones give 1."""
_HEAVIEST = 10
_MOST_STEPS = 4
_STEP = 16
"""A squared difference of so many times the others' is a real step."""
_DOUBTFUL, _SURE = 1.6, 3.0
"""In standard deviations of chance. Between them the excess is phased in, so independent rows stay sharp."""
_GROSS = 0.1
"""Half the square of a step that no spell explains: 16 points of an 85% accuracy."""
_SECOND_LOOK = 0.3
_LEAST_FREEDOM = 3
_ENOUGH_WINDOWS = 5
_LEAST_EXCESS = 0.3
"""Times what chance gives, while periods are too few to show it."""


class Wander(NamedTuple):
    """For each variable: the variance that time adds to its mean, and its degrees of freedom."""

    variance: Floats
    freedom: Floats

    def at_least(self, other: "Wander") -> "Wander":
        larger = other.variance > self.variance
        return Wander(*(np.where(larger, b, a) for a, b in zip(self, other, strict=True)))


class _Scale(NamedTuple):
    excess: Floats
    freedom: Floats
    surprise: Floats
    chance: Floats
    step: Floats
    """Half the square of a lasting rise or fall that is left out."""


class Series:
    """`sums` is WEIGHT to SQUARES, by variable and period. No difference is taken across period `seam`.

    `units` is the design effect that is allowed for already, for each variable. `sizes` marks those that are
    never negative and have no ceiling: their rows' variance rests on a few outliers, and makes a poor unit.
    """

    def __init__(self, sums: Floats, units: Numbers = 1, sizes: Numbers = False, seam: int = 0) -> None:
        self._sums, self._seam = sums, seam
        self._units, self._sizes = np.reshape(units, (-1, 1)), np.reshape(sizes, (-1, 1))
        self._scales: dict[int, _Scale] = {}

    @property
    def periods(self) -> int:
        return int(self._sums.shape[-1])

    @property
    def earlier(self) -> Floats:
        """For each variable, the periods before the seam that have rows."""
        return np.asarray((self._sums[WEIGHT, :, : self._seam] > 0).sum(1), float)

    @property
    def chance(self) -> Floats:
        """The variance that sampling gives the mean of a typical period."""
        weights = self._sums[WEIGHT]
        return np.asarray(self._units[:, 0] * self._sums[SQUARED_WEIGHT].sum(1) / (weights**2).sum(1))

    @np.errstate(all="ignore")
    def wander(self, length: float, *, in_spells: bool = False) -> Wander:
        """Of a mean over `length` periods.

        `in_spells`: errors are known to come so within a period. Then few periods agree only by luck.
        """
        block, windows = self._block(length), self.periods / np.clip(length, _WEEK, BLOCKS[-1])
        wary = in_spells * np.clip((_ENOUGH_WINDOWS - windows) / (_ENOUGH_WINDOWS - 2), 0, 1)
        finest, own, excess = self._scale(1), self._scale(block), self._scaled_up(length, 1 - wary / 2)
        surprise = np.maximum(finest.surprise, own.surprise - _SECOND_LOOK * (block > 1))
        if length <= _SHORT and self.periods >= 2 * block * _FEWEST_BLOCKS:
            # Next-door neighbours share a storm, so their difference misses some of it.
            longer = self._scale(2 * block)
            excess = np.maximum(excess, longer.excess * 2 * min(block / length, 1))
            surprise = np.maximum(surprise, longer.surprise - _SECOND_LOOK)
        if block > _WEEK:  # Few long blocks may agree by luck.
            excess = np.maximum(excess, self._scale(_WEEK).excess * _WEEK / length)
        belief = ((surprise - _DOUBTFUL) / (_SURE - _DOUBTFUL)).clip(0, 1) ** 2
        variance = excess * np.maximum(belief, wary)
        if wary:
            variance = np.fmax(variance, wary * _LEAST_EXCESS * own.chance * block / length)
        return Wander(variance, np.maximum(own.freedom, _LEAST_FREEDOM))

    @np.errstate(all="ignore")
    def at_worst(self, length: float, trust: Numbers, row: float) -> tuple[Floats, Floats]:
        """The most that any blocks suggest, and how far beyond chance.

        `trust` is in the decay, up to 1. `row` is one row's variance.
        """
        longest = min(4 * self._block(length), self.periods / 2)
        scales = {size: self._scale(size) for size in BLOCKS if size == 1 or size <= longest}
        # Few long blocks cannot tell a step from noise.
        sound = {size: (scales[1].step <= _GROSS * row) | (size == 1) for size in scales}
        excess = [its.excess * min(size / length, 1) * sound[size] for size, its in scales.items()]
        surprise = [its.surprise * sound[size] - _SECOND_LOOK * (size > 1) for size, its in scales.items()]
        return np.max([self._scaled_up(length, trust), *excess], 0), np.max(surprise, 0)

    def _block(self, length: float) -> int:
        longest = min(1.25 * length, self.periods / _FEWEST_BLOCKS)
        return max(size for size in BLOCKS if size == 1 or size <= longest)

    def _scaled_up(self, length: float, trust: Numbers = 1) -> Floats:
        block = self._block(length)
        finest, own = self._scale(1).excess, self._scale(block).excess
        decay = np.log((finest + 1e-12) / (own + 1e-12))
        decay = ((decay + _USUAL_DECAY) / (np.log(block) + 1)).clip(0, 1) * trust
        return np.asarray(
            own * min(block / min(length, BLOCKS[-1]), 1) ** decay * min(BLOCKS[-1] / length, 1)
        )

    def _scale(self, block: int) -> _Scale:
        if block not in self._scales:
            self._scales[block] = self._measure(block)
        return self._scales[block]

    def _measure(self, block: int) -> _Scale:
        if self.periods < 2 * block:
            nothing = np.zeros(self._sums.shape[1])
            return _Scale(nothing, nothing + 1, nothing, nothing, nothing)
        # Not by a running total, which one wild row would spoil for all that follow.
        blocks = sliding_window_view(self._sums, block, -1) @ np.ones(block) if block > 1 else self._sums
        before, after = blocks[..., :-block], blocks[..., block:]
        both = before + after
        mean = both[SUM] / both[WEIGHT]
        rows = both[WEIGHT] ** 2 / both[SQUARED_WEIGHT]
        spread = (both[SQUARES] - mean * (2 * both[SQUARED_SUM] - mean * both[SQUARED_WEIGHT])) / both[
            SQUARED_WEIGHT
        ]
        spread *= rows / (rows - 1)
        unit = np.where(self._sizes, mean**2, spread)
        rise = after[SUM] / after[WEIGHT] - before[SUM] / before[WEIGHT]
        seen = rise**2 / 2 / unit
        thinness = blocks[SQUARED_WEIGHT] / blocks[WEIGHT] ** 2
        chance = (thinness[:, :-block] + thinness[:, block:]) / 2
        usable = np.isfinite(seen) & (spread > 1e-12 * mean**2)
        usable[:, max(self._seam - 2 * block + 1, 0) : self._seam] = False
        # Thin blocks say little, and one wild row must not outweigh the rest.
        weight = np.minimum(_median(chance, usable) / chance, 1) ** 2
        weight = weight * np.minimum(unit / _median(unit, usable), _HEAVIEST)
        noise = spread / unit
        weight = weight * np.minimum(_HEAVIEST * _median(noise, usable) / noise, 1) ** 2
        chance = chance * self._units * noise
        seen, chance, weight = (np.where(usable, its, 0) for its in (seen, chance, weight))
        # A step must stand out from the single periods too, or a season would pass for one.
        least = self._scale(1).excess[:, None] / min(block, _WEEK) if block > 1 else 0
        # Blocks in which all rows agree weigh nothing, yet beside them one difference is a step.
        weight += 1e-12 * (spread == 0)
        kept = _without_steps(seen, rise > 0, chance + least, weight, block)
        steps, weight = np.where(kept < weight, rise, 0), kept
        observed, expected, total = (weight * seen).sum(1), (weight * chance).sum(1), weight.sum(1)
        freedom = _freedom(weight, block)
        # Wilson and Hilferty's normal score of a chi-square.
        variance = 2 / (9 * _freedom(weight * chance, block))
        surprise = (np.cbrt(observed / expected) - 1 + variance) / np.sqrt(variance)
        excess = np.nan_to_num((observed - expected) / total).clip(0)
        step = (seen * (steps != 0)).max(1) * (np.abs(steps.sum(1)) > np.abs(steps).sum(1) / 2)
        return _Scale(excess, freedom, np.nan_to_num(surprise), np.nan_to_num(expected / total), step)


def _median(values: Floats, usable: Flags) -> Floats:
    ordered = np.sort(np.where(usable, values, np.inf), 1)
    return np.take_along_axis(ordered, usable.sum(1, keepdims=True) // 2, 1)


def _freedom(weight: Floats, block: int) -> Floats:
    """Overlapping differences share their rows."""
    count = weight.sum(1) ** 2 / (weight**2).sum(1)
    return np.asarray(np.fmax(count * (2 / 3 if block == 1 else 1.3 / block), 1))


def _without_steps(seen: Floats, rises: Flags, ordinary: Floats, weight: Floats, block: int) -> Floats:
    """A fall, or an outage and its end, is news and no noise. Each spoils the differences that span it."""
    places, kept, left = np.arange(seen.shape[1]), weight, weight
    beyond = np.where(weight > 0, seen - _STEP * ordinary, 0)
    for _ in range(min(_MOST_STEPS, len(places) // 2)):
        peak = np.where(left > 0, beyond, 0).argmax(1)[:, None]
        if not (possible := np.take_along_axis(beyond * left, peak, 1)[:, 0] > 0).any():
            break
        same_way = rises == np.take_along_axis(rises, peak, 1)
        spanning = (np.abs(places - peak) <= block) & same_way
        left = np.where(spanning, 0, left)
        # A step within a period is shared out between two differences.
        size = (np.sqrt(seen) * spanning).sum(1) ** 2 if block == 1 else (seen * spanning).max(1)
        dwarfs = size > _STEP * (1 + 4 / _freedom(left, block)) * (left * seen).sum(1) / left.sum(1)
        kept = np.where((possible & dwarfs)[:, None], left, kept)
    return kept
