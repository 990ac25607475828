"""What a model answers. The defaults suit an answer that is right or wrong, and has no scores."""

import statistics
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, TypeVar

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from robust_agent.core.arrays import UNKNOWN, Categories, Flags, Floats, Outside, Rows
from robust_agent.tasks.own import OwnMetric
from robust_agent.tasks.sample import Sample
from robust_agent.tasks.scores import Reading, Scores
from robust_agent.values.cells import as_text, only, present
from robust_agent.values.problems import Problems

TaskKind = str
Answers: TypeAlias = NDArray[Any]
"""Predictions or outcomes, as in `Rows`."""
Columns: TypeAlias = dict[str, pl.Series]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The part of a model's configuration that says how its answers are logged."""

    task: str
    classes: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None
    scores: Scores | None = None
    """None: probabilities, unless the rows tell otherwise."""
    predictions: Literal["classes", "indices"] = "classes"
    k: int | None = None
    """How many of the first items, or of the likeliest classes, are judged."""


S = TypeVar("S", bound=Settings)


class Signal(NamedTuple):
    """A column for the detectors. It is NaN, or has no category, where a row has no value."""

    values: Floats | Categories
    role: str = "number"
    """Or `category`, `rate`, or one that a kind of input describes."""
    label: str = ""
    of_class: str | None = None


class Truth(NamedTuple):
    """Outcomes, as in `Rows`."""

    answers: Answers
    known: Flags
    outside: Outside | None = None


class Standing(NamedTuple):
    """What a row's reviewers come to."""

    outcome: str | None
    tied: list[str] | None = None
    """The answers that a ruling must choose from, if there is no outcome."""


class Doubt(NamedTuple):
    """What reviewers' answers leave open about a metric."""

    words: str
    fatal: bool = False
    """It has no interval, and so decides no goal."""


