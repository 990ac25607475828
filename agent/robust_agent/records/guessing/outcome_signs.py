"""Tells the outcome from a strong input. Both agree with the model's answer."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from robust_agent.core.arrays import Floats
from robust_agent.tasks.scores import ENOUGH_ROWS, chance_higher
from robust_agent.values.answers import NO_ANSWER
from robust_agent.values.cells import as_text, distinct
from robust_agent.values.numbers import read_numbers

_MOST_LEVELS = 20
_MOST_TERMS = 200


def is_blank(column: pl.Series) -> pl.Series:
    return as_text(column).str.strip_chars().str.to_lowercase().is_in(list(NO_ANSWER)).fill_null(True)


def comes_late(column: pl.Series) -> bool:
    """An input is there when the model answers. The newest rows still wait for their outcomes."""
    blank = is_blank(column).to_numpy()
    return bool(
        blank.sum() >= ENOUGH_ROWS and chance_higher(np.arange(len(blank), dtype=float), blank * 1.0) > 0.8
    )


def is_calibrated(chances: Floats, happened: Floats) -> bool:
    """Whether it happens as often as the chances say, from the lowest tenth of them to the highest."""
    known = ~np.isnan(chances + happened)
    chances, happened = chances[known], happened[known]
    rarer = min(happened.sum(), (1 - happened).sum())
    if rarer < ENOUGH_ROWS or not 0.6 < chance_higher(chances, happened) < 1:
        return False
    tenths = np.array_split(np.argsort(chances), 10)
    gaps = sum(abs((happened - chances)[rows].sum()) for rows in tenths)
    noise = sum(np.sqrt((chances * (1 - chances))[rows].sum()) for rows in tenths)
    return bool(gaps < 1.3 * noise + 0.1 * rarer)


def indicators(places: Floats) -> Floats:
    return np.where(np.isnan(places)[:, None], np.nan, places[:, None] == np.arange(_MOST_LEVELS))


@dataclass(frozen=True)
class Dependence:
    """How a column stands to what the other inputs make of the model's answer."""

    given_answer: float = 0.0
    """Their correlation among rows with one answer. An outcome has none, or some above 0 if the answer is
    coarse. An input's is below 0: where it brought the answer about, the others did not have to."""
    needless: bool = False
    """The other inputs explain the answer well, and better than the column does."""

    @classmethod
    def of(cls, values: Floats, answer: Floats, inputs: Iterable[pl.Series]) -> "Dependence":
        rows = np.flatnonzero(np.isfinite(np.hstack([values, answer])).all(axis=1))
        terms: list[Floats] = []
        for column in inputs:
            if len(terms) < _MOST_TERMS and not column.dtype.is_nested():
                terms += _terms(column[rows])
        if len(rows) < 5 * ENOUGH_ROWS or not terms:
            return cls()
        values, answer = values[rows], answer[rows]
        unexplained = _residuals(answer, np.column_stack(terms[: len(answer) // 10]))
        ours, theirs = _residuals(values, answer), _residuals(answer - unexplained, answer)
        left, whole = (unexplained**2).sum(), len(answer) * answer.var(axis=0).sum()
        spread = np.sqrt((ours**2).sum() * (theirs**2).sum())
        return cls(
            float((ours * theirs).sum() / spread) if spread and left > 1e-6 * whole else 0.0,
            bool(left < min(0.2 * whole, (_residuals(answer, values) ** 2).sum())),
        )


def _terms(column: pl.Series) -> list[Floats]:
    """A quantity in standard units, or an indicator for each of a few values."""
    values = read_numbers(column.head(50)).values
    if (np.abs(values) < 1e100).any():
        values = read_numbers(column).values
        known = np.abs(values) < 1e100
        return [np.where(known, values - values[known].mean(), 0) / (values[known].std() or 1)]
    found = distinct(column)
    levels = len(found.values) if len(found.values) <= _MOST_LEVELS else 0
    return [(found.codes == code) * 1.0 for code in range(levels)]


def _residuals(values: Floats, terms: Floats) -> Floats:
    values, terms = values - values.mean(axis=0), terms - terms.mean(axis=0)
    left: Floats = values - terms @ np.linalg.lstsq(terms, values)[0]
    return left
