"""The stream's signals, as they serve to compare one value's rows with the others'."""

from collections.abc import Collection

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.drift.episodes.open_alarms import topic_of
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.signals import RATES, Encoder, Signal
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.segments.state import Key
from robust_agent.drift.settings import Settings

_STEP_DEVIATION = 0.85
"""Of the distance between two standard normal scores."""
_FLAG_DEVIATION = 0.2
"""So that by default a fault must reach one more row in twenty."""


def key_of(encoder: Encoder, signal: Signal) -> Key:
    category = ""
    if signal.aspect == "share":
        common = encoder.shares[signal.number - len(encoder.scales)].vocabulary.common
        category = common[signal.part] if signal.part < len(common) else ""
    return signal.line.kind, signal.line.signal, signal.aspect, signal.line.label, category


class Yardstick:
    """Arrays are by live signal. `spread` and `stuck` compare a row with the one before it of the same value,
    since a value's rows lie among the others', and around a level of their own.
    """

    def __init__(
        self, stats: ReferenceStats, settings: Settings, live: Ints, segments: Collection[str]
    ) -> None:
        self.stats, self.live, encoder = stats, live, stats.encoder
        self.signals = [encoder.signals[index] for index in live.tolist()]
        self.keys = [key_of(encoder, signal) for signal in self.signals]
        self.columns = {key: column for column, key in enumerate(self.keys)}
        self.topics = [topic_of(signal) for signal in self.signals]
        names: dict[tuple[str, str], int] = {}
        self.names = np.array([names.setdefault(key[:2], len(names)) for key in self.keys])
        """The signals of one input share a number."""
        self.inputs = np.array([key[0] == "input" for key in self.keys])
        self.spreads, self.stuck = self.having("spread"), self.having("stuck")
        self.faults, self.flags = self.having(*FAULTS, "unseen"), self.having(*RATES)
        """A row with a fault has no place and no share."""
        own = np.where(np.isfinite(stats.deviation), stats.deviation, 1)[live]
        self.deviation: Floats = np.where(self.spreads, _STEP_DEVIATION, own)
        self.mean: Floats = np.where(self.spreads, np.nan, stats.mean[live])
        self.long_run: Floats = (stats.fast + stats.slow)[live].clip(1)
        self.jump: Floats = np.where(self.spreads, _STEP_DEVIATION, stats.skew.max(axis=0)[live] * own)
        """The size of the rare events of which a skewed signal is made."""
        self.unit: Floats = np.where(self.flags, _FLAG_DEVIATION, self.deviation)
        self.in_runs = bool(settings.cadence)
        self.least_shift = 1.25 * settings.min_shift
        self.sides: Flags = stats.watched[:, live]
        # The shares of a segment's own values are the mix.
        of_segment = np.array([key[0] == "input" and key[1] in segments for key in self.keys])
        self.judged: Flags = self.sides.any(axis=0) & ~(of_segment & ~self.having(*FAULTS))
        # A value's product of two inputs moves with their weather.
        self.tested: Flags = self.judged & ~self.having("dependence")

    def having(self, *aspects: str) -> Flags:
        return np.array([signal.aspect in aspects for signal in self.signals])

    def of_input(self, column: int) -> Ints:
        """All the signals of the same input, or output."""
        return np.flatnonzero(self.names == self.names[column])

    def of_topic(self, topic: tuple[str, str, str]) -> Ints:
        return np.flatnonzero([it == topic for it in self.topics])

    def sibling(self, column: int, aspect: str) -> int | None:
        kind, name, _, label, _ = self.keys[column]
        return self.columns.get((kind, name, aspect, label, ""))


def always_live(encoder: Encoder, segments: Collection[str]) -> Ints:
    """Not the shares of a segment's own values, which are never judged."""
    own = [it.line.kind == "input" and it.line.signal in segments for it in encoder.signals]
    return np.flatnonzero(~encoder.having(*RATES) & ~(encoder.having("share") & own))
