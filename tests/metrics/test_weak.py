import numpy as np
import pytest

from robust_agent.core.arrays import Categories, Inputs
from robust_agent.core.estimates import Condition
from robust_agent.metrics.segments.weak import weak_segments
from tests.metrics.logs import BINARY, REGRESSION, rows_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COUNT = 8000


@pytest.fixture
def inputs():
    rng = np.random.default_rng(0)
    numeric = {
        "age": rng.integers(20, 80, COUNT).astype(float),
        "spend": np.where(rng.random(COUNT) < 0.05, np.nan, rng.lognormal(size=COUNT)),
        "flag": (rng.random(COUNT) < 0.03).astype(float),
        "wild": rng.choice([-np.inf, -1.7e308, 1.7e308, np.inf], COUNT),
        "empty": np.full(COUNT, np.nan),
        "constant": np.ones(COUNT),
    }
    plan = Categories(rng.integers(0, 3, COUNT, np.int32), ["basic", "plus", "pro"])
    return Inputs(
        numeric, {"plan": plan, "id": Categories(np.arange(COUNT, dtype=np.int32), [*map(str, range(COUNT))])}
    )


def search(inputs, weak, seed=1, **optional):
    wrong = np.random.default_rng(seed).random(COUNT) < np.where(weak, 0.45, 0.1)
    return weak_segments(BINARY, rows_of(wrong.astype(int), np.zeros(COUNT, int), **optional), inputs)


def test_two_conditions_are_found_and_measured_on_the_other_half(inputs):
    (found,) = search(inputs, (inputs.numeric["age"] >= 62) & (inputs.categorical["plan"].codes == 1))
    assert found.description in [f"age >= {age} and plan is plus" for age in (61, 62, 63)]
    assert found.inside.low < 0.55 < found.inside.high and found.outside.value == pytest.approx(0.9, abs=0.02)
    assert found.share == pytest.approx(0.1, abs=0.02) and found.rows == pytest.approx(400, rel=0.2)


def test_missing_values_and_rare_flags_are_segments_too(inputs):
    found = search(inputs, np.isnan(inputs.numeric["spend"]) | (inputs.numeric["flag"] == 1), seed=2)
    assert [one.conditions for one in found] == [
        [Condition("spend", "missing")],
        [Condition("flag", ">=", 1)],
    ]


def test_large_errors_are_found_despite_one_enormous_one(inputs):
    age = inputs.numeric["age"]
    errors = np.random.default_rng(1).normal(size=COUNT) * np.where((age >= 38) & (age < 50), 3, 1)
    errors[np.flatnonzero(age == 40)[:1]] = 1e6
    found = weak_segments(REGRESSION, rows_of(errors, np.zeros(COUNT)), inputs)
    (condition,) = found[0].conditions
    assert (found[0].metric, condition.input, condition.test) == ("mae", "age", "between")
    assert (condition.value, condition.below) == pytest.approx((38, 50), abs=2)


def test_none_is_invented(inputs):
    assert sum(bool(search(inputs, False, seed)) for seed in range(20)) <= 1


def test_one_bad_unit_does_not_confirm_itself(inputs):
    unit = inputs.numeric["age"].astype(int)
    assert search(inputs, unit == 79, unit=unit) == []


def test_too_few_labels_or_no_inputs_give_nothing(inputs):
    assert search(inputs, True, labelled=np.arange(COUNT) < 50) == search(Inputs(), True) == []
