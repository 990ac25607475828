"""What a view is given: the request, the model as the jobs have left it, and the layout to answer in."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from robust_agent.api import Agent
from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.pipeline.catch_up import catch_up, job_context
from robust_agent.render import html
from robust_agent.sections.results import Results, Status
from robust_agent.server.access import Token
from robust_agent.server.claims import Claims
from robust_agent.server.pages.links import Links
from robust_agent.server.pages.onlooker import Onlooker

USUAL_WINDOW = "7d"
HEADERS = {
    "Cache-Control": "no-store",  # Rows are private.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_REVIEW = re.compile("models/[^/]+/audits/[^/]+/(review|file)")
_EARLIEST, _LATEST = (times.from_datetime(datetime(year, 1, 1, tzinfo=UTC)) for year in (1000, 9000))


@dataclass(frozen=True)
class Site:
    agent: Agent
    status: Status
    claims: Claims
    token: Token | None
    run_soon: Callable[[str], None]
    """Has a model's jobs run, so that its alerts and its marks follow what a form has changed."""


@dataclass
class Visit:
    site: Site
    request: Request
    links: Links
    form: Mapping[str, str] = field(default_factory=dict)
    clock: int = field(default_factory=times.now)

    @property
    def name(self) -> str:
        return self.links.model

    @property
    def query(self) -> Mapping[str, str]:
        return self.links.query

    @property
    def is_reviewing(self) -> bool:
        """Then no link leads to a page that shows the model's answers, even from an error."""
        return bool(_REVIEW.fullmatch(self.links.path))

    @cached_property
    def model(self) -> Model:
        try:
            return self.site.agent.config.model(self.name)
        except UserError as error:
            raise HTTPException(404, str(error)) from None

    @cached_property
    def window(self) -> tuple[int, int]:
        since, until = self.query.get("since", USUAL_WINDOW), self.query.get("until")
        return within_the_calendar(*times.parse_window(since, until, self.clock))

    @property
    def now(self) -> Results | None:
        """What the model's alerts go by."""
        return self.site.status.current(self.name)

    @contextmanager
    def reading(self) -> Iterator[Onlooker]:
        """The model with all its records summarised, and its lock held. Nothing is recorded or expired."""
        agent, model = self.site.agent, self.model
        with job_context(agent.database, self.name, model) as context:
            self.site.claims.check(context.session, agent.config, self.name)
            catch_up(context)
            yield Onlooker(context, agent.config.interval)

    def page(
        self, template: str, status: int = 200, *, sources: Sequence[str] | None = None, **values: Any
    ) -> Response:
        """The template extends `layout.html`, or `model_layout.html`. With `sources`, it may show media.

        Those come from the sidecar, and from these origins.
        """
        shell = html.shell(served=True)
        if sources is not None:
            allowed = " ".join(["data:", "'self'", *sources])
            media = f"img-src {allowed}; media-src {allowed}"
            shell = shell._replace(policy=shell.policy.replace("img-src data:", media))
        text = _templates().get_template(template).render(visit=self, links=self.links, shell=shell, **values)
        policy = {"Content-Security-Policy": f"{shell.policy}; frame-ancestors 'none'"}
        return HTMLResponse(text, status, HEADERS | policy)

    def redirect(self, address: str) -> Response:
        """After a form, so that a reload does not send it again."""
        return RedirectResponse(address, 303, HEADERS)


def within_the_calendar(since: int, until: int) -> tuple[int, int]:
    if since >= _LATEST or until <= _EARLIEST:
        raise UserError("the window must reach into the years 1000 to 9000")
    return max(since, _EARLIEST), min(until, _LATEST)


@cache
def _templates() -> Environment:
    shared = html.templates()
    assert shared.loader
    return shared.overlay(loader=ChoiceLoader([PackageLoader(__package__), shared.loader]))
