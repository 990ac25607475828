"""Assignment, sampling and privacy."""

import hashlib
import hmac
import uuid
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from robust_collectors import assign
from robust_collectors.testing import Capture

HALVES = {"a": 0.5, "b": 0.5}


def test_assignment_never_changes():
    # printf '7:trial:t:0' | sha256sum, and so on: "a" where the digest starts with 0 to 7
    assert "".join(assign("t", unit, HALVES) for unit in range(16)) == "bbaabaabbaababaa"


@given(unit=st.integers(-(2**53), 2**53), arms=st.permutations([("a", 0.2), ("b", 0.3), ("c", 0.5)]))
def test_neither_the_units_type_nor_the_order_of_arms_matters(unit, arms):
    forms = (unit, str(unit), float(unit), np.int64(unit), np.str_(unit))
    assert {assign("t", form, dict(arms)) for form in forms} == {assign("t", unit, dict(sorted(arms)))}


def test_a_uuid_is_its_text():
    units = [uuid.UUID(int=number) for number in range(30)]
    assert [assign("t", unit, HALVES) for unit in units] == [assign("t", str(u), HALVES) for u in units]


def test_shares_hold_and_trials_are_independent():
    arms = {"a": 0.7, "b": 0.2, "c": 0.1, "d": 0}
    pairs = Counter((assign("one", unit, arms), assign("two", unit, HALVES)) for unit in range(20_000))
    cells = [(first, second) for first in "abc" for second in "ab"]
    assert (
        stats.chisquare([pairs[cell] for cell in cells], [10_000 * arms[a] for a, _ in cells]).pvalue > 0.01
    )


@pytest.mark.parametrize("arms", [{}, {"a": 0}, {"a": 2, "b": -1}, {"a": float("nan")}])
def test_impossible_shares_are_refused(arms):
    with pytest.raises(ValueError, match="shares"):
        assign("t", 1, arms)


def test_a_sample_keeps_the_same_ids_in_every_call():
    with Capture(sample=0.25) as log, Capture(sample=0.25) as other:
        for id in range(2000):
            log.prediction({}, "stay", id=id)
            log.prediction({}, "stay", id=f"forecast-{id}", outcome_id=id)
            other.outcome(str(id), "stay")
            other.measurement(id, "rating", 1)
        other.predictions(None, "stay", id=np.arange(2000))
        log.outcomes(np.arange(2000.0), "stay")
        kept = [record["id"] for record in log.records()[::2]]
        assert [record["outcome_id"] for record in log.records()[1::2]] == kept
        for records in (
            log.records("outcomes"),
            *map(other.records, ("predictions", "outcomes", "measurements")),
        ):
            assert [int(record["id"]) for record in records] == kept
        assert log.dropped == {}
    assert stats.binomtest(len(kept), 2000, 0.25).pvalue > 0.01


def test_private_inputs_are_left_out_or_hashed_by_every_call():
    row = {"name": "Ann", "zip": 1234, "age": 41}
    with Capture(leave_out="name", hashed=["zip"], hash_key="k", feature_names=row) as log:
        log.prediction(row, "stay")
        log.prediction(list(row.values()), "stay")
        log.prediction({"age": 41}, "stay", name="Ann", zip="1234")
        log.predictions(pd.DataFrame([row, {**row, "zip": None}]), "stay")
        sent = [record["features"] for record in log.records()]
    digest = "h" + hmac.new(b"k", b"1234", hashlib.sha256).hexdigest()[:24]
    assert sent == [{"zip": digest, "age": 41}] * 4 + [{"zip": None, "age": 41}]
    assert row["name"] == "Ann"


@pytest.mark.parametrize("settings", [{"inputs": False}, {"leave_out": ["name"]}])
def test_no_input_leaves_if_none_may_or_the_private_one_cannot_be_told(settings):
    with Capture(**settings) as log:
        log.prediction(["Ann", 41], "stay")
        log.predictions([["Ann", 41]], "stay", name=["Ann"])
        assert len(log.records()) == 2 and "Ann" not in str(log.records())


def test_a_private_name_is_found_inside_nested_inputs():
    with Capture(leave_out=["name"]) as log:
        log.prediction(
            {"user": {"name": "Ann", "age": 41}, "payees": [{"name": "Bo"}, {"name": "Cy"}]}, "stay"
        )
        assert log.records()[0]["features"] == {"user": {"age": 41}, "payees": [{}, {}]}
