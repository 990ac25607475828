"""The checks that every registered metric and accumulator must pass."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.core.arrays import OUT_OF_SCOPE
from robust_agent.core.packing import pack, unpack
from robust_agent.metrics.accumulators.totals import accumulators_for
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.curves import curves
from robust_agent.metrics.measure import LACKING, confusion, measure, per_class
from robust_agent.metrics.metric import METRICS
from robust_agent.metrics.summary import Summary, accumulator_keys, merge, summarise, totals_of
from tests.metrics.logs import RANKING, TASKS, label_bias, random_rows
from tests.metrics.oracles import by_class, oracle
from tests.metrics.test_summary import assert_same, messy_rows

pytestmark = [
    pytest.mark.filterwarnings("ignore:::sklearn", "error::RuntimeWarning:robust_agent"),
    pytest.mark.parametrize("task", [*TASKS, RANKING], ids=lambda task: task.kind),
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
    assert found.keys() == metrics_for(task).keys() == expected.keys()
    assert {name: its.value for name, its in found.items()} == pytest.approx(expected, rel=1e-7)
    for found, expected in zip(
        per_class(task, summary).values(), by_class(task, rows) if task.per_class else [], strict=True
    ):
        assert {name: its.value for name, its in found.items()} == pytest.approx(expected, rel=1e-7)
    assert (summary.predictions, summary.labelled) == (count, count)


@pytest.mark.parametrize(("weights", "factor"), [("none", 50), ("none", 1e-6), ("fractions and zeros", 1e12)])
def test_scaling_all_weights_changes_no_value_and_no_interval(task, weights, factor):
    rows = replace(messy_rows(task, 1500, 0), weight=WEIGHTS[weights](np.random.default_rng(0), 1500))
    scaled = replace(rows, weight=factor * (np.ones(1500) if rows.weight is None else rows.weight))
    assert_same(task, summarise(task, scaled), summarise(task, rows))


@settings(max_examples=15)
@given(count=st.sampled_from([1, 40, 2000]), batches=st.integers(1, 9), seed=st.integers(0, 1000))
def test_order_batching_storage_and_late_labels_change_nothing(task, count, batches, seed):
    rng, rows = np.random.default_rng(seed), messy_rows(task, count, seed)
    parts, weight = [], np.ones(count)
    for batch in np.split(rng.permutation(count), np.sort(rng.integers(0, count, batches))):
        some = rows[batch]
        if seed % 2 and rng.random() < 0.5:
            weight[batch] = WEIGHTS["fractions and zeros"](rng, len(batch))
            some = replace(some, weight=weight[batch])
        late = some.labelled & (rng.random(len(batch)) < 0.5)
        parts.append(summarise(task, replace(some, labelled=some.labelled & ~late)))
        parts.append(summarise(task, some[late], labels_only=True))
    while len(parts) > 1:
        rng.shuffle(parts)
        parts = [unpack(pack(merge(task, parts[:3])), Summary), *parts[3:]]
    assert_same(task, parts[0], summarise(task, replace(rows, weight=weight if seed % 2 else None)))


def test_every_state_loads_as_it_was_stored(task):
    outside = np.where(np.arange(900) % 50, 0, OUT_OF_SCOPE).astype(np.int8)
    rare = {"outside": outside, "presumed_wrong": outside > 0, "shares_outcome": outside > 0}
    summary = summarise(task, replace(messy_rows(task, 900, 0), weight=np.linspace(1, 9, 900), **rare))
    loaded = unpack(pack(summary), Summary)
    assert sorted(loaded.totals) == accumulator_keys(task)
    for its in accumulators_for(task):
        state = getattr(totals_of(task, loaded), its.name)
        assert isinstance(state, its.kind) and pack(state) == pack(summary.totals[its.key]), its.name


def test_a_day_that_lacks_an_accumulator_makes_a_metric_null_or_leaves_it_as_it_is(task):
    rows = messy_rows(task, 1500, 0)
    old, new = summarise(task, rows[:700]), summarise(task, rows[700:])
    whole = merge(task, [old, new])
    expected, by_class, nulled = measure(task, whole), per_class(task, whole), set()
    for its in accumulators_for(task):
        states = {key: state for key, state in old.totals.items() if key != its.key}
        day = msgspec.structs.replace(old, totals=states | {f"{its.name}/0": ["of another form"]})
        window = merge(task, [new, unpack(pack(day), Summary)])
        for name, found in measure(task, window).items():
            if (its.name, name) == ("squares", "r2"):  # It only sharpens the interval.
                assert found.value == pytest.approx(expected[name].value) and found.low is not None
                continue
            assert found == LACKING or (
                found == expected[name] and its.name not in metrics_for(task)[name].needs
            )
            nulled |= {name} if found == LACKING else set()
        for label, metrics in per_class(task, window).items():
            assert all(found in (LACKING, by_class[label][name]) for name, found in metrics.items())
        for read in (curves, confusion, label_bias):
            assert read(task, window) in (None, read(task, whole))
    assert nulled == expected.keys()


def test_terms_add_up_to_the_metric_and_no_name_is_taken_twice(task):
    rows, own = random_rows(task, 200, weight=np.linspace(1, 9, 200)), [m for m in METRICS if m.applies(task)]
    assert len({metric.name for metric in own}) == len(own)
    found = measure(task, summarise(task, rows))
    for metric in own:
        if metric.terms:
            above, below = np.array(metric.terms(task, rows)) * rows.weight
            assert np.nansum(above) / below[~np.isnan(above)].sum() == pytest.approx(found[metric.name].value)
