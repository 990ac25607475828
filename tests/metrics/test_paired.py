from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from scipy import stats
from sklearn.metrics import cohen_kappa_score, f1_score

from robust_agent.core.times import DAY
from robust_agent.metrics.contrasts.paired import compare_paired
from robust_agent.tasks.own import OwnMetric
from tests.metrics.logs import BINARY, REGRESSION, TASKS, random_rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def versions(count=4000):
    control = random_rows(BINARY, count)
    flipped = np.random.default_rng(1).random(count) < 0.05
    return control, replace(control, predicted=control.predicted ^ flipped)


def test_the_difference_has_about_the_paired_t_interval():
    control, candidate = versions()
    found = compare_paired(BINARY, control, candidate).difference
    right = [(rows.predicted == rows.outcome).astype(float) for rows in (candidate, control)]
    expected = stats.ttest_rel(*right).confidence_interval()
    assert (found["accuracy"].low, found["accuracy"].high) == pytest.approx(expected, abs=0.002)
    gain = f1_score(control.outcome, candidate.predicted) - f1_score(control.outcome, control.predicted)
    assert found["f1"].value == pytest.approx(gain) and found["f1"].high < 0


def test_days_that_differ_widen_the_difference_and_others_do_not():
    control, days = random_rows(BINARY, 7000), np.arange(7000) // 1000
    spoiled = np.random.default_rng(1).random(7000) < np.array([0.02, 0.2, 0.3, 0.05, 0.25, 0.1, 0.02])[days]
    candidate = replace(control, predicted=control.predicted ^ spoiled)
    timed, shuffled, plain = (
        compare_paired(BINARY, control, candidate, times).difference["accuracy"]
        for times in (days * DAY, np.arange(7000) % 7 * DAY, None)
    )
    gains = (candidate.predicted == control.outcome) * 1.0 - (control.predicted == control.outcome)
    over_days = stats.ttest_1samp(gains.reshape(7, -1).mean(1), 0).confidence_interval()
    assert timed.low <= over_days.low < plain.low and timed.high - timed.low < 2.5 * np.ptp(over_days)
    assert shuffled == plain


def test_agreement_needs_no_labels_and_skips_failed_calls():
    control, candidate = (replace(rows, labelled=np.zeros(4000, bool)) for rows in versions())
    found = compare_paired(BINARY, control, replace(candidate, answered=np.arange(4000) < 3000))
    first, second = control.predicted[:3000], candidate.predicted[:3000]
    assert (found.rows, found.labelled, found.difference["accuracy"].value) == (3000, 0, None)
    assert found.agreement.value == pytest.approx(np.mean(first == second))
    assert found.kappa.value == pytest.approx(cohen_kappa_score(first, second))


def test_copies_within_a_unit_add_no_certainty():
    copied = np.arange(1000).repeat(20)
    plain = compare_paired(BINARY, *versions(1000)).difference["accuracy"]
    copies = compare_paired(BINARY, *(replace(rows[copied], unit=copied) for rows in versions(1000)))
    assert copies.difference["accuracy"].high - plain.value > 0.7 * (plain.high - plain.value)


@pytest.mark.parametrize("task", TASKS)
def test_versions_that_never_differed_are_close_but_not_proven_equal(task):
    rows = random_rows(task, 300)
    for name, found in compare_paired(task, rows, rows).difference.items():
        assert found.value == 0
        assert name == "max_error" or -0.1 < found.low < 0 < found.high < 0.1


@pytest.mark.parametrize("count", [0, 1, 10])
def test_a_few_rows_get_no_interval(count):
    for task in (BINARY, REGRESSION):
        found = compare_paired(task, random_rows(task, count), random_rows(task, count))
        assert all(e.low is None and e.reason for e in found.difference.values())


def test_both_versions_count_at_the_controls_weights_whatever_their_scale():
    control, candidate = versions()
    weight = np.random.default_rng(2).choice([0.0, 1, 10], 4000)
    found, scaled = (
        compare_paired(BINARY, replace(control, weight=weight * by), candidate).difference for by in (1, 1e6)
    )
    f1 = [f1_score(rows.outcome, rows.predicted, sample_weight=weight) for rows in (control, candidate)]
    assert found["f1"].value == pytest.approx(f1[1] - f1[0])
    assert scaled["f1"].low == pytest.approx(found["f1"].low)
    gains = (candidate.predicted == control.outcome).astype(float) - (control.predicted == control.outcome)
    error = np.linalg.norm(weight * (gains - found["accuracy"].value)) / weight.sum()
    assert found["accuracy"].high - found["accuracy"].value == pytest.approx(1.96 * error, rel=0.4)


def test_a_bias_under_equal_weights_allows_for_days_as_the_plain_one_does():
    own = OwnMetric(name="weighted", metric="bias", weight_by="w")
    control = random_rows(REGRESSION, 2000, own={own.weights.tag: np.full(2000, 3.0)})
    times = np.arange(2000) * DAY // 100
    swing = np.random.default_rng(2).normal(0, 0.3, 20)[times // DAY]
    candidate = replace(control, predicted=control.predicted + swing)
    found = compare_paired(structs.replace(REGRESSION, own=(own,)), control, candidate, times).difference
    plain, weighted = ((found[name].low, found[name].high) for name in ("bias", "weighted"))
    assert weighted == pytest.approx(plain, rel=0.01)
