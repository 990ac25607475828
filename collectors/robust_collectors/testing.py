"""For an application's own tests."""

from typing import Any

import msgspec

from robust_collectors.collector import Collector
from robust_collectors.wire import KINDS, Kind


class Capture(Collector):
    """A collector that keeps in memory exactly what it would have sent.

    >>> with Capture() as log:
    ...     _ = log.prediction({"age": 41}, "leave", id=7)
    ...     log.records()[0]["features"]
    {'age': 41}
    """

    def __init__(self, model: str = "model", **settings: Any) -> None:
        super().__init__(model, **{**settings, "transport": _Memory(), "spool": False, "block": True})

    def records(self, kind: Kind = "predictions") -> list[dict[str, Any]]:
        """Everything of this kind that was logged so far, in order."""
        self.settle(60)
        memory: _Memory = self._settings["transport"]
        return memory.records[kind].copy()


class _Memory:
    def __init__(self) -> None:
        self.records: dict[Kind, list[dict[str, Any]]] = {kind: [] for kind in KINDS}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Memory, ()

    def send(self, kind: Kind, body: bytes) -> None:
        self.records[kind] += msgspec.msgpack.decode(body)["records"]
