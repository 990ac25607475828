"""Late rows and new settings on the real logs, beside the same rows in order under one setting.

python -m benchmarks.drift.late ../shared/data [--seeds 0 1] [--rows 9000]

One input that never alarms by itself is shifted by 4 standard deviations for a fifth of the rows.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from robust_agent import Agent
from robust_agent.drift.episodes.twins import end_of
from robust_agent.store import drift

PARTS = 6
COLUMNS = "runs", "found", "once", "ended in time", "others", "others not in order"


def read(folder, most):
    facts = json.loads((folder / "expected.json").read_text())
    features = {"numeric": facts["numeric_features"], "categorical": facts["categorical_features"]}
    model = {
        "task": facts["task"],
        "reference": str(folder.resolve() / "reference.parquet"),
        "features": features,
    }
    model |= {"classes": facts["classes"]} if facts["classes"] else {}
    model |= {"positive": facts["positive_class"]} if facts["task"] == "binary" else {}
    outcomes = pl.read_parquet(folder / "outcomes.parquet").select("id", "outcome")
    rows = pl.read_parquet(folder / "predictions.parquet").join(outcomes, on="id", how="left")
    return model, rows.sort("timestamp").head(most)


def changes(model, deliveries):
    """Each delivery is rows, and the settings that they come under."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "robust-agent.yaml"
        for rows, settings in deliveries:
            path.write_text(yaml.safe_dump({"models": {"log": model | settings}}))
            with Agent.open(path) as agent:
                agent.ingest("log", rows)
                with agent.caught_up("log") as work:
                    assert not work.failures, work.failures
                    found = drift.changes(work.session, "log")
    return [change for change in found if change.kind != "labels"]


def ways(rows, rng, middle):
    luck, parts = pl.Series(rng.random(rows.height)), list(rows.iter_slices(-(-rows.height // PARTS)))
    plain = {
        "in order": [rows],
        "half in a spool": [rows.filter(luck < 0.5), rows.filter(luck >= 0.5)],
        "stragglers": [rows.filter(luck > 0.002), *rows.filter(luck <= 0.002).iter_slices(6)],
        "files in any order": [parts[place] for place in rng.permutation(PARTS)],
    }
    found = {name: [(part, {}) for part in its] for name, its in plain.items()}
    other = {"drift": {"false_alarm_rows": 100_000_001}}
    return found | {"a new setting": [(rows[:middle], {}), (rows[middle:], other)]}


def overlap(one, other):
    return one.signal == other.signal and one.onset <= end_of(other) and other.onset <= end_of(one)


def measure(folder, seed, most, totals):
    rng = np.random.default_rng(seed)
    model, rows = read(folder, most)
    alarmed = {change.signal for change in changes(model, [(rows, {})])}
    calm = [
        name for name in model["features"]["numeric"] if name not in alarmed and rows[name].n_unique() > 50
    ]
    if not calm:
        return
    name, length = calm[rng.integers(len(calm))], rows.height // 5
    start, times = int(rng.integers(length, 3 * length)), rows["timestamp"].dt.epoch("us")
    rows = rows.with_columns(
        pl.col(name) + 4 * pl.col(name).std() * pl.int_range(pl.len()).is_between(start, start + length)
    )
    since, until, slack = times[start], times[start + length], (times[start + length] - times[start]) // 4
    for way, deliveries in ways(rows, rng, start + length // 2).items():
        found = changes(model, deliveries)
        if way == "in order":
            usual = found
        own = [
            it
            for it in found
            if it.signal == name and it.kind == "input" and it.onset < until and end_of(it) > since
        ]
        others = [it for it in found if it not in own]
        in_time = bool(own) and abs(max(map(end_of, own)) - until) <= slack
        new = sum(not any(overlap(it, known) for known in usual) for it in others)
        totals[way].update(
            dict(zip(COLUMNS, (1, bool(own), len(own) == 1, in_time, len(others), new), strict=True))
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--rows", type=int, default=9000)
    options, totals = parser.parse_args(), defaultdict(Counter)
    for seed in options.seeds:
        for facts in sorted(options.data.glob("*/expected.json")):
            measure(facts.parent, seed, options.rows, totals)
    print("| Rows come |", " | ".join(COLUMNS), "|")
    for way, counts in totals.items():
        print(f"| {way} |", " | ".join(str(int(counts[column])) for column in COLUMNS), "|")
