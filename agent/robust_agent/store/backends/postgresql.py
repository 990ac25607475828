"""A server, which several agents may share."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import polars as pl
import sqlalchemy as sa

from robust_agent.config.addresses import Address
from robust_agent.core.errors import StoreError
from robust_agent.store.backends.base import ENGINE_OPTIONS, Backend, Where, into, lock_digest
from robust_agent.store.backends.libpq import engine_for
from robust_agent.store.backends.placement import OWN, Survey

_TYPES = {str: "text", int: "bigint", float: "float8", bool: "boolean"}
_ROWS_TRIED_FIRST = 256
# At any stricter level, a transaction would not see what was committed while it waited at a fence.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SETTINGS = {
    # An agent that vanishes keeps its locks until the server finds that it is gone.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "60000",
    # Limits that suit an application would end the same long job, or wait for a lock, at every try.
    "statement_timeout": "0",
    "lock_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "default_transaction_isolation": "read committed",
    "extra_float_digits": "1",
    "synchronous_commit": "on",
}
# Those that this server knows, and that the URL's `options` leave open.
_OPEN_SETTINGS = """
    SELECT pg_backend_pid(), array(
        SELECT name FROM pg_settings WHERE name = ANY(%s) AND source <> 'client'
        AND (name <> 'synchronous_commit' OR setting = 'off'))
"""
_TO_UTF8 = "make one with `createdb --encoding=UTF8 --locale=C --template=template0 NAME`"


class PostgreSQL(Backend):
    begin = _BEGIN

    def __init__(self, address: Address) -> None:
        self._address, self.name = address, address.name
        writable = {"target_session_attrs": os.environ.get("PGTARGETSESSIONATTRS", "read-write")}
        address = Address(writable | address.settings | {"client_encoding": "utf8"})
        self.engine = engine_for(address, pool_pre_ping=True, **ENGINE_OPTIONS)
        sa.event.listen(self.engine, "connect", self._configure)
        sa.event.listen(self.engine, "handle_error", self._on_error)
        self.writer_gate = nullcontext()
        self._schema: str | None = None
        self._behind_pooler = False

    def _configure(self, connection: Any, _: object) -> None:
        """By SET, because PgBouncer refuses settings that come with the connection."""
        # The planner misjudges a table that is growing fast, and would read all of it for a few keys.
        connection.execute("SET enable_bitmapscan = off; SET jit = off")
        process, names = connection.execute(_OPEN_SETTINGS, [list(_SETTINGS)]).fetchone()
        # A pooler makes up its own process ids, and may lend our session to the user's application.
        self._behind_pooler = process != connection.info.backend_pid
        scope = "LOCAL" if self._behind_pooler else "SESSION"
        settings = "; ".join(f"SET {scope} {name} = '{_SETTINGS[name]}'" for name in names)
        if self._behind_pooler:
            self.begin = f"{_BEGIN}; {settings}"
        else:
            connection.execute(settings)

    def connect(self) -> sa.Connection:
        connection = self.engine.connect()
        try:
            self._enter_schema(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _enter_schema(self, connection: sa.Connection) -> None:
        """Our statements name the schema, so none can reach a table of the user's."""
        connection.execution_options(schema_translate_map={None: self._schema})
        if self._schema and not self._behind_pooler and connection.info.get("schema") != self._schema:
            connection.exec_driver_sql(f"SET search_path = {self._quoted_schema}")  # For SQL given as text.
            connection.info["schema"] = self._schema

    @property
    def _quoted_schema(self) -> str:
        return self.engine.dialect.identifier_preparer.quote_identifier(self._schema or OWN)

    def find_tables(self, connection: sa.Connection) -> bool:
        if connection.info.pop("schema", None):
            connection.exec_driver_sql("RESET search_path")
        survey = Survey.of(connection)
        # Once found they stay ours, though another set may since have come earlier on the path.
        schema = self._schema if self._schema in survey.homes else survey.schema()
        if schema not in survey.homes:
            # SQL_ASCII converts nothing, so it gives back the UTF-8 that it was given.
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise StoreError(
                    f"the database {self.name} has the encoding {encoding}, which cannot hold all text; "
                    f"{_TO_UTF8}"
                )
        self._schema = schema
        self._enter_schema(connection)
        return schema in survey.homes

    def migrating(self, connection: sa.Connection) -> Sequence[str]:
        # IF NOT EXISTS would need the right to create a schema even where it exists.
        exists = sa.inspect(connection).has_schema(self._schema or OWN)
        create = [] if exists else [f"CREATE SCHEMA {self._quoted_schema}"]
        return [*create, f"SET LOCAL search_path = {self._quoted_schema}"]

    def _explain(self, error: BaseException) -> str:
        if getattr(error, "sqlstate", None) == "22P05":
            raise StoreError(
                f"the database {self.name} is not in UTF-8, and cannot hold a character that it was sent; "
                f"{_TO_UTF8}, and move the data there with pg_dump and pg_restore"
            ) from None
        return self._address.hide(str(error))

    def _is_read_only(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) == "25006"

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
        target = into(f"{self._quoted_schema}.{table.name}", columns, constants)
        plain = f"INSERT {target} SELECT {'%s, ' * len(constants)}{', '.join(arrays)}"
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
