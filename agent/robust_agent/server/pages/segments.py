"""One segment value's page: the model's own sections, on its rows alone."""

from msgspec.structs import asdict, replace
from starlette.exceptions import HTTPException
from starlette.responses import Response

from robust_agent.core.times import SECOND
from robust_agent.metrics.time.course import Slicing
from robust_agent.render import html
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.contents import slices, timeline
from robust_agent.sections.performance import contrast
from robust_agent.sections.report import Drift, GoalResult, ModelCounts, ModelReport
from robust_agent.server.pages.models import as_report
from robust_agent.server.pages.visit import Visit
from robust_agent.values.problems import shown


def show(visit: Visit) -> Response:
    (since, until), by, value = visit.window, visit.query.get("by", ""), visit.query.get("value", "")
    with visit.reading() as stored:
        if by not in (known := stored.layout.segments):
            cure = f"it has {', '.join(known)}" if known else "name some under `segments`"
            raise HTTPException(404, f"{visit.name} has no segment {shown(by)}; {cure}")
        whole = stored.part(since, until, "goals", "performance", "episodes")
        report = as_report(visit, whole, since, until)
        model = _confined(whole, stored.ask(since, until), (by, value))
    names = ("goals", "timeline", "episodes", "performance")
    return visit.page(
        "segment.html",
        by=by,
        value=value,
        model=model,
        whole=whole,
        report=report,
        metric=slices.metric_for(whole, by),
        sections=html.sections(html.Entry(visit.name, report, model), names, links=visit.links),
    )


def _confined(whole: ModelReport, asked: Assessment, of: Slicing) -> ModelReport:
    by, value = of
    episodes = [
        episode
        for episode in whole.drift.episodes
        if any(change.segment in (None, {by: value}) for change in episode.changes)
    ]
    model = replace(
        whole,
        goals=[_of_value(goal, value) for goal in whole.goals if goal.each == by and value in goal.segments],
        matured=whole.matured and replace(whole.matured),
        drift=Drift(episodes=episodes),
        timeline=timeline.points(asked, of),
        timeline_seconds=asked.period // SECOND,
    )
    for part, rows in asked.sides(model):
        found, part.reference = contrast(rows.evidence(of), asked.metrics(rows))
        part.counts = ModelCounts(**asdict(found.counts))
        part.metrics, part.change, part.label_bias = found.metrics, found.change, found.label_bias
    return model


def _of_value(goal: GoalResult, value: str) -> GoalResult:
    own = goal.own_window
    own = (
        replace(own, **asdict(own.segments[value]), segments={}, segment_counts={})
        if own and value in own.segments
        else None
    )
    return replace(goal, **asdict(goal.segments[value]), segments={}, segment_counts={}, own_window=own)
