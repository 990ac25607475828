import http.client
import json
from contextlib import closing, suppress

import pytest

from tests.collectors.fake_sidecar import free_port, wait_for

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

    wait_for(answered)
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
    answers += [predict(port) for _ in range(40)]
    process.terminate()
    process.wait(30)
    assert collector().flush(30)
    assert set(up.ids) == {answer["id"] for answer in answers} and len(set(up.ids)) == 41
