"""Calendar inputs and counters: false changes, and the faults that must still be found.

python -m benchmarks.drift.calendars [FIRST_SEED] [SEEDS]
"""

import sys
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.drift.streams import MONDAY, observations, watch
from robust_agent.core.arrays import Inputs
from robust_agent.core.times import DAY, HOUR
from robust_agent.features.categorical import read_categories

ZONES = ("UTC", "America/New_York", "Europe/Paris", "Asia/Kolkata", "Australia/Sydney")
REFERENCES = ("dated", "undated", "none")


def calendar_of(times, zone):
    """By polars, which shares no code with the rules."""
    local = pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt
    hour, weekday, month = (part().cast(float) for part in (local.hour, local.weekday, local.month))
    return {
        "hour": hour,
        "hour_sin": (2 * np.pi * hour / 24).sin(),
        "period": (2 * hour + local.minute() // 30) / 47,
        "weekday": weekday % 7,
        "day_name": local.strftime("%A"),
        "is_weekend": (weekday > 5).cast(float),
        "day_of_month": local.day(),
        "day_of_year": local.ordinal_day(),
        "week": local.week(),
        "month": month,
        "month_cos": (2 * np.pi * month / 12).cos(),
        "month_name": local.strftime("%b"),
        "quarter": local.quarter(),
        "season": month % 12 // 3 + 1,
        "year": local.year(),
        "date": local.strftime("%Y-%m-%d"),
        "epoch": pl.Series(times // 1_000_000),
        "days_since_launch": pl.Series((times - MONDAY + 5 * HOUR) // DAY + 400),
        "order_number": pl.Series(np.arange(len(times)) + 10_000),
    }


def rows_of(times, columns, rng):
    inputs = Inputs()
    for name, column in columns.items():
        if (column := pl.Series(column)).dtype == pl.String:
            inputs.categorical[name] = read_categories(column)
        else:
            inputs.numeric[name] = column.cast(float).to_numpy()
    return replace(observations(times, np.zeros((0, len(times))), rng), inputs=inputs)


def changes(rows, reference, first):
    """Of the inputs, where the rows before `first` are a reference of this kind."""
    before = {"dated": rows[:first], "undated": replace(rows[:first], timestamps=None), "none": None}
    return [it for it in watch(before[reference], [rows[first:]]) if it.kind in ("input", "dependence")]


def faulty(times, zone, at, rng):
    """Each breaks at row `at`, but for the trend, which is no calendar from the start."""
    sound, late, size = calendar_of(times, zone), np.arange(len(times)) >= at, len(times)

    def then(name, other):
        return np.where(late, other, sound[name].cast(float).to_numpy())

    rhythm = np.sin(2 * np.pi * sound["hour"].to_numpy() / 24) + rng.normal(0, 0.3, size)
    return {
        "hour three hours off": then("hour", (sound["hour"] + 3) % 24),
        "hour stuck": then("hour", 0),
        "hour missing": then("hour", np.nan),
        "weekday stuck": then("weekday", sound["weekday"][at]),
        "day out of range": then("day_of_month", 99),
        "counter stopped": then("order_number", sound["order_number"][at]),
        "a rhythm that steps": rhythm + 1.5 * late,
        "a constant that varies": late * (rng.random(size) < 0.3),
        "a trend that steps": (times - times[0]) / (60 * DAY) + rng.normal(size=size) + 2 * late,
    }


def main(first_seed=0, seeds=5, rate=200, days=100):
    false, delays = Counter(), defaultdict(list)
    for seed in range(first_seed, first_seed + seeds):
        rng, first = np.random.default_rng(seed), 14 * rate
        start, zone = MONDAY + int(rng.integers(365 * DAY)), ZONES[seed % len(ZONES)]
        times = np.sort(start + rng.integers((14 + days) * DAY, size=(14 + days) * rate))
        columns, at = calendar_of(times, zone), first + int(rng.integers(15 * rate, 25 * rate))
        unnamed = {f"{name}_x": column for name, column in columns.items()}
        broken = rows_of(times, faults := faulty(times, zone, at, rng), rng)[: at + 10 * rate]
        for reference in REFERENCES:
            for names, its in (("named", columns), ("unnamed", unnamed)):
                found = {change.signal for change in changes(rows_of(times, its, rng), reference, first)}
                false[reference, names] += len(found)
                print(*([seed, reference, *found] if found else []), end="\n" * bool(found))
            found = [it for it in changes(broken, reference, first) if it.detected >= times[at]]
            for name in faults:
                rows = [np.searchsorted(times, it.detected) - at for it in found if it.signal == name]
                delays[name, reference].append(min(rows, default=np.inf))
    for key, count in false.items():
        print(*key, f"{count} of {seeds * len(columns)} sound inputs had a change")
    for key, rows in delays.items():
        print(*key, f"found {np.isfinite(rows).sum()} of {seeds}, after {np.median(rows):.0f} rows", sep="; ")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
