"""A copy of a SQLite database that is in use."""

from pathlib import Path

from robust_agent.admin.files import private_file
from robust_agent.core.errors import StoreError, UserError
from robust_agent.store.backends import space
from robust_agent.store.database import Database


def back_up(database: Database, path: Path) -> None:
    if not database.name.startswith("sqlite"):
        raise UserError("this copies SQLite only; for PostgreSQL, use `pg_dump --format=custom`")
    # Never over another file: it might be the database itself, or its only good copy.
    if path.exists():
        raise UserError(f"{path} exists; choose another name")
    try:
        with database.session() as session, private_file(path) as partial:
            space.copy_to(session, partial)
    except StoreError as error:  # SQLite does not say which of the two disks is full.
        raise StoreError(f"while copying to {path}, {error}") from None
