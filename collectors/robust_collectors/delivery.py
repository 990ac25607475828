"""One process's way from the request path to the transport.

There are two threads, because a send can hang. The sender sends. The keeper moves to disk whatever the
sender is not getting to, so that a hanging sidecar neither fills memory nor widens what a crash loses.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from robust_collectors import lifecycle
from robust_collectors.notices import Notices
from robust_collectors.outbox import RECORD_OVERHEAD, Outbox, Reason
from robust_collectors.sender import LINGER, Sender
from robust_collectors.transport import Transport
from robust_collectors.wakeup import Wakeup
from robust_collectors.wire import BATCH_BYTES, Kind

if TYPE_CHECKING:
    from robust_collectors.spool import Spool

_PATIENCE = 0.75
"""Seconds that the sender may leave the queues alone before they go to disk."""
_GLANCE = 0.04
"""Well within the 0.1 seconds that uvicorn's shutdown takes at the least."""
_POLL = 0.005
_HURRY_SECONDS = 600
"""A process that outlives SIGTERM by this much is not stopping."""


class Route(NamedTuple):
    """What a forked child keeps of its parent's delivery."""

    transport: Transport
    spool: Spool | None
    notices: Notices
    queue_bytes: int
    block: bool


class Delivery:
    def __init__(self, route: Route) -> None:
        self.outbox = Outbox(route.spool, route.notices)
        self.pid, self.blocks = os.getpid(), route.block
        self._route = route
        self._starting = threading.RLock()
        self._retired = False
        self._urgent_until = 0.0
        self._flushed: dict[str, int] = {}
        self._open()

    def _open(self) -> None:
        self.calm_size = 0  # up to this size of the outbox, a new record needs nobody's attention
        self._started = self._closed = False
        self._unstarted: list[threading.Thread] = []
        self._write_through = False

    def reopen(self) -> None:
        with self._starting:
            if self._closed:
                self._open()

    def put(self, kind: Kind, records: list[bytes]) -> None:
        self.start()
        outbox = self.outbox
        size = sum(map(len, records)) + RECORD_OVERHEAD * len(records)
        if size > self._route.queue_bytes // 4 and len(records) > 1:  # too much to find room for at once
            for record in records:
                self.put(kind, [record])
            return
        room = self._route.queue_bytes - size
        while self.blocks and outbox.size > room >= 0 and not self._failing():
            self._sender.wakeup.ring()
            time.sleep(_POLL)
        if outbox.size > room:
            outbox.drop(outbox.overflow, len(records), "they came faster than they could be stored")
        else:
            outbox.size += size
            outbox.queues[kind].extend(records)
        if self._closed:  # no thread is left to do it later
            self._stop()
        elif self._unstarted or self._write_through:
            outbox.stash()
        elif outbox.size > self.calm_size:
            self._keeper.ring()

    def drop(self, reason: Reason, count: int, why: str) -> None:
        self.outbox.drop(reason, count, why)
        self.start()

    def start(self) -> None:
        """Not before there is work: a server that preloads and then forks should have no threads yet."""
        if self._started and not self._unstarted:
            return
        with self._starting:
            if not self._started:
                self._sender, self._keeper = Sender(self.outbox, self._route.transport), Wakeup()
                self._unstarted = [
                    threading.Thread(
                        target=self._run, args=[self._sender.run], name="robust-sender", daemon=True
                    ),
                    threading.Thread(target=self._run, args=[self._keep], name="robust-keeper", daemon=True),
                ]
                self._started = True
            lifecycle.watch(self)
            if lifecycle.is_exiting():
                self._stop()
            elif not (self._route.spool and lifecycle.is_uwsgi_master()):
                self._start_threads()

    def _start_threads(self) -> None:
        while self._unstarted:
            thread = self._unstarted.pop()
            try:
                thread.start()
            except RuntimeError as error:  # the process may have no more threads for now
                self._unstarted.append(thread)
                self._route.notices.add("thread", f"cannot send, so records go to the spool: {error}")
                self._route.notices.emit()
                return
        if starved := lifecycle.threads_are_starved():
            self._route.notices.add(
                "uwsgi", "records go out only during requests; give uWSGI --enable-threads"
            )
        self._write_through = bool(self._route.spool) and (starved or lifecycle.may_end_unawares())
        self._calm_down()

    def _run(self, work: Callable[[], None]) -> None:
        work()
        if os.getpid() != self.pid:  # under gevent, a thread that ends in a forked child prints an error
            threading.Event().wait()

    def _calm_down(self) -> None:
        if not (self._write_through or self._unstarted or self._closed or self._urgent):
            self.calm_size = min(BATCH_BYTES, self._route.queue_bytes // 4)

    @property
    def _urgent(self) -> bool:
        return time.monotonic() < self._urgent_until

    def _failing(self) -> bool:
        return self._closed or bool(self._unstarted or self._sender.failures)

    def flush(self, timeout: float) -> bool:
        self.start()
        stored = self._drain(time.monotonic() + timeout, lambda: False)
        before, self._flushed = self._flushed, self.outbox.dropped.copy()
        self._route.notices.emit()
        return stored and before == self._flushed

    def settle(self, deadline: float) -> None:
        """Send until the deadline, or until a failure shows that the spool is the better place."""
        self.start()
        sender, failures = self._sender, self._sender.failures
        try:
            self._drain(deadline, lambda: bool(self.outbox.spool and sender.failures > failures))
        finally:
            self.outbox.stash()
        self._route.notices.emit()

    def close(self, deadline: float) -> None:
        if self.blocks and self._started:  # a batch job would rather end late than lose its last rows
            self._drain(float("inf"), self._failing)
        self.settle(deadline)
        self._stop()

    def hurry(self) -> None:
        """The process may die at any moment from now on, so every record goes to disk at once."""
        self._urgent_until, self.calm_size = time.monotonic() + _HURRY_SECONDS, 0
        self._keeper.ring()

    def retire(self) -> None:
        """The collector is garbage: close, without making the thread that found it so wait."""
        self._retired = True

    def _stop(self) -> None:
        self._closed = self._sender.stopped = True
        self.calm_size, self._unstarted = 0, []
        self._sender.wakeup.ring()
        self._keeper.ring()
        self.outbox.abandon()
        self._route.notices.emit()
        lifecycle.forget(self)

    def _keep(self) -> None:
        outbox, sender = self.outbox, self._sender
        while True:
            self._keeper.wait(LINGER if lifecycle.uvicorn_is_stopping() is None else _GLANCE)
            if not sender.on_duty:
                return
            if not self._urgent and lifecycle.uvicorn_is_stopping():
                self.hurry()
            self._calm_down()
            behind = time.monotonic() - sender.visited > _PATIENCE
            if behind or sender.failures or self._urgent or outbox.size > self._route.queue_bytes // 4:
                # The parcel on its way will most likely arrive, and would then be sent twice.
                outbox.stash(but=None if self._urgent else sender.sending)
            if not sender.failures and (self._urgent or outbox.size > self.calm_size):
                sender.wakeup.ring()
            self._route.notices.emit()
            if self._retired:
                self.close(time.monotonic() + lifecycle.EXIT_SECONDS)
            elif outbox.size > self.calm_size and not self._urgent:
                time.sleep(_POLL)  # else every further record would wake this thread again

    def _drain(self, deadline: float, hopeless: Callable[[], bool]) -> bool:
        self._sender.wakeup.ring()
        for passed in self._stages():
            while not passed():
                if self._closed or self._unstarted or hopeless() or time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL)
                if not self._sender.failures:
                    self._sender.wakeup.ring()
        return True

    def _stages(self) -> Iterator[Callable[[], bool]]:
        """Follows what was logged before now, and nothing later, through each place where it can wait."""
        outbox = self.outbox
        ends = outbox.ends()
        yield lambda: all(outbox.taken[kind] >= end for kind, end in ends.items())
        yield from self._parcel_stages()
        if dropped := outbox.dropped.copy():
            yield lambda: all(outbox.told.get(reason, 0) >= count for reason, count in dropped.items())
            yield from self._parcel_stages()

    def _parcel_stages(self) -> Iterator[Callable[[], bool]]:
        outbox = self.outbox
        held = outbox.held.copy()
        yield lambda: not any(parcel in outbox.held for parcel in held)
        files = set(outbox.spooled())
        yield lambda: files.isdisjoint(outbox.spooled())
