"""Values against scikit-learn, and the awkward windows."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk

from robust_agent import tasks
from robust_agent.core.arrays import Rows
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.counts import FORMULAS
from robust_agent.metrics.measure import change_between, confusion, measure, per_class
from robust_agent.metrics.summary import Summary, merge, summarise
from tests.metrics.logs import (
    BINARY,
    MULTICLASS,
    MULTILABEL,
    REGRESSION,
    TASKS,
    random_rows,
    real_log,
    rows_of,
    table,
)

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn", "error::RuntimeWarning:robust_agent")

SCORES = st.sampled_from([0.0, 0.3, 0.5, 1.0]) | st.floats(0, 1, width=32)


def measured(task, rows):
    return measure(task, summarise(task, rows))


def assert_agrees(found, expected):
    for name, value in expected.items():
        if math.isnan(value):
            assert found[name].value is None and found[name].reason, name
        else:
            assert found[name].value == pytest.approx(value, abs=1e-9, rel=1e-9), name


def two_class_oracle(outcome, predicted, scores):
    both, options = len(set(outcome)) == 2, {"zero_division": np.nan}
    return {
        "accuracy": sk.accuracy_score(outcome, predicted),
        "precision": sk.precision_score(outcome, predicted, **options),
        "recall": sk.recall_score(outcome, predicted, **options),
        "specificity": sk.recall_score(1 - outcome, 1 - predicted, **options),
        "negative_predictive_value": sk.precision_score(1 - outcome, 1 - predicted, **options),
        "f1": sk.f1_score(outcome, predicted, **options),
        "balanced_accuracy": sk.balanced_accuracy_score(outcome, predicted) if both else np.nan,
        "mcc": sk.matthews_corrcoef(outcome, predicted) if both and len(set(predicted)) == 2 else np.nan,
        "cohen_kappa": sk.cohen_kappa_score(outcome, predicted, labels=[0, 1]),
        "roc_auc": sk.roc_auc_score(outcome, scores) if both else np.nan,
        "average_precision": sk.average_precision_score(outcome, scores) if outcome.any() else np.nan,
        "log_loss": sk.log_loss(outcome, scores, labels=[0, 1]),
        "brier": sk.brier_score_loss(outcome, scores, pos_label=1),
    }


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1), SCORES), min_size=1, max_size=30))
def test_binary_metrics_agree_with_scikit_learn(records):
    outcome, predicted, scores = map(np.array, zip(*records, strict=True))
    found = measured(BINARY, rows_of(predicted, outcome, scores=scores))
    assert_agrees(found, two_class_oracle(outcome, predicted, scores))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=20))
def test_multiclass_counts_agree_with_scikit_learn(records):
    outcome, predicted = map(np.array, zip(*records, strict=True))
    summary = summarise(MULTICLASS, rows_of(predicted, outcome))
    varied = len(set(outcome)) > 1 and len(set(predicted)) > 1
    expected = {
        "accuracy": sk.accuracy_score(outcome, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(outcome, predicted),
        "cohen_kappa": sk.cohen_kappa_score(outcome, predicted, labels=[0, 1, 2]),
        "mcc": sk.matthews_corrcoef(outcome, predicted) if varied else np.nan,
    }
    for average in ("macro", "micro"):
        values = sk.precision_recall_fscore_support(outcome, predicted, average=average, zero_division=np.nan)
        expected |= zip((f"{name}_{average}" for name in ("precision", "recall", "f1")), values, strict=False)
    assert_agrees(measure(MULTICLASS, summary), expected)
    assert (
        confusion(MULTICLASS, summary).counts
        == sk.confusion_matrix(outcome, predicted, labels=[0, 1, 2]).tolist()
    )


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(-50, 50), st.integers(-50, 50)), min_size=2, max_size=40),
    st.sampled_from([0, 1e9]),
)
def test_regression_metrics_agree_with_scikit_learn(records, offset):
    outcome, predicted = np.array(records).T / 4 + offset
    varied = np.ptp(outcome) > 0
    expected = {
        "rmse": sk.root_mean_squared_error(outcome, predicted),
        "mae": sk.mean_absolute_error(outcome, predicted),
        "max_error": sk.max_error(outcome, predicted),
        "bias": np.mean(predicted - outcome),
        "wape": np.abs(predicted - outcome).sum() / np.abs(outcome).sum() if outcome.any() else np.nan,
        "r2": sk.r2_score(outcome, predicted) if varied else np.nan,
        "pearson": np.corrcoef(outcome, predicted)[0, 1] if varied and np.ptp(predicted) else np.nan,
    }
    assert_agrees(measured(REGRESSION, rows_of(predicted, outcome)), expected)


@pytest.mark.parametrize("task", [MULTICLASS, MULTILABEL])
def test_each_class_and_the_averages_agree_with_scikit_learn(task):
    rows = random_rows(task, 300)
    outcome, predicted = (
        np.eye(3, dtype=int)[answers] if task is MULTICLASS else answers.astype(int)
        for answers in (rows.outcome, rows.predicted)
    )
    summary = summarise(task, rows)
    by_class = [two_class_oracle(outcome[:, k], predicted[:, k], rows.scores[:, k]) for k in range(3)]
    for found, expected in zip(per_class(task, summary).values(), by_class, strict=True):
        assert_agrees(found, expected)
    pooled = two_class_oracle(outcome.ravel(), predicted.ravel(), rows.scores.ravel())
    expected = {f"{name}_macro": np.mean([one[name] for one in by_class]) for name in pooled}
    expected |= {f"{name}_micro": value for name, value in pooled.items()}
    expected["accuracy"] = sk.accuracy_score(rows.outcome, rows.predicted)
    if task is MULTILABEL:
        expected["hamming_loss"] = sk.hamming_loss(outcome, predicted)
    else:
        expected["log_loss"] = sk.log_loss(rows.outcome, rows.scores)
        expected["brier"] = sk.brier_score_loss(rows.outcome, rows.scores)
        expected["hinge_loss"] = sk.hinge_loss(rows.outcome, np.log(rows.scores))
    assert_agrees(measure(task, summary), expected)


def test_binary_hinge_loss_and_calibration_error():
    from sklearn.calibration import calibration_curve

    rows = random_rows(BINARY, 500)
    observed, expected = calibration_curve(rows.outcome, rows.scores, n_bins=10)
    gap = np.average(abs(observed - expected), weights=np.histogram(rows.scores, 10, (0, 1))[0])
    hinge = sk.hinge_loss(rows.outcome, logit(rows.scores))
    assert_agrees(measured(BINARY, rows), {"hinge_loss": hinge, "calibration_error": gap})


def test_multiclass_calibration_is_that_of_the_top_score():
    scores = np.array([[0.75, 0.2, 0.05], [0.1, 0.15, 0.75], [0.3, 0.45, 0.25]])
    found = measured(MULTICLASS, rows_of([0, 2, 1], [0, 0, 1], scores=scores))
    assert found["calibration_error"].value == pytest.approx((abs(1.5 - 1) + abs(0.45 - 1)) / 3)


@pytest.mark.parametrize("task", [BINARY, MULTICLASS])
def test_confusion_entropy_follows_its_definition(task):
    rows = random_rows(task, 200)
    matrix = sk.confusion_matrix(rows.outcome, rows.predicted)
    entropy = 0
    for j in range(len(matrix)):
        touching = matrix[j].sum() + matrix[:, j].sum()
        shares = np.delete([matrix[j], matrix[:, j]], j, axis=1) / touching
        entropy -= touching / 400 * (shares * np.log(shares)).sum() / np.log(2 * len(matrix) - 2)
    assert_agrees(measured(task, rows), {"confusion_entropy": entropy})


def test_the_published_diagnostic_example():
    found = measure(BINARY, table(20, 180, 10, 1820))
    expected = {
        "positive_likelihood_ratio": 7.41,
        "negative_likelihood_ratio": 0.366,
        "diagnostic_odds_ratio": 20.2,
        "f1": 0.174,
        "prevalence": 0.0148,
        "false_negative_rate": 0.333,
        "false_positive_rate": 0.09,
        "false_discovery_rate": 0.9,
        "false_omission_rate": 0.00546,
        "lift": 6.77,
    }
    assert {name: found[name].value for name in expected} == pytest.approx(expected, rel=2e-3)


def test_formulas_take_weighted_counts():
    rows, weights = random_rows(BINARY, 100), np.linspace(0.1, 3, 100)
    tn, fp, fn, tp = sk.confusion_matrix(rows.outcome, rows.predicted, sample_weight=weights).ravel()
    expected = sk.f1_score(rows.outcome, rows.predicted, sample_weight=weights)
    assert FORMULAS["f1"](tp, fp, fn, tn) == pytest.approx(expected)


def test_the_positive_class_may_come_first():
    rows = random_rows(BINARY, 100)
    swapped = replace(rows, predicted=1 - rows.predicted, outcome=1 - rows.outcome)
    assert measured(tasks.TASKS["binary"](("yes", "no"), positive=0), swapped) == measured(BINARY, rows)


@pytest.mark.parametrize("task", [BINARY, MULTICLASS, MULTILABEL])
def test_logits_give_what_their_probabilities_give(task):
    rows = random_rows(task, 200)
    logits = np.random.default_rng(1).normal(0, 3, rows.scores.shape)
    scores = softmax(logits, 1) if task is MULTICLASS else expit(logits)
    expected = {name: e.value for name, e in measured(task, replace(rows, scores=scores)).items() if e.value}
    assert_agrees(
        measured(tasks.TASKS[task.kind](task.classes, logits=True), replace(rows, scores=logits)), expected
    )


def test_logits_keep_their_order_where_probabilities_would_round_to_one():
    rows = rows_of([1, 1, 1, 1], [0, 0, 1, 1], scores=np.array([50, 60, 70, np.inf]))
    found = measured(tasks.TASKS["binary"](("no", "yes"), logits=True), rows)
    assert found["roc_auc"].value == 1
    assert math.isfinite(found["log_loss"].value)


@pytest.mark.parametrize(
    "name",
    ["beijing_pm25", "beijing_pollutants", "bike_sharing", "electricity", "metro_traffic", "occupancy"],
)
def test_real_logs_match_their_expected_metrics(shared_data, name):
    task, reference, production, expected = real_log(shared_data / name)
    for period, rows in (("reference", reference), ("production", production)):
        found = measure(task, merge(task, [summarise(task, rows[part::7]) for part in range(7)]))
        for metric in expected[period].keys() & found.keys():
            tolerance = 1e-5 if metric.startswith(("roc_auc", "average_precision")) else 1e-9
            assert found[metric].value == pytest.approx(expected[period][metric], abs=tolerance), metric


@pytest.mark.parametrize("task", TASKS)
def test_without_labels_every_metric_says_why_it_has_no_value(task):
    unlabelled = summarise(task, replace(random_rows(task, 20), labelled=np.zeros(20, bool)))
    assert all(e.value is None and e.reason for e in measure(task, Summary()).values())
    found = measure(task, unlabelled)
    assert found.keys() == metrics_for(task).keys()
    assert {found[name].reason for name in task.headline} == {"no labels have arrived"}


def test_a_class_never_predicted_leaves_only_its_own_metrics_undefined():
    summary = summarise(MULTICLASS, rows_of([0, 0, 1, 1], [0, 2, 1, 2]))
    assert confusion(MULTICLASS, summary).counts == [[1, 0, 0], [0, 1, 0], [1, 1, 0]]
    found = per_class(MULTICLASS, summary)["c"]
    assert (found["precision"].value, found["recall"].value) == (None, 0)
    assert found["roc_auc"].reason == "no scores were logged"
    assert "2 of 3 classes" in measure(MULTICLASS, summary)["precision_macro"].note


def test_constant_predictions_have_an_error_but_no_correlation():
    rows = rows_of(np.full(3000, 0.1), np.arange(3000.0))
    found = measure(REGRESSION, merge(REGRESSION, [summarise(REGRESSION, rows[k::7]) for k in range(7)]))
    assert found["rmse"].value == pytest.approx(sk.root_mean_squared_error(rows.outcome, rows.predicted))
    assert found["pearson"].reason == "the predictions are constant"


def test_one_enormous_prediction_leaves_every_figure_finite():
    rows = random_rows(REGRESSION, 10_000)
    rows.predicted[3] = 1e300
    found = measure(REGRESSION, merge(REGRESSION, [summarise(REGRESSION, rows[k::4]) for k in range(4)]))
    assert (found["rmse"].value, found["mae"].value) == pytest.approx((1e298, 1e296))
    assert found["r2"].reason == "it is too large to hold"
    assert abs(found["pearson"].value) < 0.1


@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(allow_nan=False), st.floats(allow_nan=False)), min_size=1, max_size=4))
def test_no_number_puts_a_nan_or_infinity_in_the_results(records):
    predicted, outcome = np.array(records * 100).T
    parts = [
        summarise(REGRESSION, rows_of(predicted, outcome, latency=abs(outcome), unit=np.arange(len(outcome))))
    ]
    summary = merge(REGRESSION, [*parts, summarise(REGRESSION, random_rows(REGRESSION, 400))])
    now, before = (measure(REGRESSION, side, reference=parts[0]).values() for side in (summary, parts[0]))
    for e in (*before, *map(change_between, now, before)):
        assert all(math.isfinite(number) for number in (e.value, e.low, e.high) if number is not None)
        assert e.low is not None or e.reason


def test_the_largest_error_is_signed_and_relative_to_the_range():
    summary = summarise(REGRESSION, rows_of([1.0, 2.0], [2.0, 6.0]))
    reference = summarise(REGRESSION, rows_of([0.0, 0.0], [-3.0, 5.0]))
    found = measure(REGRESSION, summary, reference=reference)
    assert (found["max_error"].value, found["max_error"].signed, found["relative_max_error"].value) == (
        4,
        -4,
        0.5,
    )
    assert (
        measure(tasks.TASKS["regression"](output_range=(0, 40)), summary)["relative_max_error"].value == 0.1
    )
    assert "output_range" in measure(REGRESSION, summary)["relative_max_error"].reason


def test_traffic_metrics_count_failed_calls_and_need_no_labels():
    latency = np.random.default_rng(0).lognormal(-3, 1, 1000)
    latency[:50] = np.nan
    failed, nothing = np.arange(1000) < 30, np.zeros(1000, int)
    rows = Rows(
        nothing,
        ~failed,
        nothing,
        nothing > 0,
        failed=failed,
        latency=latency,
        in_domain=np.arange(1000) < 900,
    )
    found = measured(BINARY, rows)
    assert (found["error_rate"].value, found["domain_coverage"].value) == (0.03, 0.9)
    assert found["latency_p95"].value == pytest.approx(
        np.nanquantile(latency, 0.95, method="inverted_cdf"), rel=0.005
    )
