"""The series that are compared with their own past: every signal, and each number's median and log size."""

from functools import cached_property

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.episodes.open_alarms import OpenAlarms, Topic
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.evidence import SIDES
from robust_agent.drift.streams.weighing import Weighed

_HUGE = 1e15


def units(stats: ReferenceStats) -> Floats:
    """Each number's origin and unit, in which single precision holds its medians and their squares."""
    _, low, median, high, _ = np.nan_to_num(_quantiles(stats)) / 2
    return np.array([2 * median, np.where(high > low, high - low, np.where(median, abs(median), 1))])


def _quantiles(stats: ReferenceStats) -> Floats:
    return np.array([scale.quantiles for scale in stats.encoder.scales]).reshape(-1, 5).T


class Series:
    """Arrays are by series, unless they say otherwise. The medians and the log sizes are the raw series."""

    def __init__(self, alarms: OpenAlarms, units: Floats) -> None:
        stats, encoder = alarms.stats, alarms.stats.encoder
        self._encoder, self.units = encoder, units
        self._rises, self._falls = SIDES * stats.skew / 4
        size, count = len(encoder.signals), len(encoder.scales)
        self.size, self.numbers = size + 2 * count, count
        self.scored, self.raw = slice(size), slice(size, self.size)
        self.medians, self.logs = slice(size, size + count), slice(size + count, self.size)
        self.signals = np.concatenate([np.arange(size), np.arange(count), np.arange(count)])
        """For a raw series, its line's place."""
        self.lines = encoder.sources[self.signals]
        self.is_raw, self.is_fault = np.arange(self.size) >= size, self.having(*FAULTS)
        self.is_central = self.having("place", "share")
        self._alarms = alarms

        self.watched = stats.watched[:, self.signals]
        """By sides too. An input that was constant has no place to watch, but may come to have a median."""
        self.watched[:, self.raw] |= np.array([it.kind == "input" for it in encoder.lines.numbers] * 2, bool)
        self.watched[:, self.raw] &= np.array([it.role != "rate" for it in encoder.lines.numbers] * 2, bool)

        varying = (np.arange(self.size) >= 4 * count) & ~self.is_fault & ~self.is_raw
        self.gauges = np.arange(self.size)
        """A category's signals share one. So gauges depend on the lines alone, and outlive a reference."""
        self.gauges[self.is_fault | self.is_raw] += encoder.line_count - varying.sum()
        self.gauges[varying] = 4 * count + self.lines[varying]
        self.gauge_count = self.size - int(varying.sum()) + encoder.line_count

        with np.errstate(all="ignore"):
            least, low, _, high, most = _quantiles(stats)
            self.ends, self.usual = ([[least, most], [low, high]] - units[0]) / units[1]
            self.extent, self.middle = np.nan_to_num([most - least, high - low] / units[1]).clip(max=_HUGE)
        self.tied = np.array([not scale.can_stick.all() for scale in encoder.scales], bool)
        """By number, in the reference: its range, that of its middle 80%, and whether one value is common."""

    @cached_property
    def members(self) -> dict[Topic, Ints]:
        members = {topic: list(signals) for topic, signals in self._alarms.members.items()}
        for index in range(self.raw.start, self.size):
            members[self._alarms.topics[self.signals[index]]].append(index)
        return {topic: np.array(its) for topic, its in members.items()}

    def having(self, *aspects: str) -> Flags:
        return self._encoder.having(*aspects).take(self.signals)

    def scores(self, blocks: Weighed) -> Floats:
        """Blocks by signals. NaN where a line has no value."""
        absent = blocks.values.present < 0.5
        if not absent.any():
            return blocks.residuals
        absent = absent.take(self.lines[self.scored], axis=1, mode="clip") & ~self.is_fault[self.scored]
        return np.where(absent, np.nan, blocks.residuals)

    def raws(self, blocks: Weighed) -> Floats:
        """Blocks by raw series, and then by the grain of each median: a move of it that says nothing."""
        ranks = blocks.values.ranks
        with np.errstate(all="ignore"):
            moved = np.array([ranks.median - self.units[0], ranks.size, ranks.extent]) / self.units[1]
            moved[:2, blocks.values.present[:, : self.numbers] < 0.5] = np.nan
            median, size, extent = moved.clip(-_HUGE, _HUGE)
            logs = np.log(np.where(size > 0, size, np.nan))
        return np.hstack([median, logs, np.fmax(extent * np.where(ranks.tied, 1.5, 0.25), 0)])

    def median(self, levels: Scores, line: int) -> float:
        """In the number's own units."""
        origin, unit = self.units[:, line].tolist()
        return float(origin + unit * float(levels[self.medians][line]))

    def steadied(self, levels: Floats) -> Floats:
        """Of the signals, on a scale where an event's noise does not grow with its rate."""
        found: Floats = levels / (0.5 + np.sqrt(0.25 + self._skewed(levels)))
        return found

    def unsteadied(self, levels: Scores) -> Floats:
        levels = levels[self.scored]
        found: Floats = levels * (1 + self._skewed(levels))
        return found

    def _skewed(self, levels: Floats | Scores) -> Floats:
        skewed: Floats = np.maximum(self._rises * levels, self._falls * levels)
        return skewed
