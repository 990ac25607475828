"""A model's database, as sections read it. The caller holds its lock, and has caught up."""

from dataclasses import replace
from functools import cached_property, partial

import msgspec

from robust_agent.config.schema import Goal
from robust_agent.core.times import DAY, END, HOUR
from robust_agent.digests.digest import Window
from robust_agent.digests.layout import Dates, Layout
from robust_agent.drift.episodes.accepted import Signal
from robust_agent.drift.episodes.changes import Episode
from robust_agent.drift.state import State
from robust_agent.metrics.time.course import cluster_for, days_needed
from robust_agent.metrics.time.outline import Outline
from robust_agent.pipeline.catch_up import attempt
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.outlines import DayOutlines
from robust_agent.pipeline.references import in_force, period_metrics
from robust_agent.pipeline.watching.norms import accepted_by
from robust_agent.pipeline.window import extent, read_window
from robust_agent.sections.assessment import Assessment, Gauged, period_for
from robust_agent.sections.audited import with_audits
from robust_agent.sections.conclusion import conclude
from robust_agent.sections.contents.episodes import described
from robust_agent.sections.episodes.ids import all_episodes
from robust_agent.sections.goals import (
    allowing_for_failures,
    allowing_for_rejects,
    judge_goal,
    needs_labels,
    shortened,
    waiting,
)
from robust_agent.sections.performance import Before, Measured
from robust_agent.sections.recording import record_findings
from robust_agent.sections.registry import assess
from robust_agent.sections.report import Effect, EpisodeReport, GoalResult, ModelReport
from robust_agent.store import drift, outcomes, references, rejects


