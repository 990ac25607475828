"""Finds the columns of a sample that hold predicted quantiles."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from robust_agent.tasks.sample import are_words
from robust_agent.values.columns import INPUT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.quantiles import QUANTILE, meant_field
from robust_agent.values.spelling import fold

_SHORT = re.compile(r"(?:(?:y|yhat|pred|prediction|forecast)_(?:[pq]|quantile)|[pq])_?(0?\.[0-9]+|[0-9]{2})")
_MOSTLY = 0.8


def find_quantiles(columns: Sequence[pl.Series], fields: dict[str, pl.Series]) -> dict[float, pl.Series]:
    """By level. `p10` and `p90` may as well be inputs, so the model's answer must lie between them."""
    numbers = [column for column in columns if column.count() and not column.dtype.is_nested()]
    named = _by_level({meant_field(its.name.removeprefix(INPUT)): its for its in numbers})
    if named:
        return named
    short = ((_SHORT.fullmatch(fold(its.name)), its) for its in numbers)
    found = _by_level({meant_field(QUANTILE + name[1]): its for name, its in short if name})
    answer = fields.get("prediction", found.get(0.5))
    return found if answer is not None and surround(found, answer) else {}


def surround(quantiles: dict[float, pl.Series], answers: pl.Series) -> bool:
    if len(quantiles) < 2:
        return False
    ends = quantiles[min(quantiles)], quantiles[max(quantiles)]
    low, high, answer = (read_numbers(its).values for its in (*ends, answers))
    known = np.count_nonzero(~np.isnan(low + high + answer))
    return bool(np.count_nonzero((low <= answer) & (answer <= high)) > _MOSTLY * known)


def _by_level(found: dict[str | None, pl.Series]) -> dict[float, pl.Series]:
    levels = {float(name.removeprefix(QUANTILE)): its for name, its in found.items() if name}
    return {level: levels[level] for level in sorted(levels) if not are_words(levels[level])}
