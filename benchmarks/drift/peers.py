"""Planted faults through robust-agent, NannyML and Evidently, on the same rows.

python -m benchmarks.drift.peers ../shared/data [--nannyml PYTHON] [--evidently PYTHON] [WORD...]

Faults begin as a week does, which suits the peers' chunks best. To add one, add a `Case`.
"""

import argparse
import json
import os
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.drift.logs import Log, load
from benchmarks.drift.losses import has_lasted, summary
from benchmarks.drift.planted import Fault, more_errors, outage, replay
from benchmarks.drift.streams import MONDAY
from robust_agent.config.schema import Features, Model
from robust_agent.core.times import DAY

PERIODS = {"nannyml": ("D", "W"), "evidently": ("W",)}
"""Evidently takes too long for years of days."""
NO_REPORTING = dict.fromkeys(
    (
        "DO_NOT_TRACK",
        "NML_DISABLE_USAGE_LOGGING",
        "NML_DISABLE_USER_ANALYTICS",
        "EVIDENTLY_DISABLE_TELEMETRY",
        "ITERATIVE_DO_NOT_TRACK",
    ),
    "1",
)
TIME = pl.col("timestamp").dt.epoch("us")


class Case(NamedTuple):
    name: str
    log: Log
    signal: str
    """`loss`, or a numeric input."""
    faults: dict[str, tuple[Fault, int]]
    """Each with the days in which it should be found."""


def cases(folder: Path, rng):
    errors = {"+30 points": (more_errors(30), 14), "+15 points": (more_errors(15), 40)}
    # The shortest log has no whole week, and neither peer takes several labels a row.
    for name in ("beijing_pm25", "bike_sharing", "electricity", "metro_traffic"):
        yield Case(name, load(folder / name), "loss", errors)
    yield Case(
        "bike_sharing humidity", load(folder / "bike_sharing"), "hum", {"Stuck at 0": (outage("hum", 0), 7)}
    )

    def broken(log, _):
        return log.served.with_columns(pl.col("x") + 2 * (pl.col("device") == "d17"))

    yield Case("devices", devices(rng), "x", {"2 sd on one device of 50": (broken, 7)})


def devices(rng, per_day=2000) -> Log:
    def days(first, last):
        size = (last - first) * per_day
        times = pl.Series(MONDAY + np.sort(rng.integers(first * DAY, last * DAY, size))).cast(
            pl.Datetime("us", "UTC")
        )
        device = np.char.add("d", rng.integers(50, size=size).astype(str))
        return pl.DataFrame({"timestamp": times, "x": rng.normal(size=size), "device": device}).with_columns(
            prediction=0.0
        )

    served = days(0, 70).with_columns(matured="timestamp")
    return Log(Model(task="regression", segments=("device",)), Features(numeric=("x",)), days(-28, 0), served)


def write(case: Case, rows: pl.DataFrame, path: Path) -> None:
    columns, classes = pl.col(case.signal), case.log.model.classes
    if case.signal == "loss":
        rows, columns = rows.drop_nulls("outcome"), pl.col("prediction", "outcome")
        columns = columns.replace_strict(classes, range(len(classes))) if classes else columns
    # NannyML wants scores, even for accuracy.
    scores = {f"score_{at}": f"score_{name}" for at, name in enumerate(classes) if f"score_{name}" in rows}
    rows.select(
        pl.col("timestamp").dt.replace_time_zone(None), columns, pl.col("^score$"), **scores
    ).write_parquet(path)


def prepare(case: Case, folder: Path, moments: int, rng):
    """The peers' files. Gives the faults' starts, and our alarms and delays."""
    log, week = case.log, 7 * DAY
    starts = sorted(MONDAY - (MONDAY - log.moment(rng)) // week * week for _ in range(moments))
    spoiled = [fault(log, rng) for fault, _ in case.faults.values()]
    folder.mkdir()
    (folder / "plan.json").write_text(json.dumps({"task": log.model.task, "signal": case.signal}))
    write(case, log.earlier, folder / "reference.parquet")
    write(case, log.served, folder / "rows untouched.parquet")
    for rows, (name, (_, days)) in zip(spoiled, case.faults.items(), strict=True):
        for start in starts:
            write(
                case,
                rows.filter(TIME.is_between(start, start + days * DAY, "left")),
                folder / f"rows {name} {start}.parquet",
            )
    alarms, delays = replay(log, spoiled, starts, case.signal)
    return starts, [alarm.onset for alarm in alarms], delays


def ask(peer: str, python: str, period: str, folder: str) -> dict:
    script = Path(__file__).with_name("peer.py")
    # Isolated, so that the modules beside the script cannot shadow the peer's own.
    subprocess.run(
        [python, "-I", script, peer, period, folder], check=True, cwd=folder, env=os.environ | NO_REPORTING
    )
    return json.loads(Path(folder, "alerts.json").read_text())


def show(case: Case, tool: str, onsets: list[int], delays, alerting: str = "") -> None:
    found = [
        f"{name}: {summary(its, days)}"
        for its, (name, (_, days)) in zip(delays, case.faults.items(), strict=True)
    ]
    false = sum(not has_lasted(case.log, onset) for onset in onsets) if case.signal == "loss" else ""
    print("", case.name, tool, "; ".join(found), len(onsets), false, alerting, "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("logs", type=Path)
    parser.add_argument("wanted", nargs="*")
    parser.add_argument("--moments", type=int, default=10)
    parser.add_argument("--seed", type=int, default=10_000)
    for peer in PERIODS:
        parser.add_argument(f"--{peer}", metavar="PYTHON")
    options = parser.parse_intermixed_args()
    rng = np.random.default_rng(options.seed)
    chosen = [
        it for it in cases(options.logs, rng) if any(word in it.name for word in options.wanted or [""])
    ]
    with tempfile.TemporaryDirectory() as folder:
        ours = [prepare(case, Path(folder, case.name), options.moments, rng) for case in chosen]
        theirs = {
            f"{peer}, {period}": ask(peer, python, period, folder)
            for peer, periods in PERIODS.items()
            for period in periods
            if (python := getattr(options, peer))
        }
    print("| Log | Tool | In time, median days | Alarms untouched | With no lasting rise | Chunks alerting |")
    print("|---" * 6 + "|")
    for case, (starts, onsets, delays) in zip(chosen, ours, strict=True):
        show(case, "robust-agent", onsets, delays)
        for tool, alerts in theirs.items():
            untouched = alerts[f"{case.name}/rows untouched"]
            # Alerts in a row are one alarm, which began where the chunk before them ended.
            chunks = [(case.log.production.timestamps[0], False), *untouched]
            onsets = [began for (began, was), (_, now) in pairwise(chunks) if now and not was]
            last = [
                [alerts[f"{case.name}/rows {name} {start}"][-1] for start in starts] for name in case.faults
            ]
            ends, found = np.array(last).transpose(2, 0, 1)
            delays = np.where(found, (ends - starts) / DAY, np.inf)
            show(case, tool, onsets, delays, f"{np.mean([alert for _, alert in untouched]):.0%}")


if __name__ == "__main__":
    main()
