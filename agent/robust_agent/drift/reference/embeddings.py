"""An embedding of any width as a few numbers a row."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats

DIRECTIONS = 16
_VALUES_AT_ONCE = 1 << 17
_ROWS_SAMPLED = 500
_WILD = 10
"""Times as far from the middle as nine vectors in ten. One such could drag the centre anywhere."""


class Projection(msgspec.Struct, frozen=True):
    """Distance from the reference's centre, and position along random directions.

    Principal components would fit a small reference better than any later sample, which looks like drift.
    """

    centre: Floats
    signs: NDArray[np.int8]
    """Width by directions."""
    rows: int

    def apply(self, vectors: NDArray[np.float32], *, reference: bool = False) -> Floats:
        """The distances, then one line for each direction. NaN where a vector is missing or not finite."""
        result = np.full((1 + self.signs.shape[1], len(vectors)), np.nan)
        if vectors.shape[1] != len(self.centre) or not len(self.centre):
            return result
        signs = self.signs.astype(np.float64)
        with np.errstate(invalid="ignore"):
            for part in _parts(vectors):
                centred = vectors[part] - self.centre
                result[0, part] = np.sqrt(np.einsum("ij,ij->i", centred, centred))
                result[1:, part] = (centred @ signs).T
        result[:, ~np.isfinite(result[0])] = np.nan
        if reference and self.rows > 1:
            # Each of these rows pulled the centre towards itself, which no later row does.
            result *= self.rows / (self.rows - 1)
        # The last bits of a matrix product depend on how many rows came together.
        with np.errstate(over="ignore"):
            return result.astype(np.float32).astype(np.float64)


def fit_projection(vectors: NDArray[np.float32], directions: int = DIRECTIONS) -> Projection:
    total, rows, tame = np.zeros(vectors.shape[1]), 0, _tame(vectors)
    for part in _parts(vectors):
        whole = vectors[part][tame[part]]
        total += whole.sum(axis=0, dtype=np.float64)
        rows += len(whole)
    return Projection(total / max(1, rows), _signs(len(total), directions), rows)


@np.errstate(invalid="ignore")
def _tame(vectors: NDArray[np.float32]) -> Flags:
    """Finite, and not far beyond the others."""
    finite = np.flatnonzero(np.isfinite(vectors.sum(axis=1, dtype=np.float64)))
    if not len(finite) or not vectors.shape[1]:
        return np.zeros(len(vectors), bool)
    middle = np.quantile(vectors[finite[:: 1 + len(finite) // _ROWS_SAMPLED]], 0.5, axis=0, method="lower")
    distances = Projection(middle.astype(np.float64), _signs(len(middle), 0), 0).apply(vectors)[0]
    tame: Flags = distances <= _WILD * np.quantile(distances[finite], 0.9, method="lower")
    return tame


def origin_projection(width: int) -> Projection:
    """For a model without a reference: the distance is the vector's length."""
    return Projection(np.zeros(width), _signs(width, DIRECTIONS), 0)


def _signs(width: int, directions: int) -> NDArray[np.int8]:
    # RandomState's stream is frozen, so stored state outlives an upgrade of numpy.
    return (2 * np.random.RandomState(0).randint(2, size=(width, directions)) - 1).astype(np.int8)


def _parts(vectors: NDArray[np.float32]) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // max(1, vectors.shape[1]))
    return [slice(start, start + step) for start in range(0, len(vectors), step)]
