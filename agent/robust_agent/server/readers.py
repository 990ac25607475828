"""The threads that make pages and reports. However many people reload, they leave intake its share."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar, get_args

from robust_agent.core.errors import StoreError
from robust_agent.sections.results import Status
from robust_agent.server.deadlines import done_before_silence
from robust_agent.server.health import Health
from robust_agent.server.uploads import overloaded

T = TypeVar("T")
Lane = Literal["list", "pages", "reports", "forms", "reviews"]
"""One thread each: the list waits for no model, a page for no download, a form or reviewer for no page."""
MAX_WAITING = 64
"""In each lane."""
_CROWD = 4
_LONGEST_REST_SECONDS = 2


class Readers:
    def __init__(self, health: Health, status: Status) -> None:
        self._status = status
        self._health = health
        self._threads = {lane: ThreadPoolExecutor(1, lane) for lane in get_args(Lane)}
        self._asked = dict.fromkeys(self._threads, 0)
        self._rested_at = dict.fromkeys(self._threads, 0.0)

    async def run(self, lane: Lane, work: Callable[[], T]) -> T:
        if self._asked[lane] >= MAX_WAITING:
            raise overloaded("reports and pages")
        self._count(lane, 1)
        answer = self._threads[lane].submit(self._paced, lane, work)
        try:
            if not await done_before_silence(answer, lambda: self._health.answered_at):
                raise StoreError("the report is late: the database hangs, or the jobs are far behind")
        finally:
            answer.cancel()
            self._count(lane, -1)
        return answer.result()

    def _count(self, lane: Lane, step: int) -> None:
        self._asked[lane] += step
        self._status.readers += step

    def _paced(self, lane: Lane, work: Callable[[], T]) -> T:
        """Python runs one thread at a time, so with a crowd waiting a lane rests as long as it worked."""
        if self._status.readers >= _CROWD:
            time.sleep(max(self._rested_at[lane] - time.monotonic(), 0))
        began = time.monotonic()
        try:
            return work()
        finally:
            ended = time.monotonic()
            self._rested_at[lane] = ended + min(ended - began, _LONGEST_REST_SECONDS)

    def finish(self) -> None:
        for thread in self._threads.values():
            thread.shutdown()
