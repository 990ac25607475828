"""The latency of a FastAPI model server without the collector, and with the sidecar up, down and hanging.

python -m benchmarks.collector_server
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

import numpy as np
from fastapi import FastAPI

from robust_collectors import Collector

NAMES = [f"feature_{place}" for place in range(20)]
SETTINGS = (
    "database: sqlite:///agent.db\nmodels: {bench: {task: binary, classes: [stay, leave], positive: leave}}"
)
REQUESTS = 15_000
PAUSE = 0.0005


def make_app():
    """A small neural network. So quick a model leaves the collector nowhere to hide."""
    rng = np.random.default_rng(0)
    hidden, output = rng.normal(size=(20, 64)), rng.normal(size=64) / 30
    log = Collector("bench", version="v1") if os.environ["ROBUST_AGENT_URL"] else None
    app = FastAPI()

    @app.post("/predict")
    async def predict(features: dict[str, float]):
        score = float(1 / (1 + np.exp(-np.maximum(np.array(list(features.values())) @ hidden, 0) @ output)))
        prediction = "leave" if score > 0.5 else "stay"
        if log:
            log.prediction(features, prediction, score=score)
        return {"prediction": prediction, "score": score}

    return app


def connect(stack, port, url, folder):
    command = f"-m uvicorn --factory benchmarks.collector_server:make_app --port {port} --log-level error"
    environment = os.environ | {"ROBUST_AGENT_URL": url, "ROBUST_AGENT_SPOOL": folder}
    server = stack.enter_context(subprocess.Popen([sys.executable, *command.split()], env=environment))
    stack.callback(server.terminate)
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while server.poll() is None:
        with suppress(ConnectionRefusedError):
            connection.connect()
            connection.close()  # uvicorn would close it while the others start
            return connection
        time.sleep(0.1)
    sys.exit("the model server did not start")


def latency(connection, body):
    start = time.perf_counter()
    connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    response.read()
    if response.status != 200:
        sys.exit(f"the model server answered {response.status}")
    return time.perf_counter() - start


def main():
    from tests.support.servers import Sidecar, free_port

    rng = np.random.default_rng(0)
    with ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
        up, hanging = (stack.enter_context(Sidecar(folder, SETTINGS)) for folder in folders)
        hanging.process.send_signal(signal.SIGSTOP)
        urls = {
            "no collector": "",
            "sidecar up": up.url,
            "sidecar down": f"http://127.0.0.1:{free_port()}",
            "sidecar hanging": hanging.url,
        }
        servers = {name: connect(stack, free_port(), url, folders[0]) for name, url in urls.items()}
        latencies = {name: [] for name in servers}
        # The servers take turns in a random order, so that the machine's noise falls on all alike.
        for _ in range(REQUESTS):
            body = json.dumps(dict(zip(NAMES, rng.normal(size=20).tolist(), strict=True))).encode()
            for name in rng.permutation(list(servers)):
                latencies[name].append(latency(servers[name], body))
            time.sleep(PAUSE)
    print(f"{'milliseconds':18}{'median':>8}{'p99':>8}{'p99.9':>8}")
    for name, seconds in latencies.items():
        figures = np.percentile(seconds[100:], [50, 99, 99.9]) * 1000
        print(f"{name:18}" + "".join(f"{figure:8.2f}" for figure in figures))


if __name__ == "__main__":
    main()
