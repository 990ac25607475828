"""What is reported of a benchmark. The JSON form is these fields as they stand."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from robust_agent.core.estimates import Estimate, Verdict

Kind = Literal["table", "text", "image", "sound"]


class DataSet(Struct, kw_only=True):
    source: str
    """As the benchmark's file names it."""
    sha256: str
    rows: int


class Contrast(Struct, kw_only=True):
    """Answers against other answers to the same rows."""

    drop: Estimate
    """How much worse the benchmark's metric is, in its own units. Negative: it is better."""
    changed: Estimate
    """The share of rows whose answer differs. An answer that is lost or gained differs."""


class Result(Struct, kw_only=True):
    """One version on one set of inputs."""

    rows: int
    failed: int
    """The rows without a usable answer. Only metrics of classes and of lists count them as wrong."""
    failure: str | None = None
    """Why the first of them failed."""
    refused: int = 0
    """The rows that the server turned down unseen by the model. They are in no figure, and no goal is met."""
    refusal: str | None = None
    """What the server said of the first of them."""
    estimate: Estimate
    """Of the benchmark's metric."""
    metrics: dict[str, Estimate]
    drop: Estimate | None = None
    """From the same version on the clean data, as in `Contrast`. None for the clean data itself."""
    changed: Estimate | None = None
    """None also for a further set whose rows are not those of the clean data."""
    goals: dict[str, Verdict] = {}
    reasons: dict[str, str] = {}
    """By goal, where its interval alone does not explain the verdict."""


class Step(Result, kw_only=True):
    severity: float


class Sweep(Struct, kw_only=True):
    """One perturbation at rising severity. On a chart, the clean result is the point at severity 0."""

    unit: str
    """What severity measures, in words."""
    steps: list[Step]
    breaks_at: dict[str, float | None]
    """For each goal, the lowest severity at which it is violated: 0 if on clean data, None if at none."""
    holds_to: dict[str, float | None]
    """For each goal, the severity up to which it is met: 0 if only on clean data, None if not even there."""


class VersionResult(Struct, kw_only=True):
    source: str
    """The callable, or the server's address without its secrets."""
    verdict: Verdict
    """Of the goals, on the clean data, the further sets and the severities that must be withstood."""
    clean: Result
    against_first: Contrast | None = None
    """On the clean data, against the first version."""
    sets: dict[str, Result] = {}
    perturbations: dict[str, Sweep] = {}


class BenchmarkReport(Struct, kw_only=True):
    name: str
    model: str
    ran: datetime
    kind: Kind
    seed: int
    metric: str
    data: DataSet
    sets: dict[str, DataSet] = {}
    goals: dict[str, str] = {}
    """Each goal in words, such as "accuracy at least 0.9"."""
    versions: dict[str, VersionResult]
    notes: list[str] = []
