"""The ways in which a process ends, and what each leaves time for."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Protocol

EXIT_SECONDS = 2.0
"""The longest that all collectors together hold up the end of a process."""


class Closing(Protocol):
    def settle(self, deadline: float) -> None: ...
    def close(self, deadline: float) -> None: ...
    def hurry(self) -> None: ...


_running: set[Closing] = set()
_finalising: set[int] = set()  # process ids
_forking = threading.local()
_exiting = False


@cache
def prepare(after_fork: Callable[[], None]) -> None:
    """Left to the first collector, so that importing the package changes nothing in the host."""
    atexit.register(_close_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold_sigterm, after_in_parent=_release_sigterm, after_in_child=_in_child)
        os.register_at_fork(after_in_child=after_fork)


def _hold_sigterm() -> None:
    """Python forgets a handled signal that reaches a child as it starts, and `Pool.terminate` then hangs."""
    if signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
        _forking.held = True


def _release_sigterm() -> None:
    if vars(_forking).pop("held", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _in_child() -> None:
    """Until it logs, a child has nothing to save, and SIGTERM should do what it did before."""
    _running.clear()
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _OnSigterm):
        signal.signal(signal.SIGTERM, handler.previous or signal.SIG_DFL)
    _release_sigterm()


def watch(delivery: Closing) -> None:
    if _exiting:
        raise RuntimeError("the process is exiting")
    _running.add(delivery)
    watch_sigterm()  # again, since a server's workers reset their signals
    # A child of multiprocessing skips atexit, and runs these finalisers instead.
    multiprocessing = sys.modules.get("multiprocessing.util")
    if multiprocessing and os.getpid() not in _finalising:
        _finalising.add(os.getpid())
        multiprocessing.Finalize(None, _close_all, exitpriority=-100)


def forget(delivery: Closing) -> None:
    _running.discard(delivery)


def uvicorn_is_stopping() -> bool | None:
    """None unless uvicorn has SIGTERM. A worker that logs only from other threads cannot set a handler."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", None)


def _close_all() -> None:
    global _exiting
    _exiting = True
    deadline = time.monotonic() + EXIT_SECONDS
    for delivery in _running.copy():
        delivery.close(deadline)


class _OnSigterm:
    """SIGTERM's default action skips atexit, and uvicorn ends its graceful shutdown with just that."""

    def __init__(self, previous: Callable[[int, FrameType | None], object] | None) -> None:
        self.previous = previous

    def __getattr__(self, name: str) -> object:
        """Some libraries find the server that they run in through its handler's `__self__`."""
        return getattr(self.previous, name)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.previous or signal.getsignal(number) is not self:  # the host decides when to stop
            for delivery in _running.copy():
                delivery.hurry()
            if self.previous:
                self.previous(number, frame)
            return
        signal.signal(number, signal.SIG_DFL)
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            for delivery in _running.copy():
                delivery.settle(deadline)
        finally:
            signal.raise_signal(number)


def watch_sigterm() -> None:
    previous = signal.getsignal(signal.SIGTERM)
    with suppress(ValueError):  # only the main thread may set a handler
        if previous == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _OnSigterm(None))
        elif callable(previous) and not isinstance(previous, _OnSigterm):
            signal.signal(signal.SIGTERM, _OnSigterm(previous))
