"""A model's report from its database. The caller holds its lock, and has caught up."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import msgspec

from robust_agent.config.schema import Goal
from robust_agent.core.times import DAY, MINUTE, format_span, to_datetime
from robust_agent.digests.layout import Layout, drift_settings
from robust_agent.drift.episodes.changes import Change, Episode, episodes
from robust_agent.drift.state import State, silences
from robust_agent.metrics.summary import Summary
from robust_agent.pipeline import frozen
from robust_agent.pipeline.catch_up import attempt
from robust_agent.pipeline.context import END, JobContext
from robust_agent.pipeline.references import in_force, period_metrics
from robust_agent.pipeline.window import Window, extent, read_window
from robust_agent.records.meanings import explained
from robust_agent.sections import detecting
from robust_agent.sections import model as from_digests
from robust_agent.sections.audited import with_audits
from robust_agent.sections.audits.hooks import audit_reports
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.benchmarks import stored as benchmarks
from robust_agent.sections.benchmarks.report import BenchmarkReport
from robust_agent.sections.calibrations import kept_calibration
from robust_agent.sections.conclusion import conclude
from robust_agent.sections.drift import episodes_within, report_change, report_episode
from robust_agent.sections.goals import allowing_for_failures, allowing_for_rejects, judge_goal, needs_labels
from robust_agent.sections.performance import Measured, performance
from robust_agent.sections.recording import record_findings
from robust_agent.sections.report import GoalResult, Matured, ModelReport, ReferenceInfo, Unwatched
from robust_agent.sections.samples import find_weak_segments, pair_versions
from robust_agent.sections.trials.hooks import incident_reports, trial_reports
from robust_agent.sections.trials.report import IncidentReport, TrialReport
from robust_agent.store import drift, outcomes, references, rejects

_TRACK_RECORD = 30 * DAY
CLOCK_SKEW = 5 * MINUTE


class Evidence(NamedTuple):
    trials: list[TrialReport]
    incidents: list[IncidentReport]
    audits: list[AuditReport]
    benchmarks: list[BenchmarkReport]


class Assessor:
    def __init__(self, context: JobContext, interval: int) -> None:
        self.context = context
        self.interval = interval
        self._measured: dict[tuple[int, int], Measured] = {}

    def report(self, since: int, until: int, *, search: bool = True) -> ModelReport:
        """The whole report. `search` is for weak segments."""
        period = from_digests.period_for(*extent(self.context, since, until), self.layout.task.columns)
        if since < self.context.progress.frozen_until:
            period = max(period, DAY)
        window = read_window(self.context, since, until, period)
        measured = self._measured[since, until] = self._measure(window)
        periods = from_digests.totals(measured, window.periods)
        report = self._figures(since, until)
        from_digests.add_charts(report, measured, periods, period)
        from_digests.add_estimate(report, measured, self._history_before(window) + list(periods.values()))
        report.drift.episodes = [
            report_episode(e, until, self.matured_part) for e in self.episodes(since, until)
        ]
        judged = self.mature_bounds(since, until)
        report.pairs = pair_versions(self.context, self.measured(*judged), *judged)
        if search and not (report.matured or report).label_bias:
            report.weak_segments = find_weak_segments(self.context, self.measured(*judged), *judged)
        report.trials, report.incidents, report.audits, report.benchmarks = self.evidence(
            since, until, fresh=True
        )
        self.record(report.goals, (since, until))
        report.references = self._reference_history()
        report.notes = self._notes(report, window, since, until)
        report.conclusion = conclude(report)
        return report

    def _figures(self, since: int, until: int) -> ModelReport:
        """Counts, metrics, goals and distances."""
        context, measured = self.context, self.measured(since, until)
        judged = self.mature_bounds(since, until)
        found = self.episodes(since, until)
        changes = [c for episode in found for c in episode.changes if c.ended is None or c.ended > since]
        goals = [self.judge(goal, since, until) for goal in context.model.goals]
        report = from_digests.describe(measured, goals, changes, self.measured(*judged))
        if judged != (since, until):
            fields = msgspec.structs.asdict(performance(self.measured(*judged)))
            report.matured = Matured(**fields, since=to_datetime(judged[0]), until=to_datetime(judged[1]))
        report.counts.unmatched_outcomes = outcomes.count_unmatched(context.session, context.name, since)
        report.counts.rejected = rejects.count_rejected(context.session, context.name, since)
        report.counts.dropped = rejects.count_dropped(context.session, context.name, since)
        report.drift.active = any(episode.ended is None for episode in found)
        undetected = self.undetected(since, until)
        report.unwatched[:0] = undetected
        report.drift.watched = context.progress.watched_until > since and self.are_watching(undetected)
        report.drift.silences = [
            report_change(silence) for silence in self.silences(min(until, context.clock))
        ]
        baseline = measured.reference and measured.reference.baseline
        report.drift.caveats = list(baseline.caveats) if baseline else []
        report.failures = context.failures
        return report

    def judge(self, goal: Goal, since: int, until: int) -> GoalResult:
        bounds = self._judged_bounds(goal, since, until)
        result = judge_goal(goal, self.measured(*bounds), self.interval)
        result = with_audits(
            self.context, goal, result, self.measured(since, until), since, until, self.interval
        )
        result = allowing_for_failures(result, self.layout.task, goal, self.context.failures)
        rejected = self.rejected(goal, since, until)
        return allowing_for_rejects(
            result, rejected, extent(self.context, bounds[0], END)[1] if rejected else 0
        )

    def rejected(self, goal: Goal, since: int, until: int) -> int:
        """The records set aside that bear on the goal."""
        return rejects.count_rejected(
            self.context.session, self.context.name, self._judged_bounds(goal, since, until)[0]
        )

    def _judged_bounds(self, goal: Goal, since: int, until: int) -> tuple[int, int]:
        """A goal that needs labels is judged on rows that are old enough to have them."""
        return (
            self.mature_bounds(since, until)
            if needs_labels(self.context.layout.task, goal)
            else (since, until)
        )

    def undetected(self, since: int, until: int) -> list[Unwatched]:
        """What the detectors have missed of a window, and the rows that no window shows."""
        context, states, measured = self.context, list(self._states.values()), self.measured(since, until)
        found = detecting.not_running(context)
        if not found and measured.digest.served:
            found = [*self._unread(states, measured), *detecting.unseen(states, measured)]
        future = max(until, context.clock + CLOCK_SKEW)
        rows = (
            self.measured(future, END).total.predictions if context.predictions.overlaps(future, END) else 0
        )
        reason = (
            f"No window shows the rows dated in the future ({rows:,}); check the sender's clock and zone."
        )
        return [*found, Unwatched("rows", [], reason)] if rows else found

    def are_watching(self, undetected: Sequence[Unwatched]) -> bool:
        return bool(self._states) and all(gap.kind != "drift" for gap in undetected)

    def _unread(self, states: Sequence[State], measured: Measured) -> Iterable[Unwatched]:
        since, until = measured.digest.first or 0, (measured.digest.last or 0) + 1
        records, progress = self._records, self.context.progress
        # Rows before the first that was read made the reference, or were an earlier one's to judge.
        if len(records) > 1 or any(record.origin == "period" or record.version for record in records):
            samples = filter(None, (state.served.sample for state in states))
            first = max((int(sample.readings.times[0]) for sample in samples), default=progress.watched_until)
            if first > since:
                since = -(-first // DAY) * DAY if first < progress.frozen_until else first
                measured = self.measured(since, until)
        return detecting.unread(states, since, until, measured.total.predictions) if since < until else ()

    def evidence(self, since: int, until: int, *, fresh: bool = False) -> Evidence:
        """Unless `fresh`, a large trial is looked at only when enough has changed."""
        context = self.context
        return Evidence(
            attempt(context, "trials", lambda _: trial_reports(context, since, until, fresh=fresh)) or [],
            incident_reports(context, since, until),
            attempt(context, "audits", lambda _: audit_reports(context, since, until)) or [],
            benchmarks.latest(context.session, context.name, until),
        )

    def record(self, goals: Sequence[GoalResult], window: tuple[int, int] | None) -> None:
        attempt(
            self.context,
            "ledger",
            lambda context: record_findings(context, goals, episodes(self._changes), window),
        )

    def measured(self, since: int, until: int) -> Measured:
        if (since, until) not in self._measured:
            self._measured[since, until] = self._measure(read_window(self.context, since, until))
        return self._measured[since, until]

    def _measure(self, window: Window) -> Measured:
        context = self.context
        return Measured(self.layout, window.digest, partial(kept_calibration, context.session, context.name))

    def mature_bounds(self, since: int, until: int) -> tuple[int, int]:
        """The latest window of this length whose rows are old enough for their labels."""
        early = max(0, until - self.context.progress.mature_until) if self.context.wait else 0
        return since - early, until - early

    def matured_part(self, since: int, until: int) -> Measured:
        return self.measured(since, self.mature_bounds(since, until)[1])

    def episodes(self, since: int, until: int) -> list[Episode]:
        return episodes_within(self._changes, since, until)

    def track_record(self, until: int) -> list[Summary]:
        """The days before a moment, by which an estimate without labels is judged."""
        window = read_window(self.context, until // DAY * DAY - _TRACK_RECORD, until, DAY)
        return [digest.total(self.layout.task) for digest in window.periods.values()]

    @cached_property
    def layout(self) -> Layout:
        """A reference that is a period of production has the metrics of its latest labels."""
        layout, record = self.context.layout, in_force(self._records).get(None)
        if record is None or record.origin != "period":
            return layout
        stored, (since, until) = layout.references[None], map(int, record.source.split("/"))
        if (latest := period_metrics(self.context, since, until)) is None:
            return layout
        digest = msgspec.structs.replace(stored.digest, served=latest.served, segments=latest.segments)
        return replace(
            layout, references=layout.references | {None: msgspec.structs.replace(stored, digest=digest)}
        )

    @cached_property
    def _records(self) -> list[references.Record]:
        return references.history(self.context.session, self.context.name)

    @cached_property
    def _changes(self) -> list[Change]:
        return (
            attempt(self.context, "drift", lambda context: drift.changes(context.session, context.name)) or []
        )

    @cached_property
    def last_seen(self) -> dict[str, int]:
        return drift.last_seen(self.context.session, self.context.name)

    @cached_property
    def _states(self) -> dict[str, State]:
        def load(context: JobContext) -> dict[str, State]:
            found = ((name, drift.load_state(context.session, context.name, name)) for name in self.last_seen)
            return {name: state for name, state in found if state}

        return attempt(self.context, "drift", load) or {}

    def _history_before(self, window: Window) -> list[Summary]:
        """A window with labels of its own is its own track record."""
        total = window.digest.total(self.layout.task)
        if self.layout.task.kind == "regression" or 2 * total.labelled >= total.predictions:
            return []
        return self.track_record(self.mature_bounds(window.since, window.since)[1])

    def silences(self, moment: int) -> list[Change]:
        context = self.context
        if not self._states or (context.progress.last_prediction or 0) >= moment:
            return []
        latest = max(self._states, key=self.last_seen.__getitem__)
        return silences(self._states[latest], drift_settings(context.model), moment)

    def _reference_history(self) -> list[ReferenceInfo]:
        current = in_force(self._records).values()
        return [
            ReferenceInfo(
                source=_reference_source(record),
                version=record.version,
                set_at=to_datetime(record.set_at),
                rows=record.rows,
                labelled=record.labelled,
                rejected=record.rejected,
                in_force=record in current,
            )
            for record in self._records
            if record.rows
        ]

    def _notes(self, report: ModelReport, window: Window, since: int, until: int) -> list[str]:
        context, notes = self.context, frozen.notes(self.context, since, until)
        if (window.since, window.until) != (since, until):
            edges = " to ".join(
                f"{to_datetime(edge):%Y-%m-%d %H:%M}" for edge in (window.since, window.until)
            )
            notes.append(f"Raw rows have expired, so the window is widened to whole days: {edges} UTC.")
        if report.matured and context.wait:
            notes.append(
                f"Labels take up to {format_span(context.wait)}, "
                "so the newest rows have only the quick ones. "
                "Goals are judged on the latest window whose rows are old enough."
            )
        if not window.digest.served and (latest := context.progress.last_prediction) is not None:
            notes.append(f"The latest prediction is from {to_datetime(latest):%Y-%m-%d %H:%M} UTC.")
        if not self.layout.references and context.model.reference is None:
            notes.append("There is no reference, so drift is judged against the model's own first rows.")
        return notes + explained(context.model.scores)


def _reference_source(record: references.Record) -> str:
    if record.origin != "period":
        return record.source
    edges = (f"{to_datetime(int(edge)):%Y-%m-%d %H:%M}" for edge in record.source.split("/"))
    return f"production from {' to '.join(edges)} UTC"
