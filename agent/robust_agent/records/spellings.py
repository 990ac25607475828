"""How a reference spells its values, so that later rows can be spelled alike.

A value that many rows share has a cell of its own in every histogram, and 0.1 would miss the cell of
float32's 0.1. Rounding all numbers would blur those with fine steps, so only such values attract their twins.
"""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from robust_agent.core.arrays import Floats, Observations
from robust_agent.records.layout import claim_inputs
from robust_agent.records.observe_inputs import input_columns
from robust_agent.values.equals import has_other_spellings, spelled_like
from robust_agent.values.precision import narrowed, twins, unwidened

_COMMON = 0.003
_SAMPLED = 20_000
_MOST_CATEGORIES = 1_000
_APART = 100
"""A value owns its float32 only if its neighbours are this many steps away."""


class Levels(msgspec.Struct, frozen=True, array_like=True):
    """Ranges in order. A number within one is its value."""

    lows: list[float]
    highs: list[float]
    values: list[float]

    def snapped(self, numbers: Floats) -> Floats:
        probe = numbers[:: len(numbers) // _SAMPLED * 4 + 1]
        if len(probe) < len(numbers) and np.array_equal(self._snapped(probe), probe, equal_nan=True):
            return numbers
        return self._snapped(numbers)

    def _snapped(self, numbers: Floats) -> Floats:
        places = np.searchsorted(self.lows, numbers, "right") - 1
        inside = (places >= 0) & (numbers <= np.take(self.highs, places))
        return np.where(inside, np.take(self.values, places), numbers)


class Spellings(msgspec.Struct, frozen=True, omit_defaults=True):
    numeric: dict[str, Levels] = {}
    categorical: dict[str, list[str]] = {}
    typed: list[str] = []
    """The categorical inputs that the reference holds as numbers."""
    prediction: Levels | None = None
    score: Levels | None = None

    @classmethod
    def of(cls, reference: Observations, clean: pl.DataFrame) -> "Spellings":
        inputs, rows = reference.inputs, reference.rows
        categorical = {
            name: sorted(filter(has_other_spellings, column.values))
            for name, column in inputs.categorical.items()
            if len(column.values) <= _MOST_CATEGORIES
        }
        return cls(
            {name: levels for name, values in inputs.numeric.items() if (levels := _levels(values))},
            {name: values for name, values in categorical.items() if values},
            _typed(clean, list(categorical)),
            _levels(rows.predicted[rows.answered]) if rows.predicted.dtype == np.float64 else None,
            None if rows.scores is None else _levels(rows.scores),
        )

    def applied(self, found: Observations, clean: pl.DataFrame) -> Observations:
        inputs, rows = found.inputs, found.rows
        for name, levels in self.numeric.items():
            inputs.numeric[name] = levels.snapped(inputs.numeric[name])
        typed = {*self.typed, *_typed(clean, list(self.categorical))}
        for name, known in self.categorical.items():
            inputs.categorical[name] = spelled_like(inputs.categorical[name], known, numbers=name in typed)
        if self.prediction:
            rows = replace(rows, predicted=self.prediction.snapped(rows.predicted))
        if self.score and rows.scores is not None:
            rows = replace(rows, scores=self.score.snapped(rows.scores))
        return replace(found, rows=rows)


def _typed(clean: pl.DataFrame, names: list[str]) -> list[str]:
    columns = claim_inputs(input_columns(clean), names) if names else {}
    return [name for name, column in columns.items() if column.dtype.is_numeric()]


def _levels(numbers: Floats) -> Levels | None:
    some = numbers[:: len(numbers) // _SAMPLED + 1]
    values, counts = np.unique(some[np.abs(some) < 1e38], return_counts=True)
    common = np.flatnonzero(counts >= max(2, _COMMON * counts.sum()))
    if all(value % 1 == 0 and abs(value) <= 2048 for value in values[common].tolist()):
        return None  # every type holds these exactly
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    halves = np.abs(values).max() < 65_504 and np.array_equal(values.astype(np.float16), values)
    halves = halves and any(unwidened(value) != value for value in values[common].tolist())
    ranges = sorted(
        (low, high, value)
        for value, gap in zip(
            values[common].tolist(), np.fmin(gaps[:-1], gaps[1:])[common].tolist(), strict=True
        )
        for low, high in _ranges(value, gap, bool(halves))
    )
    return Levels(*map(list, zip(*ranges, strict=True))) if ranges else None


def _ranges(value: float, gap: float, halves: bool) -> Iterator[tuple[float, float]]:
    """`gap` is the way to the nearest other value. `halves`: the reference was kept as float16."""
    kind = np.float16 if halves else np.float32
    exact, printed = narrowed(value, kind)
    step = float(np.spacing(kind(abs(value))))
    # A constant has no neighbours to show how fine its steps are, unless it was plainly rounded.
    apart = gap > _APART * step if gap < np.inf else unwidened(value) != value
    owned = (exact - step / 2, exact + step / 2) if value and (halves or apart) else (value, value)
    # A long fraction is often logged with six digits, or six decimals.
    slack = 5e-6 * max(abs(value), 0.2)
    long = value % 1 and unwidened(value) != float(f"{value:.5g}") and _APART * slack < gap < np.inf
    if long:
        owned = (min(owned[0], value - slack), max(owned[1], value + slack))
    if owned[0] < owned[1]:
        yield owned
    others = {*twins(value), printed if exact in twins(value) else value}
    if long:
        others |= {round(value, 4), round(value, 5)}
    if gap < np.inf:
        others.add(narrowed(value, np.float16)[0])
    yield from (
        (twin, twin) for twin in others if abs(twin - value) < gap / 4 and not owned[0] <= twin <= owned[1]
    )
