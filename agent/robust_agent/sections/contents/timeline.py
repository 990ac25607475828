"""The leading metrics over time."""

from collections.abc import Iterator
from itertools import pairwise

from robust_agent.core.estimates import Estimate
from robust_agent.core.times import DAY, SECOND, to_datetime
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import folded
from robust_agent.metrics.time.course import Slicing
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.charts import Chart, Limits, Rule, Trace, banded, y_range
from robust_agent.sections.display.wording import moment, number, plural, share, with_interval
from robust_agent.sections.goals import leading_metrics, limits_of
from robust_agent.sections.performance import counts
from robust_agent.sections.report import ModelReport, Point

_YEAR_1 = -719_162 * DAY
"""The zero time of Go and .NET. The period that holds it may start before the calendar does."""


@register
class Timeline(Section[ModelReport]):
    name, place = "timeline", 20

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        report.timeline, report.timeline_seconds = points(asked), asked.period // SECOND
        if asked.stored and report.counts.failed:
            from robust_agent.sections.samples import latest_calls

            report.latest_calls = latest_calls(asked.stored.context, asked.since, asked.until)


def points(asked: Assessment, of: Slicing | None = None) -> list[Point]:
    """Of all served rows, or of one segment value."""
    task, reference, names = asked.task, asked.current.reference_total, leading_metrics(asked.model)
    found = []
    for start, digest in asked.window.periods.items():
        whole = digest.total(task) if digest.served and not of else None
        if summary := digest.of_value(task, *of) if of else whole:
            total, begin = folded(task, summary), to_datetime(max(start, _YEAR_1))
            metrics = measure(task, total, names=names, reference=reference)
            found.append(Point(start=begin, counts=counts(total), metrics=metrics))
    return found


def over_time(model: ModelReport) -> list[Chart]:
    if len(model.timeline) < 2 or not (step := model.timeline_seconds):
        return []
    periods = dict(_periods(model.timeline, step))
    goals = sorted(model.goals, key=lambda goal: goal.verdict != "violated")
    named = [goal.metric for goal in goals if goal.of_class is None]
    names = [
        name
        for name in dict.fromkeys([*named, *model.timeline[0].metrics])
        if any(_at(point, name).value is not None for point in model.timeline)
    ]
    charts = [*(_metric(model, name, periods) for name in names), _traffic(model, periods)]
    begin, end = min(periods) - step / 2, max(periods) + step / 2
    for chart in charts:
        chart.zone, chart.x_range = model.timezone, (begin, end)
        chart.shades = [
            (episode.onset.timestamp(), episode.ended.timestamp() if episode.ended else end)
            for episode in model.drift.episodes
        ]
    return charts


def _periods(timeline: list[Point], step: int) -> Iterator[tuple[float, Point | None]]:
    """By their middles. None breaks the line where no prediction came."""
    middles = [point.start.timestamp() + step / 2 for point in timeline]
    for (middle, following), point in zip(pairwise([*middles, 0]), timeline, strict=True):
        yield middle, point
        if following - middle > 1.5 * step:
            yield middle + step, None


def _at(point: Point | None, name: str) -> Estimate:
    return point.metrics[name] if point else Estimate(None)


def _metric(model: ModelReport, name: str, periods: dict[float, Point | None]) -> Chart:
    series = banded("production", "first", [_at(point, name) for point in periods.values()])
    rules = [Rule(f"goal {number(level)}", "goal", level) for level in levels(model, name)]
    if (reference := model.reference.get(name, Estimate(None)).value) is not None:
        rules.append(Rule(f"reference {number(reference)}", "reference", reference))
    return Chart(
        title=name,
        caption=metrics_for(model.as_task())[name].explanation,
        x=list(periods),
        series=[series],
        tips=[
            f"{moment(point.start, model.timezone)}: {with_interval(_at(point, name))}" if point else ""
            for point in periods.values()
        ],
        rules=rules,
        y_range=y_range([series], [rule.y for rule in rules]),
    )


def _traffic(model: ModelReport, periods: dict[float, Point | None]) -> Chart:
    points = periods.values()
    return Chart(
        title="predictions",
        caption="In each period, and those with labels.",
        x=list(periods),
        series=[
            Trace("all", "muted", [point.counts.predictions if point else 0 for point in points]),
            Trace("labelled", "first", [point.counts.labelled if point else 0 for point in points]),
        ],
        tips=[
            f"{moment(point.start, model.timezone)}: {plural(point.counts.predictions, 'prediction')}, "
            f"{share(point.counts.coverage)} labelled"
            if point
            else ""
            for point in points
        ],
        bars=True,
    )


def levels(model: ModelReport, metric: str) -> list[float]:
    """The values of a metric at which a goal on all classes is broken."""
    found, reference = set(), model.reference.get(metric, Estimate(None)).value
    for goal in model.goals:
        if goal.metric == metric and goal.of_class is None:
            # With `each`, every segment has a reference of its own.
            found |= set(Limits(*limits_of(goal, model.as_task(), None if goal.each else reference)).stated())
    return sorted(found)
