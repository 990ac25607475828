"""Collects why rows cannot be read."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories, Flags
from robust_agent.values.cells import as_text, spread
from robust_agent.values.columns import CLASS_SCORE, INPUT, Reject
from robust_agent.values.spelling import storable

_SHOWN_CHARS = 60


class Problems:
    """A row keeps the first reason that it is given."""

    def __init__(self, rows: int) -> None:
        self.good: Flags = np.ones(rows, np.bool_)
        self._rejects: list[Reject] = []
        self.notes: list[str] = []

    def add(self, bad: Flags, reason: str) -> None:
        self._rejects += (Reject(row, reason) for row in self._take(bad))

    def blame(self, column: pl.Series, bad: Flags, cause: str) -> None:
        """`cause` finishes a sentence that starts with the value."""
        if rows := self._take(bad):
            self._blame(column, rows, [cause] * len(rows))

    def blame_values(self, column: pl.Series, found: Categories, causes: Sequence[str | None]) -> None:
        """`causes` has an entry for each distinct value of the column; None for a good one."""
        if any(causes) and (rows := self._take(spread(found, [bool(c) for c in causes], False, np.bool_))):
            self._blame(column, rows, [causes[code] for code in found.codes[rows]])

    def adopt(self, others: "Problems", among: Flags) -> None:
        taken = set(self._take(among & ~others.good))
        self._rejects += (reject for reject in others._rejects if reject.row in taken)

    def rejects(self) -> list[Reject]:
        return sorted(self._rejects, key=lambda reject: reject.row)

    def _take(self, bad: Flags) -> list[int]:
        rows = np.flatnonzero(bad & self.good)
        self.good[rows] = False
        return list(rows.tolist())

    def _blame(self, column: pl.Series, rows: list[int], causes: Sequence[str | None]) -> None:
        name = shown(column.name.removeprefix(INPUT).replace(CLASS_SCORE, "score_", 1))
        values = as_text(column[rows]).to_list()
        self._rejects += (
            Reject(row, f"column {name}: {shown(value or '')} {cause}")
            for row, value, cause in zip(rows, values, causes, strict=True)
        )


def shown(text: str) -> str:
    return repr(storable(text if len(text) <= _SHOWN_CHARS else text[: _SHOWN_CHARS - 3] + "..."))
