"""Encoded records that are not yet stored, and the count of those that never will be.

A record waits in a queue, is then held as part of a parcel, and leaves for the sidecar or the spool. The
request path takes no lock: it appends to a deque and adds to an int, and CPython switches threads in the
middle of neither.
"""

from __future__ import annotations

import errno
import os
import threading
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import msgspec

from robust_collectors.notices import Notices
from robust_collectors.wire import BATCH_BYTES, KINDS, Batch, EncodedBatch, Kind, pack

if TYPE_CHECKING:
    from robust_collectors.spool import Spool

Reason = Literal["queue_full", "spool_full", "spool_damaged", "too_large", "unreadable", "refused", "unsent"]

RECORD_OVERHEAD = 48
"""What Python spends on holding a record, beside its bytes."""


class Outbox:
    def __init__(self, spool: Spool | None, notices: Notices) -> None:
        self.spool = spool
        self.notices = notices
        self.lock = threading.RLock()  # for taking records out; never held during a send
        self.queues: dict[Kind, deque[bytes]] = {kind: deque() for kind in KINDS}
        self.taken = dict.fromkeys(KINDS, 0)
        self.held: list[EncodedBatch] = []
        self.size = 0
        self.overflow: Reason = "queue_full"
        self.dropped: dict[str, int] = {}
        self.told: dict[str, int] = {}  # the counts that a parcel already carries
        self._name = os.urandom(12).hex()

    def drop(self, reason: Reason, count: int, why: str) -> None:
        if count:
            self.dropped.setdefault(reason, 0)
            self.dropped[reason] += count
            self.notices.add(reason, f"records were dropped ({reason}): {why}")

    def ends(self) -> dict[Kind, int]:
        """What `taken` will be once everything that is queued now has been taken."""
        with self.lock:
            return {kind: self.taken[kind] + len(queue) for kind, queue in self.queues.items()}

    def spooled(self) -> list[str]:
        return self.spool.names() if self.spool else []

    def take(self, kind: Kind) -> EncodedBatch:
        """Hold the oldest records of a kind, if there are any, with the counts of drops."""
        with self.lock:
            queue = self.queues[kind]
            records, size = [], 0
            while queue and size < BATCH_BYTES:
                record = queue.popleft()
                size += len(record)
                records.append(msgspec.Raw(record))
            dropped = self.dropped.copy()
            parcel = pack(kind, Batch(self._name, dropped, records))
            self.held.append(parcel)
            self.taken[kind] += len(records)
            self.told = dropped
            freed = size + RECORD_OVERHEAD * len(records) - len(parcel.body)
            self.size -= freed
            return parcel

    def release(self, parcel: EncodedBatch) -> None:
        with self.lock:
            if parcel in self.held:
                self.held.remove(parcel)
                freed = len(parcel.body)
                self.size -= freed

    def replace(self, parcel: EncodedBatch, parts: list[EncodedBatch]) -> None:
        with self.lock:
            self.held += parts
            added = sum(len(part.body) for part in parts)
            self.size += added
            self.release(parcel)

    def stash(self, but: EncodedBatch | None = None) -> None:
        """Move to the spool as much as it takes."""
        if not self.spool:
            return
        with self.lock:
            try:
                for parcel in [parcel for parcel in self.held if parcel is not but]:
                    self.spool.append(parcel)
                    self.release(parcel)
                for kind, end in self.ends().items():
                    while self.taken[kind] < end:
                        self.spool.append(parcel := self.take(kind))
                        self.release(parcel)
                self.overflow = "queue_full"
            except OSError as error:
                self.overflow = "spool_full" if error.errno == errno.ENOSPC else "queue_full"
                self.notices.add("spool", f"cannot spool, so records wait in memory: {error}")
            if self.told != (dropped := self.dropped.copy()):
                with suppress(OSError):
                    self.spool.append(pack("predictions", Batch(self._name, dropped, [])))
                    self.told = dropped

    def abandon(self) -> None:
        """Spool what can be spooled, and count the rest as lost."""
        with self.lock:
            self.stash()
            for kind, end in self.ends().items():
                while self.taken[kind] < end:
                    self.take(kind)
            for parcel in self.held.copy():
                self.release(parcel)
                self.drop("unsent", parcel.records, "the collector closed with nowhere to put them")
                self.told = {}
            self.stash()
