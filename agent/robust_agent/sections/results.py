"""What the sidecar's jobs leave behind for scrapes, which never read raw rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from robust_agent.core import times
from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.pipeline.context import JobContext
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.gauges import WindowGauges
from robust_agent.sections.report import EpisodeReport, GoalResult
from robust_agent.sections.trials.report import Severity, TrialReport
from robust_agent.tasks.base import TaskKind

JOBS = ("metrics", "reference", "drift", "kserve", "pull", "tidy", "retention", "trials", "audits", "ledger")


class Totals(msgspec.Struct):
    """Since the model's first record."""

    predictions: int
    outcomes: int
    unmatched_outcomes: int
    rejected: int
    dropped: dict[str, int]
    last_prediction: int | None
    last_outcome: int | None


class Incidents(msgspec.Struct):
    open: dict[Severity, int]
    last_occurred: int | None


class Benchmarked(msgspec.Struct):
    verdict: Verdict
    clean: Estimate
    worst_drops: dict[str, float]
    """By perturbation."""


class BenchmarkRun(msgspec.Struct):
    name: str
    ran: int
    metric: str
    versions: dict[str, Benchmarked]


class Results(msgspec.Struct, kw_only=True):
    """Equal from run to run while nothing happens. It holds no row's id, which erasure would miss."""

    basis: str
    """A fingerprint of all that the windows, goals and episodes rest on, but for the clock."""
    task: TaskKind
    featured: list[str]
    wait: int | None
    totals: Totals
    windows: dict[str, WindowGauges]
    goals: list[GoalResult]
    """Each judged on its own window."""
    open_episodes: list[EpisodeReport]
    watched: bool
    """False if the detectors could not run, or have read nothing."""
    judging: bool = False
    """They have judged most rows of the shortest window that has any, so that no episode means no change."""
    silent: list[str]
    """Of `traffic` and `labels`, those that have stopped."""
    trials: list[TrialReport]
    incidents: Incidents
    audits: list[AuditReport]
    benchmarks: list[BenchmarkRun]


class JobRecord(msgspec.Struct, array_like=True):
    failures: int = 0
    last_success: int | None = None
    last_failure: int | None = None
    cause: str | None = None
    """Why it failed, if it did at the latest run."""


class Run(msgspec.Struct, kw_only=True):
    """The latest run of one model's jobs. It is small, because every agent keeps reading it."""

    number: int
    started: int
    finished: int
    results_from: int | None
    """The start of the run that stored the results that still stand; None if this one has none."""
    jobs: dict[str, JobRecord]

    @classmethod
    def after(cls, last: "Run | None", context: JobContext, results_from: int | None) -> "Run":
        finished, jobs = times.now(), {}
        for job in dict.fromkeys([*JOBS, *context.failures]):
            record = last.jobs.get(job, JobRecord()) if last else JobRecord()
            if job in context.failures:
                record = JobRecord(record.failures + 1, record.last_success, finished, context.failures[job])
            elif results_from is not None and (job != "drift" or detectors_ran(context)):
                record = JobRecord(record.failures, finished, record.last_failure)
            jobs[job] = record
        return cls(
            number=last.number + 1 if last else 1,
            started=context.clock,
            finished=finished,
            results_from=results_from,
            jobs=jobs,
        )


def detectors_ran(context: JobContext) -> bool:
    return context.failures.keys().isdisjoint(("reference", "drift"))


class Latest(NamedTuple):
    run: Run
    results: Results | None


@dataclass
class Status:
    """What one agent knows. Its scheduler writes it and scrapes read it."""

    interval: int
    models: dict[str, Latest | None]
    database_up: bool | None = None
    database_failures: int = 0
    database_size: int | None = None
    database_free: int | None = None
    backlog: dict[str, tuple[int, int]] | None = None
    """For each model with waiting work: how many batches, and when the oldest came. None if unknown."""
    listeners: list[Callable[[str, Latest], None]] = field(default_factory=list)
    """Called in the scheduler's threads, so that a scrape finds their work done."""

    def publish(self, model: str, latest: Latest) -> None:
        for listener in self.listeners:
            listener(model, latest)
        self.models[model] = latest
