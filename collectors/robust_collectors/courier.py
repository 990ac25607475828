"""The thread that sends: the spool first, since it is older, and then memory."""

import time
from collections import Counter

import msgspec

from robust_collectors.bell import Bell
from robust_collectors.outbox import Outbox
from robust_collectors.transport import Refused, TooLarge, Transport
from robust_collectors.wire import Batch, Parcel, pack

LINGER = 0.25
"""Seconds between sends, unless a batch fills sooner."""
_LONGEST_BACKOFF = 2.0
_STRIKES = 3


class Courier:
    def __init__(self, outbox: Outbox, transport: Transport) -> None:
        self.bell = Bell()
        self.stopped = False
        self.sending: Parcel | None = None
        self.failures = 0  # in a row
        self.visited = time.monotonic()  # when it last got to the queues
        self._outbox = outbox
        self._transport = transport
        self._strikes: Counter[str] = Counter()

    def run(self) -> None:
        pause = 0.0
        while not self.stopped:
            self.bell.wait(pause)
            try:
                self._send_spool()
                self._send_memory()
                self.failures, pause = 0, LINGER
            except Exception as error:
                self.failures += 1
                backoff = min(0.05 * 2 ** min(self.failures, 10), _LONGEST_BACKOFF)
                pause = max(backoff, getattr(error, "retry_after", 0.0))
                place = "on disk" if self._outbox.spool else "in memory"
                self._outbox.notices.add("away", f"cannot deliver, so records wait {place}: {error}")

    def _send_spool(self) -> None:
        names = self._outbox.spooled()
        # A file that keeps causing errors goes to the back, so that it cannot hold up the others for ever.
        self._strikes = Counter({name: self._strikes[name] for name in names})
        for name in sorted(names, key=lambda name: self._strikes[name] // _STRIKES):
            try:
                self._send_file(name)
            except Exception as error:
                self._strikes[name] += not isinstance(error, OSError)
                raise

    def _send_file(self, name: str) -> None:
        if self.stopped or not self._outbox.spool:
            return
        with self._outbox.spool.claim(name) as (parcel, damaged):
            if parcel:
                self._send(parcel)
            self._outbox.drop("spool_damaged", damaged, f"part of {name} could not be read back")

    def _send_memory(self) -> None:
        outbox = self._outbox
        ends = outbox.ends()
        while not self.stopped:
            with outbox.lock:
                self.visited = time.monotonic()
                due = next((kind for kind, end in ends.items() if outbox.taken[kind] < end), None)
                if not (outbox.held or due or outbox.told != outbox.dropped):
                    return
                parcel = self.sending = outbox.held[0] if outbox.held else outbox.take(due or "predictions")
            try:
                self._send(parcel)
                outbox.release(parcel)
            finally:
                self.sending = None
            if not parcel.records:  # drops may go on, and one tally a round is enough
                return

    def _send(self, parcel: Parcel) -> None:
        try:
            self._transport.send(parcel.kind, parcel.body)
        except Refused as error:
            if isinstance(error, TooLarge) and parcel.records > 1:  # a proxy may allow less than the sidecar
                for half in _halves(parcel):
                    self._send(half)
            else:
                self._outbox.drop("refused", parcel.records, str(error))
        self.failures = 0


def _halves(parcel: Parcel) -> list[Parcel]:
    batch = msgspec.msgpack.decode(parcel.body, type=Batch)
    middle = parcel.records // 2
    halves = (batch.records[:middle], batch.records[middle:])
    return [pack(parcel.kind, msgspec.structs.replace(batch, records=half)) for half in halves]
