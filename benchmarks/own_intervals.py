"""How often the intervals of a model's own metrics hold the truth, where amounts have heavy tails.

python -m benchmarks.own_intervals [RUNS [SEED]]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from robust_agent.core.arrays import Floats, Rows
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import summarise
from robust_agent.tasks import TASKS
from robust_agent.tasks.own import OwnMetric

TARGET = 0.93
_LARGE = 0.9
"""Amounts above this quantile are caught less often, so that the weights bear on the metric."""
_CAUGHT, _CAUGHT_IF_LARGE, _FALSE_ALERTS = 0.9, 0.6, 0.02
OWN = (
    OwnMetric(name="size", mean="amount"),
    OwnMetric(name="cost", mean="CASE WHEN outcome > prediction THEN amount ELSE 0 END", better="lower"),
    OwnMetric(name="profit", mean="CASE WHEN outcome > prediction THEN -amount ELSE 1 END"),
    OwnMetric(name="rating", measurement="rating"),
    OwnMetric(name="value_caught", metric="recall", weight_by="amount"),
    OwnMetric(name="value_right", metric="accuracy", weight_by="amount"),
    OwnMetric(name="value_precision", metric="precision", weight_by="amount"),
    OwnMetric(name="value_f1", metric="f1", weight_by="amount"),
)
TASK = TASKS["binary"](("0", "1"), own=OWN)


class Amounts(NamedTuple):
    at: Callable[[Floats], Floats]
    """The quantile function."""
    mean: float
    large: float
    """The share of the mean that lies in large amounts."""


def lognormal(sigma):
    share = norm.sf(norm.ppf(_LARGE) - sigma)
    return Amounts(lambda u: np.exp(sigma * norm.ppf(u)), np.exp(sigma**2 / 2), share)


def pareto(alpha):
    return Amounts(lambda u: (1 - u) ** (-1 / alpha), alpha / (alpha - 1), (1 - _LARGE) ** (1 - 1 / alpha))


AMOUNTS = {
    "lognormal 1": lognormal(1),
    "lognormal 2": lognormal(2),
    "Pareto 2.5": pareto(2.5),
    "Pareto 1.5": pareto(1.5),
}


def truth(amounts, prevalence):
    caught = _CAUGHT + (_CAUGHT_IF_LARGE - _CAUGHT) * amounts.large
    tp, fn, fp = prevalence * caught, prevalence * (1 - caught), (1 - prevalence) * _FALSE_ALERTS
    missed = prevalence * (1 - _CAUGHT - (_CAUGHT_IF_LARGE - _CAUGHT) * (1 - _LARGE))
    return {
        "size": amounts.mean,
        "cost": fn * amounts.mean,
        "profit": 1 - missed - fn * amounts.mean,
        "rating": 5 - 4 * missed,
        "value_caught": caught,
        "value_right": 1 - fn - fp,
        "value_precision": tp / (tp + fp),
        "value_f1": 2 * tp / (2 * tp + fp + fn),
    }


def sample(random, amounts, prevalence, count, per_unit=1):
    """A unit's rows are all alike, which is the worst that they can be."""
    size, fraud, luck = random.random((3, count // per_unit)).repeat(per_unit, 1)
    fraud, amount = fraud < prevalence, amounts.at(size)
    alert = luck < np.where(fraud, np.where(size > _LARGE, _CAUGHT_IF_LARGE, _CAUGHT), _FALSE_ALERTS)
    missed, every = fraud & ~alert, np.ones(len(size), bool)
    columns = amount, missed * amount, np.where(missed, -amount, 1), 5.0 - 4 * missed, amount
    own = {metric.columns[0].tag: column for metric, column in zip(OWN, columns, strict=False)}
    unit = np.arange(len(size)) // per_unit if per_unit > 1 else None
    return Rows(alert.astype(np.int64), every, fraud.astype(np.int64), every, unit=unit, own=own)


def coverage(random, amounts, prevalence, count, runs, per_unit=1):
    """For each metric: the share of its intervals that hold the truth, and how many it gave."""
    true = truth(amounts, prevalence)
    held = {name: [] for name in true}
    for _ in range(runs):
        summary = summarise(TASK, sample(random, amounts, prevalence, count, per_unit))
        for name, found in measure(TASK, summary, names=true).items():
            held[name] += [] if found.low is None else [found.low <= true[name] <= found.high]
    return {name: (np.mean(its) if its else np.nan, len(its)) for name, its in held.items()}


def main(runs=500, seed=0):
    random, short = np.random.default_rng(int(seed)), 0
    print(f"{'amounts':12}{'fraud':>6}{'rows':>7}{'unit':>5}", *(f"{it.name[-9:]:>9}" for it in OWN))
    for name, amounts in AMOUNTS.items():
        for prevalence, count, per_unit in ((0.3, 200, 1), (0.02, 2000, 1), (0.3, 5000, 1), (0.3, 5000, 10)):
            found = coverage(random, amounts, prevalence, count, int(runs), per_unit).values()
            shares = [share if given >= int(runs) / 5 else np.nan for share, given in found]
            print(f"{name:12}{prevalence:6.0%}{count:7}{per_unit:5}", *(f"{it:9.1%}" for it in shares))
            short += sum(share < TARGET for share in shares)
    print(f"{short} below {TARGET:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
