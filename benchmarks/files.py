"""`compare`, `ingest` and `report` on 1M and 10M rows, beside the peers' scripts.

python -m benchmarks.files [--peers FOLDER] [--nannyml PYTHON] [--repeats 3] [--no-10m]
"""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from benchmarks.timing import AGENT, Cost, median, run

NO_USAGE_REPORTS = ["env", "DO_NOT_TRACK=1", "NML_DISABLE_USAGE_LOGGING=1", "NML_DISABLE_USER_ANALYTICS=1"]


def make_logs(folder: Path, peers: Path, large: bool) -> None:
    """The peers' rows, moved into the last week so that `--since 7d` holds them; and ten times as many."""
    run(folder, sys.executable, peers / "make_data.py")
    rows = pl.read_parquet(folder / "cur1m.parquet")
    age = (pl.col("timestamp") - pl.col("timestamp").min()) * 0.99
    start = datetime.now(UTC).replace(tzinfo=None) - timedelta(days=6.94)
    rows.with_columns(timestamp=start + age).write_parquet(folder / "1m.parquet")
    if large:
        tenths = (
            rows.lazy().with_columns(timestamp=start + timedelta(days=0.693 * n) + age / 10)
            for n in range(10)
        )
        pl.concat(tenths).sink_parquet(folder / "10m.parquet")


def stored(folder: Path, size: str, costs: dict[str, list[Cost]]) -> None:
    place = folder / "agent"
    place.mkdir()
    run(place, *AGENT, "init", folder / "ref.parquet", "--model", "m")
    costs[f"ingest {size}"].append(run(place, *AGENT, "ingest", folder / f"{size}.parquet"))
    database = place / "robust-agent.db"
    ingested = database.stat().st_size / 1e6
    for name in ("first report", "report", "report", "report"):
        costs[f"{name} {size}"].append(run(place, *AGENT, "report", "--since", "7d"))
    print(f"{size}: {ingested:.0f} MB on disk, {database.stat().st_size / 1e6:.0f} MB with summaries")
    shutil.rmtree(place)


def measure(folder: Path, options: argparse.Namespace) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = defaultdict(list)
    files = "ref.parquet", "1m.parquet"
    for _ in range(options.repeats):
        costs["plain report"].append(run(folder, sys.executable, options.peers / "report_plain.py", *files))
        costs["plain ingest"].append(run(folder, sys.executable, options.peers / "ingest_plain.py", files[1]))
        print(f"plain: {(folder / 'plain.db').stat().st_size / 1e6:.0f} MB on disk")
        (folder / "plain.db").unlink()
        if options.nannyml:
            script = options.peers / "report_nannyml.py"
            costs["NannyML"].append(run(folder, *NO_USAGE_REPORTS, options.nannyml, script, *files))
        costs["compare 1m"].append(run(folder, *AGENT, "compare", *files))
        stored(folder, "1m", costs)
    if not options.no_10m:
        costs["compare 10m"].append(run(folder, *AGENT, "compare", "ref.parquet", "10m.parquet"))
        stored(folder, "10m", costs)
    return {name: median(found) for name, found in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[2] / "shared" / "peers")
    parser.add_argument("--nannyml", help="the Python of an environment with NannyML")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-10m", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        make_logs(Path(name), options.peers, not options.no_10m)
        costs = measure(Path(name), options)
    for name, cost in costs.items():
        print(f"{name:20}{cost}")
    for slower, faster in [
        (["plain report"], ["compare 1m"]),
        (["NannyML"], ["compare 1m"]),
        (["NannyML"], ["report 1m"]),
        (["report 10m"], ["report 1m"]),
        (["plain ingest"], ["ingest 1m"]),
        (["plain ingest", "plain report"], ["ingest 1m", "first report 1m"]),
    ]:
        if costs.keys() >= {*slower, *faster}:
            ratio = sum(costs[name].seconds for name in slower) / sum(costs[name].seconds for name in faster)
            print(f"{' + '.join(slower)} / {' + '.join(faster)}: {ratio:.2f}")


if __name__ == "__main__":
    main()
