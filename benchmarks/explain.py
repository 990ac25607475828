"""Does `explain` name the cause of a planted fall, and none where nothing changed?

python -m benchmarks.explain simulated|inputs|real|unchanged|speed [--seed N] [--count N] [--unlabelled]
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from scipy.special import expit
from scipy.stats import ks_2samp

from benchmarks import planted_falls as falls
from robust_agent import Agent
from robust_agent.core.times import DAY
from robust_agent.digests.digester import Digester, profile_reference
from robust_agent.digests.layout import Layout
from robust_agent.metrics.time.course import cluster_for
from robust_agent.records.clean import clean_predictions
from robust_agent.sections.explaining.explain import Case, by_labels, by_predictions
from robust_agent.sections.performance import Measured

DATA = Path("../shared/data")
SMALLEST_HARM = 0.04
"""A planted fall costs 4 points, or adds a fifth to RMSE, and is most of the window's change."""


def explained(model, reference, rows, labelled=True, metric=None):
    """As `explain` does it, without a database."""
    then, now = (
        clean_predictions(its, model, now=0, id_prefix="r", as_reference=its is reference).rows.drop("row")
        for its in (reference, rows)
    )
    profile = profile_reference(1, model, then, with_baseline=False)
    layout = Layout(model, profile.monitored, {None: profile})
    digester = Digester(layout, now)
    period = min(cluster_for(int(np.ptp(digester.timestamps))), DAY)
    periods = {start: digester.digest(part) for start, part in digester.buckets(period)}
    evidence = Measured(layout, layout.merge(list(periods.values())), periods, period).evidence()
    case = Case(layout, profile.monitored, evidence, evidence.before, lambda _: (then, now), (0, 1))
    return by_labels(case, metric) if labelled else by_predictions(case)


def furthest(reference, rows):
    """The input with the largest drift distance: Kolmogorov and Smirnov's, or total variation."""

    def distance(name):
        if reference[name].dtype != pl.String:
            return ks_2samp(
                *(its[name].fill_null(-1e9) for its in (reference, rows)), method="asymp"
            ).statistic
        before, after = (Counter(its[name]) for its in (reference, rows))
        return (
            sum(abs(before[its] / reference.height - after[its] / rows.height) for its in before | after) / 2
        )

    inputs = set(reference.columns) - {"timestamp", "outcome", "prediction"}
    return max(sorted(name for name in inputs if not name.startswith("score")), key=distance)


def logs():
    return sorted(path for path in DATA.iterdir() if path.is_dir())


