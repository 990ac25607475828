"""This process's own series: its HTTP answers and its CPU time."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from robust_agent.server.access import is_page

# A counter that is born at 1 shows no increase, so the first refusal would pass unseen.
_CODES_FROM_ZERO = (200, 400, 401, 403, 404, 413, 415, 429, 500, 503, 504)


class Answers(Collector):
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, int]] = Counter()

    def scrape(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "robust_http_requests", "Requests that this agent has answered.", labels=["route", "code"]
        )
        for (route, code), count in list(self.counts.items()):
            family.add_metric([route, str(code)], count)
        yield family
        yield CounterMetricFamily(
            "robust_process_cpu_seconds", "CPU time of this agent.", time.process_time()
        )


class Counted:
    """Stands outside the guard and the error handlers, so that it sees their answers too."""

    def __init__(self, app: Starlette, answers: Answers) -> None:
        self._app = app
        self._routes = [route for route in app.routes if isinstance(route, Route)]
        self._counts = answers.counts
        for route in self._routes:
            if "POST" in (route.methods or ()) and not is_page(route.path):
                self._counts.update({(route.path, code): 0 for code in _CODES_FROM_ZERO})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._counts[self._route(scope["path"]), message["status"]] += 1
            await send(message)

        await self._app(scope, receive, counting)

    def _route(self, path: str) -> str:
        """Never the path itself, which any caller can vary without end."""
        return next((route.path for route in self._routes if route.path_regex.match(path)), "other")
