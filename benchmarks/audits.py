"""How often audit intervals cover the truth, and how many labels they save.

python -m benchmarks.audits [simulated] [real] [pooled] [sizes] [large]
"""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from robust_agent import Agent
from robust_agent.core.times import DAY, from_datetime
from robust_agent.metrics.measure import measure
from robust_agent.metrics.sampling.design import threshold
from robust_agent.metrics.sampling.weighted import Sampled, Weighted
from robust_agent.metrics.summary import summarise
from robust_agent.readers.files.reader import sources
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
from robust_agent.sections.audits import store
from robust_agent.sections.audits.draw import draw
from robust_agent.sections.audits.estimates import pool
from robust_agent.sections.audits.record import read_filled, record
from robust_agent.store.evidence.audits import audits

DATA = Path(__file__).parent.parent.parent / "shared" / "data"
START = datetime(2026, 3, 2, tzinfo=UTC)
BINARY = {"task": "binary", "classes": ["no", "yes"], "positive": "yes"}
END = from_datetime(START) + 7 * DAY
DRAWS = 1_000
HEADER = "| Log | Calibrated on | Aimed at | Metric | Rows | Coverage | Labels, by error | Labels, by width |"
TRUTHS = {
    "calibrated": lambda odds: chance(odds),
    "overconfident": lambda odds: chance(odds / 3),
    "2% flipped at random": lambda odds: 0.02 + 0.96 * chance(odds),
    "wrong only when sure": lambda odds: np.where(abs(odds) > 8, 0.1 + 0.8 * (odds > 0), odds > 0),
}


def chance(log_odds):
    return 1 / (1 + np.exp(-log_odds))


def simulated_log(random, rows, truth="calibrated", centre=0.0, spread=11.0, first=0):
    """With the defaults, the accuracy is 95%."""
    odds = random.normal(centre, spread, rows)
    moments = from_datetime(START) + np.sort(random.integers(7 * DAY, size=rows))
    return pl.DataFrame(
        {
            "id": first + np.arange(rows),
            "timestamp": pl.Series(moments).cast(pl.Datetime("us", "UTC")),
            "site": pl.Series(["north", "south"])[(random.random(rows) < 0.35).astype(int)],
            "score": chance(odds),
            "prediction": pl.Series(["no", "yes"])[(odds > 0).astype(int)],
            "outcome": pl.Series(["no", "yes"])[(random.random(rows) < TRUTHS[truth](odds)).astype(int)],
        }
    )


@contextmanager
def opened(model, reference=None):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if reference is not None:
            reference.write_parquet(folder / "reference.parquet")
            model = model | {"reference": "reference.parquet"}
        (folder / "robust-agent.yaml").write_text(yaml.safe_dump({"models": {"m": model}}))
        with Agent.open(folder / "robust-agent.yaml") as agent:
            yield agent, folder


def compare(label, model, reference, log, *, recent=None, aim=None, metrics, size=200):
    """The product plans one audit. Its draw is then repeated, beside uniform samples measured as usual."""
    model = model | {"goals": [{"name": "aim", "metric": aim or metrics[0], "min": 0.5}]}
    with opened(model, reference) as (agent, folder):
        if recent is not None:
            agent.ingest("m", recent)
        agent.ingest("m", log.drop("outcome"))
        since = from_datetime(log["timestamp"].min().replace(tzinfo=UTC))
        with agent.caught_up("m") as work:
            report, _ = draw(work, since, END, folder / "audit.csv", size=10, goal=aim and "aim", seed=0)
            design = store.named(work.session, report.name).plan.design
        agent.ingest("m", log["id", "outcome"], outcomes=True)
        with agent.caught_up("m") as work:
            rows = to_rows(concat(list(work.rows(since, END))), work.model)
    source = report.method.partition("calibrated on ")[2] or "nothing"
    for metric, figures in repeat(design, rows, metrics, size).items():
        print(f"| {label} | {source} | {aim or ''} | {metric} | {size} | {figures} |", flush=True)


def repeat(design, rows, metrics, size):
    task, random = design.task, np.random.default_rng(size)
    truth = measure(task, summarise(task, rows), names=metrics)
    weights, controls = design.appraise(rows)
    totals, found = controls.sum(0), []
    for _ in range(DRAWS):
        keys = random.random(len(rows)) / weights
        drawn = np.flatnonzero(keys < (limit := threshold(keys, size)))
        chances = np.minimum(weights[drawn] * limit, 1)
        sample = Sampled.of([Weighted(task, rows[drawn], chances, controls[drawn], totals, drawn >= 0)])
        plain = summarise(task, rows[random.choice(len(rows), size, replace=False)])
        both = sample.measure(metrics), measure(task, plain, names=metrics)
        found.append([[(e.value, e.low, e.high) for e in side.values()] for side in both])
    figures = {}
    for place, metric in enumerate(metrics):
        value, low, high = np.array(found, float)[:, :, place].T
        true, given = truth[metric].value, ~np.isnan(low[0])
        if given.sum() < DRAWS / 10:
            figures[metric] = "no interval | | "
            continue
        error, width = np.nanmean((value - true) ** 2, 1), np.nanmean(high - low, 1) ** 2
        covered = ((low[0] <= true) & (true <= high[0]))[given].mean()
        figures[metric] = f"{covered:.1%} | {error[0] / error[1]:.2f} | {width[0] / width[1]:.2f}"
    return figures


