"""A number."""

import statistics

import numpy as np

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.tasks.base import Answers, Signal, Standing, Task, register


@register
class Regression(Task, frozen=True, tag="regression"):
    numeric = True
    headline = ("rmse", "mae", "bias", "r2", "max_error")
    watched = ("rmse",)
    row_metric = "mae"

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
