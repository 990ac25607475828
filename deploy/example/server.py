"""A model server that logs with the collector. It also plays its own customers, whose outcomes come late."""

import argparse
import http.client
import random
import signal
import sys
import threading
import time
from collections import deque
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec
from churn import Customer, draw, predict

from robust_collectors import Collector

MOST_BODY_BYTES = 4096


class Handler(BaseHTTPRequestHandler):
    def __init__(self, log: Collector, *connection: Any) -> None:
        self.log = log
        super().__init__(*connection)

    def do_GET(self) -> None:
        """Healthy whatever has become of the monitor."""
        self.answer(200, {"status": "ok"})

    def do_POST(self) -> None:
        started = time.perf_counter()
        try:
            customer = self.read_customer()
            prediction, score = predict(customer)
        except (ValueError, KeyError) as error:
            self.answer(400, {"error": f"send a customer's age, spend, plan and region: {error}"})
            return
        id = self.log.prediction(customer, prediction, score=score, latency=time.perf_counter() - started)
        self.answer(200, {"id": id, "prediction": prediction, "score": score})

    def read_customer(self) -> Customer:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= MOST_BODY_BYTES:
            raise ValueError(f"the body may hold {MOST_BODY_BYTES} bytes")
        return msgspec.json.decode(self.rfile.read(length), type=Customer)

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(msgspec.json.encode(body))

    def log_request(self, *_: object) -> None:
        """Its own traffic would fill the log."""


def ask(port: int, customer: Customer) -> str:
    """The id of the server's prediction."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/predict", msgspec.json.encode(customer))
        return str(msgspec.json.decode(connection.getresponse().read())["id"])


def play_customers(log: Collector, port: int, rate: float, delay: float) -> None:
    chance = random.Random()
    awaited: deque[tuple[float, str, str]] = deque()
    while True:
        time.sleep(chance.expovariate(rate))
        customer, outcome = draw(chance)
        awaited.append((time.monotonic() + delay, ask(port, customer), outcome))
        while awaited and awaited[0][0] <= time.monotonic():
            _, id, outcome = awaited.popleft()
            log.outcome(id, outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--rate", type=float, default=10, help="customers a second")
    parser.add_argument("--delay", type=float, default=60, help="seconds until an outcome is known")
    arguments = parser.parse_args()

    # As a container's first process, it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Collector("churn", version="v1") as log:
        server = ThreadingHTTPServer((arguments.host, arguments.port), partial(Handler, log))
        traffic = partial(play_customers, log, arguments.port, arguments.rate, arguments.delay)
        threading.Thread(target=traffic, daemon=True).start()
        server.serve_forever()


if __name__ == "__main__":
    main()
