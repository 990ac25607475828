"""Ranking metrics on many lists, beside pytrec-eval-terrier's and ranx's.

python -m benchmarks.ranking [LISTS [PEERS_PYTHON]]

Each starts from the lists in memory, in its own usual form, and runs in a process of its own. PEERS_PYTHON is
an interpreter that has those two libraries. Times are CPU seconds, of all threads.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

K, CATALOGUE, CANDIDATES, SEED = 10, 100_000, 16, 17
NAMES = ("ndcg", "mrr", "hit_rate", "precision", "recall")


def draw(count):
    """Ten items shown of 16, and the grades of all 16. Each list has a relevant item, as the peers need."""
    random = np.random.default_rng(SEED)
    items = (random.integers(CATALOGUE, size=(count, 1)) + 6151 * np.arange(CANDIDATES)) % CATALOGUE
    merit = random.normal(size=items.shape)
    order = np.argsort(-merit - 1.5 * random.normal(size=items.shape))[:, :K]
    grades = np.maximum(np.ceil(2 * (merit - 0.9)), merit == merit.max(1, keepdims=True)).astype(int)
    return np.take_along_axis(items, order, 1), items, grades


def as_dicts(count, graded):
    shown, items, grades = draw(count)
    names, scores = (
        np.array([f"d{item}" for item in range(CATALOGUE)], object),
        [*map(float, range(K, 0, -1))],
    )
    run = {str(row): dict(zip(its, scores, strict=True)) for row, its in enumerate(names[shown].tolist())}
    qrels = {
        str(row): {item: grade if graded else 1 for item, grade in zip(*its, strict=True) if grade}
        for row, its in enumerate(zip(names[items].tolist(), grades.tolist(), strict=True))
    }
    return run, qrels


def as_frame(count, graded):
    import polars as pl

    run, qrels = as_dicts(count, graded)
    relevant = [json.dumps(its) if graded else list(its) for its in qrels.values()]
    return pl.DataFrame({"prediction": list(map(list, run.values())), "outcome": relevant})


def trec_eval(count, graded):
    import pytrec_eval

    run, qrels = as_dicts(count, graded)
    names = f"ndcg_cut_{K}", "recip_rank", f"success_{K}", f"P_{K}", f"recall_{K}"
    yield
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(names))
    yield
    found = evaluator.evaluate(run).values()
    yield [sum(its[name] for its in found) / count for name in names]


def ranx(count, graded):
    from ranx import Qrels, Run, evaluate

    names = [f"{name}@{K}" for name in NAMES]
    run, qrels = as_dicts(100, graded)
    evaluate(Qrels(qrels), Run(run), names)  # compiles
    run, qrels = as_dicts(count, graded)
    yield
    run, qrels = Run(run), Qrels(qrels)
    yield
    yield list(map(float, evaluate(qrels, run, names, save_results_in_run=False).values()))


def ours(count, graded):
    """With intervals, and with what output drift needs."""
    from robust_agent.config.schema import Model
    from robust_agent.metrics.measure import measure
    from robust_agent.metrics.summary import summarise
    from robust_agent.records.clean import clean_predictions
    from robust_agent.records.observe import to_rows

    model, frame = Model(task="ranking", k=K), as_frame(count, graded)
    task = model.as_task()
    measure(task, summarise(task, to_rows(clean_predictions(frame[:200], model, now=0).rows, model)))
    yield
    rows = to_rows(clean_predictions(frame, model, now=0, id_prefix=None).rows, model)
    yield
    yield [its.value for its in measure(task, summarise(task, rows), names=NAMES).values()]


def timed(name, count, graded):
    marks = [(time.process_time(), its) for its in globals()[name](int(count), graded == "graded")]
    print(json.dumps([marks[1][0] - marks[0][0], marks[2][0] - marks[1][0], marks[2][1]]))


def whole_compare(count, graded):
    """With a reference of a tenth as many lists."""
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, name)) for name in ("reference.parquet", "current.parquet")]
        frame = as_frame(count, graded)
        frame.head(count // 10).write_parquet(files[0])
        frame.write_parquet(files[1])
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        command = [sys.executable, "-m", "robust_agent", "compare", *files, "--format", "json"]
        report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    metrics = report["models"]["model"]["metrics"]
    return seconds, time.perf_counter() - start, [metrics[name]["value"] for name in NAMES]


def main(count="1000000", peers=sys.executable):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command line sets it
    print("| Outcomes | Who | Reading | Metrics | Both |")
    for graded in ("listed", "graded"):
        results = []
        for name, python in (("ours", sys.executable), ("trec_eval", peers), ("ranx", peers)):
            output = subprocess.check_output(
                [python, "-m", "benchmarks.ranking", "timed", name, count, graded]
            )
            reading, measuring, values = json.loads(output)
            results.append(values)
            print(
                f"| {graded} | {name} | {reading:.1f} | {measuring:.1f} | {reading + measuring:.1f} |",
                flush=True,
            )
        seconds, wall, values = whole_compare(int(count), graded == "graded")
        print(f"| {graded} | compare | | | {seconds:.1f} ({wall:.1f} by the clock) |")
        print(
            f"The largest difference in a value is {np.ptp([*results, values], axis=0).max():.1e}.",
            flush=True,
        )


if __name__ == "__main__":
    timed(*sys.argv[2:]) if sys.argv[1:2] == ["timed"] else main(*sys.argv[1:])
