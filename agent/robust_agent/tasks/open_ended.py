"""What the tasks share whose answers are neither classes nor numbers."""

from typing import ClassVar

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.tasks.base import Answers, Signal, Task
from robust_agent.values.cells import distinct, only


class OpenEnded(Task, frozen=True):
    """Answers seldom recur, so they are watched by their size and by how they start."""

    size_label: ClassVar[str]
    start_label: ClassVar[str]

    def sizes(self, answers: Answers) -> Floats:
        raise NotImplementedError

    def starts(self, answers: Answers) -> list[str]:
        raise NotImplementedError

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        sizes = self.sizes(answers)
        return [
            Signal(np.where(known, sizes, np.nan), label=self.size_label),
            Signal(np.where(known, sizes == 0, np.nan), "rate", "empty answers"),
        ]

    def prediction_signals(self, rows: Rows) -> list[Signal]:
        starts = pl.Series(self.starts(rows.predicted), dtype=pl.String)
        filled = only(rows.answered & (starts != "").to_numpy(), starts)
        return [*super().prediction_signals(rows), Signal(distinct(filled), label=self.start_label)]

    def traits(self, answers: Answers) -> Floats:
        return self.sizes(answers)
