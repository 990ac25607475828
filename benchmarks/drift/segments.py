"""Alarms by segment and by version: false ones, faults found and named, and their cost.

python -m benchmarks.drift.segments [RUNS] [FIRST_SEED] [PART...]

The parts are quiet, whole, simulations, faults, untouched, logs and speed.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import chain, product

import msgspec
import numpy as np
import polars as pl

from benchmarks.drift import planted
from benchmarks.drift.false_alarms import LOGS, SCENARIOS
from benchmarks.drift.fleets import FAULTS, Fleet, moment, named, striking
from benchmarks.drift.logs import REFERENCES, load
from benchmarks.drift.speed import seconds
from benchmarks.drift.streams import SETTINGS, STEP, TASK, Traffic, clock, feed, watch
from robust_agent.core.packing import pack
from robust_agent.core.times import DAY
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.watcher import Watcher

REAL = {"levels": 1.0, "weather": 0.5, "wander": 0.2}
FLEETS = {
    "50 alike": {},
    "50 with levels, weather and wander": REAL,
    "50 that come and go, in 5 regions": REAL | {"churn": True, "regions": 5},
    "300, of which 200 are named": REAL | {"devices": 300, "daily_rows": 4000},
    "3 with levels, weather and wander": REAL | {"devices": 3, "daily_rows": 600},
    "2 alike": {"devices": 2, "daily_rows": 600},
}
KINDS = ("dated", "undated", "nameless", "none")
WATCHED = {
    "beijing_pm25": "TEMP",
    "beijing_pollutants": "PRES",
    "bike_sharing": "hum",
    "electricity": "nswdemand",
    "metro_traffic": "temp",
    "occupancy": "Humidity",
}


def _named(changes):
    return [change for change in changes if change.segment]


def _tell(*context, changes):
    for change in changes:
        print(*context, change.description, file=sys.stderr)
    return len(changes)


def quiet(seeds):
    print("| Devices, 60 days | Runs | False changes that name one |\n|---|---|---|")
    for name, options in FLEETS.items():
        false = 0
        for seed in seeds:
            fleet, kind = Fleet(seed, **options), KINDS[seed % len(KINDS)]
            false += _tell(seed, kind, changes=_named(watch(fleet.reference(kind), [fleet.rows(0, 60)])))
        print(f"| {name} | {len(seeds)} | {false} |", flush=True)


def whole(seeds):
    print("| Devices, all struck for 5 days | Runs | In which one is named |\n|---|---|---|")
    for name in list(FLEETS)[1:2] + list(FLEETS)[4:]:
        runs = []
        for seed, fault in product(seeds, list(FAULTS)[:-1]):
            fleet = Fleet(seed, **FLEETS[name])
            start = fleet.rng.uniform(3, 4)
            rows = fleet.rows(0, 14, striking(fault, lambda it: it.device >= 0, start, start + 5))
            runs.append(_tell(seed, fault, changes=_named(watch(fleet.reference(days=14), [rows]))) > 0)
        print(f"| {name} | {len(runs)} | {sum(runs)} |", flush=True)


def with_segments(rows, rng, devices=50):
    """Devices at random, a version with a tenth of the rows, and every categorical input."""
    segments = {"device": named(rng.integers(devices, size=len(rows)), "d")}
    segments |= {"version": named(rng.random(len(rows)) < 0.1, "v")}
    return replace(rows, segments=segments | rows.inputs.categorical)


def simulations(seeds):
    print("| Traffic | Rows | False changes that name a value |\n|---|---|---|")
    for name, (scenario, most, _) in SCENARIOS.items():
        false, rows = 0, min(most, 10_000 if "500 inputs" in name else 50_000)
        for seed in seeds:
            rng, (reference, production, *rest) = np.random.default_rng([seed, 1]), scenario(seed, rows)
            found = watch(with_segments(reference, rng), (with_segments(it, rng) for it in production), *rest)
            false += _tell(seed, name, changes=_named(found))
        print(f"| {name} | {rows * len(seeds):,} | {false} |", flush=True)


def _summary(delays):
    found = np.isfinite(delays)
    return f"{found.sum()} of {len(delays)} | {np.median(delays):.1f} | {np.max(delays):.1f}"


def _judged(changes, signal, segment, start):
    """Days until it is named; whether another value is; and whether the whole is, for the same signal."""
    days = planted.delay([it for it in changes if it.segment == segment], start, signal)
    wrong = _tell(segment, changes=[it for it in _named(changes) if it.segment != segment])
    return days, bool(wrong), any(it.signal == signal and not it.segment for it in changes)


def _canary(fault, start):
    def strike(batch):
        batch.version[(batch.day >= start) & (np.arange(len(batch.day)) % 20 == 0)] = 2
        striking(fault, lambda it: it.version == 2, start)(batch)

    return strike


def faults(seeds):
    print("| Where | Fault | Named in 10 days | Median days | Most | Another named | The whole too |")
    print("|---|---|---|---|---|---|---|")
    places = {name: (FLEETS[name], {"device": "d1"}) for name in chain(list(FLEETS)[:2], list(FLEETS)[4:])}
    places["a region of 10 devices"] = REAL | {"regions": 5}, {"region": "r1"}
    places["a canary with 5% of rows"] = {"devices": 1}, {"version": "v2"}
    for place, (options, segment) in places.items():
        for fault, (signal, _) in FAULTS.items():
            if fault == "silent" and "device" not in segment:
                continue
            runs = []
            for seed in seeds:
                fleet = Fleet(seed, **options)
                start, every = fleet.rng.uniform(8, 9), fleet.regions or fleet.devices
                strike = striking(fault, lambda it, every=every: it.device % every == 1, start)
                rows = fleet.rows(0, start + 10, _canary(fault, start) if "version" in segment else strike)
                runs.append(_judged(watch(fleet.reference(), [rows]), signal, segment, moment(start)))
            delays, wrong, twice = np.array(runs).T
            print(
                f"| {place} | {fault} | {_summary(delays)} | {wrong.sum():.0f} | {twice.sum():.0f} |",
                flush=True,
            )


def by(log, *segments):
    return replace(log, model=msgspec.structs.replace(log.model, segments=segments))


def with_devices(log, rng, devices):
    def column(rows):
        return rows.with_columns(device=np.char.add("d", rng.integers(devices, size=rows.height).astype(str)))

    return replace(by(log, "device"), earlier=column(log.earlier), served=column(log.served))


def _logs():
    return ((folder.name, load(folder)) for folder in sorted(LOGS.iterdir()) if folder.is_dir())


def untouched(seeds):
    print("| Log | Years | Named, by invented devices | By its own categories |\n|---|---|---|---|")
    for name, log in _logs():
        invented = own = 0
        for seed in seeds:
            kind, rng = REFERENCES[seed % len(REFERENCES)], np.random.default_rng(seed)
            devices = with_devices(log, rng, rng.choice([2, 3, 10])).with_reference(kind)
            invented += _tell(name, seed, changes=_named(devices.changes()))
            if categories := log.features.categorical:
                segment = categories[seed % len(categories)]
                own += _tell(name, kind, changes=_named(by(log, segment).with_reference(kind).changes()))
        print(f"| {name} | {len(seeds) * log.weeks / 52:.1f} | {invented} | {own} |", flush=True)


def logs(seeds):
    print("| Fault in one of 3 devices | Named in 20 days | Median days | Most | Another named |")
    print("|---|---|---|---|---|")
    runs = defaultdict(list)
    for (name, log), seed in product(_logs(), seeds):
        rng, number = np.random.default_rng(seed), WATCHED[name]
        kinds = {
            "shifted by 2 sd": (number, planted.shifted(number, 2)),
            "stuck": (number, planted.outage(number, log.served[number].drop_nulls()[0])),
            "missing": (number, planted.outage(number)),
            "30 points more errors": ("loss", planted.more_errors(30)),
        }
        for kind, (signal, fault) in kinds.items():
            start, where = min(log.moment(rng), log.moment(rng)), pl.col("device") == "d1"
            spoiled = planted.plant(with_devices(log, rng, 3), fault, start, rng, days=20, where=where)
            found = spoiled.changes(rows=signal != "loss", labels=signal == "loss")
            runs[kind].append(_judged(found, signal, {"device": "d1"}, start))
    for kind, its in runs.items():
        delays, wrong, _ = np.array(its).T
        print(f"| {kind} | {_summary(delays)} | {wrong.sum():.0f} |", flush=True)


def _cost(reference, rows):
    baseline = fit_baseline(TASK, reference, SETTINGS)
    feed(watcher := Watcher(TASK, SETTINGS, baseline), rows)
    state = pack((watcher.state.served.segments, watcher.state.labelled.segments))
    return 1e6 * seconds(lambda: feed(Watcher(TASK, SETTINGS, baseline), rows)) / len(rows), len(state) / 1e6


def speed(seeds):
    print("| Inputs | Values | Rows a day | Microseconds a row, no segment | With one | Its state, MB |")
    print("|---|---|---|---|---|---|")
    for width, values, size, haste in ((20, 50, 100_000, 1), (20, 50, 100_000, 100), (500, 200, 8000, 1)):
        traffic, rng = Traffic("independent", seeds[0], width), np.random.default_rng([seeds[0], 1])
        plain = traffic.reference(8000), traffic.rows(clock(0, size, haste))
        divided = (
            replace(it, segments={"device": named(rng.integers(values, size=len(it)), "d")}) for it in plain
        )
        (without, _), (cost, state) = _cost(*plain), _cost(*divided)
        print(
            f"| {width} | {values} | {haste * DAY // STEP:,} | {without:.2f} | {cost:.2f} | {state:.2f} |",
            flush=True,
        )


def main(runs="8", first_seed="1000", *wanted):
    for part in (quiet, whole, simulations, faults, untouched, logs, speed):
        if part.__name__ in wanted or not wanted:
            part(range(int(first_seed), int(first_seed) + int(runs)))
            print()


if __name__ == "__main__":
    main(*sys.argv[1:])
