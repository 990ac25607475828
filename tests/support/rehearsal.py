"""Killing things at random moments under load, and comparing the outcome with an undisturbed run's."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import httpx
import polars as pl
import pytest

from robust_agent import Agent
from tests.support.models import START, churn_log, open_agent, settings, with_reference
from tests.support.servers import Sidecar

ROWS_A_POST = 250
SPAN_OF_A_POST = timedelta(hours=1)


def batch(number):
    """Predictions and their late outcomes. From the twentieth batch on, `age` has drifted."""
    log = churn_log(ROWS_A_POST, number, START + number * SPAN_OF_A_POST, SPAN_OF_A_POST, f"{number}-")
    log = log.with_columns(pl.col("age") + (15 if number >= 20 else 0))
    outcomes = log.select("id", "outcome", pl.col("timestamp") + timedelta(minutes=5))
    return [("predictions", log.drop("outcome")), ("outcomes", outcomes)]


def send_until(stop, sidecars):
    """A post is repeated only if it was not acknowledged. Gives the number of batches."""
    number = 0
    while not stop.is_set() or number < 30:
        for kind, frame in batch(number):
            while not acknowledged(random.choice(sidecars), kind, frame):
                time.sleep(0.05)
        number += 1
    return number


def acknowledged(sidecar, kind, frame):
    try:
        answer = sidecar.http.post(
            f"/v1/models/churn/{kind}",
            content=frame.write_ndjson(),
            headers={"content-type": "application/x-ndjson"},
        )
    except httpx.TransportError:
        return False
    assert answer.status_code in (200, 503), answer.text
    return answer.status_code == 200


def kill_an_agent(sidecars):
    victim = random.choice(sidecars)
    victim.stop(signal.SIGKILL)
    victim.start()


def rehearse(folder, database, *, times, agents=1, disturb=kill_an_agent, longest_calm=2.0):
    """Gives the number of rows sent."""
    random.seed(0)
    model = with_reference(folder, 5_000, segments=["region"])
    stop = threading.Event()
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        sidecars = [
            Sidecar(folder, settings(database, {"churn": model}, interval="0.2s")) for _ in range(agents)
        ]
        for sidecar in sidecars:
            stack.push(sidecar.start(wait=False))  # together, so that they race to migrate
        for sidecar in sidecars:
            sidecar.wait_until_up()
        sending = pool.submit(send_until, stop, sidecars)
        try:
            for _ in range(times):
                time.sleep(random.uniform(0, longest_calm))
                disturb(sidecars)
        finally:
            stop.set()
        batches = sending.result()
        with Agent.open(sidecars[0].config) as agent:
            disturbed = findings(agent, batches)
    with open_agent(folder, f"sqlite:///{folder / 'calm.db'}", model) as agent:
        for place, kind in enumerate(("predictions", "outcomes")):
            rows = pl.concat(batch(number)[place][1] for number in range(batches))
            agent.ingest("churn", rows, outcomes=kind == "outcomes")
        calm = findings(agent, batches)
    assert disturbed["counts"]["predictions"] == disturbed["counts"]["labelled"] == batches * ROWS_A_POST
    assert calm["episodes"]
    assert disturbed.pop("metrics") == pytest.approx(calm.pop("metrics"), rel=1e-9)
    assert disturbed == calm
    return batches * ROWS_A_POST


def findings(agent, batches):
    report = agent.report(START, START + batches * SPAN_OF_A_POST)["models"]["churn"]
    return {
        "metrics": {name: found["value"] for name, found in report["metrics"].items() if found["value"]},
        "segments": {value: found["counts"] for value, found in report["segments"]["region"].items()},
        "episodes": [episode["changes"] for episode in report["drift"]["episodes"]],
        "histograms": {name: found["histogram"] for name, found in report["drift"]["features"].items()},
        **{part: report[part] for part in ("counts", "confusion", "failures")},
    }


def restarting(server):
    def restart(_):
        server.stop()
        server.start(durable=True)

    return restart
