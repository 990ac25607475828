"""The hash-chained ledger."""

from collections.abc import Collection

from robust_agent.store.database import Session


def record(session: Session, model: str, kind: str, subject: str, contents: object, clock: int) -> None:
    """Inside the caller's transaction. Appends only if `contents` differ from the subject's last entry."""


def erase(session: Session, model: str, identifiers: Collection[str]) -> int:
    """Erase the contents that mention any of these ids or units. The chain still verifies."""
    return 0
