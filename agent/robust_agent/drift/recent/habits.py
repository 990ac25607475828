"""How far a series of means moves by itself, over spans of several widths."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.recent.window import WIDTHS
from robust_agent.drift.reference.cells import Scores

FEWEST = 5
"""Contrasts that do not overlap, before anything is known."""
HALF_LIFE = 730 * DAY
"""Of a record."""
_MEMORY = 512
_PAST_RECORD = 1.3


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

    def learn(self, contrasts: Scores, known: Flags, gauges: Ints, elapsed: int) -> None:
        """From one period's pools by widths by series."""
        squares = np.square(contrasts, out=contrasts)
        squares *= known
        largest, count = squares.max(axis=0), known.sum(axis=0, dtype=np.float32)
        # A step builds up in the wider contrasts before it passes their limits, and must not raise them.
        ordinary = np.where(
            (self.count >= FEWEST * WIDTHS[:, None]) & (self.variance > 0), self.variance, np.inf
        )
        mean = np.minimum(squares, 9 * ordinary[:, gauges], out=squares).sum(axis=0) / np.maximum(count, 1)
        count, mean, largest = self._by_gauge(np.stack([count, mean, largest]), gauges)
        self.count = np.minimum(self.count + count, _MEMORY)
        self.variance = np.maximum(
            self.variance + (mean - self.variance) * count / np.maximum(self.count, 1), 0
        )
        self.records *= 0.5 ** (elapsed / HALF_LIFE)
        self._enter(np.sqrt(largest))

    def note_step(self, sizes: Scores, gauges: Ints) -> None:
        self._enter(self._by_gauge(sizes, gauges))

    def rescale(self, gauge: int, ratio: float) -> None:
        self.count[:, gauge] = 0
        self.records[..., gauge] *= ratio

    def bounds(self, deviations: float, widest: float) -> tuple[Floats, Floats]:
        """The least and the most that a limit of so many `deviations` can be. They meet as contrasts come.

        The most is `widest` deviations at first, and infinite while nothing is known.
        """
        freedom = self.count / WIDTHS[:, None]
        # Student's quantile, from the tail of its density.
        student = np.sqrt(freedom * np.expm1(deviations**2 / np.maximum(freedom - 1, 1)))
        deviation, record = np.sqrt(self.variance), _PAST_RECORD * self.records[1]
        most = np.where(freedom >= FEWEST, np.minimum(student, max(deviations, widest)) * deviation, np.inf)
        return np.maximum(deviations * deviation, record), np.maximum(most, record)

    def _by_gauge(self, values: Scores, gauges: Ints) -> Scores:
        """The largest of each gauge's series, which follow one another."""
        starts = np.flatnonzero(np.append(True, gauges[1:] != gauges[:-1]))
        found = np.zeros((*values.shape[:-1], self.count.shape[1]), np.float32)
        found[..., gauges[starts]] = np.maximum.reduceat(values, starts, axis=-1)
        return found

    def _enter(self, largest: Scores) -> None:
        first, second = self.records
        np.maximum(second, np.minimum(first, largest), out=second)
        np.maximum(first, largest, out=first)
