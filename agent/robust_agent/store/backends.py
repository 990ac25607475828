"""All that differs between SQLite and PostgreSQL: connecting, locking and moving rows in bulk."""

import hashlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.errors import ConfigError, StoreError

Where = Sequence[sa.ColumnElement[bool]]
_ENGINE_OPTIONS = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "max_overflow": 40}


class Backend(ABC):
    engine: sa.Engine
    begin: str
    writer_gate: AbstractContextManager[Any]

    @abstractmethod
    def prepare(self, connection: sa.Connection) -> None:
        """Set what must be set before the first table exists."""

    @abstractmethod
    def lock(self, connection: sa.Connection, name: str, wait: bool) -> AbstractContextManager[bool]:
        """Hold a lock across processes; false if another holds it and `wait` is false."""

    @abstractmethod
    def fence(self, connection: sa.Connection, name: str, exclusive: bool) -> None:
        """Hold a lock until the transaction ends."""

    @abstractmethod
    def insert(self, table: sa.Table) -> Any:
        """An INSERT that has `on_conflict_do_update`."""

    @abstractmethod
    def insert_new(
        self, connection: sa.Connection, table: sa.Table, rows: pl.DataFrame, constants: Mapping[str, object]
    ) -> int:
        """Insert the rows whose key is new, in order, and count them."""

    @abstractmethod
    def covering(
        self, connection: sa.Connection, key: sa.Column[Any], keys: pl.Series, where: Where
    ) -> sa.FromClause:
        """At least the rows of the column's table that have one of the sorted keys."""

    @abstractmethod
    def among(self, key: sa.Column[Any], keys: pl.Series) -> sa.ColumnElement[bool]:
        """The condition that a text column has one of the keys."""

    @abstractmethod
    def json_list(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """An aggregate: the column's values as JSON text."""


class SQLite(Backend):
    begin = "BEGIN IMMEDIATE"
    _PARAMETERS_A_STATEMENT = 8_000

    def __init__(self, url: sa.URL) -> None:
        if not url.database or url.database == ":memory:":
            raise ConfigError("database: SQLite needs a file, as in sqlite:///robust-agent.db")
        self._locks = Path(f"{url.database}-locks")
        try:
            self._locks.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Never reopen an existing file: closing it would drop this process's SQLite locks on it.
            if not Path(url.database).exists():
                os.close(os.open(url.database, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise StoreError(f"cannot create the database {url.database}: {error.strerror}") from error
        self.engine = sa.create_engine(url, connect_args={"timeout": 30}, **_ENGINE_OPTIONS)
        sa.event.listen(self.engine, "connect", self._configure)
        # SQLite's own wait polls, so a busy thread would starve the others.
        self.writer_gate = threading.Lock()

    @staticmethod
    def _configure(connection: Any, _: object) -> None:
        for pragma in ("synchronous=FULL", "cache_size=-4000", "journal_size_limit=67108864"):
            connection.execute(f"PRAGMA {pragma}")

    def prepare(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("PRAGMA page_size=8192")
        connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    @contextmanager
    def lock(self, connection: sa.Connection, name: str, wait: bool) -> Iterator[bool]:
        lock = filelock.FileLock(self._locks / _digest(name).hex(), mode=0o600)
        try:
            lock.acquire(blocking=wait, poll_interval=0.02)
        except filelock.Timeout:
            yield False
            return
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
        self, connection: sa.Connection, table: sa.Table, rows: pl.DataFrame, constants: Mapping[str, object]
    ) -> int:
        # Many rows a statement: twice as fast as executemany, which also fights for the GIL at each row.
        width = rows.width
        values: list[object] = [None] * (rows.height * width)
        for place, column in enumerate(rows):
            # sqlite3 binds an int much faster than a bool.
            values[place::width] = (column.cast(pl.Int8) if column.dtype == pl.Boolean else column).to_list()
        head = f"INSERT OR IGNORE INTO {table.name} ({_quoted([*constants, *rows.columns])}) SELECT "
        head += "?, " * len(constants) + "* FROM (VALUES "
        row = f"({','.join('?' * width)})"
        step = self._PARAMETERS_A_STATEMENT // width * width
        inserted = 0
        for start in range(0, len(values), step):
            part = values[start : start + step]
            statement = head + ",".join([row] * (len(part) // width)) + ")"
            inserted += connection.exec_driver_sql(statement, (*constants.values(), *part)).rowcount
        return inserted

    def covering(
        self, connection: sa.Connection, key: sa.Column[Any], keys: pl.Series, where: Where
    ) -> sa.FromClause:
        # Time-ordered ids lie side by side, and one pass over them is ten times cheaper than a probe each.
        nearby, too_many = key.between(keys[0], keys[-1]), 3 * len(keys)
        crowded = sa.select(key).where(where[0], nearby).offset(too_many).limit(1)
        wanted = self.among(key, keys) if connection.execute(crowded).first() else nearby
        return sa.select(key.table).where(wanted, *where).subquery()

    def among(self, key: sa.Column[Any], keys: pl.Series) -> sa.ColumnElement[bool]:
        return key.in_(sa.select(sa.func.json_each(_json(keys)).table_valued("value")))

    def json_list(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.func.json_group_array(column)


class PostgreSQL(Backend):
    begin = "BEGIN"

    def __init__(self, url: sa.URL) -> None:
        # Without these, a server that vanishes would hang a job for as long as TCP cares to retry.
        patience = {"connect_timeout": "10", "tcp_user_timeout": "60000", "keepalives_idle": "30"}
        url = url.set(drivername="postgresql+psycopg", query={**patience, **url.query})
        self.engine = sa.create_engine(
            url, pool_pre_ping=True, connect_args={"prepare_threshold": None}, **_ENGINE_OPTIONS
        )
        self.writer_gate = nullcontext()

    def prepare(self, connection: sa.Connection) -> None:
        """PostgreSQL needs nothing."""

    @contextmanager
    def lock(self, connection: sa.Connection, name: str, wait: bool) -> Iterator[bool]:
        # On the connection that writes: if it is lost, so is the lock, and so is every further write.
        number = _lock_number(name)
        acquire = sa.func.pg_advisory_lock if wait else sa.func.pg_try_advisory_lock
        held = connection.scalar(sa.select(acquire(number))) is not False
        try:
            yield held
        finally:
            if held and not connection.invalidated:
                connection.execute(sa.select(sa.func.pg_advisory_unlock(number)))

    def fence(self, connection: sa.Connection, name: str, exclusive: bool) -> None:
        acquire = sa.func.pg_advisory_xact_lock if exclusive else sa.func.pg_advisory_xact_lock_shared
        connection.execute(sa.select(acquire(_lock_number(name))))

    def insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)

    def insert_new(
        self, connection: sa.Connection, table: sa.Table, rows: pl.DataFrame, constants: Mapping[str, object]
    ) -> int:
        statement = (
            f"INSERT INTO {table.name} ({_quoted([*constants, *rows.columns])}) "
            f"SELECT {'%s, ' * len(constants)}{_quoted(rows.columns)} "
            f"FROM json_populate_recordset(NULL::{table.name}, %s::json) ON CONFLICT DO NOTHING"
        )
        return connection.exec_driver_sql(statement, (*constants.values(), rows.write_json())).rowcount

    def covering(
        self, connection: sa.Connection, key: sa.Column[Any], keys: pl.Series, where: Where
    ) -> sa.FromClause:
        wanted = self._elements(keys).table_valued("value")
        # OFFSET 0 pins one index probe a key: the planner misjudges a table that is growing fast.
        found = sa.select(key.table).where(key == wanted.c.value, *where).offset(0).lateral()
        return sa.select(found).select_from(wanted.join(found, sa.true())).subquery()

    def among(self, key: sa.Column[Any], keys: pl.Series) -> sa.ColumnElement[bool]:
        return key == sa.any_(sa.func.array(sa.select(self._elements(keys)).scalar_subquery()))

    def json_list(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.cast(sa.func.json_agg(column), sa.Text)

    @staticmethod
    def _elements(keys: pl.Series) -> sa.Function[Any]:
        return sa.func.json_array_elements_text(sa.cast(sa.literal(_json(keys), sa.Text), sa.JSON))


def backend_for(address: str) -> Backend:
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() == "sqlite":
        return SQLite(url)
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        return PostgreSQL(url)
    # The address is not repeated: it may hold a password.
    raise ConfigError("database: write it as sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME")


def _digest(name: str) -> bytes:
    return hashlib.blake2b(f"robust-agent {name}".encode(), digest_size=8).digest()


def _lock_number(name: str) -> sa.ColumnElement[int]:
    return sa.literal(int.from_bytes(_digest(name), signed=True), sa.BigInteger)


def _json(keys: pl.Series) -> str:
    return msgspec.json.encode(keys.to_list()).decode()


def _quoted(columns: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)
