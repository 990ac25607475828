"""Threads that store posted bodies. Whatever has queued up meanwhile shares one commit."""

import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from robust_agent.config.schema import Model
from robust_agent.core.errors import StoreError
from robust_agent.pipeline.intake.delivery import Receipt
from robust_agent.pipeline.intake.kinds import Store
from robust_agent.server.health import Health
from robust_agent.store.database import Database, Session, Statement

# One prepares its rows while the database writes the other's.
_THREADS = 2
_BYTES_A_COMMIT = 4 << 20
_PAUSE_SECONDS = 0.5


@dataclass(eq=False)
class Post:
    name: str
    model: Model
    """As it was when the post came, which a reload may since have changed or removed."""
    size: int
    decode: Callable[[], Any]
    store: Store
    """Posts with the same model and `store` are committed together."""
    answer: Future[Receipt] = field(default_factory=Future)
    """It can be cancelled until the commit begins, and then nothing of the post is stored."""

    def claim(self) -> bool:
        answer = self.answer
        return not answer.done() and (answer.running() or answer.set_running_or_notify_cancel())


class Writer:
    """With `insist`, posts wait for a database that fails, instead of failing with it."""

    def __init__(self, database: Database, health: Health, *, insist: bool = False) -> None:
        self._database = database
        self._health = health
        self.insist = insist
        self.moved_at = time.monotonic()
        """When the database last answered, which tells a long write from one that hangs."""
        self._posts: deque[Post] = deque()
        self._changed = threading.Condition()
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._run, name="writer", daemon=True) for _ in range(_THREADS)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def submit(self, post: Post) -> Future[Receipt]:
        with self._changed:
            self._posts.append(post)
            self._changed.notify()
        return post.answer

    def withdraw(self, post: Post) -> bool:
        """False if its commit has begun."""
        with self._changed, suppress(ValueError):
            self._posts.remove(post)
        return post.answer.cancel()

    def _run(self) -> None:
        while posts := self._take():
            try:
                self._commit(posts)
            except BaseException as error:
                _fail(posts, error)
            del posts

    def _take(self) -> list[Post]:
        """Wait for a post, and take those behind it too. Empty once stopped."""
        posts: list[Post] = []
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._posts or self._stopping)
            while self._posts and size < _BYTES_A_COMMIT:
                posts.append(self._posts.popleft())
                size += posts[-1].size
        return posts

    def _commit(self, posts: list[Post]) -> None:
        groups: dict[object, dict[Post, Any]] = defaultdict(dict)
        for post in (post for post in posts if not post.answer.cancelled()):
            try:
                body = post.decode()
            except BaseException as error:  # A panic in polars is no Exception.
                _fail([post], error)
            else:
                groups[post.name, id(post.model), post.store][post] = body
        while groups:
            self._store(groups.pop(next(iter(groups))))

    def _store(self, bodies: dict[Post, Any]) -> None:
        posts = list(bodies)
        try:
            receipts = self._write(posts, list(bodies.values()))
        except BaseException as error:
            if isinstance(error, StoreError) or len(posts) == 1:
                _fail(posts, error)
                return
            # One sender's body must not fail the others'.
            for post in posts:
                self._commit([post])
        else:
            if any(receipt.accepted for receipt in receipts):
                self._health.wrote()
            for post, receipt in zip(posts, receipts, strict=True):
                if post.claim():
                    post.answer.set_result(receipt)

    def _write(self, posts: list[Post], bodies: list[Any]) -> list[Receipt]:
        first = posts[0]
        while True:
            try:
                with self._database.session() as session:
                    return first.store(_Watched(session, self, posts), first.name, first.model, bodies)
            except StoreError as error:
                self._health.failed(error)
                if not self.insist:
                    raise
            time.sleep(_PAUSE_SECONDS)


class _Watched(Session):
    """Commits nothing whose sender has been told to send it again: without ids, it would count twice."""

    def __init__(self, session: Session, writer: Writer, posts: list[Post]) -> None:
        super().__init__(session.backend, session.connection)
        self._writer = writer
        self._posts = posts

    def execute(self, statement: Statement, rows: Sequence[Mapping[str, Any]] | None = None) -> Any:
        result = super().execute(statement, rows)
        self._writer.moved_at = time.monotonic()
        return result

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with super().transaction():
            yield
            if not all(post.claim() for post in self._posts):
                raise CancelledError


def _fail(posts: list[Post], error: BaseException) -> None:
    # Its frames hold the decoded body, in a cycle that is seldom searched for.
    traceback.clear_frames(error.__traceback__)
    for post in filter(Post.claim, posts):
        post.answer.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
