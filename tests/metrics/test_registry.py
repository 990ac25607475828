"""The checks that every registered metric and accumulator must pass."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.measure import measure, per_class
from robust_agent.metrics.summary import merge, summarise
from tests.metrics.logs import TASKS, random_rows
from tests.metrics.oracles import by_class, oracle
from tests.metrics.test_summary import assert_same, messy_rows

pytestmark = [
    pytest.mark.filterwarnings("ignore:::sklearn", "error::RuntimeWarning:robust_agent"),
    pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind),
]

WEIGHTS = {
    "none": lambda rng, count: None,
    "fractions and zeros": lambda rng, count: rng.exponential(1, count) * (rng.random(count) < 0.8),
    "1e-6 to 1e12": lambda rng, count: 10 ** rng.uniform(-6, 12, count),
}


@pytest.mark.parametrize("weights", WEIGHTS)
def test_every_metric_equals_its_oracle(task, weights):
    rng, count, task = np.random.default_rng(0), 900, msgspec.structs.replace(task, output_range=(0, 20))
    failed, in_domain = rng.random((2, count)) < 0.3
    traffic = {"failed": failed, "in_domain": in_domain, "latency": rng.integers(100, 999, count) / 1000}
    rows = random_rows(task, count, weight=WEIGHTS[weights](rng, count), **traffic)
    summary = merge(
        task, [summarise(task, rows[part]) for part in (slice(20), slice(20, 500), slice(500, None))]
    )
    found, expected = measure(task, summary), oracle(task, rows)
    assert found.keys() == metrics_for(task.kind).keys() == expected.keys()
    assert {name: its.value for name, its in found.items()} == pytest.approx(expected, rel=1e-7)
    for found, expected in zip(
        per_class(task, summary).values(), by_class(task, rows) if task.per_class else [], strict=True
    ):
        assert {name: its.value for name, its in found.items()} == pytest.approx(expected, rel=1e-7)
    assert (summary.predictions, summary.labelled) == (count, count)


@pytest.mark.parametrize("factor", [1e-6, 50, 1e12])
@pytest.mark.parametrize("weights", ["none", "fractions and zeros"])
def test_scaling_all_weights_changes_no_value_and_no_interval(task, weights, factor):
    rows = replace(messy_rows(task, 1500, 0), weight=WEIGHTS[weights](np.random.default_rng(0), 1500))
    scaled = replace(rows, weight=factor * (np.ones(1500) if rows.weight is None else rows.weight))
    assert_same(task, summarise(task, scaled), summarise(task, rows))
