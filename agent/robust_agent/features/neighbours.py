"""How far a vector lies from its nearest neighbours in a sample of the reference."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats, Ints

Vectors = NDArray[np.floating]
"""Rows by width, in single precision. A row of NaN where missing or of another width."""
Points = NDArray[np.float32]

MOST_POINTS, MOST_WIDTH = 5_000, 512
"""These bound the cost of a row, and the stored sample."""
FEWEST_POINTS = 50
_MOST_RANKED = 10_000
_WIDE = 16
"""From this width on, a vector is taken for an embedding: only its direction counts."""
_NEAREST, _AROUND, _SPACED = 5, 20, 10
"""A row's distance is to its 5 nearest points. The 20 nearest say what is usual there, each by its own 10."""
_COPY = 0.05
"""A point this much nearer than the last of those around is the same row again."""
_SESSION = 10
"""Rows this close in the reference may be one person's, which no later row will be."""
_SMOOTH = 0.7
_TRACED = 16
_ROWS_AT_ONCE = 256
_GROUP = 8
_MOST_REMEMBERED = 200_000


class Grid(msgspec.Struct, frozen=True):
    """Vectors as whole numbers, so small that a matrix product is exact however BLAS orders its sums."""

    width: int
    centre: Points
    step: Points

    @property
    def reach(self) -> int:
        return 127 if self.width >= _WIDE else 511

    def place(self, points: Points) -> Points:
        with np.errstate(over="ignore"):
            placed: Points = np.rint((points - self.centre) / self.step).clip(-self.reach, self.reach)
        return placed + 0  # -0.0 has other bytes


class Neighbours(msgspec.Struct, frozen=True, dict=True):
    """A row's novelty is its distance to the nearest points, over the spacing of the points around it.

    Without that division, more questions on a known but loose topic would pass for new ones.
    """

    grid: Grid
    points: NDArray[Any]
    spacing: Points
    own: Points
    """Each point's novelty among the others, which its copies share; 0 if the reference repeats it."""
    usual: Points
    """The novelty of the reference's distinct rows, in their order."""
    thinning: float
    """The rows of the reference that each of those stands for."""
    dated: bool
    """Their order is that of time."""
    long_run: float = 1.0
    """How many of them in a row are worth one independent row."""

    def novelty(self, vectors: Vectors) -> Floats:
        """NaN where a vector is missing, not finite, of another width, or an embedding of zeros."""
        found = np.full(len(vectors), np.nan)
        if vectors.shape[1] == self.grid.width:
            for part in _parts(len(vectors)):
                points, usable = as_points(vectors[part])
                found[part][usable] = self._recalled(self.grid.place(points))
        return found

    def along_shift(self, vectors: Vectors) -> Floats:
        """How far each lies in the direction in which their mean has left the sample's."""
        found, (points, usable) = np.full(len(vectors), np.nan), as_points(vectors)
        points = self.grid.place(points)
        found[usable] = points @ (points.mean(axis=0, dtype=np.float64) - self.points.mean(axis=0))
        return found

    def traces(self, vectors: Vectors) -> Points:
        """A few coordinates of vectors that have a novelty: enough to tell if each is like the last."""
        parts = (self.grid.place(as_points(vectors[part])[0])[:, :_TRACED] for part in _parts(len(vectors)))
        return np.concatenate([self.points[:0, :_TRACED], *parts], dtype=np.float32)

    @cached_property
    def trace_variance(self) -> float:
        return _variance(self.points[:, :_TRACED])

    def limit(self, quantile: float) -> float:
        """The novelty that this share of rows like the reference's stays within."""
        return float(self._ranked[min(int(quantile * (len(self.usual) + 1)), len(self.usual) - 1)])

    def _recalled(self, points: Points) -> list[float]:
        """Summaries, detectors and examples ask about the same rows in one run."""
        known, keys = self._known, [hash(point.tobytes()) for point in points.astype(self.points.dtype)]
        new = {key: row for row, key in enumerate(keys) if key not in known}
        found = self._measured(points[list(new.values())])[0].tolist() if new else []
        measured = dict(zip(new, found, strict=True))
        if len(known) < _MOST_REMEMBERED:
            known.update(measured)
        return [measured[key] if key in measured else known[key] for key in keys]

    def _measured(self, points: Points) -> tuple[Points, Flags]:
        """The novelty, and whether each is a copy of one of the sample."""
        distances, nearest = self._index.search(points)
        copies = _copies(distances, self.grid)[:, 0]
        return np.where(copies, self.own[nearest[:, 0]], _ratio(distances, nearest, self.spacing)), copies

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self.points.astype(np.float32))

    @cached_property
    def _ranked(self) -> Points:
        return np.sort(self.usual)

    @cached_property
    def _known(self) -> dict[int, float]:
        return dict(zip((hash(point.tobytes()) for point in self.points), self.own.tolist(), strict=True))


