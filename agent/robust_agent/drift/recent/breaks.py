"""river's detectors, each on one series of means.

All that is stored of one is the series, which any of them, in any release of river, can replay.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from robust_agent.drift.recent.window import REACH, Window
from robust_agent.drift.reference.cells import Scores

if TYPE_CHECKING:
    from river.base import DriftDetector

LEAD_IN = 4
"""The means that a test reads from before its start."""


@cache
def _kinds() -> "dict[str, tuple[Callable[[], DriftDetector], float]]":
    """Each detector, and the size on its scale of the smallest step that counts, which it must not miss."""
    from river import drift  # half a second and 90 MB, so not before there are rows to read

    return {
        "page_hinkley": (partial(drift.PageHinkley, min_instances=2, delta=0.25, threshold=0.25, alpha=1), 1),
        # Its bound has a term for values between 0 and 1, which must not outweigh that for their spread.
        "adwin": (partial(drift.ADWIN, delta=0.9, clock=1, min_window_length=1, grace_period=2), 100),
        # Four means that all lie beyond the four before them have a p-value of 2 / 70.
        "kswin": (partial(drift.KSWIN, alpha=0.03, window_size=8, stat_size=4, seed=0), 1),
    }


class BreakTest:
    def __init__(self, name: str, step: float) -> None:
        """`step` is the smallest that counts."""
        make, size = _kinds()[name]
        self._test, self._gain = make(), size / max(step, 1e-12)
        self.quiet = 1 << 30
        """The means that it has read since it last fired."""

    def read(self, means: list[float]) -> "BreakTest":
        test, gain, quiet = self._test, self._gain, self.quiet
        for mean in means:
            test.update(mean * gain)
            quiet = 0 if test.drift_detected else quiet + 1
        self.quiet = quiet
        return self


class Breaks:
    """One test stands on each line. Its other series are replayed when a contrast calls for it."""

    def __init__(self, name: str, window: Window, steps: dict[int, float], fed: int) -> None:
        """`steps` are by standing series, and `fed` is the pools since their tests started."""
        self._name, self._window, self.steps, self.fed = name, window, steps, fed
        self._tests: dict[int, BreakTest] = {}
        self._read = 0

    def catch_up(self) -> None:
        """Tests read several means at a time, which is quicker and changes nothing."""
        if not (due := self.fed - self._read):
            return
        window, self._read = self._window, self.fed
        series = list(self.steps)
        columns = zip(
            series, window.age[series].tolist(), window.history[-due:, series].T.tolist(), strict=True
        )
        for index, age, means in columns:
            if index in self._tests and age > due:
                self._tests[index].read(means)
            elif age > 0:
                self._tests[index] = self._replayed(index, self.steps[index], self.fed + LEAD_IN)

    def fired_within(self, index: int, step: float, pools: int) -> bool:
        self.catch_up()
        if index in self._tests and self._tests[index].quiet <= pools:
            return True
        return self._replayed(index, step, REACH).quiet <= pools

    def _replayed(self, index: int, step: float, pools: int) -> BreakTest:
        means: Scores = self._window.history[-min(pools, self._window.age[index] + LEAD_IN) :, index]
        return BreakTest(self._name, step).read(means.tolist())