class Task(msgspec.Struct, frozen=True, tag_field="kind"):
    """Frozen days and audits store a task by its fields, so behaviour goes in class variables and methods.

    A field that a subclass adds needs a default, and becomes a setting of the models with that task.
    """

    classes: tuple[str, ...] = ()
    positive: int = 1
    """Of two classes: the positive one's place in `classes`."""
    logits: bool = False
    """Scores are logits rather than probabilities."""
    output_range: tuple[float, float] | None = None
    """The declared range of a numeric outcome."""
    own: tuple[OwnMetric, ...] | msgspec.UnsetType = msgspec.UNSET
    """The metrics that the configuration defines. Unset, they are no part of a fingerprint."""

    numeric: ClassVar[bool] = False
    """An answer is a number."""
    exclusive: ClassVar[bool] = False
    """An answer is exactly one of the classes."""
    per_class: ClassVar[bool] = False
    """Each class in turn is the positive one, and has a score of its own."""
    answers_freely: ClassVar[bool] = False
    """Any text is an answer, even an empty one."""
    headline: ClassVar[tuple[str, ...]]
    """The metrics that a reader is shown first."""
    watched: ClassVar[tuple[str, ...]]
    """The metrics that say whether performance fell during an episode."""

    example_goals: ClassVar[tuple[str, str, str]]
    """For `init` to suggest: a metric, a limit on it, and a metric that should not drop."""
    settings: ClassVar[tuple[str, ...]] = ()
    """Those that apply, of the ones that several tasks share."""
    score_meanings: ClassVar[tuple[Scores, ...]] = ("probabilities", "ignored")
    """What `scores` may be set to."""
    awaits_outcomes: ClassVar[bool] = True
    """Without them, it cannot be judged."""
    guess_rank: ClassVar[int] = 0
    """Tasks are asked to `guess` from the lowest rank up."""
    row_metric: ClassVar[str] = "accuracy"
    """The metric that follows the mean of `errors`."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def columns(self) -> int:
        """How many classes are taken in turn as the positive one."""
        return len(self.classes) if self.per_class else 1

    @property
    def lasting(self) -> Self:
        """Without the settings that only add accumulators: frozen days and references outlast those."""
        return msgspec.structs.replace(self, own=msgspec.UNSET)

    @property
    def reads_own_columns(self) -> bool:
        """Its settings add metrics that read `Rows.own`."""
        return bool(self.own)

    @property
    def leading(self) -> tuple[str, ...]:
        """`headline`, and the metrics that the configuration asks for."""
        return *self.headline, *(its.name for its in self.own or ())

    # Configuring

    @classmethod
    def faults(cls, model: Settings) -> Iterator[tuple[str, str]]:
        """Each setting that is wrong, and why."""
        yield from ()

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        """The model with its settings filled in, if the sample is of this task."""
        return None

    # Reading records

    def read_answers(self, column: pl.Series, problems: Problems) -> pl.Series:
        """The text to store: equal for equal answers, and null for none. Blames the unreadable rows."""
        return as_text(column)

    def read_predictions(self, fields: Columns, model: Settings, problems: Problems) -> pl.Series:
        return self.read_answers(fields["prediction"], problems)

    def read_outcomes(self, column: pl.Series, out_of_scope: tuple[str, ...], strays: Problems) -> pl.Series:
        """Blames those that the model cannot answer, unless they are declared. They may keep their text."""
        answers = self.read_answers(column, strays)
        return answers if strays.good.all() else only(strays.good, answers)

    def score_fields(self, model: Settings, *, listed: bool = False) -> tuple[str, ...]:
        """The record fields that hold scores. `listed`: the column `score` holds lists."""
        return ()

    def read_scores(
        self, fields: Columns, nested: Columns, predictions: pl.Series, model: Settings, problems: Problems
    ) -> Columns:
        """The columns to store, with any `prediction` that they imply. `nested`: the entries of `scores`."""
        return {}

    def advice(self, fields: Columns, scored: bool, model: Settings) -> str | None:
        """For a row that has no prediction."""
        return None

    def served(self, rows: list[Any]) -> list[Any]:
        """The predictions in a server's output, which has a value or a flat list for each row."""
        return rows

    def evident_columns(self, width: int, model: Settings) -> list[str]:
        """What a network's floats are, this many to a row, if they can mean one thing only."""
        return []

    # Reading stored rows

    def to_array(self, stored: pl.Series) -> tuple[Answers, Flags]:
        """The answers, and where there is one. Text that is no longer an answer counts as none."""
        return as_text(stored).to_numpy(), present(stored)

    def truth(self, stored: pl.Series, out_of_scope: tuple[str, ...]) -> Truth:
        return Truth(*self.to_array(stored))

    def strays(self, stored: str, out_of_scope: tuple[str, ...]) -> list[str]:
        """What a stored outcome holds that is neither an answer nor declared."""
        return []

    def exported(self, stored: pl.Expr) -> pl.Expr:
        return stored

    def exported_outcomes(self, stored: pl.Expr) -> pl.Expr:
        return self.exported(stored)

    def scores(self, stored: pl.DataFrame, rows: Rows, model: Settings, *, watched: bool) -> Floats | None:
        """As in `Rows`; or only the one that is `watched` for drift."""
        return None

    def told(self, stored: pl.DataFrame, model: Settings) -> Reading | None:
        """What one version's rows tell of its scores."""
        return None

    def remarks(self, stored: pl.DataFrame, model: Settings, told: set[Reading]) -> list[str]:
        """What to tell someone about how their scores are read."""
        return []

    # Judging

    def differ(self, first: Answers, second: Answers, tolerance: float = 0.0) -> Flags:
        """For each row. `tolerance` is how far a number may move and be the same answer."""
        return np.asarray((first != second).any(axis=tuple(range(1, first.ndim))))

    def errors(self, rows: Rows) -> Floats:
        """How far off each prediction is, as a whole. It means nothing where there is no label."""
        wrong = self.differ(rows.predicted, rows.outcome)
        return (wrong if rows.outside is None else wrong | (rows.outside > 0)).astype(np.float64)

    def wrong(self, outcomes: Answers) -> Answers | None:
        """A wrong answer for each. None where there is no saying how wrong it should be."""
        return None

    def loss_signal(self, rows: Rows) -> Signal:
        return Signal(np.where(surely_judged(rows), self.errors(rows), np.nan), "rate", "error rate")

    def further_losses(self, rows: Rows) -> dict[str, Signal]:
        """By the name of the signal. A rise in any of them is a loss alarm too."""
        return {}

    def answer_signals(self, answers: Answers, known: Flags) -> list[Signal]:
        return []

    def prediction_signals(self, rows: Rows) -> list[Signal]:
        return self.answer_signals(rows.predicted, rows.answered)

    def score_signals(self, rows: Rows) -> list[Signal]:
        return []

    # Reviewers

    @property
    def asked_for(self) -> str:
        """What reviewers write as the outcome."""
        return "the true value"

    def put_to_reviewers(self, predictions: pl.Series) -> pl.Series | None:
        """What even a blind audit must show of the stored predictions, under its heading."""
        return None

    def choices(self, prediction: str) -> list[str]:
        """The parts of a prediction that reviewers grade one by one."""
        return []

    def traits(self, answers: Answers) -> Answers:
        """Numbers by which reviewers may be seen to pick the rows that they answer."""
        return answers

    def audit_doubts(self, rows: Rows) -> dict[str, Doubt]:
        """By metric, for rows whose outcomes are the reviewers'."""
        return {}

    def reviewed(self, cell: str) -> str:
        """A reviewer's cell, as a record would have it."""
        return cell

    def read_reviews(self, cells: pl.Series, out_of_scope: tuple[str, ...], problems: Problems) -> pl.Series:
        """The text to store for reviewers' cells."""
        outcomes = pl.Series(cells.name, [self.reviewed(cell) for cell in cells], pl.String)
        return self.read_outcomes(outcomes, out_of_scope, problems)

    def as_reviewed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Stored rows whose `outcome` is what `read_reviews` gave, as they would have been logged."""
        return rows

    @property
    def reviewers_give(self) -> tuple[str, ...]:
        """The names of the parts of a reviewer's answer."""
        return ("outcome",)

    def is_audited(self, own: OwnMetric | None, needs_labels: bool) -> bool:
        """Whether reviewers' answers bear on a metric."""
        return needs_labels

    def among_reviewers(self) -> "Task":
        """They can answer what the model cannot, which is then one more class."""
        return self

    def consensus(self, answers: list[str]) -> Standing:
        """Of stored texts that are not all the same."""
        leaders = statistics.multimode(answers)
        return Standing(leaders[0]) if len(leaders) == 1 else Standing(None, sorted(leaders))


def surely_judged(rows: Rows) -> Flags:
    """A class that was renamed must not pass for a rise in errors."""
    return rows.labelled if rows.outside is None else rows.labelled & (rows.outside != UNKNOWN)


TASKS: dict[str, type[Task]] = {}
T = TypeVar("T", bound=type[Task])


def register(task: T) -> T:
    TASKS[str(task.__struct_config__.tag)] = task
    return task
