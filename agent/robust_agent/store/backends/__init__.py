"""All that differs between SQLite and PostgreSQL: connecting, locking and moving rows in bulk."""

import sqlalchemy as sa

from robust_agent.errors import ConfigError
from robust_agent.store.backends.base import Backend
from robust_agent.store.backends.postgresql import PostgreSQL
from robust_agent.store.backends.sqlite import SQLite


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
