"""The HTTP routes."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from robust_agent.api import Agent
from robust_agent.config.schema import Model
from robust_agent.core.errors import LimitError, StoreError, UserError
from robust_agent.pipeline.intake import bodies
from robust_agent.pipeline.intake.delivery import Receipt
from robust_agent.pipeline.intake.kinds import STORES
from robust_agent.readers.files.bodies import JSON
from robust_agent.readers.serving.kserve import Half, read_event
from robust_agent.server.access import Guard, is_page
from robust_agent.server.claims import Claims
from robust_agent.server.counting import Answers, Counted
from robust_agent.server.deadlines import done_before_silence, done_within
from robust_agent.server.events import Events
from robust_agent.server.health import Health
from robust_agent.server.pages.routes import Pages
from robust_agent.server.readers import Readers
from robust_agent.server.uploads import Uploads
from robust_agent.server.writer import Post, Writer
from robust_collectors.wire import Kind

_COMMIT_SECONDS = 5
_SMALL_EVENT_BYTES = 16 << 10


class Routes:
    def __init__(
        self,
        agent: Agent,
        writer: Writer,
        events: Events,
        health: Health,
        claims: Claims,
        readers: Readers,
        scrape: Callable[[], bytes],
    ) -> None:
        self._agent = agent
        self._writer = writer
        self._events = events
        self._health = health
        self._claims = claims
        self._readers = readers
        self._scrape = scrape
        self._uploads = Uploads()
        self.answers = Answers()
        self._one_large_event = asyncio.Semaphore()

    async def records(self, kind: Kind, request: Request) -> Response:
        name, model = self._model(request)
        content_type = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
        if content_type not in bodies.CONTENT_TYPES:
            known = "application/json, application/x-ndjson, text/csv or application/vnd.apache.parquet"
            raise HTTPException(415, f"the content type {content_type!r} is not supported; use {known}")
        async with self._uploads.body(request) as data:
            decode = partial(bodies.decode, kind, data, content_type, model)
            return _json(await self._stored(Post(name, model, len(data), decode, STORES[kind])))

    async def _stored(self, post: Post) -> Receipt:
        writer = self._writer
        answer = writer.submit(post)
        try:
            if await done_before_silence(answer, lambda: writer.moved_at):
                return answer.result()
        except asyncio.CancelledError:
            writer.withdraw(post)
            raise
        self._health.hangs()
        if writer.withdraw(post):
            raise StoreError("the database hangs or is locked; nothing was stored")
        if await done_within(answer, _COMMIT_SECONDS):
            return answer.result()
        raise HTTPException(504, "the database hangs in the commit; the records may yet be stored")

    async def kserve(self, request: Request) -> Response:
        name, model = self._model(request)
        try:
            async with self._uploads.body(request) as data:
                half = await self._half(dict(request.headers), data, model.kserve.component)
                receipt = await self._events.store(name, model, half, len(data)) if half else Receipt()
        except HTTPException as error:
            if error.status_code == 429:
                self._events.lose(name, model, "queue_full", error.detail.partition(";")[0])
            raise
        return _json(receipt or msgspec.structs.asdict(Receipt()) | {"held": 1})

    async def _half(self, headers: dict[str, str], data: bytes, component: str) -> Half | None:
        if len(data) < _SMALL_EVENT_BYTES:  # It is read sooner than a thread wakes.
            return read_event(headers, data, component)
        async with self._one_large_event:
            return await run_in_threadpool(read_event, headers, data, component)

    async def report(self, request: Request) -> Response:
        query = request.query_params

        def render() -> str:
            agent, model = self._agent, query.get("model")
            with agent.database.session() as session:
                for name in [model] if model else agent.config.models:
                    self._claims.check(session, agent.config, name)
            return agent.report(query.get("since", "7d"), query.get("until"), model).render("json")

        report = await self._readers.run("reports", render)
        return Response(report, media_type="application/json", headers={"X-Content-Type-Options": "nosniff"})

    async def metrics(self, _: Request) -> Response:
        # It only joins finished text, which is quicker than waiting for a thread behind busy jobs.
        return Response(self._scrape() + self.answers.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def healthz(self, _: Request) -> Response:
        # Never a word about the database: in a pod, failing here would take the model out of service.
        return _json({"status": "ok"})

    def _model(self, request: Request) -> tuple[str, Model]:
        name: str = request.path_params["model"]
        try:
            return name, self._agent.config.model(name)
        except UserError as error:
            raise HTTPException(404, str(error)) from None


def build_app(routes: Routes, pages: Pages) -> ASGIApp:
    table = [
        *(
            Route(f"/v1/models/{{model}}/{kind}", partial(routes.records, kind), methods=["POST"])
            for kind in STORES
        ),
        Route("/v1/models/{model}/kserve", routes.kserve, methods=["POST"]),
        Route("/v1/report", routes.report),
        Route("/metrics", routes.metrics),
        Route("/healthz", routes.healthz),
        *pages.routes(),
    ]

    async def problem(request: Request, error: Exception) -> Response:
        status, cause, headers = _problem(error)
        if is_page(request.scope["path"]):
            return pages.problem(request, status, cause, headers)
        return _json({"error": cause}, status, headers)

    handlers = dict.fromkeys([HTTPException, UserError, StoreError, ClientDisconnect, Exception], problem)
    guard = Middleware(Guard, pages.site.token, lambda: pages.site.agent.config.public_url, problem)
    return Counted(Starlette(routes=table, middleware=[guard], exception_handlers=handlers), routes.answers)


def _problem(error: Exception) -> tuple[int, str, Mapping[str, str]]:
    match error:
        case HTTPException():
            return error.status_code, error.detail, error.headers or {}
        case UserError() | ClientDisconnect():
            return 413 if isinstance(error, LimitError) else 400, str(error), {}
        case StoreError():
            return 503, str(error), {"Retry-After": "5"}
    return 500, "internal error; the sidecar's log has the cause", {}


def _json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")
