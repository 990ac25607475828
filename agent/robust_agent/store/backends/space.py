"""The database's space on disk. Only SQLite's needs looking after: PostgreSQL has its autovacuum."""

import shutil
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from robust_agent.core.errors import StoreError
from robust_agent.store.backends.sqlite import SQLite
from robust_agent.store.database import Session

_FEW_PAGES = 128
_PAGES_A_TRANSACTION = 1_024


def is_file(session: Session) -> bool:
    return isinstance(session.backend, SQLite)


def used_bytes(session: Session) -> int:
    if is_file(session):
        return _pragma(session, "page_count") * _pragma(session, "page_size")
    size: int = session.execute(sa.select(sa.func.pg_database_size(sa.func.current_database()))).scalar_one()
    return size


def free_bytes(session: Session) -> int | None:
    """None for PostgreSQL, which does not say."""
    return shutil.disk_usage(session.backend.engine.url.database or "").free if is_file(session) else None


def give_back(session: Session, check_stop: Callable[[], None]) -> None:
    """Shrink the file if many of its pages are free."""
    if not is_file(session) or (free := _pragma(session, "freelist_count")) <= _FEW_PAGES:
        return
    for start in range(0, free, _PAGES_A_TRANSACTION):
        check_stop()
        with session.transaction():
            # sqlite3 steps a statement without columns only once, and each step frees one page.
            for _ in range(min(_PAGES_A_TRANSACTION, free - start)):
                session.connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
    _pragma(session, "wal_checkpoint(PASSIVE)")


def scrub(session: Session) -> None:
    """Leave no deleted byte in the file or its log.

    `secure_delete` would not do: it misses the copies that a row left behind when its page was split.
    """
    with session.backend.writer_gate:
        session.connection.exec_driver_sql("VACUUM")
        if _pragma(session, "wal_checkpoint(TRUNCATE)"):
            raise StoreError("another program keeps reading the database, so its log could not be emptied")


def copy_to(session: Session, path: Path) -> None:
    """A snapshot, into an empty file. Writers do not wait for it."""
    session.connection.exec_driver_sql("VACUUM INTO ?", (str(path),))


def _pragma(session: Session, text: str) -> int:
    return int(session.connection.exec_driver_sql(f"PRAGMA {text}").scalar_one())
