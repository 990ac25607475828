"""A list of numbers of one width, such as an embedding. It is watched as a few numbers a row."""

from collections.abc import Iterator
from functools import lru_cache
from typing import ClassVar

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.core.arrays import Flags, Floats
from robust_agent.features.base import MOSTLY, FeatureType, Role, register
from robust_agent.features.neighbours import Vectors
from robust_agent.tasks.base import Signal
from robust_agent.values.cells import as_text, holds_numbers, sample, sole_item
from robust_agent.values.limits import MAX_VECTOR_WIDTH
from robust_agent.values.problems import Problems
from robust_agent.values.vectors import lengths, number_lists, read_matrix, usual_width

_DIRECTIONS, _BRIEF_DIRECTIONS = 16, 4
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

    def apply(self, vectors: Vectors, *, own: bool = False) -> Floats:
        """The distances, then one line for each direction. Not finite where a vector is not."""
        result = np.full((1 + self.signs.shape[1], len(vectors)), np.nan)
        if vectors.shape[1] != len(self.centre) or not len(self.centre):
            return result
        signs = self.signs.astype(np.float64)
        with np.errstate(invalid="ignore"):
            for part in _parts(vectors):
                centred = vectors[part] - self.centre
                result[0, part] = np.sqrt(np.einsum("ij,ij->i", centred, centred))
                result[1:, part] = (centred @ signs).T
        unusable = ~np.isfinite(result[0])
        result[:, unusable] = np.where(np.isinf(vectors[unusable]).any(axis=1), np.inf, np.nan)
        if own and self.rows > 1:
            # Each of these rows pulled the centre towards itself, which no later row does.
            result *= self.rows / (self.rows - 1)
        # The last bits of a matrix product depend on how many rows came together.
        with np.errstate(over="ignore"):
            return result.astype(np.float32).astype(np.float64)


def _along_a_direction(aspect: str, level: float) -> str:
    if aspect == "place":
        return f"vectors moved by {abs(level):.2g} standard deviations along one direction"
    return f"vectors spread {'more' if level > 0 else 'less'} widely along one direction"


@register
class Vector(FeatureType):
    name = "vector"
    ordered = True
    caption = "Its most changed projection."
    precedence = 2
    profile = Projection
    roles: ClassVar = {
        "distance": Role("distance from the reference's centre", "stuck at one vector"),
        "direction": Role(stuck=None, describe=_along_a_direction),
    }
    perturbations: ClassVar = {}

    def recognise(self, name: str, column: pl.Series) -> str | None:
        if not (
            holds_numbers(column) or (column.dtype == pl.String and column.str.contains(r"^\s*[\[{]").any())
        ):
            return None
        few = sample(column, 200)
        found = lengths(number_lists(few)[0])
        if (found == 1).all():
            return "numeric"
        if (found > 0).mean() >= MOSTLY:
            return self.name if (found == usual_width(few)).mean() >= MOSTLY else "nested"
        texts = as_text(few)
        nested = texts.str.contains(r"""^\[["'\[\]{]|^\{["'}]""").all()
        return "nested" if nested and any(sole_item(text) == text for text in texts) else None

    def stored(self, column: pl.Series, problems: Problems) -> pl.Series:
        lists, wrong = number_lists(column)
        if lists.estimated_size() > MAX_VECTOR_WIDTH:
            cause = f"has more than the limit of {MAX_VECTOR_WIDTH:,} values"
            problems.blame(column, lengths(lists) > MAX_VECTOR_WIDTH, cause)
        if wrong.any():
            return as_text(column)
        return lists.cast(pl.List(pl.Float32)) if lists.dtype == pl.List(pl.Float64) else lists

    def width(self, column: pl.Series) -> int:
        return usual_width(sample(column, 1_000))

    def read(self, column: pl.Series, width: int) -> tuple[Vectors, Flags]:
        return read_matrix(column, width, np.float32)

    def fit(self, reference: Vectors, *, brief: bool) -> Projection:
        total, rows, tame = np.zeros(reference.shape[1]), 0, _tame(reference)
        for part in _parts(reference):
            whole = reference[part][tame[part]]
            total += whole.sum(axis=0, dtype=np.float64)
            rows += len(whole)
        signs = _signs(len(total), _BRIEF_DIRECTIONS if brief else _DIRECTIONS)
        return Projection(total / max(1, rows), signs, rows)

    def signals(self, values: Vectors, profile: Projection | None, *, own: bool) -> Iterator[Signal]:
        """Without a reference, the distance is the vector's length."""
        profile = profile or Projection(np.zeros(values.shape[1]), _signs(values.shape[1], _DIRECTIONS), 0)
        for number, line in enumerate(profile.apply(values, own=own)):
            yield Signal(line, "direction" if number else "distance")


@np.errstate(invalid="ignore")
def _tame(vectors: Vectors) -> Flags:
    """Finite, and not far beyond the others."""
    finite = np.flatnonzero(np.isfinite(vectors.sum(axis=1, dtype=np.float64)))
    if not len(finite) or not vectors.shape[1]:
        return np.zeros(len(vectors), bool)
    middle = np.quantile(vectors[finite[:: 1 + len(finite) // _ROWS_SAMPLED]], 0.5, axis=0, method="lower")
    distances = Projection(middle.astype(np.float64), _signs(len(middle), 0), 0).apply(vectors)[0]
    tame: Flags = distances <= _WILD * np.quantile(distances[finite], 0.9, method="lower")
    return tame


@lru_cache(maxsize=32)
def _signs(width: int, directions: int) -> NDArray[np.int8]:
    # RandomState's stream is frozen, so stored state outlives an upgrade of numpy.
    return (2 * np.random.RandomState(0).randint(2, size=(width, directions)) - 1).astype(np.int8)


def _parts(vectors: Vectors) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // max(1, vectors.shape[1]))
    return [slice(start, start + step) for start in range(0, len(vectors), step)]
