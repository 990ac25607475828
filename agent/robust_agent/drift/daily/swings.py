"""How far days differ by themselves, and so what a run of days says for a new level.

Rows of one day share its weather, campaigns and outages. More rows do not average that away; more days do.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.daily.tallies import ROWS, SQUARED_WEIGHT, VALUES, WEIGHT, Days, Mean
from robust_agent.drift.streams.evidence import chance_ratio

_MOST_DEVIATIONS = 1.5
"""No day counts for more, so it takes several to prove anything, and a holiday proves nothing (Huber)."""
_FAR_LAGS = (2, 3, 4)
_WILDEST_STEP = 9
"""Times the usual squared step. A real change makes a few that are greater, which are no noise."""
_MEDIAN_SQUARE = 0.455
"""Of a standard normal variable."""
_MOST_CORRELATION = 0.7
_MOST_GROWTH = 4
_CYCLE = 0.5
"""How many of a row's deviations some hours may lie from their whole day."""
KNOWING_STEPS = 5
_THIN = 0.05
_TINY = 1e-9


def dispersion(total: Floats) -> Floats:
    """By column: a row's variance over a coin's with the same mean. Heavy rows that differ count for more."""
    level, squares = Mean.of(total[0]).level, max(total[0, SQUARED_WEIGHT], 1e-300)
    variance = (total[2, VALUES:] - 2 * level * total[1, VALUES:]) / squares + level**2
    ratio: Floats = (variance + _TINY) / (level * (1 - level) + _TINY)
    return np.maximum(ratio, 1e-3)


def divergence(level: Floats, expected: Floats) -> Floats:
    """Kullback and Leibler's between two coins: the log-likelihood ratio that a row adds on average."""
    p, q = (np.minimum(np.maximum(it, _TINY), 1 - _TINY) for it in (level, expected))
    found: Floats = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    return found


def contrast(one: Mean, other: Mean) -> Floats:
    """The log-likelihood ratio of two levels to one, were the rows independent coins."""
    pooled = (one.level * one.rows + other.level * other.rows) / np.maximum(one.rows + other.rows, _TINY)
    return one.rows * divergence(one.level, pooled) + other.rows * divergence(other.level, pooled)


class Series(NamedTuple):
    """One column, day by day."""

    levels: Floats
    rows: Floats
    covered: Floats
    """The share of a usual day's hours that have rows."""

    @classmethod
    def of(cls, days: Days, column: int) -> "Series":
        mean, hours = Mean.of(days.sums[:, [ROWS, WEIGHT, SQUARED_WEIGHT, VALUES + column]]), days.hours
        hours = np.bitwise_count(hours).astype(np.float64)
        return cls(mean.level[:, 0], mean.rows[:, 0], np.minimum(hours / full(hours), 1))


def full(amounts: Floats | Ints) -> float:
    """What a whole day has: the upper quartile, and 1 of no days."""
    return float(np.sort(amounts)[3 * len(amounts) // 4]) if len(amounts) else 1.0


def _middle(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])


class Swings(NamedTuple):
    row: float
    day: float
    """The variance of a row, and that of a day's own level."""
    surely: float
    """The part of `day` that is beyond chance."""
    correlation: float
    """Between one day and the next."""
    steps: int
    """How many steps between days these rest on."""

    def at(self, row: float) -> "Swings":
        """At a level whose rows have this variance. A day scales the odds, so swings grow with the level."""
        times = min(max(row / self.row, 1), _MOST_GROWTH) ** 2
        return self._replace(row=row, day=self.day * times, surely=self.surely * times)

    def variances(self, days: Series) -> Floats:
        unseen = self.row * (_CYCLE * (1 - days.covered)) ** 2
        return self.row / days.rows + self.day / days.covered + unseen + _TINY**2

    def inflation(self, days: Ints | float) -> Floats:
        """How much more the mean of so many days varies than that of independent ones. It is the extreme days
        that come in runs, and they are clipped, so half their correlation is left.
        """
        left = self.correlation / 2
        return 1 + 2 * left / (1 - left) * (1 - 1 / np.maximum(days, 1))

    def weigh(self, days: Series, runs: Flags) -> tuple[Floats, Floats]:
        """For each run of days: their weights in its mean, and the variance of that mean."""
        precision = runs / self.variances(days)
        total = np.maximum(precision.sum(axis=1), _TINY)
        return precision / total[:, None], self.inflation(runs.sum(axis=1)) / total

    def discounted(self, evidence: Floats, days: Ints) -> Floats:
        """By Student's law, since these swings rest on few steps. And long runs feel the seasons, which steps
        of a few days do not show.
        """
        corrected = self.steps / 2 * np.log1p(2 * evidence / max(1, self.steps))
        found: Floats = corrected / np.maximum(1, days / 5) ** 0.1
        return found

    def departures(self, days: Series, level: Floats | float, leeway: float = 1) -> Floats:
        """Each day's from the level, clipped."""
        most = leeway * _MOST_DEVIATIONS * np.sqrt(self.variances(days))
        return np.minimum(np.maximum(days.levels - level, -most), most)


def measure_swings(days: Series, stretches: Ints, row: float) -> Swings:
    """From the steps between days of one stretch, which a slow trend hardly touches."""
    # Days of no stretch are left out, and those that are next to empty, as that of a stray date is.
    kept = (stretches >= 0) & (days.rows > _THIN * full(days.rows))
    noise = Swings(row, 0, 0, 0, 0).variances(days)
    steps = partial(_mean_step, days.levels[kept], noise[kept], stretches[kept])
    near, sampling, count = steps((1,))
    far = max(near, steps(_FAR_LAGS)[0])
    day = max(0.0, far - sampling)
    surely = max(0.0, far - sampling * chance_ratio(count, 2.5)) if count >= KNOWING_STEPS else 0.0
    correlation = min(1 - near / far, day / far, _MOST_CORRELATION) if far else 0.0
    return Swings(row, day, surely, correlation, count)


def _mean_step(
    levels: Floats, noises: Floats, stretches: Ints, lags: Sequence[int]
) -> tuple[float, float, int]:
    """Half the mean squared step, the part of it that sampling explains, and the number of steps."""
    pairs = [np.flatnonzero(stretches[lag:] == stretches[:-lag]) for lag in lags]
    first, second = (
        np.concatenate(pairs),
        np.concatenate([it + lag for it, lag in zip(pairs, lags, strict=True)]),
    )
    square, noise = (levels[second] - levels[first]) ** 2 / 2, (noises[first] + noises[second]) / 2
    if not len(square):
        return 0.0, 0.0, 0
    least = _middle(noise)
    usual = max(least, _middle(square) / _MEDIAN_SQUARE)
    # A thin or broken day tells little of the swings.
    weights = (usual / (usual + np.maximum(noise - least, 0))) ** 2
    total = float(weights.sum())
    for _ in range(3):
        usual = max(least, float(weights @ np.minimum(square, _WILDEST_STEP * usual + noise)) / total)
    return usual, float(weights @ noise) / total, round(total)
