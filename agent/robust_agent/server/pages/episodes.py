"""An episode's page."""

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.responses import Response

from robust_agent.core.errors import UserError
from robust_agent.core.times import HOUR
from robust_agent.drift.episodes.changes import Episode
from robust_agent.render import html
from robust_agent.sections.contents.episodes import axis
from robust_agent.sections.episodes.ids import find_episode
from robust_agent.sections.report import Drift
from robust_agent.server.pages.models import as_report
from robust_agent.server.pages.onlooker import Onlooker
from robust_agent.server.pages.visit import Visit

_DURING = ("inputs", "outputs")


def show(visit: Visit) -> Response:
    with visit.reading() as stored:
        found = named(stored, visit.request.path_params["id"])
        period = found.onset, found.ended or max(stored.context.clock, found.onset + 1)
        during = stored.part(*period, "episodes", *_DURING)
        since, until = visit.window if "since" in visit.query else _around(stored, found)
        around = stored.part(since, until, "goals", "timeline", "performance")
    episode = next((its for its in during.drift.episodes if its.id == found.id), None)
    if episode is None:
        raise RuntimeError(during.failures)
    around = replace(around, drift=Drift(episodes=[episode]))
    report = as_report(visit, around, since, until)
    return visit.page(
        "episode.html",
        episode=episode,
        model=around,
        axis=axis(around, report.until),
        timeline=html.sections(html.Entry(visit.name, report, around), ["timeline"]),
        sections=html.sections(html.Entry(visit.name, report, during), _DURING),
    )


def named(stored: Onlooker, id: str) -> Episode:
    try:
        return find_episode(stored.context, id)
    except UserError as error:
        raise HTTPException(404, str(error)) from None


def _around(stored: Onlooker, episode: Episode) -> tuple[int, int]:
    """With as long before it as it has lasted, to show what it fell from."""
    context = stored.context
    end = episode.ended or context.progress.last_prediction or context.clock
    margin = max(end - episode.onset, HOUR)
    return episode.onset - margin, max(min(end + margin // 2, context.clock), episode.onset + 1)
