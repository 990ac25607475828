"""Intervals against published values and statsmodels. benchmarks/intervals.py measures their coverage."""

import numpy as np
import pytest
from scipy import stats

from robust_agent.core.intervals import proportion, t_score, z_score
from robust_agent.core.times import DAY
from robust_agent.metrics.auc import Ranking
from robust_agent.metrics.curves import MAX_POINTS, curves
from robust_agent.metrics.matrix_metrics import Matrix
from robust_agent.metrics.measure import change_between, measure
from robust_agent.metrics.summary import merge, summarise, totals_of
from robust_agent.metrics.time.course import Course, Timing
from robust_agent.metrics.time.outline import outline
from tests.metrics.logs import BINARY, MULTICLASS, RANKING, REGRESSION, TASKS, random_rows, rows_of, table


def bounds(estimate):
    return estimate.low, estimate.high


def width(estimate):
    return estimate.high - estimate.low


def test_newcombes_examples():
    assert bounds(measure(BINARY, table(81, 0, 182, 0))["recall"]) == pytest.approx(
        (0.2553, 0.3662), abs=5e-5
    )
    assert bounds(measure(BINARY, table(0, 0, 20, 0))["recall"]) == pytest.approx((0, 0.1611), abs=5e-5)
    moved = change_between(
        *(measure(BINARY, t)["recall"] for t in (table(56, 0, 14, 0), table(48, 0, 32, 0)))
    )
    assert bounds(moved) == pytest.approx((0.0524, 0.3339), abs=5e-5)


def test_hanley_and_mcneils_ratings():
    counts = [33, 6, 6, 11, 2, 3, 2, 2, 11, 33]
    outcome, scores = np.repeat([0] * 5 + [1] * 5, counts), np.repeat([0.1, 0.3, 0.5, 0.7, 0.9] * 2, counts)
    area = Ranking(
        totals_of(BINARY, summarise(BINARY, rows_of(outcome, outcome, scores=scores))).scores
    ).roc_auc()
    assert area.value[0] == pytest.approx(0.893, abs=5e-4)
    assert area.variance[0] ** 0.5 == pytest.approx(0.030724, abs=1e-6)


def test_the_published_kappa_and_its_standard_error():
    matrix = Matrix(np.array([0, 0, 1, 2, 2]), np.array([1, 2, 1, 1, 2]), np.array([4.0, 1, 8, 1, 5]), 3)
    kappa = matrix.cohen_kappa()
    assert (kappa.value, matrix.standard_error(kappa.influence)) == pytest.approx((0.4842, 0.1380), abs=5e-5)


def test_the_odds_ratio_has_woolfs_interval_on_a_large_table():
    cells = np.array([800, 300, 200, 2700])
    expected = 800 * 2700 / (300 * 200) * np.exp(np.array([-1.96, 1.96]) * np.sqrt((1 / cells).sum()))
    assert bounds(measure(BINARY, table(*cells))["diagnostic_odds_ratio"]) == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("trials", [3, 10, 50, 200, 5000])
@np.errstate(all="ignore")
def test_a_share_is_covered_exactly_as_often_as_promised(trials):
    events, truth = np.arange(trials + 1), np.geomspace(1e-4, 0.5, 100)[:, None]
    chance = stats.binom.pmf(events, trials, truth)

    def missed(alpha):
        _, low, high = proportion(events / trials, trials, z_score(alpha))
        return (chance * ((truth < low) | (truth > high))).sum(1).max()

    assert missed(0.05) < (0.07 if trials >= 200 else 0.08)
    assert missed(0.001) < 0.0012


def test_a_perfect_table_still_has_width():
    found = measure(BINARY, table(40, 0, 0, 60))
    assert all(0.85 < found[name].low < 0.98 for name in ("accuracy", "f1", "mcc", "cohen_kappa"))


def test_few_events_give_no_auc_or_loss_interval():
    outcome = (np.arange(200) < 4).astype(int)
    found = measure(BINARY, summarise(BINARY, rows_of(outcome, outcome, scores=0.1 + outcome / 2)))
    for name in ("roc_auc", "average_precision", "log_loss", "brier"):
        assert (
            found[name].value is not None and found[name].low is None and "rarer class" in found[name].reason
        )


def test_the_bias_has_students_interval():
    rows = random_rows(REGRESSION, 400)
    expected = stats.ttest_1samp(rows.predicted - rows.outcome, 0).confidence_interval()
    assert bounds(measure(REGRESSION, summarise(REGRESSION, rows))["bias"]) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("task", [*TASKS, RANKING])
