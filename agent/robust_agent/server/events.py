"""KServe's events. Its logger sends each once and must not be kept waiting, so they wait here."""

import logging
import secrets
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.pipeline.intake.delivery import Receipt
from robust_agent.pipeline.intake.halves import store_halves
from robust_agent.readers.serving.kserve import Half
from robust_agent.server.deadlines import done_within
from robust_agent.server.health import Health
from robust_agent.server.uploads import MAX_BYTES_IN_FLIGHT, overloaded
from robust_agent.server.writer import Post, Writer
from robust_agent.store import rejects
from robust_agent.store.database import Database, Session
from robust_collectors.outbox import Reason

log = logging.getLogger(__name__)

MAX_BYTES_HELD = MAX_BYTES_IN_FLIGHT
ANSWER_SECONDS = 3
_BYTES_AN_EVENT = 4 << 10


class Events:
    def __init__(self, database: Database, health: Health) -> None:
        self.writer = Writer(database, health, insist=True)
        self.held: OrderedDict[Future[Receipt], float] = OrderedDict()
        """Those not stored yet, and when each came."""
        self._bytes = 0
        self._lock = threading.Lock()
        self._id = f"kserve-{secrets.token_hex(8)}"
        self._lost: dict[str, Counter[str]] = defaultdict(Counter)
        self._not_noted: set[str] = set()

    async def store(self, name: str, model: Model, half: Half, size: int) -> Receipt | None:
        """None if the database is behind, and the event is held until it can be stored."""
        post = Post(name, model, size + _BYTES_AN_EVENT, lambda: half, store_halves)
        with self._lock:
            if self._bytes + post.size > MAX_BYTES_HELD:
                raise overloaded("events")
            self._bytes += post.size
            self.held[post.answer] = now = time.monotonic()
            # From the oldest: if each event waited its own turn, the logger's memory would still grow.
            patience = next(iter(self.held.values())) + ANSWER_SECONDS - now
        post.answer.add_done_callback(partial(self._release, name, model, post.size))
        answer = self.writer.submit(post)
        return answer.result() if patience > 0 and await done_within(answer, patience) else None

    def _release(self, name: str, model: Model, size: int, answer: Future[Receipt]) -> None:
        with self._lock:
            self._bytes -= size
            del self.held[answer]
        if error := answer.exception():
            self.lose(name, model, "refused", repr(error))

    def lose(self, name: str, model: Model, reason: Reason, cause: str) -> None:
        """It counts with what collectors have dropped, as soon as the database takes the count."""
        with self._lock:
            self._lost[name][reason] += 1
            if name in self._not_noted:
                return
            self._not_noted.add(name)
        log.error("%s: KServe events are being lost: %s", name, cause)
        self.writer.submit(Post(name, model, 0, tuple, self._note_losses))

    def _note_losses(self, session: Session, name: str, _: Model, notes: Sequence[object]) -> list[Receipt]:
        with session.transaction():
            with self._lock:
                self._not_noted.discard(name)
                totals = dict(self._lost[name])
            rejects.note_drops(session, name, self._id, totals, times.now())
        return [Receipt() for _ in notes]
