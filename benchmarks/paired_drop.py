"""How often a benchmark's paired interval covers the true drop. Run: python -m benchmarks.paired_drop"""

import numpy as np

from robust_agent.core.arrays import Rows
from robust_agent.metrics.contrasts.jackknife import Jackknife, change
from robust_agent.tasks import TASKS

BINARY = TASKS["binary"](("no", "yes"))
RUNS, ROWS, POPULATION = 200, 500, 1_000_000


def sides(task, name, noise, rows, random):
    """A model's answers on clean inputs and on noisy ones."""
    inputs, every = random.normal(size=rows), np.ones(rows, bool)
    truth = inputs + random.normal(0, 0.5, rows)
    for seen in (inputs, inputs + random.normal(0, noise, rows)):
        found = Rows(seen, every, truth, every)
        if task.kind == "binary":
            classes = (np.array([seen, truth]) > 0.5).astype(np.int64)
            found = Rows(classes[0], every, classes[1], every, 1 / (1 + np.exp(1.5 - 3 * seen)))
        yield Jackknife(task, found, [name])


def coverage(task, name, noise):
    random = np.random.default_rng(0)
    truth = change(*sides(task, name, noise, POPULATION, random), name, drop=True, paired=False).value
    drops = (change(*sides(task, name, noise, ROWS, random), name, drop=True) for _ in range(RUNS))
    return np.mean([drop.low <= truth <= drop.high for drop in drops])


if __name__ == "__main__":
    cases = [(BINARY, name) for name in ("accuracy", "recall", "roc_auc")]
    for task, name in (*cases, (TASKS["regression"](), "rmse")):
        print(name, *(f"noise {noise}: {coverage(task, name, noise):.1%}" for noise in (0.05, 1)), sep="  ")
