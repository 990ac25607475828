import threading
from contextlib import suppress


class Wakeup:
    """Wakes a thread. Unlike an Event, it can be rung from a signal handler without a deadlock.

    It is a lock because gevent and eventlet both make those cooperative. A SimpleQueue stalls eventlet.
    """

    def __init__(self) -> None:
        self._silent = threading.Lock()

    def ring(self) -> None:
        if self._silent.locked():
            with suppress(RuntimeError):  # another thread rang first
                self._silent.release()

    def wait(self, seconds: float) -> None:
        self._silent.acquire(timeout=seconds)
