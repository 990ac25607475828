"""A cumulative sum pinned to a known mean."""

from collections.abc import Iterator

import numpy as np
from river.base import DriftDetector

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.detectors.evidence import SIDES, tilt

EVIDENCE, ROWS, TOTAL = range(3)
_GRID = 2.0**24


class Cusum(DriftDetector):
    """Page's CUSUM test for standardised signals that leave a mean of zero, on either side.

    It finds the slight or slow departure that a running mean would follow. It does not restart after an
    alarm: `drift_detected` holds until the evidence has drained, or is forgotten or muted.

    >>> import random
    >>> rng = random.Random(1)
    >>> detector = Cusum(shifts=(0.5,), threshold=10)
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
        self._sums = np.zeros((3, self._gain.size))
        self._limits = np.full(self._gain.shape, float(threshold))
        self._live_sums: Floats
        self._follow(np.zeros(0, np.intp))

    @property
    def sums(self) -> Floats:
        """Evidence, and the rows and their total since it was last zero; each shifts by sides by signals."""
        self._sums[:, self._live] = self._live_sums
        return self._sums.reshape(3, *self._gain.shape)

    @sums.setter
    def sums(self, sums: Floats) -> None:
        self._sums = sums.reshape(3, -1).copy()
        self._follow(self._live)

    def alarmed(self) -> list[int]:
        """The signals that have passed the threshold and are not muted."""
        passed = self._live[self._live_sums[EVIDENCE] > self._live_limits]
        return sorted(set((passed % self._gain.shape[-1]).tolist()))

    def forget(self, signals: list[int]) -> None:
        self.sums[..., signals] = 0
        self._follow(self._live)

    def mute(self, signals: list[int], muted: bool = True) -> None:
        self._limits[..., signals] = np.inf if muted else self.threshold
        self._live_limits, self._disturbed = self._limits.take(self._live), True

    def update(self, x: int | float) -> None:
        means = np.full((1, 1), float(x))
        next(self.update_many(means, np.ones(1), SIDES * means[:, None], np.ones((1, 2, 1))))

    def update_many(self, means: Floats, rows: Floats, excess: Floats, weight: Floats) -> Iterator[int]:
        """Read blocks of many signals, pausing after each with its number.

        `excess` is how far each side lies past what is usual, and `weight` how many independent rows a
        block is worth; both are blocks by sides by signals.
        """
        # Most sums are zero and stay so.
        rising = ((excess * (weight > 0)).max(axis=0) > self._slack) | (self.sums[EVIDENCE] > 0)
        live = np.flatnonzero(rising)
        self._follow(live)
        steps = np.empty((len(means), 3, len(live)))
        excess, weight = (
            array.reshape(len(rows), -1).take(live % excess[0].size, axis=1) for array in (excess, weight)
        )
        steps[:, EVIDENCE] = (excess - self._slack.take(live)) * self._gain.take(live) * weight
        steps[:, ROWS], steps[:, TOTAL] = (
            rows[:, None],
            (means * rows[:, None]).take(live % means.shape[1], axis=1),
        )
        # On this grid sums are exact, so the way that blocks are batched cannot change a result.
        steps = np.rint(steps * _GRID) / _GRID
        block = 0
        while block < len(steps):
            self._disturbed = False
            path = _path(self._live_sums, steps[block:])
            alarms = np.count_nonzero(path[:, EVIDENCE] > self._live_limits, axis=1).astype(bool).tolist()
            for sums, alarm in zip(path, alarms, strict=True):
                self._live_sums, self._drift_detected = sums, alarm
                yield block
                block += 1
                if self._disturbed:
                    break

    def _follow(self, live: Ints) -> None:
        self._live, self._disturbed = live, True
        self._live_sums = self._sums.take(live, axis=1)
        self._live_limits = self._limits.take(live)


def _path(start: Floats, steps: Floats) -> Floats:
    """The sums after each step. All three restart wherever their evidence falls to a new low."""
    totals = np.zeros((len(steps) + 1, *start.shape))
    totals[1:] = steps
    totals[1] += start
    np.cumsum(totals, axis=0, out=totals)
    is_low = totals[:, EVIDENCE] <= np.minimum.accumulate(totals[:, EVIDENCE])
    last_low = np.maximum.accumulate(is_low * np.arange(len(totals))[:, None])
    places = last_low[1:, None] * start.size + np.arange(start.size).reshape(start.shape)
    path: Floats = totals[1:] - totals.take(places)
    return path
