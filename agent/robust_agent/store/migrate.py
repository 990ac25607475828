"""Bringing a database up to this release's tables."""

import threading
from pathlib import Path

import sqlalchemy as sa

from robust_agent.errors import StoreError

# Not Alembic's default name, which the user's own application may be using in the same database.
VERSION_TABLE = "robust_agent_version"
_FOLDER = Path(__file__).parent / "migrations"
_ALEMBIC_GLOBALS = threading.Lock()


def revisions() -> list[str]:
    """Read from the file names, so that a current database never pays for importing Alembic."""
    return sorted(path.name[:4] for path in (_FOLDER / "versions").glob("[0-9]*.py"))


def is_current(connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return False
    stored = connection.scalar(sa.select(sa.table(VERSION_TABLE, sa.column("version_num"))))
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
