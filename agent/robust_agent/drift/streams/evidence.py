"""How much a block's mean says for a shift of a given size."""

import math

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.drift.settings import Settings

SIDES = np.array([1.0, -1.0])[:, None]
"""Arrays with an axis of sides hold a rise first, then a fall."""
RECOVERY_SHARE = 0.75
"""Of the evidence that opens a change, what ends one."""
RECOVERY_ROWS = 200
"""No change ends on fewer ordinary rows, or a fault that comes and goes would alert at every return."""
FIRST_REWORDING = 100
"""Rows after its alarm."""


def shift_sizes(settings: Settings) -> Floats:
    return np.array([settings.min_shift * times for times in (1, 2.5, 5, 15)])


def alarm_threshold(settings: Settings, watched: Flags, *, labels: bool) -> float:
    """By Siegmund's approximation, one of a side's sums reaches h less than once in 50 exp(h) rows.

    Served rows and labels each have half the budget, shared by every side that they watch. Served rows
    keep a fourfold reserve, because their many signals rest on many estimates of noise.
    """
    reserve = 1 if labels else 4
    return math.log(max(settings.false_alarm_rows / 50, 5) * 2 * reserve * max(1, int(watched.sum())))


def tilt(shift: Floats, skew: Floats) -> tuple[Floats, Floats]:
    """Gain and slack, such that gain * (x - slack) is a standardised row's log-likelihood ratio.

    The law is the Poisson one with that skew, which tends to the normal (gain = shift, slack = shift / 2).
    A normal law alone takes a few rare events for overwhelming evidence.
    """
    skew = np.maximum(skew, 1e-3)
    gain = np.log1p(skew * shift) / skew
    return gain, (shift / gain - 1) / skew


def recovery_test(size: float, least: float, margin: float, skew: float) -> tuple[float, float]:
    """Gain and boundary, such that gain * (boundary - x) is a row's evidence that a change is over.

    The change lies `size` deviations out. `least` is the smallest shift that the test is tuned to.
    """
    shift = size - margin
    gain, slack = tilt(np.array(max(least, min(shift, 1), shift / 4)), np.array(skew))
    return float(gain), float(slack + margin / 2)


def sampling_margin(long_run: Floats, skew: Floats, rows: int) -> Floats:
    """How far the truth may lie from the reference's mean: three standard errors, more for few events."""
    variance = long_run / max(1, rows)
    margin: Floats = 3 * np.sqrt(variance) * (1 + 10 * variance.clip(max=0.1)) + 4 * skew * variance
    return margin


def cohens_h(before: float, after: float) -> float:
    """The size of a change of a share, which does not explode for rare ones."""
    return 2 * abs(math.asin(math.sqrt(after)) - math.asin(math.sqrt(before)))


def chance_ratio(freedom: int, sigmas: float) -> float:
    """How far above its mean a chi-squared variable gets by chance, as a ratio."""
    from scipy.special import chdtri, ndtr  # not for a command that measures nothing

    return float(chdtri(freedom, ndtr(-sigmas))) / freedom
