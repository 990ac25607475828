import gc
import struct
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import astuple
from sklearn.metrics import average_precision_score, roc_auc_score

from robust_agent import tasks
from robust_agent.core.packing import pack
from robust_agent.metrics.accumulators.totals import Batch
from robust_agent.metrics.curves import curves
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import Summary, merge, summarise
from tests.metrics.logs import BINARY, TASKS, random_rows


def messy_rows(task, count, seed):
    rng = np.random.default_rng(seed)
    rows = random_rows(task, count, seed)
    if rows.scores is not None:
        rows.scores[rng.random(count) < 0.1] = np.nan
    failed, censored = rng.random((2, count)) < 0.05
    return replace(
        rows,
        answered=~failed,
        labelled=~failed & ~censored & (rng.random(count) < 0.8),
        failed=failed,
        censored=censored,
        latency=rng.exponential(0.1, count),
        unit=rng.integers(-1, 90, count),
        in_domain=rng.random(count) < 0.9,
        confidence=rng.random(count),
    )


def assert_same(task, first, second):
    assert astuple(first)[:5] == astuple(second)[:5]
    expected = measure(task, second)
    for name, found in measure(task, first).items():
        numbers = (np.array(astuple(estimate)[:3], float) for estimate in (found, expected[name]))
        assert np.allclose(*numbers, rtol=1e-8, atol=1e-10, equal_nan=True), name


def test_thousands_of_small_summaries_merge_into_the_whole():
    rows = messy_rows(BINARY, 70_000, 0)
    parts = [summarise(BINARY, rows[start : start + 35]) for start in range(0, len(rows), 35)]
    assert_same(BINARY, merge(BINARY, parts), summarise(BINARY, rows))


@pytest.mark.parametrize("sharpness", [0.01, 2, 30])
def test_binned_scores_stay_small_and_close_even_when_crowded_or_tied(sharpness):
    rows = random_rows(BINARY, 100_000, sharpness=sharpness)
    rows.scores[:20_000] = rows.scores[0]
    summary = summarise(BINARY, rows)
    found = measure(BINARY, summary)
    error = abs(found["roc_auc"].value - roc_auc_score(rows.outcome, rows.scores))
    assert error <= min(2e-5, curves(BINARY, summary).auc_error_bound)
    assert found["average_precision"].value == pytest.approx(
        average_precision_score(rows.outcome, rows.scores), abs=1e-4
    )
    assert len(pack(summary)) < 300_000


def test_a_thousand_classes_stay_bounded():
    task = tasks.TASKS["multiclass"](tuple(map(str, range(1000))))
    rows = random_rows(task, 1200)
    summary = summarise(task, rows)
    assert len(pack(summary)) < 6_000_000
    assert len(pack(summarise(task, replace(rows[:1], scores=None)))) < 40
    assert measure(task, summary)["accuracy"].value == pytest.approx(np.mean(rows.predicted == rows.outcome))


@pytest.mark.parametrize("task", TASKS)
def test_one_row_packs_small_and_nothing_merges_to_the_empty_summary(task):
    assert len(pack(summarise(task, random_rows(task, 1)))) < 64
    assert merge(task, []) == summarise(task, random_rows(task, 0)) == Summary()


def test_loose_records_are_read_as_the_release_wrote_them():
    # Served, answered, labelled, censored, failed, scored; in the domain; group; latency; predicted; outcome.
    records = [struct.pack("<6?bBfBB", 1, 1, 1, 0, 0, 0, k % 2, 64, 0.25, 1, k > 0) for k in range(4)]
    found = measure(BINARY, Summary(4, 4, 4, 0, 0, b"".join(records)))
    assert [found[name].value for name in ("precision", "domain_coverage", "latency_p95")] == [
        0.75,
        0.5,
        0.25,
    ]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind)
def test_summarising_leaves_no_rows_for_the_garbage_collector(task):
    rows = random_rows(task, 3_000)
    gc.collect()
    gc.disable()
    try:
        for labelled in (rows.labelled, np.ones(len(rows), bool)):
            summarise(task, replace(rows, labelled=labelled))
        assert not [kept for kept in gc.get_objects() if type(kept) is Batch]
    finally:
        gc.enable()
