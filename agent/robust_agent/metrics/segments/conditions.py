"""Inputs cut into a few bins, and the readable conditions that those bins can express."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Ints
from robust_agent.core.estimates import Condition

BINS = 20
MISSING, OTHER = BINS, BINS + 1
WIDTH = BINS + 2

SPANS = np.array([(a, b) for a in range(BINS) for b in range(a + 1, BINS + 1)] + [(MISSING, MISSING + 1)])
"""A condition is a run of bins: its first, and the one after its last."""


class Cut(NamedTuple):
    name: str
    bins: Ints
    edges: list[float]
    """Numeric: bin i holds edges[i - 1] <= value < edges[i]."""
    categories: list[str] | None = None

    @property
    def bounds_stated(self) -> Floats:
        """For each of SPANS: how many bounds it takes to state, or infinity if this input has no such one."""
        first, end = SPANS.T
        if self.categories is not None:
            stated = np.where((end - first == 1) & (end <= len(self.categories)), 1, np.inf)
        else:
            sides = (first > 0).astype(int) + (end <= len(self.edges))
            stated = np.where((end <= len(self.edges) + 1) & (sides > 0), sides, np.inf)
        return np.where(first == MISSING, 1, stated)

    def holds(self, span: int) -> Flags:
        first, end = SPANS[span]
        return np.asarray((self.bins >= first) & (self.bins < end))

    def condition(self, span: int) -> Condition:
        first, end = SPANS[span]
        if first == MISSING:
            return Condition(self.name, "missing")
        if self.categories is not None:
            return Condition(self.name, "is", self.categories[first])
        if first == 0:
            return Condition(self.name, "<", self.edges[end - 1])
        if end > len(self.edges):
            return Condition(self.name, ">=", self.edges[first - 1])
        return Condition(self.name, "between", self.edges[first - 1], self.edges[end - 1])


def describe(condition: Condition) -> str:
    if condition.test == "missing":
        return f"{condition.input} is missing"
    if condition.test == "is":
        return f"{condition.input} is {condition.value}"
    if condition.test == "between":
        return f"{condition.value:.15g} <= {condition.input} < {condition.below:.15g}"
    return f"{condition.input} {condition.test} {condition.value:.15g}"


def cut_inputs(inputs: Inputs) -> list[Cut]:
    numeric = [_cut_numbers(name, values) for name, values in inputs.numeric.items()]
    return numeric + [_cut_categories(name, column) for name, column in inputs.categorical.items()]


def _cut_numbers(name: str, values: Floats) -> Cut:
    ordered = np.sort(values[np.isfinite(values)])
    edges = _readable_edges(ordered) if len(ordered) else []
    return Cut(name, np.where(np.isnan(values), MISSING, np.searchsorted(edges, values, "right")), edges)


def _readable_edges(ordered: Floats) -> list[float]:
    quantiles = ordered[np.arange(1, BINS) * len(ordered) // BINS]
    # A value that fills several bins also gets an edge above it, or a rare flag could not be told from it.
    above = ordered[np.minimum(np.searchsorted(ordered, quantiles, "right"), len(ordered) - 1)]
    repeated = np.append(quantiles[0] == ordered[0], quantiles[1:] == quantiles[:-1])
    edges = np.unique(np.where(repeated, above, quantiles))
    gaps = np.diff(edges, prepend=ordered[0])
    edges, gaps = edges[gaps > 0], gaps[gaps > 0]
    return sorted({_rounded_down(edge, gap) for edge, gap in zip(edges.tolist(), gaps.tolist(), strict=True)})


def _rounded_down(edge: float, gap: float) -> float:
    """The shortest number at or a little below the edge, so that rows equal to it stay above."""
    for digits in range(15):
        for near in (edge, edge - gap / 8):
            if edge - gap / 4 <= (rounded := float(f"{near:.{digits}e}")) <= edge:
                return rounded
    return edge


def _cut_categories(name: str, column: Categories) -> Cut:
    codes, counts = np.unique(column.codes[column.codes >= 0], return_counts=True)
    commonest = codes[np.argsort(-counts, kind="stable")[:BINS]]
    bins = np.full(len(column.values) + 1, OTHER)
    bins[commonest], bins[-1] = np.arange(len(commonest)), MISSING
    return Cut(name, bins[column.codes], [], [column.values[code] for code in commonest])
