"""Working out a model's results at each run. What cannot have changed since the last is kept."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import get_args

from msgspec.structs import replace

from robust_agent.config.schema import Goal
from robust_agent.core import times
from robust_agent.digests.layout import fingerprint
from robust_agent.metrics.summary import Summary
from robust_agent.pipeline.context import BEGINNING, END, JobContext, ModelHistory
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.benchmarks.report import BenchmarkReport, VersionResult
from robust_agent.sections.drift import report_episode
from robust_agent.sections.gauges import WindowGauges, defined, featured_metrics, window_gauges
from robust_agent.sections.report import EpisodeReport, GoalResult, UnwatchedKind
from robust_agent.sections.results import (
    Benchmarked,
    BenchmarkRun,
    Incidents,
    Latest,
    Results,
    Totals,
    detectors_ran,
)
from robust_agent.sections.stored import CLOCK_SKEW, Assessor
from robust_agent.sections.trials.report import IncidentReport, Severity, TrialReport
from robust_agent.sections.unwatched import in_digests
from robust_agent.store import outcomes, rejects, summaries

EVIDENCE_SHOWN = 30 * times.DAY
MOST_OF_EACH_EVIDENCE = 10
_KEPT_AT_MOST = times.HOUR
"""A little depends on the clock alone, such as the days that make an estimate's track record."""


def compute_results(
    context: JobContext, windows: Sequence[str], interval: int, last: Latest | None
) -> Results:
    assessor, now = Assessor(context, interval), context.clock
    spans = {window: times.parse_span(window) for window in windows}
    longest = max([EVIDENCE_SHOWN, *spans.values(), *(goal.window for goal in context.model.goals)])
    evidence = assessor.evidence(now - longest, now)
    basis = _basis(assessor, windows, now - longest, evidence.audits)
    meter = _Meter(assessor, last if last and last.results and last.results.basis == basis else None)
    goals = [meter.goal(place, goal) for place, goal in enumerate(context.model.goals)]
    assessor.record(goals, None)
    gauges = {window: meter.window(window, span) for window, span in spans.items()}
    silences, open_episodes = assessor.silences(now), meter.open_episodes()
    busy = (gauges[name] for name in sorted(spans, key=spans.__getitem__) if gauges[name].whole.predictions)
    return Results(
        basis=basis,
        task=context.model.task,
        featured=featured_metrics(context.model),
        wait=context.wait,
        totals=_totals(context),
        windows=gauges,
        goals=goals,
        open_episodes=open_episodes,
        watched=detectors_ran(context) and bool(assessor.last_seen),
        judging=next(("drift" not in window.unwatched for window in busy), False),
        silent=[silence.kind for silence in silences],
        trials=_trials(evidence.trials),
        incidents=_incidents(evidence.incidents),
        audits=_audits(evidence.audits),
        benchmarks=_benchmarks(evidence.benchmarks),
    )


def _basis(assessor: Assessor, windows: Sequence[str], since: int, audits: list[AuditReport]) -> str:
    context = assessor.context
    # The models take their turns at being measured afresh.
    period = (context.clock + int(fingerprint(context.name), 16)) // _KEPT_AT_MOST
    return fingerprint(
        (context.model, list(windows), assessor.interval, period),
        replace(
            context.progress, mature_until=0, watched_until=0, labels_watched_until=0, tidied_until=0, eras=[]
        ),
        list(summaries.buckets(context.session, context.name, times.DAY, BEGINNING, END).items()),
        assessor.episodes(since, context.clock),
        (audits, assessor.last_seen, sorted(context.failures)),
        [assessor.rejected(goal, context.clock - goal.window, context.clock) for goal in context.model.goals],
    )