class Assessor:
    """It reads and judges nothing twice."""

    def __init__(self, context: JobContext, interval: int) -> None:
        self.context = context
        self.interval = interval
        self._measured: dict[tuple[int, int], Measured] = {}
        self._by_hour: dict[tuple[int, int], Window] = {}
        self._before: Before = {}
        self.verdicts: dict[tuple[str, int, int], GoalResult] = {}
        self.effects: dict[tuple[int, int], Effect] = {}
        """These two are by period. The sidecar fills in what cannot have changed since its last run."""

    def report(self, since: int, until: int, *, search: bool = True, live: bool = True) -> ModelReport:
        session, name = self.context.session, self.context.name
        report = assess(replace(self.ask(since, until), search=search, live=live))
        report.counts.unmatched_outcomes = outcomes.count_unmatched(session, name, since)
        report.counts.rejected = rejects.count_rejected(session, name, since)
        report.counts.dropped = rejects.count_dropped(session, name, since)
        self.record(report.goals, (since, until))
        report.conclusion = conclude(report)
        return report

    def ask(self, since: int, until: int, gauged: Gauged | None = None) -> Assessment:
        context, layout, period = self.context, self.context.layout, DAY
        if gauged == "model":  # Its sections need no rows, and an idle run must read none.
            window = Window(since, until, layout.merge([]), {})
        else:
            period = self._period(since, until, steps=not gauged)
            window = self._read(since, until, period)
            if (since, until) not in self._measured:
                self._measured[since, until] = self._measure(window, period)
        return Assessment(
            model=context.model,
            task=layout.task,
            since=since,
            until=until,
            interval=self.interval,
            measured=self.measured,
            judged=self.mature_bounds(since, until),
            window=window,
            period=period,
            stored=self,
            live=True,
            gauged=gauged,
        )

    def judge(self, goal: Goal, since: int, until: int) -> GoalResult:
        if known := self.verdicts.get((goal.name, since, until)):
            return known
        context, bounds = self.context, self._judged_bounds(goal, since, until)
        result = judge_goal(goal, self.measured(*bounds), self.interval)
        result = with_audits(context, goal, result, self.measured(since, until), since, until, self.interval)
        if result.verdict == "undecided" and not self.measured(*bounds).total.predictions:
            result = waiting(
                result, self.measured(since, until).digest.first, context.wait, context.model.timezone
            )
        result = allowing_for_failures(result, self.layout.task, goal, context.failures)
        if rejected := self.rejected(goal, since, until):
            result = allowing_for_rejects(result, rejected, extent(context, bounds[0], END)[1])
        self.verdicts[goal.name, since, until] = result = shortened(result)
        return result

    def rejected(self, goal: Goal, since: int, until: int) -> int:
        """The records set aside that bear on the goal."""
        since = self._judged_bounds(goal, since, until)[0]
        return rejects.count_left_out(self.context.session, self.context.name, since)

    def _judged_bounds(self, goal: Goal, since: int, until: int) -> tuple[int, int]:
        """A goal that needs labels is judged on rows that are old enough to have them."""
        waits = needs_labels(self.context.layout.task, goal)
        return self.mature_bounds(since, until) if waits else (since, until)

    def record(self, goals: list[GoalResult], window: tuple[int, int] | None) -> None:
        attempt(self.context, "ledger", lambda it: record_findings(it, goals, self._episodes, window))

    def measured(self, since: int, until: int) -> Measured:
        if (since, until) not in self._measured:
            period = self._period(since, until, steps=False)
            self._measured[since, until] = self._measure(self._read(since, until, period), period)
        return self._measured[since, until]

    def _read(self, since: int, until: int, period: int) -> Window:
        """A day's hours serve both its own window and those of its last hours."""
        if period != HOUR:
            return read_window(self.context, since, until, period)
        if (since, until) not in self._by_hour:
            self._by_hour[since, until] = read_window(self.context, since, until, period)
        return self._by_hour[since, until]

    def _period(self, since: int, until: int, *, steps: bool) -> int:
        """With `steps`, that of a timeline, which may be finer than its figures need."""
        period = period_for(*extent(self.context, since, until), self.context.layout.task.columns)
        frozen = since < self.context.progress.frozen_until
        return max(period, DAY) if frozen or (period > HOUR and not steps) else period

    def _measure(self, window: Window, period: int) -> Measured:
        cluster = period if period <= HOUR else max(period, DAY)
        periods = self.layout.merge_periods(window.periods.items(), cluster)
        finer = cluster_for((window.digest.last or 0) - (window.digest.first or 0))
        # Rows that fill only a corner of the window would otherwise make a single period.
        if 0 < len(periods) <= 2 and finer < cluster and window.since >= self.context.progress.frozen_until:
            periods, cluster = read_window(self.context, window.since, window.until, finer).periods, finer
        return Measured(
            self.layout, window.digest, periods, cluster, partial(self._past, window), self._before
        )

    def _past(self, window: Window, period: int) -> dict[int, Outline]:
        first, last, task = window.digest.first or 0, window.digest.last or 0, self.layout.task
        if period == DAY:
            today = last // DAY * DAY
            is_whole = window.since <= today and not self.context.predictions.overlaps(
                window.until, today + DAY
            )
            return self.outlines.before(today + is_whole, days_needed(task, last - first))
        end, begun = min(window.until, last // HOUR * HOUR + 2 * HOUR), first // HOUR * HOUR
        if period != HOUR or not self.context.progress.frozen_until <= end - DAY < begun:
            return {}
        hours = self._read(end - DAY, end, HOUR).periods
        return {start: self.layout.outline(digest) for start, digest in hours.items() if start < begun}

    @cached_property
    def outlines(self) -> DayOutlines:
        return DayOutlines(self.context)

    def mature_bounds(self, since: int, until: int) -> tuple[int, int]:
        """The latest window of this length whose rows are old enough for their labels."""
        early = max(0, until - self.context.progress.mature_until) if self.context.wait else 0
        return since - early, until - early

    def episodes(self, since: int, until: int) -> list[Episode]:
        """Those that overlap the window, as they stood at its end."""
        known = (episode.as_of(until) for episode in self._episodes if episode.onset < until)
        return [episode for episode in known if episode.ended is None or episode.ended > since]

    def described(self, episode: Episode, until: int) -> EpisodeReport:
        return described(self, episode, until)

    def accepted(self, until: int) -> set[Signal]:
        """Those whose level had been accepted before a moment."""
        return accepted_by(self.context, until)

    def forget_episodes(self) -> None:
        """They are read again."""
        self.__dict__.pop("_episodes", None)

    @cached_property
    def layout(self) -> Layout:
        """A reference that is a period of production has the metrics of its latest labels."""
        layout, record = self.context.layout, in_force(self.references).get(None)
        if record is None or record.origin != "period":
            return layout
        stored, (since, until) = layout.references[None], record.period
        if (latest := period_metrics(self.context, since, until)) is None:
            return layout
        digest = msgspec.structs.replace(
            stored.digest, served=latest.served, segments=latest.segments, rest=latest.rest
        )
        dates, total = stored.dates or Dates(), latest.total(layout.task)
        lacks_labels = total.labelled < total.answered and since >= self.context.progress.frozen_until
        found = read_window(self.context, since, until, dates.period).periods if lacks_labels else {}
        periods = {start: its.total(layout.task) for start, its in found.items()}
        dates = msgspec.structs.replace(dates, periods=periods)
        return replace(
            layout,
            references=layout.references
            | {None: msgspec.structs.replace(stored, digest=digest, dates=dates)},
        )

    @cached_property
    def references(self) -> list[references.Record]:
        return references.history(self.context.session, self.context.name)

    @cached_property
    def _episodes(self) -> list[Episode]:
        return attempt(self.context, "drift", all_episodes) or []

    @cached_property
    def last_seen(self) -> dict[str, int]:
        return drift.last_seen(self.context.session, self.context.name)

    @cached_property
    def states(self) -> dict[str, State]:
        def load(context: JobContext) -> dict[str, State]:
            found = ((name, drift.load_state(context.session, context.name, name)) for name in self.last_seen)
            return {name: state for name, state in found if state}

        return attempt(self.context, "drift", load) or {}
