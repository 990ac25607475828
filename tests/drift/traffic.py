"""Small, seeded cases for the drift tests."""

from dataclasses import replace

import numpy as np

from benchmarks.drift.streams import MONDAY, START, STEP, Traffic, clock, observations, watch
from robust_agent.core.arrays import Categories


def row_of(instant):
    return (instant - START) // STEP


def categories(values):
    """None is missing."""
    names = sorted(set(values) - {None})
    places = {name: place for place, name in enumerate(names)}
    return Categories(np.array([places.get(value, -1) for value in values], np.int32), names)


def table(numeric=None, categorical=None, *, start=0, seed=0, **inputs):
    """Rows with these inputs and unrelated outputs. A start below 0 makes a reference."""
    numeric = {name: np.asarray(values, float) for name, values in (numeric or {}).items()}
    categorical = {name: categories(list(values)) for name, values in (categorical or {}).items()}
    columns = [
        *numeric.values(),
        *(c.codes for c in categorical.values()),
        *inputs.get("vector", {}).values(),
    ]
    size = len(columns[0])
    times = MONDAY + STEP * np.arange(size) if start < 0 else clock(start, start + size)
    rng = np.random.default_rng([seed, abs(start)])
    rows = observations(times, np.zeros((0, size)), rng, categorical=categorical, **inputs)
    return replace(rows, inputs=replace(rows.inputs, numeric=numeric))


def changes_after(change, *, rows=1500, kind="independent", seed=1, **options):
    """What is found when `change` alters six inputs from row 1,000 on."""
    traffic = Traffic(kind, seed, width=6)
    reference = traffic.reference(5000)
    return watch(
        reference, [traffic.rows(clock(0, 1000)), traffic.rows(clock(1000, 1000 + rows), change, **options)]
    )


def add(size, line=4):
    def change(x):
        x[line] += size

    return change
