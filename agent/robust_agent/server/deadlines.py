"""How long a request waits for a thread, which nothing can interrupt while its database hangs."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

SILENCE_SECONDS = 10.0
"""A database that says nothing for this long counts as away."""
LONGEST_SECONDS = 120.0


async def done_within(future: Future[Any], seconds: float) -> bool:
    """Unlike `asyncio.wrap_future`, it leaves the future alone when the time is up."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await done.wait()
    return future.done()


async def done_before_silence(future: Future[Any], moved_at: Callable[[], float]) -> bool:
    """Long work is waited for, as long as the database keeps answering."""
    began, wait = time.monotonic(), SILENCE_SECONDS
    while wait > 0 and not await done_within(future, wait):
        wait = min(moved_at() + SILENCE_SECONDS, began + LONGEST_SECONDS) - time.monotonic()
    return future.done()
