"""Sending what the jobs have noticed. Each receiver has a thread of its own, which nothing waits for."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from robust_agent.config.receivers import Receiver, named
from robust_agent.config.schema import Config
from robust_agent.core import times
from robust_agent.core.errors import StoreError
from robust_agent.sections.notify import outbox
from robust_agent.sections.notify.delivery import deliver, is_due
from robust_agent.store.database import Database, Session

log = logging.getLogger(__name__)

_GATHERED_FOR = 30 * times.SECOND
"""At most. At a first start every model has something to tell, and one message does for all."""
_GRACE_SECONDS = 1.0
"""A message that is cut off between its delivery and its removal is sent again."""


class Notifier:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._threads: dict[str, threading.Thread] = {}
        self._causes: dict[str, str] = {}
        self._stop = threading.Event()

    def tick(self, session: Session, config: Config, all_have_run: Callable[[int], bool]) -> None:
        """`all_have_run` tells whether every model's jobs have, since about a moment."""
        if not config.notify or not (waiting := outbox.waiting(session)):
            return
        for name, receiver in named(config.notify).items():
            oldest = next((its.created for its in waiting if its.receiver == receiver.key), None)
            if oldest is None or ((thread := self._threads.get(receiver.key)) and thread.is_alive()):
                continue
            gathered = all_have_run(oldest) or abs(times.now() - oldest) > _GATHERED_FOR
            if gathered and is_due(outbox.failure(session, receiver.key)):
                thread = threading.Thread(target=self._run, args=(name, receiver), name="notify", daemon=True)
                thread.start()
                self._threads[receiver.key] = thread

    def stop(self) -> None:
        self._stop.set()

    def join(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, name: str, receiver: Receiver) -> None:
        with suppress(StoreError), self._database.session() as session:  # The scheduler tells of that.
            failed = deliver(session, receiver, self._stop)
            if failed and (failed.tries == 1 or failed.cause != self._causes.get(name)):
                log.error("receiver %s was not notified, and is tried again: %s", name, failed.cause)
                self._causes[name] = failed.cause