class _Meter:
    """`last` rests on the same stored rows, so only the clock can have changed a figure."""

    def __init__(self, assessor: Assessor, last: Latest | None) -> None:
        self._assessor = assessor
        self._context = context = assessor.context
        self._now = context.clock
        self._last = last.results if last else None
        self._elapsed = context.clock - last.run.started if last else 0
        self._crossed: Callable[[int], bool] = cache(self._rows_just_before)

    def window(self, name: str, span: int) -> WindowGauges:
        if self._last and self._holds_the_same_rows(span):
            return self._last.windows[name]
        assessor, since, now = self._assessor, self._now - span, self._now
        changes = [c for e in assessor.episodes(since, now) for c in e.changes if (c.ended or now) > since]
        current, mature = (
            assessor.measured(since, now),
            assessor.measured(*assessor.mature_bounds(since, now)),
        )
        unwatched: Counter[UnwatchedKind] = Counter()
        for gap in (*assessor.undetected(since, now), *in_digests(current)):
            unwatched[gap.kind] += len(gap.names) or 1
        return replace(
            window_gauges(current, mature, changes, lambda: self._history), unwatched=dict(unwatched)
        )

    def goal(self, place: int, goal: Goal) -> GoalResult:
        """An audit can grow too old for a goal without any row leaving its window."""
        kept = self._last.goals[place] if self._last else None
        if kept and kept.judged_on == "outcomes" and self._holds_the_same_rows(goal.window):
            return kept
        return self._assessor.judge(goal, self._now - goal.window, self._now)

    def open_episodes(self) -> list[EpisodeReport]:
        if self._last and self._holds_the_same_rows(0):
            return self._last.open_episodes
        assessor, now = self._assessor, self._now
        still_open = (episode for episode in assessor.episodes(now - 1, now) if episode.ended is None)
        return [report_episode(episode, now, assessor.matured_part) for episode in still_open]

    @cached_property
    def _history(self) -> list[Summary]:
        return self._assessor.track_record(self._assessor.mature_bounds(self._now, self._now)[1])

    def _holds_the_same_rows(self, span: int) -> bool:
        bounds = self._now - span, self._now
        edges = (*bounds, *self._assessor.mature_bounds(*bounds), self._now + CLOCK_SKEW)
        return self._elapsed >= 0 and not any(map(self._crossed, edges))

    def _rows_just_before(self, edge: int) -> bool:
        """Whether this edge of a window has passed over a row since the last run."""
        since = edge - self._elapsed
        if since < self._context.progress.frozen_until:  # Expired rows leave a day at a time.
            return since // times.DAY != edge // times.DAY
        return next(self._context.predictions.between(since, edge, inputs=()), None) is not None


def _totals(history: ModelHistory) -> Totals:
    session, name, progress = history.session, history.name, history.progress
    return Totals(
        predictions=progress.predictions,
        outcomes=progress.outcomes,
        unmatched_outcomes=outcomes.count_unmatched(session, name, BEGINNING),
        rejected=rejects.count_rejected(session, name, BEGINNING),
        dropped=rejects.count_dropped(session, name, BEGINNING),
        last_prediction=progress.last_prediction,
        last_outcome=progress.last_outcome,
    )


def _trials(trials: list[TrialReport]) -> list[TrialReport]:
    """Those still running, then the latest decided."""
    ranked = sorted(trials, key=lambda t: (t.decided is None, t.decided or t.start), reverse=True)
    return [replace(trial, amendments=[], data_until=None) for trial in ranked[:MOST_OF_EACH_EVIDENCE]]


def _incidents(incidents: list[IncidentReport]) -> Incidents:
    still_open = Counter(incident.severity for incident in incidents if incident.closed is None)
    return Incidents(
        open={severity: still_open[severity] for severity in get_args(Severity)},
        last_occurred=max((times.from_datetime(incident.occurred) for incident in incidents), default=None),
    )


def _audits(audits: list[AuditReport]) -> list[AuditReport]:
    latest = sorted(audits, key=lambda audit: audit.drawn)[-MOST_OF_EACH_EVIDENCE:]
    return [
        replace(
            audit,
            metrics=defined(audit.metrics),
            segments={},
            reviewers={},
            disagreements=[],
            agreement=audit.agreement and replace(audit.agreement, pairs=[]),
        )
        for audit in latest
    ]


def _benchmarks(benchmarks: list[BenchmarkReport]) -> list[BenchmarkRun]:
    latest = sorted(benchmarks, key=lambda benchmark: benchmark.ran)[-MOST_OF_EACH_EVIDENCE:]
    return [
        BenchmarkRun(
            name=benchmark.name,
            ran=times.from_datetime(benchmark.ran),
            metric=benchmark.metric,
            versions={name: _benchmarked(version) for name, version in benchmark.versions.items()},
        )
        for benchmark in latest
    ]


def _benchmarked(version: VersionResult) -> Benchmarked:
    drops = {
        name: [step.drop.value for step in sweep.steps if step.drop and step.drop.value is not None]
        for name, sweep in version.perturbations.items()
    }
    worst = {name: max(found) for name, found in drops.items() if found}
    return Benchmarked(version.verdict, version.clean.estimate, worst)
