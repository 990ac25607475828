"""A further rise of a loss that has already risen: Page's test again, against the level since the alarm."""

import math
from collections.abc import Iterable, Iterator
from itertools import repeat

import msgspec
import numpy as np

from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.streams.evidence import tilt
from robust_agent.drift.streams.weighing import Weighed

_SHIFT = 0.7
"""In deviations at the present level. The days and river's detectors find lesser ones."""
_FEWEST_BLOCKS = 4


class Sums(msgspec.Struct, array_like=True):
    """Over some blocks, each weighted by the independent rows that it is worth."""

    blocks: int = 0
    rows: int = 0
    worth: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Sums(*map(sum, pairs))

    @property
    def mean(self) -> float:
        return self.total / self.worth

    @property
    def variance(self) -> float:
        """Of one independent row."""
        return (self.squares - self.total * self.mean) / (self.blocks - 1)


@register
class Collapse(Detector):
    name = "collapse"
    relative = True

    class State(msgspec.Struct):
        usual: Sums = msgspec.field(default_factory=Sums)
        rising: Sums = msgspec.field(default_factory=Sums)
        """The blocks since the alarm: up to where the evidence was last zero, and from there."""
        evidence: float = 0.0

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        places = np.flatnonzero(alarms.stats.encoder.having("place")).tolist()
        self._signal = next((it for it in places if alarms.topics[it].kind == "loss"), None)

    def opened(self, topic: Topic) -> None:
        if topic.kind == "loss" and topic.aspect == "shape":
            self.state = self.State()

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        if (signal := self._signal) is None:
            yield from repeat((), len(blocks.rows))
            return
        # Not the allowance that is learned from production, which takes the first rise for a slow swing.
        long_run = float(self.alarms.stats.fast[signal] + self.alarms.stats.slow[signal])
        for block, latest in enumerate(blocks.times[1]):
            held = self.alarms.open.get(self.alarms.topics[signal])
            if held is None or latest < held.change.onset:
                yield ()
                continue
            rows, mean = blocks.rows.item(block), blocks.residuals.item(block, signal)
            worth = rows / long_run
            yield self._read(signal, Sums(1, rows, worth, worth * mean, worth * mean**2))

    def _read(self, signal: int, block: Sums) -> list[Lead]:
        state, leads = self.state, []
        state.rising += block
        if state.usual.blocks >= _FEWEST_BLOCKS:
            state.evidence += self._likelihood_ratio(signal, block)
        if state.evidence > self.alarms.threshold:
            leads.append(Lead(signal, 0, state.rising.mean, state.rising.rows))
        if leads or state.evidence <= 0:
            self.state = self.State(state.usual + state.rising)
        return leads

    def _likelihood_ratio(self, signal: int, block: Sums) -> float:
        usual, skew = self.state.usual, self.alarms.stats.skew.item(0, signal)
        # Where errors are more usual, they are also noisier.
        deviation = math.sqrt(max(1, 1 + skew * usual.mean, usual.variance))
        gain, slack = tilt(np.array(_SHIFT), np.array(skew / deviation))
        doubt = 2.5 / math.sqrt(usual.worth)
        return float(block.worth * gain * ((block.mean - usual.mean) / deviation - slack - doubt))
