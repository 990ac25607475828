"""The report. Its JSON form is these fields as they stand, and those that sections add."""

from datetime import datetime
from typing import Any, Literal, Self

import msgspec

from robust_agent.core.estimates import (
    Collapse,
    Confusion,
    Curves,
    Estimate,
    Estimated,
    Pairing,
    Verdict,
    WeakSegment,
)
from robust_agent.core.times import to_datetime
from robust_agent.drift.episodes.changes import Change, Episode
from robust_agent.drift.reference.distances import FeatureDrift
from robust_agent.metrics.segments.gap import Group
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.benchmarks.report import BenchmarkReport
from robust_agent.sections.explaining.report import Explanation
from robust_agent.sections.trials.report import IncidentReport, TrialReport
from robust_agent.tasks import TASKS, StoredTask, Task
from robust_agent.tasks.base import TaskKind

Metrics = dict[str, Estimate]
WORST_FIRST: tuple[Verdict, ...] = ("violated", "undecided", "met")
Effect = tuple[Literal["fell", "held", "unknown"], str]
"""What performance did during an episode, and the figures behind that."""
OUTPUT_NAMES = {
    "prediction": "predictions",
    "score": "scores",
    "outcome": "outcomes",
    "failed": "failed calls",
}
UnwatchedKind = Literal["drift", "rows", "input", "output", "labels", "version", "segment", "domain", "goal"]


class Counts(msgspec.Struct, kw_only=True):
    predictions: int = 0
    labelled: int = 0
    coverage: float | None = None
    """The share of the predictions that are labelled."""
    censored: int = 0
    failed: int = 0


class ModelCounts(Counts, kw_only=True):
    """These have no prediction's timestamp, so they count all that came since the window began."""

    unmatched_outcomes: int = 0
    rejected: int = 0
    dropped: dict[str, int] = {}
    """By collectors, by reason."""


class Slice(msgspec.Struct, kw_only=True):
    counts: Counts
    metrics: Metrics
    change: Metrics = {}
    """From the same slice of the reference."""
    label_bias: str | None = None


class Version(Slice, kw_only=True):
    shadow: bool
    """None of its answers was served."""
    reference: Metrics = {}


class Performance(msgspec.Struct, kw_only=True):
    counts: ModelCounts = msgspec.field(default_factory=ModelCounts)
    metrics: Metrics = {}
    reference: Metrics = {}
    change: Metrics = {}
    label_bias: str | None = None
    per_class: dict[str, Metrics] = {}
    confusion: Confusion | None = None
    segments: dict[str, dict[str, Slice]] = {}
    versions: dict[str, Version] = {}


class Matured(Performance, kw_only=True):
    """The latest window of the same length whose rows are old enough to have their labels."""

    since: datetime
    until: datetime


class Alone(msgspec.Struct):
    """Was this very window on the good side of the limit? It says nothing of other days, and never pages."""

    verdict: Verdict
    low: float | None
    high: float | None


class Finding(msgspec.Struct, kw_only=True):
    """A goal on one set of rows. For `max_drop`, the value is the change from the reference."""

    verdict: Verdict
    value: float | None
    low: float | None
    high: float | None
    labelled: int
    coverage: float | None
    reason: str | None
    labels_needed: int | None
    pages: bool
    """Violated beyond the doubt that looking again and again leaves."""
    judged_on: Literal["outcomes", "audits"] = "outcomes"
    window_alone: Alone | None = None
    collapse: Collapse | None = None


class OwnWindow(Finding, kw_only=True):
    """A goal on its own `window` setting, up to the report's end. Its gauges and its alert go by this."""

    window: str
    segments: dict[str, Finding]
    segment_counts: dict[Verdict, int] = {}


class GoalResult(Finding, kw_only=True, rename={"of_class": "class"}):
    """With `each`, the verdict is the worst of the segments', and the figures are those of all rows.

    With `max_gap`, the figures are of the gap, and `segments` is empty.
    """

    name: str
    metric: str
    of_class: str | None
    min: float | None
    max: float | None
    max_drop: float | None
    max_gap: float | None = None
    each: str | None
    segments: dict[str, Finding]
    """Of very many, the worst."""
    segment_counts: dict[Verdict, int] = {}
    """Of them all."""
    values: int = 0
    """How many values of `each` have rows."""
    best: Group | None = None
    worst: Group | None = None
    own_window: OwnWindow | None = None
    """None for a file."""

    @property
    def is_violated_only_on_its_own_window(self) -> bool:
        return self.own_window is not None and self.own_window.verdict == "violated" != self.verdict

    @property
    def worst_verdict(self) -> Verdict:
        """What is shown beside its name, so that it is never met while its alert fires."""
        return "violated" if self.is_violated_only_on_its_own_window else self.verdict


class Point(msgspec.Struct, kw_only=True):
    start: datetime
    counts: Counts
    metrics: Metrics


class Pair(msgspec.Struct, kw_only=True):
    control: str
    candidate: str
    comparison: Pairing


