"""The thread that sends: the spool first, since it is older, and then memory."""

import os
import time
from collections import Counter

import msgspec

from robust_collectors.outbox import Outbox
from robust_collectors.transport import Refused, TooLarge, Transport
from robust_collectors.wakeup import Wakeup
from robust_collectors.wire import Batch, EncodedBatch, pack

LINGER = 0.25
"""Seconds between sends, unless a batch fills sooner."""
_LONGEST_BACKOFF = 2.0
_LONGEST_RETRY_AFTER = 30.0
_STRIKES = 3
_MOST_HALVINGS = 100
"""Of one refused batch. Past that, the cause is not a few odd records."""


class Sender:
    def __init__(self, outbox: Outbox, transport: Transport) -> None:
        self.wakeup = Wakeup()
        self.stopped = False
        self.sending: EncodedBatch | None = None
        self.failures = 0  # in a row
        self.visited = time.monotonic()  # when it last got to the queues
        self._outbox = outbox
        self._transport = transport
        self._strikes: Counter[str | EncodedBatch] = Counter()
        self._pid = os.getpid()

    @property
    def on_duty(self) -> bool:
        """Under gevent a thread lives on in a forked child, where it would send the parent's records."""
        return not self.stopped and self._pid == os.getpid()

    def run(self) -> None:
        pause = 0.0
        while self.on_duty:
            self.wakeup.wait(pause)
            try:
                self._send_all()
                self.failures, pause = 0, LINGER
            except Exception as error:
                self.failures += 1
                backoff = min(0.05 * 2 ** min(self.failures, 10), _LONGEST_BACKOFF)
                pause = max(backoff, min(getattr(error, "retry_after", None) or 0.0, _LONGEST_RETRY_AFTER))
                place = "on disk" if self._outbox.spool else "in memory"
                self._outbox.notices.add("away", f"cannot deliver, so records wait {place}: {error}")

    def _send_all(self) -> None:
        """What keeps causing errors goes last and is halved, so that an odd record holds up no other."""
        waiting: list[str | EncodedBatch] = [*self._outbox.spooled(), *self._outbox.held]
        strikes = self._strikes = Counter({item: self._strikes[item] for item in waiting})
        suspects = sorted((item for item in waiting if strikes[item] >= _STRIKES), key=strikes.__getitem__)
        for item in waiting:
            if strikes[item] < _STRIKES:
                self._retry(item)
        self._send_queues()
        for item in suspects:
            self._retry(item)

    def _retry(self, item: str | EncodedBatch) -> None:
        if not self.on_duty:
            return
        try:
            if isinstance(item, str):
                self._send_file(item)
            else:
                self._send_held(item)
        except Exception as error:
            self._strikes[item] += not isinstance(error, OSError)
            raise

    def _send_file(self, name: str) -> None:
        spool = self._outbox.spool
        assert spool
        with spool.claim(name) as (parcel, damaged):
            if parcel and parcel.records > 1 and self._strikes[name] == _STRIKES:
                self._strikes[name] += 1  # if the spool has no room for halves, it is sent whole again
                for half in _halves(parcel):
                    spool.append(half, alone=True)
            elif parcel:
                self._send(parcel)
            self._outbox.drop("spool_damaged", damaged, f"part of {name} could not be read back")

    def _send_held(self, parcel: EncodedBatch) -> None:
        outbox = self._outbox
        with outbox.lock:
            if parcel not in outbox.held:  # it has gone to the spool
                return
            if parcel.records > 1 and self._strikes[parcel] >= _STRIKES:
                outbox.replace(parcel, _halves(parcel))
                return
            self.sending, self.visited = parcel, time.monotonic()
        try:
            self._send(parcel)
            outbox.release(parcel)
        finally:
            self.sending = None

    def _send_queues(self) -> None:
        outbox = self._outbox
        ends = outbox.ends()
        while self.on_duty:
            with outbox.lock:
                self.visited = time.monotonic()
                due = next((kind for kind, end in ends.items() if outbox.taken[kind] < end), None)
                if not due and outbox.told == outbox.dropped:
                    return
                parcel = outbox.take(due or "predictions")
            self._send_held(parcel)
            if not parcel.records:  # drops may go on, and one tally a round is enough
                return

    def _send(self, parcel: EncodedBatch) -> None:
        """One record can have its batch refused, and a proxy may allow less than the sidecar."""
        parts, halvings = [parcel], 0
        while parts:
            part = parts.pop()
            try:
                self._transport.send(part.kind, part.body)
            except Refused as error:
                halvings += not isinstance(error, TooLarge)
                if part.records > 1 and halvings <= _MOST_HALVINGS:
                    parts += reversed(_halves(part))
                else:
                    self._outbox.drop("refused", part.records, str(error))
            self.failures = 0


def _halves(parcel: EncodedBatch) -> list[EncodedBatch]:
    batch = msgspec.msgpack.decode(parcel.body, type=Batch)
    middle = parcel.records // 2
    halves = (batch.records[:middle], batch.records[middle:])
    return [pack(parcel.kind, msgspec.structs.replace(batch, records=half)) for half in halves]
