"""What early production says about the order of rows, which a shuffled, sorted or thin reference cannot."""

import numpy as np

from robust_agent.arrays import Flags, Floats
from robust_agent.drift.evidence import sampling_margin
from robust_agent.drift.norms import Norms
from robust_agent.drift.readings import FAULTS
from robust_agent.drift.signals import FAR_PAIRS, FAR_STEPS, NEAR_STEPS, PAIRS, SQUARES, SUMS

_MOST_INERTIA = 2000.0


class Allowance:
    """Compares the steps between rows in production with the reference's. A shift leaves steps alone, so
    it is not mistaken for inertia.
    """

    def __init__(self, norms: Norms) -> None:
        self._norms = norms
        encoder = norms.encoder
        self._lines = encoder.line_numbers
        self._follows = ~encoder.having(*FAULTS[:3]) & ~encoder.having("outside")
        self._shapes = encoder.having("place", "spread", "dependence", "beyond")
        self._near = _mean(norms.textures, NEAR_STEPS, PAIRS)
        self._far = _mean(norms.textures, FAR_STEPS, FAR_PAIRS)
        variance = _variance(norms.textures)
        self._continuous = np.zeros(encoder.line_count, bool)
        self._continuous[: len(encoder.scales)] = [
            len(s.edges) > 12 and s.can_stick.all() for s in encoder.scales
        ]
        unrelated = np.append(
            2 * variance[: len(encoder.scales)], [1 - s.expected @ s.expected for s in encoder.shares]
        )
        self._roughness = (self._near / unrelated.clip(1e-9)).clip(1e-4, 1)

    def learn(self, textures: Floats, *, cycles_seen: bool) -> tuple[Floats, Floats]:
        """Each signal's fast inertia, and its margin on each side."""
        norms = self._norms
        factor = self._inertia_factor(textures)
        raised = (norms.fast * factor[self._lines]).clip(max=_MOST_INERTIA)
        fast = np.where(self._follows, np.maximum(norms.fast, raised), norms.fast)
        # If the reference came from such traffic, its mean is less sure than it seemed, or it was thinned.
        margin = np.maximum(
            norms.margin,
            sampling_margin(fast, norms.skew, norms.rows).clip(max=0.5)
            * (fast > norms.fast)
            * ~norms.wandering,
        )
        if not norms.dated:
            margin = (
                margin
                + self._shapes * 2 * np.sqrt(self._slow_variance(textures, factor, cycles_seen))[self._lines]
            )
        return fast, margin

    def _compare(self, textures: Floats, steps: int, pairs: int, usual: Floats) -> tuple[Floats, Floats]:
        """Production's mean squared step over the reference's, and the variance of that ratio's logarithm."""
        weight = self._norms.step_weight
        events = textures[pairs] * weight
        ratio = (events * _mean(textures, steps, pairs) / usual.clip(1e-9) + 0.5) / (events + 0.5)
        variance = (1 - 0.9 * weight) * (1 / events.clip(1e-9) + 1 / (self._norms.rows * weight).clip(1e-9))
        return ratio, variance

    def _inertia_factor(self, textures: Floats) -> Floats:
        ratio, variance = self._compare(textures, NEAR_STEPS, PAIRS, self._near)
        smoother: Flags = np.log(ratio) < -2 * np.sqrt(variance)
        factor = (2 / ratio - self._roughness) / (2 - self._roughness)
        return np.where(smoother, 1 + 1.25 * (factor - 1), 1)

    def _slow_variance(self, textures: Floats, factor: Floats, cycles_seen: bool) -> Floats:
        """Variance that the reference has and distant rows do not show is in something slower, like a
        daily cycle. Once production has had time to show such cycles, it has to.
        """
        ratio, variance = self._compare(textures, FAR_STEPS, FAR_PAIRS, self._far)
        variance = variance * factor
        lack = np.where(np.log(ratio) < -3 * np.sqrt(variance), 1 - ratio, 0)
        weights = self._continuous / variance
        if weights.sum() > 0:
            shared = 1 - weights @ ratio / weights.sum()
            lack = np.maximum(lack, shared * (shared * np.sqrt(weights.sum()) > 2.5))
        if cycles_seen:
            shown = _variance(textures) - _mean(textures, FAR_STEPS, FAR_PAIRS) / 2
            lack = np.minimum(lack, 1.5 * shown.clip(0))
        result: Floats = lack * self._continuous
        return result


def _mean(textures: Floats, total: int, count: int) -> Floats:
    mean: Floats = textures[total] / textures[count].clip(1)
    return mean


def _variance(textures: Floats) -> Floats:
    return _mean(textures, SQUARES, PAIRS) - _mean(textures, SUMS, PAIRS) ** 2