class _Index:
    def __init__(self, points: Points) -> None:
        self._size = len(points)
        padding = -len(points) % _GROUP
        self._doubled = np.pad(2 * points, ((0, padding), (0, 0)))
        self._squares = np.pad(np.vecdot(points, points), (0, padding), constant_values=np.inf)

    def search(self, points: Points, apart: int | None = None) -> tuple[Points, Ints]:
        """Squared distances to the nearest points, rising, and their places.

        With `apart` these are the index's own points, and those within so many places are passed over.
        """
        distances, nearest = (
            np.empty((len(points), _AROUND), np.float32),
            np.empty((len(points), _AROUND), int),
        )
        for part in _parts(len(points)):
            gaps = points[part] @ self._doubled.T
            np.subtract(self._squares, gaps, out=gaps)
            if apart is not None:
                near = np.arange(len(points))[part, None] + np.arange(-apart, apart + 1)
                np.put_along_axis(gaps, near.clip(0, self._size - 1), np.inf, axis=1)
            distances[part], nearest[part] = _least(gaps)
        return distances + np.vecdot(points, points)[:, None], nearest


def _least(gaps: Points) -> tuple[Points, Ints]:
    """The least of each row lie in the groups with the least minima, which are far quicker to rank."""
    groups, offsets = gaps.shape[1] // _GROUP, np.arange(len(gaps))[:, None] * gaps.shape[1]
    minima = gaps.reshape(len(gaps), _GROUP, groups).min(axis=1)
    best = np.argpartition(minima, min(_AROUND, groups) - 1, axis=1)[:, :_AROUND]
    places = (best[:, :, None] + groups * np.arange(_GROUP)).reshape(len(gaps), -1)
    # With its place in the low bits, no two are equal, and one sort orders both.
    keys = gaps.take(places + offsets).clip(max=2.0**40).astype(np.int64) << 16 | places
    keys = np.sort(keys, axis=1)[:, :_AROUND]
    return (keys >> 16).astype(np.float32), keys & 0xFFFF


def _ratio(distances: Points, nearest: Ints, spacing: Points) -> Points:
    """The mean spacing keeps a tight cluster from making strangers of all that is near it."""
    usual = spacing[nearest].mean(axis=1, dtype=np.float64) + spacing.mean(dtype=np.float64)
    ratio: Points = (distances[:, :_NEAREST].mean(axis=1, dtype=np.float64) / usual).astype(np.float32)
    return ratio


def _copies(distances: Points, grid: Grid) -> Flags:
    """In few dimensions, unrelated points often fall close together."""
    return distances <= _COPY * distances[:, -1:] * (grid.width >= _WIDE)


def fit_neighbours(reference: Vectors, *, dated: bool) -> Neighbours | None:
    """None if it has too few distinct vectors."""
    present = np.flatnonzero(np.isfinite(reference[:, :1]).any(axis=1))
    chosen = present[_some(len(present), _MOST_RANKED)]
    parts = [as_points(reference[chosen[part]])[0] for part in _parts(len(chosen))]
    if not parts:
        return None
    return of_points(np.concatenate(parts), reference.shape[1], len(present) / len(chosen), dated=dated)


