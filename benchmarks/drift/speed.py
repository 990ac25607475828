"""CPU time and temporary memory of detection and of histograms, best of five.

python -m benchmarks.drift.speed [CHECKOUT [watcher | job]]

With another checkout of the project, it gives the ratio of the two's CPU time instead.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.drift.streams import SETTINGS, TASK, Traffic, clock, feed, observations
from robust_agent.core.packing import pack, unpack
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.reference.histograms import assign, count, fit_bins
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher

CASES = (
    (1_000_000, 100_000, 1),
    (1_000_000, 350, 40),
    (2000, 100_000, 1),
    (2000, 2000, 15),
    (2000, 10, 40),
)
"""Rows a day, rows a batch, and batches."""


def seconds(work):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(5))


def detection(name, reference, rows):
    baseline = reference and fit_baseline(TASK, reference, SETTINGS)

    def work():
        watcher = Watcher(TASK, SETTINGS, baseline)
        feed(watcher, rows)
        return watcher

    tracemalloc.start()
    state = pack(work().state)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    def job():
        watcher = Watcher(TASK, SETTINGS, baseline, unpack(state, State))
        feed(watcher, rows[-30:])
        pack(watcher.state)

    rate, restart = len(rows) / seconds(work), 1000 * seconds(job)
    print(f"| {name} | {rate:,.0f} | {peak / 1e6:.0f} | {len(state) / 1e6:.2f} | {restart:.0f} |", flush=True)


def embeddings(size, rng):
    vector = {"text": rng.standard_normal((size, 4096), np.float32)}
    return observations(clock(0, size), rng.normal(size=(1, size)), rng, vector=vector)


def shift_all(x):
    x += 1


def timer(checkout):
    path = os.pathsep.join(str(checkout / folder) for folder in ("agent", "collectors", ""))
    command, env = [sys.executable, Path(__file__).with_name("cost.py")], os.environ | {"PYTHONPATH": path}
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(process, case):
    print(json.dumps(case), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def against(checkout, *parts):
    """With 20 inputs, labels and a segment of 50 values. The two take turns, so a busy machine slows both."""
    print("| Part | Rows a day | Rows a batch | Theirs, ms a batch | Ours | Ratio |\n" + "|---" * 6 + "|")
    with timer(Path(checkout).resolve()) as other, timer(Path(__file__).parents[2]) as own:
        for part, (pace, batch, runs) in product(parts or ("watcher", "job"), CASES):
            case, turns = (part, pace, batch, runs), 7 if part == "watcher" else 3
            pairs = np.array([(ask(other, case), ask(own, case)) for _ in range(turns)])
            (theirs, ours), ratio = np.median(pairs, axis=0), np.median(pairs[:, 1] / pairs[:, 0])
            each = f"{1000 * theirs / runs:.1f} | {1000 * ours / runs:.1f}"
            print(f"| {part} | {pace:,} | {batch:,} | {each} | {ratio:.2f} |", flush=True)


def main():
    print("| Detection, labels included | Rows a second | Temporary MB | State MB | Restart, ms |")
    print("|---|---|---|---|---|")
    plain, office, wide = Traffic("independent", 1), Traffic("office", 1), Traffic("independent", 1, 500)
    times = clock(0, 200_000)
    detection("20 inputs", plain.reference(), plain.rows(times))
    detection("20 inputs with rhythms", office.reference(), office.rows(times))
    detection("20 inputs, all shifted", plain.reference(), plain.rows(times, shift_all))
    detection("20 inputs, no reference", None, plain.rows(times))
    detection("500 inputs", wide.reference(), wide.rows(times[:20_000]))
    detection("An embedding 4,096 wide", embeddings(2000, plain.rng), embeddings(10_000, plain.rng))

    reference, million = plain.reference(50_000), plain.rows(clock(0, 1_000_000))
    bins = fit_bins(reference)
    small = assign(bins, million[:10])
    jobs = {
        "Baseline of 50,000 rows": partial(fit_baseline, TASK, reference, SETTINGS),
        "Baseline of 1M rows": partial(fit_baseline, TASK, million, SETTINGS),
        "Bins of 50,000 rows": partial(fit_bins, reference),
        "Histograms of 1M rows": lambda: count(bins, assign(bins, million)),
        "Counting 10,000 buckets of 10 rows": lambda: [count(bins, small) for _ in range(10_000)],
    }
    print("\n| With 20 inputs | Seconds |\n|---|---|")
    for name, work in jobs.items():
        print(f"| {name} | {seconds(work):.2f} |", flush=True)


if __name__ == "__main__":
    against(*sys.argv[1:]) if sys.argv[1:] else main()
