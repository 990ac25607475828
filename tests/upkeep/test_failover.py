"""A sidecar and a collector while PostgreSQL's writable server changes."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from robust_agent import StoreError
from robust_agent.store.database import Database
from robust_collectors import Collector
from tests.support.models import BINARY, settings
from tests.support.servers import Postgres, Sidecar, eventually


@pytest.fixture
def pair():
    """A primary with a database, and its synchronous standby."""
    first = Postgres().start()
    url = first.new_database()
    second = Postgres(first).start()
    first.sql("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
    eventually(lambda: first.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])
    yield first, second, url.replace(f":{first.port}/", f":{first.port},127.0.0.1:{second.port}/")
    first.remove()
    second.remove()


@pytest.mark.long
def test_a_failover_loses_nothing_and_needs_no_hand(tmp_path, pair):
    first, second, url = pair
    done, answers, logged = threading.Event(), {}, []

    def send():
        for number in itertools.takewhile(lambda _: not done.is_set(), range(10_000)):
            logged.append(log.prediction({"x": number}, "stay", id=f"logged-{number}"))
            row = {"id": f"posted-{number}", "prediction": "stay"}
            answers[row["id"]] = sidecar.http.post("/v1/models/churn/predictions", json=[row]).status_code
            time.sleep(0.02)

    def until_answered(status):
        seen = len(answers)
        eventually(lambda: list(answers.values())[seen:].count(status) > 5)

    with (
        Sidecar(tmp_path, settings(url, {"churn": BINARY}, interval="1s")) as sidecar,
        Collector("churn", url=sidecar.url, spool=tmp_path) as log,
        ThreadPoolExecutor(1) as pool,
    ):
        sending = pool.submit(send)
        try:
            eventually(lambda: sidecar.gauge("robust_predictions_total"))
            first.stop()
            until_answered(503)
            assert sidecar.gauge("robust_database_up") == 0
            second.promote()
            until_answered(200)
            # The old primary is the URL's first host, and new connections must pass it by.
            first.follow(second)
            first.start()
            second.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'test%'")
            until_answered(200)
        finally:
            done.set()
        sending.result()
        assert log.flush(60)
        stored = [id for (id,) in second.sql("SELECT id FROM robust_agent.predictions", database=url)]
        eventually(lambda: sidecar.gauge("robust_predictions_total") == len(stored))
        assert sidecar.gauge("robust_database_up") == 1
    assert set(answers.values()) == {200, 503}
    assert {*logged, *(id for id, status in answers.items() if status == 200)} <= set(stored)


def test_connections_to_a_server_that_turned_read_only_are_given_up(postgres):
    url, write = postgres.new_database(), sa.text("INSERT INTO stale_seconds VALUES ('m', 1)")
    with closing(Database(url)) as database:
        with database.session() as one, database.session() as other:
            for session in (one, other):
                session.execute(sa.text("SET default_transaction_read_only = on"))
        with pytest.raises(StoreError, match="read-only"), database.session() as session:
            session.execute(write)
        with database.session() as session:
            assert session.execute(write).rowcount == 1
