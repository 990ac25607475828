"""What a logged row of 20 inputs costs: the calling thread, the whole process, and the sidecar's decoding.

python -m benchmarks.collector
"""

import json
import logging
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from robust_collectors import Collector

ROWS = 40_000
BATCH = 1000
ROUNDS = 7
NAMES = [f"feature_{place}" for place in range(20)]


class Sink(BaseHTTPRequestHandler):
    """Stands in for the sidecar, in a process of its own, whose work is no cost to the model's."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"accepted": 0}')

    def log_message(self, *_):
        pass


def cases(log, logger):
    """Each is a function that logs ROWS rows."""
    rng = random.Random(0)
    dicts = [{name: rng.gauss(0, 1) for name in NAMES} for _ in range(BATCH)]
    matrix = np.array([list(row.values()) for row in dicts])
    scalars = [dict(zip(NAMES, row, strict=True)) for row in matrix]
    ids = [f"request-{row}" for row in range(ROWS)]
    labels, scores = np.array(["leave"] * BATCH), np.full(BATCH, 0.83)

    def with_logging():
        for id, row in zip(ids, dicts * (ROWS // BATCH), strict=True):
            logger.info(json.dumps({"id": id, "features": row, "prediction": "leave", "score": 0.83}))

    def singly(rows, ids):
        def run():
            for id, row in zip(ids, rows * (ROWS // BATCH), strict=True):
                log.prediction(row, prediction="leave", score=0.83, id=id)

        return run

    def in_batches(table):
        def run():
            for start in range(0, ROWS, BATCH):
                log.predictions(table, labels, score=scores, id=ids[start : start + BATCH])

        return run

    return {
        "logging with json.dumps": with_logging,
        "dict, the caller's id": singly(dicts, ids),
        "dict, a generated id": singly(dicts, [None] * ROWS),
        "dict of numpy scalars": singly(scalars, ids),
        "numpy row": singly(list(matrix), ids),
        "batch, numpy": in_batches(matrix),
        "batch, pandas": in_batches(pd.DataFrame(matrix, columns=NAMES)),
        "batch, polars": in_batches(pl.DataFrame(matrix, schema=NAMES)),
    }


def cost(run, log):
    """CPU microseconds a row: of the calling thread, and of all threads until everything is delivered."""
    thread, process = time.thread_time(), time.process_time()
    run()
    thread = time.thread_time() - thread
    if not log.flush(60):
        sys.exit(f"records were not delivered: {log.dropped}")
    return np.array([thread, time.process_time() - process]) / ROWS * 1e6


def decoding_cost():
    from robust_agent.records.collected import decode_batch

    class Keep(list):
        def send(self, kind, body):
            self.append(body)

    bodies = Keep()
    with Collector("bench", version="v1", transport=bodies, block=True) as log:
        cases(log, None)["dict, the caller's id"]()
    costs = []
    for _ in range(ROUNDS):
        start = time.process_time()
        rows = sum(decode_batch(body).frame.height for body in bodies)
        costs.append((time.process_time() - start) / rows * 1e6)
    return statistics.median(costs)


def start_cost(folder, url):
    """Milliseconds in a new interpreter: to import, and then to make the first collector."""
    program = (
        "from time import thread_time as t; a = t(); from robust_collectors import Collector; b = t();"
        f"Collector('bench', url={url!r}, spool={folder!r}); print(b - a, t() - b)"
    )
    compiled = {"PYTHONPYCACHEPREFIX": folder}  # with bytecode, as pip installs it
    runs = [subprocess.check_output([sys.executable, "-c", program], env=compiled).split() for _ in range(15)]
    return np.median(np.array(runs, dtype=float), axis=0) * 1000


def main():
    server = HTTPServer(("127.0.0.1", 0), Sink)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    with tempfile.TemporaryDirectory() as folder:
        logger = logging.getLogger("baseline")
        logger.setLevel(logging.INFO)
        logger.addHandler(logging.FileHandler(Path(folder, "log.jsonl")))
        with Collector("bench", version="v1", url=url, spool=folder, feature_names=NAMES) as log:
            runs = cases(log, logger)
            costs = np.median([[cost(run, log) for run in runs.values()] for _ in range(ROUNDS)], axis=0)
        print(f"{'CPU microseconds a row':26}{'caller':>8}{'cheaper':>9}{'all threads':>13}{'cheaper':>9}")
        for name, own, ratio in zip(runs, costs, costs[0] / costs, strict=True):
            print(f"{name:26}{own[0]:8.2f}{ratio[0]:8.1f}x{own[1]:13.2f}{ratio[1]:8.1f}x")
        print("import {:.0f} ms, first collector {:.0f} ms".format(*start_cost(folder, url)))
    print(f"decoding in the sidecar: {decoding_cost():.2f} microseconds a row")


if __name__ == "__main__":
    main()
