"""Mergeable central moments of a few variables (Pébay 2008), safe near 1e9 and at 1e300."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats
from robust_agent.metrics.accumulators.tally import Counts

GROUPS = 64
"""Units are hashed into this many groups. Groups are independent, so their totals show the design effect."""


class Moments(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The last axis is the variable; an axis before it is the class. All but the extremes are in `scale`s."""

    count: int
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    second: np.ndarray
    """Sums of the products of deviations, variable by variable."""
    third: np.ndarray
    fourth: np.ndarray
    group_sizes: np.ndarray | None = None
    group_sums: np.ndarray | None = None
    """With one more axis, for the group."""
    weight: float | None = None
    """Of all the rows, if any is not 1. Means and sums are weighted."""
    squared: "Moments | None" = None
    """The same rows under their squared weights, from which variances follow."""
    heaviest: float = 1.0
    """The largest weight."""
    wander: np.ndarray | None = None
    """What time adds to each mean's variance, in a row's variance, and its degrees of freedom. Not stored."""
    surge: float = 0.0
    """Of a single variable: what one bad period may add to its sum, as earlier ones show. Not stored."""

    @property
    def total(self) -> float:
        return self.count if self.weight is None else self.weight

    @property
    def typical_weight(self) -> float:
        """How many rows each row of an equally good unweighted sample would stand for (Kish)."""
        return (self.squared or self).total / self.total

    @property
    def events(self) -> float:
        if self.squared is None:
            return self.count
        return float(Counts(np.array([self.count, self.total, self.squared.total])).events)

    @property
    def scale(self) -> Floats:
        return _scale(self.low, self.high)

    @property
    def variance(self) -> Floats:
        return np.asarray(np.diagonal(self.second, axis1=-2, axis2=-1) / self.total)

    @staticmethod
    def merge(parts: Sequence["Moments"]) -> "Moments":
        merged = _merge(parts)
        if all(part.weight is None for part in parts):
            return merged
        squared = _merge([part.squared or replace(part, group_sizes=None, group_sums=None) for part in parts])
        return replace(merged, squared=squared, heaviest=max(part.heaviest for part in parts))


def _scale(low: Floats, high: Floats) -> Floats:
    """A power of two, so that dividing loses nothing. It is 1 unless a fourth power could overflow."""
    exponent = np.frexp(np.maximum(-low, high))[1]
    scale: Floats = np.ldexp(1.0, np.where(np.abs(exponent) > 100, exponent - 1, 0))
    return scale


def moments_of(values: Floats, groups: NDArray[Any], weights: Floats | None = None) -> Moments | None:
    """The last axis of `values` is the row. A row's group is GROUPS if it has no unit.

    `weights` holds each row's weight, and its square.
    """
    if not values.shape[-1]:
        return None
    low, high = values.min(-1), values.max(-1)
    scale = _scale(low, high)
    if (scale != 1).any():
        values = values / scale[..., None]
    weight = None if weights is None else weights[0]
    moments = _central(values, low, high, weight)
    if weights is not None:
        heaviest = float((weights[1] / weights[0]).max())
        moments = replace(moments, squared=_central(values, low, high, weights[1]), heaviest=heaviest)
    if groups.min() == GROUPS:
        return moments
    sizes = np.bincount(groups, weight, GROUPS)[:GROUPS]
    sums = sum_by_group(values if weight is None else values * weight, groups)
    return replace(moments, group_sizes=sizes, group_sums=sums)


def plain_moments(values: Floats) -> Moments | None:
    """As `moments_of` for one variable, with neither weights nor units, at a third of the cost."""
    if not (count := len(values)):
        return None
    low, high = values.min(), values.max()
    if not 1e-30 < max(-low, high) < 1e30:
        return moments_of(values[None], np.full(count, GROUPS))
    mean = low if low == high else values.sum() / count
    deviations = values - mean
    squares = deviations * deviations
    sums = np.array([[low], [high], [mean], [squares.sum()], [squares @ deviations], [squares @ squares]])
    return Moments(count, sums[0], sums[1], sums[2], sums[3:4], sums[4], sums[5])


def _central(values: Floats, low: Floats, high: Floats, weight: Floats | None) -> Moments:
    count, total = values.shape[-1], None if weight is None else float(weight.sum())
    mean = values.sum(-1) / count if weight is None else values @ (weight / weight.sum())
    mean = np.where(low == high, values[..., 0], mean)
    deviations = values - mean[..., None]
    weighted = deviations if weight is None else deviations * weight
    second = np.empty((*mean.shape, mean.shape[-1]))
    for one in range(mean.shape[-1]):
        products = np.vecdot(weighted[..., one, None, :], deviations[..., one:, :])
        second[..., one, one:] = second[..., one:, one] = products
    squares = deviations * deviations
    third = np.vecdot(squares, weighted)
    fourth = np.vecdot(squares, squares if weight is None else squares * weight)
    return Moments(count, low, high, mean, second, third, fourth, weight=total)


def sum_by_group(values: NDArray[Any], groups: NDArray[Any]) -> Floats:
    """Replaces the last axis, the row, by the group."""
    series = values.size // len(groups)
    places = np.arange(series)[:, None] * (GROUPS + 1) + groups
    sums = np.bincount(places.ravel(), values.ravel(), series * (GROUPS + 1))
    return sums.reshape(*values.shape[:-1], -1)[..., :GROUPS].astype(np.float64)


def side_by_side(parts: Sequence[Moments]) -> Moments:
    """The moments of other classes on the same rows, as one."""
    if len(parts) == 1:
        return parts[0]
    names = ("low", "high", "mean", "second", "third", "fourth", "group_sums")
    present = (name for name in names if getattr(parts[0], name) is not None)
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
    squared = [part.squared for part in parts if part.squared]
    return replace(parts[0], **arrays, squared=side_by_side(squared) if squared else None)


def _merge(parts: Sequence[Moments]) -> Moments:
    lows, highs = np.array([part.low for part in parts]), np.array([part.high for part in parts])
    low, high = lows.min(0), highs.max(0)
    rescale = np.where((lows == 0) & (highs == 0), 0, _scale(lows, highs)) / _scale(low, high)
    counts = np.array([part.total for part in parts], float).reshape(-1, *[1] * low.ndim)
    means = np.array([part.mean for part in parts]) * rescale
    second = np.array([part.second for part in parts]) * rescale[..., None] * rescale[..., None, :]
    third = np.array([part.third for part in parts]) * rescale**3
    fourth = np.array([part.fourth for part in parts]) * rescale**4

    heaviest = means[counts.argmax()]
    mean = heaviest + (counts * (means - heaviest)).sum(0) / counts.sum()
    gap = means - mean
    squares = np.diagonal(second, axis1=-2, axis2=-1)
    sizes = [part.group_sizes for part in parts if part.group_sizes is not None]
    sums = (
        p.group_sums * by[..., None] for p, by in zip(parts, rescale, strict=True) if p.group_sums is not None
    )
    return Moments(
        sum(part.count for part in parts),
        low,
        high,
        mean,
        (second + (counts * gap)[..., None] * gap[..., None, :]).sum(0),
        (third + gap * (3 * squares + counts * gap**2)).sum(0),
        (fourth + gap * (4 * third + gap * (6 * squares + counts * gap**2))).sum(0),
        np.asarray(sum(sizes)) if sizes else None,
        np.asarray(sum(sums)) if sizes else None,
        None if all(part.weight is None for part in parts) else float(counts.sum()),
    )
