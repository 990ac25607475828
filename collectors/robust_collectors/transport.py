"""Where batches go."""

from typing import Protocol

from robust_collectors.wire import Kind


class Transport(Protocol):
    def send(self, kind: Kind, body: bytes) -> None:
        """Return once the batch is stored. After any error but `Refused` it is sent again later.

        An OSError says that the destination is away. Other errors may be due to this batch, so the rest
        go ahead of it.
        """


class Refused(Exception):
    """The batch will never be accepted. Its records are counted as dropped."""


class TooLarge(Refused):
    """The batch may be accepted in parts."""
