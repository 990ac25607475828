"""A cumulative sum pinned to a known mean."""

import numpy as np
from river.base import DriftDetector

from robust_agent.arrays import Floats
from robust_agent.drift.evidence import SIDES, tilt

EVIDENCE, ROWS, TOTAL = range(3)


class PinnedSum(DriftDetector):
    """Page's CUSUM test for standardised signals that leave a mean of zero, on either side.

    It finds the slight or slow departure that a running mean would follow. It does not restart after an
    alarm: `drift_detected` holds until the evidence has drained, or until `forget`.

    >>> import random
    >>> rng = random.Random(1)
    >>> detector = PinnedSum(shifts=(0.5,), threshold=10)
    >>> for row in range(2000):
    ...     detector.update(rng.gauss(0.5 * (row >= 1000), 1))
    ...     if detector.drift_detected:
    ...         break
    >>> 1000 < row < 1200
    True

    E. S. Page, Continuous Inspection Schemes, Biometrika 41 (1954).
    """

    def __init__(
        self, shifts: tuple[float, ...] = (0.5,), threshold: float = 20.0, skew: Floats | None = None
    ) -> None:
        """`skew` is sides by signals; the default is one normal signal."""
        super().__init__()
        self.shifts, self.threshold, self.skew = shifts, threshold, skew
        self._gain, self._slack = tilt(
            np.array(shifts)[:, None, None], np.zeros((2, 1)) if skew is None else skew
        )
        self.sums = np.zeros((3, *self._gain.shape))
        """Evidence, and the rows and their total since it was last zero; each shifts by sides by signals."""

    def update(self, x: int | float) -> None:
        means = np.full((1, 1), float(x))
        self.add(self.weigh(means, np.ones(1), SIDES * means[:, None], np.ones((1, 2, 1)))[0])

    def weigh(self, means: Floats, rows: Floats, excess: Floats, weight: Floats) -> Floats:
        """Steps for `add`, for many blocks and signals at once.

        `excess` is how far each side lies past what is usual, and `weight` how many independent rows a
        block is worth; both are blocks by sides by signals.
        """
        steps = np.empty((len(means), *self.sums.shape))
        evidence = np.subtract(excess[:, None], self._slack, out=steps[:, EVIDENCE])
        evidence *= self._gain
        evidence *= weight[:, None]
        steps[:, ROWS] = rows[:, None, None, None]
        steps[:, TOTAL] = (means * rows[:, None])[:, None, None]
        return steps

    def add(self, step: Floats) -> None:
        self.sums += step
        evidence = self.sums[EVIDENCE]
        self.sums *= (evidence > 0).astype(np.float64)
        self._drift_detected = bool(evidence.max() > self.threshold)

    def forget(self, signals: list[int]) -> None:
        self.sums[..., signals] = 0