def of_points(rows: Points, width: int, thinning: float = 1.0, *, dated: bool = True) -> Neighbours | None:
    if len(rows) < FEWEST_POINTS:
        return None
    grid = _fit_grid(rows, width)
    rows = grid.place(rows)
    firsts: dict[bytes, int] = {}
    counts = np.bincount([firsts.setdefault(row.tobytes(), place) for place, row in enumerate(rows)])
    rows, repeated = rows[counts.nonzero()], counts[counts > 0] > 1
    if len(rows) < FEWEST_POINTS:
        return None
    sampled = _without_copies(rows, _some(len(rows), MOST_POINTS), repeated, grid)
    if len(sampled) < FEWEST_POINTS:
        return None
    points = rows[sampled]
    long_run = long_run_variance(float(np.square(np.diff(points, axis=0)).mean()), _variance(points))
    apart = max(min(_SESSION, len(points) // 200), int(min(2 * long_run - 2, len(points) / 8)))
    distances, nearest = _Index(points).search(points, apart=apart)
    spacing = distances[:, :_SPACED].mean(axis=1)
    usual = np.full(len(rows), np.nan, np.float32)
    usual[sampled] = own = _ratio(distances, nearest, spacing)
    stored = points.astype(np.int8 if grid.reach < 128 else np.int16)
    fitted = Neighbours(grid, stored, spacing, own * ~repeated[sampled], own, thinning, dated, long_run)
    novelty, copies = fitted._measured(rows[others := np.isnan(usual)])
    usual[others] = np.where(copies, np.nan, novelty)
    return msgspec.structs.replace(fitted, usual=usual[~np.isnan(usual)])


def long_run_variance(step: float, variance: float) -> float:
    """That of an AR(1) process with this mean squared step, where it is clearly smoother than chance."""
    roughness = max(step / (2 * variance), 1e-3) if variance else 1
    return (2 - roughness) / roughness if roughness < _SMOOTH else 1.0


def _variance(points: Points) -> float:
    return float(points.var(axis=0, dtype=np.float64).mean())


def _without_copies(rows: Points, sampled: Ints, repeated: Flags, grid: Grid) -> Ints:
    """Rows that vouch for their own near copies would make any fresh row seem far. Marks `repeated`."""
    distances, nearest = _Index(rows[sampled]).search(rows[sampled], apart=0)
    copies = _copies(distances, grid)
    repeated[sampled] |= copies[:, 0]
    return sampled[~(copies & (nearest < np.arange(len(sampled))[:, None])).any(axis=1)]


def _fit_grid(points: Points, width: int) -> Grid:
    """An embedding's coordinates share a scale. Those of a short vector may each have their own units."""
    some = points[:: 1 + len(points) // 1000].astype(np.float64)
    centre = np.quantile(some, 0.5, axis=0, method="lower")
    gaps = np.abs(some - centre)
    if width >= _WIDE:
        step = np.quantile(gaps.max(axis=1), 0.99, keepdims=True) / 100
    else:
        step = np.quantile(gaps, 0.99, axis=0, method="lower") / 128
    step = np.where(step > 0, step, gaps.max() / 128 or 1).clip(1e-37, 1e37)
    return Grid(width, centre.astype(np.float32), step.astype(np.float32))


def as_points(vectors: Vectors) -> tuple[Points, Flags]:
    """The usable rows, and which they are. An embedding gets length 1, and at most `MOST_WIDTH` values."""
    rows, width = vectors.astype(np.float64), vectors.shape[1]
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    usable = np.isfinite(lengths) & ((lengths > 0) | (0 < width < _WIDE))
    if width < _WIDE:
        return vectors[usable].astype(np.float32), usable
    points = (rows[usable] / lengths[usable, None]).astype(np.float32)
    if width > MOST_WIDTH:  # A count sketch: it keeps distances nearly, and needs no matrix.
        points *= _signs(width)
        for start in range(MOST_WIDTH, width, MOST_WIDTH):
            further = points[:, start : start + MOST_WIDTH]
            points[:, : further.shape[1]] += further
    return points[:, :MOST_WIDTH], usable


@lru_cache(maxsize=32)
def _signs(width: int) -> Points:
    # RandomState's stream is frozen, so stored state outlives an upgrade of numpy.
    return (2 * np.random.RandomState(1).randint(2, size=width) - 1).astype(np.float32)


def _some(count: int, most: int) -> Ints:
    return np.sort(np.random.RandomState(0).permutation(count)[:most])


def _parts(count: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE))
