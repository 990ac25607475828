"""river's detectors, each on one series of means.

All that is stored of one is the series, which any of them, in any release of river, can replay.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from river.base import DriftDetector


def _make(name: str) -> "DriftDetector":
    """For means in units of the smallest step that counts, which none of them should miss."""
    from river import drift  # half a second and 90 MB, so not before there are rows to read

    kinds: dict[str, Callable[[], DriftDetector]] = {
        "page_hinkley": lambda: drift.PageHinkley(min_instances=2, delta=0.25, threshold=0.25, alpha=1),
        "adwin": lambda: drift.ADWIN(delta=0.9, clock=1, min_window_length=1, grace_period=2),
        # Four means that all lie beyond the four before them have a p-value of 2 / 70.
        "kswin": lambda: drift.KSWIN(alpha=0.03, window_size=8, stat_size=4, seed=0),
    }
    return kinds[name]()


class BreakTest:
    def __init__(self, name: str, step: float, means: Iterable[float]) -> None:
        """`step` is the smallest that counts, and `means` are those so far."""
        self._test = _make(name)
        # ADWIN's bound has a term for values between 0 and 1, which must not outweigh that for their spread.
        self._gain = (100 if name == "adwin" else 1) / step
        self.read = 0
        self.fired = -(1 << 30)
        """How many means it has read, and had read when it last fired."""
        for mean in means:
            self.update(mean)

    def update(self, mean: float) -> None:
        self._test.update(mean * self._gain)
        self.read += 1
        if self._test.drift_detected:
            self.fired = self.read
