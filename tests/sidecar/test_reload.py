"""SIGHUP, sent to a real process."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import httpx
import pytest

from robust_agent.store.blocks import BlockStore
from tests.support.models import BINARY, churn_log, days_ago, open_agent, settings
from tests.support.servers import Sidecar, eventually

SQLITE = "sqlite:///test.db"
GOAL = {"name": "floor", "metric": "accuracy", "min": 0.5}


def reload(sidecar, text):
    """Gives the log's line about it."""

    def said():
        return [line for line in sidecar.log.read_text().splitlines() if "reloaded" in line]

    before = len(said())
    sidecar.config.write_text(text if "listen:" in text else f"listen: 127.0.0.1:{sidecar.port}\n{text}")
    sidecar.process.send_signal(signal.SIGHUP)
    return eventually(lambda: said()[before:])[0]


def post(sidecar, model):
    """On a new connection, and without an id, so that a refusal or a repeat would show."""
    url = f"{sidecar.url}/v1/models/{model}/predictions"
    return httpx.post(url, json={"prediction": "stay"}, trust_env=False, verify=False, timeout=60)


@contextmanager
def steady_posts(sidecar, model):
    statuses, enough = [], threading.Event()

    def send():
        while not enough.wait(0.02):
            statuses.append(post(sidecar, model).status_code)

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield statuses
        finally:
            enough.set()
        sending.result()


def ignores_sighup(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return (int(status["SigIgn"], 16) | int(status["SigCgt"], 16)) >> (signal.SIGHUP - 1) & 1


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    """It is sent SIGHUP all through its start."""
    folder = tmp_path_factory.mktemp("reload")
    with open_agent(folder, SQLITE) as agent:
        agent.ingest("churn", churn_log(200, start=days_ago(40), span=timedelta(days=4)))
    models = {name: dict(BINARY) for name in ("churn", "busy", "retired")}
    started = Sidecar(folder, settings(SQLITE, models, interval="1h")).start(wait=False)
    try:
        eventually(lambda: ignores_sighup(started.process))
        eventually(lambda: started.process.send_signal(signal.SIGHUP) or started.http.get("/healthz"))
        eventually(lambda: "reloaded" in started.log.read_text())
        eventually(lambda: started.gauge("robust_results_current", model="retired"))
        yield started
        assert started.stop() == 0
    finally:
        started.process.kill()


@pytest.mark.long
def test_every_setting_takes_effect_while_posts_go_on(sidecar):
    models = {"churn": BINARY | {"goals": [GOAL]}, "busy": dict(BINARY), "new": dict(BINARY)}
    new = settings(SQLITE, models, interval="1s", windows=["60d"], retention={"rows": "30d"})
    assert post(sidecar, "new").status_code == 404
    with steady_posts(sidecar, "busy") as statuses:
        eventually(lambda: statuses)
        reload(sidecar, new)
        eventually(lambda: sidecar.gauge("robust_window_predictions", model="churn", window="60d") == 200)
        assert [post(sidecar, model).status_code for model in ("new", "retired")] == [200, 404]
    assert set(statuses) == {200}
    eventually(lambda: sidecar.gauge("robust_predictions_total", model="busy") == len(statuses))
    eventually(lambda: sidecar.gauge("robust_predictions_total", model="new") == 1)
    scrape = sidecar.http.get("/metrics").text
    assert 'goal="floor"' in scrape and "retired" not in scrape and 'window="24h"' not in scrape
    assert sidecar.gauge("robust_interval_seconds") == 1
    assert list(sidecar.http.get("/v1/report").json()["models"]) == ["busy", "churn", "new"]
    with open_agent(sidecar.folder, SQLITE) as agent, agent.database.session() as session:
        assert sum(block.rows for block in BlockStore(session, "churn").find()) < 150, "old days have expired"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models: {only: [", "is not valid YAML"),
        ("models: {only: {task: binar}}", "binary"),
        (settings(SQLITE, {"only": BINARY | {"reference": "mistyped.csv"}}), "mistyped.csv"),
        ("database: sqlite:///other.db\nmodels: {only: {task: regression}}", "`database` needs a restart"),
        (f"listen: localhost:0\n{settings(SQLITE, {'only': BINARY})}", "`listen` needs a restart"),
    ],
)
def test_a_bad_file_changes_nothing(sidecar, text, cause):
    good = sidecar.config.read_text()
    said = reload(sidecar, text)
    assert "ERROR not reloaded" in said and cause in said
    assert sidecar.gauge("robust_reload_failed") == 1
    assert [post(sidecar, model).status_code for model in ("churn", "only")] == [200, 404]
    assert "INFO" in reload(sidecar, good)
    assert sidecar.gauge("robust_reload_failed") == 0
