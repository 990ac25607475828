"""A database that is locked, hangs or is down, under a sidecar in this process with short deadlines."""

import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import psycopg
import pytest

from robust_agent.core.times import SECOND
from robust_agent.server import app, deadlines, events, scheduler, sidecar, writer
from tests.monitoring.scrapes import Scrape
from tests.support.models import BINARY, days_ago, model_report, open_agent
from tests.support.servers import eventually

MODEL = BINARY | {"features": {"numeric": ["age"]}}
ROUTE = "/v1/models/churn/predictions"
HALVES = {"request": {"instances": [[30]]}, "response": {"predictions": ["stay"]}}


@contextmanager
def serving(folder, database):
    with (
        open_agent(folder, database, MODEL, listen="127.0.0.1:0") as agent,
        sidecar.Sidecar(agent, run_jobs=False) as running,
        httpx.Client(base_url=running.url, trust_env=False, timeout=25) as http,
    ):
        eventually(lambda: gauge(http, "database_up"))
        yield agent, running, http


@contextmanager
def short_deadlines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deadlines, "SILENCE_SECONDS", 0.2)
        patch.setattr(events, "ANSWER_SECONDS", 0.2)
        patch.setattr(app, "_COMMIT_SECONDS", 0.1)
        yield


@contextmanager
def locked(database):
    """By another program, against writes."""
    if database.startswith("sqlite"):
        connection, lock = sqlite3.connect(database.removeprefix("sqlite:///")), "BEGIN IMMEDIATE"
    else:
        connection = psycopg.connect(database, options="-c search_path=robust_agent")
        lock = "LOCK batches, kserve_halves IN EXCLUSIVE MODE"
    with closing(connection), short_deadlines():
        connection.execute(lock)
        yield


def gauge(http, name):
    return Scrape(http.get("/metrics").content).one(name)


def call(http, id):
    headers = {"ce-specversion": "1.0", "ce-id": str(id), "ce-time": days_ago(0.01).isoformat()}
    return [
        http.post(
            "/v1/models/churn/kserve",
            json=body,
            headers=headers | {"ce-type": f"org.kubeflow.serving.inference.{side}"},
        )
        for side, body in HALVES.items()
    ]


@pytest.mark.long
def test_events_are_answered_held_and_stored_and_those_past_the_limit_are_counted(
    tmp_path, database, monkeypatch
):
    monkeypatch.setattr(events, "MAX_BYTES_HELD", 41 * events._BYTES_AN_EVENT)
    with serving(tmp_path, database) as (agent, _, http):
        with locked(database):
            answers = [answer for id in range(25) for answer in call(http, id)]
            assert gauge(http, "kserve_held_events") == 40
        assert [answer.status_code for answer in answers] == [200] * 40 + [429] * 10
        assert all(answer.json()["held"] for answer in answers[:40])
        assert sum(answer.elapsed.total_seconds() >= 0.2 for answer in answers) < 10, "only the first wait"
        eventually(lambda: gauge(http, "kserve_held_events") == 0)
        eventually(lambda: model_report(agent).counts.dropped == {"queue_full": 10})
        assert model_report(agent).counts.predictions == 20


@pytest.mark.long
def test_a_post_that_was_told_to_come_again_is_not_stored_late(tmp_path, database):
    with serving(tmp_path, database) as (agent, running, http):
        with locked(database):
            answers = [http.post(ROUTE, json={"prediction": "stay"}) for _ in range(4)]
            assert gauge(http, "database_up") == 0
            assert not running._writer._posts, "their bodies are let go"
        assert {(answer.status_code, answer.headers["retry-after"]) for answer in answers} == {(503, "5")}
        assert http.post(ROUTE, json={"prediction": "stay"}).json()["accepted"] == 1
    assert model_report(agent).counts.predictions == 1


def test_a_post_whose_commit_hangs_is_told_that_it_may_be_stored(tmp_path, monkeypatch):
    release, claim = threading.Event(), writer.Post.claim
    monkeypatch.setattr(writer.Post, "claim", lambda post: claim(post) and release.wait())
    with serving(tmp_path, "sqlite:///a.db") as (agent, _, http), short_deadlines():
        eventually(lambda: http.post(ROUTE, json={"prediction": "stay"}).status_code == 504)
        release.set()
    assert model_report(agent).counts.predictions == 1


def test_a_frozen_server_is_shown_as_down_and_holds_up_no_route(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL", SECOND // 20)
    database = postgres.new_database()
    with serving(tmp_path, database) as (_, _, http), short_deadlines():
        with psycopg.connect(database) as connection:
            query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> %s"
            frozen = [pid for (pid,) in connection.execute(query, [connection.info.backend_pid])]
        try:
            for pid in frozen:
                os.kill(pid, signal.SIGSTOP)
            eventually(lambda: gauge(http, "database_up") == 0 and gauge(http, "backlog_batches") is None)
            with locked(database):
                call(http, 1)
                assert http.post(ROUTE, json={"prediction": "stay"}).status_code == 503
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)
        eventually(lambda: http.post(ROUTE, json={"prediction": "stay"}).is_success)
        eventually(lambda: gauge(http, "database_up") == 1)


def test_a_report_does_not_wait_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(deadlines, "LONGEST_SECONDS", 0.3)
    with serving(tmp_path, "sqlite:///a.db") as (agent, _, http):
        with agent.caught_up("churn"), short_deadlines():
            assert [http.get(path).status_code for path in ("/", "/v1/report")] == [503, 503]
        assert http.get("/v1/report").status_code == 200


@pytest.mark.long
def test_held_events_outlast_a_restart_of_the_database_and_a_stop_waits_for_them(tmp_path, postgres):
    with ThreadPoolExecutor(1) as pool, serving(tmp_path, postgres.new_database()) as (agent, running, http):
        postgres.stop()
        try:
            with short_deadlines():
                assert all(answer.json()["held"] for answer in call(http, 1))
        finally:
            pool.submit(postgres.start)
    assert (running.lost_events, model_report(agent).counts.predictions) == (0, 1)


def test_a_stop_has_a_deadline_and_says_what_it_loses(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sidecar, "STOP_SECONDS", 0.3)
    database = f"sqlite:///{tmp_path / 'a.db'}"
    with serving(tmp_path, database) as (_, running, http), locked(database):
        call(http, 1)
        began = time.monotonic()
        running.__exit__(None)
        assert time.monotonic() - began < 10 and running.left_hanging
        assert "2 KServe events are lost" in caplog.text
