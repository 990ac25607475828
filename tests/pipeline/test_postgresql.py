"""A PostgreSQL that others use and have set up: their tables, roles, encodings, limits and pooler."""

import itertools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from robust_agent import StoreError
from robust_agent.store.database import Database
from robust_agent.store.schema import VERSION_TABLE, metadata
from tests.support.models import churn_log, model_report, open_agent
from tests.support.servers import eventually, free_port, program
from tests.upkeep.test_released import RELEASES, unpack

ROLES = (f"role_{number}" for number in itertools.count())
THEIRS = "CREATE TABLE predictions AS SELECT 7 AS theirs"


def as_new_role(postgres, url, *statements):
    role = next(ROLES)
    postgres.sql(f"CREATE ROLE {role} LOGIN", *(text.format(role) for text in statements), database=url)
    return url.replace("postgres@", f"{role}@")


def homes(postgres, url):
    query = f"SELECT schemaname FROM pg_tables WHERE tablename = '{VERSION_TABLE}' ORDER BY 1"
    return [schema for (schema,) in postgres.sql(query, database=url)]


def add_rows(tmp_path, url, prefix="r"):
    """Adds ten, and gives the number stored."""
    with open_agent(tmp_path, url) as agent:
        agent.ingest("churn", churn_log(10, prefix=prefix))
        return model_report(agent).counts.labelled


def ask(url, *statements):
    with closing(Database(url)) as database, database.session() as session:
        return [session.execute(sa.text(text)).scalar() for text in statements]


def test_tables_of_the_same_names_are_left_alone(tmp_path, postgres):
    url, names = postgres.new_database(), [*metadata.tables, "alembic_version"]
    postgres.sql(*(f"CREATE TABLE {name} AS SELECT 7 AS theirs" for name in names[::2]), database=url)
    assert add_rows(tmp_path, url) == 10
    postgres.sql(*(f"CREATE TABLE {name} AS SELECT 7 AS theirs" for name in names[1::2]), database=url)
    assert add_rows(tmp_path, url, "s") == 20
    everything = " UNION ALL ".join(f"TABLE {name}" for name in names)
    assert postgres.sql(everything, database=url) == [(7,)] * len(names)


def test_agents_that_start_at_once_with_other_search_paths_share_one_set_of_tables(postgres):
    url = postgres.new_database()
    setup = "ALTER ROLE {0} SUPERUSER; CREATE SCHEMA {0}", "ALTER ROLE {} SUPERUSER; CREATE SCHEMA app"
    urls = [url, as_new_role(postgres, url, setup[0])]
    urls.append(as_new_role(postgres, url, setup[1], "ALTER ROLE {} SET search_path = app"))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda it: ask(it, "SELECT current_schema()"), urls)) == [["robust_agent"]] * 3
    assert homes(postgres, url) == ["robust_agent"]


def test_a_url_may_choose_the_schema(tmp_path, postgres):
    url = postgres.new_database()
    postgres.sql("CREATE SCHEMA a", 'CREATE SCHEMA "B%"', database=url)
    assert add_rows(tmp_path, f"{url}?options=-csearch_path=a") == 10
    assert add_rows(tmp_path, f'{url}?options=-csearch_path="B%25"', "s") == 10
    with pytest.raises(StoreError, match="B%, a all hold"):
        ask(url)
    with pytest.raises(StoreError, match="names no schema"):
        ask(f"{url}?options=-csearch_path=c")


def test_a_role_that_may_create_no_schema(tmp_path, postgres):
    url = postgres.new_database()
    limited = as_new_role(postgres, url, "GRANT CREATE ON SCHEMA public TO {}")
    assert (add_rows(tmp_path, limited), add_rows(tmp_path, url, "s")) == (10, 20)
    assert homes(postgres, url) == ["public"]


@pytest.mark.parametrize(
    "setup",
    ["REVOKE CREATE ON SCHEMA public FROM public", f"GRANT CREATE ON SCHEMA public TO {{}}; {THEIRS}"],
)
def test_a_role_with_no_place_for_the_tables_is_told_a_cure_that_works(postgres, setup):
    url = postgres.new_database()
    limited = as_new_role(postgres, url, setup)
    with pytest.raises(StoreError, match="no permission") as raised:
        ask(limited)
    postgres.sql(str(raised.value).rpartition("run: ")[2], database=url)
    assert ask(limited, "SELECT count(*) FROM predictions") == [0]
    with pytest.raises(StoreError, match="permission denied for schema robust_agent"):
        ask(as_new_role(postgres, url))


