"""What the store needs of a database."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import polars as pl
import sqlalchemy as sa

from robust_agent.store.backends.causes import cause_of

Where = Sequence[sa.ColumnElement[bool]]
ENGINE_OPTIONS = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "max_overflow": 40}


class Backend(ABC):
    name: str
    """For messages: it holds no password."""
    engine: sa.Engine
    begin: str
    writer_gate: AbstractContextManager[Any]

    @abstractmethod
    def connect(self) -> sa.Connection:
        """One from the pool."""

    @abstractmethod
    def find_tables(self, connection: sa.Connection) -> bool:
        """Whether ours exist. Raise if they do not, and the database is no place for them."""

    @abstractmethod
    def migrating(self, connection: sa.Connection) -> Sequence[str]:
        """Set what must be set before the first table exists. Gives a migration's first statements."""

    @abstractmethod
    def _explain(self, error: BaseException) -> str:
        """The error's text, with its cure if we know one."""

    @abstractmethod
    def _is_read_only(self, error: BaseException) -> bool:
        """Whether the connection can write no more, though a new one might."""

    def _on_error(self, context: sa.engine.ExceptionContext) -> BaseException | None:
        """Reword the driver's own error, since every traceback shows it too."""
        error, wrapped = context.original_exception, context.sqlalchemy_exception
        if not isinstance(wrapped, sa.exc.DBAPIError):
            return None
        error.args = (cause_of(error),)
        error.args = wrapped.args = (self._explain(error),)
        if not self._is_read_only(error):
            return None
        context.is_disconnect = True  # Empties the pool.
        return sa.exc.OperationalError(None, None, error, connection_invalidated=True)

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
        self,
        connection: sa.Connection,
        table: sa.Table,
        columns: Sequence[pl.Series],
        constants: Mapping[str, object],
    ) -> int:
        """Insert the rows whose key is new, in order, and count them."""

    def covering(
        self, connection: sa.Connection, key: sa.Column[Any], keys: pl.Series, where: Where
    ) -> sa.FromClause:
        """At least the rows of the column's table that have one of the sorted keys."""
        # Time-ordered ids lie side by side, and one pass over them is ten times cheaper than a probe each.
        nearby, too_many = (key >= keys[0]) & (key <= keys[-1]), 3 * len(keys)
        crowded = sa.select(key).where(where[0], nearby).order_by(key).offset(too_many).limit(1)
        if connection.execute(crowded).first():
            return self._probing(key, keys, where)
        return sa.select(key.table).where(nearby, *where).subquery()

    @abstractmethod
    def _probing(self, key: sa.Column[Any], keys: pl.Series, where: Where) -> sa.FromClause:
        """The rows that have one of the keys, by a search of the index for each."""

    @abstractmethod
    def among(self, key: sa.Column[Any], keys: pl.Series) -> sa.ColumnElement[bool]:
        """The condition that a text column has one of the keys."""

    @abstractmethod
    def json_list(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """An aggregate: the column's values as JSON text."""


def lock_digest(name: str) -> bytes:
    return hashlib.blake2b(f"robust-agent {name}".encode(), digest_size=8).digest()


def into(table: str, columns: Sequence[pl.Series], constants: Mapping[str, object]) -> str:
    names = ", ".join(f'"{name}"' for name in (*constants, *(column.name for column in columns)))
    return f"INTO {table} ({names})"
