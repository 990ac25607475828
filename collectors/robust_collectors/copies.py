"""A collector in a pickle: its settings, without its records or its secrets.

Users store pickles, so `restore` must keep its name and go on taking these arguments.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robust_collectors.collector import Collector

HASH_KEY = "ROBUST_AGENT_HASH_KEY"

_PIPES = ("multiprocessing.reduction", "loky.backend.reduction", "billiard.reduction")
"""The modules that pickle for a worker process, and never for a file."""

known: weakref.WeakValueDictionary[str, Collector] = weakref.WeakValueDictionary()
_recent: deque[Collector] = deque(maxlen=16)
"""A pool unpickles the model for every task, and should not start new threads for each."""


class Secrets:
    """Has no repr that would show them."""

    def __init__(self, token: str, hash_key: str | bytes | None) -> None:
        self.token, self.hash_key = token, hash_key


def reduce(log: Collector) -> tuple[Any, ...]:
    import pickle

    _remember(log)
    settings = {**log._settings, "model": log.model, "version": log.version}
    try:
        pickle.dumps(settings["transport"])
    except Exception:  # it holds a connection, say, and the model must still be saved
        del settings["transport"]
    return restore, (type(log), log._identity, settings, vars(log._secrets) if _is_for_a_worker() else {})


def restore(kind: type[Collector], identity: str, settings: dict[str, Any], secrets: dict[str, Any]) -> Any:
    from robust_collectors.collector import Collector

    with suppress(KeyError):
        return known[identity].__copy__()
    keyless = settings["hashed"] and not (secrets.get("hash_key") or os.environ.get(HASH_KEY))
    safer = {"leave_out": settings["leave_out"] + settings["hashed"], "hashed": []} if keyless else {}
    log = kind.__new__(kind)
    Collector.__init__(log, **(settings | secrets | safer))
    log._settings |= {name: settings[name] for name in safer}
    known[identity] = known.pop(log._identity)
    log._identity = identity
    notices = log._route.notices
    if keyless:
        notices.add(
            "key", f"a pickle holds no hash_key, so {settings['hashed']} are left out; set {HASH_KEY}"
        )
    if "transport" not in settings:
        notices.add("transport", "its transport could not be pickled, so this copy sends to the sidecar")
    _remember(log)
    return log.__copy__()


def _remember(log: Collector) -> None:
    if log not in _recent.copy():
        _recent.append(log)


def _is_for_a_worker() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").endswith(_PIPES):
        frame = frame.f_back
    return frame is not None
