import http.client
import json
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.support.servers import Sidecar, eventually, free_port

APP = "tests.collectors.model_server"
GUNICORN = "-m gunicorn --no-control-socket --preload --bind 127.0.0.1:{port} "
UVICORN = "-m uvicorn --no-access-log --port {port} "


def predict(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST", "/predict")
        return json.load(connection.getresponse())


def serve(launch, command, **options):
    """The process, its port and its first answer."""
    port, answers = free_port(), []
    process = launch(arguments=command.format(port=port).split(), **options)

    def answered():
        with suppress(ConnectionRefusedError):
            answers.append(predict(port))
        return answers

    eventually(answered)
    return process, port, answers


@pytest.mark.parametrize(
    "command",
    [
        f"{GUNICORN} --workers 2 --threads 2 {APP}:wsgi",
        f"{GUNICORN} --workers 2 --worker-class uvicorn.workers.UvicornWorker {APP}:asgi",
        f"{UVICORN} {APP}:asgi",
        f"{UVICORN} --workers 2 {APP}:wrapped",
    ],
    ids=["gunicorn", "uvicorn in gunicorn", "uvicorn", "uvicorn workers"],
)
def test_a_server_that_is_stopped_loses_nothing(up, launch, collector, command):
    process, port, answers = serve(launch, command)
    workers = 2 if "--workers" in command else 1
    with ThreadPoolExecutor(4) as clients:
        while len(answers) < 40 or len({answer["worker"] for answer in answers}) < workers:
            answers += clients.map(predict, [port] * 40)
    process.terminate()
    process.wait(30)
    assert collector().flush(30)
    assert set(up.ids) == {answer["id"] for answer in answers} and len(set(up.ids)) == len(answers)


@pytest.mark.long
def test_four_forked_workers_store_each_record_once_though_the_sidecar_is_killed(tmp_path, launch, collector):
    model = "{task: binary, classes: [stay, leave], positive: leave}"
    stop = threading.Event()

    def stored():
        with closing(sqlite3.connect(tmp_path / "agent.db", timeout=30)) as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'predictions'").fetchall():
                return []  # The sidecar answers before it has made its tables.
            return [id for (id,) in database.execute("SELECT id FROM predictions")]

    def load():
        while not stop.wait(0.002):
            answers.append(predict(port))

    with Sidecar(
        tmp_path, f"database: sqlite:///agent.db\ninterval: 1s\nmodels: {{churn: {model}}}"
    ) as sidecar:
        server, port, answers = serve(launch, f"{GUNICORN} --workers 4 {APP}:wsgi", url=sidecar.url)
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(load) for _ in range(4)]
            try:
                eventually(lambda: len({answer["worker"] for answer in answers.copy()}) == 4 and stored())
                sidecar.stop(signal.SIGKILL)
                sidecar.start()
                served = len(answers)
                eventually(lambda: len(stored()) > served)
            finally:
                stop.set()
        for client in clients:
            client.result()
        server.terminate()
        assert server.wait(30) == 0
        heir = collector(url=sidecar.url)
        assert heir.flush(30)
        assert sorted(stored()) == sorted(answer["id"] for answer in answers)
        eventually(lambda: sidecar.gauge("robust_predictions_total", model="churn") == len(answers))

        heir.prediction({f"page{page}": "x" * 100_000 for page in range(11)}, "stay")
        heir.settle(30)
        report = sidecar.http.get("/v1/report?since=1h").json()
        assert report["models"]["churn"]["counts"]["dropped"] == {"too_large": 1}
        eventually(lambda: sidecar.gauge("robust_collector_dropped_total", reason="too_large") == 1)
