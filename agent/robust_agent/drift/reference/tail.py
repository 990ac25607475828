"""The far tail of the reference's novelty, and what rows in it say for new topics."""

import math
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.features.neighbours import Neighbours

_TAILS = np.array([0.1, 0.04, 0.02, 0.01, 0.005, 0.002])
CELLS, FAR = len(_TAILS) + 1, 4
"""A row is called far from this cell on: the last hundredth."""
LABELS = [f"{100 - 100 * low:g} to {100 - 100 * high:g}%" for low, high in pairwise([1, *_TAILS, 0])]
NEW_TOPICS = ((0.06, 2.7), (0.1, 1.9), (0.2, 1.1))
"""What is tested for: a share of new rows, and how far their normal scores lie above the reference's.

From a few strangers to many rows on topics that are close to known ones.
"""
_AMPLE_ROWS, _MOST_ERRORS = 4_500, 2.75
_NORMAL = NormalDist()


class Tail:
    def __init__(self, neighbours: Neighbours) -> None:
        self._edges = np.array([neighbours.limit(1 - tail) for tail in _TAILS])
        self.usual = tally(self.cells(neighbours.usual.astype(np.float64)))
        self.evidence = evidence_of_cells(self.usual, neighbours.long_run)

    def cells(self, novelty: Floats) -> Ints:
        """`CELLS` where there is none."""
        return np.where(np.isnan(novelty), CELLS, np.searchsorted(self._edges, novelty))


def tally(cells: Ints) -> Ints:
    return np.bincount(cells, minlength=CELLS)[:CELLS]


def evidence_of_cells(usual: Ints, long_run: float = 1.0) -> Floats:
    """Cells by `NEW_TOPICS`: a row's log-likelihood ratio, from the reference's rows in each cell."""
    beyond = usual[::-1].cumsum()[::-1][1:] + 1
    # The tail is known from few rows, so it is taken to be heavier: by a standard error, or by several.
    errors = min(max(1, math.sqrt(_AMPLE_ROWS / usual.sum())), _MOST_ERRORS) * math.sqrt(long_run)
    tails = ((beyond + errors * np.sqrt(beyond)) / (usual.sum() + 1)).clip(max=0.5)
    tails += 1e-9 * np.arange(len(tails), 0, -1)  # An empty cell has the ratio at its edge.
    return np.array([_log_ratios(tails, *it) for it in NEW_TOPICS]).T


def far_rise(usual: Ints, counts: Ints) -> float:
    """Cohen's h, from the reference's share of far rows to that among these."""
    return 2 * (math.asin(math.sqrt(far_share(counts))) - math.asin(math.sqrt(far_share(usual))))


def far_share(counts: Ints) -> float:
    return float(counts[FAR:].sum() / max(1, counts.sum()))


def _log_ratios(tails: Floats, share: float, shift: float) -> Floats:
    theirs = [_NORMAL.cdf(_NORMAL.inv_cdf(tail) + shift) for tail in tails]
    ratios: Floats = np.diff([1, *theirs, 0]) / np.diff([1, *tails, 0])
    return np.log(1 - share + share * ratios)
