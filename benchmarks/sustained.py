"""Collector to sidecar to gauges, flat out; then single-row posts; then idle.

python -m benchmarks.sustained [--postgresql] [--random-ids] [--outcomes] [--rows N] [--prefill N]
"""

import argparse
import asyncio
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from benchmarks.timing import peak_megabytes, process_usage
from robust_agent import Agent
from robust_collectors import Collector
from tests.support.models import settings
from tests.support.servers import Postgres, Sidecar, eventually

MODEL = {"task": "binary", "classes": ["0", "1"], "positive": "1", "reference": "reference.parquet"}
CONNECTIONS = 64
LABEL_DELAY_ROWS = 200_000
POST = b"POST /v1/models/m/predictions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"


def rows(count: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    inputs = {f"n{i}": random.normal(size=count) for i in range(15)}
    categories = {
        f"c{i}": pl.Series(random.integers(3 + 4 * i, size=count)).cast(pl.String) for i in range(5)
    }
    score = 1 / (1 + np.exp(-2 * inputs["n0"]))
    answers = {"score": score, "prediction": score > 0.5, "outcome": random.random(count) < score}
    frame = pl.DataFrame(inputs | categories | answers)
    return frame.with_columns(
        *(pl.format("v{}", name).alias(name) for name in categories), pl.col(pl.Boolean).cast(pl.Int8)
    )


def random_ids(count: int) -> list[str]:
    return [uuid.uuid4().hex for _ in range(count)]


def prefill(sidecar: Sidecar, count: int, random: bool) -> None:
    with Agent.open(sidecar.config) as agent:
        for seed in range(count // 500_000):
            frame = rows(500_000, seed).drop("outcome")
            agent.ingest("m", frame.with_columns(id=pl.Series(random_ids(frame.height))) if random else frame)
            agent.report()


def send(sidecar: Sidecar, options: argparse.Namespace) -> None:
    """A call a row, as a model server makes them. One input has drifted, so every detector is at work."""
    sample = rows(100_000, 99).with_columns(pl.col("n1") + 1)
    outcomes, waiting = sample.drop_in_place("outcome").to_list(), deque()
    calls = list(
        zip(sample.drop("score", "prediction").to_dicts(), sample["prediction"], sample["score"], strict=True)
    )
    with Collector("m", url=sidecar.url, spool=False, block=True) as log:
        for number in range(options.rows):
            features, prediction, score = calls[number % len(calls)]
            id = log.prediction(
                features, prediction, score=score, id=uuid.uuid4().hex if options.random_ids else None
            )
            if options.outcomes:
                waiting.append((id, outcomes[number % len(calls)]))
                if len(waiting) > LABEL_DELAY_ROWS:
                    log.outcome(*waiting.popleft())
        assert log.flush(timeout=600)


def sample_memory(pid: int, samples: list[float], stop: threading.Event) -> None:
    while not stop.wait(0.25):
        samples.append(process_usage(pid)[1])


def flat_out(sidecar: Sidecar, options: argparse.Namespace) -> None:
    pid, memory, stop = sidecar.process.pid, list[float](), threading.Event()
    threading.Thread(target=sample_memory, args=(pid, memory, stop)).start()
    started, cpu = time.perf_counter(), process_usage(pid)[0]
    send(sidecar, options)
    acknowledged = time.perf_counter() - started
    eventually(lambda: sidecar.gauge("robust_predictions_total") == options.prefill + options.rows, 3600)
    shown = time.perf_counter() - started
    stop.set()
    cpu_a_row = (process_usage(pid)[0] - cpu) / options.rows
    print(f"stored {options.rows / acknowledged:,.0f} rows/s; gauges {shown - acknowledged:.1f} s later")
    print(f"end to end {options.rows / shown:,.0f} rows/s; sidecar {cpu_a_row * 1e6:.1f} CPU µs a row")
    quarters = [round(part.max()) for part in np.array_split(np.array(memory), 4)]
    print(f"peak {peak_megabytes(pid):.0f} MB; sampled, by quarter: {quarters}", flush=True)


async def post_singly(port: int, bodies: Iterator[bytes]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for body in bodies:
        writer.write(POST % (len(body), body))
        assert b'"accepted":1' in await reader.readuntil(b"]}")
    writer.close()


async def single_rows(sidecar: Sidecar, connections: int, count: int) -> None:
    records = (
        rows(count, connections).drop("outcome").with_columns(id=pl.Series(random_ids(count))).to_dicts()
    )
    bodies = iter([msgspec.json.encode(record) for record in records])
    started = time.perf_counter()
    await asyncio.gather(*(post_singly(sidecar.port, bodies) for _ in range(connections)))
    print(f"single rows, {connections} connections: {count / (time.perf_counter() - started):,.0f} posts/s")


def idle(sidecar: Sidecar, seconds: int) -> None:
    time.sleep(45)
    before = process_usage(sidecar.process.pid)[0]
    time.sleep(seconds)
    cpu, megabytes = process_usage(sidecar.process.pid)
    print(f"idle: {(cpu - before) / seconds:.2%} of a core, {megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--random-ids", action="store_true")
    parser.add_argument("--outcomes", action="store_true", help="log one for each row, some seconds later")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--prefill", type=int, default=0, help="rows stored first, in multiples of 500,000")
    parser.add_argument(
        "--idle", type=int, default=0, help="seconds; also leaves the interval at its default"
    )
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = "sqlite:///sustained.db"
        if options.postgresql:
            server = Postgres().start(durable=True)
            stack.callback(server.remove)
            database = server.new_database()
        rows(50_000, 1_000).write_parquet(folder / "reference.parquet")
        sidecar = Sidecar(folder, settings(database, {"m": MODEL}, interval="30s" if options.idle else "10s"))
        prefill(sidecar, options.prefill, options.random_ids)
        stack.enter_context(sidecar)
        eventually(lambda: sidecar.gauge("robust_predictions_total") == options.prefill, 3600)
        flat_out(sidecar, options)
        time.sleep(15)  # until the detectors have read the last rows
        asyncio.run(single_rows(sidecar, 1, 300))
        asyncio.run(single_rows(sidecar, CONNECTIONS, 10_000))
        if options.idle:
            idle(sidecar, options.idle)


if __name__ == "__main__":
    main()
