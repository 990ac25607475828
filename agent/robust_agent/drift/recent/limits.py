"""How large a contrast must be to count as a step."""

import math
from statistics import NormalDist

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.drift.episodes.open_alarms import OpenAlarms
from robust_agent.drift.recent.habits import FEWEST, Habits
from robust_agent.drift.recent.series import Series
from robust_agent.drift.recent.window import BEFORE, GRAINS, NEEDED, REACH, WIDTHS, Window
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.signals import RATES

SUDDEN = 0.5
"""The least step that counts, in deviations, unless a change is open."""
_ACROSS = 3.0
"""And while a few first rows stand in, whose ranks reach no further than 2.3."""
_OUTSIDE = 0.6
"""Of its limit, what is enough for a median's step to well outside the range that it has had."""
_SPREAD = np.sqrt(1 / WIDTHS + 1 / BEFORE)[:, None]


class Review(msgspec.Struct):
    """What limits rest on. It changes only at fixed pools, so that batching cannot matter."""

    rows: int
    worth: Floats
    """A pool's rows, and by signal the independent rows that they are worth."""
    doubt: Floats
    """By signal: room for cycles that the reference could not show."""
    restless: Flags
    """By series."""
    young: bool


class Limits:
    """A steady signal's limit follows from its long-run variance. Any other's follows from its habits."""

    def __init__(self, alarms: OpenAlarms, series: Series) -> None:
        self._alarms, self._series = alarms, series
        self._rates, self._unseen = series.having(*RATES), series.having("unseen")
        self._numeric = series.lines < series.numbers
        self._may_step = series.watched.any(axis=0) & ~series.having("stuck", "repeated")
        self._may_step &= series.is_central | (not alarms.provisional)
        self._tied = np.append(series.tied, np.zeros(series.size - series.numbers, bool))
        self._rhythm = alarms.stats.cycles.reach(len(alarms.topics))
        self.usual: Floats
        self.least: Scores
        """Widths by series: the limits, and the least that `passed` may take for them."""
        self.raw_lines: Flags
        """By number: its raw series are followed."""

    def revise(self, habits: Habits, review: Review) -> None:
        alarms, series = self._alarms, self._series
        is_open = np.zeros(series.size, bool)
        for topic in alarms.open:
            is_open[series.members[topic]] = True
        limits, floor = self._by_noise(habits, review), self._floor(review, is_open)
        if alarms.floating:  # Where narrow contrasts are sure enough, wider ones would add only slow drift.
            limits[2:][(limits[:-2] < floor) & ~review.restless] = np.inf
        limits = np.maximum(limits, floor)
        limits[:, ~self._armed(review.restless, is_open)] = np.inf
        self.usual, self.least = limits, limits.astype(np.float32)
        self.least[:, series.medians] *= _OUTSIDE

    def passed(self, index: int, window: Window, habits: Habits, contrasts: Scores) -> int | None:
        """The narrowest width whose contrast passes its limit, given the series' latest noise."""
        series, age, line = self._series, window.age[index], self._series.lines[index]
        limits = self.usual[:, index] * (1.3 if age < 4 else 1) * self.discount(index, window)
        if series.is_raw[index]:
            if age <= GRAINS:
                return None
            if index < series.logs.start:
                known = habits.count[0, series.gauges[index]] >= FEWEST
                limits = limits.clip(window.grain(line) * (1 if known else 16))
            elif series.tied[line]:  # Its size jumps as its common values come and go.
                low, high = series.usual[:, line]
                if low <= window.history[-1, series.medians][line] <= high:
                    limits = limits.clip(math.log(200))
        elif self._numeric[index] and not self._alarms.calm[line]:  # It may also have grown noisier.
            levels = series.unsteadied(window.history[-3:-1].mean(axis=0))
            place, size = levels[line], 0.8 + 0.6 * levels[series.numbers + line]
            limits = limits * math.sqrt(max(1, math.pi / 2 * (size**2 - place**2)))
        passed = (
            (abs(contrasts) > limits) & (age >= NEEDED[:, 0]) & series.watched[(contrasts < 0) * 1, index]
        )
        return int(passed.argmax()) if passed.any() else None

    def discount(self, index: int, window: Window) -> float:
        series, means = self._series, window.history[:, index]
        if not series.medians.start <= index < series.medians.stop or series.tied[series.lines[index]]:
            return 1
        (least, most), was = series.ends[:, series.lines[index]], np.median(means[-REACH:])
        return _OUTSIDE if least <= was <= most and not least <= (was + 3 * means[-1]) / 4 <= most else 1

    def _by_noise(self, habits: Habits, review: Review) -> Floats:
        alarms, series = self._alarms, self._series
        # Each side of a signal has the share of the budget that it has in the cumulative sums.
        deviations = -NormalDist().inv_cdf(min(1e-3, math.exp(-alarms.threshold) * review.rows / 100))
        widest = 8 if alarms.floating or not review.young else 12
        least, most = (bound.take(series.gauges, axis=1) for bound in habits.bounds(deviations, widest))
        limits = np.empty_like(most)
        limits[:, series.scored] = _SPREAD * (deviations / np.sqrt(np.maximum(review.worth, 1e-9)))
        limits[:, series.medians], limits[:, series.logs] = 4 * series.extent, math.log(100)
        # Before its habits are known, only a gross step counts in a series that has to go by them.
        by_habits = review.restless | series.is_raw
        most[0] = np.where(np.isinf(most[0]), limits[0], most[0])
        found: Floats = np.maximum(np.where(by_habits, most, limits), least)
        return found

    def _floor(self, review: Review, is_open: Flags) -> Floats:
        alarms, series, least = self._alarms, self._series, self._alarms.settings.min_shift
        floor = np.where(is_open, 1.5 * least, max(_ACROSS if alarms.provisional else SUDDEN, least))
        # A change flattens a rhythm in ranks, and a young stream has not shown how it keeps to one.
        floor[series.scored] += 2 * (self._rhythm + review.doubt) * (is_open[series.scored] | review.young)
        whole_range = series.tied | (review.young and not alarms.floating)
        floor[series.medians] = np.where(whole_range, series.extent, series.middle / 2.5)
        floor[series.logs] = math.log(100 if review.young else 8)
        return floor

    def _armed(self, restless: Flags, is_open: Flags) -> Flags:
        series = self._series
        armed = series.is_central | is_open
        if self._alarms.floating:
            armed |= ~self._rates | (restless & (self._unseen | series.is_fault))
            # A restless number soon leaves the ranks of its rolling reference behind.
            armed &= ~(restless & self._numeric)
        else:  # Showers come in bursts that no habit foretells.
            armed &= ~(self._tied & restless) | is_open
            armed &= ~(restless & self._numeric & self._rates)
        armed[series.raw] = (restless | is_open)[series.raw]
        self.raw_lines = armed[series.medians] | self._alarms.floating
        found: Flags = armed & self._may_step
        return found
