"""A goal over thousands of stores: what it costs, and whether it names the bad ones.

python -m benchmarks.stores [--stores 5000] [--rows 1000000] [--seed N]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from benchmarks.timing import AGENT, run
from robust_agent import Agent
from robust_agent.core.times import DAY, now
from robust_agent.sections.measuring import compute_results
from robust_agent.sections.results import Latest, Run

BAD = 5
GOALS = {
    "segments only": [],
    "min": [{"name": "fine", "metric": "accuracy", "min": 0.8, "each": "store"}],
    "max_gap": [{"name": "even", "metric": "accuracy", "max_gap": 0.05, "each": "store"}],
}


def traffic(rng, rows, stores, span, prefix=""):
    """Accuracy is 0.9, but 0.5 in the first few stores. One row in ten has no label."""
    store, outcome = rng.integers(stores, size=rows), rng.random(rows) < 0.4
    said = outcome ^ (rng.random(rows) < np.where(store < BAD, 0.5, 0.1))
    return pl.DataFrame(
        {
            "id": prefix + pl.Series(np.arange(rows)).cast(pl.String),
            "timestamp": pl.Series(now() - np.sort(rng.integers(span, size=rows))[::-1]).cast(
                pl.Datetime("us", "UTC")
            ),
            "store": "s" + pl.Series(store).cast(pl.String),
            "spend": rng.normal(size=rows),
            "prediction": said.astype(int),
            "score": (said + rng.random(rows)) / 2,
            "outcome": pl.Series(outcome.astype(int)).set(pl.Series(rng.random(rows) < 0.1), None),
        }
    )


def jobs(agent, rng, stores):
    """CPU seconds of the sidecar's first run, and of the next, after 50 new rows. And its series."""
    last, costs = None, []
    for number in range(2):
        agent.ingest("shop", traffic(rng, 50, stores, 1_000_000, f"{number}-"))
        started = time.process_time()
        with agent.caught_up("shop") as context:
            results = compute_results(context, agent.config.windows, agent.config.interval, last)
            last = Latest(Run.after(None, context, context.clock), results)
        costs.append(time.process_time() - started)
    families = (results.series, *(window.series for window in results.windows.values()))
    return costs, sum(len(samples) for its in families for _, samples in its.values())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--stores", type=int, default=5000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for name, goals in GOALS.items():
        rng = np.random.default_rng(arguments.seed)
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            model = {
                "task": "binary",
                "classes": [0, 1],
                "positive": 1,
                "segments": ["store"],
                "goals": goals,
            }
            (folder / "robust-agent.yaml").write_text(yaml.safe_dump({"models": {"shop": model}}))
            traffic(rng, arguments.rows, arguments.stores, int(6.9 * DAY)).write_parquet(
                folder / "log.parquet"
            )
            run(folder, *AGENT, "ingest", "log.parquet")
            report = *AGENT, "report", "--since", "7d", "--format", "json", "--output", "report.json"
            print(f"{name}\n  first job and report {run(folder, *report)}\n  report {run(folder, *report)}")
            with Agent.open(folder / "robust-agent.yaml") as agent:
                (first, second), series = jobs(agent, rng, arguments.stores)
            print(f"  the sidecar's runs {first:.1f}, then {second:.1f} CPU s; {series:,} series")
            sizes = [(folder / file).stat().st_size / 1e6 for file in ("robust-agent.db", "report.json")]
            print(f"  database {sizes[0]:.0f} MB, JSON {sizes[1]:.1f} MB")
            for goal in json.loads((folder / "report.json").read_text())["models"]["shop"]["goals"]:
                print(f"  {goal['verdict']} {goal['segment_counts']}: {goal['reason']}", flush=True)


if __name__ == "__main__":
    main()
