"""A sidecar in this process, with its limits lowered."""

import socket
from contextlib import contextmanager

import httpx
import pytest
from polars.exceptions import PanicException

from robust_agent.pipeline.intake import bodies
from robust_agent.server import readers, uploads
from robust_agent.server.sidecar import Sidecar
from tests.support.models import open_agent
from tests.support.servers import eventually

ROUTE = "/v1/models/churn/predictions"
RECORD = {"prediction": "stay", "note": "x" * 50_000}


@pytest.fixture
def http(tmp_path):
    with (
        open_agent(tmp_path, "sqlite:///a.db", listen="127.0.0.1:0") as agent,
        Sidecar(agent, run_jobs=False) as sidecar,
        httpx.Client(base_url=sidecar.url, trust_env=False, timeout=60) as client,
    ):
        yield client


@contextmanager
def stalled_upload(http, sent):
    with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=60) as connection:
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2 * sent}\r\n\r\n"
        connection.sendall(head.encode() + b" " * sent)
        yield connection


def test_waiting_bodies_turn_others_away_until_they_are_gone(http, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BYTES_IN_FLIGHT", 200_000)
    with stalled_upload(http, 140_000):
        eventually(lambda: http.post(ROUTE, json=RECORD).status_code == 429)
        assert http.post(ROUTE, json=RECORD).headers["retry-after"] == "1"
    eventually(lambda: http.post(ROUTE, json=RECORD).is_success)


def test_a_sender_that_stalls_is_cut_off(http, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_SECONDS", 0.1)
    with stalled_upload(http, 10) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_reports_do_not_queue_without_end(http, monkeypatch):
    monkeypatch.setattr(readers, "MAX_WAITING", 1)
    assert [http.get("/v1/report").status_code for _ in range(2)] == [200, 200]
    monkeypatch.setattr(readers, "MAX_WAITING", 0)
    assert http.get("/v1/report").headers["retry-after"] == "1"


def test_a_panic_in_polars_fails_only_its_own_post(http, monkeypatch):
    def panic(*_):
        raise PanicException("out of bounds")

    with monkeypatch.context() as patch:
        patch.setattr(bodies, "records_delivery", panic)
        for _ in range(3):  # more than there are threads
            assert http.post(ROUTE, json=RECORD, headers={"connection": "close"}).status_code == 500
    assert http.post(ROUTE, json=RECORD).json()["accepted"] == 1
