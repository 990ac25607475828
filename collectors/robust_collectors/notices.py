"""Warnings, once for each subject. A log handler can block, so the request path only notes them."""


class Notices:
    def __init__(self, model: str) -> None:
        import logging

        self._logger = logging.getLogger("robust_collectors")
        self._model = model
        self._noted: dict[str, str] = {}
        self._unsaid: list[str] = []

    def add(self, subject: str, message: str) -> None:
        if subject not in self._noted and self._noted.setdefault(subject, message) is message:
            self._unsaid.append(message)

    def emit(self) -> None:
        while self._unsaid:
            try:
                self._logger.warning("robust-agent collector for %s: %s", self._model, self._unsaid.pop(0))
            except Exception:  # the host's handlers are broken, and there is nowhere else to say so
                return


def describe(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:300]
    except Exception:  # an exception of the caller's can fail to print
        return type(error).__name__
