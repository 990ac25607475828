import sqlite3
import stat
import traceback
from contextlib import closing

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import robust_agent.api  # noqa: F401  (defines every table)
from robust_agent import StoreError, UserError
from robust_agent.store.backends import mounts
from robust_agent.store.database import Database
from robust_agent.store.schema import VERSION_TABLE, metadata, predictions
from tests.support.models import churn_log, model_report, open_agent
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
    assert [path.name for path in tmp_path.iterdir()] == ["notes.db"]


def test_a_failed_statement_shows_no_value_of_a_row(database):
    row = {"model": "m", "id": "ali" + "ce", "version": "", "timestamp": 1, "shadow": False, "batch": 1}
    with Database(database).session() as session:
        session.execute(sa.insert(predictions), [row])
        for bad in (row, row | {"version": "2", "batch": None}):
            with pytest.raises(sa.exc.IntegrityError) as raised:
                session.execute(sa.insert(predictions), [bad])
            assert row["id"] not in "".join(traceback.format_exception(raised.value))


def their_file(tmp_path, table):
    with closing(sqlite3.connect(tmp_path / "app.db")) as theirs:
        theirs.executescript(f"CREATE TABLE {table} (a); INSERT INTO {table} VALUES (7)")
    return tmp_path / "app.db"


@pytest.mark.parametrize("table", ["predictions", "Outcomes", "trials", "blocks_by_time"])
def test_a_file_that_uses_one_of_our_names_is_refused_untouched(tmp_path, table):
    file = their_file(tmp_path, table)
    before = file.read_bytes()
    with pytest.raises(StoreError, match=f"its own {table.lower()}"), Database(f"sqlite:///{file}").session():
        pass
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (before, [file])


def test_a_file_with_other_tables_keeps_them(tmp_path):
    with Database(f"sqlite:///{their_file(tmp_path, 'alembic_version')}").session() as session:
        assert session.execute(sa.text("SELECT * FROM alembic_version")).all() == [(7,)]


def test_an_old_sqlite_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(UserError, match=r"needs 3\.35"):
        Database(f"sqlite:///{tmp_path / 'a.db'}")


def test_a_file_has_a_write_ahead_log_only_while_it_is_on_a_local_disk(tmp_path, monkeypatch):
    share = tmp_path / "a share"
    share.mkdir()
    (tmp_path / "link").symlink_to(share)
    monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")
    for run, (kind, version) in enumerate([("nfs4", 1), ("ext4", 2), ("cifs", 1)], 1):
        mounts.MOUNTS.write_text(f"a / nfs rw 0 0\nb {tmp_path}/a\\040share {kind} rw 0 0\n")
        with open_agent(tmp_path, "sqlite:///link/a.db") as agent:
            agent.ingest("churn", churn_log(10, prefix=kind))
            assert model_report(agent).counts.predictions == 10 * run
        assert (share / "a.db").read_bytes()[18] == version  # The header's 2 stands for WAL.


def test_a_file_that_was_read_only_is_written_once_it_may_be(tmp_path):
    database = Database(f"sqlite:///{tmp_path / 'a.db'}")
    write = sa.text("INSERT INTO stale_seconds VALUES ('m', 1)")
    with database.session() as session:
        session.execute(sa.text("PRAGMA query_only = ON"))  # Modes do not bind root, as which tests may run.
    with pytest.raises(StoreError, match="may write"), database.session() as session:
        session.execute(write)
    with database.session() as session:
        assert session.execute(write).rowcount == 1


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
