"""How often the search names a segment that is not weak, and finds one that is.

python -m benchmarks.weak_segments stores|logs [RUNS [SEED]]
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from robust_agent.config.schema import Model
from robust_agent.core.arrays import Categories, Inputs, Rows
from robust_agent.core.times import DAY, HOUR
from robust_agent.metrics.segments.weak import weak_segments
from robust_agent.records.clean import clean_predictions
from robust_agent.records.observe import to_rows
from robust_agent.tasks import TASKS

DATA = Path(__file__).parents[2] / "shared" / "data"
SPREADS = {
    "in proportion": lambda size: 0.15 * size,
    "as counts": np.sqrt,
    "a floor, then in proportion": lambda size: 5 + 0.1 * size,
    "constant": lambda size: 3 + 0 * size,
}
WEAK = {
    "none": (None, lambda size, promoted: 0 * promoted),
    "promotions": ("promoted", lambda size, promoted: promoted),
    "large stores": ("area", lambda size, promoted: size > 200),
    "small stores": ("area", lambda size, promoted: size < 20),
}


def store_sales(rng, spread, weak, count=6000):
    """Of 200 stores. Where `weak` says so, errors are 2.5 times as large."""
    store = rng.integers(200, size=count)
    size, promoted = rng.lognormal(4, 1, 200)[store], rng.random(count) < 0.1
    predicted, every = size * rng.lognormal(0, 0.1, count), np.ones(count, bool)
    errors = rng.normal(size=count) * spread(predicted) * np.where(weak(size, promoted), 2.5, 1)
    inputs = Inputs({"area": 10 * size, "promoted": 1.0 * promoted, "noise": rng.normal(size=count)})
    return Rows(predicted, every, (predicted + errors).clip(0), every, unit=store), inputs


def named(found):
    return {condition.input for segment in found for condition in segment.conditions}


def stores(runs, rng):
    print("| Errors | " + " | ".join(f"Weak: {name}" for name in WEAK) + " |")
    for name, spread in SPREADS.items():
        cells = []
        for cause, weak in WEAK.values():
            found = [
                named(weak_segments(TASKS["regression"](), *store_sales(rng, spread, weak)))
                for _ in range(runs)
            ]
            others = np.mean([bool(its - {cause}) for its in found])
            cells.append(f"{np.mean([cause in its for its in found]):.0%} found, {others:.0%} other")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def unrelated(rng, timestamps):
    """Five inputs that change over hours or days, as weather does, and one drawn afresh for each row."""
    hours = (timestamps - timestamps[0]) // HOUR
    slow = {
        f"slow {memory}": lfilter([1], [1, -np.exp(-1 / memory)], rng.normal(size=hours[-1] + 501))[
            500 + hours
        ]
        for memory in (3, 6, 12, 24, 72)
    }
    return Inputs(slow, {"shop": Categories(rng.integers(5, size=len(hours), dtype=np.int32), [*"abcde"])})


def weakened(task, rows, where, rng):
    """Errors of 2.5 times the size; or four answers in ten made wrong."""
    predicted = rows.predicted.copy()
    if task.numeric:
        return replace(
            rows, outcome=np.where(where, predicted + 2.5 * (rows.outcome - predicted), rows.outcome)
        )
    where = where & (rng.random(len(rows)) < 0.4)
    predicted[where] = task.wrong(rows.outcome[where])
    return replace(rows, predicted=predicted)


def real_log(folder):
    facts = json.loads((folder / "expected.json").read_text())
    model = Model(task=facts["task"], classes=tuple(map(str, facts["classes"] or ())))
    log = pl.read_parquet(folder / "predictions.parquet").select("id", "timestamp", "prediction")
    log = log.join(pl.read_parquet(folder / "outcomes.parquet").select("id", "outcome"), on="id")
    clean = clean_predictions(log.sort("timestamp"), model, now=0).rows
    return model.as_task(), to_rows(clean, model), clean["timestamp"].to_numpy()


def logs(runs, rng):
    print("| Log | Days | Invented, ignoring time | Invented | Found, ignoring time | Found |")
    for folder in sorted(path.parent for path in DATA.glob("*/expected.json")):
        task, rows, timestamps = real_log(folder)
        for days in (7, 28, 120):
            results = []
            for start in rng.choice(
                timestamps[timestamps <= max(timestamps[-1] - days * DAY, timestamps[0])], runs
            ):
                window = slice(*np.searchsorted(timestamps, [start, start + days * DAY]))
                inputs = unrelated(rng, timestamps[window])
                planted = weakened(task, rows[window], inputs.categorical["shop"].codes == 0, rng)
                ways = (None, timestamps[window])
                results.append(
                    [bool(weak_segments(task, rows[window], inputs, times)) for times in ways]
                    + ["shop" in named(weak_segments(task, planted, inputs, times)) for times in ways]
                )
            print(
                f"| {folder.name} | {days} |",
                *(f"{share:.0%} |" for share in np.mean(results, 0)),
                flush=True,
            )


def main(what="stores", runs=100, seed=0):
    {"stores": stores, "logs": logs}[what](int(runs), np.random.default_rng(int(seed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
