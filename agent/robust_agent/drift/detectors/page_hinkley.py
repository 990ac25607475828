"""Sudden change against the recent past, by river's Page-Hinkley test."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from river.drift import PageHinkley

HISTORY = 128
"""A test restarts from the last quarter of its means when it has read this many."""


class SuddenChange:
    """One signal's test. Its state is the means that it has read, which any release of river can replay."""

    def __init__(self, history: Iterable[float] = ()) -> None:
        self.history = list(history)
        self._test: PageHinkley | None = None

    def update(self, mean: float, slack: float, threshold: float) -> bool:
        if len(self.history) >= HISTORY:
            self.history, self._test = self.history[-HISTORY // 4 :], None
        if self._test is None or self._test.delta != slack:
            from river.drift import PageHinkley  # a second and 90 MB, so not before a test runs

            self._test = PageHinkley(min_instances=2, delta=slack, threshold=math.inf, alpha=1)
            for earlier in self.history:
                self._test.update(earlier)
        self._test.threshold = threshold
        self._test.update(mean)
        self.history.append(mean)
        return self._test.drift_detected

    def restart(self) -> tuple[int, float, float]:
        """Start again from the likeliest break. Gives the means since it, and the levels around it."""
        history = np.array(self.history)
        before = np.arange(1, len(history))
        contrast = np.cumsum(history - history.mean())[:-1] ** 2 / (before * before[::-1])
        split = int(contrast.argmax()) + 1
        # The break's own mean is part old, part new.
        self.history, self._test = self.history[split + 1 :], None
        return len(history) - split, float(history[:split].mean()), float(history[split:].mean())
