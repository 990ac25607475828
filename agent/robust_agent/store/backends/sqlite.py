"""One file, with a write-ahead log where that is safe."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.core.errors import ConfigError, StoreError
from robust_agent.store.backends.base import ENGINE_OPTIONS, Backend, Where, into, lock_digest
from robust_agent.store.backends.mounts import network_file_system
from robust_agent.store.schema import VERSION_TABLE, names

log = logging.getLogger(__name__)


class SQLite(Backend):
    begin = "BEGIN IMMEDIATE"
    _PARAMETERS_A_STATEMENT = 8_000

    def __init__(self, url: sa.URL) -> None:
        if not url.database or url.database == ":memory:":
            raise ConfigError("database: SQLite needs a file, as in sqlite:///robust-agent.db")
        if sqlite3.sqlite_version_info < (3, 35):  # For RETURNING.
            raise ConfigError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and robust-agent needs 3.35 or later; "
                "use a Python with a newer one, or PostgreSQL"
            )
        self.name = f"sqlite:///{url.database}"
        self._locks = Path(f"{url.database}-locks")
        try:
            self._locks.parent.mkdir(parents=True, exist_ok=True)
            # Never reopen an existing file: closing it would drop this process's SQLite locks on it.
            if not Path(url.database).exists():
                os.close(os.open(url.database, os.O_CREAT | os.O_WRONLY, 0o600))
            self._path = Path(url.database).absolute()
            self._inode = self._path.stat().st_ino
        except OSError as error:
            raise StoreError(f"cannot create the database {url.database}: {error.strerror}") from error
        # A write-ahead log's index is shared memory: a second machine would not see it, and corrupt the file.
        self._journal = "wal"
        if kind := network_file_system(self._path):
            self._journal = "delete"
            log.warning(
                "%s is on a network file system (%s), so it gets no write-ahead log: it is slower, and only "
                "as safe as that system's locks. Prefer a local disk, or PostgreSQL",
                self._path,
                kind,
            )
        # A cached bulk insert holds a megabyte, and most differ in their number of rows.
        options = {"timeout": 30, "cached_statements": 12}
        self.engine = sa.create_engine(url, connect_args=options, **ENGINE_OPTIONS)
        sa.event.listen(self.engine, "connect", self._configure)
        sa.event.listen(self.engine, "handle_error", self._on_error)
        # SQLite's own wait polls, so a busy thread would starve the others.
        self.writer_gate = threading.Lock()

    @staticmethod
    def _configure(connection: Any, _: object) -> None:
        for pragma in ("synchronous=FULL", "cache_size=-4000", "journal_size_limit=67108864"):
            connection.execute(f"PRAGMA {pragma}")

    def connect(self) -> sa.Connection:
        # Open connections would go on storing records in a file that nobody can find.
        if not (os.access(self._path, os.F_OK) and self._path.stat().st_ino == self._inode):
            raise StoreError(
                f"the database {self._path} was removed or replaced; put it back, or start again"
            )
        return self.engine.connect()

    def find_tables(self, connection: sa.Connection) -> bool:
        present = set(connection.exec_driver_sql("SELECT lower(name) FROM sqlite_master").scalars())
        if VERSION_TABLE in present:
            self._set_journal(connection)  # The file may have been moved.
        elif taken := sorted(present.intersection(names())):
            raise StoreError(
                f"the database {self.name} has its own {', '.join(taken)}, and robust-agent needs those "
                "names. Nothing was changed. Give it a file of its own, as in sqlite:///robust-agent.db"
            )
        return VERSION_TABLE in present

    def migrating(self, connection: sa.Connection) -> Sequence[str]:
        connection.exec_driver_sql("PRAGMA page_size=8192")
        connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
        self._set_journal(connection)
        return ()

    def _set_journal(self, connection: sa.Connection) -> None:
        present = connection.exec_driver_sql("PRAGMA journal_mode").scalar()
        if present != self._journal and os.access(self._path, os.W_OK):
            # Of two that change it at once, one would fail rather than wait.
            with self.lock(connection, "journal", wait=True):
                connection.exec_driver_sql(f"PRAGMA journal_mode={self._journal}")

    def _explain(self, error: BaseException) -> str:
        if _code(error) in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return f"{error}; it must be a file that this user may write, as also its folder, -wal and -shm"
        return str(error)

    def _is_read_only(self, error: BaseException) -> bool:
        return _code(error) == sqlite3.SQLITE_READONLY

    @contextmanager
    def lock(self, connection: sa.Connection, name: str, wait: bool) -> Iterator[bool]:
        lock = filelock.FileLock(self._locks / lock_digest(name).hex(), mode=0o600)
        try:
            self._locks.mkdir(mode=0o700, exist_ok=True)
            lock.acquire(blocking=wait, poll_interval=0.02)
        except filelock.Timeout:
            yield False
            return
        except OSError as error:
            raise StoreError(f"cannot lock the database in {self._locks}: {error.strerror}") from None
        try:
            yield True
        finally:
            lock.release()

    def fence(self, connection: sa.Connection, name: str, exclusive: bool) -> None:
        """SQLite has one writer at a time."""

    def insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)

    def insert_new(
        self,
        connection: sa.Connection,
        table: sa.Table,
        columns: Sequence[pl.Series],
        constants: Mapping[str, object],
    ) -> int:
        # Many rows a statement: twice as fast as executemany, which also fights for the GIL at each row.
        width = len(columns)
        values: list[object] = [None] * (len(columns[0]) * width)
        for place, column in enumerate(columns):
            # sqlite3 binds an int much faster than a bool.
            values[place::width] = (column.cast(pl.Int8) if column.dtype == pl.Boolean else column).to_list()
        head = f"INSERT OR IGNORE {into(table.name, columns, constants)} SELECT "
        head += "?, " * len(constants) + "* FROM (VALUES "
        row = f"({','.join('?' * width)})"
        step = self._PARAMETERS_A_STATEMENT // width * width
        inserted = 0
        for start in range(0, len(values), step):
            part = values[start : start + step]
            statement = head + ",".join([row] * (len(part) // width)) + ")"
            inserted += connection.exec_driver_sql(statement, (*constants.values(), *part)).rowcount
        return inserted

    def _probing(self, key: sa.Column[Any], keys: pl.Series, where: Where) -> sa.FromClause:
        return sa.select(key.table).where(self.among(key, keys), *where).subquery()

    def among(self, key: sa.Column[Any], keys: pl.Series) -> sa.ColumnElement[bool]:
        listed = msgspec.json.encode(keys.to_list()).decode()
        return key.in_(sa.select(sa.func.json_each(listed).table_valued("value")))

    def json_list(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.func.json_group_array(column)


def _code(error: BaseException) -> int:
    """The primary result code: the low byte of the extended one."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
