"""Run at a release: stores a database as that release writes it, and what it reports from it.

python -m tests.upkeep.record_release VERSION
"""

import lzma
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import yaml

from tests.support.models import BINARY, START, churn_log, settings
from tests.support.servers import run_command

FOLDER = Path(__file__).parent / "released"
WINDOW = "--since", "2026-03-02", "--until", "2026-03-20"
CHURN = BINARY | {
    "reference": {"since": "2026-03-02", "until": "2026-03-04"},
    "segments": ["region"],
    "goals": [{"name": "floor", "metric": "recall", "min": 0.6}],
}
MODELS = {"churn": CHURN, "region": {"task": "multiclass", "classes": ["north", "south", "west"]}}
TRIAL = {"name": "t", "model": "churn", "design": "single", "version": "v1", "goals": ["floor"]}


def configure(folder, **top):
    (folder / "robust-agent.yaml").write_text(settings("sqlite:///released.db", MODELS, **top))


def later_rows():
    """They follow the stored ones, and `spend` has moved."""
    log = churn_log(600, 2, START + timedelta(days=8), timedelta(days=2), "later")
    return log.with_columns(pl.col("spend") + 2, version=pl.lit("v1"))


def fill(folder):
    def run(*arguments):
        done = run_command(folder, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    log = churn_log(2_000, 1, span=timedelta(days=8)).with_columns(version=pl.lit("v1"))
    log.drop("outcome").write_parquet(folder / "churn.parquet")
    log.select("id", "outcome", "timestamp").write_parquet(folder / "outcomes.parquet")
    scores = {"score_north": "score", "score_south": (1 - pl.col("score")) * 0.7}
    regions = log.select("id", "timestamp", "age", outcome="region", **scores)
    regions.with_columns(score_west=pl.col("score_south") * 3 / 7).write_parquet(folder / "region.parquet")
    (folder / "trial.yaml").write_text(yaml.safe_dump(TRIAL | {"start": "2026-03-07", "duration": "2d"}))
    configure(folder)
    for model in MODELS:
        run("ingest", f"{model}.parquet", "--model", model)
    run("ingest", "outcomes.parquet", "--model", "churn", "--outcomes")
    run("trial", "start", "trial.yaml", "--retrospective")
    run("incident", "add", "A gap", "--model", "churn", "--severity", "minor", "--occurred", "2026-03-08")
    run("audit", "draw", "--model", "churn", *WINDOW, "--size", 50, "--output", "audit.csv")
    run("forget", "--model", "churn", "--id", "r1999")
    configure(folder, retention={"rows": f"{(datetime.now(UTC) - START).days - 4}d"})
    run("report")
    configure(folder)
    later_rows().write_parquet(folder / "later.parquet")
    run("ingest", "later.parquet", "--model", "churn")  # left for the next release to fold and to watch
    run("backup", "copy.db")
    return run("report", *WINDOW, "--format", "json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        (FOLDER / f"{sys.argv[1]}.json.xz").write_bytes(lzma.compress(fill(Path(name)).encode()))
        (FOLDER / f"{sys.argv[1]}.db.xz").write_bytes(lzma.compress(Path(name, "copy.db").read_bytes()))
