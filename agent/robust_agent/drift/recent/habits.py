"""How far a series of means moves by itself, over spans of several widths."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.reference.cells import Scores

WIDTHS = np.array([1, 2, 4, 8, 16])
BEFORE = WIDTHS.clip(4)
"""A contrast is the mean of the last so many means, less that of so many before them."""
REACH = int(WIDTHS[-1] + BEFORE[-1])
FEWEST = 5
"""Contrasts that do not overlap, before anything is known."""
HALF_LIFE = 730 * DAY
"""Of a record."""

_AGES = np.arange(REACH, 0, -1)
_AFTER = WIDTHS[:, None] >= _AGES
_WEIGHTS = _AFTER / WIDTHS[:, None] - (~_AFTER & ((WIDTHS + BEFORE)[:, None] >= _AGES)) / BEFORE[:, None]
_WEIGHTS = _WEIGHTS.astype(np.float32)
_MEMORY = 512
_PAST_RECORD = 1.3


def contrasts(history: Scores) -> Scores:
    """Widths by series."""
    found: Scores = _WEIGHTS @ history[-REACH:]
    return found


class Habits(msgspec.Struct):
    """Arrays are widths by gauges. A gauge is one or more series that are held to the same limit."""

    variance: Scores
    count: Scores
    records: Scores
    """The largest contrasts of two separate periods. The second counts, so one fault sets no record."""

    @classmethod
    def blank(cls, gauges: int) -> "Habits":
        shape = len(WIDTHS), gauges
        return cls(*(np.zeros(it, np.float32) for it in (shape, shape, (2, *shape))))

    def learn(self, period: Scores, gauges: Ints, elapsed: int) -> None:
        """`period` is the count, the sum of squares and the largest of each series' contrasts."""
        count, squares, largest = period
        found = np.zeros((3, *self.count.shape), np.float32)
        np.maximum.at(found.T, gauges, np.stack([count, squares / count.clip(1), largest]).T)
        self.count = (self.count + found[0]).clip(max=_MEMORY)
        self.variance += (found[1] - self.variance) * found[0] / self.count.clip(1)
        first, second = self.records * 0.5 ** (elapsed / HALF_LIFE)
        self.records = np.stack(
            [np.maximum(first, found[2]), np.maximum(second, np.minimum(first, found[2]))]
        )

    def rescale(self, gauge: int, ratio: float) -> None:
        self.count[:, gauge] = 0
        self.records[..., gauge] *= ratio

    def bounds(self, deviations: float, widest: float) -> tuple[Floats, Floats]:
        """The least and the most that a limit of so many `deviations` can be: they meet as contrasts come.
        The most is at most `widest` deviations.
        """
        freedom = self.count / WIDTHS[:, None]
        # Student's quantile, from the tail of its density.
        student = np.sqrt(freedom * np.expm1(deviations**2 / (freedom - 1).clip(1)))
        deviation, record = np.sqrt(self.variance.clip(0)), _PAST_RECORD * self.records[1]
        most = np.where(freedom >= FEWEST, student.clip(max=max(deviations, widest)) * deviation, np.inf)
        return np.maximum(deviations * deviation, record), np.maximum(most, record)
