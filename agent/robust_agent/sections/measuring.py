"""A model's gauges at each run, from the report's own sections. What cannot have changed is kept."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import get_args

from msgspec.structs import replace

from robust_agent.core import times
from robust_agent.core.times import BEGINNING, END
from robust_agent.digests.layout import fingerprint
from robust_agent.pipeline.catch_up import attempt
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.audits.hooks import audit_reports
from robust_agent.sections.contents.unwatched import CLOCK_SKEW
from robust_agent.sections.display.series import Series
from robust_agent.sections.registry import assess, gather, with_gauges
from robust_agent.sections.report import ModelReport
from robust_agent.sections.results import DAYS_KEPT, Latest, Results, WindowGauges
from robust_agent.sections.standing import Standing
from robust_agent.sections.stored import Assessor
from robust_agent.store import outcomes, rejects, summaries
from robust_agent.values.segments import MAX_SEGMENT_VALUES
from robust_collectors.outbox import Reason

EVIDENCE_SHOWN = 30 * times.DAY
_KEPT_AT_MOST = times.HOUR
"""A little depends on the clock alone, such as the days that make an estimate's track record."""
_REST_A_VALUE = times.SECOND * 60 // 1000
"""Some thirty times what judging one costs."""


def compute_results(
    context: JobContext,
    windows: Sequence[str],
    interval: int,
    last: Latest | None,
    on_report: Callable[[ModelReport], None] = lambda _: None,
) -> Results:
    stored, now = Assessor(context, interval), context.clock
    spans = {window: times.parse_span(window) for window in sorted(windows, key=times.parse_span)}
    since = now - max([EVIDENCE_SHOWN, *spans.values(), *(goal.window for goal in context.model.goals)])
    basis, failed = _basis(stored, windows, since), len(context.failures)
    kept = {}
    if last and last.results and last.results.basis == basis:
        kept = _keep(stored, last.results, now - last.run.started, spans)
    gauges = {name: kept.get(name) or _window(stored, name, span) for name, span in spans.items()}
    if len(context.failures) > failed:
        basis = ""  # Windows that lack a section are not kept.
    settings = fingerprint(context.model, context.progress.layout)
    judged: dict[str, tuple[str, int]] = {}
    if last and last.results:
        judged, lagging = _rest(stored, last.results, settings)
        basis = "" if lagging else basis  # The next run must look again, even if no row has come.
    report = assess(asked := stored.ask(since, now, "model"))
    many = (goal.name for goal in report.goals if goal.values > MAX_SEGMENT_VALUES)
    judged = {name: judged.get(name, (settings, now)) for name in many}
    # No episode means no change only if the detectors have judged the shortest window that has rows.
    report.drift.watched = next(
        (found.watched for found in gauges.values() if found.whole.predictions), False
    )
    stored.record(report.goals, None)
    if not (last and last.results and basis and last.results.basis == basis):
        attempt(context, "explain", lambda _: _keep_causes(stored, report))
    on_report(report)
    series = Series.start(model=context.name)
    _add_sections(series, report, asked)
    _add_totals(series, context)
    effects = {times.from_datetime(e.onset): (e.performance, e.evidence) for e in report.drift.episodes}
    standing = Standing.of(report, (found.whole for found in gauges.values()))
    days = summaries.buckets(context.session, context.name, times.DAY, now - DAYS_KEPT * times.DAY, now)
    rows = {start: day.rows for start, day in days.items()}
    return Results(
        basis, gauges, series.families, report.goals, effects, standing, rows, context.has_records, judged
    )


def _keep_causes(stored: Assessor, report: ModelReport) -> None:
    """A page has no time to work one out, so it shows those that are kept. One is made at each run."""
    fallen = {its.id for its in report.drift.episodes if its.performance == "fell" and its.ended is None}
    if fallen and stored.context.layout.task.awaits_outcomes:
        from robust_agent.sections.explaining.stored import kept_explanations

        now = stored.context.clock
        kept_explanations(stored, [its for its in stored.episodes(BEGINNING, now) if its.id in fallen], now)


def _rest(stored: Assessor, last: Results, settings: str) -> tuple[dict[str, tuple[str, int]], bool]:
    """Goals over very many values keep their verdict a while. Gives those, and whether rows have changed."""
    context, now, kept, lagging = stored.context, stored.context.clock, {}, False
    for goal, result in zip(context.model.goals, last.goals, strict=False):
        under, when = last.judged.get(goal.name, ("", 0))
        if under != settings:
            continue
        if (key := (goal.name, now - goal.window, now)) in stored.verdicts:
            kept[goal.name] = under, when
        elif 0 <= now - when < result.values * _REST_A_VALUE and not context.failures:
            kept[goal.name], stored.verdicts[key], lagging = (under, when), result, True
    return kept, lagging


