"""Spells of time. One bad day must not confirm itself through whichever input was odd on that day."""

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.intervals import t_score, z_score
from robust_agent.core.times import DAY

_SPELLS = 12
_FEWEST_DAYS = 6
_FEWEST_SPELLS = 4
_ALIKE_ALPHA = 0.01
_RECURRING_ALPHA = 0.05


def spells_of(timestamps: Ints, losses: Floats) -> Ints | None:
    """Each row's spell, counted from 0. None unless the losses of a spell, or of neighbours, are alike."""
    from scipy.special import fdtrc

    span = int(np.ptp(timestamps)) + 1
    length = -(-span // _SPELLS) if span < _FEWEST_DAYS * DAY else max(span // (2 * _SPELLS * DAY), 1) * DAY
    spells = np.unique((timestamps - timestamps.min()) // length, return_inverse=True)[1]
    if len(sizes := np.bincount(spells)) < _FEWEST_SPELLS:
        return None
    means = (np.bincount(spells, losses) / sizes)[spells]
    between, within = len(sizes) - 1, len(losses) - len(sizes)
    ratio = (means.var() / between) / ((losses - means).var() / within)
    in_turn = losses[np.argsort(timestamps, kind="stable")] - losses.mean()
    serial = in_turn[1:] @ in_turn[:-1] / (in_turn @ in_turn) * np.sqrt(len(losses))
    return spells if fdtrc(between, within, ratio) < _ALIKE_ALPHA or serial > z_score(_ALIKE_ALPHA) else None


def levelled(spells: Ints, losses: Floats, among: Flags) -> Floats:
    """As if every spell had the same mean, among these rows."""
    sizes = np.bincount(spells, among)
    return np.asarray(
        losses - (np.bincount(spells, losses * among) / sizes)[spells] + losses @ among / sizes.sum()
    )


def recurs(spells: Ints, losses: Floats, weight: Floats, inside: Flags) -> bool:
    """Whether losses are surely higher inside, by a jackknife over the spells. Rows of weight 0 are out."""
    sides = (weight * inside, weight * ~inside)
    sums = np.array([[np.bincount(spells, side * by) for side in sides] for by in (losses, 1)])
    sums = sums[..., sums[1].any(0)]
    whole = sums.sum(-1, keepdims=True)
    gap, without_each = (np.subtract(*(its[0] / its[1])) for its in (whole, whole - sums))
    error = without_each.std() * np.sqrt(len(without_each) - 1)
    filled = (whole[1, :, 0] ** 2 / (sums[1] ** 2).sum(-1)).min()  # A side may lie in a few spells only.
    return bool(gap[0] > t_score(z_score(_RECURRING_ALPHA), filled - 1) * error)
