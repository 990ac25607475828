"""A further fault while a change is open, and each of river's detectors on such steps.

python -m benchmarks.drift.further ../shared/data [RUNS] [SEED] [real|loss|detectors]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drift.logs import REFERENCES, load
from benchmarks.drift.planted import delay, outage, plant, replay, shifted
from benchmarks.drift.streams import START, observations, watch
from benchmarks.drift.sudden import INPUTS, STEP, stuck, summary
from robust_agent.core.times import DAY
from robust_agent.drift.settings import Settings

DETECTORS = ("page_hinkley", "adwin", "kswin")
OUTAGES = {"Zero": lambda name, _: outage(name, 0), "Stuck": stuck, "Missing": lambda name, _: outage(name)}
DECLINES = {
    "10%, 15%, 50%": (0.1, 0.15, 0.5),
    "10%, 20%, 50%": (0.1, 0.2, 0.5),
    "2%, 5%, 25%": (0.02, 0.05, 0.25),
}
STEPS = {
    "+0.5 sd, then +1.5": (0.5, 1.5),
    "+1 sd, then -1": (1, -1),
    "+0.4 sd, then -0.4": (0.4, -0.4),
    "+3 sd, then +1.2": (3, 1.2),
}


def real(folder, runs, rng):
    """Rows to find a total outage of an input that has long been 3 deviations off."""
    found = {}
    for log, names in ((load(folder / name), names) for name, names in INPUTS.items()):
        log = replace(log, served=log.served.with_columns(pl.col(*names).cast(pl.Float64))[:6000])
        times = log.production.timestamps
        for name in names:
            changed = plant(log, shifted(name, 3), times[500], rng, days=np.inf)
            for _ in range(runs):
                row = int(rng.integers(1000, len(times) - 500))
                start, days = int(times[row]), (times[row + 499] - times[row]) / DAY
                short = replace(changed, served=changed.served[: row + 500])
                spoiled = [fault(name, start)(short, rng) for fault in OUTAGES.values()]
                before, delays = replay(short, spoiled, [start], name, days)
                if any(it.detected < start < (it.ended or np.inf) for it in before):
                    for label, (late,) in zip(OUTAGES, delays, strict=True):
                        rows = times.searchsorted(start + late * DAY) - row + 1
                        found.setdefault(label, []).append(rows if np.isfinite(late) else np.inf)
    print("| Outage | Found, median and 90% rows | Within 125 rows |\n|---|---|---|")
    for label, rows in found.items():
        print("", label, summary(rows, ".0f"), sum(it <= 125 for it in rows), "", sep=" | ")


def second_change(rng, signal, reference="dated", *, errors=(0.1,) * 3, shifts=(0, 0), settings=None):
    """Rows to find the second of two changes at 500 rows a day, and whether the alarm ever lapsed."""
    sizes = [1000 + int(rng.integers(1000)), int(rng.integers(3000, 8000)), 2000]

    def rows(first, size, shift, error):
        numbers = rng.normal(size=(4, size))
        numbers[3] += shift
        return observations(START + STEP * np.arange(first, first + size), numbers, rng, error_rate=error)

    earlier = rows(-7000, 7000, 0, errors[0])
    earlier = {"dated": earlier, "undated": replace(earlier, timestamps=None), "none": None}[reference]
    batches = map(rows, np.cumsum([0, *sizes[:2]]), sizes, [0, *shifts], errors)
    changes = [it for it in watch(earlier, batches, settings or Settings()) if it.signal == signal]
    start = START + STEP * sum(sizes[:2])
    lapsed = not changes or changes[-1].ended is not None
    return delay(changes, start, signal) * DAY / STEP + 1, lapsed


def table(title, cases, columns, runs, measure):
    print(f"| {title} |", *(f"{it}: found, median and 90% rows |" for it in columns), "Ended wrongly |")
    print("|---" * (len(columns) + 2) + "|")
    for label, case in cases.items():
        found = np.array([[measure(case, column) for _ in range(runs)] for column in columns])
        cells = (summary(its[:, 0], ".0f") for its in found)
        print("", label, *cells, int(found[..., 1].sum()), "", sep=" | ", flush=True)


def main(folder, runs="20", seed="10000", *wanted):
    rng, runs = np.random.default_rng(int(seed)), int(runs)
    wanted = wanted or ("real", "loss", "detectors")
    if "real" in wanted:
        real(Path(folder), max(1, runs // 5), rng)
    if "loss" in wanted:
        table(
            "Errors", DECLINES, REFERENCES, runs, lambda it, kind: second_change(rng, "loss", kind, errors=it)
        )
    if "detectors" in wanted:
        table(
            "An input",
            STEPS,
            DETECTORS,
            runs,
            lambda it, name: second_change(rng, "x3", shifts=it, settings=Settings(detector=name)),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
