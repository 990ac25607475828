"""Each command and route on logs of awkward shapes.

python -m benchmarks.shapes [--keep FOLDER] [SHAPE...]
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl

from benchmarks.timing import AGENT, peak_megabytes, process_usage, run
from tests.support.servers import Sidecar, eventually

Random = np.random.Generator
Columns = dict[str, Any]


def binary(random: Random, rows: int, inputs: int = 20) -> Columns:
    columns: Columns = {f"n{i}": random.normal(size=rows) for i in range(inputs)}
    score = 1 / (1 + np.exp(-2 * columns["n0"]))
    outcome = random.random(rows) < score
    region = random.choice([f"region {i}" for i in range(10)], rows)
    return columns | {"region": region, "score": score, "prediction": score > 0.5, "outcome": outcome}


def many_classes(random: Random, rows: int) -> Columns:
    truth, logits = random.integers(1000, size=rows), random.normal(size=(rows, 1000)).astype(np.float32)
    logits[np.arange(rows), truth] += 4.5
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    names = np.array([f"c{i}" for i in range(1000)])
    columns = {f"score_{name}": scores[:, i] for i, name in enumerate(names)}
    return columns | {"size": random.normal(size=rows), "outcome": names[truth]}


def embedded(random: Random, rows: int) -> Columns:
    return binary(random, rows, 2) | {"embedding": random.normal(size=(rows, 768)).astype(np.float32)}


SHAPES: dict[str, tuple[Callable[[Random, int], Columns], int, int]] = {
    "small": (binary, 2_000, 7),
    "500-inputs": (lambda random, rows: binary(random, rows, 500), 100_000, 7),
    "1000-classes": (many_classes, 50_000, 7),
    "768-embedding": (embedded, 100_000, 7),
    "a-year": (binary, 1_000_000, 365),
    "a-row-a-second": (binary, 604_800, 7),
}
"""The columns, the rows, and the days that they span."""


def write_logs(folder: Path, shape: str) -> None:
    columns, rows, days = SHAPES[shape]
    random, start = np.random.default_rng(0), datetime.now(UTC) - timedelta(days=days)
    pl.DataFrame(columns(random, min(rows, 20_000))).write_parquet(folder / "reference.parquet")
    offsets = pl.Series(np.sort(random.integers(days * 86_400_000_000, size=rows))).cast(pl.Duration("us"))
    log = pl.DataFrame(columns(random, rows)).with_columns(timestamp=offsets + start, id=pl.int_range(rows))
    log.write_parquet(folder / "labelled.parquet", row_group_size=10_000)
    log.drop("outcome").write_parquet(folder / "predictions.parquet", row_group_size=10_000)
    outcomes = log.select("id", "outcome", pl.col("timestamp") + timedelta(minutes=1))
    outcomes.sample(fraction=0.9, shuffle=True, seed=0).write_parquet(folder / "outcomes.parquet")


def time_commands(folder: Path, shape: str) -> None:
    since = f"{SHAPES[shape][2]}d"
    commands = {
        "init": ["init", "reference.parquet", "--model", "m"],
        "compare": ["compare", "reference.parquet", "labelled.parquet"],
        "ingest": ["ingest", "predictions.parquet"],
        "ingest outcomes": ["ingest", "outcomes.parquet", "--outcomes"],
        "first report": ["report", "--since", since],
        "report": ["report", "--since", since],
        "report as HTML": ["report", "--since", since, "--format", "html"],
        "rows": ["rows", "--since", since],
        "rows --wrong": ["rows", "--since", since, "--wrong"],
        "rows --unusual": ["rows", "--since", since, "--unusual"],
        "audit draw": ["audit", "draw", "--model", "m", "--since", since, "--output", "audit.csv"],
        "export": ["export", "--model", "m", "--since", since, "--output", "export.parquet"],
        "forget": ["forget", "--model", "m", "--id", "17"],
        "evidence export": ["evidence", "export", "--since", since, "--output", "pack"],
    }
    for name, arguments in commands.items():
        print(f"{shape:16}{name:22}{run(folder, *AGENT, *arguments)}", flush=True)
        if name == "init" and shape != "1000-classes":
            with (folder / "robust-agent.yaml").open("a") as configuration:
                configuration.write("    segments: [region]\n")


def bodies(folder: Path) -> Iterator[tuple[str, str, str, bytes | str]]:
    """A title, a route, a content type and a body for each kind of post. The rows are new, and dated now."""
    log = pl.read_parquet(folder / "labelled.parquet", n_rows=1_000).drop("timestamp")

    def fresh(prefix: str) -> pl.DataFrame:
        return log.with_columns(id=pl.format("{}-{}", pl.lit(prefix), "id")).drop("outcome")

    fresh("parquet").write_parquet(parquet := io.BytesIO())
    yield "POST 1 row", "predictions", "application/json", fresh("one")[0].write_json()
    yield "POST 1,000 as JSON", "predictions", "application/json", fresh("json").write_json()
    yield "POST 1,000 as Parquet", "predictions", "application/parquet", parquet.getvalue()
    yield (
        "POST 1,000 outcomes",
        "outcomes",
        "text/csv",
        fresh("json")[["id"]].hstack([log["outcome"]]).write_csv(),
    )


def time_routes(folder: Path, shape: str) -> None:
    def show(title: str, request: Callable[[], httpx.Response]) -> None:
        started = time.perf_counter()
        request().raise_for_status()
        print(f"{shape:16}{title:22}{time.perf_counter() - started:6.3f} s", flush=True)

    with Sidecar(folder, (folder / "robust-agent.yaml").read_text()) as sidecar:
        run_seconds = eventually(partial(sidecar.gauge, "robust_run_duration_seconds"), 600)
        print(f"{shape:16}{'a run of the jobs':22}{run_seconds:6.3f} s")
        for path in ("/metrics", "/v1/report", "/"):
            show(f"GET {path}", partial(sidecar.http.get, path, params={"since": f"{SHAPES[shape][2]}d"}))
        for title, kind, content_type, body in bodies(folder):
            headers = {"content-type": content_type}
            show(title, partial(sidecar.http.post, f"/v1/models/m/{kind}", content=body, headers=headers))
        if shape == "a-row-a-second":
            print(f"{shape:16}{'a post a second':22}{trickle(sidecar, folder):6.1%} of a core")
        print(f"{shape:16}{'the sidecar':22}{peak_megabytes(sidecar.process.pid):6.0f} MB")


def trickle(sidecar: Sidecar, folder: Path) -> float:
    """The share of a core over two intervals, with a labelled row each second."""
    rows = pl.read_parquet(folder / "labelled.parquet", n_rows=60).drop("timestamp", "id")
    before, started = process_usage(sidecar.process.pid)[0], time.perf_counter()
    for row in rows.to_dicts():
        sidecar.http.post("/v1/models/m/predictions", json=row).raise_for_status()
        time.sleep(1)
    return (process_usage(sidecar.process.pid)[0] - before) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--keep", type=Path, help="leave the files and databases here, for profiling")
    options = parser.parse_args()
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / shape
            folder.mkdir(parents=True)
            write_logs(folder, shape)
            time_commands(folder, shape)
            time_routes(folder, shape)


if __name__ == "__main__":
    main()
