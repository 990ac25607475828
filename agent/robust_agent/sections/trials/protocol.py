"""A trial's protocol: as its author writes it, and as it is frozen."""

import dataclasses
import hashlib
from copy import copy
from typing import TYPE_CHECKING, Literal, TypeVar

import msgspec
import numpy as np

from robust_agent.config.schema import Bounds, Section
from robust_agent.config.wording import subject
from robust_agent.core.times import parse_instant, parse_span
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.contrasts.additive import Additive, additive, mean_of
from robust_agent.sections.trials.report import Design
from robust_agent.tasks import Task
from robust_agent.tasks.own import Column, OwnMetric
from robust_agent.values.segments import Bands, inputs_of

if TYPE_CHECKING:
    from robust_agent.pipeline.context import ModelHistory

H = TypeVar("H", bound="ModelHistory")


class Primary(Section, frozen=True, kw_only=True, rename={"of_class": "class"}):
    metric: str | None = None
    of_class: str | None = None
    measurement: str | None = None
    better: Literal["higher", "lower"] | None = None
    margin: float = 0.0

    @property
    def name(self) -> str:
        return subject(self.metric or self.measurement or "", self.of_class)

    def sums(self, task: Task) -> Additive | None:
        """A measurement takes the place of the rows' outcome."""
        if self.metric is None:
            return mean_of(lambda rows: rows.labelled, lambda rows: np.asarray(rows.outcome))
        return additive(task, self.metric, self.of_class)


class Guardrail(Section, frozen=True, kw_only=True, rename={"of_class": "class"}):
    metric: str
    of_class: str | None = None
    min: float | None = None
    max: float | None = None


class Protocol(Section, frozen=True, kw_only=True):
    name: str
    model: str
    design: Design
    rationale: str | None = None
    objectives: str | tuple[str, ...] | None = None
    data_sources: str | tuple[str, ...] | None = None
    environment: str | tuple[str, ...] | None = None
    approved_by: str | tuple[str, ...] | None = None
    start: str | None = None
    duration: str
    arms: dict[str, float] | tuple[str, ...] = ()
    assignment: Literal["assign", "external"] | None = None
    version: str | None = None
    population: dict[str, Bounds | tuple[str, ...]] = msgspec.field(default_factory=dict)
    primary: Primary | None = None
    goals: tuple[str, ...] = ()
    guardrails: tuple[Guardrail, ...] = ()
    labels: Literal["outcomes", "audit"] = "outcomes"
    outcome_wait: str | None = None
    planned_units: int | None = None
    alpha: float = 0.05


class FixedGoal(Guardrail, frozen=True, kw_only=True):
    """A goal of the configuration as it stood at the start, with a `max_drop` turned into limits."""

    name: str
    each: str | None = None
    required_values: tuple[str, ...] = ()
    """Those of `each` that the population or the domain lists. The goal is not met until all are seen."""
    limits_by_value: dict[str, Bounds] = msgspec.field(default_factory=dict)
    bands: dict[str, tuple[float, ...]] | msgspec.UnsetType = msgspec.UNSET
    """Of the inputs in `each`. Unset, they are no part of the hash."""


class Frozen(Protocol, frozen=True, kw_only=True):
    """Nothing is left to defaults or to the configuration, so the hash covers all that decides."""

    start: str
    outcome_wait: str
    planned_units: int
    start_as_written: str | None
    retrospective: bool
    fixed_goals: tuple[FixedGoal, ...] = ()
    metrics: tuple[OwnMetric, ...] | msgspec.UnsetType = msgspec.UNSET
    """The model's own that it is judged by. Unset, they are no part of the hash."""
    quantiles: tuple[float, ...] | msgspec.UnsetType = msgspec.UNSET
    baseline: str | msgspec.UnsetType = msgspec.UNSET
    """Likewise, the model's settings when the trial began."""

    def bands_beside(self, configured: Bands) -> Bands:
        """The goals' inputs are cut as at the start, and the others as configured."""
        fixed = {name for goal in self.fixed_goals for name in inputs_of(goal.each or "")}
        own = {name: edges for goal in self.fixed_goals for name, edges in (goal.bands or {}).items()}
        return {name: edges for name, edges in configured.items() if name not in fixed} | own

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def since(self) -> int:
        return parse_instant(self.start, 0)

    @property
    def until(self) -> int:
        return self.since + parse_span(self.duration)

    @property
    def wait(self) -> int:
        return parse_span(self.outcome_wait)

    @property
    def versions(self) -> tuple[str, ...]:
        """The candidate is the last."""
        return tuple(self.arms) or (self.version or "",)

    @property
    def shares(self) -> list[float] | None:
        if not isinstance(self.arms, dict):
            return None
        return [share / sum(self.arms.values()) for share in self.arms.values()]

    @property
    def measurement(self) -> str | None:
        return self.primary.measurement if self.primary else None

    @property
    def measured(self) -> list[Column]:
        """The measurements that its metrics read."""
        return [column for own in self.metrics or () for column in own.columns if column.measured]

    def total(self, units: list[int]) -> int:
        """Of each arm's units. The arms of a shadow trial have the same ones."""
        return max(units) if self.design == "shadow" else sum(units)


def needs_outcomes(task: Task, judged: Primary | Guardrail) -> bool:
    """A measurement is awaited as an outcome is."""
    metric = None if judged.metric is None else described(task, judged.metric, judged.of_class)
    return metric is None or metric.source != "traffic" or metric.is_measured


def as_frozen(history: H, protocol: Frozen) -> H:
    """With the model's own metrics as the trial defined them, whatever has become of them since."""
    fixed = {own.name: own for own in protocol.metrics or ()}
    metrics = tuple(({own.name: own for own in history.model.metrics} | fixed).values())
    forecast = {name: its for name in ("quantiles", "baseline") if (its := getattr(protocol, name))}
    if (model := msgspec.structs.replace(history.model, metrics=metrics, **forecast)) == history.model:
        return history
    frozen = copy(history)
    frozen.model = model
    frozen.layout = dataclasses.replace(history.layout, model=frozen.model)
    return frozen
