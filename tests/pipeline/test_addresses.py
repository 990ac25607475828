"""Database URLs: what they mean, and that no error shows a password."""

import socket
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from robust_agent import StoreError, UserError
from robust_agent.config.addresses import postgresql_address, with_escaped_password
from robust_agent.config.load import load_config
from robust_agent.store.backends.foreign import fetch
from robust_agent.store.database import Database
from tests.support.servers import free_port

MARK = "zq"
"""In each word of a password, and in no message."""
SYMBOLS = [*"@/:?#% '\"&=,[]{}\\$*!+;", " #", ": ", "%4", "://"]
passwords = st.lists(
    st.sampled_from(SYMBOLS) | st.sampled_from([MARK, f"{MARK}7", f"a{MARK}b"]), min_size=1, max_size=7
).map("".join)


@pytest.fixture(autouse=True)
def a_misread_url_reaches_nothing(monkeypatch, tmp_path):
    def no_such_host(*_, **__):
        raise socket.gaierror(-2, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    monkeypatch.setenv("PGHOST", str(tmp_path))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://me:a%40b@one:1,two:2/db?target_session_attrs=primary",
        "postgresql://[::1]:1,[2001:db8::1]:2/db",
        "postgresql://one:1,two/db",
        "postgresql://%2Frun%2Fpostgresql:1/db",
        "postgresql:///db?host=/run/postgresql,two&port=1,2",
        "postgresql:///db?host=::1&options=-c%20a%3Db",
    ],
)
def test_a_url_means_what_it_means_to_libpq(url):
    assert postgresql_address(url).settings == conninfo_to_dict(url)


@pytest.mark.parametrize(
    "rest",
    [
        "me@azure:pw@one/db",
        "me:a/b?c#d:e 1%@one:1/db",
        "me:12/b@one",
        "me:pw@one/my@db",
        "one/my@db",
        "me:pw@one/db?application_name=a@b&options=-c+a=b&sslmode=",
        "one/db?user=me@corp&password=a@b",
        "me@/db?host=one:1&host=two:2",
        "me@/db?host=one:1",
        "me@one:1/db?host=/cloudsql/project:region:name",
        "me@one,two:1/db",
        "me@[::1]/a%20b?prepare_threshold=0",
    ],
)
def test_a_url_means_what_it_means_to_sqlalchemy(rest):
    url = sa.make_url(f"postgresql+psycopg://{rest}")
    _, expected = url.get_dialect()().create_connect_args(url)
    assert postgresql_address(f"postgresql://{rest}").settings == {k: str(v) for k, v in expected.items()}


@pytest.mark.parametrize("password", ["a@b", "@a@", "a@b/c", "a@b:1/c?d=e#f", "1 '\"%ff%00&:@"])
def test_a_password_needs_no_escapes(postgres, password):
    role = sql.SQL("CREATE ROLE guarded LOGIN SUPERUSER PASSWORD {}").format(password)
    postgres.sql("DROP ROLE IF EXISTS guarded", role)
    place = f"127.0.0.1:{postgres.port}/postgres"
    for url in (
        f"guarded:{password}@{place}",
        f"guarded:{quote(password, safe='')}@{place}",
        f"{place}?user=guarded&password={password}&sslmode=disable",
    ):
        with closing(Database(f"postgresql://{url}")) as opened, opened._backend.connect() as connection:
            assert connection.scalar(sa.text("SELECT current_user")) == "guarded"
    with pytest.raises(StoreError, match="authentication failed"):
        Database(f"postgresql://guarded:{password}x@{place}").session().__enter__()
    assert sa.make_url(with_escaped_password(f"mysql://me:{password}@one/db")).password == password


def test_a_unix_socket_follows_a_host_that_is_away(postgres):
    name, folder = postgres.new_database().rpartition("/")[2], quote(str(postgres.sockets), safe="")
    url = f"postgresql://postgres@127.0.0.1:{free_port()},{folder}:{postgres.port}/{name}"
    with closing(Database(url)) as database, database.session() as session:
        assert (database.name, session.execute(sa.text("SELECT inet_server_addr()")).scalar()) == (url, None)


ADDRESSES = [
    "postgresql://me:{}@PLACE/db",
    "postgresql://me:{}@PLACE",
    "postgresql://me:{}@PLACEx/db",
    "postgresql://me@PLACE/db?password={}",
    "postgresql://me@PLACE/db?sslpassword={}&sslmode=require",
    "postgresql://me@PLACE/db?sslmode=require?password={}",
    "postgresql://me@PLACE/db&password={}",
    "postgresql:/me:{}@PLACE/db",
    "postgersql://me:{}@PLACE/db",
    "sqlite:///postgresql://me:{}@PLACE/db",
    "me:{}@PLACE",
    "host=127.0.0.1 password='{}'",
]
MODEL = "models:\n  m:\n    task: regression\n"
FILES = [
    MODEL + "database: URL",
    MODEL + "database: 'URL'",
    MODEL + "database:URL",
    MODEL + "listen: URL",
    MODEL + "    outcomes: {pull: {query: SELECT 1, database: URL}}",
    MODEL + "    outcomes:\n      pull: URL",
    MODEL + "    outcomes:\n      pull:\n        query: SELECT 1\n        database: URL",
    MODEL + "    outcomes: {pull: {query: SELECT 1, database: '${LABELS}'}}",
    MODEL,
    "URL",
]


@pytest.fixture(scope="module")
def away():
    return f"127.0.0.1:{free_port()}"


@settings(max_examples=500)
@given(password=passwords, address=st.sampled_from(ADDRESSES), text=st.sampled_from(FILES))
def test_no_error_shows_a_piece_of_a_password(tmp_path_factory, away, password, address, text):
    url, file = address.replace("PLACE", away).format(password), tmp_path_factory.getbasetemp() / "leaks.yaml"
    file.write_text(text.replace("URL", url))
    with pytest.MonkeyPatch.context() as patch, pytest.raises((StoreError, UserError)) as raised:
        patch.setenv("ROBUST_AGENT_DATABASE" if text == MODEL else "LABELS", url)
        config = load_config(file)
        if pull := config.model("m").outcomes.pull:
            list(fetch(pull, 0))
        Database(config.database).session().__enter__()
    assert MARK not in "".join(traceback.format_exception(raised.value))
