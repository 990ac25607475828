"""Threads that store posted bodies. Whatever has queued up meanwhile shares one commit."""

import queue
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from polars.exceptions import PanicException

from robust_agent.config.schema import Config
from robust_agent.errors import StoreError
from robust_agent.intake.delivery import Receipt
from robust_agent.intake.kinds import Store
from robust_agent.server.health import Health
from robust_agent.store.database import Database

# One prepares its rows while the database writes the other's.
_THREADS = 2
_BYTES_A_COMMIT = 4 << 20
# A panic in polars is no Exception, and would end the thread with its posts unanswered.
_FAILURES = Exception, PanicException


@dataclass
class Post:
    model: str
    size: int
    decode: Callable[[], Any]
    store: Store
    """Posts with the same model and `store` are committed together."""
    answer: Future[Receipt] = field(default_factory=Future)


class Writer:
    def __init__(self, config: Config, database: Database, health: Health) -> None:
        self._config = config
        self._database = database
        self._health = health
        self._posts: queue.SimpleQueue[Post | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._run, name="writer", daemon=True) for _ in range(_THREADS)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, timeout: float) -> None:
        self._posts.put(None)
        for thread in self._threads:
            thread.join(timeout / _THREADS)

    def submit(self, post: Post) -> Future[Receipt]:
        self._posts.put(post)
        return post.answer

    def _run(self) -> None:
        while posts := self._take():
            self._commit([post for post in posts if post.answer.set_running_or_notify_cancel()])
            del posts

    def _commit(self, posts: list[Post]) -> None:
        groups = defaultdict(list)
        for post in posts:
            try:
                body = post.decode()
            except _FAILURES as error:
                _fail(post, error)
            else:
                groups[post.model, post.store].append((post, body))
        while groups:
            self._store(groups.pop(next(iter(groups))))

    def _take(self) -> list[Post]:
        """Wait for a post, and take those behind it too. Empty once stopped."""
        posts: list[Post] = []
        size = 0
        while size < _BYTES_A_COMMIT:
            try:
                post = self._posts.get(block=not posts)
            except queue.Empty:
                break
            if post is None:
                self._posts.put(None)
                break
            posts.append(post)
            size += post.size
        return posts

    def _store(self, group: list[tuple[Post, Any]]) -> None:
        name, store = group[0][0].model, group[0][0].store
        try:
            with self._database.session() as session:
                receipts = store(session, name, self._config.model(name), [body for _, body in group])
        except _FAILURES as error:
            if isinstance(error, StoreError):
                self._health.failed(error)
            elif len(group) > 1:
                # One sender's body must not fail the others'.
                for post, _ in group:
                    self._commit([post])
                return
            for post, _ in group:
                _fail(post, error)
        else:
            if any(receipt.accepted for receipt in receipts):
                self._health.wrote()
            for (post, _), receipt in zip(group, receipts, strict=True):
                post.answer.set_result(receipt)


def _fail(post: Post, error: BaseException) -> None:
    # Its frames hold the decoded body, in a cycle that is seldom searched for.
    traceback.clear_frames(error.__traceback__)
    post.answer.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
