import numpy as np
import pytest

from robust_agent.core.arrays import Rows
from robust_agent.metrics.contrasts.jackknife import Jackknife, change
from robust_agent.tasks import TASKS

BINARY = TASKS["binary"](("a", "b"))


def badness(predicted, outcome, task=BINARY, metric="accuracy", unit=None):
    every = np.ones(len(outcome), bool)
    return Jackknife(task, Rows(predicted, every, outcome, every, unit=unit), [metric])


def paired_drop(before, after, paired=True):
    return change(before, after, *before.metrics, drop=True, paired=paired)


def flipped(random, classes, share):
    return classes ^ (random.random(len(classes)) < share)


def test_the_paired_interval_is_near_the_textbook_one():
    random = np.random.default_rng(0)
    outcome = random.integers(2, size=5000)
    before = flipped(random, outcome, 0.2)
    after = flipped(random, before, 0.03)
    lost = (before == outcome).astype(int) - (after == outcome)
    sides = badness(before, outcome), badness(after, outcome)
    paired, unpaired = paired_drop(*sides), paired_drop(*sides, paired=False)
    assert paired.value == pytest.approx(lost.mean())
    assert paired.high - paired.value == pytest.approx(1.96 * lost.std() / 5000**0.5, rel=0.4)
    assert paired.high - paired.low < 0.5 * (unpaired.high - unpaired.low)


@pytest.mark.parametrize("error_rate", [0, 0.1, 0.5])
def test_answers_that_never_differ_keep_the_rule_of_three(error_rate):
    random = np.random.default_rng(0)
    outcome = random.integers(2, size=300)
    same = badness(flipped(random, outcome, error_rate), outcome)
    assert 3 / 300 <= paired_drop(same, same).high <= 6 / 300


def test_copies_of_a_unit_do_not_narrow_the_interval():
    random = np.random.default_rng(0)
    outcome = random.integers(2, size=200)
    answers = flipped(random, outcome, 0.1), flipped(random, outcome, 0.3)
    once = paired_drop(*(badness(side, outcome) for side in answers))
    unit = np.arange(200).repeat(20)
    copied = paired_drop(*(badness(side[unit], outcome[unit], unit=unit) for side in answers))
    assert copied.high - copied.low > 0.6 * (once.high - once.low)


def test_bias_is_worse_further_from_zero_on_either_side():
    outcome = np.random.default_rng(0).normal(size=100)
    before, after = (badness(outcome + bias, outcome, TASKS["regression"](), "bias") for bias in (1, -3))
    assert paired_drop(before, after).value == pytest.approx(2)