def test_copies_within_a_unit_add_no_certainty_and_independent_rows_lose_none(task):
    def measured(rows, unit):
        rows = rows_of(rows.predicted, rows.outcome, scores=rows.scores, unit=unit)
        return {name: e for name, e in measure(task, summarise(task, rows)).items() if e.low is not None}

    rows, units = random_rows(task, 600), np.random.default_rng(0).integers(0, 2**32, 600)
    copied = np.arange(600).repeat(20)
    plain, copies = measured(rows, None), measured(rows[copied], units[copied])
    independent = measured(rows, units[np.arange(600) // 2])
    for name, estimate in plain.items():
        if width(estimate) > 1e-9 and name != "error_rate":
            assert 0.65 < width(copies[name]) / width(estimate) < 1.8, name
            assert 0.95 < width(independent[name]) / width(estimate) < 1.5, name


def test_curves_follow_scikit_learn():
    from sklearn.metrics import precision_recall_curve, roc_curve

    rows = random_rows(BINARY, 80)
    found = curves(BINARY, summarise(BINARY, rows))
    fallout, recall, _ = roc_curve(rows.outcome, rows.scores, drop_intermediate=False)
    assert np.allclose([found.roc.x, found.roc.y], [fallout, recall], atol=1e-6)
    assert np.allclose(found.precision_recall.y, precision_recall_curve(rows.outcome, rows.scores)[0][-2::-1])
    top = np.argsort(-rows.scores)[:8]
    assert (found.lift.y[0], found.lift.y[-1]) == pytest.approx(
        (rows.outcome[top].mean() / rows.outcome.mean(), 1)
    )


def test_curves_are_bounded_and_absent_where_undefined():
    found = curves(MULTICLASS, summarise(MULTICLASS, random_rows(MULTICLASS, 5000)))
    assert len(found.roc.x) <= MAX_POINTS and (found.roc.x[-1], found.roc.y[-1]) == (1, 1)
    assert np.allclose(found.calibration.x, found.calibration.y, atol=0.06)
    assert curves(BINARY, table(1, 1, 1, 1)) is None
    assert curves(BINARY, summarise(BINARY, rows_of([1], [1], scores=np.array([0.9])))).roc is None


@pytest.mark.parametrize("alpha", [0.05, 1e-3, 1e-8])
def test_students_quantile_has_its_closed_forms_at_few_degrees_of_freedom(alpha):
    expected = [1 / np.tan(np.pi * alpha / 2), (1 - alpha) * np.sqrt(2 / (alpha * (2 - alpha)))]
    assert t_score(z_score(alpha), np.array([1, 2])) == pytest.approx(expected)


@pytest.mark.parametrize(("events", "trials"), [(1, 100), (3, 3), (10, 10), (50, 100)])
def test_past_95_percent_a_share_has_the_exact_interval(events, trials):
    expected = stats.binomtest(events, trials).proportion_ci(0.999)
    assert proportion(events / trials, trials, z_score(0.001))[1:] == pytest.approx(expected)


def store_sales(rng, stores=200, rows=30, weighted=False):
    """Errors are a fifth of sales, and the stores' sizes have a heavy tail."""
    store = np.arange(stores).repeat(rows)
    sales = rng.lognormal(4, 1, stores)[store] * rng.lognormal(0, 0.1, len(store))
    weight = rng.choice([1.0, 3.0], len(store)) if weighted else None
    return rows_of(sales * rng.normal(1, 0.2, len(store)), sales, unit=store, weight=weight)


@pytest.mark.parametrize("weighted", [False, True])
def test_wape_over_unlike_stores_is_about_as_sharp_as_a_bootstrap(weighted):
    rng = np.random.default_rng(0)
    rows = store_sales(rng, weighted=weighted)
    weight = 1 if rows.weight is None else rows.weight
    sums = np.array(
        [
            np.bincount(rows.unit, weight * np.abs(its))
            for its in (rows.predicted - rows.outcome, rows.outcome)
        ]
    )
    resampled = np.divide(*sums[:, rng.integers(200, size=(1000, 200))].sum(-1))
    found = measure(REGRESSION, summarise(REGRESSION, rows))["wape"]
    assert 0.9 < width(found) / np.ptp(np.quantile(resampled, [0.025, 0.975])) < 2


@pytest.mark.parametrize(("stores", "rows"), [(40, 20), (600, 1)])
def test_ratios_cover_on_a_heavy_tail(stores, rows):
    rng = np.random.default_rng(0)
    truth = {"wape": 0.2 * np.sqrt(2 / np.pi), "r2": 1 - 0.04 / (1 - np.exp(-1.01))}
    found = [
        measure(REGRESSION, summarise(REGRESSION, store_sales(rng, stores, rows)), names=truth)
        for _ in range(60)
    ]
    for name, value in truth.items():
        assert sum(its[name].low <= value <= its[name].high for its in found) >= 55


def test_days_of_unlike_demand_widen_mae_but_not_wape():
    rng, days = np.random.default_rng(0), {}
    for day in range(56):
        sales = rng.lognormal(0, 0.4) * rng.lognormal(4, 0.5, 400)
        days[day * DAY] = summarise(REGRESSION, rows_of(sales * rng.normal(1, 0.2, 400), sales))
    week = merge(REGRESSION, list(days.values())[-7:])
    course = Course(
        REGRESSION, week, DAY, {start: outline(REGRESSION, its, {}) for start, its in days.items()}
    )
    timed, plain = (
        measure(REGRESSION, its)
        for its in (Timing([course], 49 * DAY, 56 * DAY).allow(REGRESSION, week), week)
    )
    assert width(timed["mae"]) > 4 * width(plain["mae"]) and width(timed["wape"]) < 1.25 * width(
        plain["wape"]
    )
