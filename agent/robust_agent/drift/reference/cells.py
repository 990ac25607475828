"""Cells that the reference defines, for categories and for numbers, and scores that no unit affects."""

from itertools import product
from statistics import NormalDist
from typing import TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Categories, Flags, Floats, Ints

Cells: TypeAlias = NDArray[np.uint8]

MOST_KNOWN = 10_000
"""Past this many categories in the reference, a new one cannot be told from a rare one."""
_IN_CACHE = 8_192
_UNBUFFERED = 256
"""numpy copies lines that are much shorter than its buffer, which takes three times as long."""
Scores = NDArray[np.float32]

_NORMAL = NormalDist()
_LEVELS = np.array([_NORMAL.cdf(z) for z in np.linspace(-3.3, 3.3, 34)])
_WILD = 1e6
_COMMON = 0.2
"""A value that holds this share of the reference can run for long without being stuck."""


def cut_points(ordered: Floats, levels: Floats) -> Floats:
    """Edges at the quantiles `levels` of sorted, finite values, from the least to just past the greatest.

    The edges are values of the reference, so cells do not depend on an input's units. A value that many
    rows share gets a cell to itself.
    """
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(distinct) <= len(levels) // 2:
        edges = shared = distinct
    else:
        edges = np.append(ordered[(levels * len(ordered)).astype(int)], ordered[0])
        ties = np.searchsorted(ordered, edges, "right") - np.searchsorted(ordered, edges)
        shared = np.append(edges[ties > max(1, len(ordered) / len(levels))], ordered[-1])
    with np.errstate(over="ignore"):
        return np.union1d(edges, np.nextafter(shared, np.inf))


def cut(values: Floats, edges: Floats) -> Cells:
    """How many of at most 255 edges each value has reached; 0 for NaN."""
    cells: Cells = cut_lines(values[None], edges[None])[0]
    return cells


def cut_lines(lines: Floats, edges: Floats) -> Cells:
    """Each line at its own edges, which NaN fills up.

    Comparing with every edge is several times faster than bisection, whose branches mispredict.
    """
    cells, (count, rows) = np.empty(lines.shape, np.uint8), lines.shape
    step = max(1, _IN_CACHE // max(1, rows))
    with np.errstate():
        np.setbufsize(_UNBUFFERED)  # until the block ends
        for line, row in product(range(0, count, step), range(0, rows, _IN_CACHE)):
            some = slice(line, line + step), slice(row, row + _IN_CACHE)
            reached = np.ascontiguousarray(lines[some])[:, None] >= edges[some[0], :, None]
            np.add.reduce(reached.view(np.uint8), axis=1, out=cells[some])
    return cells


class Vocabulary(msgspec.Struct, frozen=True):
    """A category's slots: one for each common value, then rare, unseen and missing."""

    common: list[str]
    rare: list[str] | None
    """None when there are too many to keep: every other value then counts as rare."""
    novelty: float
    """The share of rows to expect with a value that the reference lacks (Good-Turing)."""

    @property
    def rare_slot(self) -> int:
        return len(self.common)

    @property
    def unseen_slot(self) -> int:
        return len(self.common) + 1

    @property
    def missing_slot(self) -> int:
        return len(self.common) + 2

    @property
    def open_ended(self) -> bool:
        """New values are ordinary, as with ids."""
        return self.rare is None or self.novelty > 0.05

    def slots(self, column: Categories) -> Cells:
        column = compact(column) if len(column.values) > len(column.codes) else column
        known = dict.fromkeys(self.rare or (), self.rare_slot)
        known.update((value, slot) for slot, value in enumerate(self.common))
        default = self.rare_slot if self.rare is None else self.unseen_slot
        table = [known.get(value, default) for value in column.values]
        return np.array([*table, self.missing_slot], np.uint8).take(column.codes)


def fit_vocabulary(column: Categories, most_common: int) -> Vocabulary:
    counts = tally(column)
    seen = np.flatnonzero(counts)
    novelty = float(np.sum(counts == 1) / max(1, counts.sum()))
    # Among very many values, the most frequent owe their place to luck, and would seem to fall.
    lucky = len(seen) > most_common or novelty > 0.05
    least = max(10, 2 * counts.sum() / max(1, len(seen))) if lucky else 1
    least = min(least, max(10, counts.sum() / 200))
    ranked = sorted(np.flatnonzero(counts >= least).tolist(), key=lambda i: (-counts[i], column.values[i]))
    common = [column.values[i] for i in ranked[:most_common]]
    if len(seen) > MOST_KNOWN:
        return Vocabulary(common, None, novelty)
    return Vocabulary(common, sorted({column.values[i] for i in seen} - set(common)), novelty)


def tally(column: Categories) -> Ints:
    """The number of rows with each of the column's values."""
    return np.bincount(column.codes + 1, minlength=len(column.values) + 1)[1:]


def compact(column: Categories) -> Categories:
    """The same column, without the values that no row has."""
    if len(column.values) <= 16 * len(column.codes):  # Counting is then quicker than sorting.
        used = tally(column).nonzero()[0]
        recoded = np.full(len(column.values) + 1, -1, np.int32)
        recoded[used] = np.arange(len(used))
        return Categories(recoded.take(column.codes), [column.values[i] for i in used.tolist()])
    used, codes = np.unique(np.append(-1, column.codes), return_inverse=True)
    return Categories((codes[1:] - 1).astype(np.int32), [column.values[i] for i in used[1:].tolist()])


def joined(first: Categories, second: Categories) -> Categories:
    places = {value: place for place, value in enumerate(first.values)}
    recoded = np.array([*(places.setdefault(value, len(places)) for value in second.values), -1], np.int32)
    return Categories(np.append(first.codes, recoded[second.codes]), list(places))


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


class Scales:
    """Those of several lines, joined so that all lines are scored at once."""

    def __init__(self, scales: list[Scale]) -> None:
        self.last = np.array([len(scale.edges) for scale in scales], np.uint8)[:, None]
        width = int(self.last.max(initial=0)) + 1
        self.starts = np.arange(len(scales))[:, None] * width
        """By line: its last cell, and where its cells begin in the tables."""
        self.edges = np.full((len(scales), width - 1), np.nan)
        self.place, self.spread = np.zeros((2, len(scales) * width), np.float32)
        self.can_stick = np.zeros(len(scales) * width, bool)
        for line, its in enumerate(scales):
            self.edges[line, : len(its.edges)] = its.edges
            cells = slice(line * width, line * width + len(its.place))
            self.place[cells], self.spread[cells], self.can_stick[cells] = (
                its.place,
                its.spread,
                its.can_stick,
            )
        self.lowest, self.highest = np.array([scale.fences for scale in scales]).reshape(-1, 2).T[..., None]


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
