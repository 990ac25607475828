"""How often each 95% interval covers the truth.

python -m benchmarks.intervals metrics|paired [RUNS [TASK...]]
"""

import sys
from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks.populations import Population
from robust_agent.metrics.contrasts.paired import compare_paired
from robust_agent.metrics.measure import change_between, measure, per_class
from robust_agent.metrics.summary import folded, summarise

TARGET = 0.93
TRUTH_ROWS = 1_000_000
FEWEST_GIVEN = 100
KINDS = ("binary", "multiclass", "multilabel", "regression", "forecast", "ranking")
SETTINGS = {"metrics": list(product((1, 20), (200, 5000))), "paired": [(1, 200), (20, 5000)]}
"""Rows a unit, and rows."""


def metrics(population, rng, count):
    task = population.task
    summary = folded(task, summarise(task, population.draw(rng, count)))
    by_class = {
        f"{name}[{c}]": e for c, found in per_class(task, summary).items() for name, e in found.items()
    }
    return measure(task, summary) | by_class


def paired(population, rng, count):
    pairing = compare_paired(population.task, *population.draw_versions(rng, count))
    return pairing.difference | {"agreement": pairing.agreement, "kappa": pairing.kappa}


def with_changes(samples):
    """Adds the change from the sample before, whose truth is 0."""
    before = {}
    for now in samples:
        yield now | {f"change in {name}": change_between(now[name], before[name]) for name in before}
        before = now


def coverage(sample, population, truth, count, runs):
    """The share covered by each interval, among the runs that gave it, and the number of runs.

    Among hundreds of intervals some fall short by chance, so a setting with one short gets up to five
    times the runs.
    """
    rng, hits = np.random.default_rng([count, 1]), defaultdict(list)
    for rounds in range(1, 6):  # noqa: B007
        samples = (sample(population, rng, count) for _ in range(runs))
        for found in with_changes(samples) if sample is metrics else samples:
            for name, estimate in found.items():
                if estimate.low is not None:
                    hits[name].append(estimate.low - 1e-9 <= truth.get(name, 0) <= estimate.high + 1e-9)
        rates = sorted(
            (np.mean(covered), name) for name, covered in hits.items() if len(covered) >= FEWEST_GIVEN
        )
        if rates[0][0] >= TARGET:
            break
    return rates, rounds * runs


def main(what="metrics", runs=600, *kinds):
    sample = {"metrics": metrics, "paired": paired}[what]
    print("| Task | Rare or heavy | Rows a unit | Rows | Runs | Intervals | Median | Lowest | Under 93% |")
    for kind, rare in product(kinds or KINDS, (False, True)):
        # Units do not change the truth, and without them it is known more exactly.
        everything = sample(Population(kind, rare), np.random.default_rng(0), TRUTH_ROWS)
        truth = {name: estimate.value for name, estimate in everything.items()}
        for unit_rows, count in SETTINGS[what]:
            rates, done = coverage(sample, Population(kind, rare, unit_rows), truth, count, int(runs))
            short = "; ".join(f"{name} {rate:.1%}" for rate, name in rates if rate < TARGET)
            figures = f"{done:,} | {len(rates)} | {rates[len(rates) // 2][0]:.1%} | {rates[0][0]:.1%}"
            print(
                f"| {kind} | {'yes' if rare else 'no'} | {unit_rows} | {count:,} | {figures} | {short} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
