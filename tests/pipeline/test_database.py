import stat

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import robust_agent.api  # noqa: F401  (defines every table)
from robust_agent import StoreError, UserError
from robust_agent.store.database import Database
from robust_agent.store.migrate import VERSION_TABLE
from robust_agent.store.schema import metadata
from tests.support.servers import free_port


def test_the_migrations_build_the_tables_that_the_code_uses(database):
    with Database(database).session() as session:
        context = MigrationContext.configure(session.connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_a_database_from_a_newer_release_is_refused_untouched(database):
    with Database(database).session() as session:
        session.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
        with pytest.raises(UserError, match="newer"), Database(database).session():
            pass
        assert session.execute(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar() == "9999"


def test_a_failed_transaction_leaves_nothing(database):
    with Database(database).session() as session:
        with pytest.raises(ZeroDivisionError), session.transaction():
            session.execute(sa.text("INSERT INTO stale_seconds VALUES ('m', 1)"))
            raise ZeroDivisionError
        assert session.execute(sa.text("SELECT count(*) FROM stale_seconds")).scalar() == 0


def test_a_lock_has_one_holder(database):
    with Database(database).session() as first, Database(database).session() as second:
        with first.lock("a"), second.lock("a", wait=False) as same, second.lock("b", wait=False) as other:
            assert (same, other) == (False, True)
        with second.lock("a", wait=False) as released:
            assert released


def test_sqlite_files_are_private(tmp_path):
    with Database(f"sqlite:///{tmp_path / 'a.db'}").session():
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == {"a.db": 0o600, "a.db-wal": 0o600, "a.db-shm": 0o600, "a.db-locks": 0o700}


def test_an_error_names_the_database_but_not_its_password():
    address = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/models?password=hunter2"
    with pytest.raises(StoreError, match=r"127\.0\.0\.1") as raised, Database(address).session():
        pass
    assert "hunter2" not in str(raised.value)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, and long enough to have a header " * 9)
    with (
        pytest.raises(StoreError, match=r"notes\.db"),
        Database(f"sqlite:///{tmp_path / 'notes.db'}").session(),
    ):
        pass