def test_a_missing_database_is_named(postgres):
    with pytest.raises(StoreError, match='"absent" does not exist'):
        ask(f"postgresql://postgres@127.0.0.1:{postgres.port}/absent")


def test_sql_ascii_holds_any_text(tmp_path, postgres):
    url = postgres.new_database("ENCODING SQL_ASCII TEMPLATE template0")
    assert [add_rows(tmp_path, url, prefix) for prefix in ("é日😀", "é日😀", "e")] == [10, 10, 20]


def test_latin1_is_refused_unless_a_release_has_used_it(tmp_path, postgres):
    url = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(StoreError, match=r"LATIN1.*createdb"):
        ask(url)
    unpack(RELEASES[0], "postgresql", tmp_path)
    subprocess.run([program("pg_restore"), "--no-owner", "-d", url, tmp_path / "released.dump"], check=True)
    postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET search_path = elsewhere")
    with open_agent(tmp_path, url, name="new") as agent:
        with pytest.raises(StoreError, match=r"not in UTF-8.*pg_dump"):
            agent.ingest("new", churn_log(5, prefix="日"))
        agent.ingest("new", churn_log(3, prefix="é"))
        assert model_report(agent).counts.labelled == 3
    assert homes(postgres, url) == ["public"]


def test_a_roles_limits_and_habits_do_not_bind_an_agent(postgres):
    habits = {
        **dict.fromkeys(["statement_timeout", "idle_session_timeout"], "500ms"),
        "idle_in_transaction_session_timeout": "500ms",
        "default_transaction_isolation": "serializable",
        "synchronous_commit": "off",
        "extra_float_digits": "-5",
    }
    statements = (f"ALTER ROLE {{}} SET {name} = '{value}'" for name, value in habits.items())
    url = as_new_role(postgres, postgres.new_database(), "ALTER ROLE {} SUPERUSER", *statements)
    with closing(Database(url)) as database, database.session() as idle, database.session() as busy:
        with database.session() as waiting, waiting.transaction():
            busy.execute(sa.text("SELECT pg_sleep(0.6)"))
        query = "SELECT 1 / 3::float8, current_setting('transaction_isolation'), current_setting(:name)"
        found = idle.execute(sa.text(query).bindparams(name="synchronous_commit")).one()
    assert found == (1 / 3, "read committed", "on")


def test_the_server_probes_for_a_vanished_agent_as_the_urls_options_allow(postgres):
    url = f"{postgres.new_database()}?options=-c%20tcp_keepalives_count=7"
    names = "keepalives_idle", "keepalives_interval", "keepalives_count", "user_timeout"
    assert ask(url, *(f"SHOW tcp_{name}" for name in names)) == ["30", "10", "7", "60000"]


def test_a_job_that_lost_its_connection_writes_no_more(postgres):
    with closing(Database(postgres.new_database())) as database:
        with pytest.raises(StoreError, match="lost"), database.session() as session, session.lock("jobs"):
            with pytest.raises(sa.exc.OperationalError):
                session.execute(sa.text("SELECT pg_terminate_backend(pg_backend_pid())"))
            session.execute(sa.text("INSERT INTO stale_seconds VALUES ('m', 1)"))
        with database.session() as session:
            assert session.execute(sa.text("SELECT count(*) FROM stale_seconds")).scalar() == 0


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_behind_pgbouncer_the_application_keeps_its_tables_and_limits(tmp_path, postgres, mode):
    url, port = postgres.new_database(), free_port()
    limit = f"ALTER DATABASE {url.rpartition('/')[2]} SET statement_timeout = '1min'"
    postgres.sql(THEIRS, limit, database=url)
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n[pgbouncer]\nauth_type = any\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = {mode}\n"
    )
    user = ["--user=postgres"] if os.geteuid() == 0 else []  # it refuses to run as root
    pooler = subprocess.Popen([program("pgbouncer"), "--quiet", *user, tmp_path / "pgbouncer.ini"])
    pooled = url.replace(f":{postgres.port}/", f":{port}/")
    try:
        eventually(lambda: psycopg.pq.PGconn.ping(pooled.encode()) == psycopg.pq.Ping.OK)
        assert add_rows(tmp_path, pooled) == 10
        with psycopg.connect(pooled) as application:
            query = "SELECT *, current_setting('statement_timeout') FROM predictions"
            assert application.execute(query).fetchall() == [(7, "1min")]
    finally:
        pooler.kill()
        pooler.wait()
