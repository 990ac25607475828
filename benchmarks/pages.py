"""How long each page takes, and how much of its speed intake keeps while people reload.

python -m benchmarks.pages [--keep FOLDER] [busy | fleet | intake ...]
"""

import argparse
import html
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.shapes import binary
from benchmarks.timing import peak_megabytes, process_usage
from robust_agent import Agent
from tests.support.models import settings
from tests.support.servers import Sidecar, eventually

MODEL = {
    "task": "binary",
    "classes": [False, True],
    "positive": True,
    "reference": "reference.parquet",
    "segments": ["region"],
    "goals": [{"name": "accurate", "metric": "accuracy", "min": 0.76}],
}
SIZES = {"busy": (1, 1_000_000), "fleet": (50, 2_000)}
"""The models, and the rows of each one's week."""
AUDITED = 1_000
READERS, SECONDS, ROWS_A_POST = 16, 6, 100


def week(rows: int, seed: int) -> pl.DataFrame:
    """In its last two days, an input reaches the model too high."""
    random = np.random.default_rng(seed)
    columns = binary(random, rows)
    columns["n0"] += np.arange(rows) > rows * 5 / 7
    score = 1 / (1 + np.exp(-2 * columns["n0"]))
    offsets = pl.Series(np.sort(random.integers(7 * 86_400_000_000, size=rows))).cast(pl.Duration("us"))
    start = datetime.now(UTC) - timedelta(days=7)
    frame = pl.DataFrame(columns | {"score": score, "prediction": score > 0.5})
    return frame.with_columns(timestamp=offsets + start, id=pl.int_range(rows))


def sidecar_for(folder: Path, size: str) -> Sidecar:
    count, rows = SIZES[size]
    models = {f"m{number}": dict(MODEL) for number in range(count)}
    text = settings("sqlite:///a.db", models | {"posted": dict(MODEL)}, interval="1h")
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "robust-agent.yaml").write_text(text)
        pl.DataFrame(binary(np.random.default_rng(0), min(rows, 20_000))).write_parquet(
            folder / "reference.parquet"
        )
        with Agent.open(folder / "robust-agent.yaml") as agent:
            for seed, name in enumerate(models, 1):
                agent.ingest(name, week(rows, seed))
    return Sidecar(folder, text)


def addresses(sidecar: Sidecar) -> list[str]:
    eventually(lambda: "No agent has measured" not in sidecar.http.get("/").text, 900)
    found = re.search(r"models/m0/episodes/(\w+)", sidecar.http.get("/").text)
    assert found, "the planted fault has no episode"
    pages = ["", "?since=1h", "?since=90d", "/drift", "/metrics", "/segments", "/evidence"]
    pages += [
        "/segment?by=region&value=region+3",
        f"/episodes/{found[1]}",
        "/rows",
        f"/rows?episode={found[1]}",
    ]
    pages += ["/rows?show=wrong", "/rows?show=unusual", "/rows?where=n1>99"]
    parts = [f"/episodes/{found[1]}/explanation", "/search?show=wrong", "/report.html"]
    return ["/", *(f"/models/m0{page}" for page in pages + parts)]


def time_pages(sidecar: Sidecar, size: str) -> None:
    def cost(address: str, **form: object) -> tuple[float, float]:
        cpu, started = process_usage(sidecar.process.pid)[0], time.perf_counter()
        method = "POST" if form else "GET"
        answer = sidecar.http.request(method, address, data=form, follow_redirects=True).raise_for_status()
        assert "job failed" not in answer.text, html.unescape(answer.text[-3000:])
        return time.perf_counter() - started, process_usage(sidecar.process.pid)[0] - cpu

    def show(title: str, costs: Iterable[tuple[float, float]]) -> None:
        first, *later = costs
        again = map(statistics.median, zip(*later, strict=True))
        figures = "first {:5.2f} s {:5.2f} CPU s, then {:5.2f} s {:5.2f} CPU s".format(*first, *again)
        print(f"{size:7}{title:50}{figures}", flush=True)

    for address in addresses(sidecar):
        show(address, (cost(address) for _ in range(4)))
    audits = "/models/m0/audits"
    show("drawing an audit", (cost(audits, size=AUDITED) for _ in range(2)))
    audit = f"{audits}/{re.findall(r'>(audit-[0-9]+)<', sidecar.http.get(audits).text)[0]}"
    rows = (f"{audit}/review?reviewer=A&row={row}" for row in range(1, 101))
    show("an answer, and the next row", (cost(row, choice="true") for row in rows))
    for address in (audits, audit, "/models/m0"):
        show(f"{address}, with new answers", (cost(address) for _ in range(4)))
    print(f"{size:7}{'the sidecar':50}{peak_megabytes(sidecar.process.pid):.0f} MB")


def time_intake(sidecar: Sidecar) -> None:
    """One sender posts as fast as it is answered, alone and beside readers, in turns."""
    pages, stop = addresses(sidecar), threading.Event()
    body = week(ROWS_A_POST, 0).drop("id", "timestamp").write_json()

    def read(number: int) -> int:
        with httpx.Client(base_url=sidecar.url, timeout=200, trust_env=False) as http:
            answered = 0
            while not stop.is_set():
                answered += http.get(pages[(number + answered) % len(pages)]).is_success
            return answered

    for readers in (0, READERS, 0, READERS):
        stop.clear()
        with ThreadPoolExecutor(READERS) as pool:
            reading, waits = [pool.submit(read, number) for number in range(readers)], [0.0]
            while sum(waits) < SECONDS:
                started = time.perf_counter()
                sidecar.http.post("/v1/models/posted/predictions", content=body).raise_for_status()
                waits.append(time.perf_counter() - started)
            stop.set()
        print(
            f"{readers:2} readers, {sum(its.result() for its in reading):3} pages: "
            f"{ROWS_A_POST * len(waits[1:]) / sum(waits):7,.0f} rows a second, "
            f"the slowest post {max(waits):.2f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*SIZES, "intake"])
    parser.add_argument("--keep", type=Path, help="leave the databases here, and use those that are there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            size = part if part in SIZES else "busy"
            with sidecar_for((options.keep or Path(scratch)) / size, size) as sidecar:
                time_pages(sidecar, size) if part in SIZES else time_intake(sidecar)


if __name__ == "__main__":
    main()
