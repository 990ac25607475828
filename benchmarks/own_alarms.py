"""False alarms and misses of the loss alarm on a model's own metrics.

python -m benchmarks.own_alarms [RUNS [SEED]]

The real logs' days are shuffled, so that they keep their swings and lose their trends.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from robust_agent.core.arrays import Rows
from robust_agent.core.times import DAY, HOUR
from robust_agent.drift.own_metrics import Norm, Watch, follow
from robust_agent.drift.settings import Settings
from robust_agent.metrics.time.slots import followed, terms
from robust_agent.tasks import TASKS
from robust_agent.tasks.own import OwnMetric

TASK = TASKS["regression"](own=(OwnMetric(name="cost", mean="cost", better="lower"),))
(COST,) = followed(TASK)
ONSET = 42 * DAY
DATA = Path(__file__).parents[2] / "shared" / "data"


def slots(times, costs):
    every = np.ones(len(costs), bool)
    rows = Rows(costs, every, costs, every, own={TASK.own[0].values.tag: costs})
    return terms(TASK, rows, every, labels_only=False)[COST.key].by_slot(times)


def alarms(times, costs, reference_days):
    before = times < reference_days * DAY
    norm = Norm(slots(times[before], costs[before]), True) if reference_days else Norm()
    return follow(COST, slots(times[~before], costs[~before]), norm, Watch(), Settings()).changes


def ratings(random, worse):
    return -np.rint(random.normal(4.2 - 0.5 * worse, 1)).clip(1, 5)


def thumbs(random, worse):
    return (random.random(len(worse)) < 0.1 + 0.1 * worse).astype(float)


def rare_costs(random, worse):
    return (random.random(len(worse)) < 0.02 + 0.04 * worse) * random.lognormal(3, 2, len(worse))


def larger_costs(random, worse):
    return (random.random(len(worse)) < 0.2) * (1 + random.pareto(1.5, len(worse))) * (1 + 3 * worse)


def simulated(kind, a_day):
    def make(random, planted):
        times = np.sort(random.integers(70 * DAY, size=70 * a_day))
        return times, kind(random, planted & (times >= ONSET))

    return make


def real(name):
    """Each error costs a lognormal amount."""
    outcomes = pl.read_parquet(DATA / name / "outcomes.parquet", columns=["id", "outcome"])
    log = pl.read_parquet(DATA / name / "predictions.parquet").join(outcomes, "id").drop_nulls("outcome")
    said, true = log["prediction"], log["outcome"]
    errors = (
        (said - true).abs()
        if said.dtype.is_float()
        else pl.Series([a != b for a, b in zip(said.to_list(), true.to_list(), strict=True)])
    )
    times, errors = (
        log["timestamp"].dt.epoch("us").to_numpy(),
        errors.cast(pl.Float64).fill_null(0).to_numpy(),
    )
    days = np.unique(times // DAY)

    def make(random, planted):
        place = np.full(days[-1] + 1, 999)
        place[random.permutation(days)[:70]] = np.arange(70)[-len(days) :] - max(70 - len(days), 0) * 9 // 25
        moved = place[times // DAY] * DAY + times % DAY
        order = np.argsort(moved)[: np.count_nonzero(moved < 70 * DAY)]
        costs = errors[order] * random.lognormal(3, 1, len(order))
        return moved[order], costs * np.where(planted & (moved[order] >= ONSET), 4, 1)

    return make


def measure(name, make, runs, random):
    for reference_days in (28, 0):
        false = sum(bool(alarms(*make(random, False), reference_days)) for _ in range(runs))
        found = (
            [it for it in alarms(*make(random, True), reference_days) if it.detected > ONSET]
            for _ in range(runs)
        )
        delays = [(its[0].detected - ONSET) / HOUR for its in found if its]
        late = f"median {np.median(delays) / 24:.1f} days late" if delays else ""
        print(f"{name:26} {reference_days:2}d: {false}/{runs} false, {len(delays)}/{runs} found {late}")


def main(runs=40, seed=0):
    random = np.random.default_rng(int(seed))
    for kind in (ratings, thumbs, rare_costs, larger_costs):
        for a_day in (100, 2000):
            measure(f"{kind.__name__}, {a_day} a day", simulated(kind, a_day), int(runs), random)
    for folder in sorted(its for its in DATA.glob("*") if its.is_dir()):
        measure(folder.name, real(folder.name), int(runs), random)


if __name__ == "__main__":
    main(*sys.argv[1:])
