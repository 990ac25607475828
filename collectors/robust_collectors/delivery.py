"""One process's way from the request path to the transport.

There are two threads, because a send can hang. The courier sends. The keeper moves to disk whatever the
courier is not getting to, so that a hanging sidecar neither fills memory nor widens what a crash loses.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from robust_collectors import lifecycle
from robust_collectors.bell import Bell
from robust_collectors.courier import LINGER, Courier
from robust_collectors.notices import Notices
from robust_collectors.outbox import RECORD_OVERHEAD, Outbox, Reason
from robust_collectors.transport import Transport
from robust_collectors.wire import BATCH_BYTES, Kind

if TYPE_CHECKING:
    from robust_collectors.spool import Spool

_PATIENCE = 0.75
"""Seconds that the courier may leave the queues alone before they go to disk."""
_GLANCE = 0.04
"""Well within the 0.1 seconds that uvicorn's shutdown takes at the least."""
_POLL = 0.005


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
        self._route = route
        self._calm_size = 0  # up to this size of the outbox, a new record needs nobody's attention
        self._starting = threading.RLock()
        self._started = self._closed = self._urgent = self._retired = False
        self._flushed: dict[str, int] = {}

    def put(self, kind: Kind, record: bytes) -> None:
        outbox = self.outbox
        size = len(record) + RECORD_OVERHEAD
        if outbox.size + size <= self._calm_size:
            outbox.size += size
            outbox.queues[kind].append(record)
        else:
            self.put_many(kind, [record])

    def put_many(self, kind: Kind, records: list[bytes]) -> None:
        self.start()
        outbox = self.outbox
        size = sum(map(len, records)) + RECORD_OVERHEAD * len(records)
        if size > self._route.queue_bytes // 4 and len(records) > 1:  # too much to find room for at once
            for record in records:
                self.put(kind, record)
            return
        room = self._route.queue_bytes - size
        while self._route.block and outbox.size > room >= 0 and not (self._closed or self._courier.failures):
            self._courier.bell.ring()
            time.sleep(_POLL)
        if outbox.size > room:
            outbox.drop(outbox.overflow, len(records), "they came faster than they could be stored")
        else:
            outbox.size += size
            outbox.queues[kind].extend(records)
        if self._closed:  # no thread is left to do it later
            self._stop()
        elif outbox.size > self._calm_size:
            self._keeper.ring()

    def drop(self, reason: Reason, count: int, why: str) -> None:
        self.outbox.drop(reason, count, why)
        self.start()

    def start(self) -> None:
        """Not before there is work: a server that preloads and then forks should have no threads yet."""
        if self._started:
            return
        with self._starting:
            if self._started:
                return
            self._courier, self._keeper = Courier(self.outbox, self._route.transport), Bell()
            self._started = True
            self._calm_size = min(BATCH_BYTES, self._route.queue_bytes // 4)
            try:
                lifecycle.watch(self)
                threading.Thread(target=self._keep, name="robust-keeper", daemon=True).start()
                threading.Thread(target=self._courier.run, name="robust-courier", daemon=True).start()
            except RuntimeError as error:  # the interpreter is exiting, or may have no more threads
                self._route.notices.add("thread", f"cannot send, so records go to the spool: {error}")
                self._stop()

    def flush(self, timeout: float) -> bool:
        self.start()
        stored = self._drain(time.monotonic() + timeout, lambda: self._closed)
        before, self._flushed = self._flushed, self.outbox.dropped.copy()
        self._route.notices.emit()
        return stored and before == self._flushed

    def settle(self, deadline: float) -> None:
        """Send until the deadline, or until a failure shows that the spool is the better place."""
        self.start()
        courier, failures = self._courier, self._courier.failures
        self._drain(deadline, lambda: self._closed or bool(self.outbox.spool and courier.failures > failures))
        self.outbox.stash()
        self._route.notices.emit()

    def close(self, deadline: float) -> None:
        if self._route.block and self._started:  # a batch job would rather end late than lose its last rows
            self._drain(float("inf"), lambda: self._closed or bool(self._courier.failures))
        self.settle(deadline)
        self._stop()

    def hurry(self) -> None:
        """The process may die at any moment from now on, so every record goes to disk at once."""
        self._urgent, self._calm_size = True, 0
        self._keeper.ring()

    def retire(self) -> None:
        """The collector is garbage: close, without making the thread that found it so wait."""
        self._retired = True

    def _stop(self) -> None:
        self._closed = self._courier.stopped = True
        self._calm_size = 0
        self._courier.bell.ring()
        self._keeper.ring()
        self.outbox.abandon()
        self._route.notices.emit()
        lifecycle.forget(self)

    def _keep(self) -> None:
        outbox, courier = self.outbox, self._courier
        while not self._closed:
            self._keeper.wait(LINGER if lifecycle.uvicorn_is_stopping() is None else _GLANCE)
            if not self._urgent and lifecycle.uvicorn_is_stopping():
                self.hurry()
            behind = time.monotonic() - courier.visited > _PATIENCE
            if behind or courier.failures or self._urgent or outbox.size > self._route.queue_bytes // 4:
                # The parcel on its way will most likely arrive, and would then be sent twice.
                outbox.stash(but=None if self._urgent else courier.sending)
            if not courier.failures and (self._urgent or outbox.size > self._calm_size):
                courier.bell.ring()
            self._route.notices.emit()
            if self._retired:
                self.close(time.monotonic() + lifecycle.EXIT_SECONDS)
            elif outbox.size > self._calm_size and not self._urgent:
                time.sleep(_POLL)  # else every further record would wake this thread again

    def _drain(self, deadline: float, hopeless: Callable[[], bool]) -> bool:
        self._courier.bell.ring()
        for passed in self._stages():
            while not passed():
                if hopeless() or time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL)
                if not self._courier.failures:
                    self._courier.bell.ring()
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
