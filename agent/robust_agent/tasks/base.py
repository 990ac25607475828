"""What a model answers."""

import statistics
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Categories, Flags, Floats, Rows

TaskKind = str
Answers: TypeAlias = NDArray[Any]
"""Predictions or outcomes, as in `Rows`."""


class Signal(NamedTuple):
    """A column for the detectors. It is NaN, or has no category, where a row has no value."""

    values: Floats | Categories
    role: Literal["number", "category", "rate"] = "number"
    label: str = ""
    of_class: str | None = None


class Standing(NamedTuple):
    """What a row's reviewers come to."""

    outcome: str | None
    tied: list[str] | None = None
    """The answers that a ruling must choose from, if there is no outcome."""


class Task(msgspec.Struct, frozen=True, tag_field="kind"):
    """Frozen days and audits store a task by its fields, so behaviour goes in class variables and methods."""

    classes: tuple[str, ...] = ()
    positive: int = 1
    """Of two classes: the positive one's place in `classes`."""
    logits: bool = False
    """Scores are logits rather than probabilities."""
    output_range: tuple[float, float] | None = None
    """The declared range of a numeric outcome."""

    numeric: ClassVar[bool] = False
    """An answer is a number."""
    exclusive: ClassVar[bool] = False
    """An answer is exactly one of the classes."""
    per_class: ClassVar[bool] = False
    """Each class in turn is the positive one, and has a score of its own."""
    headline: ClassVar[tuple[str, ...]]
    """The metrics that a reader is shown first."""
    watched: ClassVar[tuple[str, ...]]
    """The metrics that say whether performance fell during an episode."""

    row_metric: ClassVar[str] = "accuracy"
    """The metric that follows the mean of `errors`."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def columns(self) -> int:
        """How many classes are taken in turn as the positive one."""
        return len(self.classes) if self.per_class else 1

    # Judging

    def differ(self, first: Answers, second: Answers, tolerance: float = 0.0) -> Flags:
        """For each row. `tolerance` is how far a number may move and be the same answer."""
        return np.asarray((first != second).any(axis=tuple(range(1, first.ndim))))

    def errors(self, rows: Rows) -> Floats:
        """How far off each prediction is, as a whole. It means nothing where there is no label."""
        return self.differ(rows.predicted, rows.outcome).astype(np.float64)

    def wrong(self, outcomes: Answers) -> Answers | None:
        """A wrong answer for each. None where there is no saying how wrong it should be."""
        return None

    def loss_signal(self, rows: Rows) -> Signal:
        return Signal(np.where(rows.labelled, self.errors(rows), np.nan), "rate", "error rate")

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        return []

    def score_signals(self, rows: Rows) -> list[Signal]:
        return []

    # Reviewers

    @property
    def asked_for(self) -> str:
        """What reviewers write as the outcome."""
        return "the true value"

    def reviewed(self, cell: str) -> str:
        """A reviewer's cell, as a record would have it."""
        return cell

    def consensus(self, answers: list[str]) -> Standing:
        """Of stored texts that are not all the same."""
        leaders = statistics.multimode(answers)
        return Standing(leaders[0]) if len(leaders) == 1 else Standing(None, sorted(leaders))


TASKS: dict[str, type[Task]] = {}
T = TypeVar("T", bound=type[Task])


def register(task: T) -> T:
    TASKS[str(task.__struct_config__.tag)] = task
    return task
