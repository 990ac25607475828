"""The ways in which a process ends, and what each leaves time for."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FrameType
from typing import Any, NoReturn, Protocol

EXIT_SECONDS = 2.0
"""The longest that all collectors together hold up the end of a process."""


class Closing(Protocol):
    pid: int
    blocks: bool

    def settle(self, deadline: float) -> None: ...
    def close(self, deadline: float) -> None: ...
    def hurry(self) -> None: ...


_watched: set[Closing] = set()
_forking = threading.local()
_exiting = 0  # the id of the process that is


@cache
def prepare(after_fork: Callable[[], None]) -> None:
    """Left to the first collector, so that importing the package changes nothing in the host."""
    atexit.register(_close_all)
    os._exit = partial(_close_and_exit, os._exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold_sigterm, after_in_parent=_release_sigterm, after_in_child=_in_child)
        os.register_at_fork(after_in_child=after_fork)


def _running() -> list[Closing]:
    """After a fork from C, which runs no hook, the parent's are still there."""
    return [delivery for delivery in _watched.copy() if delivery.pid == os.getpid()]


def _hold_sigterm() -> None:
    """Python forgets a handled signal that reaches a child as it starts, and `Pool.terminate` then hangs."""
    if signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
        _forking.held = True


def _release_sigterm() -> None:
    if vars(_forking).pop("held", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _in_child() -> None:
    """Until it logs, a child has nothing to save, and SIGTERM should do what it did before."""
    _watched.clear()
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _OnSigterm):
        signal.signal(signal.SIGTERM, handler.previous or signal.SIG_DFL)
    _release_sigterm()


def watch(delivery: Closing) -> None:
    _watched.add(delivery)
    watch_sigterm()  # again, since a server's workers reset their signals


def forget(delivery: Closing) -> None:
    _watched.discard(delivery)


def is_exiting() -> bool:
    return _exiting == os.getpid()


def is_uwsgi_master() -> bool:
    """It forks without taking the GIL, so a thread of ours could leave a worker stuck for good."""
    uwsgi = _uwsgi()
    return bool(uwsgi and uwsgi.masterpid() in (0, os.getpid()) and not uwsgi.worker_id())


def threads_are_starved() -> bool:
    """Unless threads are enabled, uWSGI keeps the GIL between requests."""
    uwsgi = _uwsgi()
    return bool(uwsgi) and not getattr(uwsgi, "has_threads", False)


def _uwsgi() -> Any:
    module = sys.modules.get("uwsgi")
    return module if hasattr(module, "worker_id") else None


def may_end_unawares() -> bool:
    """A pool ends its workers with SIGTERM, and only a worker's main thread could have set the handler."""
    process = sys.modules.get("multiprocessing.process")
    is_worker = bool(process and process.current_process().daemon)
    return is_worker and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def uvicorn_is_stopping() -> bool | None:
    """None unless uvicorn has SIGTERM. A worker that logs only from other threads cannot set a handler."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", None)


def _close_all() -> None:
    global _exiting
    _exiting = os.getpid()
    deadline = time.monotonic() + EXIT_SECONDS
    for delivery in _running():
        delivery.close(deadline)


def _close_and_exit(exit: Callable[[int], NoReturn], status: int) -> NoReturn:
    """The workers of multiprocessing, Celery, RQ and socketserver end by `os._exit`, which skips atexit.

    So do watchdogs, in a process that is stuck. Hence the thread, which can be left behind.
    """
    try:
        if running := _running():
            closing = threading.Thread(target=_close_all, daemon=True)
            closing.start()
            closing.join(None if any(delivery.blocks for delivery in running) else EXIT_SECONDS + 1)
    finally:
        exit(status)


class _OnSigterm:
    """SIGTERM's default action skips atexit, and uvicorn ends its graceful shutdown with just that."""

    def __init__(self, previous: Callable[[int, FrameType | None], object] | None) -> None:
        self.previous = previous

    def __getattr__(self, name: str) -> object:
        """Some libraries find the server that they run in through its handler's `__self__`."""
        return getattr(self.previous, name)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.previous or signal.getsignal(number) is not self:  # the host decides when to stop
            for delivery in _running():
                delivery.hurry()
            if self.previous:
                self.previous(number, frame)
            return
        signal.signal(number, signal.SIG_DFL)
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            for delivery in _running():
                with suppress(Exception):  # in gevent's hub it cannot wait, and only spools
                    delivery.settle(deadline)
        finally:
            signal.raise_signal(number)


def _is_a_worker() -> bool:
    process = sys.modules.get("multiprocessing.process")
    if not process or os.name != "posix":
        return False
    return bool(process.parent_process()) or hasattr(process.current_process(), "_inheriting")


def _do_nothing(*_: object) -> None:
    pass


def _nudge(main: int) -> None:
    """Python misses a signal that comes just as a worker begins to wait, and `Pool.terminate` then hangs.

    Any other signal ends the wait for long enough to run the handler.
    """
    pid = os.getpid()
    while pid == os.getpid():
        time.sleep(0.5)
        frame = sys._current_frames().get(main)
        waiting = frame and frame.f_globals.get("__name__", "").startswith("multiprocessing.")
        del frame  # or else the worker's variables would be kept alive
        if waiting:
            signal.pthread_kill(main, signal.SIGURG)


def watch_sigterm() -> None:
    previous = signal.getsignal(signal.SIGTERM)
    with suppress(ValueError, RuntimeError):  # only the main thread may set a handler
        if previous == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _OnSigterm(None))
            if _is_a_worker() and signal.getsignal(signal.SIGURG) in (signal.SIG_DFL, _do_nothing):
                signal.signal(signal.SIGURG, _do_nothing)
                threading.Thread(
                    target=_nudge, args=[threading.get_ident()], name="robust-nudger", daemon=True
                ).start()
        elif callable(previous) and not isinstance(previous, _OnSigterm):
            signal.signal(signal.SIGTERM, _OnSigterm(previous))
