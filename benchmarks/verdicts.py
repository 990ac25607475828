"""How often verdicts and weak segments are wrong.

python -m benchmarks.verdicts
"""

from dataclasses import replace

import numpy as np

from benchmarks.populations import Population
from robust_agent.core.arrays import Categories, Inputs, Rows
from robust_agent.metrics.judge import Requirement, judge
from robust_agent.metrics.measure import measure
from robust_agent.metrics.segments.weak import weak_segments
from robust_agent.metrics.summary import summarise

SEGMENTS = 50
REPORTS = 200
SEARCHES = 200


def false_violations(rng, population, metric, side):
    """The limit is the true value itself: the hardest goal that holds. Segments have 5 to 1,000 rows."""
    task = population.task
    everything = summarise(task, replace(population, unit_rows=1).draw(rng, 1_000_000))
    goal = Requirement(metric, **{side: measure(task, everything)[metric].value})
    corrected = uncorrected = 0
    for _ in range(REPORTS):
        segments = [summarise(task, population.draw(rng, int(n))) for n in np.geomspace(5, 1000, SEGMENTS)]
        suspects = [one for one in segments if judge(task, goal, one, None).verdict == "violated"]
        uncorrected += bool(suspects)
        corrected += any(
            judge(task, goal, one, None, comparisons=SEGMENTS).verdict == "violated" for one in suspects
        )
    print(
        f"| {metric} | {population.unit_rows} | {corrected / REPORTS:.1%} | {uncorrected / REPORTS:.1%} |",
        flush=True,
    )


def search(rng, kind, count, *, planted):
    """Whether a segment is reported; if one was planted, whether the first names both of its inputs."""
    numeric = {f"x{i}": rng.standard_normal(count) for i in range(15)}
    categorical = {f"c{i}": Categories(rng.integers(0, 4, count, np.int32), list("abcd")) for i in range(5)}
    harder = np.where(planted & (numeric["x3"] > 0.8) & (categorical["c1"].codes == 2), 3, 1)
    if kind == "binary":
        predicted = (rng.random(count) < 0.1 * harder).astype(int)
    else:
        predicted = rng.standard_t(3, count) * harder
    everywhere = np.ones(count, bool)
    rows = Rows(predicted, everywhere, np.zeros_like(predicted), everywhere)
    found = weak_segments(Population(kind).task, rows, Inputs(numeric, categorical))
    return bool(found) and (not planted or {c.input for c in found[0].conditions} == {"x3", "c1"})


def main():
    rng = np.random.default_rng(1)
    print("| Goal | Rows a unit | Reports with a false `violated` | Without the correction |")
    for kind, metric, side, unit_rows in (
        ("binary", "recall", "min", 1),
        ("binary", "recall", "min", 20),
        ("binary", "mcc", "min", 1),
        ("binary", "roc_auc", "min", 1),
        ("regression", "rmse", "max", 1),
    ):
        false_violations(rng, Population(kind, unit_rows=unit_rows), metric, side)
    print("| Task | Rows | Planted segment found | Segment invented |")
    for kind in ("binary", "regression"):
        for count in (5000, 20_000):
            rates = (
                np.mean([search(rng, kind, count, planted=p) for _ in range(SEARCHES)]) for p in (True, False)
            )
            print(f"| {kind} | {count:,} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)


if __name__ == "__main__":
    main()
