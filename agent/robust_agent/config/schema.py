"""The shape of `robust-agent.yaml`."""

import socket
from typing import TYPE_CHECKING, Any, Literal

from msgspec import UNSET, UnsetType, defstruct, field, structs

from robust_agent.config.document import Inputs
from robust_agent.config.document import Section as Section
from robust_agent.config.document import Span as Span
from robust_agent.config.features import Features as Features
from robust_agent.config.receivers import Receiver
from robust_agent.core.errors import UserError
from robust_agent.core.times import DAY, SECOND
from robust_agent.metrics.judge import Requirement
from robust_agent.tasks import TASKS, Task
from robust_agent.tasks.base import Settings
from robust_agent.tasks.own import Column, OwnMetric
from robust_agent.values.columns import RECORD_FIELDS
from robust_agent.values.segments import Bands, inputs_of

_OWN_SETTINGS = {task: structs.fields(task)[len(Task.__struct_fields__) :] for task in TASKS.values()}

if TYPE_CHECKING:

    class TaskSettings(Settings, frozen=True, kw_only=True):
        quantiles: tuple[float, ...] | None = None
        baseline: str | None = None

else:
    _ADDED = {it.name: (it.name, it.type | None, None) for own in _OWN_SETTINGS.values() for it in own}
    TaskSettings = defstruct(
        "TaskSettings", [("task", Literal[tuple(TASKS)]), *_ADDED.values()], bases=(Settings,), kw_only=True
    )


class Period(Section, frozen=True):
    """A stretch of production, in ISO 8601."""

    since: str
    until: str


class Bounds(Section, frozen=True):
    min: float | None = None
    max: float | None = None
    quantile: float | UnsetType = UNSET
    """Only in a vector's domain. Unset, it is no part of a fingerprint."""


class Pull(Section, frozen=True, kw_only=True):
    """A query that fetches outcomes from the user's own database."""

    database: str
    """A SQLAlchemy URL, in which `${NAME}` is an environment variable."""
    query: str
    every: Span = Span(300 * SECOND)
    overlap: Span = Span(DAY)
    """How long before the last pull `:since` lies, for rows that were committed late."""


class Outcomes(Section, frozen=True):
    wait: Span | None = None
    default: str | tuple[str, ...] | None = None
    pull: Pull | None = None
    out_of_scope: tuple[str, ...] = ()
    """True answers that the model cannot give."""


class KServe(Section, frozen=True):
    component: Literal["predictor", "transformer"] = "predictor"
    wait: Span = Span(300 * SECOND)
    """After this long, a request without a response is a failed call."""


class Media(Section, frozen=True):
    """Where the images and sounds are that inputs name, for reviewers."""

    folder: str | None = None
    """Absolute once loaded."""
    hosts: tuple[str, ...] = ()
    """The origins from which a reviewer's browser may load them."""


LIMITS = ("min", "max", "max_drop", "max_gap")


class Goal(Section, frozen=True, kw_only=True, rename={"of_class": "class"}):
    name: str
    metric: str
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None
    max_gap: float | None = None
    of_class: str | None = None
    each: Inputs | None = None
    window: Span = Span(7 * DAY)

    @property
    def stated(self) -> dict[str, Any]:
        """All but its window."""
        return {name: value for name, value in structs.asdict(self).items() if name != "window"}

    def requirement(self) -> Requirement:
        return Requirement(self.metric, self.min, self.max, self.max_drop, self.of_class)


class Banded(Section, frozen=True):
    input: str
    bands: tuple[float, ...]
    """The edges between them."""


class Drift(Section, frozen=True):
    false_alarm_rows: int = 100_000_000
    """With nothing changed, the model as a whole raises at most one episode in this many rows."""
    min_shift: float = 0.2
    """The smallest shift worth reporting, in standard deviations of the reference."""
    detector: Literal["page_hinkley", "adwin", "kswin"] = "page_hinkley"
    """The one of river's that finds sudden changes."""