def _window(stored: Assessor, name: str, span: int) -> WindowGauges:
    now, series = stored.context.clock, Series.start(model=stored.context.name, window=name)
    report = assess(asked := stored.ask(now - span, now, "window"))
    _add_sections(series, report, asked)
    for subject, count in asked.omitted.items():
        series.of(subject=subject).add("omitted_subjects", "How many a cap has left without series.", count)
    return WindowGauges(series.families, report.counts, report.drift.watched)


def _add_sections(series: Series, report: ModelReport, asked: Assessment) -> None:
    gather(report, lambda section: section.gauges(series, report, asked), with_gauges(asked))


def _basis(stored: Assessor, windows: Sequence[str], since: int) -> str:
    context, now = stored.context, stored.context.clock
    # The models take their turns at being measured afresh.
    period = (now + int(fingerprint(context.name), 16)) // _KEPT_AT_MOST
    return fingerprint(
        (context.model, list(windows), stored.interval, period),
        replace(
            context.progress, mature_until=0, watched_until=0, labels_watched_until=0, tidied_until=0, eras=[]
        ),
        list(summaries.buckets(context.session, context.name, times.DAY, BEGINNING, END).items()),
        stored.episodes(since, now),
        context.model.goals and attempt(context, "audits", lambda it: audit_reports(it, since, now)),
        (stored.last_seen, sorted(context.failures)),
        [stored.rejected(goal, now - goal.window, now) for goal in context.model.goals],
    )


def _keep(stored: Assessor, last: Results, elapsed: int, spans: dict[str, int]) -> dict[str, WindowGauges]:
    """`last` rests on the same stored rows, so only the clock can have changed a figure."""
    context, now = stored.context, stored.context.clock

    @cache
    def has_passed_a_row(edge: int) -> bool:
        if edge - elapsed < context.progress.frozen_until:  # Expired rows leave a day at a time.
            return (edge - elapsed) // times.DAY != edge // times.DAY
        return next(context.predictions.between(edge - elapsed, edge, inputs=()), None) is not None

    def holds_the_same_rows(span: int) -> bool:
        edges = (now - span, now, *stored.mature_bounds(now - span, now), now + CLOCK_SKEW)
        return elapsed >= 0 and not any(map(has_passed_a_row, edges))

    for goal, result in zip(context.model.goals, last.goals, strict=False):
        # An audit can grow too old for a goal without any row leaving its window.
        if result.judged_on == "outcomes" and holds_the_same_rows(goal.window):
            stored.verdicts[goal.name, now - goal.window, now] = result
    if holds_the_same_rows(0):
        stored.effects = {(onset, now): effect for onset, effect in last.effects.items()}
    return {name: last.windows[name] for name, span in spans.items() if holds_the_same_rows(span)}


def _add_totals(series: Series, history: ModelHistory) -> None:
    """Since the model's first record, so no report has them."""
    session, name, progress = history.session, history.name, history.progress
    series.of(task=history.model.task).add("model_info", "Always 1; the label gives the task.", 1)
    if history.wait:
        help = "How far what needs labels lags behind the present."
        series.add("outcome_wait_seconds", help, history.wait / times.SECOND)
    series.add("predictions_total", "Predictions stored, without shadow ones.", progress.predictions)
    series.add("outcomes_total", "Outcomes stored.", progress.outcomes)
    unmatched = outcomes.count_unmatched(session, name, BEGINNING)
    series.add("unmatched_outcomes", "Outcomes whose prediction has not come.", unmatched)
    rejected = rejects.count_rejected(session, name, BEGINNING)
    series.add("rejected_records", "Records now set aside as unreadable or conflicting.", rejected)
    series.moment("last_prediction", "The timestamp of the latest prediction.", progress.last_prediction)
    series.moment("last_outcome", "When the latest outcome came.", progress.last_outcome)
    for reason, count in _by_known_reason(rejects.count_dropped(session, name, BEGINNING)).items():
        series.of(reason=reason).add("collector_dropped_total", "Records that collectors have lost.", count)


def _by_known_reason(dropped: dict[str, int]) -> Counter[str]:
    """The sender names the reason, so those that the collector does not know are pooled."""
    counts = Counter(dict.fromkeys([*get_args(Reason), "other"], 0))
    for reason, count in dropped.items():
        counts[reason if reason in counts else "other"] += count
    return counts
