"""Run at a release: keeps what that release stores, and what it reports from it.

    python -m tests.upkeep.record_release SCHEMA

It uses only the commands and the collector, so that it runs on any release.
"""

import io
import lzma
import subprocess
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from robust_collectors import Collector
from tests.support.models import BINARY, START, churn_log, settings
from tests.support.servers import Postgres, program, run_command

FOLDER = Path(__file__).parent / "released"
WINDOW = "--since", "2026-03-02", "--until", "2026-03-20"
REPORTS = {
    "report.json": WINDOW,
    "frozen-days.json": ("--since", "2026-03-02", "--until", "2026-03-05"),
    "until-now.json": ("--since", "2026-03-02"),
}
SQLITE = "sqlite:///released.db"
SPOOL_URL = "http://127.0.0.1:1"
"""Nothing listens there. A spool's folder is named after its address."""
SPOOLED_ROWS = 40

_PERIOD = {"since": "2026-03-02", "until": "2026-03-04"}
MODELS = {
    "churn": BINARY
    | {
        "reference": _PERIOD,
        "segments": ["region"],
        "goals": [{"name": "floor", "metric": "recall", "min": 0.6}],
    },
    "region": {"task": "multiclass", "classes": ["north", "south", "west"], "segments": ["plan"]},
    "demand": {
        "task": "regression",
        "features": {"numeric": ["age", "spend"], "categorical": ["region"], "vector": ["shape"]},
        "reference": "demand-reference.parquet",
        "domain": {"age": {"min": 20, "max": 60}},
        "outcomes": {"wait": "1d"},
        "segments": ["region"],
        "goals": [{"name": "holds", "metric": "rmse", "max_drop": 0.5, "each": "region"}],
    },
    "tags": {"task": "multilabel", "classes": ["a", "b", "c"], "reference": _PERIOD, "segments": ["region"]},
    "fresh": BINARY,
}
_TRIAL = {"name": "t", "model": "churn", "design": "single", "version": "v1", "goals": ["floor"]}
_BENCHMARK = {
    "name": "noise",
    "model": "churn",
    "data": "benchmark.parquet",
    "versions": {"v1": "network.py:predict"},
    "perturbations": {"noise": {"severities": [0.1, 1]}},
}
_NETWORK = 'def predict(rows):\n    return ["leave" if x > 0.2 else "stay" for x in rows["spend"]]\n'


def configure(folder, database, **top):
    (folder / "robust-agent.yaml").write_text(settings(database, MODELS, **top))


def _days(seed, first, count, prefix="r"):
    """Busy days keep totals, and quiet ones loose records, so the last day of four is quiet."""
    log = churn_log(600 * count, seed, START + timedelta(days=first), timedelta(days=count), prefix)
    place = pl.int_range(pl.len())
    log = log.filter((pl.col("timestamp").dt.day() % 4 != 0) | (place % 20 == 0))
    return log.with_columns(pl.col("age", "spend", "score").round(3), version=pl.lit("v1"))


def _regions(log):
    rest = 1 - pl.col("score")
    plan = pl.when(pl.col("age") > 40).then(pl.lit("plus")).otherwise(pl.lit("basic"))
    scores = {"score_north": "score", "score_south": rest * 0.7, "score_west": rest * 0.3}
    return log.select("id", "timestamp", "age", plan=plan, outcome="region", **scores)


def _demand(log):
    random, place = np.random.default_rng(log.height), pl.int_range(pl.len())
    prediction = (100 + 10 * log["spend"]).round(2)
    return log.select(
        *("id", "timestamp", "version", "age", "spend", "region"),
        shape=pl.Series(random.normal(size=(log.height, 4)).round(2).tolist()),
        prediction=pl.when(place % 97 != 0).then(prediction),
        error=pl.when(place % 97 == 0).then(pl.lit("Timeout")),
        outcome=(prediction + random.normal(0, 3, log.height)).round(2),
        unit=pl.format("store-{}", place % 60),
        latency=pl.Series(random.exponential(0.02, log.height).round(4)),
        censored=place % 50 == 1,
    )


def _tags(log):
    random = np.random.default_rng(log.height)
    scores = random.beta(0.6, 0.6, (log.height, 3)).round(3)
    names = np.array(MODELS["tags"]["classes"])
    return log.select(
        *("id", "timestamp", "spend", "region"),
        prediction=pl.Series([names[row].tolist() for row in scores > 0.5]),
        outcome=pl.Series([names[row].tolist() for row in random.random(scores.shape) < scores]),
        **{f"score_{name}": scores[:, place] for place, name in enumerate(names)},
    )


