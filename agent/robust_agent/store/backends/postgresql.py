"""A server, which several agents may share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import polars as pl
import sqlalchemy as sa

from robust_agent.store.backends.base import ENGINE_OPTIONS, Backend, Where, into, lock_digest

_TYPES = {str: "text", int: "bigint", float: "float8", bool: "boolean"}
_ROWS_TRIED_FIRST = 256


class PostgreSQL(Backend):
    begin = "BEGIN"

    def __init__(self, url: sa.URL) -> None:
        # Without these, a server that vanishes would hang a job for as long as TCP cares to retry.
        patience = {"connect_timeout": "10", "tcp_user_timeout": "60000", "keepalives_idle": "30"}
        url = url.set(drivername="postgresql+psycopg", query={**patience, **url.query})
        self.engine = sa.create_engine(
            url, pool_pre_ping=True, connect_args={"prepare_threshold": None}, **ENGINE_OPTIONS
        )
        sa.event.listen(self.engine, "connect", self._configure)
        self.writer_gate = nullcontext()

    @staticmethod
    def _configure(connection: Any, _: object) -> None:
        # The planner misjudges a table that is growing fast, and would read all of it for a few keys.
        connection.execute("SET enable_bitmapscan = off; SET jit = off")

    def connect(self) -> sa.Connection:
        return self.engine.connect()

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
        self,
        connection: sa.Connection,
        table: sa.Table,
        columns: Sequence[pl.Series],
        constants: Mapping[str, object],
    ) -> int:
        arrays = (f"unnest(%s::{_TYPES[table.c[column.name].type.python_type]}[])" for column in columns)
        plain = (
            f"INSERT {into(table, columns, constants)} SELECT {'%s, ' * len(constants)}{', '.join(arrays)}"
        )
        careful = f"{plain} ON CONFLICT DO NOTHING"

        def run(statement: str, rows: slice) -> int:
            values = *constants.values(), *_arrays([column[rows] for column in columns])
            return connection.exec_driver_sql(statement, values).rowcount

        if len(columns[0]) < 4 * _ROWS_TRIED_FIRST:
            return run(careful, slice(None))
        # ON CONFLICT doubles the cost. Repeats come in runs, so if the first rows are new, try without.
        inserted, rest = run(careful, slice(_ROWS_TRIED_FIRST)), slice(_ROWS_TRIED_FIRST, None)
        if inserted == _ROWS_TRIED_FIRST:
            connection.exec_driver_sql("SAVEPOINT all_new")
            try:
                return inserted + run(plain, rest)
            except sa.exc.IntegrityError:
                connection.exec_driver_sql("ROLLBACK TO all_new")
        return inserted + run(careful, rest)

    def _probing(self, key: sa.Column[Any], keys: pl.Series, where: Where) -> sa.FromClause:
        wanted = sa.func.unnest(self._text_array(keys)).table_valued("value").render_derived()
        # OFFSET 0 keeps the planner from choosing another join.
        found = sa.select(key.table).where(key == wanted.c.value, *where).offset(0).lateral()
        return sa.select(found).select_from(wanted.join(found, sa.true())).subquery()

    def among(self, key: sa.Column[Any], keys: pl.Series) -> sa.ColumnElement[bool]:
        return key == sa.any_(
            sa.func.array(sa.select(sa.func.unnest(self._text_array(keys))).scalar_subquery())
        )

    def json_list(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.cast(sa.func.json_agg(column), sa.Text)

    @staticmethod
    def _text_array(keys: pl.Series) -> sa.ColumnElement[Any]:
        return sa.cast(sa.literal(_arrays([keys])[0], sa.Text), sa.ARRAY(sa.Text))


def _lock_number(name: str) -> sa.ColumnElement[int]:
    return sa.literal(int.from_bytes(lock_digest(name), signed=True), sa.BigInteger)


def _arrays(columns: Sequence[pl.Series]) -> tuple[str, ...]:
    """PostgreSQL's text for each column as an array. The driver would build it a value at a time."""
    cells = pl.format('"{}"', pl.all().cast(pl.String).str.replace_all(r'["\\]', r"\$0")).name.keep()
    joined = pl.DataFrame(columns).select(cells.fill_null("NULL").str.join(","))
    return tuple(f"{{{text}}}" for text in joined.row(0))
