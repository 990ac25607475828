"""How long a scrape of many wide models takes, and what an idle sidecar costs.

python -m benchmarks.scrape
"""

import statistics
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl
import sqlalchemy as sa

from robust_agent import Agent
from robust_agent.store.schema import model_state
from tests.support.models import BINARY, churn_log, days_ago, settings
from tests.support.servers import Sidecar, eventually

MODELS = 50
INPUTS = 100
ROWS = 2_000
BUSY_SECONDS = 40
IDLE_SECONDS = 120


def wide_log(seed, start):
    log = churn_log(ROWS, seed, start)
    more = np.random.default_rng(seed).standard_normal((ROWS, INPUTS - 3))
    return log.hstack(pl.DataFrame(more, [f"input_{number}" for number in range(INPUTS - 3)]))


def fleet(folder, count, **top):
    """The settings of that many models, each with a week of rows up to the present."""
    wide_log(0, days_ago(14)).write_parquet(folder / "reference.parquet")
    goal = {"name": "recall-floor", "metric": "recall", "min": 0.7}
    model = BINARY | {"reference": "reference.parquet", "segments": ["region"], "goals": [goal]}
    models = {f"model-{number}": model for number in range(count)}
    (folder / "load.yaml").write_text(text := settings("sqlite:///fleet.db", models, **top))
    with Agent.open(folder / "load.yaml") as agent:
        for seed, name in enumerate(models, 1):
            agent.ingest(name, wide_log(seed, days_ago(7)))
    return text, list(models)


def wait_for_results(sidecar, names):
    eventually(lambda: sidecar.http.get("/metrics").text.count("\nrobust_model_info{") == len(names), 900)


def timed_scrape(sidecar):
    """With a client that adds little of its own."""
    began = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", sidecar.port)) as connection:
        connection.request("GET", "/metrics")
        body = connection.getresponse().read()
    return time.perf_counter() - began, body


def cpu_seconds(body):
    return float(body.rpartition(b"\nrobust_process_cpu_seconds_total ")[2].split()[0])


def scrapes_in_a_row(sidecar):
    """The seconds that each took, and the agent's CPU seconds from one to the next."""
    found = [(seconds, cpu_seconds(body)) for seconds, body in map(timed_scrape, [sidecar] * 50)]
    seconds, used = zip(*found, strict=True)
    return seconds, np.diff(used)


def show_scrapes(title, seconds):
    median, p95, worst = (1000 * value for value in np.quantile(seconds, [0.5, 0.95, 1]))
    print(f"{title}: median {median:.0f} ms, 95% {p95:.0f} ms, worst {worst:.0f} ms, of {len(seconds)}")


def scrapes_while_results_come(sidecar, names):
    """Every model gets new rows before each run, so every run measures and writes out all afresh."""
    seconds, end = [], time.monotonic() + BUSY_SECONDS
    row = wide_log(0, days_ago(1)).drop("id", "timestamp").row(0, named=True)
    while time.monotonic() < end:
        name = names[len(seconds) % len(names)]
        sidecar.http.post(f"/v1/models/{name}/predictions", json=row).raise_for_status()
        seconds.append(timed_scrape(sidecar)[0])
        time.sleep(0.2)
    return seconds


def idle_share(sidecar):
    """Nothing comes, but old rows still leave the windows. With a scrape every 15 s."""

    def used():
        return cpu_seconds(timed_scrape(sidecar)[1]), time.monotonic()

    first = used()
    for _ in range(IDLE_SECONDS // 15):
        time.sleep(15)
        last = used()
    return (last[0] - first[0]) / (last[1] - first[1])


def stored_bytes(folder, name):
    size = sa.select(sa.func.length(model_state.c.value)).where(model_state.c.name == name)
    with Agent.open(folder / "load.yaml") as agent, agent.database.session() as session:
        return statistics.mean(session.execute(size).scalars())


def measure(folder, count):
    text, names = fleet(folder, count)
    print(f"Models: {count}, each with {INPUTS} inputs")
    with Sidecar(folder, text) as sidecar:
        wait_for_results(sidecar, names)
        body = timed_scrape(sidecar)[1]
        series = sum(not line.startswith(b"#") for line in body.splitlines())
        print(f"  {series:,} series, {len(body) / 1e6:.1f} MB")
        print(f"  idle: {idle_share(sidecar):.2%} of a core", flush=True)
        seconds, used = scrapes_in_a_row(sidecar)
        show_scrapes("  scrape", seconds)
        show_scrapes("  the agent's CPU time for it", used)
        show_scrapes("  scrape while new results come", scrapes_while_results_come(sidecar, names))
    run, results = (stored_bytes(folder, name) for name in ("run", "results"))
    print(f"  stored for a model: {run:,.0f} bytes at each run, {results:,.0f} when its results change")


if __name__ == "__main__":
    for count in (1, MODELS):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), count)
