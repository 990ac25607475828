"""Connecting to a PostgreSQL server, be it ours or the one that outcomes are pulled from."""

import os
from typing import Any

import sqlalchemy as sa

from robust_agent.config.addresses import Address

# Without these, a server that vanishes would hang a job for as long as TCP cares to retry.
_PATIENCE = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "tcp_user_timeout": "60000",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


def engine_for(address: Address, **options: Any) -> sa.Engine:
    # A pooler may not keep prepared statements.
    settings = {**_PATIENCE, "client_encoding": "utf8", **address.settings, "prepare_threshold": None}
    return sa.create_engine("postgresql+psycopg://", connect_args=settings, **options)