class ChangeReport(msgspec.Struct, kw_only=True):
    signal: str
    kind: str
    onset: datetime
    detected: datetime
    ended: datetime | None
    description: str
    segment: dict[str, str] | None = None
    """None for the whole model."""
    examples: list[str] = []
    """The ids of the rows that show it best."""

    @classmethod
    def of(cls, change: Change) -> Self:
        return cls(
            signal=change.signal,
            kind=change.kind,
            description=change.description,
            segment=change.segment,
            **moments(change),
        )


def moments(found: Change | Episode) -> dict[str, Any]:
    ended = None if found.ended is None else to_datetime(found.ended)
    return {"onset": to_datetime(found.onset), "detected": to_datetime(found.detected), "ended": ended}


class Decision(msgspec.Struct, kw_only=True):
    by: str
    at: datetime
    note: str | None = None


class EpisodeReport(msgspec.Struct, kw_only=True):
    id: str
    onset: datetime
    detected: datetime
    ended: datetime | None
    performance: Literal["fell", "held", "unknown"]
    evidence: str
    """The figures behind `performance`."""
    changes: list[ChangeReport]
    explanation: Explanation | None = None
    """Why performance fell, if it did."""
    acknowledged: bool = False
    """Someone knows of it, and it has not got worse since, so it raises no alert."""
    acknowledgement: Decision | None = None
    """The latest, even if it no longer holds."""
    worse: str | None = None
    """How it has got worse since its acknowledgement."""
    accepted: Decision | None = None
    """It was ended by taking its level for the new normal."""


class Drift(msgspec.Struct, kw_only=True):
    active: bool = False
    """An episode is open at the end of the window."""
    watched: bool = False
    """The detectors have judged most of these rows, so that no episode means no change."""
    features: dict[str, FeatureDrift] = {}
    outputs: dict[str, FeatureDrift] = {}
    """By the keys of `OUTPUT_NAMES`."""
    episodes: list[EpisodeReport] = []
    silences: list[ChangeReport] = []
    """Traffic or labels that had stopped by the end of the window."""
    caveats: list[str] = []
    calendar: dict[str, str] = {}
    """The inputs that move by themselves, and what each is taken for."""

    def worst_first(self) -> list[EpisodeReport]:
        """Open before over, harmful before harmless, new before old."""
        return sorted(
            self.episodes, key=lambda e: (not e.ended, e.performance == "fell", e.onset), reverse=True
        )

    def furthest(self, *, everything: bool = False) -> list[tuple[str, FeatureDrift]]:
        """The inputs that have shifted, by distance."""
        found = (entry for entry in self.features.items() if everything or entry[1].shifted)
        return sorted(found, key=lambda entry: -(entry[1].distance or 0))


class Unwatched(msgspec.Struct):
    kind: UnwatchedKind
    """`drift` is for the detectors as a whole, and `rows` for some of the rows."""
    names: list[str]
    reason: str
    """A sentence, with the cure."""


class UnknownOutcome(msgspec.Struct):
    value: str
    nearest: str | None
    """The class that it may be a typo or a new name of."""


class OutsideOutcomes(msgspec.Struct, kw_only=True):
    """Counts of the rows whose outcome the model cannot answer."""

    out_of_scope: int
    unknown: int
    unknown_in_reference: int
    values: list[UnknownOutcome] = []
    """The commonest of the unknown ones."""


class ReferenceInfo(msgspec.Struct, kw_only=True):
    source: str
    version: str | None
    set_at: datetime | None
    rows: int
    labelled: int
    rejected: int
    in_force: bool


class ModelReport(Performance, kw_only=True):
    task: TaskKind
    settings: StoredTask | None = None
    """Those of the task, which say what metrics the model has."""
    timezone: str
    verdict: Verdict = "undecided"
    conclusion: str = ""
    has_records: bool = True
    last_prediction: datetime | None = None
    """These two are about all time."""
    latest_calls: list[Counts] = []
    """If any call of the window failed: its last few calls, and then more of them."""
    goals: list[GoalResult] = []
    matured: Matured | None = None
    estimated: Metrics = {}
    estimation: Estimated | None = None
    """How far `estimated` can be trusted, or why it was withdrawn."""
    drift: Drift = msgspec.field(default_factory=Drift)
    timeline: list[Point] = []
    timeline_seconds: int | None = None
    curves: Curves | None = None
    pairs: list[Pair] = []
    explanation: Explanation | None = None
    """Only `compare --explain` gives one."""
    weak_segments: list[WeakSegment] = []
    references: list[ReferenceInfo] = []
    trials: list[TrialReport] = []
    audits: list[AuditReport] = []
    benchmarks: list[BenchmarkReport] = []
    incidents: list[IncidentReport] = []
    outside: OutsideOutcomes | None = None
    unwatched: list[Unwatched] = []
    notes: list[str] = []
    failures: dict[str, str] = {}
    """Why each job or section that failed did; what it would have found is missing."""

    def as_task(self) -> Task:
        return self.settings or TASKS[self.task]()


class Report(msgspec.Struct, kw_only=True):
    since: datetime | None
    until: datetime | None
    """None when a file without timestamps is compared."""
    models: dict[str, ModelReport]
    source: str | None = None
    """The file that was compared."""
