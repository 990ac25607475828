"""What early production says about the order of rows, which a shuffled, sorted or thin reference cannot."""

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.times import DAY
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.signals import (
    FAR,
    FAR_PAIRS,
    FAR_STEPS,
    NEAR_STEPS,
    PAIRS,
    RATES,
    SQUARES,
    SUMS,
)
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.evidence import chance_ratio, sampling_margin

_LEARNING_ROWS, _LEARNING_SPAN = 20_000, 8 * DAY
"""Learning stops once production has passed both."""
FASTEST = 1000.0
_MOST_VARIANCE = 2000.0
_LARGEST_MARGIN = 0.5
_BATCH_BLOCKS = tuple(2 * 4**level for level in range(8))
_SHORT_LEVELS = 2
_LONGEST_STILL = 1500
"""A line that has not moved in so many rows has stopped, and is not merely slow."""
_ROWS_FOR_RHYTHMS = 5000
_RESTLESS = 4
_FEW_ROWS = 100
"""So few understate a long-run variance."""


class Learned(msgspec.Struct):
    long_run_variance: Floats = msgspec.field(name="inertia")
    margin: Floats
    """What the detectors allow for: each signal's fast part, and the doubt about its mean on each side."""
    textures: Floats
    total: Floats
    batches: Floats
    """For each length of batch: the total at its start, the last one's mean, and the sum and the largest of
    the squared steps between means."""
    haste: float = 1.0
    """How many times faster than in the reference the rows have come, on average."""
    blocks: int = 0
    done: bool = False
    restless: Flags | None = None
    """By line, as of the last review: it follows the clock, the weather or the like."""
    wandered: Flags | None = None
    """By line: it has shown itself restless in another way, or under an earlier rolling reference."""
    alarms: dict[int, tuple[int, int]] = {}
    """By line, with no reference: how many changes have come in succession, and when the last did."""
    new: bool = True
    """As of the last review, the stream was too young to have shown a restless line's range."""
    earlier: int = 0
    """The time for which the stream ran under earlier rolling references."""


def nothing_learned(stats: ReferenceStats) -> Learned:
    size, levels = len(stats.mean), len(_BATCH_BLOCKS)
    return Learned(
        stats.fast, stats.margin, np.zeros_like(stats.textures), np.zeros(size), np.zeros((levels, 4, size))
    )


def restless_lines(stats: ReferenceStats, long_run_variance: Floats) -> Flags:
    """Those whose place or shares have a rhythm, or linger for several rows."""
    restless = long_run_variance + stats.slow > _RESTLESS * (1 if stats.rows > _FEW_ROWS else 0.6)
    restless[stats.cycles.signals] = True
    restless &= stats.encoder.having("place", "share")
    return np.bincount(stats.encoder.sources, restless) > 0


