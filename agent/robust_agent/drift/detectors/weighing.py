"""How far blocks lie from what is usual for their hour, and how much each counts as evidence."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.drift.detectors.allowance import FASTEST, Learned
from robust_agent.drift.detectors.blocks import BLOCK_ROWS, Blocks
from robust_agent.drift.detectors.evidence import SIDES
from robust_agent.drift.reference.signals import NEAR_STEPS, PAIRS, RATES
from robust_agent.drift.reference.stats import ReferenceStats

SUDDEN_SLACK = 0.5
"""Against the recent past, only a step of more than this many deviations counts."""
_GLIDING_STEP = 0.25
"""A mean squared step; that of independent rows is 2."""
_SAME_PACE = 1.5


class Levels(NamedTuple):
    """Blocks by signals, standardised."""

    means: Floats
    residuals: Floats
    """The means less their rhythms."""
    rhythm: Floats
    """By sides too: how far from the overall mean the rhythm allows."""


class Weights(NamedTuple):
    worth: Floats
    """Blocks by signals: the independent rows that a block is worth."""
    excess: Floats
    weight: Floats
    """Blocks by sides by signals, for the pinned sums."""


class Weigher:
    def __init__(self, norms: ReferenceStats, cadence: int | None, *, floating: bool) -> None:
        self._norms, self._cadence = norms, cadence
        self.unpinned = norms.encoder.having("place", "share") & floating
        self._watched = norms.watched & ~self.unpinned
        self._leeway = SUDDEN_SLACK * (~norms.encoder.having(*RATES) & floating)
        self._may_glide = norms.wandering & norms.encoder.having("place")

    def levels(self, blocks: Blocks) -> Levels:
        norms = self._norms
        means = (blocks.sums / blocks.rows[:, None] - norms.mean) / norms.deviation
        band = norms.cycles.band(blocks.hours, len(norms.mean))
        return Levels(means, means - band.centre, self._widened(band.sides, blocks))

    def weights(self, blocks: Blocks, levels: Levels, learned: Learned) -> Weights:
        norms = self._norms
        usual = levels.rhythm + (learned.margin + self._leeway)
        haste = np.maximum(self._haste(blocks), learned.haste)[:, None]
        worth = blocks.rows[:, None] / (learned.inertia + norms.slow * haste)
        # A coarse value, such as the hour, repeats for longer the faster the rows come.
        unsure = norms.coarse & ((haste > _SAME_PACE) | (not norms.dated))
        # Where a rare event is more usual, it is also noisier.
        weight = (worth * ~unsure)[:, None] * self._watched / (1 + norms.skew * np.maximum(usual, 0))
        return Weights(worth, SIDES * levels.means[:, None] - usual, weight)

    def _widened(self, sides: Floats, blocks: Blocks) -> Floats:
        """Rows whose timestamps do not follow a rhythm sit at the overall mean, so that is usual too. Only
        where a wandering signal glides from row to row are its timestamps known to be true.
        """
        if not len(self._norms.cycles.signals):
            return sides
        lines = self._norms.encoder.line_numbers
        smooth = blocks.textures[:, NEAR_STEPS, lines] < _GLIDING_STEP * blocks.textures[:, PAIRS, lines]
        return np.where((self._may_glide & smooth)[:, None], sides, np.maximum(sides, 0))

    def _haste(self, blocks: Blocks) -> Floats:
        """How many times faster than in the reference the rows come."""
        spans = self._cadence * BLOCK_ROWS / blocks.rows if self._cadence else blocks.last - blocks.first
        haste: Floats = (self._norms.block_span / (spans + 1)).clip(1, FASTEST)
        return haste
