"""What weights do to intervals, and to all that is not in the registry."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

from benchmarks.weights import Fraud, coverage, holdout
from robust_agent.core.arrays import Inputs
from robust_agent.metrics.curves import curves
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.measure import confusion, measure, per_class
from robust_agent.metrics.segments.weak import weak_segments
from robust_agent.metrics.summary import summarise
from robust_agent.metrics.unlabelled.estimation import calibrate, estimate
from tests.metrics.logs import (
    BINARY,
    MULTICLASS,
    REGRESSION,
    TASKS,
    label_bias,
    random_rows,
    rows_of,
    table,
    table_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:robust_agent")


def width(estimate):
    return estimate.high - estimate.low


def test_a_holdout_is_worth_its_rows_and_leaves_the_other_rows_their_worth():
    rows = table_rows(30, 10, 200, 5000)
    found = measure(BINARY, summarise(BINARY, replace(rows, weight=np.where(rows.predicted, 50.0, 1))))
    plain = measure(BINARY, table(30, 10, 200, 5000))
    for name in ("precision", "negative_predictive_value"):
        assert (found[name].low, found[name].high) == pytest.approx((plain[name].low, plain[name].high))
    # The log-odds of recall have the variance 1/30 + 1/200.
    odds = 30 * 50 / 200 * np.exp(np.array([-1.96, 1.96]) * np.sqrt(1 / 30 + 1 / 200))
    assert (found["recall"].low, found["recall"].high) == pytest.approx(odds / (1 + odds), abs=0.002)


def test_intervals_cover_where_a_few_heavy_rows_hold_most_positives():
    found = coverage(Fraud(), 12_000, holdout, 120, ["recall", "f1", "mcc", "prevalence"], truth_from=400_000)
    assert len(found) >= 3 and min(found.values()) > 0.9


@pytest.mark.parametrize("task", TASKS)
def test_a_design_effect_widens_intervals_as_fewer_rows_would(task):
    rows = random_rows(task, 4000)
    plain, wide = (measure(task, summarise(task, rows, design_effect=effect)) for effect in (1, 4))
    for name in task.headline:
        assert wide[name].value == pytest.approx(plain[name].value)
        assert plain[name].low is None or width(wide[name]) / width(plain[name]) == pytest.approx(2, rel=0.15)


def test_copies_within_a_unit_add_no_certainty_under_weights():
    rng, copied = np.random.default_rng(0), np.arange(1500).repeat(10)
    rows = random_rows(BINARY, 1500, weight=rng.choice([1.0, 10], 1500))
    copies = replace(rows, unit=rng.integers(0, 2**32, 1500))[copied]
    plain, found = (measure(BINARY, summarise(BINARY, its)) for its in (rows, copies))
    assert all(0.7 < width(found[name]) / width(plain[name]) < 1.5 for name in BINARY.headline)


def test_the_matrix_and_the_curves_follow_scikit_learn():
    rows = random_rows(BINARY, 80, weight=np.random.default_rng(0).exponential(1, 80))
    summary, given = summarise(BINARY, rows), {"sample_weight": rows.weight}
    assert np.allclose(
        confusion(BINARY, summary).counts, sk.confusion_matrix(rows.outcome, rows.predicted, **given)
    )
    found, expected = (
        curves(BINARY, summary),
        sk.roc_curve(rows.outcome, rows.scores, drop_intermediate=False, **given),
    )
    assert np.allclose([found.roc.x, found.roc.y], expected[:2], atol=1e-6)
    assert np.allclose(
        found.precision_recall.y, sk.precision_recall_curve(rows.outcome, rows.scores, **given)[0][-2::-1]
    )


def test_binned_scores_keep_their_weights():
    rows = random_rows(BINARY, 40_000, weight=np.random.default_rng(0).exponential(30, 40_000))
    found = measure(BINARY, summarise(BINARY, rows))
    for name, score in (("roc_auc", sk.roc_auc_score), ("average_precision", sk.average_precision_score)):
        assert found[name].value == pytest.approx(
            score(rows.outcome, rows.scores, sample_weight=rows.weight), abs=1e-4
        )


def test_a_heavy_class_leaves_a_light_one_its_figures():
    rows = random_rows(MULTICLASS, 600)
    rows = replace(rows, weight=np.where(rows.outcome == 0, 1e12, 1e-6))
    found, given = per_class(MULTICLASS, summarise(MULTICLASS, rows)), {"sample_weight": rows.weight}
    assert found["a"]["specificity"].value == pytest.approx(np.mean(rows.predicted[rows.outcome > 0] > 0))
    assert found["c"]["roc_auc"].value == pytest.approx(
        sk.roc_auc_score(rows.outcome == 2, rows.scores[:, 2], **given)
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("weight", [5e-324, 1e308])
def test_no_weight_overflows(task, weight):
    rows = random_rows(task, 500)
    found, plain = (
        measure(task, summarise(task, its)) for its in (replace(rows, weight=np.full(500, weight)), rows)
    )
    assert [found[name].low for name in task.headline] == pytest.approx(
        [plain[name].low for name in task.headline]
    )


def test_rows_of_weight_zero_are_counted_and_nothing_else():
    summary = summarise(REGRESSION, rows_of([1.0, 9e9], [2.0, 0.0], weight=np.zeros(2)))
    assert (summary.predictions, summary.labelled) == (2, 2)
    assert measure(REGRESSION, summary)["max_error"].reason == "every labelled row has a weight of 0"


def test_label_coverage_goes_by_weight():
    rows = random_rows(BINARY, 20_000)
    held_out = (rows.predicted == 1) & (np.arange(20_000) % 50 == 0)
    blocked = (rows.predicted == 1) & ~held_out
    rows = replace(rows, labelled=~blocked, censored=blocked)
    assert "Censored" in label_bias(BINARY, summarise(BINARY, rows))
    assert (
        label_bias(BINARY, summarise(BINARY, replace(rows, weight=50.0 * held_out + (rows.predicted == 0))))
        is None
    )
    few_but_heavy = (rows.predicted == 1) & (np.arange(20_000) % 20 == 0)
    rows = replace(rows, labelled=~few_but_heavy, censored=None)
    assert label_bias(BINARY, summarise(BINARY, rows)) is None
    assert label_bias(BINARY, summarise(BINARY, replace(rows, weight=1 + 19.0 * few_but_heavy)))


def test_an_estimate_without_labels_goes_by_weight_and_counts_rows():
    rows, reference = random_rows(BINARY, 6000, 1), random_rows(BINARY, 6000, 2, weight=np.full(6000, 1e6))
    rows = replace(
        rows, weight=np.where(abs(rows.scores - 0.5) < 0.1, 20.0, 1), labelled=np.arange(6000) < 1000
    )
    found = estimate(
        calibrate(BINARY, summarise(BINARY, reference)), Evidence(BINARY, summarise(BINARY, rows))
    )
    expected = np.average(np.maximum(rows.scores, 1 - rows.scores), weights=rows.weight)
    assert found.metrics["accuracy"].value == pytest.approx(expected, abs=0.03) and expected < 0.65
    assert (found.rows, found.record.labels) == (5000, 1000) and width(found.metrics["accuracy"]) > 0.05


def test_a_weak_segment_is_one_by_weight():
    rng = np.random.default_rng(0)
    x, wrong = rng.random(8000), rng.random(8000) < 0.2
    rows, inputs = rows_of(wrong.astype(int), np.zeros(8000, int)), Inputs({"x": x})
    assert weak_segments(BINARY, replace(rows, weight=np.full(8000, 50.0)), inputs) == []
    weight = np.where(wrong & (x > 0.8), 4.0, 1)
    (found,) = weak_segments(BINARY, replace(rows, weight=weight), inputs)
    assert found.conditions[0].value == pytest.approx(0.8, abs=0.03)
    assert (found.inside.value, found.share) == pytest.approx((0.5, 0.32 / 1.12), abs=0.05)
