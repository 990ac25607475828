"""A number."""

import statistics
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import UNSET, UnsetType, structs

from robust_agent.core.arrays import UNKNOWN, Flags, Floats, Rows
from robust_agent.core.errors import UserError
from robust_agent.tasks.base import Answers, Columns, S, Settings, Signal, Standing, Task, Truth, register
from robust_agent.tasks.sample import Sample, are_words
from robust_agent.values.cells import as_text, distinct, only, present, shortened, texts
from robust_agent.values.numbers import checked_numbers, read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.quantiles import quantile_field, rounded
from robust_agent.values.spelling import storable

_MOST_NUMBERED_CLASSES = 20
MOST_QUANTILES = 99


@register
class Regression(Task, frozen=True, tag="regression"):
    quantiles: tuple[float, ...] | UnsetType = UNSET
    """The levels that are predicted."""
    baseline: str | UnsetType = UNSET
    """The input that holds the forecast to beat. Unset, neither is part of a fingerprint."""

    numeric = True
    headline = ("rmse", "mae", "bias", "r2", "max_error")
    watched = ("rmse",)
    row_metric = "mae"
    example_goals = ("mae", "max: 10", "r2")
    settings = ("output_range",)
    guess_rank = 3

    @property
    def levels(self) -> list[float]:
        return sorted(map(rounded, self.quantiles or ()))

    @property
    def quantile_fields(self) -> tuple[str, ...]:
        """Lowest first. They are also the quantiles' names in `Rows.own`."""
        return tuple(map(quantile_field, self.levels))

    @property
    def nominal_coverage(self) -> float:
        return rounded(self.levels[-1] - self.levels[0])

    @property
    def lasting(self) -> Self:
        return structs.replace(super().lasting, quantiles=UNSET, baseline=UNSET)

    @property
    def reads_own_columns(self) -> bool:
        return bool(self.own or self.quantiles or self.baseline)

    @property
    def leading(self) -> tuple[str, ...]:
        of_quantiles = ("pinball_loss", "interval_coverage")[: len(self.levels)]
        return *super().leading, *of_quantiles, *(["relative_mae"] if self.baseline else [])

    @classmethod
    def faults(cls, model: Settings) -> Iterator[tuple[str, str]]:
        levels = list(map(rounded, getattr(model, "quantiles", None) or ()))
        for level in levels:
            if not 0 < level < 1:
                hint = f"; for {level:g}% write {level / 100:g}" if 1 < level < 100 else ""
                yield "quantiles", f"{level:g} is not between 0 and 1{hint}"
            if levels.count(level) > 1:
                yield "quantiles", f"{level:g} is listed twice"
            if len(levels) > MOST_QUANTILES:
                yield "quantiles", f"a model has at most {MOST_QUANTILES}"

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        if not _are_quantities(sample):
            return None
        sample.notes.append("The task is regression: the answers are numbers with many values.")
        return model

    def read_answers(self, column: pl.Series, problems: Problems) -> pl.Series:
        return _finite(column, problems).cast(pl.String)

    def read_outcomes(self, column: pl.Series, out_of_scope: tuple[str, ...], strays: Problems) -> pl.Series:
        """Text that is no number is kept, so that its row is known to lack a label for that reason."""
        numbers = self.read_answers(column, strays)
        if strays.good.all():
            return numbers
        found = distinct(only(~strays.good, column))
        # Quoted, it can never be taken for a number, though it may look like one.
        return texts(found, [f"'{shortened(storable(text))}'" for text in found.values]).fill_null(numbers)

    def score_fields(self, model: Settings, *, listed: bool = False) -> tuple[str, ...]:
        return self.quantile_fields

    def read_scores(
        self, fields: Columns, nested: Columns, predictions: pl.Series, model: Settings, problems: Problems
    ) -> Columns:
        """The median stands in for a prediction that was not logged."""
        columns = {name: _finite(fields[name], problems) for name in self.quantile_fields if name in fields}
        if columns and _cross(np.array([its.to_numpy() for its in columns.values()])).any():
            problems.notes.append("In some rows a higher quantile lies below a lower one. They are kept so.")
        if predictions.null_count() and (median := columns.get(quantile_field(0.5))) is not None:
            columns["prediction"] = predictions.fill_null(median.cast(pl.String))
        return columns

    def truth(self, stored: pl.Series, out_of_scope: tuple[str, ...]) -> Truth:
        values, known = self.to_array(stored)
        stray = present(stored) & ~known
        return Truth(values, known, stray * np.int8(UNKNOWN) if stray.any() else None)

    def strays(self, stored: str, out_of_scope: tuple[str, ...]) -> list[str]:
        return [stored[1:-1]] if stored.startswith("'") else []

    def served(self, rows: list[Any]) -> list[Any]:
        if any(isinstance(row, list) and len(row) > 1 for row in rows):
            raise UserError("a regression's output must be one number a row")
        return rows

    def evident_columns(self, width: int, model: Settings) -> list[str]:
        return ["prediction"] if width == 1 else []

    def to_array(self, stored: pl.Series) -> tuple[Answers, Flags]:
        values = as_text(stored).cast(pl.Float64, strict=False).to_numpy()
        known = np.isfinite(values)
        return np.where(known, values, 0.0), known

    def exported(self, stored: pl.Expr) -> pl.Expr:
        return stored.cast(pl.Float64, strict=False)

    def differ(self, first: Answers, second: Answers, tolerance: float = 0.0) -> Flags:
        return np.asarray(np.abs(first - second) > tolerance)

    @np.errstate(over="ignore", invalid="ignore")
    def errors(self, rows: Rows) -> Floats:
        return np.asarray(np.abs(rows.predicted - rows.outcome))

    def loss_signal(self, rows: Rows) -> Signal:
        return Signal(np.where(rows.labelled, self.errors(rows), np.nan), label="absolute error")

    def further_losses(self, rows: Rows) -> dict[str, Signal]:
        """Quantiles can fail while the prediction stays as good as it was."""
        if not self.quantiles:
            return {}
        losses = {"pinball_loss": Signal(self.pinball_losses(rows), label="pinball loss")}
        if len(self.quantiles) > 1:
            missed = 1 - self.covered(rows)
            losses["interval_coverage"] = Signal(missed, "rate", "share outside the quantiles")
        return {
            name: its._replace(values=np.where(rows.labelled, np.asarray(its.values), np.nan))
            for name, its in losses.items()
        }

    @np.errstate(over="ignore", invalid="ignore")
    def pinball_losses(self, rows: Rows) -> Floats:
        """NaN where a quantile is missing."""
        above, levels = rows.outcome - self._predicted_quantiles(rows), np.array(self.levels)[:, None]
        return np.asarray(np.maximum(levels * above, (levels - 1) * above).mean(0))

    def covered(self, rows: Rows) -> Floats:
        """1 or 0, and NaN where an end is missing. The ends are inside."""
        low, high = self._predicted_quantiles(rows)[[0, -1]]
        return np.where(
            np.isnan(low) | np.isnan(high), np.nan, (low <= rows.outcome) & (rows.outcome <= high)
        )

    def crossed(self, rows: Rows) -> Flags:
        return _cross(self._predicted_quantiles(rows))

    def _predicted_quantiles(self, rows: Rows) -> Floats:
        return np.array([rows.own[name] for name in self.quantile_fields])

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        return [Signal(np.where(known, answers, np.nan))]

    def consensus(self, answers: list[str]) -> Standing:
        return Standing(repr(statistics.median(map(float, answers))))


def _finite(column: pl.Series, problems: Problems) -> pl.Series:
    values = checked_numbers(column, problems).values
    problems.blame(column, np.isinf(values), "is not a finite number")
    return pl.Series(values + 0.0, nan_to_null=True)


def _cross(quantiles: Floats) -> Flags:
    """They are by level and row. One that is missing crosses none."""
    return np.asarray((quantiles < np.fmax.accumulate(quantiles)).any(0))


def _are_quantities(sample: Sample) -> bool:
    only_scores = "prediction" not in sample.fields and sample.has_outputs()
    if only_scores or any(map(are_words, sample.answers)):
        return False
    numbers = [read_numbers(column) for column in sample.answers]
    values = np.unique(np.concatenate([n.values[np.isfinite(n.values)] for n in numbers]))
    if (values % 1 != 0).any():
        return True
    scored = any(len(group) >= max(2, len(values)) for group in sample.groups) or "scores" in sample.fields
    few = len(values) <= max(2, min(_MOST_NUMBERED_CLASSES, len(numbers[0].values) / 2))
    often_exact = len(numbers) == 2 and (numbers[0].values == numbers[1].values).mean() > 0.5
    return not (scored or few or (often_exact and values[-1] < 2 * len(values)))
