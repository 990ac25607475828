"""The part of a model's report that digests alone can give, from a database or from a file."""

from collections.abc import Mapping, Sequence

import msgspec

from robust_agent.core.times import DAY, HOUR, MINUTE, SECOND
from robust_agent.digests.digest import Digest
from robust_agent.drift.episodes.changes import Change
from robust_agent.metrics.curves import curves
from robust_agent.metrics.judge import overall
from robust_agent.metrics.summary import Summary, folded
from robust_agent.sections.drift import feature_drift
from robust_agent.sections.performance import Measured, performance, timeline
from robust_agent.sections.report import Drift, GoalResult, ModelReport
from robust_agent.sections.unwatched import in_digests, of_goals

_MOST_POINTS = 100
_FEW_ROWS = 50_000
_FEW_COLUMNS = 50
_FEW_SCORES = 2_000_000


def describe(
    measured: Measured, goals: list[GoalResult], changes: Sequence[Change], mature: Measured | None = None
) -> ModelReport:
    """`mature` holds the rows on which goals that need labels were judged, if those are others."""
    model = measured.layout.model
    return ModelReport(
        **msgspec.structs.asdict(performance(measured)),
        task=model.task,
        timezone=model.timezone,
        verdict=overall([goal.verdict for goal in goals]) if goals else "undecided",
        goals=goals,
        drift=Drift(features=feature_drift(measured, changes)),
        unwatched=[*in_digests(measured), *of_goals(goals, measured, mature or measured)],
    )


def add_estimate(report: ModelReport, measured: Measured, history: Sequence[Summary]) -> None:
    if estimation := measured.estimated(lambda: history):
        report.estimated = estimation.metrics
        report.estimation = msgspec.structs.replace(estimation, metrics={})


def add_charts(report: ModelReport, measured: Measured, periods: Mapping[int, Summary], period: int) -> None:
    report.curves = curves(measured.task, measured.total)
    report.timeline = timeline(measured, periods)
    report.timeline_seconds = period // SECOND


def totals(measured: Measured, periods: Mapping[int, Digest]) -> dict[int, Summary]:
    task = measured.task
    return {start: folded(task, digest.total(task)) for start, digest in periods.items() if digest.served}


def period_for(length: int, rows: int, columns: int = 1) -> int:
    """The step of a timeline. Steps within a quiet day are read from raw rows, so they are for few rows.

    `columns` is the number of scores in a row. With many, each step's summary takes megabytes.
    """
    heavy = columns > _FEW_COLUMNS and rows * columns > _FEW_SCORES
    if length <= 3 * HOUR:
        return 5 * MINUTE
    if length <= (DAY if heavy else 3 * DAY):
        return HOUR
    if length <= 14 * DAY and rows <= _FEW_ROWS and not heavy:
        return 6 * HOUR
    return -(-length // (_MOST_POINTS * DAY)) * DAY