class _Recording:
    def __init__(self, folder, database):
        self.folder, self.database = folder, database

    def run(self, *arguments):
        done = run_command(self.folder, *arguments)
        # A release reports on the other models even where it cannot read its own blocks of fresh labels.
        assert done.returncode == 0 or "fresh: the drift job failed" in done.stderr, done.stderr
        return done.stdout

    def ingest(self, model, rows, *flags):
        rows.write_parquet(self.folder / "rows.parquet")
        self.run("ingest", "rows.parquet", "--model", model, *flags)

    def fill(self):
        _demand(_days(9, -4, 2)).write_parquet(self.folder / "demand-reference.parquet")
        configure(self.folder, self.database)
        log = _days(1, 0, 8)
        self.ingest("churn", log.drop("outcome"))
        self.ingest("churn", log.select("id", "outcome", "timestamp"), "--outcomes")
        shadow = log.select(
            "id", "timestamp", score=(pl.col("score") * 0.9).round(3), prediction="prediction"
        )
        self.ingest("churn", shadow, "--version", "v2", "--shadow")
        for model, shape in {"region": _regions, "demand": _demand, "tags": _tags}.items():
            self.ingest(model, shape(log))
        self._evidence(log)
        self.run("forget", "--model", "churn", "--id", log["id"][-1])
        configure(self.folder, self.database, retention={"rows": f"{(datetime.now(UTC) - START).days - 4}d"})
        self.run("report")
        configure(self.folder, self.database)
        self._open_episodes()
        self._fresh_labels()
        self.run("evidence", "export", "--model", "churn", "--since", "2026-03-02", "--output", "pack.zip")
        self._waiting_work()

    def _evidence(self, log):
        folder = self.folder
        (folder / "trial.yaml").write_text(yaml.safe_dump(_TRIAL | {"start": "2026-03-07", "duration": "2d"}))
        self.run("trial", "start", "trial.yaml", "--retrospective")
        self.run(
            "incident", "add", "A gap", "--model", "churn", "--severity", "minor", "--occurred", "2026-03-08"
        )
        self.run("audit", "draw", "--model", "churn", *WINDOW, "--size", 200, "--output", "audit.csv")
        asked = pl.read_csv(folder / "audit.csv", infer_schema=False).drop("outcome")
        answers = asked.join(log.select("id", "outcome"), on="id", maintain_order="left")
        answers.with_columns(reviewer=pl.lit("simulated")).write_csv(folder / "audit.csv")
        self.run("audit", "record", "audit.csv")
        log.head(300).select("age", "spend", "outcome").write_parquet(folder / "benchmark.parquet")
        (folder / "network.py").write_text(_NETWORK)
        (folder / "benchmark.yaml").write_text(yaml.safe_dump(_BENCHMARK))
        self.run("benchmark", "benchmark.yaml")

    def _open_episodes(self):
        moved = _days(2, 8, 2, "moved").with_columns(pl.col("spend") + 2)
        self.ingest("churn", moved)
        self.ingest("demand", _demand(moved))
        self.run("report")

    def _fresh_labels(self):
        """Labels not yet due when the detectors run. Schema 0006 put them back without some fields."""
        log, now = _days(3, 8, 1), datetime.now(UTC)
        self.ingest("fresh", log.drop("outcome"))
        seconds = pl.duration(milliseconds=100 * pl.int_range(pl.len()) - 45_000)
        self.ingest("fresh", log.select("id", "outcome", timestamp=now + seconds), "--outcomes")
        self.run("report", "--model", "fresh")
        time.sleep(25)

    def _waiting_work(self):
        """Left for the next release to fold and to watch, with a reject and an unmatched outcome."""
        later = _days(4, 10, 1, "later").with_columns(pl.col("spend") + 2)
        broken = pl.when(pl.int_range(pl.len()) == 0).then(7.0).otherwise("score")
        self.ingest("churn", later.with_columns(score=broken))
        self.ingest("churn", pl.DataFrame({"id": ["nobody"], "outcome": ["stay"]}), "--outcomes")

    def files(self):
        """Last, since the reports fold the waiting work."""
        kept = {name: (self.folder / name).read_bytes() for name in ("demand-reference.parquet", "pack.zip")}
        return kept | {
            name: self.run("report", *window, "--format", "json").encode() for name, window in REPORTS.items()
        }


def _on_sqlite(folder):
    recording = _Recording(folder, SQLITE)
    recording.fill()
    recording.run("backup", "copy.db")
    return {"released.db": (folder / "copy.db").read_bytes()} | recording.files()


def _on_postgresql(folder):
    server = Postgres().start()
    try:
        recording = _Recording(folder, server.new_database())
        recording.fill()
        dump = [program("pg_dump"), "--no-owner", "--format=custom", "--compress=0", recording.database]
        return {
            "released.dump": subprocess.run(dump, capture_output=True, check=True).stdout
        } | recording.files()
    finally:
        server.remove()


def _spool(folder):
    with Collector("churn", version="v1", url=SPOOL_URL, spool=folder) as log:
        for row in _days(5, 11, 1, "spooled").head(SPOOLED_ROWS).iter_rows(named=True):
            inputs = {name: row[name] for name in ("age", "spend", "region")}
            log.prediction(
                inputs, row["prediction"], score=row["score"], id=row["id"], timestamp=row["timestamp"]
            )
            log.outcome(row["id"], row["outcome"])
            log.measurement(row["id"], "rating", 4)
    return {path.name: path.read_bytes() for path in folder.glob("*/*")}


def _archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return lzma.compress(packed.getvalue())


if __name__ == "__main__":
    (release := FOLDER / sys.argv[1]).mkdir(exist_ok=True)
    for part, record in {"spool": _spool, "sqlite": _on_sqlite, "postgresql": _on_postgresql}.items():
        with tempfile.TemporaryDirectory() as name:
            (release / f"{part}.tar.xz").write_bytes(_archive(record(Path(name))))
