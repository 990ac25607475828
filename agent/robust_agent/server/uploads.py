"""Reading request bodies in bounded memory."""

import gzip
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from robust_agent.errors import LimitError, UserError
from robust_agent.serving.decoding import GZIP_ERRORS, GZIP_MAGIC

MAX_BODY_BYTES = 64 << 20
MAX_BYTES_IN_FLIGHT = 2 * MAX_BODY_BYTES
_TOO_LARGE = f"the body is over {MAX_BODY_BYTES >> 20} MB; send it in parts, or use `robust-agent ingest`"


class Uploads:
    """Counts the bytes of all the requests that are not answered yet. For use on the event loop only."""

    def __init__(self) -> None:
        self._in_flight = 0

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise LimitError(_TOO_LARGE)
        held = 0
        try:
            pieces = []
            async for piece in request.stream():
                held += self._hold(len(piece))
                if held > MAX_BODY_BYTES:
                    raise LimitError(_TOO_LARGE)
                pieces.append(piece)
            data = b"".join(pieces)
            pieces.clear()
            if _is_gzip(request, data):
                with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
                    while piece := await run_in_threadpool(_inflate_some, stream):
                        held += self._hold(len(piece))
                        if held - len(data) > MAX_BODY_BYTES:
                            raise LimitError(_TOO_LARGE)
                        pieces.append(piece)
                data = b"".join(pieces)
                pieces.clear()
            yield data
        finally:
            self._in_flight -= held

    def _hold(self, size: int) -> int:
        if self._in_flight + size > MAX_BYTES_IN_FLIGHT:
            raise HTTPException(429, "too much is waiting to be stored; send it again", {"Retry-After": "1"})
        self._in_flight += size
        return size


def _is_gzip(request: Request, data: bytes) -> bool:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise HTTPException(415, f"the content encoding {encoding!r} is not supported; use gzip")
    # KServe's logger forwards compressed bodies without saying so.
    return encoding != "identity" or data.startswith(GZIP_MAGIC)


def _inflate_some(stream: gzip.GzipFile) -> bytes:
    try:
        return stream.read(1 << 20)
    except GZIP_ERRORS as error:
        raise UserError(f"the body is not valid gzip: {error}") from None
