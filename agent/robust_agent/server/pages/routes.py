"""The pages' routes, their forms and their errors. `Guard` has checked each request's token and origin."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from robust_agent.core.errors import LimitError
from robust_agent.sections.episodes import decisions
from robust_agent.server.access import SIGN_IN
from robust_agent.server.pages import (
    audits,
    downloads,
    episodes,
    fleet,
    models,
    reviews,
    rows,
    segments,
    sessions,
    thresholds,
)
from robust_agent.server.pages.links import Links
from robust_agent.server.pages.visit import Site, Visit
from robust_agent.server.readers import Lane, Readers

View = Callable[[Visit], Response]
_MODEL = "/models/{model}"
_EPISODE = "/models/{model}/episodes/{id}"
_AUDIT = "/models/{model}/audits/{id}"
_VIEWS: list[tuple[str, str, View, Lane | None]] = [
    ("GET", SIGN_IN, sessions.form, None),
    ("POST", SIGN_IN, sessions.sign_in, None),
    ("POST", "/sign-out", sessions.sign_out, None),
    ("GET", "/report.html", downloads.report, "reports"),
    ("GET", _MODEL, models.overview, "pages"),
    *(("GET", f"{_MODEL}/{tab}", partial(models.tab, tab), "pages") for tab in models.TABS),
    ("GET", f"{_MODEL}/segment", segments.show, "pages"),
    ("GET", _EPISODE, episodes.show, "pages"),
    ("GET", f"{_EPISODE}/explanation", episodes.explain, "reports"),
    ("POST", f"{_EPISODE}/ack", partial(episodes.decide, decisions.acknowledge), "forms"),
    ("POST", f"{_EPISODE}/accept", partial(episodes.decide, decisions.accept), "forms"),
    ("GET", f"{_MODEL}/rows", rows.show, "pages"),
    ("GET", f"{_MODEL}/search", partial(rows.show, thorough=True), "reports"),
    ("GET", f"{_MODEL}/rows.csv", rows.download, "reports"),
    ("GET", f"{_MODEL}/thresholds", thresholds.show, "reports"),
    ("GET", f"{_MODEL}/audits", audits.listing, "pages"),
    ("POST", f"{_MODEL}/audits", audits.draw, "reports"),
    ("GET", _AUDIT, audits.show, "pages"),
    ("GET", f"{_AUDIT}/review", reviews.show, "reviews"),
    ("GET", f"{_AUDIT}/file", reviews.file, "reviews"),
    ("POST", f"{_AUDIT}/review", reviews.answer, "forms"),
    ("GET", f"{_MODEL}/report.html", downloads.report, "reports"),
    ("POST", f"{_MODEL}/pack", downloads.pack, "reports"),
]
"""Whatever writes is a POST. A view with no lane runs on the event loop, and must not use the database."""
_MAX_FORM_BYTES = 64 << 10
_FORM_SECONDS = 30


class Pages:
    def __init__(self, site: Site, readers: Readers) -> None:
        self.site = site
        self._readers = readers

    def routes(self) -> list[Route]:
        return [
            Route("/", self._front),
            *(
                Route(path, partial(self._answer, view, lane), methods=[method])
                for method, path, view, lane in _VIEWS
            ),
        ]

    def problem(self, request: Request, status: int, cause: str, headers: Mapping[str, str]) -> Response:
        visit = Visit(self.site, request, Links.of(request))
        if status == 401:
            response = sessions.form(visit, status)
        else:
            title = HTTPStatus(status).phrase
            cause = "There is no page at this address." if cause == "Not Found" else cause
            response = visit.page("problem.html", status, title=title, cause=cause, code=status)
        response.headers.update(headers)
        return response

    async def _front(self, request: Request) -> Response:
        links, names = Links.of(request), list(self.site.agent.config.models)
        if links.model or len(names) == 1:
            visit = Visit(self.site, request, links.of_model(links.model or names[0]))
            return await self._readers.run("pages", partial(models.overview, visit))
        await fleet.first_results(self.site)
        return await self._readers.run("list", partial(fleet.listing, Visit(self.site, request, links)))

    async def _answer(self, view: View, lane: Lane | None, request: Request) -> Response:
        form = await _form(request) if request.method == "POST" else {}
        visit = Visit(self.site, request, Links.of(request), form)
        return await self._readers.run(lane, partial(view, visit)) if lane else view(visit)


async def _form(request: Request) -> dict[str, str]:
    """Apart from `Uploads`: anyone may send a form, and must not use up intake's memory with it."""
    body = b""
    try:
        async with asyncio.timeout(_FORM_SECONDS):
            async for piece in request.stream():
                if len(body := body + piece) > _MAX_FORM_BYTES:
                    raise LimitError(f"a form may have {_MAX_FORM_BYTES >> 10} KB")
    except TimeoutError:
        raise HTTPException(408, "the form did not arrive in time; send it again") from None
    return dict(parse_qsl(body.decode(errors="replace")))
