"""What the sidecar's jobs leave behind for scrapes, which never read raw rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from robust_agent import times
from robust_agent.assess.drift import report_episode
from robust_agent.assess.model import add_estimate
from robust_agent.assess.report import EpisodeReport, GoalResult, ModelReport
from robust_agent.assess.stored import Assessor, Evidence
from robust_agent.jobs.workspace import BEGINNING, Workspace
from robust_agent.store import losses, outcomes

JOBS = ("metrics", "reference", "drift", "kserve", "pull", "tidy", "retention", "trials", "audits", "ledger")
_EVIDENCE_SHOWN = 30 * times.DAY


class Totals(msgspec.Struct):
    """Since the model's first record."""

    predictions: int
    outcomes: int
    unmatched_outcomes: int
    rejected: int
    dropped: dict[str, int]
    last_prediction: int | None
    last_outcome: int | None


class Results(msgspec.Struct):
    totals: Totals
    windows: dict[str, ModelReport]
    goals: list[GoalResult]
    """Each judged on its own window."""
    open_episodes: list[EpisodeReport]
    evidence: Evidence


class Run(msgspec.Struct):
    """The latest run of one model's jobs."""

    agent: int
    """Tells the agents that share a database apart."""
    started: int
    finished: int
    results: Results | None
    failures: dict[str, str]
    last_success: dict[str, int]

    @classmethod
    def after(cls, last: "Run | None", work: Workspace, results: Results | None, agent: int) -> "Run":
        finished = times.now()
        succeeded = {job: finished for job in JOBS if results and job not in work.failures}
        return cls(
            agent,
            work.clock,
            finished,
            results,
            work.failures,
            (last.last_success if last else {}) | succeeded,
        )


@dataclass
class Status:
    """What one agent knows. Its scheduler writes it and scrapes read it."""

    interval: int
    models: dict[str, Run | None]
    database_up: bool | None = None
    backlog: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each model with waiting work: how many batches, and when the oldest came."""


def compute_results(work: Workspace, windows: Sequence[str], interval: int) -> Results:
    assessor, now = Assessor(work, interval), work.clock
    reports = {window: assessor.brief(now - times.parse_span(window), now) for window in windows}
    if work.layout.references and work.layout.task.kind != "regression":
        history = assessor.track_record(assessor.mature_bounds(now, now)[1])
        for window, report in reports.items():
            add_estimate(report, assessor.measured(now - times.parse_span(window), now), history)
    goals = [assessor.judge(goal, now - goal.window, now) for goal in work.model.goals]
    assessor.record(goals, None)
    still_open = (episode for episode in assessor.episodes(now - 1, now) if episode.ended is None)
    return Results(
        totals=_totals(work),
        windows=reports,
        goals=goals,
        evidence=assessor.evidence(now - max([_EVIDENCE_SHOWN, *map(times.parse_span, windows)]), now),
        open_episodes=[report_episode(episode, now, assessor.matured_part) for episode in still_open],
    )


def _totals(work: Workspace) -> Totals:
    session, name, progress = work.session, work.name, work.progress
    return Totals(
        predictions=progress.predictions,
        outcomes=progress.outcomes,
        unmatched_outcomes=outcomes.count_unmatched(session, name, BEGINNING),
        rejected=losses.count_rejected(session, name, BEGINNING),
        dropped=losses.count_dropped(session, name, BEGINNING),
        last_prediction=progress.last_prediction,
        last_outcome=progress.last_outcome,
    )
