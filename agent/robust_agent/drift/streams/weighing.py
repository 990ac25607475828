"""How far blocks lie from what is usual for their hour, and how much each counts as evidence."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.recent.values import Values
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.signals import NEAR_STEPS, PAIRS, RATES
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.allowance import FASTEST, Learned
from robust_agent.drift.streams.blocks import BLOCK_ROWS, Blocks
from robust_agent.drift.streams.evidence import SIDES

_GROSS_SHIFT = 1.25
"""In deviations: against a rolling reference, a place builds evidence only past this."""
_GLIDING_STEP = 0.25
"""A mean squared step; that of independent rows is 2."""
SAME_PACE = 1.5


class Weighed(NamedTuple):
    """What detectors read. The first axis is the block, and the last the standardised signal."""

    rows: Ints
    means: Floats
    residuals: Floats
    """The means less their rhythms."""
    worth: Floats
    """The independent rows that a block is worth."""
    excess: Floats
    """By sides too: how far a mean lies past what is usual."""
    weight: Floats
    """By sides too: `worth`, as evidence against the reference. Zero where that side is not watched."""
    margin: Floats
    """Sides by signals, for all these blocks: the doubt about the reference's mean."""
    times: tuple[list[int], list[int]]
    """Of each block's first and last row."""
    values: Values


class Weigher:
    def __init__(
        self, stats: ReferenceStats, cadence: int | None, *, floating: bool, provisional: bool
    ) -> None:
        self._stats, self._cadence = stats, cadence
        encoder = stats.encoder
        # A rolling reference shows faults and gross shifts. Lesser ones are for the recent past to show.
        self._watched = stats.watched & (encoder.having("place", *RATES) | (not floating))
        self._leeway = _GROSS_SHIFT * (encoder.having("place") & floating)
        self._if_steady = encoder.having("place", "stuck", "unseen", "repeated", *FAULTS) & floating
        self._if_steady_or_old = encoder.having("beyond") & floating
        if provisional:
            varies = np.isfinite(stats.deviation[encoder.line_numbers])
            self._watched &= encoder.having(*FAULTS) | (encoder.having("place", "beyond", "stuck") & varies)
        self._may_glide = stats.wandering & stats.encoder.having("place")

    def weigh(self, blocks: Blocks, values: Values, learned: Learned) -> Weighed:
        stats = self._stats
        means = (blocks.sums / blocks.rows[:, None] - stats.mean) / stats.deviation
        residuals, usual = means, np.maximum(learned.margin, self._leeway)
        if len(stats.cycles.signals):
            centre, sides = stats.cycles.band(blocks.hours, len(stats.mean))
            residuals, usual = means - centre, usual + self._widened(sides, blocks)
        haste = np.maximum(self._haste(blocks), learned.haste)[:, None]
        worth = blocks.rows[:, None] / (learned.long_run_variance + stats.slow * haste)
        # A coarse value, such as the hour, repeats for longer the faster the rows come.
        unsure = stats.coarse & ((haste > SAME_PACE) | (not stats.dated))
        if learned.restless is not None:
            muted = self._if_steady | (self._if_steady_or_old & learned.new)
            unsure |= muted & learned.restless[stats.encoder.sources]
        # Where a rare event is more usual, it is also noisier.
        weight = (worth * ~unsure)[:, None] * (self._watched / (1 + stats.skew * np.maximum(usual, 0)))
        excess = SIDES * means[:, None] - usual
        times = blocks.first.tolist(), blocks.last.tolist()
        return Weighed(blocks.rows, means, residuals, worth, excess, weight, learned.margin, times, values)

    def _widened(self, sides: Floats, blocks: Blocks) -> Floats:
        """Rows whose timestamps do not follow a rhythm sit at the overall mean, so that is usual too. Only
        where a wandering signal glides from row to row are its timestamps known to be true.
        """
        lines = self._stats.encoder.line_numbers
        smooth = blocks.textures[:, NEAR_STEPS, lines] < _GLIDING_STEP * blocks.textures[:, PAIRS, lines]
        return np.where((self._may_glide & smooth)[:, None], sides, np.maximum(sides, 0))

    def _haste(self, blocks: Blocks) -> Floats:
        """How many times faster than in the reference the rows come."""
        spans = self._cadence * BLOCK_ROWS / blocks.rows if self._cadence else blocks.last - blocks.first
        haste: Floats = (self._stats.block_span / (spans + 1)).clip(1, FASTEST)
        return haste
