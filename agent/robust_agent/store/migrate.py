"""Bringing a database up to this release's tables."""

import threading
from pathlib import Path

import sqlalchemy as sa

from robust_agent.core.errors import StoreError
from robust_agent.store.schema import VERSION_TABLE

_VERSION = sa.Table(VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.Text))
_FOLDER = Path(__file__).parent / "migrations"
_ALEMBIC_GLOBALS = threading.Lock()


def revisions() -> list[str]:
    """Read from the file names, so that a current database never pays for importing Alembic."""
    return sorted(path.name[:4] for path in (_FOLDER / "versions").glob("[0-9]*.py"))


def is_current(connection: sa.Connection) -> bool:
    stored = connection.scalar(sa.select(_VERSION))
    known = revisions()
    if stored not in known:
        raise StoreError(
            f"the database has format {stored}, from a newer robust-agent; this one knows formats up to "
            f"{known[-1]}. Upgrade robust-agent. The database was not touched."
        )
    return bool(stored == known[-1])


def upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    with _ALEMBIC_GLOBALS:
        command.upgrade(config, "head")
