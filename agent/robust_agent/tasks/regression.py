"""A number."""

import statistics
from typing import Any

import numpy as np
import polars as pl

from robust_agent.core.arrays import UNKNOWN, Flags, Floats, Rows
from robust_agent.core.errors import UserError
from robust_agent.tasks.base import Answers, S, Settings, Signal, Standing, Task, Truth, register
from robust_agent.tasks.sample import Sample, are_words
from robust_agent.values.cells import as_text, distinct, only, present, shortened, texts
from robust_agent.values.numbers import checked_numbers, read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import storable

_MOST_NUMBERED_CLASSES = 20


@register
class Regression(Task, frozen=True, tag="regression"):
    numeric = True
    headline = ("rmse", "mae", "bias", "r2", "max_error")
    watched = ("rmse",)
    row_metric = "mae"
    example_goals = ("mae", "max: 10", "r2")
    settings = ("output_range",)
    guess_rank = 3

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        if not _are_quantities(sample):
            return None
        sample.notes.append("The task is regression: the answers are numbers with many values.")
        return model

    def read_answers(self, column: pl.Series, problems: Problems) -> pl.Series:
        values = checked_numbers(column, problems).values
        problems.blame(column, np.isinf(values), "is not a finite number")
        return pl.Series(values + 0.0, nan_to_null=True).cast(pl.String)

    def read_outcomes(self, column: pl.Series, out_of_scope: tuple[str, ...], strays: Problems) -> pl.Series:
        """Text that is no number is kept, so that its row is known to lack a label for that reason."""
        numbers = self.read_answers(column, strays)
        if strays.good.all():
            return numbers
        found = distinct(only(~strays.good, column))
        # Quoted, it can never be taken for a number, though it may look like one.
        return texts(found, [f"'{shortened(storable(text))}'" for text in found.values]).fill_null(numbers)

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

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        return [Signal(np.where(known, answers, np.nan))]

    def consensus(self, answers: list[str]) -> Standing:
        return Standing(repr(statistics.median(map(float, answers))))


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
