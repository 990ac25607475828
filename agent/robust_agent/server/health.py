"""Whether this agent can use its database, as its writer and its scheduler find it."""

import logging
import threading
import time

from robust_agent.core.errors import StoreError
from robust_agent.sections.results import Status
from robust_agent.server import deadlines
from robust_agent.store import state
from robust_agent.store.backends import space
from robust_agent.store.database import Session

log = logging.getLogger(__name__)

_DOUBT_SECONDS = 15
"""A full disk can still take a small write. Senders try again well within this time."""
_WEIGHED_EVERY_SECONDS = 60


class Health:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._lock = threading.Lock()
        self._failed_at = self._wrote_at = self._weighed_at = -float("inf")
        self.answered_at = time.monotonic()
        """When the scheduler, which asks every few seconds, last had an answer or an error."""

    def failed(self, error: BaseException) -> None:
        with self._lock:
            if self._status.database_up is not False:
                log.error("%s; trying again until it works", error)
            self._status.database_up, self._failed_at = False, time.monotonic()
            self._status.database_failures += 1

    def hangs(self) -> None:
        self.failed(StoreError("the database hangs or is locked"))

    def notice_silence(self) -> None:
        """A thread that waits for the database cannot tell of it, and its last findings would stand."""
        since = time.monotonic() - deadlines.SILENCE_SECONDS
        if self.answered_at < since:
            self._status.backlog = None
            if self._wrote_at < since and self._status.database_up is not False:
                self.hangs()

    def wrote(self) -> None:
        with self._lock:
            if self._status.database_up is False:
                log.info("the database is back")
            self._status.database_up, self._wrote_at = True, time.monotonic()

    def check(self, session: Session) -> None:
        """After a read that worked, which does not show that a write would."""
        status, now = self._status, time.monotonic()
        status.database_free = space.free_bytes(session)
        if now - self._weighed_at > _WEIGHED_EVERY_SECONDS:
            status.database_size, self._weighed_at = space.used_bytes(session), now
        if status.database_up is None:
            self.wrote()
        elif not status.database_up and now - self._failed_at > _DOUBT_SECONDS:
            with session.transaction():
                state.save(session, "", "probe", now)
            self.wrote()
