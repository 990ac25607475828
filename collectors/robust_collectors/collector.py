"""The object that a model server logs to."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Iterable, Sequence
from time import monotonic, time, time_ns
from typing import TYPE_CHECKING, Any

from robust_collectors import copies, lifecycle, tables
from robust_collectors.delivery import Delivery, Route
from robust_collectors.fork_mark import ForkMark
from robust_collectors.notices import Notices, Unreadable, describe
from robust_collectors.outbox import RECORD_OVERHEAD
from robust_collectors.privacy import Privacy
from robust_collectors.shaping import Shaper
from robust_collectors.transport import Transport
from robust_collectors.values import encode, instant, salvage
from robust_collectors.wire import RECORD_BYTES, Kind, Prediction

if TYPE_CHECKING:
    from robust_collectors.spool import Spool

DEFAULT_URL = "http://127.0.0.1:24029"


class Collector:
    """Logs one model's predictions and outcomes. Make one for the life of the process, and share it.

    A mistake in the settings raises here. After that nothing raises, and no call that logs waits.
    """

    def __init__(
        self,
        model: str,
        *,
        version: str | None = None,
        url: str | None = None,
        token: str | None = None,
        feature_names: Iterable[str] | None = None,
        classes: Iterable[Any] | None = None,
        sample: float = 1.0,
        inputs: bool = True,
        leave_out: Iterable[str] = (),
        hashed: Iterable[str] = (),
        hash_key: str | bytes | None = None,
        spool: str | os.PathLike[str] | bool = True,
        spool_bytes: int = 512 << 20,
        queue_bytes: int = 64 << 20,
        block: bool = False,
        transport: Transport | None = None,
    ) -> None:
        if not 0 < sample <= 1:
            raise ValueError(f"sample is the share of ids to keep, above 0 and up to 1, not {sample}")
        self.model, self.version = model, version
        self._settings: dict[str, Any] = {
            "url": url,
            "feature_names": None if feature_names is None else _listed(feature_names),
            "classes": None if classes is None else _listed(classes),
            "sample": sample,
            "inputs": inputs,
            "leave_out": _listed(leave_out),
            "hashed": _listed(hashed),
            "spool": spool,
            "spool_bytes": spool_bytes,
            "queue_bytes": queue_bytes,
            "block": block,
            "transport": transport,
        }
        token = token or os.environ.get("ROBUST_AGENT_TOKEN", "")
        hash_key = hash_key or os.environ.get(copies.HASH_KEY)
        self._secrets = copies.Secrets(token, hash_key)
        self._identity, self._shared = os.urandom(12).hex(), False
        notices = Notices(model)
        self._shaper = Shaper(
            feature_names=self._settings["feature_names"],
            classes=self._settings["classes"],
            sample=sample,
            inputs=inputs,
            privacy=Privacy(self._settings["leave_out"], self._settings["hashed"], hash_key, notices),
            notices=notices,
        )
        self._verbatim = self._shaper.verbatim
        address = model
        if transport is None:
            from robust_collectors.sidecar import Sidecar

            url = url or os.environ.get("ROBUST_AGENT_URL") or DEFAULT_URL
            transport = Sidecar(url, token, model, notices)
            address = transport.address
        elif spool is True:  # nothing says where this transport leads, so no later process could resume it
            spool = False
        self._route = Route(transport, _spool(spool, address, spool_bytes), notices, queue_bytes, block)
        self._pid, self._mark = 0, ForkMark()
        self._deliveries: dict[int, Delivery] = {}
        copies.known[self._identity] = self
        lifecycle.prepare(_after_fork)
        lifecycle.watch_sigterm()
        if self._here().outbox.spooled():
            self._delivery.start()

    def _here(self) -> Delivery:
        """A forked child starts afresh: its parent will send the records, and may have held the locks.

        Every call checks, because a server that forks from C runs no at-fork hook.
        """
        if not self._mark.byte[0] and self._pid != (pid := os.getpid()):
            # Threads that get here together must agree, and a lock might be held from before the fork.
            self._delivery = self._deliveries.setdefault(pid, Delivery(self._route))
            self._deliveries.pop(self._pid if self._pid != pid else 0, None)
            self._origin, self._serial = os.urandom(5).hex(), itertools.count()
            weakref.finalize(self, self._delivery.retire).atexit = False
            self._pid = pid
            self._mark.set()
        return self._delivery

    def __reduce__(self) -> tuple[Any, ...]:
        return copies.reduce(self)

    def __copy__(self) -> Collector:
        """Copies in one process are the collector itself, so that one `flush` covers them all."""
        self._shared = True
        self._here().reopen()
        return self

    def __deepcopy__(self, _: object) -> Collector:
        return self.__copy__()

    def new_id(self) -> str:
        """An id that is unique across processes, and sorts by time."""
        self._here()
        return self._new_id()

    def _new_id(self) -> str:
        return f"{time_ns()}-{self._origin}-{next(self._serial)}"

    def prediction(
        self,
        features: Any = None,
        prediction: Any = None,
        *,
        score: Any = None,
        scores: Any = None,
        id: Any = None,
        unit: Any = None,
        timestamp: Any = None,
        version: Any = None,
        shadow: Any = None,
        latency: Any = None,
        error: Any = None,
        outcome: Any = None,
        outcome_id: Any = None,
        censored: Any = None,
        sample_weight: Any = None,
        **others: Any,
    ) -> Any:
        """Log one prediction and return its id. Other keywords: `score_<class>`, `quantile_0_9`, inputs."""
        if not self._mark.byte[0]:
            self._here()
        if id is None:
            id = self._new_id()
        try:
            record = Prediction(
                id,
                time() if timestamp is None else instant(timestamp),
                features,
                prediction,
                score,
                scores,
                self.version if version is None else version,
                unit,
                latency,
                error,
                shadow,
                outcome,
                outcome_id,
                censored,
                sample_weight,
            )
            usual = self._verbatim and type(features) is dict and scores is None and error is None
            if usual and not others:
                self._log("predictions", record)
            elif shaped := self._shaper.shape(record, others):
                self._log("predictions", shaped)
        except Exception as failure:
            self.count_unreadable(1, failure)
        return id

    def predictions(self, features: Any = None, prediction: Any = None, **fields: Any) -> list[Any]:
        """Log a batch and return its ids. Each argument has a row for each prediction, or one value for all.

        The keywords are those of `prediction`.
        """
        self._here()
        fields = {"features": features, "prediction": prediction, **fields}
        ids: list[Any] = []
        count = 0
        try:
            count = max(map(tables.length, filter(tables.is_column, fields.values())), default=0)
            tables.common_length(fields)
            for name, default in (("timestamp", time()), ("version", self.version)):
                if fields.get(name) is None:
                    fields[name] = default
            if fields.get("id") is not None and not tables.is_column(fields["id"]) and count > 1:
                raise Unreadable("a batch needs an id for each row, or none")
            for part in tables.slices(count, features):
                some = [self._new_id() if id is None else id for id in tables.cells(fields.get("id"), part)]
                self._log_many("predictions", self._shaper.shape_many({**fields, "id": some}, part))
                ids += some
        except Exception as failure:
            self.count_unreadable(max(count - len(ids), 1), failure)
        return ids

    def outcome(self, id: Any, outcome: Any, timestamp: Any = None) -> None:
        """Log the truth about a prediction. A later one corrects an earlier one."""
        self._note("outcomes", {"id": id, "outcome": outcome}, timestamp)

    def outcomes(self, ids: Any, outcomes: Any, timestamp: Any = None) -> None:
        """Log a batch of outcomes. Like `predictions`, it takes columns, or one value for all."""
        columns = {"id": ids, "outcome": outcomes, "timestamp": time() if timestamp is None else timestamp}
        left = 1
        self._here()
        try:
            left = tables.length(ids)
            for part in tables.slices(tables.common_length(columns), columns):
                rows = [
                    row
                    for row in tables.rows(columns, part, None, read=tables.cells)
                    if self._shaper.keeps(row["id"])
                ]
                self._log_many("outcomes", [self._shaper.shape_note(row) for row in rows])
                left -= part.stop - part.start
        except Exception as failure:
            self.count_unreadable(left, failure)

    def measurement(self, id: Any, name: str, value: Any, timestamp: Any = None) -> None:
        """Log a number about a prediction, such as its user's rating, for a metric or a trial."""
        self._note("measurements", {"id": id, "name": name, "value": value}, timestamp)

    def flush(self, timeout: float = 2.0) -> bool:
        """True if all that was logged so far is stored, and nothing was dropped since the last flush."""
        return self._here().flush(timeout)

    def settle(self, timeout: float = lifecycle.EXIT_SECONDS) -> None:
        """Send what can be sent in this time and spool the rest, so that the process may end."""
        self._here().settle(monotonic() + timeout)

    def close(self, timeout: float = lifecycle.EXIT_SECONDS) -> None:
        """Settle, and stop the threads. Any later record goes straight to the spool."""
        self._here().close(monotonic() + timeout)
        if self._shared:  # a copy of the model may still be at work
            self._delivery.reopen()

    def count_unreadable(self, count: int, failure: Exception) -> None:
        """For code that builds records on the request path, and must not raise when it cannot."""
        self._here().drop("unreadable", count, describe(failure))

    @property
    def dropped(self) -> dict[str, int]:
        """How many records this process has lost, by reason."""
        return self._here().outbox.dropped.copy()

    def __enter__(self) -> Collector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _note(self, kind: Kind, record: dict[str, Any], timestamp: Any) -> None:
        self._here()
        try:
            if self._shaper.keeps(record["id"]):
                record["timestamp"] = time() if timestamp is None else timestamp
                self._log(kind, self._shaper.shape_note(record))
        except Exception as failure:
            self.count_unreadable(1, failure)

    def _log(self, kind: Kind, record: Prediction | dict[str, Any]) -> None:
        """Encoding at once is also what copies the caller's values."""
        try:
            encoded = encode(record)
        except Exception:
            encoded = b""
        if not 0 < len(encoded) <= RECORD_BYTES:
            encoded = encode(salvage(record))
            if len(encoded) > RECORD_BYTES:
                self._delivery.drop("too_large", 1, f"a record may take up to {RECORD_BYTES:,} bytes")
                return
        delivery = self._delivery
        outbox, size = delivery.outbox, len(encoded) + RECORD_OVERHEAD
        if (
            outbox.size + size <= delivery.calm_size
        ):  # here, since one more call would add a tenth to the cost
            outbox.size += size
            outbox.queues[kind].append(encoded)
        else:
            delivery.put(kind, [encoded])

    def _log_many(self, kind: Kind, records: Sequence[Any]) -> None:
        try:
            encoded = list(map(encode, records))
        except Exception:
            encoded = []
        if encoded and sum(map(len, encoded)) <= RECORD_BYTES:
            self._delivery.put(kind, encoded)
        else:
            for record in records:
                self._log(kind, record)


def _spool(parent: str | os.PathLike[str] | bool, address: str, limit: int) -> Spool | None:
    if parent is False or os.name != "posix":
        return None
    from robust_collectors.spool import Spool

    return Spool(os.environ.get("ROBUST_AGENT_SPOOL") if parent is True else parent, address, limit)


def _after_fork() -> None:
    """A grandchild may be given the id of a process that has ended."""
    for collector in copies.known.values():
        collector._pid, collector._deliveries, collector._mark.byte[0] = 0, {}, 0


def _listed(names: Iterable[Any]) -> list[Any]:
    return [names] if isinstance(names, (str, bytes)) else list(names)
