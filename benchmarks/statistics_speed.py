"""What the statistics cost, in CPU time. Usage: python -m benchmarks.statistics_speed"""

import time
from dataclasses import replace

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.populations import Population
from robust_agent.core.arrays import Inputs, Rows
from robust_agent.core.packing import pack
from robust_agent.metrics.contrasts.paired import compare_paired
from robust_agent.metrics.measure import measure
from robust_agent.metrics.segments.weak import weak_segments
from robust_agent.metrics.summary import merge, summarise
from robust_agent.tasks import TASKS


def milliseconds(function, *arguments):
    times = []
    while sum(times) < 0.1 or len(times) < 3:
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return f"{1000 * np.median(times):.3g}"


def costs(task, rows):
    found = {
        f"summarise {n:,} rows, ms": milliseconds(summarise, task, rows[:n]) for n in (1, 100, 1000, 500_000)
    }
    small = [summarise(task, rows[start : start + 10]) for start in range(0, 50_000, 10)]
    found["merge 5,000 of 10 rows, ms"] = milliseconds(merge, task, small)
    large = [summarise(task, rows[start : start + 2000]) for start in range(0, 400_000, 2000)]
    found["merge 200 of 2,000 rows, ms"] = milliseconds(merge, task, large)
    for count in (1, 100, 2000, 500_000):
        summary = summarise(task, rows[:count])
        found[f"measure {count:,} rows, ms"] = milliseconds(measure, task, summary)
        found[f"packed {count:,} rows, bytes"] = f"{len(pack(summary)):,}"
    return found


def many_classes(rng, count=20_000, classes=1000):
    task, logits = (
        TASKS["multiclass"](tuple(map(str, range(classes))), logits=True),
        rng.normal(size=(count, classes)),
    )
    outcome, everywhere = rng.integers(0, classes, count), np.ones(count, bool)
    logits[np.arange(count), outcome] += 4
    rows = Rows(logits.argmax(1), everywhere, outcome, everywhere, logits)
    summary = summarise(task, rows)
    print(
        f"1,000 classes, {count:,} scored rows: summarise {milliseconds(summarise, task, rows)} ms,", end=" "
    )
    print(f"measure {milliseconds(measure, task, summary)} ms, {len(pack(summary)):,} bytes")


def ranking_errors(rng):
    for rare, decimals in ((False, 17), (True, 17), (False, 5)):
        population = Population("binary", rare)
        rows = population.draw(rng, 1_000_000)
        rows = replace(rows, scores=rows.scores.round(decimals))
        found = measure(population.task, summarise(population.task, rows))
        auc = found["roc_auc"].value - roc_auc_score(rows.outcome, rows.scores)
        area = found["average_precision"].value - average_precision_score(rows.outcome, rows.scores)
        print(
            f"1M rows, {rows.outcome.mean():.0%} positive, {decimals} places: AUC {auc:+.0e}, AP {area:+.0e}"
        )


def main():
    rng = np.random.default_rng(0)
    populations = [Population(kind) for kind in ("binary", "multiclass", "multilabel", "regression")]
    columns = [costs(population.task, population.draw(rng, 500_000)) for population in populations]
    print("| |", " | ".join(population.kind for population in populations), "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")
    binary = populations[0]
    rows, inputs = binary.draw(rng, 20_000), Inputs({f"x{i}": rng.normal(size=20_000) for i in range(20)})
    inputs.numeric["x0"] = rows.scores
    print(
        "weak segments, 20,000 rows by 20 inputs:",
        milliseconds(weak_segments, binary.task, rows, inputs),
        "ms",
    )
    print(
        "pairing 100,000 rows:",
        milliseconds(compare_paired, binary.task, *binary.draw_versions(rng, 100_000)),
        "ms",
    )
    many_classes(rng)
    ranking_errors(rng)


if __name__ == "__main__":
    main()
