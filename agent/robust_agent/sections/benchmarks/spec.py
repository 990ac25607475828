"""The shape of a benchmark's file."""

from typing import Literal

from msgspec import field

from robust_agent.config.schema import Goal, Section, Span
from robust_agent.core.times import MINUTE
from robust_agent.sections.benchmarks.report import Kind

Protocol = Literal["v1", "v1-frame", "v2", "mlflow"]


class DataSpec(Section, frozen=True, kw_only=True):
    path: str
    inputs: tuple[str, ...] = ()
    """A table's columns, the column that names files, or an array of an .npz."""
    outcomes: str | None = None
    """A column, an array of an .npz, or the .npy that goes with an .npy."""
    sha256: str | None = None
    same_rows: bool = False
    """For a further set: it is the clean data, altered row for row."""


class VersionSpec(Section, frozen=True, kw_only=True):
    call: str | None = None
    url: str | None = None
    protocol: Protocol | None = None
    token_env: str | None = None
    tensor: str | None = None
    """The name under which a server takes an array."""
    timeout: Span = Span(MINUTE)
    as_array: bool = False
    prepare: str | None = None


class PerturbationSpec(Section, frozen=True, kw_only=True):
    type: str | None = None
    """Default: the name that it is listed under."""
    severities: tuple[float, ...] = ()
    inputs: tuple[str, ...] = ()
    direction: Literal["up", "down"] | None = None
    at: float | None = None
    """Where a stuck sensor sticks."""
    withstand: float | None = None
    """The goals must hold up to this severity."""


class Spec(Section, frozen=True, kw_only=True):
    name: str
    model: str | None = None
    kind: Kind = "table"
    data: str | DataSpec
    sets: dict[str, str | DataSpec] = field(default_factory=dict)
    versions: dict[str, str | VersionSpec] = field(default_factory=dict)
    perturbations: tuple[str, ...] | dict[str, PerturbationSpec | None] | None = None
    """Default: all that fit the data."""
    metric: str | None = None
    goals: tuple[Goal, ...] | None = None
    """Default: the model's."""
    tolerance: float | None = None
    """Of a number: a smaller move is not a changed answer."""
    seed: int = 0
    batch_size: int = 64
