"""Reading request bodies in bounded memory."""

import asyncio
import gzip
import io
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from robust_agent.core.errors import LimitError
from robust_agent.readers.serving.decoding import GZIP_MAGIC, MEGABYTE, naming_bad_gzip

MAX_BODY_BYTES = 64 * MEGABYTE
MAX_BYTES_IN_FLIGHT = 2 * MAX_BODY_BYTES
MAX_UPLOAD_SECONDS = 300
"""A sender that stalls must not keep its share of the memory for ever."""
_BYTES_A_REQUEST = 16 << 10
_MOST_GZIP_LAYERS = 2
"""A gzipped file, sent by a client that gzips."""
_TOO_LARGE = f"the body is over {MAX_BODY_BYTES >> 20} MB; send it in parts, or use `robust-agent ingest`"


def overloaded(what: str) -> HTTPException:
    return HTTPException(429, f"too many {what} are waiting; try again", {"Retry-After": "1"})


class Uploads:
    """Counts the bytes of all the requests that are not answered yet. For use on the event loop only."""

    def __init__(self) -> None:
        self._in_flight = 0

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if size > 0 and self._in_flight + size > MAX_BYTES_IN_FLIGHT:
                raise overloaded("bodies")
            held, self._in_flight = held + size, self._in_flight + size

        try:
            hold(_BYTES_A_REQUEST)
            yield await _read(request, hold)
        finally:
            self._in_flight -= held


async def _read(request: Request, hold: Callable[[int], None]) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise HTTPException(415, f"the content encoding {encoding!r} is not supported; use gzip")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise LimitError(_TOO_LARGE)
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            data = await _gathered(request.stream(), hold)
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive within {MAX_UPLOAD_SECONDS} seconds") from None
    layers = 0
    # KServe's logger forwards compressed bodies without saying so.
    while data.startswith(GZIP_MAGIC) or (encoding != "identity" and not layers):
        if (layers := layers + 1) > _MOST_GZIP_LAYERS:
            raise LimitError(f"the body is gzipped more than {_MOST_GZIP_LAYERS} times over")
        packed_size, data = len(data), await _gathered(_inflated(data), hold)
        hold(-packed_size)
    return data


async def _gathered(pieces: AsyncIterator[bytes], hold: Callable[[int], None]) -> bytes:
    whole = io.BytesIO()  # Joining a list would need the memory twice.
    async for piece in pieces:
        if whole.tell() + len(piece) > MAX_BODY_BYTES:
            raise LimitError(_TOO_LARGE)
        hold(len(piece))
        whole.write(piece)
    return whole.getvalue()


async def _inflated(data: bytes) -> AsyncIterator[bytes]:
    with naming_bad_gzip(), gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        while piece := await run_in_threadpool(stream.read, MEGABYTE):
            yield piece
