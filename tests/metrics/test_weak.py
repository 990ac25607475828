import numpy as np
import pytest

from benchmarks.weak_segments import SPREADS, WEAK, store_sales
from robust_agent.core.arrays import Categories, Inputs
from robust_agent.core.estimates import Condition
from robust_agent.core.times import DAY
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


def stores(seed, spread, weak):
    return weak_segments(
        REGRESSION, *store_sales(np.random.default_rng(seed), SPREADS[spread], WEAK[weak][1])
    )


@pytest.mark.parametrize("spread", SPREADS)
def test_large_stores_are_not_weak_for_being_large(spread):
    assert [stores(seed, spread, "none") for seed in range(3)] == [[]] * 3


@pytest.mark.parametrize("weak", ["promotions", "large stores", "small stores"])
def test_errors_that_are_large_for_their_size_are_found(weak):
    found = stores(0, "in proportion", weak)[0]
    assert [condition.input for condition in found.conditions] == [WEAK[weak][0]]
    assert found.at_like_size and found.inside.value / found.outside.value == pytest.approx(2.5, rel=0.3)


def test_size_excuses_nothing_where_outcomes_cross_zero(inputs):
    rng = np.random.default_rng(0)
    predicted = inputs.numeric["age"] - 40
    outcome = predicted * rng.normal(1, 0.2, COUNT)
    found = weak_segments(REGRESSION, rows_of(predicted, outcome), inputs)[0]
    assert (found.conditions[0].input, found.conditions[0].test, found.at_like_size) == ("age", ">=", False)


def test_a_bad_day_does_not_confirm_itself_but_what_recurs_is_found(inputs):
    rng, timestamps = np.random.default_rng(0), np.arange(COUNT) * (14 * DAY // COUNT)
    day = timestamps // DAY
    inputs.numeric["pressure"] = rng.normal(size=14)[day] + rng.normal(0, 0.01, COUNT)
    plus = inputs.categorical["plan"].codes == 1

    def found(weak, times):
        rows = rows_of((rng.random(COUNT) < np.where(weak, 0.45, 0.1)).astype(int), np.zeros(COUNT, int))
        return [its.conditions[0].input for its in weak_segments(BINARY, rows, inputs, times)]

    assert (found(day == 5, None), found(day == 5, timestamps)) == (["pressure"], [])
    assert found((day == 5) | plus, timestamps) == ["plan"]
