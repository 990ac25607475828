"""What a metric is. A file in `families` registers its own."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.estimates import Estimate
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.tasks import Task
from robust_agent.tasks.own import OwnMetric

Direction = Literal["higher", "lower", "zero", "neither"]
Source = Literal["classes", "scores", "numbers", "traffic"]


class Measuring(NamedTuple):
    task: Task
    totals: Totals
    z: float
    """The normal quantile of the intervals' level."""
    wanted: dict[str, "Metric"]
    reference: Callable[[], Totals]
    """Of no rows, if there is no reference."""


Family: TypeAlias = Callable[[Measuring], dict[str, Estimate]]
"""Gives the wanted metrics, and may give more. It leaves one out if no labelled row bears on it."""


class Metric(Struct, frozen=True):
    name: str
    clause: str
    """Of ISO/IEC TR 24029-1."""
    direction: Direction
    """Which way is better. `zero`: nearer to zero."""
    explanation: str
    source: Source
    """What it is computed from. Only `traffic` needs no labels."""
    applies: Callable[[Task], bool]
    """The task has the model's settings."""
    needs: tuple[str, ...]
    """The accumulators that it reads."""
    family: Family
    """Called once for all the metrics that share it."""
    terms: Callable[[Task, Rows], tuple[Floats, Floats]] | None = None
    """If it is a ratio of two sums: what each labelled row adds to them. NaN above leaves the row out."""
    dominated: Callable[[Totals], bool] = lambda totals: False
    """Whether one row makes up nearly all of it."""
    of_class: bool = False
    """It tells one class from the rest. A task with several then has it for each, and its averages."""
    own: OwnMetric | None = None
    """Its definition, if the configuration has it."""
    is_share: bool = False
    """It is the mean of values from 0 to 1, which limits what rows without a label can do to it."""
    is_quotient: bool = False
    """Its `terms` are two amounts, never negative, and a row may add nothing below the line."""

    @property
    def plain_name(self) -> str:
        """That of the built-in metric which it weighs otherwise, or else its own."""
        return (self.own and self.own.metric) or self.name

    @property
    def is_own_mean(self) -> bool:
        """Its values were worked out from the logged rows, and do not follow other answers or outcomes."""
        return bool(self.own and self.own.values)

    @property
    def is_measured(self) -> bool:
        return bool(self.own and self.own.measurement)


METRICS: list[Metric] = []
"""Two may share a name if no task has both."""


def register(metric: Metric) -> None:
    METRICS.append(metric)


def classifies(task: Task) -> bool:
    return task.exclusive or task.per_class
