"""What the sidecar's jobs leave behind for scrapes, which never read raw rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from robust_agent.core import times
from robust_agent.sections.display.series import Families
from robust_agent.sections.report import Effect, GoalResult, ModelCounts
from robust_agent.sections.standing import Standing

if TYPE_CHECKING:
    from robust_agent.pipeline.context import JobContext

JOBS = ("metrics", "reference", "drift", "kserve", "pull", "tidy", "retention", "trials", "audits", "ledger")
DAYS_KEPT = 14
_STALE_AFTER_RUNS = 4
_STALE_AT_THE_EARLIEST = 5 * times.MINUTE


class WindowGauges(msgspec.Struct):
    series: Families
    whole: ModelCounts
    watched: bool
    """The detectors have judged most of its rows."""


class Results(msgspec.Struct):
    """Equal from run to run while nothing happens. It holds no row's id, which erasure would miss."""

    basis: str
    """A fingerprint of all that the windows, goals and effects rest on, but for the clock."""
    windows: dict[str, WindowGauges]
    series: Families
    """Those that have no window."""
    goals: list[GoalResult]
    """Each judged on its own window."""
    effects: dict[int, Effect]
    """Of the open episodes, by onset."""
    standing: Standing | None = None
    days: dict[int, int] = {}
    """The rows of each of the latest days."""
    has_records: bool = True
    """These three are for the list of models."""
    judged: dict[str, tuple[str, int]] = {}
    """For each goal over very many values: under which settings it was last judged, and when."""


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
    def after(cls, last: "Run | None", context: "JobContext", results_from: int | None) -> "Run":
        finished, jobs = times.now(), {}
        for job in dict.fromkeys([*JOBS, *(last.jobs if last else ()), *context.failures]):
            record = last.jobs.get(job, JobRecord()) if last else JobRecord()
            if job in context.failures:
                record = JobRecord(record.failures + 1, record.last_success, finished, context.failures[job])
            elif results_from is not None and (job != "drift" or detectors_ran(context.failures)):
                record = JobRecord(record.failures, finished, record.last_failure)
            jobs[job] = record
        return cls(
            number=last.number + 1 if last else 1,
            started=context.clock,
            finished=finished,
            results_from=results_from,
            jobs=jobs,
        )


def detectors_ran(failures: Mapping[str, str]) -> bool:
    return failures.keys().isdisjoint(("reference", "drift"))


class Latest(NamedTuple):
    run: Run
    results: Results | None

    def is_current(self, interval: int) -> bool:
        # Results from a clock that was ahead would otherwise stay current until it is caught up with.
        return abs(times.now() - self.run.finished) <= max(
            _STALE_AFTER_RUNS * interval, _STALE_AT_THE_EARLIEST
        )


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
    readers: int = 0
    """The pages and reports that have been asked for, and are not answered yet."""
    listeners: list[Callable[[str, Latest], None]] = field(default_factory=list)
    """Called in the scheduler's threads, so that a scrape finds their work done."""

    def current(self, model: str) -> Results | None:
        latest = self.models.get(model)
        return latest.results if latest and latest.is_current(self.interval) else None

    def publish(self, model: str, latest: Latest) -> None:
        for listener in self.listeners:
            listener(model, latest)
        self.models[model] = latest
