"""A line of numbers on the reference's scale: bounded scores that no change of units affects."""

from statistics import NormalDist

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats
from robust_agent.drift.reference.cells import cut, cut_points

Scores = NDArray[np.float32]

_NORMAL = NormalDist()
_LEVELS = np.array([_NORMAL.cdf(z) for z in np.linspace(-3.3, 3.3, 34)])
_WILD = 1e6
_COMMON = 0.2
"""A value that holds this share of the reference can run for long without being stuck."""


class Scale(msgspec.Struct, frozen=True, array_like=True):
    edges: Floats
    place: Scores
    """For each cell, its mid-rank normal score."""
    spread: Scores
    can_stick: Flags
    fences: tuple[float, float]
    """Values past these are far from anything in the reference."""
    quantiles: tuple[float, float, float, float, float]
    """The least value, the 10th, 50th and 90th percentile, and the greatest. NaN if there is no value."""
    mean: float


def fit_scale(values: Floats) -> Scale:
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        nothing, nan = np.zeros(1, np.float32), float("nan")
        return Scale(np.zeros(0), nothing, nothing, np.zeros(1, bool), (nan, nan), (nan,) * 5, nan)
    edges = cut_points(ordered, _LEVELS)
    shares = np.diff(np.searchsorted(ordered, edges), prepend=0, append=len(ordered)) / len(ordered)
    ranks = np.cumsum(shares) - shares / 2
    held = ranks[shares > 0]
    scores = np.array([_NORMAL.inv_cdf(rank) for rank in ranks.clip(held[0], held[-1])])
    spread = np.abs(scores)
    least, low, median, high, most = ordered[
        (np.array([0, 0.1, 0.5, 0.9, 1]) * (len(ordered) - 1)).astype(int)
    ].tolist()
    tame = _tame(ordered)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float(tame.mean())
    return Scale(
        edges,
        on_grid(scores - shares @ scores),
        on_grid(spread - shares @ spread),
        shares < _COMMON,
        _fences(tame),
        (least, low, median, high, most),
        mean,
    )


def _tame(ordered: Floats) -> Floats:
    """Without the likes of 1e300, beside which no later value would be far out."""
    low, high = ordered[[len(ordered) // 100, -1 - len(ordered) // 100]].tolist()
    reach = _WILD * (high - low)
    return ordered[(ordered >= low - reach) & (ordered <= high + reach)] if reach else ordered


def _fences(ordered: Floats) -> tuple[float, float]:
    """Half the range past each end, or the end itself where many rows sit on it."""
    least, most = float(ordered[0]), float(ordered[-1])
    many = min(max(10, len(ordered) // 100), len(ordered) - 1)
    reach = most / 2 - least / 2
    return least - reach * bool(ordered[many] > least), most + reach * bool(ordered[-1 - many] < most)


def on_grid(values: Floats, steps: int = 64) -> Scores:
    """Sums of such values are exact, so the way that rows are batched cannot change a result."""
    return (np.round(values * steps) / steps).astype(np.float32)


def place_scores(scale: Scale, values: Floats) -> Scores:
    """Zero, the reference's mean, where there is no number."""
    return scale.place.take(cut(values, scale.edges)) * np.isfinite(values)
