"""A model's pages, which share the report's sections out among them."""

import json
from collections.abc import Collection
from typing import Any

from starlette.responses import Response

from robust_agent.config.schema import Model
from robust_agent.core.times import SECOND, from_datetime, to_datetime
from robust_agent.render import html
from robust_agent.sections.base import SECTIONS
from robust_agent.sections.conclusion import conclude
from robust_agent.sections.contents.goals import with_own_window
from robust_agent.sections.report import ModelReport, Report
from robust_agent.sections.standing import Standing
from robust_agent.server.pages.visit import Visit

TABS = {
    "drift": ("explanations", "episodes", "inputs", "outputs"),
    "metrics": ("performance", "curves", "confusion", "outside", "estimates", "classes"),
    "segments": ("segments", "weak_segments", "versions"),
    "evidence": ("trials", "incidents", "audits", "benchmarks", "references"),
}
"""The overview has every other section, and those of `_ALSO_IN_OVERVIEW`."""
_ALSO_IN_OVERVIEW = ("explanations", "episodes", "segments")
_COSTLY = {"curves", "explanations", "estimates", "weak_segments", "versions"}
"""No other section needs them, so they are assessed only where they are shown."""


def overview(visit: Visit) -> Response:
    elsewhere = {name for names in TABS.values() for name in names}.difference(_ALSO_IN_OVERVIEW)
    return _page(visit, "", {section.name for section in SECTIONS} - elsewhere)


def tab(name: str, visit: Visit) -> Response:
    return _page(visit, name, TABS[name])


def _page(visit: Visit, tab: str, shown: Collection[str]) -> Response:
    since, until = visit.window
    with visit.reading() as stored:
        needed = (its.name for its in SECTIONS if its.name in shown or its.name not in _COSTLY)
        model = stored.part(since, until, *needed)
    report = as_report(visit, model, since, until)
    standing, now = Standing.of(model), visit.now and visit.now.standing
    if now and "until" not in visit.query:
        standing = standing.joined(now.outages)  # The jobs look at the latest calls more closely.
    sections = html.sections(html.Entry(visit.name, report, model), shown, links=visit.links)
    values: dict[str, Any] = {
        "report": report,
        "model": model,
        "name": visit.name,
        "standing": standing,
        "tab": tab,
    }
    template = "evidence.html" if tab == "evidence" else "tab.html" if tab else "overview.html"
    return visit.page(
        template,
        **values,
        sections=sections,
        latest=_latest_rows(visit, model),
        example=_example(visit.model),
    )


def as_report(visit: Visit, model: ModelReport, since: int, until: int) -> Report:
    """A goal whose alert fires is shown as violated, even on an earlier window or between two runs."""
    alerting = {
        goal.name: goal for goal in (visit.now.goals if visit.now else ()) if goal.verdict == "violated"
    }
    for place, (goal, stated) in enumerate(zip(model.goals, visit.model.goals, strict=False)):
        if goal.name in alerting and not goal.is_violated_only_on_its_own_window:
            model.goals[place] = with_own_window(goal, alerting[goal.name], stated)
    model.conclusion = conclude(model)
    return Report(since=to_datetime(since), until=to_datetime(until), models={visit.name: model})


def _latest_rows(visit: Visit, model: ModelReport) -> str | None:
    """For an empty window, the address of one as long that ends with the latest prediction."""
    if model.counts.predictions or not model.last_prediction:
        return None
    (since, until), end = visit.window, from_datetime(model.last_prediction) + SECOND
    return visit.links.during(end - (until - since), end)


def _example(model: Model) -> str:
    """A prediction that the model could give, as JSON between a shell's single quotes."""
    task = model.as_task()
    answer = 1.5 if task.numeric else model.classes[0] if task.exclusive else model.classes[:1]
    return json.dumps(answer).replace("'", r"\u0027")
