"""Warnings, once an hour for each subject. A log handler can block, so the request path only notes them."""

import time
from collections import deque

_QUIET_SECONDS = 3600


class Unreadable(ValueError):
    """The collector's own complaint, which quotes no value."""


class Notices:
    def __init__(self, model: str) -> None:
        import logging

        self._logger = logging.getLogger("robust_collectors")
        self._model = model
        self._quiet_until: dict[str, float] = {}
        self._unsaid: deque[str] = deque(maxlen=100)

    def add(self, subject: str, message: str) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(subject, now):
            self._quiet_until[subject] = now + _QUIET_SECONDS
            self._unsaid.append(message)

    def emit(self) -> None:
        while self._unsaid:
            try:
                self._logger.warning("robust-agent collector for %s: %s", self._model, self._unsaid.popleft())
            except Exception:  # the host's handlers are broken, and there is nowhere else to say so
                return


def describe(error: Exception) -> str:
    """Where it was raised, in place of a message that may quote a private input."""
    if isinstance(error, Unreadable):
        return str(error)[:300]
    place, trace = "", error.__traceback__
    while trace:
        place, trace = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}", trace.tb_next
    return type(error).__name__ + place
