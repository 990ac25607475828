"""A regression's estimates without labels: beside NannyML's DLE on the same rows, and their coverage.

python -m benchmarks.regression_estimates closeness ../shared/data [--seed N] [--peer PYTHON_WITH_NANNYML]
python -m benchmarks.regression_estimates coverage ../shared/data [--seed N] [--windows N]
"""

import argparse
import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drift.logs import load
from benchmarks.estimates import NO_REPORTING
from benchmarks.real_verdicts import WINDOWS, row
from robust_agent.config.schema import Model
from robust_agent.core.times import DAY, now
from robust_agent.digests.digester import Digester, profile_reference
from robust_agent.digests.layout import Layout
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import merge
from robust_agent.metrics.time.course import days_needed
from robust_agent.records.clean import clean_predictions
from robust_agent.sections.contents.estimates import errors_estimated
from robust_agent.sections.performance import Measured

LOGS = ("bike_sharing", "metro_traffic")
METRICS = ("mae", "rmse")
NEVER = 10_000
WAYS = {"day": {"lag": 1}, "week": {"lag": 7}, "month": {"lag": 30}, "tenth": {"tenth": True}, "never": {}}
NOISES = {
    "linear": lambda x, kind: 0.1 + x[:, 0],
    "smooth": lambda x, kind: np.exp(0.4 * x[:, 0] - 0.2 * x[:, 2]),
    "steps": lambda x, kind: 1 + 2 * (x[:, 0] > 1) + 1.5 * (kind == 3),
    "product": lambda x, kind: 0.5 + np.abs(x[:, 0] * x[:, 1]),
    "heavy": lambda x, kind: 1 + np.logaddexp(0, 2 * x[:, 0]),
    "even": lambda x, kind: 1,
    "misfit": lambda x, kind: 0.5,
}
REFERENCES, SEEDS, DAYS, ROWS_A_DAY, ROWS_A_WEEK = (2000, 10_000), 4, 6, 2000, 150


def simulated(noise, rng, count, shift):
    """Two of nine inputs move by `shift`, and one category grows."""
    x, luck = rng.normal(size=(count, 8)), rng.standard_t(3 if noise == "heavy" else 1000, count)
    kind = rng.choice(4, count, p=np.array([4, 3, 2, 1 + 4 * shift]) / (10 + 4 * shift))
    x[:, :2] += shift
    if noise == "linear":
        x[:, 0] = rng.beta(1 + 3 * shift, 1, count)
    if noise == "misfit":
        luck += 0.8 * (x[:, 1] ** 2 - 1) + np.sin(3 * x[:, 0])
    prediction = 50 + 2 * x[:, 0] + x[:, 1] - x[:, 3]
    answers = {"prediction": prediction, "outcome": prediction + NOISES[noise](x, kind) * luck}
    return pl.DataFrame(
        {f"x{at}": x[:, at] for at in range(8)} | {"kind": np.array([*"abcd"])[kind]} | answers
    )


class Replay:
    """A log's days with all their labels, with a tenth, with the other nine tenths, and with none."""

    def __init__(self, model, earlier, served, rng):
        earlier, self._served = (clean_predictions(its, model, now=now()).rows for its in (earlier, served))
        reference = profile_reference(1, model, earlier.sort("timestamp"), with_baseline=False)
        self.layout = Layout(model, reference.monitored, {None: reference})
        self.task, chosen = self.layout.task, pl.Series(rng.random(served.height) < 0.1)
        self._kept = {"all": chosen | True, "tenth": chosen, "rest": ~chosen, "none": chosen & False}
        self.days = cache(self._days)
        self.outline = cache(lambda labels, day: self.days(labels)[day].outline(self.task, scores=True))

    def _days(self, labels):
        kept = self._served.with_columns(outcome=pl.when(self._kept[labels]).then("outcome"))
        digester = Digester(self.layout, kept)
        return {day: digester.digest(part) for day, part in digester.buckets(DAY)}

    def window(self, last, length, lag=NEVER, tenth=False):
        """The estimate at the end of the day `last`, and the metrics of the rows that it is for."""
        days = (day for day in self.days("none") if day <= last)
        known = {day: "tenth" if tenth else "all" if day <= last - lag * DAY else "none" for day in days}
        own = {day: self.days(its)[day] for day, its in known.items() if day > last - length * DAY}

        def latest(count):
            return {day: self.outline(known[day], day) for day in list(known)[-count:]}

        needed, whole = days_needed(self.task, length * DAY), self.layout.merge(list(own.values()))
        rows = Measured(self.layout, whole, own, DAY, lambda span: latest(needed) if span == DAY else {})
        found = errors_estimated(rows, latest)
        everything = found.rows == rows.total.answered
        truth = self.days("rest" if tenth and not everything else "all")
        withheld = [truth[day].total(self.task) for day in own if everything or known[day] != "all"]
        return found, measure(self.task, merge(self.task, withheld), names=list(found.metrics) or METRICS)


