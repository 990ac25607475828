"""Rows until a real change is found, beside river's detectors on the raw values.

python -m benchmarks.drift.delays [RUNS] [FIRST_SEED]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from river import drift

from benchmarks.drift.streams import SETTINGS, TASK, Traffic, clock, feed
from robust_agent.drift.episodes.changes import episodes
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.watcher import Watcher

RAMP_ROWS = 100_000


@dataclass
class Case:
    name: str
    change: Callable
    """Of the inputs, and of each row's distance from the change."""
    kind: str = "independent"
    right: tuple[str, ...] = ("x0",)
    error_rate: float = 0.1
    missing: float = 0.0


def shift(size):
    return lambda x, rows: x[0] + size


CASES = [
    Case("Mean +0.25 sd", shift(0.25)),
    Case("Mean +0.5 sd", shift(0.5)),
    Case("Mean +1 sd", shift(1)),
    Case("Variance doubled", lambda x, rows: x[0] * np.sqrt(2)),
    Case("Variance halved", lambda x, rows: x[0] / np.sqrt(2)),
    # Nothing in the data tells which of a pair has turned.
    Case("Correlation 0.8 to -0.8", lambda x, rows: x[0] - 1.6 * x[1], right=("x0", "x1")),
    Case("Error rate 10% to 25%", lambda x, rows: x[0], right=("loss",), error_rate=0.25),
    Case("Missing 0.1% to 3%", lambda x, rows: np.where(x[-1] > 1.8956, np.nan, x[0]), missing=0.001),
    Case("Mean +1 sd, AR(1) 0.9", shift(1), kind="ar1"),
    Case("Mean +1 sd, office hours", shift(1), kind="office"),
    Case("Ramp of 1 sd in 100,000 rows", lambda x, rows: x[0] + rows / RAMP_ROWS),
]


def batches(case, traffic, quiet):
    """Unchanged rows up to `quiet`, and then changed ones."""
    yield _with_gaps(case, traffic, traffic.rows(clock(0, quiet))) if quiet else None
    for start in range(0, 40_000, 1000):

        def change(x, start=start):
            x[0] = case.change(x, np.arange(start, start + 1000))

        times = clock(quiet + start, quiet + start + 1000)
        yield _with_gaps(case, traffic, traffic.rows(times, change, error_rate=case.error_rate))


def _with_gaps(case, traffic, rows):
    rows.inputs.numeric["x0"][traffic.rng.random(len(rows)) < case.missing] = np.nan
    return rows


def run(case, seed):
    """Our delay, whether the right signal leads its episode, and the delays of river's detectors."""
    traffic = Traffic(case.kind, seed)
    reference = _with_gaps(case, traffic, traffic.reference())
    watcher = Watcher(TASK, SETTINGS, fit_baseline(TASK, reference, SETTINGS))
    quiet = 0 if seed % 2 else 2000 + seed % 25
    values, found = [], []
    for rows in filter(None, batches(case, traffic, quiet)):
        feed(watcher, rows)
        values.append(_raw(case, rows))
        if found:  # one batch more, for the effects that could outrank the cause
            break
        found = [change for change in watcher.updates() if change.signal in case.right]
    times = clock(quiet, quiet + 40_000)
    delay = np.searchsorted(times, found[0].detected) + 1 if found else np.inf
    first = bool(found) and episodes(watcher.updates())[0].changes[0].signal in case.right
    values = np.concatenate([_raw(case, reference)[-2000:], *values]).tolist()
    return (
        delay,
        first,
        *(_peer_delay(peer(), values, 2000 + quiet) for peer in (drift.ADWIN, drift.PageHinkley)),
    )


def _raw(case, rows):
    if case.right == ("loss",):
        return (rows.rows.predicted != rows.rows.outcome) * 1.0
    return np.isnan(rows.inputs.numeric["x0"]) * 1.0 if case.missing else rows.inputs.numeric["x0"]


def _peer_delay(detector, values, change_row):
    for row, value in enumerate(values):
        detector.update(value)
        if detector.drift_detected and row >= change_row:
            return row - change_row + 1
    return np.inf


def main(runs=100, first_seed=10_000):
    print("| Change | Median rows | 90th percentile | Ranked first | ADWIN | PageHinkley |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        results = np.array([run(case, seed) for seed in range(first_seed, first_seed + runs)], float)
        median, _, adwin, hinkley = np.quantile(results, 0.5, axis=0, method="higher")
        late = np.quantile(results[:, 0], 0.9, method="higher")
        cells = [
            f"{rows:,.0f}" if np.isfinite(rows) else "not found" for rows in (median, late, adwin, hinkley)
        ]
        cells.insert(2, f"{results[:, 1].mean():.0%}")
        print("", case.name, *cells, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
