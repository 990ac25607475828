"""Sudden change against the recent past, by river's Page-Hinkley test."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.streams.evidence import tilt
from robust_agent.drift.streams.weighing import SUDDEN_SLACK, Weighed

if TYPE_CHECKING:
    from river.drift import PageHinkley

HISTORY = 128
"""A test restarts from the last quarter of its means when it has read this many."""
_POOL_ROWS = 100
"""river takes one number at a time, so it reads the means of several blocks."""


@register
class Steps(Detector):
    """A further step in an input that has already moved; with no reference, a step in any place or share."""

    name = "page_hinkley"
    relative = True

    class State(msgspec.Struct):
        pool: Floats | None = None
        """Each signal's total over the `pooled_rows` that the tests have yet to read."""
        pooled_rows: int = 0
        histories: dict[int, Floats] = {}
        """The means that each test has read."""
        pool_rows: list[int] = []
        """The rows behind as many recent means."""

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        stats = alarms.stats
        self._tests = {index: SuddenChange(means.tolist()) for index, means in state.histories.items()}
        self._gain = tilt(np.ones(1), stats.skew.max(axis=0))[0]
        self._slack = max(SUDDEN_SLACK, alarms.settings.min_shift / 2) + stats.cycles.reach(len(stats.mean))
        if state.pool is None:
            state.pool, usual = np.zeros_like(stats.mean), [0.0] * (stats.rows // _POOL_ROWS)
            free = stats.encoder.having("place", "share") & stats.watched[0] & alarms.floating
            self._tests = {index: SuddenChange(usual) for index in np.flatnonzero(free).tolist()}

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        state = self.state
        for block, size in enumerate(blocks.rows.tolist()):
            if self._tests:
                state.pool += blocks.means[block] * size
                state.pooled_rows += size
            yield self._read_pool(blocks, block) if state.pooled_rows >= _POOL_ROWS else ()

    def saved(self) -> Any:
        self.state.histories = {index: np.array(test.history) for index, test in self._tests.items()}
        return self.state

    def opened(self, topic: Topic) -> None:
        signal = self.alarms.stats.encoder.signals[self.alarms.open[topic].signal]
        if (
            not self.alarms.floating
            and topic.aspect == "shape"
            and signal.line.role not in ("category", "rate")
        ):
            self._tests[signal.number] = SuddenChange()

    def forget(self, topic: Topic) -> None:
        for index in () if self.alarms.floating else self.alarms.members[topic]:
            self._tests.pop(index, None)

    def _read_pool(self, blocks: Weighed, block: int) -> Iterator[Lead]:
        state, alarms, rows = self.state, self.alarms, self.state.pooled_rows
        means, state.pool_rows = (state.pool / rows).tolist(), [*state.pool_rows[1 - HISTORY :], rows]
        state.pool[:] = state.pooled_rows = 0
        worth = blocks.worth[block] * rows / blocks.rows[block]
        thresholds = (alarms.threshold / (self._gain * worth)).tolist()
        # The slack is rounded because a test has to be replayed whenever it changes.
        slacks = (self._slack + (blocks.margin[0] - alarms.stats.margin[0]).round(1)).tolist()
        for index, test in list(self._tests.items()):
            held = alarms.open.get(alarms.topics[index])
            # An input that has changed may also have grown noisier.
            noise = 1.0 if held is None else (1 + min(abs(held.level), 2.0)) ** 2
            if test.update(means[index], slacks[index], thresholds[index] * noise):
                pools, before, after = test.restart()
                moved_away = abs(after) > slacks[index] and (abs(after) > abs(before) or after * before < 0)
                if held is None or (moved_away and not alarms.floating):
                    side = after < (before if held is None else 0)
                    yield Lead(index, int(side), after, sum(state.pool_rows[-pools:]))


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