def world_of(kind, seed, rng):
    if kind == "simulated":
        return falls.simulation(seed // 1000 * 12 + int(rng.integers(12))).world(rng)
    world = falls.real_world(rng.choice(logs()), rng, trees=rng.random() < 0.3)
    return {"inputs": falls.redrawn, "dealt": falls.dealt}.get(kind, lambda its, _: its)(world, rng)


def planted(kind, seed):
    """Drawn again until the fall is large enough. `explain` has no say in that."""
    rng, cause = np.random.default_rng(seed), falls.CAUSES[seed % len(falls.CAUSES)]
    while True:
        world = world_of(kind, seed, rng)
        if cause in ("renamed", "segment") and not world.predictor.features.categorical:
            continue
        reference = world.answered(world.reference)
        was = world.value(reference)
        for _ in range(4):
            fall = falls.plant(world, rng, cause)
            own, change = sum(its[2] for its in fall.causes), world.value(fall.rows) - was
            if world.harm(own, was) > SMALLEST_HARM and 0.67 < own / change < 1.5:
                return cause, world, *falls.with_harmless(world, rng, reference, fall.rows), fall


def run_planted(kind, seeds, verbose, labelled=True):
    table, errors = defaultdict(Counter), []
    for seed in seeds:
        cause, world, reference, rows, fall = planted(kind, seed)
        started = time.process_time()
        found = explained(
            world.model, reference, rows if labelled else rows.drop("outcome"), labelled, world.metric
        )
        (true_kind, inputs, size), first = fall.causes[0], next(iter(found.causes), None)
        right = bool(
            first and (first.kind == true_kind or not labelled) and (not inputs or first.input in inputs)
        )
        error = first.effect / size - 1 if right else np.inf
        errors += [abs(error)] if right else []
        marks = {"falls": 1, "named": bool(first), "right": right, "within 20%": abs(error) <= 0.2}
        marks |= {"of inputs": bool(inputs), "by distance": furthest(reference, rows) in inputs}
        marks["without harmless"] = furthest(reference.drop("harmless"), rows) in inputs
        for row in (cause, "all"):
            table[row].update({name: int(its) for name, its in marks.items()})
        if verbose > (right and (abs(error) <= 0.2 or not labelled)):
            spent = time.process_time() - started
            print(
                f"{seed} {cause} {fall.note} {world.name} {inputs} {size:.3g}"
                f" error {error:.2f} fit {found.fit} {spent:.1f}s\n    {found}"
            )
    print("| Cause |", " | ".join(marks), "|")
    for cause in sorted(table, key=(*falls.CAUSES, "all").index):
        print("|", " | ".join([cause, *(str(table[cause][name]) for name in marks)]), "|")
    print(f"The median error of a right cause's size is {np.median(errors):.1%}.")


def unchanged(kind, seed):
    """`dealt` deals a stretch of a real log out by whole days, so that nothing but chance differs."""
    rng = np.random.default_rng(seed)
    world = world_of(kind, seed, rng)
    reference, rows = world.answered(world.reference), world.answered(world.window)
    return world, *falls.with_harmless(world, rng, reference, rows)


def run_unchanged(seeds, verbose, labelled=True):
    """In time order a real log's mix and concept do change, but none of its inputs is known to break."""
    print("| Windows | Count | Any cause | A broken input |")
    for kind in ("simulated", "dealt", "inputs", "real"):
        named = broken = 0
        for seed in seeds:
            world, reference, rows = unchanged(kind, seed)
            found = explained(world.model, reference, rows if labelled else rows.drop("outcome"), labelled)
            is_broken = any(its.kind == "input" for its in found.causes)
            named, broken = named + bool(found.causes), broken + is_broken
            if verbose > (not (is_broken if kind in ("inputs", "real") else found.causes)):
                print(f"{seed} {world.name} fit {found.fit}\n    {found}")
        print(f"| {kind} | {len(seeds)} | {named} | {broken} |")


def run_speed(rows=1_000_000):
    """The whole command, on a week that is already summarised, in which one of 20 inputs breaks."""
    rng, names = np.random.default_rng(0), [f"x{place}" for place in range(18)]
    slopes = rng.normal(size=len(names))

    def week(count, start, offset):
        x, noise = rng.normal(size=(count, len(names))), rng.logistic(size=count)
        outcome = np.where(x @ slopes + noise > 0, "yes", "no")
        x[count // 2 :, np.abs(slopes).argmax()] += offset
        score = expit(x @ slopes)
        return pl.DataFrame(x, names).with_columns(
            id=pl.int_range(count).cast(pl.String).str.zfill(8),
            timestamp=pl.Series(np.arange(count) * 7 * 86400e6 / count).cast(pl.Duration("us")) + start,
            score=score,
            prediction=np.where(score > 0.5, "yes", "no"),
            outcome=outcome,
            **{name: rng.choice(its, count) for name, its in falls.CATEGORIES.items()},
        )

    with tempfile.TemporaryDirectory() as folder:
        week(50_000, falls.START - timedelta(days=7), 0).write_parquet(Path(folder, "reference.parquet"))
        model = {"task": "binary", "classes": ["no", "yes"], "positive": "yes"}
        models = {"m": model | {"reference": "reference.parquet"}}
        config = Path(folder, "robust-agent.yaml")
        config.write_text(yaml.safe_dump({"database": f"sqlite:///{folder}/db", "models": models}))
        with Agent.open(config) as agent:
            agent.ingest("m", week(rows, falls.START, 2))
            agent.report(falls.START)
        window = [
            "--since",
            falls.START.isoformat(),
            "--until",
            (falls.START + timedelta(days=7)).isoformat(),
        ]
        for _ in range(3):
            started, spent = time.perf_counter(), sum(os.times()[2:4])
            said = subprocess.check_output(["robust-agent", "explain", *window], cwd=folder, text=True)
            print(f"{time.perf_counter() - started:.2f} s, {sum(os.times()[2:4]) - spent:.2f} s of CPU")
        print(said)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["simulated", "inputs", "real", "unchanged", "speed"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=112)
    parser.add_argument("--verbose", action="count", default=0, help="Print the misses; twice, everything.")
    parser.add_argument("--unlabelled", action="store_true")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    if options.what == "speed":
        run_speed()
    elif options.what == "unchanged":
        run_unchanged(seeds, options.verbose, not options.unlabelled)
    else:
        run_planted(options.what, seeds, options.verbose, not options.unlabelled)


if __name__ == "__main__":
    main()
