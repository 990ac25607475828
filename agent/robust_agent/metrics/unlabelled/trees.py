"""Gradient-boosted trees for the logarithm of a mean that is never negative.

Each tree asks one question at each depth, as CatBoost's do. That is a strong prior, and it makes a
prediction a few comparisons of whole columns.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import scatter

_TREES, _DEPTH, _RATE = 40, 2, 0.3
_JOINED = 4
"""So many trees are kept as one, whose leaf fits a byte: looking a leaf up is what takes time."""
_PRIOR_ROWS = 10
"""A leaf is taken to hold so many more rows, which are as expected."""
_BINS, _ROWS_A_TREE = 32, 2500
_LEVELS = 0.5 + 0.499 * np.sin(np.pi * (np.arange(1, _BINS) / _BINS - 0.5))
"""Of the bins' edges: finer in the tails, where a shift takes the rows."""
_ROWS_AT_ONCE = 32_768
"""More would not fit the processor's cache."""


class Trees(Struct, frozen=True, array_like=True):
    columns: np.ndarray
    """By tree and depth: the column that is asked about."""
    edges: np.ndarray
    """Likewise, the value that it is to exceed. NaN exceeds none."""
    leaves: np.ndarray
    """By tree and leaf."""

    def predict(self, values: Sequence[Floats]) -> Floats:
        found = np.zeros(len(values[0]))
        for start in range(0, len(found), _ROWS_AT_ONCE):
            some = [its[start : start + _ROWS_AT_ONCE] for its in values]
            for columns, edges, leaves in zip(self.columns, self.edges, self.leaves, strict=True):
                found[start : start + _ROWS_AT_ONCE] += leaves.take(_leaf(some, columns, edges))
        return found


def _leaf(values: Any, columns: Any, edges: Any) -> NDArray[np.uint8]:
    leaf = np.zeros(len(values[0]), np.uint8)
    for column, edge in zip(columns, edges, strict=True):
        leaf += leaf
        leaf += (values[column] > edge).view(np.uint8)
    return leaf


def _binned(values: Floats) -> tuple[Floats, NDArray[np.uint8]]:
    """The edges, and how many of them each value exceeds."""
    some = values[:: len(values) // 4000 + 1]
    ordered = np.sort(some[~np.isnan(some)])
    edges = ordered[(_LEVELS * len(ordered)).astype(int)] if len(ordered) else np.full(_BINS - 1, np.inf)
    return edges, (values > edges[:, None]).sum(0, dtype=np.uint8)


def _gains(places: NDArray[Any], excess: Floats, expected: Floats, leaves: int) -> Floats:
    """By column and edge. `places` are by column and row: each row's leaf, then its bin."""
    above, below = (
        np.array([np.bincount(its, by, leaves * _BINS) for its in places])
        .reshape(-1, leaves, _BINS)
        .cumsum(2)
        for by in (excess, expected)
    )
    sides = (above, below), (above[..., -1:] - above, below[..., -1:] - below)
    return np.asarray(sum((a**2 / (b + _PRIOR_ROWS)).sum(1)[:, :-1] for a, b in sides))


def telling(values: Floats, target: Floats, weights: Floats) -> float:
    """What the best single question about a column gains."""
    return float(_gains(_binned(values)[1][None], weights * (target - 1), weights, 1).max())


def grow(values: Sequence[Floats], target: Floats, weights: Floats) -> Trees:
    """By Poisson's deviance, so that sums come out right. The target and the weights are about 1."""
    edges, bins = (np.array(its) for its in zip(*map(_binned, values), strict=True))
    rng, expected, actual, found = scatter(), weights.copy(), weights * target, []
    for _ in range(_TREES):
        some = rng.choice(len(target), min(_ROWS_A_TREE, 2 * len(target) // 3), replace=False)
        own, excess, usual = bins[:, some].astype(np.intp), (actual - expected)[some], expected[some]
        leaf, asked = np.zeros(len(some), np.intp), []
        for depth in range(_DEPTH):
            gains = _gains(own + _BINS * leaf, excess, usual, 2**depth)
            column, edge = divmod(int(gains.argmax()), _BINS - 1)
            leaf = 2 * leaf + (own[column] > edge)
            asked.append((column, edge))
        columns, places = (list(its) for its in zip(*asked, strict=True))
        leaves = _leaf(bins, columns, places).astype(np.intp)
        above, below = (np.bincount(leaves, its, 2**_DEPTH) + _PRIOR_ROWS for its in (actual, expected))
        steps = _RATE * np.log(above / below)
        expected *= np.exp(steps)[leaves]
        found.append((columns, edges[columns, places], steps))
    columns_asked, edges_asked, all_steps = (np.array(its) for its in zip(*found, strict=True))
    joined = (reduce(np.add.outer, its).ravel() for its in all_steps.reshape(-1, _JOINED, 2**_DEPTH))
    shape = -1, _JOINED * _DEPTH
    return Trees(columns_asked.reshape(shape), edges_asked.reshape(shape), np.array([*joined]))
