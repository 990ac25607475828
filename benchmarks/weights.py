"""How often intervals cover under `sample_weight`. Usage: python -m benchmarks.weights [RUNS]"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.populations import Population
from robust_agent.core.arrays import Rows
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.tasks import TASKS


class Fraud:
    """1.5% of payments are fraud, and the model blocks most of those."""

    task = TASKS["binary"](("ok", "fraud"))

    def draw(self, rng, count):
        fraud, everywhere = rng.random(count) < 0.015, np.ones(count, bool)
        scores = 1 / (1 + np.exp(8.7 - 3 * rng.normal(3.0 * fraud)))
        return Rows((scores > 0.2).astype(int), everywhere, fraud.astype(int), everywhere, scores)


def first_column(answers):
    return answers.reshape(len(answers), -1)[:, 0]


def holdout(rng, rows):
    return np.where(rows.predicted == 1, 1 / 50, 1)


def few_negatives(rng, rows):
    return np.where(rows.outcome == 1, 1, 1 / 20)


def by_prediction(rng, rows):
    return np.where(first_column(rows.predicted) > np.median(first_column(rows.predicted)), 1 / 20, 1)


def scattered(rng, rows):
    return np.exp(rng.uniform(-4, 0, len(rows)))


CASES = {
    "fraud, 1 in 50 of the blocked, 10 of them": (Fraud(), 35_000, holdout),
    "fraud, 1 in 50 of the blocked, 40 of them": (Fraud(), 140_000, holdout),
    "fraud, 1 in 20 of the honest": (Fraud(), 30_000, few_negatives),
    **{
        f"{kind}, {chance.__name__.replace('_', ' ')}": (Population(kind), 6000, chance)
        for kind in TASKS
        for chance in (by_prediction, scattered)
    },
}


def coverage(population, count, chance, runs, names=None, truth_from=1_000_000):
    """By metric, over the runs that gave an interval. Each run scales its weights by 1e-6 to 1e12."""
    rng, task = np.random.default_rng(0), population.task
    truth = measure(task, summarise(task, population.draw(rng, truth_from)), names=names)
    covered = defaultdict(list)
    for _ in range(runs):
        rows = population.draw(rng, count)
        chances = chance(rng, rows)
        rows = replace(rows, weight=10 ** rng.uniform(-6, 12) / chances)[rng.random(count) < chances]
        for name, found in measure(task, summarise(task, rows), names=names).items():
            if found.low is not None:
                covered[name].append(found.low - 1e-9 <= truth[name].value <= found.high + 1e-9)
    return {name: np.mean(hits) for name, hits in covered.items() if len(hits) > runs / 4}


if __name__ == "__main__":
    print("| Rows kept | Median | Lowest |\n|---|---|---|")
    for case, design in CASES.items():
        found = coverage(*design, int(sys.argv[1]) if sys.argv[1:] else 400)
        lowest = ", ".join(f"`{name}` {found[name]:.0%}" for name in sorted(found, key=found.get)[:3])
        print(f"| {case} | {np.median(list(found.values())):.0%} | {lowest} |", flush=True)
