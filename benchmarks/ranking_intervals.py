"""How often the ranking metrics' 95% intervals hold under weights, and on days that differ.

python -m benchmarks.ranking_intervals [RUNS [SEED]]
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.populations import Population
from robust_agent.core.times import DAY
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import merge, summarise
from robust_agent.metrics.time.course import Course, Timing
from robust_agent.metrics.time.outline import outline
from robust_agent.tasks.lists import MEASURES

POOL, DAYS = 200_000, 35


def thinned(task, rows, good, rng):
    """Of 4,000 lists, one in ten is kept of those that were worse than usual."""
    drawn = rng.integers(POOL, size=4000)
    drawn = drawn[good[drawn] | (rng.random(len(drawn)) < 0.1)]
    return summarise(task, replace(rows[drawn], weight=np.where(good[drawn], 1.0, 10.0)))


def last_week(task, rows, good, rng):
    """The good lists' share swings from day to day, by up to 40% of the rarer kind's."""
    kinds, share, days = (np.flatnonzero(good), np.flatnonzero(~good)), good.mean(), {}
    for day in range(DAYS):
        count = rng.binomial(400, share + rng.uniform(-0.4, 0.4) * min(share, 1 - share))
        drawn = np.append(rng.choice(kinds[0], count), rng.choice(kinds[1], 400 - count))
        days[day * DAY] = summarise(task, rows[drawn])
    week = merge(task, list(days.values())[-7:])
    course = Course(task, week, DAY, {start: outline(task, its, {}) for start, its in days.items()})
    return Timing([course], (DAYS - 7) * DAY, DAYS * DAY).allow(task, week)


def main(runs="300", seed="0"):
    rng = np.random.default_rng(int(seed))
    for rare in (False, True):
        task, rows = (population := Population("ranking", rare)).task, population.draw(rng, POOL)
        rows = replace(rows, failed=None, in_domain=None, latency=None)
        values = task.measures(rows)
        good, truth = values[0] > values[0].mean(), dict(zip(MEASURES, values.mean(1), strict=True))
        for sample in (thinned, last_week):
            found = [measure(task, sample(task, rows, good, rng), names=MEASURES) for _ in range(int(runs))]
            held = {
                name: np.mean([it[name].low <= its <= it[name].high for it in found])
                for name, its in truth.items()
            }
            print(
                "rare" if rare else "usual",
                sample.__name__,
                *(f"{name} {its:.1%}" for name, its in held.items()),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