class Model(TaskSettings, frozen=True, kw_only=True):
    output_range: Bounds | None = None
    timezone: str = "UTC"
    time_format: str | None = None
    features: Features | None = None
    columns: dict[str, str] = field(default_factory=dict)
    reference: str | Period | None = None
    """A file (an absolute path once loaded), or a period of production."""
    outcomes: Outcomes = field(default_factory=Outcomes)
    cadence: Span | None = None
    segments: tuple[Inputs | Banded, ...] = ()
    domain: dict[str, Bounds | tuple[str, ...]] = field(default_factory=dict)
    metrics: tuple[OwnMetric, ...] = ()
    goals: tuple[Goal, ...] = ()
    drift: Drift = field(default_factory=Drift)
    kserve: KServe = field(default_factory=KServe)
    media: Media = field(default_factory=Media)

    @property
    def named_inputs(self) -> tuple[str, ...]:
        """Every input that the configuration mentions."""
        monitored = self.features.names if self.features else ()
        listed = (name for segment in self.listed_segments for name in inputs_of(segment))
        sliced = (name for goal in self.goals if goal.each for name in inputs_of(goal.each))
        baseline = [self.baseline] if self.baseline else []
        return tuple(dict.fromkeys((*monitored, *listed, *self.domain, *sliced, *baseline)))

    @property
    def listed_segments(self) -> tuple[str, ...]:
        return tuple(it if isinstance(it, str) else it.input for it in self.segments)

    @property
    def bands(self) -> Bands:
        return {it.input: it.bands for it in self.segments if isinstance(it, Banded)}

    @property
    def own_columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(column for own in self.metrics for column in own.columns))

    @property
    def measurements(self) -> list[str]:
        """Those that its metrics read."""
        return [column.text for column in self.own_columns if column.measured]

    @property
    def quantile_fields(self) -> tuple[str, ...]:
        return self.as_task().score_fields(self) if self.quantiles else ()

    @property
    def record_fields(self) -> tuple[str, ...]:
        return *RECORD_FIELDS, *self.as_task().score_fields(self)

    def as_task(self) -> Task:
        task, bounds = TASKS[self.task], self.output_range
        return task(
            self.classes,
            1 if self.positive is None else self.classes.index(self.positive),
            self.scores == "logits",
            None if not bounds or bounds.min is None or bounds.max is None else (bounds.min, bounds.max),
            self.metrics or UNSET,
            *[it.default if (its := getattr(self, it.name)) is None else its for it in _OWN_SETTINGS[task]],
        )


def misplaced_settings(model: Model) -> list[str]:
    """Those that are set, though only other tasks have them."""
    names = {task: (*task.settings, *(it.name for it in own)) for task, own in _OWN_SETTINGS.items()}
    unset, task = Model(task=model.task), TASKS[model.task]
    others = [name for its in names.values() for name in its if name not in names[task]]
    others += [] if model.scores in task.score_meanings else ["scores"]
    return [name for name in others if getattr(model, name) != getattr(unset, name)]


class Retention(Section, frozen=True):
    rows: Span | None = None


class Config(Section, frozen=True, kw_only=True):
    models: dict[str, Model]
    database: str = "sqlite:///robust-agent.db"
    """A SQLite path is absolute once loaded."""
    listen: str = "127.0.0.1:24029"
    interval: Span = Span(30 * SECOND)
    windows: tuple[str, ...] = ("1h", "24h", "7d")
    """As written, because they become Prometheus labels."""
    retention: Retention = field(default_factory=Retention)
    notify: tuple[Receiver, ...] = ()
    public_url: str | None = None
    """Where people reach the sidecar's pages."""

    @property
    def own_url(self) -> str:
        host, _, port = self.listen.rpartition(":")
        return f"http://{socket.gethostname() if host in ('0.0.0.0', '[::]') else host}:{port}"

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise UserError(f"no model is named {name!r}; the configuration has: {', '.join(self.models)}")
        return self.models[name]
