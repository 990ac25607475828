"""What the tasks with classes share."""

from typing import ClassVar

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Rows
from robust_agent.tasks.base import Answers, Signal, Task


class Classifier(Task, frozen=True):
    score_label: ClassVar[str] = "highest score"

    def listed(self, most: int) -> str:
        return ", ".join(self.classes[:most]) + (", ..." if len(self.classes) > most else "")

    def score_signals(self, rows: Rows) -> list[Signal]:
        scores = np.full(len(rows), np.nan) if rows.scores is None else rows.scores
        return [Signal(scores if scores.ndim == 1 else scores.max(axis=1), label=self.score_label)]


class OneClass(Classifier, frozen=True):
    """An answer is exactly one of the classes."""

    exclusive = True

    def wrong(self, outcomes: Answers) -> Answers:
        return np.asarray((outcomes + 1) % len(self.classes))

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        codes = np.where(known, answers, -1).astype(np.int32)
        return [Signal(Categories(codes, list(self.classes)), "category")]

    @property
    def asked_for(self) -> str:
        return f"one of {self.listed(12)}"