class Allowance:
    """Learns from the steps between rows and between batches. A shift makes one step at most, so it is not
    mistaken for long-run variance, and alarms from the first row.
    """

    def __init__(self, stats: ReferenceStats, learned: Learned) -> None:
        self._stats, self.learned = stats, learned
        encoder, count = stats.encoder, len(stats.encoder.scales)
        self._lines = encoder.line_numbers
        self._follows = ~encoder.having(*FAULTS) & ~stats.wandering
        self._centred = ~encoder.having(*RATES) & ~stats.wandering
        self._cyclic = ~encoder.having(*FAULTS, "stuck", "unseen", "repeated")
        self._outcomes = self._centred & [signal.line.kind == "outcome" for signal in encoder.signals]
        self._near = _mean(stats.textures, NEAR_STEPS, PAIRS)
        self._far = _mean(stats.textures, FAR_STEPS, FAR_PAIRS)
        self._continuous = np.zeros(encoder.line_count, bool)
        self._continuous[:count] = [scale.can_stick.all() for scale in encoder.scales]
        mixed = [1 - shares.expected @ shares.expected for shares in encoder.shares]
        unrelated = np.append(2 * _variance(stats.textures)[:count], mixed)
        self._roughness = (self._near / unrelated.clip(1e-9)).clip(1e-4, 1)

    def note_textures(self, textures: Floats) -> None:
        self.learned.blocks += len(textures)
        self.learned.textures += textures.sum(axis=0)

    def note_means(self, residuals: Floats) -> None:
        """Of the blocks last noted. They are added singly, so that batching cannot change the rounding."""
        learned, before = self.learned, self.learned.blocks - len(residuals)
        totals = np.vstack([learned.total, residuals]).cumsum(axis=0)
        learned.total = totals[-1].copy()
        for length, (start, previous, squares, largest) in zip(_BATCH_BLOCKS, learned.batches, strict=True):
            if not len(ends := totals[length - before % length :: length]):
                break
            means = np.diff(np.vstack([start, ends]), axis=0) / length
            steps = np.square(np.diff(np.vstack([previous, means]), axis=0))
            steps[0] *= before >= length  # The first batch has none before it.
            start[:], previous[:] = ends[-1], means[-1]
            squares[:] = np.vstack([squares, steps]).cumsum(axis=0)[-1]
            np.maximum(largest, steps.max(axis=0), out=largest)

    def review(self, span: int) -> None:
        """Revise the allowances, after production has run for `span`."""
        stats, learned = self._stats, self.learned
        learned.haste = min(max(1.0, learned.blocks * stats.block_span / (span + 1)), FASTEST)
        # A thin sample has too few rows in each hour to show a rhythm.
        blind = not stats.dated or (stats.rows < _ROWS_FOR_RHYTHMS and learned.haste > 3)
        factor = self._variance_factor()
        by_rows = (stats.fast * factor[self._lines]).clip(max=_MOST_VARIANCE) * self._follows
        long_run = np.maximum(stats.fast, by_rows)
        by_batches = self._allan_variance(
            long_run + stats.slow, _BATCH_BLOCKS if blind else _BATCH_BLOCKS[:_SHORT_LEVELS]
        )
        learned.long_run_variance = np.maximum(long_run, by_batches * self._centred)
        # A reference drawn from such traffic is less sure of its mean than it seemed.
        doubt = sampling_margin(learned.long_run_variance, stats.skew, stats.rows).clip(max=_LARGEST_MARGIN)
        learned.margin = np.maximum(
            stats.margin, doubt * (learned.long_run_variance > stats.fast) * self._centred
        )
        if blind:
            slow = self._slow_variance(factor, cycles_seen=span >= 2 * DAY)
            learned.margin += 2 * np.sqrt(slow)[self._lines] * self._cyclic
            # Labels come without the inputs that would reveal a cycle, so at first one is assumed.
            if span < 2 * DAY and learned.blocks * BLOCK_ROWS < _LEARNING_ROWS:
                learned.margin += _LARGEST_MARGIN * self._outcomes
        learned.done = learned.blocks * BLOCK_ROWS >= _LEARNING_ROWS and span >= _LEARNING_SPAN

    def _compare(self, steps: int, pairs: int, usual: Floats) -> tuple[Floats, Floats]:
        """Production's mean squared step over the reference's, and the variance of that ratio's logarithm."""
        textures, weight = self.learned.textures, self._stats.step_weight
        events = textures[pairs] * weight
        ratio = (events * _mean(textures, steps, pairs) / usual.clip(1e-9) + 0.5) / (events + 0.5)
        variance = (1 - 0.9 * weight) * (1 / events.clip(1e-9) + 1 / (self._stats.rows * weight).clip(1e-9))
        return ratio, variance

    def _variance_factor(self) -> Floats:
        """By line: how much an AR(1) process's long-run variance grows as its steps shrink by so much."""
        ratio, variance = self._compare(NEAR_STEPS, PAIRS, self._near)
        ratio = ratio / self._narrowing()
        smoother: Flags = np.log(ratio) < -2 * np.sqrt(variance)
        factor = (2 / ratio - self._roughness) / (2 - self._roughness)
        return np.where(smoother, 1 + 1.25 * (factor - 1), 1)

    def _narrowing(self) -> Floats:
        """Steps also shrink when a line narrows, but then those between distant rows shrink alike."""
        rows = self.learned.blocks * BLOCK_ROWS
        ratio, _ = self._compare(FAR_STEPS, FAR_PAIRS, self._far)
        moves = ratio * self.learned.textures[FAR_PAIRS] * self._stats.step_weight
        known = (rows >= 3 * FAR) & (moves >= 5) | (rows >= _LONGEST_STILL)
        return np.where(known, (1.5 * ratio).clip(max=1), 1)

    def _allan_variance(self, known: Floats, lengths: tuple[int, ...]) -> Floats:
        """Allan's variance without its largest step, where clearly above what is known. It is doubled,
        because longer batches would show more.
        """
        found = np.zeros_like(known)
        for length, (_, _, squares, largest) in zip(lengths, self.learned.batches, strict=False):
            if (steps := self.learned.blocks // length - 2) < 3:
                break
            long_run = length * BLOCK_ROWS * (squares - largest) / steps / 2
            found = np.maximum(found, 2 * long_run * (long_run > known * chance_ratio(steps, 3.0)))
        return found

    def _slow_variance(self, factor: Floats, *, cycles_seen: bool) -> Floats:
        """By line. Variance that the reference has and distant rows do not show is in something slower,
        like a daily cycle. Once production has had time to show such a cycle, it has to.
        """
        if self.learned.blocks * BLOCK_ROWS < 3 * FAR:  # few distant pairs yet
            ratio, variance = self._compare(NEAR_STEPS, PAIRS, self._near)
        else:
            ratio, variance = self._compare(FAR_STEPS, FAR_PAIRS, self._far)
            variance = variance * factor
        lack = np.where(np.log(ratio) < -2.5 * np.sqrt(variance), 1 - ratio, 0)
        if (weights := self._continuous / variance).any():
            shared = 1 - weights @ ratio / weights.sum()
            if shared * np.sqrt(weights.sum()) > 3:
                lack = np.maximum(1 - ratio, shared)
        if cycles_seen:
            textures = self.learned.textures
            shown = _variance(textures) - _mean(textures, FAR_STEPS, FAR_PAIRS) / 2
            lack = np.minimum(lack, 1.5 * shown.clip(0))
        # A change of shares also changes their steps, so categories go by the numbers beside them.
        typical = lack[self._continuous].mean() if self._continuous.any() else 0.0
        return np.where(self._continuous, lack, typical)


def _mean(textures: Floats, total: int, count: int) -> Floats:
    mean: Floats = textures[total] / textures[count].clip(1)
    return mean


def _variance(textures: Floats) -> Floats:
    return _mean(textures, SQUARES, PAIRS) - _mean(textures, SUMS, PAIRS) ** 2
