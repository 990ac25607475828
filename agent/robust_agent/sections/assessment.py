"""What sections are asked about: one window of one model, and how much is wanted of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from robust_agent.config.schema import Model
from robust_agent.core.times import DAY, HOUR
from robust_agent.digests.digest import Window
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.time.course import cluster_for
from robust_agent.sections.goals import leading_metrics
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import ModelReport, Performance
from robust_agent.tasks import Task

if TYPE_CHECKING:
    from robust_agent.sections.stored import Assessor

Gauged = Literal["window", "model"]
"""Gauges come for each of the sidecar's windows, or once for the model as it stands."""
Subject = Literal["feature", "segment_value", "version", "class"]
CAPS: dict[Subject, int] = {"feature": 200, "segment_value": 20, "version": 10, "class": 20}
"""For one window's gauges; for segment values, of each segment."""
MOST_EVIDENCE = 10
"""Of each kind, in gauges."""

_FEW_ROWS = 50_000
_FEW_COLUMNS = 50
_FEW_SCORES = 2_000_000


@dataclass(kw_only=True)
class Assessment:
    model: Model
    task: Task
    since: int
    until: int
    interval: int
    """How often the sidecar looks."""
    measured: Callable[[int, int], Measured]
    judged: tuple[int, int]
    """The latest window of this length whose rows are old enough for their labels."""
    window: Window
    period: int
    """Of the window's `periods`."""
    stored: "Assessor | None" = None
    """The database. None for a file that was summarised as it was read."""
    rejected: int = 0
    """Rows of that file that could not be read."""
    live: bool = False
    """More rows may come, which is never so for a file."""
    search: bool = False
    """For weak segments."""
    without: Collection[str] = ()
    """The sections that are not wanted."""
    gauged: Gauged | None = None
    """Set when only what these gauges show is wanted. It comes at every interval, so do no more."""
    omitted: dict[Subject, int] = field(default_factory=lambda: dict.fromkeys(CAPS, 0))

    @property
    def current(self) -> Measured:
        return self.measured(self.since, self.until)

    @property
    def mature(self) -> Measured:
        return self.measured(*self.judged)

    @property
    def featured(self) -> list[str]:
        """The metrics that have gauges by segment, by version and for audits."""
        return list(dict.fromkeys([*leading_metrics(self.model), "error_rate", "latency_p95"]))

    def sides(self, report: ModelReport) -> list[tuple[Performance, Measured]]:
        """Each part of the report that has figures, with its rows. Labels are judged on the last."""
        return [(report, self.current), *([(report.matured, self.mature)] if report.matured else [])]

    def metrics(self, rows: Measured, gauged: Iterable[str] | None = None) -> list[str]:
        """Those to measure on one side. Gauges take traffic from the newest rows, the rest from mature."""
        catalogue = metrics_for(self.task)
        if not self.gauged:
            return list(catalogue)
        return [
            name
            for name in gauged or catalogue
            if rows is (self.current if catalogue[name].source == "traffic" else self.mature)
        ]

    def capped(
        self, subject: Subject, found: Collection[str], rank: Callable[[str], tuple[bool, float]]
    ) -> list[str]:
        """For gauges, only those that rank highest."""
        if not self.gauged:
            return list(found)
        self.omitted[subject] += max(0, len(found) - CAPS[subject])
        return sorted(sorted(found), key=rank, reverse=True)[: CAPS[subject]]


def period_for(length: int, rows: int, columns: int = 1) -> int:
    """The step of a timeline. Steps within a quiet day are read from raw rows, so they are for few rows.

    `columns` is the number of scores in a row. With many, each step's summary takes megabytes.
    """
    heavy = columns > _FEW_COLUMNS and rows * columns > _FEW_SCORES
    if heavy and length > DAY:
        return max(cluster_for(length), DAY)
    return 6 * HOUR if 3 * DAY < length <= 14 * DAY and rows <= _FEW_ROWS else cluster_for(length)
