"""The list of models. It shows what the jobs last found, as the alerts do, and so reads no database."""

import asyncio
import time
from typing import NamedTuple

from starlette.responses import Response

from robust_agent.core import times
from robust_agent.sections.contents.goals import worst_first
from robust_agent.sections.report import GoalResult, ModelCounts
from robust_agent.sections.results import DAYS_KEPT, Results
from robust_agent.sections.standing import Mark, Standing
from robust_agent.server.pages.visit import USUAL_WINDOW, Site, Visit

_FIRST_RESULTS_SECONDS = 0.7


class Entry(NamedTuple):
    name: str
    standing: Standing
    results: Results | None
    goals: list[GoalResult]
    counts: ModelCounts | None
    days: list[int]
    """The rows of each of the latest days."""
    has_backlog: bool


def listing(visit: Visit) -> Response:
    (since, until), windows = visit.window, visit.site.agent.config.windows
    # Only the configured windows are measured for every model.
    window = min(
        windows, key=lambda name: abs(times.parse_span(name) - (until - since)), default=USUAL_WINDOW
    )
    entries = [_entry(visit, name, window) for name in visit.site.agent.config.models]
    entries.sort(key=lambda entry: entry.standing.urgency)
    return visit.page("fleet.html", entries=entries, window=window)


async def first_results(site: Site) -> None:
    """Just after a start, they are worth a short wait."""
    deadline = time.monotonic() + _FIRST_RESULTS_SECONDS
    while None in site.status.models.values() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)


def _entry(visit: Visit, name: str, window: str) -> Entry:
    status = visit.site.status
    has_backlog = name in (status.backlog or ())
    if not (results := status.current(name)) or not results.standing:
        return Entry(
            name, Standing("undecided", _why_not_measured(visit, name)), None, [], None, [], has_backlog
        )
    today = visit.clock // times.DAY
    days = [results.days.get(day * times.DAY, 0) for day in range(today - DAYS_KEPT + 1, today + 1)]
    counts = found.whole if (found := results.windows.get(window)) else None
    return Entry(name, results.standing, results, worst_first(results.goals), counts, days, has_backlog)


def _why_not_measured(visit: Visit, name: str) -> list[Mark]:
    if not (latest := visit.site.status.models.get(name)):
        return []
    causes = [f"The {job} job failed: {its.cause}" for job, its in latest.run.jobs.items() if its.cause]
    stale = f"Its jobs last ran on {times.to_datetime(latest.run.finished):%a %Y-%m-%d %H:%M} UTC."
    return [Mark("job failing", text) for text in causes or [stale]]
