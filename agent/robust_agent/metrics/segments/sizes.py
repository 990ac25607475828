"""The error that is usual for the size of a prediction, so that large stores are not weak for being large."""

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Rows

_MOST_BINS, _FEWEST_BINS, _ROWS_A_BIN = 20, 4, 50
_LEAST_GROWTH = 0.15
"""The power of the size with which errors must grow. Counts have 0.5, and errors in proportion 1."""
_OTHER_SIGN = 0.05
"""With more outcomes than this on each side of zero, a number is no size."""
_POWERS = np.linspace(0, 1, 21)
_FLOORS = np.array([0, *np.geomspace(0.05, 5, 11)])
"""In terms of the part that grows, at the median size."""
_FLOOR_COST = 1.3
"""A floor must fit clearly better, or it would excuse small stores that are weak."""
_FARTHEST = 0.25
"""A bin that is further from the curve, in logarithms, is taken for weak and does not pull it."""


def usual_errors(rows: Rows, errors: Floats, among: Flags) -> Floats | None:
    """For every row, as those `among` them show it. None unless errors grow with size.

    It is a floor plus a power of the size, up to 1. What grows faster is a weakness, and must stay in view.
    """
    if min((rows.outcome < 0).mean(), (rows.outcome > 0).mean()) > _OTHER_SIGN:
        return None
    sizes = np.abs(rows.predicted)
    size, error = _by_size(sizes[among], errors[among])
    if len(size) < 2 or _slope(size, error) < _LEAST_GROWTH:
        return None
    # A prediction may be large because it is wrong.
    called, true = _by_size(sizes[among], np.abs(rows.outcome[among]))
    if len(called) < 2 or _slope(called, true) < _LEAST_GROWTH:
        return None
    middle = np.median(size)
    misses = error - np.log(_FLOORS[:, None, None] + np.exp(_POWERS[:, None] * (size - middle)))
    levels = np.median(misses, -1)
    costs = np.minimum(np.abs(misses - levels[..., None]), _FARTHEST).sum(-1)
    costs[1:] *= _FLOOR_COST
    floor, power = np.unravel_index(costs.argmin(), costs.shape)
    # The smallest bin speaks for all below it, or a prediction of 0 could make no error small enough.
    relative = np.exp(_POWERS[power] * (np.log(sizes).clip(size[0]) - middle))
    return np.asarray(np.exp(levels[floor, power]) * (_FLOORS[floor] + relative))


def _by_size(sizes: Floats, values: Floats) -> Floats:
    """The logarithms of the typical size and value, in bins of rising size."""
    count = np.clip(len(sizes) // _ROWS_A_BIN, _FEWEST_BINS, _MOST_BINS)
    bins = np.searchsorted(np.quantile(sizes, np.arange(1, count) / count), sizes)
    found = []
    for members in (bins == place for place in np.unique(bins)):
        own = values[members]
        found.append((np.median(sizes[members]), np.minimum(own, np.quantile(own, 0.9)).mean()))
    logs = np.log(found)
    return np.asarray(logs[np.isfinite(logs).all(1)].T)


def _slope(size: Floats, value: Floats) -> float:
    """Theil and Sen's, which a weak segment in a few bins does not tilt."""
    first, second = np.triu_indices(len(size), 1)
    return float(np.median((value[second] - value[first]) / (size[second] - size[first])))
