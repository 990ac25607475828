"""All that differs between SQLite and PostgreSQL: connecting, locking and moving rows in bulk."""

import sqlalchemy as sa

from robust_agent.config.addresses import POSTGRESQL, postgresql_address
from robust_agent.core.errors import ConfigError
from robust_agent.store.backends.base import Backend
from robust_agent.store.backends.postgresql import PostgreSQL
from robust_agent.store.backends.sqlite import SQLite


def backend_for(address: str) -> Backend:
    if address.startswith("sqlite:///"):
        return SQLite(sa.make_url(address))
    if POSTGRESQL.match(address):
        return PostgreSQL(postgresql_address(address))
    # The address is not repeated: it may hold a password.
    raise ConfigError("database: write it as sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME")
