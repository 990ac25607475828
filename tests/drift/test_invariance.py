"""Restarts, batch sizes, the interleaving of labels and an input's units change nothing."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.drift.streams import SETTINGS, TASK, Traffic, clock, watch
from robust_agent.core.arrays import Inputs
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY
from robust_agent.drift.reference.baseline import Baseline, fit_baseline
from robust_agent.drift.settings import Settings
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher
from tests.drift.traffic import categories

ROWS = 4500


def eventful(traffic, times, *, changed):
    row = np.arange(len(times)) * changed

    def change(x):
        x[0] += 3.5 * ((row > 700) & (row < 1500))
        x[3] += 1.5 * (row > 1200) + 6 * (row > 2900)
        x[2, (row > 2000) & (row < 2300)] = np.nan

    rng = traffic.rng
    plans = np.where((row > 2500) & (row % 3 == 0), "gold", rng.choice(["basic", "plus"], len(row)))
    vectors = (rng.normal(size=(len(row), 40)) + (row > 3300)[:, None]).astype(np.float32)
    inputs = {"categorical": {"plan": categories(plans.tolist())}, "vector": {"text": vectors}}
    rows = traffic.rows(times, change, error_rate=np.where(row > 1800, 0.4, 0.1), **inputs)
    return replace(rows, inputs=replace(rows.inputs, unlisted={"debug": row > 3000}))


@cache
def case(name):
    traffic = Traffic("office" if name == "dated" else "independent", 1, width=4)
    chosen = Settings(cadence=DAY if "batch" in name else None, timezone="Europe/Paris")
    reference = eventful(traffic, clock(-20_000, 0)[::4], changed=False)
    if name == "undated":
        reference = replace(reference, timestamps=None)
    baseline = None if "alone" in name else unpack(pack(fit_baseline(TASK, reference, chosen)), Baseline)
    row = np.arange(ROWS)
    times = clock(0, ROWS, 100) + row // 600 * DAY if "batch" in name else clock(0, ROWS) + DAY * (row > 3900)
    rows = eventful(traffic, times, changed=True)
    return chosen, baseline, rows, run(chosen, baseline, rows, [], [])


def run(chosen, baseline, rows, cuts, label_cuts):
    served = [rows[start:stop] for start, stop in pairwise([0, *sorted(cuts), ROWS])]
    labels = [
        replace(rows, inputs=Inputs())[start:stop] for start, stop in pairwise([0, *sorted(label_cuts), ROWS])
    ]
    found, state = {}, None
    while served or labels:
        watcher = Watcher(TASK, chosen, baseline, state)
        if len(served) > len(labels):
            watcher.observe(served.pop(0))
        else:
            watcher.observe_labels(labels[0].timestamps, labels.pop(0))
        if not served and not labels:
            watcher.settle()
            watcher.settle_labels()
        found |= {change.key: change for change in watcher.updates()}
        state = unpack(pack(watcher.state), State)
    return found


CUTS = st.lists(
    st.integers(0, ROWS) | st.integers(0, ROWS // 100).map(lambda n: 100 * n), min_size=3, max_size=12
)


@pytest.mark.long
@pytest.mark.parametrize("name", ["dated", "undated", "alone", "batch", "batch alone"])
@settings(max_examples=5, phases=[Phase.generate])
@given(cuts=CUTS, label_cuts=CUTS)
def test_restarts_and_batches(name, cuts, label_cuts):
    chosen, baseline, rows, expected = case(name)
    assert {"x3", "plan", "loss", "debug"} <= {change.signal for change in expected.values()}
    assert run(chosen, baseline, rows, cuts, label_cuts) == expected


def test_one_row_at_a_time_across_an_alarm():
    chosen, baseline, rows, expected = case("undated")
    assert run(chosen, baseline, rows, range(690, 760), []) == expected


@pytest.mark.long
@pytest.mark.parametrize("rescale", [lambda x: x * 1e-9, lambda x: 1e9 + 1000 * x, lambda x: x * 1e200])
def test_rescaling_an_input(rescale):
    def found(units):
        traffic = Traffic("independent", 1, width=4)
        both = (
            eventful(traffic, clock(-3000, 0), changed=False),
            eventful(traffic, clock(0, ROWS), changed=True),
        )
        for rows in both:
            rows.inputs.numeric["x3"] = units(rows.inputs.numeric["x3"])
        return [(c.key, c.onset, c.detected, c.ended, c.strength) for c in watch(both[0], both[1:], SETTINGS)]

    assert found(rescale) == found(lambda x: x) != []
