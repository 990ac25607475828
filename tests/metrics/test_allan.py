"""What time adds to a mean's variance. Each variable of a series is one simulated log."""

import numpy as np
import pytest
from scipy.stats import t

from robust_agent.metrics.time.allan import Series

LOGS, ROWS = 600, 1000


def days(rng, count, spread=0.0, alike=0.0):
    """Each day's accuracy: 0.85 in the long run, and AR(1) about it."""
    level = rng.normal(size=(LOGS, count))
    for day in range(1, count):
        level[:, day] = alike * level[:, day - 1] + np.sqrt(1 - alike**2) * level[:, day]
    return 0.85 + spread * level


def judged(rng, accuracy, length, weight=1.0, seam=0):
    """The last window's mean, and its interval's reach against the binomial one."""
    right = rng.binomial(ROWS, accuracy.clip(0, 1)).astype(float)
    rows = np.full_like(right, ROWS)
    sums = np.array([rows, right, rows * weight, right * weight, right * weight]) * weight
    variance, freedom = Series(sums, seam=seam).wander(length)
    widening = np.sqrt(1 + variance * ROWS * length * (t.ppf(0.975, freedom) / 1.96) ** 2)
    return right[:, -length:].mean(1) / ROWS, widening


@pytest.mark.parametrize("history, length", [(7, 7), (70, 7), (56, 1), (365, 28)])
def test_independent_rows_keep_the_textbook_interval(history, length):
    rng = np.random.default_rng(history)
    _, widening = judged(rng, days(rng, history), length)
    assert np.median(widening) == 1 and (widening > 1.25).mean() < 0.05


@pytest.mark.parametrize(
    "history, length, alike", [(14, 7, 0), (70, 7, 0), (182, 7, 0.6), (56, 1, 0.6), (365, 28, 0.6)]
)
def test_days_that_differ_are_covered_and_not_by_much_more(history, length, alike):
    rng = np.random.default_rng(history)
    mean, widening = judged(rng, days(rng, history, 0.04, alike), length)
    reach = 1.96 * np.sqrt(0.85 * 0.15 / ROWS / length) * widening
    assert (np.abs(mean - 0.85) < reach).mean() > 0.9
    assert np.median(reach) < 1.5 * 1.96 * mean.std()


@pytest.mark.parametrize(
    "history, levels",
    [(7, [0.6] * 4), (7, [0.72, 0.6, 0.6]), (70, [0.5]), (70, [0.6] * 3 + [0.85] * 20), (5, [0.7, 0.5, 0.5])],
)
def test_a_fall_or_an_outage_is_no_noise(history, levels):
    rng = np.random.default_rng(1)
    accuracy = days(rng, history)
    accuracy[:, -len(levels) :] = levels
    assert (judged(rng, accuracy, min(history, 7))[1] > 1.25).mean() < 0.15


def test_a_weekly_rhythm_cancels_in_a_week_and_not_in_a_day():
    rng = np.random.default_rng(2)
    accuracy = days(rng, 56) + 0.03 * np.sin(np.arange(56) * 2 * np.pi / 7)
    assert np.median(judged(rng, accuracy, 7)[1]) < 1.1 and np.median(judged(rng, accuracy, 1)[1]) > 2


def test_the_step_from_the_reference_to_production_is_no_noise():
    rng = np.random.default_rng(3)
    accuracy = days(rng, 56) + 0.03 * (np.arange(56) < 45)
    assert (judged(rng, accuracy, 7, seam=45)[1] > 1.25).mean() < 0.05


def test_the_scale_of_the_weights_does_not_matter():
    accuracy = days(np.random.default_rng(4), 70, 0.04)
    plain, heavy = (judged(np.random.default_rng(5), accuracy, 7, weight)[1] for weight in (1, 1e9))
    assert heavy == pytest.approx(plain)


def test_one_wild_row_does_not_hide_the_other_days():
    rng = np.random.default_rng(6)
    errors = rng.exponential(size=(2, 70, 200)) * rng.lognormal(0, 0.3, (1, 70, 1))
    errors[1] = errors[0]
    errors[1, 20, 0] = 1e100
    ones = np.full((2, 70), 200.0)
    sums = np.array([ones, errors.sum(2), ones, errors.sum(2), (errors**2).sum(2)])
    clean, wild = Series(sums, sizes=True).wander(1).variance
    assert clean == pytest.approx(0.3**2, rel=0.6) and wild == pytest.approx(clean, rel=0.3)
