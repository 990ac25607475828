"""Shewhart's chart: one block that lies too far out, whatever came before it."""

from collections.abc import Iterator

import numpy as np

from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead
from robust_agent.drift.streams.evidence import tilt
from robust_agent.drift.streams.weighing import Weighed


@register
class Shewhart(Detector):
    name = "shewhart"

    def read(self, blocks: Weighed) -> Iterator[list[Lead]]:
        shift = blocks.excess.clip(1e-3)
        gain, slack = tilt(shift, self.alarms.stats.skew)
        passed = gain * (shift - slack) * blocks.weight > self.alarms.threshold
        for sides, means, rows in zip(passed, blocks.means, blocks.rows.tolist(), strict=True):
            yield [
                Lead(signal, side, means.item(signal), rows) for side, signal in np.argwhere(sides).tolist()
            ]
