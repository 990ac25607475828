"""Connections, transactions and locks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import msgspec
import polars as pl
import sqlalchemy as sa

from robust_agent.core.errors import StoreError
from robust_agent.store import migrate
from robust_agent.store.backends import backend_for
from robust_agent.store.backends.base import Backend

_KEYS_A_QUERY = 65_536
_FEW_ROWS = 256
_POLARS_TYPES: dict[type, pl.DataType] = {str: pl.String(), int: pl.Int64(), float: pl.Float64()}


Statement = sa.Executable
DatabaseFailure = sa.exc.OperationalError
"""Inside a session. It leaves the session as a `StoreError`."""


def is_lost_connection(error: BaseException) -> bool:
    return isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated


class Session:
    """One connection. A statement commits at once unless it runs inside `transaction`."""

    def __init__(self, backend: Backend, connection: sa.Connection) -> None:
        self.backend = backend
        self.connection = connection

    def execute(self, statement: sa.Executable, rows: Sequence[Mapping[str, Any]] | None = None) -> Any:
        return self.connection.execute(statement, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep it short: on SQLite every other writer waits."""
        with self.backend.writer_gate:
            self.connection.exec_driver_sql(self.backend.begin)
            try:
                yield
                self.connection.exec_driver_sql("COMMIT")
            except BaseException:
                # A full disk or a lost server has rolled back already.
                with suppress(sa.exc.SQLAlchemyError):
                    self.connection.exec_driver_sql("ROLLBACK")
                raise

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self.backend.lock(self.connection, name, wait)

    def insert_new(self, table: sa.Table, rows: pl.DataFrame, **constants: object) -> int:
        """Inside a transaction: insert the rows whose key is new, and count them.

        Sort them by key first: it is faster, and two writers then cannot deadlock.
        """
        if rows.is_empty():
            return 0
        # Each value that is sent costs time, and most batches have one version and no shadow.
        first, *others = rows.get_columns()
        varying = [first]
        for column in (column for column in others if column.null_count() < rows.height):
            if rows.height > _FEW_ROWS and column.eq_missing(column.head(1)).all():
                constants[column.name] = column[0]
            else:
                varying.append(column)
        return self.backend.insert_new(self.connection, table, varying, constants)

    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        insert = self.backend.insert(table)
        others = {name: insert.excluded[name] for name in rows[0] if not table.c[name].primary_key}
        self.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=others), rows)

    def lookup(
        self, key: sa.Column[Any], keys: pl.Series, columns: Sequence[str], *where: sa.ColumnElement[bool]
    ) -> pl.DataFrame:
        """The rows whose `key` is among distinct `keys`. Floats keep 15 digits.

        The first condition must fix the columns that come before `key` in its index.
        """
        names = list(dict.fromkeys([*columns, key.name]))
        schema = {name: _POLARS_TYPES[key.table.c[name].type.python_type] for name in names}
        parts = [pl.DataFrame(schema=schema)]
        for some in _in_slices(keys):
            found = self.backend.covering(self.connection, key, some, where)
            # One row of JSON lists: fetching row by row is slower, and fights for the GIL at each.
            lists = self.execute(sa.select(*(self.backend.json_list(found.c[name]) for name in names))).one()
            values = [msgspec.json.decode(text or "[]") for text in lists]
            if values[0]:
                rows = pl.DataFrame(dict(zip(names, values, strict=True)), schema, strict=False)
                parts.append(rows.filter(pl.col(key.name).is_in(some.implode())))
        return pl.concat(parts).select(columns)

    def delete_keys(self, key: sa.Column[Any], keys: pl.Series, *where: sa.ColumnElement[bool]) -> int:
        deletions = (
            sa.delete(key.table).where(self.backend.among(key, some), *where) for some in _in_slices(keys)
        )
        return sum(self.execute(deletion).rowcount for deletion in deletions)


def _in_slices(keys: pl.Series) -> Iterator[pl.Series]:
    ordered = keys.sort()
    for start in range(0, len(ordered), _KEYS_A_QUERY):
        yield ordered.slice(start, _KEYS_A_QUERY)


class Database:
    """Connects, and migrates, at first use: a sidecar can start while its database is away."""

    def __init__(self, address: str) -> None:
        self._backend = backend_for(address)
        self._migrated = False
        self.name = self._backend.name

    @contextmanager
    def session(self, *, check_format: bool = False) -> Iterator[Session]:
        """`check_format`: a newer release may have migrated the database since it was first used."""
        try:
            with self._backend.connect() as connection:
                session = Session(self._backend, connection)
                if check_format or not self._migrated:
                    self._migrate(session)
                yield session
        except (sa.exc.IntegrityError, sa.exc.DataError):
            raise
        except sa.exc.DBAPIError as error:
            raise StoreError(f"the database {self.name} failed: {error.orig}") from None
        except sa.exc.PendingRollbackError:
            # A job went on after its connection was lost. A new one would not hold its locks.
            raise StoreError(f"the database {self.name} failed: the connection was lost") from None
        except sa.exc.TimeoutError:
            raise StoreError(f"the database {self.name} has no free connection") from None

    def _migrate(self, session: Session) -> None:
        self._migrated = False
        if not self._is_current(session):
            with session.lock("migrate"):
                # Another agent may have made the tables meanwhile, and chosen where.
                if not self._is_current(session):
                    first = self._backend.migrating(session.connection)
                    with session.transaction():
                        for statement in first:
                            session.connection.exec_driver_sql(statement)
                        migrate.upgrade(session.connection)
        self._migrated = True

    def _is_current(self, session: Session) -> bool:
        return self._backend.find_tables(session.connection) and migrate.is_current(session.connection)

    def close(self) -> None:
        self._backend.engine.dispose()
