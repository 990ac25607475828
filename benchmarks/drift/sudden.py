"""Faults in an input, planted at random moments of the real logs, and in steady rows during an open change.

python -m benchmarks.drift.sudden ../shared/data [MOMENTS] [SEED] [real|early|open]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drift.logs import REFERENCES, load
from benchmarks.drift.planted import delay, outage, plant, shifted
from benchmarks.drift.streams import START, observations, watch
from robust_agent.core.arrays import Categories
from robust_agent.core.times import DAY

INPUTS = {
    "beijing_pm25": ("TEMP", "PRES", "DEWP", "pm2.5"),
    "beijing_pollutants": ("TEMP", "NO2", "PM10", "WSPM"),
    "bike_sharing": ("temp", "hum", "windspeed"),
    "electricity": ("nswdemand", "nswprice"),
    "metro_traffic": ("temp",),
}
DAYS = 30
STEP = DAY // 500


def scaled(name, factor):
    return lambda log, _: log.served.with_columns(pl.col(name) * factor)


def stuck(name, start):
    """At its last value."""

    def fault(log, rng):
        before = log.served.filter(pl.col("timestamp").dt.epoch("us") < start)[name].drop_nulls()
        return outage(name, before[-1])(log, rng)

    return fault


FAULTS = {
    "Missing": lambda name, _: outage(name),
    "Stuck": stuck,
    "Times 1,000": lambda name, _: scaled(name, 1000),
    "Over 1,000": lambda name, _: scaled(name, 0.001),
    "+5 sd": lambda name, _: shifted(name, 5),
    "-3 sd": lambda name, _: shifted(name, -3),
}


def real(folder, moments, rng, *, early=False):
    """Days to find each fault. `early`: it begins in rows 100 to 1,000."""
    logs, found = {name: load(folder / name) for name in INPUTS}, {}
    for name, log in logs.items():
        log = replace(log, served=log.served.with_columns(pl.col(*INPUTS[name]).cast(pl.Float64))[:9000])
        for _ in range(moments):
            start = log.production.timestamps[rng.integers(100, 1000)] if early else log.moment(rng)
            for label, fault in FAULTS.items():
                signal = rng.choice(INPUTS[name])
                spoiled = plant(log, fault(signal, start), start, rng, days=DAYS)
                for kind in REFERENCES:
                    changes = spoiled.with_reference(kind).changes(labels=False)
                    found.setdefault((label, kind), []).append(delay(changes, start, signal))
    print("| Fault |", " | ".join(f"{kind}: found, median and 90% days" for kind in REFERENCES), "|")
    print("|---|---|---|---|")
    for label in FAULTS:
        print("", label, *(summary(found[label, kind], ".1f") for kind in REFERENCES), "", sep=" | ")


def summary(delays, form):
    median, late = np.quantile(delays, [0.5, 0.9], method="higher")
    return f"{np.isfinite(delays).sum()} of {len(delays)}, {median:{form}}, {late:{form}}"


KINDS = {
    "number": lambda rng, size, changed: rng.normal(1 + changed, 1, size),
    "count": lambda rng, size, changed: rng.poisson(2 - changed, size) * 1.0,
    "flag": lambda rng, size, changed: (rng.random(size) < 0.6 - 0.3 * changed) * 1.0,
    "half missing": lambda rng, size, changed: np.where(
        rng.random(size) < 0.5 * changed, np.nan, rng.random(size)
    ),
    "category": lambda rng, size, changed: rng.choice(
        4, size, p=[0.15 - 0.12 * changed, *[0.85 / 3 + 0.04 * changed] * 3]
    ),
    "vector": lambda rng, size, changed: rng.normal(0.5 * changed, 1, (size, 8)).astype(np.float32),
}
"""Each one's values, before and during a change."""
OUTAGES = {
    "zero": lambda values: 0,
    "stuck": lambda values: values[~_blank(values)][-1],
    "missing": lambda values: np.nan,
}


def _blank(values):
    return np.isnan(values).reshape(len(values), -1).any(axis=1)


def rows_of(kind, values, first, rng):
    times, noise = START + STEP * np.arange(first, first + len(values)), rng.normal(size=(3, len(values)))
    if kind == "category":
        codes = np.nan_to_num(values, nan=-1).astype(np.int32)
        return observations(times, noise, rng, categorical={"x3": Categories(codes, list("abcd"))})
    if kind == "vector":
        return observations(times, noise, rng, vector={"x3": values.astype(np.float32)})
    return observations(times, np.vstack([noise, values]), rng)


def outage_in_a_change(kind, how, rng, reference="dated"):
    """Rows to find a total outage of an input that changed some while before, at 500 rows a day."""
    draw, onset = KINDS[kind], 1000 + int(rng.integers(600, 3000))
    values = np.concatenate([draw(rng, 1000, False), draw(rng, onset - 600, True)]).astype(float)
    values[onset:] = OUTAGES[how](values[:onset])
    earlier = rows_of(kind, draw(rng, 5000, False), -5000, rng)
    earlier = {"dated": earlier, "undated": replace(earlier, timestamps=None), "none": None}[reference]
    changes = watch(earlier, [rows_of(kind, values, 0, rng)])
    return delay(changes, START + onset * STEP, "x3") * DAY / STEP + 1


def during_changes(runs, rng):
    print(
        "| Input |",
        " | ".join(f"{how}: found, median and 90% rows" for how in OUTAGES),
        "|\n|---|---|---|---|",
    )
    for kind in KINDS:
        found = [
            [outage_in_a_change(kind, how, rng, REFERENCES[run % 3]) for run in range(runs)]
            for how in OUTAGES
        ]
        print("", kind, *(summary(delays, ".0f") for delays in found), "", sep=" | ", flush=True)


def main(folder, moments="6", seed="10000", *wanted):
    rng = np.random.default_rng(int(seed))
    for part in wanted or ("real", "early", "open"):
        if part == "open":
            during_changes(6 * int(moments), rng)
        else:
            real(Path(folder), int(moments), rng, early=part == "early")


if __name__ == "__main__":
    main(*sys.argv[1:])
