"""Serving the simulated week through the real collector and sidecar."""

import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from robust_agent.api import Agent
from robust_agent.config.receivers import Receiver
from robust_agent.core import times
from robust_agent.core.errors import StoreError
from robust_agent.core.times import DAY
from robust_agent.demo import audit, benchmark, trial
from robust_agent.demo.folder import MODEL, configure
from robust_agent.demo.traffic import FAULT_AFTER, FAULT_GAIN, FAULTY_INPUT, INPUTS, Traffic
from robust_agent.render.document import Document
from robust_agent.sections.display.wording import moment
from robust_agent.server.sidecar import Sidecar
from robust_collectors import Collector

_REFERENCE_ROWS = 8_000
_PRODUCTION_ROWS = 20_000


@contextmanager
def simulated_week(
    folder: Path, tell: Callable[[str], None], *, usual_port: bool, webhook: str | None = None
) -> Iterator[tuple[Document, str]]:
    """Gives the week's report and the address of the sidecar, which stays up inside the block."""
    tell("Real: a small neural network, trained now on the UCI image segments that river ships;")
    tell("      the collector, the sidecar, the database and the report.")
    traffic, start = Traffic(), times.now() - 7 * DAY + 5 * times.MINUTE
    fault = moment(times.to_datetime(start + FAULT_AFTER))
    tell("Simulated: the week's clock, three cameras, late labels, two reviewers, and a sensor fault:")
    tell(f"      from {fault}, day five, {FAULTY_INPUT} reads {FAULT_GAIN:.0%} of its true value.\n")
    reference = traffic.week(start - 7 * DAY, _REFERENCE_ROWS, faulty=False)
    reference.drop("known").write_parquet(folder / "reference.parquet")
    config = replace(configure(folder), notify=(Receiver(url=webhook),) if webhook else ())
    if not (usual_port and _is_free(config.listen)):
        config = replace(config, listen="127.0.0.1:0")
    with Agent(config) as agent, Sidecar(agent) as sidecar:
        week = traffic.week(start, _PRODUCTION_ROWS, faulty=True).with_row_index("id")
        _serve(week, sidecar.url, folder)
        trial.run(agent, MODEL, traffic, week, folder)
        audit.run(agent, MODEL, week, folder)
        benchmark.run(agent, MODEL, traffic, folder)
        yield agent.report("7d"), sidecar.url


def _is_free(address: str) -> bool:
    host, port = address.split(":")
    try:
        socket.create_server((host, int(port))).close()
    except OSError:
        return False
    return True


def _serve(week: pl.DataFrame, url: str, folder: Path) -> None:
    now = times.to_datetime(times.now())
    week = week.filter(pl.col("timestamp") < now)
    label = pl.when(pl.col("known") < now).then("outcome")
    week.with_columns(label, version=pl.lit("v1")).drop("known").write_parquet(folder / "last-week.parquet")
    with tempfile.TemporaryDirectory() as spool, Collector(MODEL, version="v1", url=url, spool=spool) as log:
        for row in week.iter_rows(named=True):
            features = {name: row[name] for name in (*INPUTS, "camera")}
            log.prediction(
                features, row["prediction"], score=row["score"], id=row["id"], timestamp=row["timestamp"]
            )
        for id, outcome, known in (
            week.filter(pl.col("known") < now).sort("known")["id", "outcome", "known"].iter_rows()
        ):
            log.outcome(id, outcome, timestamp=known)
        if not log.flush(timeout=60):
            raise StoreError("the demo's sidecar did not store the week in time")
