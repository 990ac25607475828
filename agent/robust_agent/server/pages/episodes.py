"""An episode's page, its explanation, and what people decide about it."""

from collections.abc import Callable

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.responses import Response

from robust_agent.core.errors import UserError
from robust_agent.core.times import HOUR
from robust_agent.drift.episodes.changes import Episode
from robust_agent.render import html
from robust_agent.sections.contents.episodes import axis, handling
from robust_agent.sections.episodes import decisions
from robust_agent.sections.episodes.ids import find_episode
from robust_agent.sections.explaining.stored import kept_explanations
from robust_agent.sections.report import Drift, EpisodeReport
from robust_agent.sections.results import detectors_ran
from robust_agent.sections.stored import Assessor
from robust_agent.server.pages.models import as_report
from robust_agent.server.pages.onlooker import Onlooker
from robust_agent.server.pages.visit import Visit

_DURING = ("inputs", "outputs")


def show(visit: Visit) -> Response:
    with visit.reading() as stored:
        found = named(stored, visit.request.path_params["id"])
        episode = decisions.as_it_stands(stored, found.id)
        (explained,) = kept_explanations(stored, [found], stored.context.clock, most_new=0)
        during = stored.part(found.onset, found.ended or max(stored.context.clock, found.onset + 1), *_DURING)
        since, until = visit.window if "since" in visit.query else _around(stored, found)
        around = stored.part(since, until, "goals", "timeline", "performance")
    around = replace(around, drift=Drift(episodes=[episode]))
    report = as_report(visit, around, since, until)
    return visit.page(
        "episode.html",
        episode=episode,
        explained=explained,
        handled=handling(episode, around.timezone),
        longest_note=decisions.LONGEST_NOTE,
        model=around,
        axis=axis(around, report.until),
        timeline=html.sections(html.Entry(visit.name, report, around), ["timeline"]),
        sections=html.sections(html.Entry(visit.name, report, during), _DURING),
    )


def explain(visit: Visit) -> Response:
    """Apart from the episode's page, since a new explanation can take seconds."""
    with visit.reading() as stored:
        found = named(stored, visit.request.path_params["id"])
        (explained,) = kept_explanations(stored, [found], stored.context.clock)
    return visit.page("explained.html", id=found.id, explained=explained)


def decide(decision: Callable[[Assessor, str, str, str | None], EpisodeReport], visit: Visit) -> Response:
    by = visit.form.get("by", "").strip() or "someone on the page"
    with visit.reading() as stored:
        id = named(stored, visit.request.path_params["id"]).id
        if not detectors_ran(stored.context.failures):
            raise HTTPException(
                409, "nothing was decided: the drift job fails, so the episode may be out of date"
            )
        decision(stored, id, by, visit.form.get("note"))
    visit.site.run_soon(visit.name)
    return visit.redirect(visit.links.episode(id))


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
