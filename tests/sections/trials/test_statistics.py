import math

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from robust_agent import tasks
from robust_agent.core.arrays import Rows
from robust_agent.core.sequential import multiplier, split_evidence
from robust_agent.metrics.catalogue import metrics_for, per_class_metrics
from robust_agent.metrics.contrasts.additive import additive
from robust_agent.metrics.contrasts.unit_sums import UnitSums, contrast, side
from robust_agent.metrics.measure import measure, per_class
from robust_agent.metrics.summary import summarise
from robust_agent.sections.trials.tallies import Register

TASKS = [
    tasks.TASKS["binary"](("a", "b"), positive=0),
    tasks.TASKS["multiclass"](("a", "b", "c")),
    tasks.TASKS["multilabel"](("a", "b", "c")),
    tasks.TASKS["regression"](),
]
NOT_ADDITIVE = ("roc_auc", "average_precision", "calibration_error", "latency", "bias", "pearson", "r2")


def rows_of(task, count=600, seed=0):
    random, everywhere = np.random.default_rng(seed), np.ones(count, bool)
    scores = random.dirichlet(np.ones(3), count)
    if task.kind == "regression":
        outcome = random.normal(5, 2, count)
        predicted, scores = outcome + random.normal(size=count), None
    elif task.kind == "multilabel":
        predicted, outcome = scores > 0.3, random.random((count, 3)) < scores
    else:
        outcome = random.integers(len(task.classes), size=count)
        predicted = np.where(random.random(count) < 0.6, outcome, random.permutation(outcome))
        scores = scores[:, 0] if task.kind == "binary" else scores
    flags = random.random((2, count)) < 0.3
    return Rows(predicted, everywhere, outcome, everywhere, scores, failed=flags[0], in_domain=flags[1])


def side_of(metric, rows, units=None):
    units = np.arange(len(rows)) if units is None else units
    sums = UnitSums(metric)
    sums.add(units, rows)
    return side(sums, len(set(units)))


def right_or_wrong(right):
    everywhere = np.ones(len(right), bool)
    return Rows(right.astype(int), everywhere, everywhere.astype(int), everywhere)


def test_the_sequence_gives_growthbooks_published_interval():
    def mean_and_its_variance(total, squares, count):
        return total / count, (squares - total**2 / count) / (count - 1) / count

    a, of_a = mean_and_its_variance(1396.87, 52377.9767, 3000)
    b, of_b = mean_and_its_variance(2422.7, 134698.29, 3461)
    lift, reach = b / a - 1, math.sqrt(of_b / a**2 + of_a * b**2 / a**4) * multiplier(6461 / 1000, 0.05)
    assert (lift, lift - reach, lift + reach) == pytest.approx((0.50336, -0.55844, 1.56516), abs=1e-5)


@given(st.integers(0, 5000), st.integers(1, 5000), st.floats(0.01, 0.99))
def test_the_evidence_on_a_split_is_a_beta_binomial_over_a_binomial(first, second, share):
    units = first + second
    expected = stats.betabinom.logpmf(first, units, 200 * share, 200 * (1 - share))
    expected -= stats.binom.logpmf(first, units, share)
    assert split_evidence([first, second], [share, 1 - share]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind)
def test_every_count_or_loss_has_the_reports_value_and_the_jackknifes_error(task):
    rows, units = rows_of(task), np.arange(600) // 3
    summary = summarise(task, rows)
    reported = {(name, None): estimate for name, estimate in measure(task, summary).items()}
    reported |= {(name, "b"): per_class(task, summary)["b"][name] for name in per_class_metrics(task)}
    assert len(reported) >= len(metrics_for(task))
    for (name, of_class), estimate in reported.items():
        metric = additive(task, name, of_class)
        assert (metric is None) == (name.startswith(NOT_ADDITIVE) or "max_error" in name), name
        if metric is None:
            continue
        sums = UnitSums(metric)
        sums.add(units, rows)
        found, by_unit = side(sums, 200), sums.sums[:200]
        assert found.value == pytest.approx(estimate.value), name
        moves = np.array([found.value - metric.linearise(by_unit.sum(0) - own).value for own in by_unit[:8]])
        assert found.pulls[:8] == pytest.approx(moves, abs=0.1 * np.abs(found.pulls).max() + 1e-8), name


def test_the_error_over_units_is_statsmodels_cluster_robust_one():
    random = np.random.default_rng(0)
    units = random.integers(2000, size=10_000)
    right, arm = random.random(10_000) < random.beta(3, 2, 2000)[units], units % 2
    metric = additive(tasks.TASKS["binary"](("a", "b")), "accuracy")
    sides = [side_of(metric, right_or_wrong(right[arm == one]), units[arm == one]) for one in (0, 1)]
    fit = sm.OLS(right, sm.add_constant(arm)).fit(cov_type="cluster", cov_kwds={"groups": units})
    found = contrast(*sides, 1, paired=False)
    assert (found.value, found.high - found.value) == pytest.approx((fit.params[1], fit.bse[1]), rel=1e-3)


def test_versions_that_never_disagreed_are_not_proven_equal():
    metric = additive(tasks.TASKS["binary"](("a", "b")), "accuracy")
    same = side_of(metric, right_or_wrong(np.arange(1000) % 10 > 0))
    found = contrast(same, same, 3, paired=True)
    assert found.value == 0
    assert stats.beta.ppf(stats.norm.cdf(3), 1, 1000) < found.high < 0.01


@given(st.lists(st.lists(st.text("abc", max_size=3)), min_size=1))
def test_each_unit_keeps_one_number_and_the_numbers_have_no_gaps(batches):
    register, numbers = Register(), {}
    for units in batches:
        for unit, number in zip(units, register.numbers(pl.Series(units, dtype=pl.String)), strict=True):
            assert numbers.setdefault(unit, number) == number
    assert sorted(numbers.values()) == list(range(len(numbers)))
