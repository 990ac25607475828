"""Running the user's query on their own database."""

import os
import string
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from robust_agent.config.addresses import POSTGRESQL, postgresql_address, with_escaped_password
from robust_agent.config.schema import Pull
from robust_agent.core.errors import UserError
from robust_agent.core.times import to_datetime
from robust_agent.store.backends.causes import cause_of
from robust_agent.store.backends.libpq import engine_for

_ROWS_A_COMMIT = 50_000
# On PostgreSQL: the query can change nothing, and cannot hold the model's jobs up for ever.
_POSTGRESQL_GUARDS = (
    "SET TRANSACTION READ ONLY",
    "SET LOCAL statement_timeout = '5min'",
    "SET LOCAL idle_in_transaction_session_timeout = '5min'",  # It waits while we store its rows.
    "SET LOCAL DateStyle = ISO",  # The driver reads times in no other.
)
_OPTIONS = {"poolclass": sa.NullPool, "hide_parameters": True}


def fetch(pull: Pull, since: int) -> Iterator[list[object]]:
    query = sa.text(pull.query)
    if "since" in query.compile().params:
        query = query.bindparams(sa.bindparam("since", to_datetime(since), sa.DateTime(timezone=True)))
    engine, hide = _engine(pull.database)
    try:
        with engine.connect() as connection:
            guards = {"postgresql": _POSTGRESQL_GUARDS, "sqlite": ("PRAGMA query_only = ON",)}
            for guard in guards.get(engine.name, ()):
                connection.exec_driver_sql(guard)
            result = connection.execute(query, execution_options={"yield_per": _ROWS_A_COMMIT})
            for rows in result.mappings().partitions():
                yield [dict(row) for row in rows]
    except sa.exc.SQLAlchemyError as error:
        cause = hide(cause_of(getattr(error, "orig", None) or error))
        raise UserError(f"outcomes.pull: {cause}") from None
    finally:
        engine.dispose()


def _engine(address: str) -> tuple[sa.Engine, Callable[[str], str]]:
    """With what hides the password in the driver's words. No error of ours repeats the address."""
    template = string.Template(address)
    if unset := [
        name for name in template.get_identifiers() if f"${{{name}}}" in address and name not in os.environ
    ]:
        raise UserError(f"outcomes.pull: the environment variable {unset[0]} is not set")
    text = template.safe_substitute(os.environ).strip()
    try:
        with suppress(sa.exc.ArgumentError, ValueError):
            if POSTGRESQL.match(text):
                server = postgresql_address(text)
                return engine_for(server, **_OPTIONS), server.hide
            url = sa.make_url(with_escaped_password(text))
            if url.get_backend_name() == "sqlite" and not Path(file := url.database or "").is_file():
                # With a colon, it may be another URL behind the wrong scheme.
                raise FileNotFoundError("that path" if ":" in file[2:] else file)
            secret = url.password
            return sa.create_engine(url, **_OPTIONS), lambda it: it.replace(secret, "***") if secret else it
    except FileNotFoundError as error:
        raise UserError(f"outcomes.pull: there is no database at {error}") from None
    except ImportError as error:
        raise UserError(f"outcomes.pull: install the database's driver, {error.name}") from None
    raise UserError("outcomes.pull: database is not a URL like postgresql://USER@HOST/NAME")
