"""Middleware for a model that is served as JSON over ASGI: FastAPI, Starlette, Litestar and the like."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from time import perf_counter, time
from typing import Any

from robust_collectors.collector import Collector
from robust_collectors.notices import Unreadable
from robust_collectors.wire import RECORD_BYTES
from robust_collectors.wrappers import Fields, answer_fields

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_PREDICTION_ID, _REQUEST_ID = b"x-prediction-id", b"x-request-id"


def exchange_fields(request: Any, response: Any) -> Fields:
    """The request is the inputs, or has them under `features`. The response is the answer."""
    features = request.get("features", request) if isinstance(request, dict) else request
    return {"features": features, **answer_fields(response)}


class CollectorMiddleware:
    """Logs each POST to `paths` with its latency. Exceptions and 5xx are failures; 3xx and 4xx are skipped.

    `read(request, response)` turns the two JSON bodies into a record's fields, or into a list of those.
    After a failure its `response` is None. The id is X-Prediction-Id, or X-Request-Id, or is made up.
    """

    def __init__(
        self,
        app: App,
        log: Collector,
        paths: Iterable[str] = ("/predict",),
        read: Callable[[Any, Any], Fields | Iterable[Fields]] = exchange_fields,
    ) -> None:
        self.app, self.log, self.read = app, log, read
        self.paths = frozenset([paths] if isinstance(paths, str) else paths)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, self._flushing(send))
        elif scope["type"] == "http" and scope["method"] == "POST" and self._is_watched(scope):
            exchange = _Exchange(self, scope, receive, send)
            try:
                await self.app(scope, exchange.receive, exchange.send)
            except BaseException as error:
                exchange.finish(type(error).__name__)
                raise
        else:
            await self.app(scope, receive, send)

    def _is_watched(self, scope: Message) -> bool:
        path = scope["path"]
        return path in self.paths or path.removeprefix(scope.get("root_path", "")) in self.paths

    def _flushing(self, send: Send) -> Send:
        """uvicorn ends its process straight after this message, without running atexit."""

        async def send_last(message: Message) -> None:
            if message["type"].startswith("lifespan.shutdown"):
                await asyncio.to_thread(self.log.settle)
            await send(message)

        return send_last


def _id_headers(headers: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """The first value of each."""
    found = [(name.lower(), value) for name, value in headers if value]
    return {name: value for name, value in reversed(found) if name in (_PREDICTION_ID, _REQUEST_ID)}


class _Body(bytearray):
    def add(self, message: Message) -> None:
        if len(self) <= RECORD_BYTES:
            self.extend(message.get("body", b"")[: RECORD_BYTES + 1])

    def read(self) -> Any:
        if len(self) > RECORD_BYTES:
            raise Unreadable(f"a body is over {RECORD_BYTES:,} bytes")
        return json.loads(self)


class _Exchange:
    """One request and its response. Every message goes on as it comes, and a copy is read afterwards."""

    def __init__(self, owner: CollectorMiddleware, scope: Message, receive: Receive, send: Send) -> None:
        self._owner, self._receive, self._send = owner, receive, send
        self._given, self._id = _id_headers(scope["headers"]), ""
        self._request, self._response = _Body(), _Body()
        self._status = 0
        self._finished = False
        self._timestamp, self._start = time(), perf_counter()

    async def receive(self) -> Message:
        message = await self._receive()
        self._request.add(message)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            headers = list(message.get("headers", ()))
            own = _id_headers(headers)
            self._choose_id(self._given | own)  # the id that the client sees is the one it will quote
            id = self._id.encode("latin-1")
            ids = {_PREDICTION_ID: id, _REQUEST_ID: id} | self._given
            message = {**message, "headers": headers + [pair for pair in ids.items() if pair[0] not in own]}
        await self._send(message)
        if message["type"] == "http.response.body":
            self._response.add(message)
            if not message.get("more_body"):
                self.finish(f"HTTP {self._status}" if self._status >= 500 else None)

    def _choose_id(self, headers: dict[bytes, bytes]) -> None:
        """Proxies rewrite X-Request-Id, so the client may never have seen that one."""
        given = headers.get(_PREDICTION_ID) or headers.get(_REQUEST_ID)
        self._id = given.decode("latin-1") if given else self._owner.log.new_id()

    def finish(self, error: str | None) -> None:
        if self._finished or 300 <= self._status < 500:
            return
        self._finished = True
        if not self._id:
            self._choose_id(self._given)
        common = {"timestamp": self._timestamp, "latency": perf_counter() - self._start, "error": error}
        try:
            for fields in self._records(error):
                self._owner.log.prediction(**{**common, **fields})
        except Exception as failure:
            self._owner.log.count_unreadable(1, failure)

    def _records(self, error: str | None) -> list[Fields]:
        try:
            request = self._request.read()
        except (ValueError, RecursionError):  # an image, say: the answer is still worth having
            request = None
        if not error:
            return self._identified(self._owner.read(request, self._response.read()))
        try:
            return self._identified(self._owner.read(request, None))
        except Exception:  # a failure must be logged even by a `read` that expects an answer
            return self._identified({})

    def _identified(self, found: Fields | Iterable[Fields]) -> list[Fields]:
        if isinstance(found, Mapping):
            return [{"id": self._id, **found}]
        return [{"id": f"{self._id}-{row}", **fields} for row, fields in enumerate(found)]