def real(folder):
    log = load(folder)
    return log.model, log.features, log.earlier, log.served.drop("matured").drop_nulls("outcome")


def as_days(served, size):
    """Windows of equal size, as the peer wants them, each given a day of its own."""
    served = served.head(served.height // size * size).with_columns(window=pl.int_range(pl.len()) // size)
    start = served["timestamp"].dt.epoch("us").min() // DAY if "timestamp" in served else 20_000
    return served.with_columns(timestamp=((start + pl.col("window")) * DAY).cast(pl.Datetime("us", "UTC")))


def cases(data, seed):
    for number, noise in enumerate(NOISES):
        for size in REFERENCES:
            for repeat in range(SEEDS):
                rng = np.random.default_rng([seed, number, size, repeat])
                days = [simulated(noise, rng, ROWS_A_DAY, shift) for shift in np.linspace(0, 1, DAYS)]
                yield (
                    f"{noise} {size}",
                    repeat,
                    simulated(noise, rng, size, 0),
                    as_days(pl.concat(days), ROWS_A_DAY),
                )
    for name in LOGS:
        _, features, earlier, served = real(data / name)
        columns = [
            *features.numeric,
            pl.col(features.categorical).cast(pl.String) + "_",
            "prediction",
            "outcome",
        ]
        earlier, served = (its.select(*columns, "timestamp") for its in (earlier, served))
        yield name, 0, earlier, as_days(served, ROWS_A_WEEK)


def closeness(data, seed, peer, **_):
    """Neither side has any label from production."""
    found, rng = {}, np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for name, repeat, earlier, served in cases(data, seed):
            earlier.write_parquet(f"{folder}/{name}{repeat}.reference.parquet")
            served.write_parquet(f"{folder}/{name}{repeat}.current.parquet")
            replay = Replay(Model(task="regression"), earlier, served.drop("window"), rng)
            runs = [replay.window(day, 1) for day in replay.days("none")]
            found.setdefault(name, {})[f"{name}{repeat}"] = runs
        theirs = {}
        if peer:
            command = [peer, Path(__file__).with_name("dle_peer.py").resolve(), folder, *METRICS]
            subprocess.run(command, check=True, cwd=folder, env=os.environ | NO_REPORTING)
            theirs = json.loads(Path(folder, "estimates.json").read_text())
    row("Rows", *(f"{metric}: ours / DLE, mean error in %" for metric in METRICS), "Covered: mae, lowest")
    found["all simulated"] = {k: v for name, its in found.items() if name not in LOGS for k, v in its.items()}
    for name, repeats in found.items():
        runs, cells = [run for its in repeats.values() for run in its], []
        for at, metric in enumerate(METRICS):
            ours, truth = np.array([(a.metrics[metric].value, b[metric].value) for a, b in runs]).T
            peers = np.concatenate([theirs[its][at] for its in repeats]) if theirs else np.nan
            cells.append(" / ".join(f"{100 * np.mean(abs(its / truth - 1)):.1f}" for its in (ours, peers)))
        row(name, *cells, cell(runs).split(";")[0] * (name not in LOGS))


def cell(runs):
    held, widths = {}, []
    for found, truth in runs:
        for name, its in found.metrics.items():
            if its.low is not None and truth[name].value is not None:
                held.setdefault(name, []).append(its.low <= truth[name].value <= its.high)
                widths += [its.high / its.low] * (name == "mae")
    if not held:
        return "never shown"
    worst = min(held, key=lambda name: np.mean(held[name]))
    covers = f"{np.mean(held['mae']):.0%}, {np.mean(held[worst]):.0%} {worst}"
    return f"{covers}; {len(widths) / len(runs):.0%}; {np.median(widths):.1f}"


def coverage(data, seed, windows, **_):
    print("Coverage of mae, and the lowest of any metric; shown in; median of the high end over the low.")
    row("Log", "Labels", *(f"{length} days" for length in WINDOWS))
    rng = np.random.default_rng(seed)
    for name in LOGS:
        model, _, earlier, served = real(data / name)
        replay = Replay(model, earlier, served, rng)
        for way, options in WAYS.items():
            cells = []
            for length in WINDOWS:
                ends = list(replay.days("none"))[length - 1 :]
                step = -(-len(ends) // windows) | 1
                cells.append(
                    cell([replay.window(end, length, **options) for end in ends[rng.integers(step) :: step]])
                )
            row(name, way, *cells)


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["closeness", "coverage"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--windows", type=int, default=80)
    parser.add_argument("--peer")
    arguments = parser.parse_args()
    {"closeness": closeness, "coverage": coverage}[arguments.what](**vars(arguments))


if __name__ == "__main__":
    main()