def simulated():
    print(HEADER)
    random = np.random.default_rng(1)
    reference, rare = simulated_log(random, 10_000), {"centre": -7, "spread": 5.5}
    for truth in TRUTHS:
        log = simulated_log(random, 20_000, truth)
        compare(truth, BINARY, reference, log, metrics=["accuracy"])
    compare("calibrated", BINARY, None, simulated_log(random, 20_000), metrics=["accuracy"])
    log = simulated_log(random, 20_000, "overconfident")
    compare("overconfident", BINARY, reference, log, metrics=["accuracy", "roc_auc"], size=1000)
    reference = simulated_log(random, 10_000, **rare)
    for truth in list(TRUTHS)[:3]:
        log = simulated_log(random, 20_000, truth, **rare)
        compare(f"rare, {truth}", BINARY, reference, log, aim="recall", metrics=["recall"])


def real():
    print(HEADER)
    metrics = {
        "binary": ["accuracy"],
        "multiclass": ["accuracy"],
        "multilabel": ["hamming_loss"],
        "regression": ["rmse"],
    }
    for folder in sorted(path.parent for path in DATA.glob("*/expected.json")):
        facts = json.loads((folder / "expected.json").read_text())
        model = {
            "task": facts["task"],
            "classes": facts.get("classes"),
            "positive": facts.get("positive_class"),
        }
        model = {name: value for name, value in model.items() if value}
        reference, outcomes = (
            pl.read_parquet(folder / f"{name}.parquet") for name in ("reference", "outcomes")
        )
        log = pl.read_parquet(folder / "predictions.parquet").join(outcomes["id", "outcome"], on="id")
        log, wanted = log.sort("timestamp"), metrics[facts["task"]]
        compare(folder.name, model, reference, log, metrics=wanted)
        if facts["task"] != "regression":
            half = log.height // 2
            label = f"{folder.name}, second half"
            compare(label, model, reference, log[half:], recent=log[:half], metrics=wanted)


def answer(work, path, log, share=1.0):
    asked = pl.read_csv(path).drop("outcome").join(log["id", "outcome"], on="id", maintain_order="left")
    asked.head(round(share * asked.height)).write_csv(path)
    files = [read_filled(source) for source in sources([path])]
    record(work.session, work.layout, asked["audit"][0], files, work.clock)


def pooled(runs=100):
    """End to end: three overlapping audits of different aims, one half answered, badly calibrated."""
    random, start, covered = np.random.default_rng(2), from_datetime(START), []
    goals = [{"name": "recall", "metric": "recall", "min": 0.5, "each": "site"}]
    reference, log = simulated_log(random, 3_000), simulated_log(random, 5_000, "overconfident")
    south = log.filter(site="south", outcome="yes")
    truths = (log["prediction"] == log["outcome"]).mean(), (south["prediction"] == "yes").mean()
    with opened(BINARY | {"goals": goals}, reference) as (agent, folder):
        agent.ingest("m", log.drop("outcome"))
        with agent.caught_up("m") as work:
            for run in range(runs):
                for first, last, goal, share in ((0, 4, None, 1), (2, 7, "recall", 0.5), (0, 7, None, 1)):
                    path, seed = folder / f"{run}-{first}-{last}.csv", int(random.integers(2**62))
                    draw(work, start + first * DAY, start + last * DAY, path, size=150, goal=goal, seed=seed)
                    answer(work, path, log, share)
                found = (
                    pool(work, start, END).within(start, END).estimate("accuracy"),
                    pool(work, start, END).within(start, END, segment=("site", "south")).estimate("recall"),
                )
                covered.append(
                    [(e.low <= t <= e.high, e.value - t) for e, t in zip(found, truths, strict=True)]
                )
                for audit in store.overlapping(work.session, "m", 0, END):
                    store.write_sample(work.session, audit, pl.DataFrame())
                work.session.execute(audits.delete())
    for name, (coverage, bias) in zip(("accuracy", "recall in one site"), np.mean(covered, 0), strict=True):
        print(f"Pooled, {name}: coverage {coverage:.1%}, bias {bias:+.4f}, in {runs} runs", flush=True)


def sizes(runs=30):
    """How often a goal is settled by the number of rows that the draw asked for."""
    random, settled, asked = np.random.default_rng(3), [], []
    model = BINARY | {"goals": [{"name": "recall", "metric": "recall", "min": 0.85, "each": "site"}]}
    for run in range(runs):
        log = simulated_log(random, 2_100, centre=-5, spread=12)
        with opened(model) as (agent, folder):
            agent.ingest("m", log.drop("outcome"))
            with agent.caught_up("m") as work:
                report, _ = draw(work, 0, END, folder / "audit.csv", goal="recall", seed=run)
                answer(work, folder / "audit.csv", log)
            asked.append(report.size)
            settled.append(agent.report(START).models["m"].goals[0].verdict == "met")
    print(
        f"Asked for a median of {np.median(asked):.0f} rows, which settled {np.mean(settled):.0%} of {runs}"
    )


def large(millions=10):
    random = np.random.default_rng(4)
    with opened(BINARY | {"segments": ["site"]}, simulated_log(random, 10_000)) as (agent, folder):
        for part in range(millions):
            agent.ingest("m", simulated_log(random, 10**6, first=part * 10**6).drop("outcome"))
        with agent.caught_up("m"):
            pass
        command = ["-m", "robust_agent", "audit", "draw", "--since", "2026-01-01", "--output", "audit.csv"]
        subprocess.run(
            ["/usr/bin/time", "-f", "%U+%S CPU seconds, %M kB", sys.executable, *command],
            cwd=folder,
            check=True,
        )


if __name__ == "__main__":
    for part in (simulated, real, large, pooled, sizes):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
