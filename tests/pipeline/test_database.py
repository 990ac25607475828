import stat

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import robust_agent.api  # noqa: F401  (defines every table)
from robust_agent import StoreError
from robust_agent.store.database import Database
from robust_agent.store.migrate import VERSION_TABLE
from robust_agent.store.schema import metadata, predictions
from tests.support.servers import free_port


def test_the_migrations_build_the_tables_that_the_code_uses(database):
    with Database(database).session() as session:
        context = MigrationContext.configure(session.connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_a_database_from_a_newer_release_is_refused_untouched(database):
    with Database(database).session() as session:
        session.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
        with pytest.raises(StoreError, match="newer"), Database(database).session():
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


@pytest.mark.parametrize("stored_first", [[], [0], [2_999], range(0, 3_000, 7)])
def test_a_bulk_insert_keeps_any_text_and_skips_known_keys(database, stored_first):
    texts = ['a "b"', "back\\slash\\", "NULL", "{1,2}", "line\nbreak", " é😀 ", "%s $0", "", None]
    rows = pl.DataFrame(
        {
            "id": [f"{n:04}{texts[n % 8]}" for n in range(3_000)],
            "prediction": [texts[n % 9] for n in range(3_000)],
            "score": [n / 7e300 for n in range(3_000)],
            "shadow": [n % 2 == 0 for n in range(3_000)],
        }
    )
    constants = {"model": "m", "version": "", "timestamp": 2**60, "batch": 1}
    with Database(database).session() as session, session.transaction():
        session.insert_new(predictions, rows[list(stored_first)], **constants)
        assert session.insert_new(predictions, rows, **constants) == 3_000 - len(stored_first)
        query = sa.select(*predictions.c[tuple(rows.columns)]).order_by(predictions.c.id)
        assert session.execute(query).all() == rows.rows()
        for keys in (rows["id"][:9], rows["id"].gather_every(9)):
            found = session.lookup(predictions.c.id, keys, ["id"], predictions.c.model == "m")
            assert sorted(found["id"]) == sorted(keys)
