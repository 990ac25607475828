import math
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from robust_agent.config.schema import Bounds, Features
from robust_agent.core.errors import UserError
from robust_agent.records.features import infer_features
from robust_agent.records.frames import concat, from_pandas, from_records
from robust_agent.records.observe import to_observations, to_rows
from robust_agent.records.observe_inputs import segment_values
from robust_agent.values import limits
from tests.records.helpers import BINARY, MULTICLASS, MULTILABEL, REGRESSION, clean, decoded, inputs

NAN = math.nan
NUMERIC, CATEGORICAL, VECTOR = Features(("x",)), Features((), ("x",)), Features((), (), ("x",))


def logged(values, features=None):
    return clean([{"prediction": 1, "x": value} for value in values], features=features).rows


@pytest.mark.parametrize("declared", [NUMERIC, None])
def test_a_wrong_type_keeps_its_row(declared):
    found = inputs(
        logged([1, "2.5", True, None, NAN, "NA", math.inf, 1e300, "old", [1, 2], {"a": 1}], declared), NUMERIC
    )
    assert_array_equal(found.numeric["x"], [1, 2.5, 1, NAN, NAN, NAN, math.inf, 1e300, NAN, NAN, NAN])
    assert found.wrong_type["x"].tolist() == [False] * 8 + [True] * 3


@pytest.mark.parametrize("declared", [CATEGORICAL, None])
@pytest.mark.parametrize(
    ("values", "read"),
    [
        (["01", "1", "1.0"], ["01", "1", "1"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["1234567890123456789", "12E3"], ["1234567890123456789", "12E3"]),
        ([1, 1.0, "1", NAN, ""], ["1", "1", "1", None, None]),
        (
            ["NA", "None", " a ", True, "TRUE", "[0, 5)", [1, 2]],
            ["NA", "None", "a", "true", "true", "[0, 5)", None],
        ),
    ],
)
def test_categories(values, read, declared):
    assert decoded(inputs(logged(values, declared), CATEGORICAL).categorical["x"]) == read


def test_many_rows_of_categories():
    values = [None if row % 7 == 0 else f"v{row}" for row in range(3000)]
    assert segment_values(logged(values), "x").to_list() == values


def test_long_categories_stay_apart():
    first, second = segment_values(logged(["x" * 999 + "a", "x" * 999 + "b"]), "x")
    assert first != second and len(first) == limits.MAX_CATEGORY_CHARS


def test_numbers_in_text_are_stored_as_numbers():
    rows = clean({"prediction": ["1", "2"], "a": ["0.5", "1e-05"], "b": ["3", None], "c": ["01", "2"]}).rows
    assert rows.select("^in:.*$").dtypes == [pl.Float64, pl.Int64, pl.String]


@pytest.mark.parametrize("declared", [VECTOR, None])
def test_vectors(declared):
    found = inputs(logged([[1, 2.5], "[1. 2.5]", None, [1], "x", 3, [1, None]], declared), VECTOR)
    assert_array_equal(found.vector["x"], [[1, 2.5]] * 2 + [[NAN, NAN]] * 4 + [[1, NAN]])
    assert found.wrong_type["x"].tolist() == [False] * 3 + [True] * 3 + [False]


def test_an_absent_input_is_all_missing_and_an_unlisted_one_is_seen():
    found = inputs(logged([1, None]), Features(("a",), ("b",), ("c",)))
    assert np.isnan(found.numeric["a"]).all() and decoded(found.categorical["b"]) == [None, None]
    assert found.wrong_type == {} and found.unlisted["x"].tolist() == [True, False]


@pytest.mark.parametrize("third", [7, "7"])
def test_an_unnamed_tensor_maps_in_order(third):
    features = Features(("a", "b"), ("c",))
    records = [{"prediction": 1, "features": tensor} for tensor in ([1, 2.5, third], [1, 2])]
    found = inputs(clean(records, features=features).rows, features)
    assert_array_equal([found.numeric["a"], found.numeric["b"]], [[1, NAN], [2.5, NAN]])
    assert decoded(found.categorical["c"]) == ["7", None]
    assert found.unlisted["features"].tolist() == [False, True]


def test_rows():
    records = [
        {"prediction": "leave", "outcome": "stay", "score": 0.7, "unit": 17, "latency": 0.1},
        {"prediction": "stay", "outcome": "stay", "censored": True},
        {"error": "timeout", "outcome": "leave"},
    ]
    rows = to_rows(clean(records, BINARY).rows, BINARY)
    assert (rows.predicted[:2].tolist(), rows.outcome[0]) == ([1, 0], 0)
    assert (rows.answered.tolist(), rows.labelled.tolist()) == ([True, True, False], [True, False, False])
    assert (rows.failed.tolist(), rows.unit.tolist()) == ([False, False, True], [zlib.crc32(b"17"), -1, -1])
    assert_array_equal([rows.scores, rows.latency], [[0.7, NAN, NAN], [0.1, NAN, NAN]])


@pytest.mark.parametrize("model", [MULTICLASS, MULTILABEL])
def test_a_class_that_is_no_longer_declared_is_no_prediction_but_an_unknown_outcome(model):
    rows = clean({"prediction": ["a", "c", "b"], "outcome": ["c", "a", "b"]}, model).rows
    found = to_rows(rows, replace(model, classes=("b", "a")))
    assert (found.answered.tolist(), found.labelled.tolist()) == ([True, False, True], [True, False, True])
    assert found.outside.tolist() == [2, 0, 0]


def test_a_row_that_lacks_one_score_has_none():
    rows = clean([{"scores": {"a": 0.5, "b": 0.3, "c": 0.2}}, {"scores": {"b": 0.9}}], MULTICLASS).rows
    assert_array_equal(to_rows(rows, MULTICLASS).scores, [[0.5, 0.3, 0.2], [NAN] * 3])


def test_domain():
    model = replace(REGRESSION, domain={"age": Bounds(min=18), "plan": ("1", "b")})
    rows = clean({"prediction": [1] * 4, "age": [18, 17, None, 50], "plan": ["1.0", "b", "b", "c"]}).rows
    found = to_observations(rows, model, Features(), {})
    assert found.timestamps is None
    assert found.rows.in_domain.tolist() == [True, False, False, False]
    assert found.inputs.outside["age"].tolist() == [False, True, False, False]


def test_inferred_features():
    records = [
        {
            "prediction": 1,
            "n": row / 2,
            "hour": row % 4,
            "flag": row > 3,
            "e": [row, 0.5],
            "tags": ["a", "z"],
            "k": f"k{row}",
        }
        for row in range(60)
    ]
    assert infer_features(clean(records).rows) == Features(("n",), ("hour", "flag"), ("e",))


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**65), 2**65),
    st.floats(),
    st.sampled_from(["01", "1.0", "1.10", "a", "", "NA", "1e-07", "nan", 1, 1.0, 2**53 + 1, 10**15, 1e15]),
    st.lists(st.integers(0, 9) | st.floats(width=16, allow_infinity=False), min_size=2, max_size=2),
)


@settings(max_examples=60)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=2, max_size=3))
def test_batching_never_changes_an_input(batches):
    together = logged([value for batch in batches for value in batch])
    apart = concat([logged(batch) for batch in batches])
    assert_array_equal(inputs(apart, NUMERIC).numeric["x"], inputs(together, NUMERIC).numeric["x"])
    assert_array_equal(inputs(apart, VECTOR).vector["x"], inputs(together, VECTOR).vector["x"])
    assert decoded(inputs(apart, CATEGORICAL).categorical["x"]) == decoded(
        inputs(together, CATEGORICAL).categorical["x"]
    )


def test_records_that_are_no_objects_or_past_a_limit():
    deep = [1]
    for _ in range(5000):
        deep = [deep]
    wide = dict.fromkeys(map(str, range(limits.MAX_FIELDS + 1)), 1)
    frame, rejects = from_records([{"a": 1}, [1], {"a": 2, "b": deep}, wide])
    assert frame.rows() == [(1, None)] + [(None, None)] * 3
    assert [reject.row for reject in rejects] == [1, 2, 3]
    assert all(
        word in reject.reason for reject, word in zip(rejects, ("object", "nested", "fields"), strict=True)
    )


def test_ever_new_fields_cannot_fill_memory(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPARSE_CELLS", 1000)
    frame, rejects = from_records([{"a": 1}] * 200 + [{"a": 1, f"k{row}": 1} for row in range(200)])
    assert frame.width == 24 and len(rejects) == 177 and rejects[0].row > 200


def test_pandas():
    frame = pd.DataFrame(
        {
            "mixed": [1, "a"],
            "big": pd.array([2**62 + 1, None], dtype="Int64"),
            "kind": pd.Categorical(["a", None]),
            "features": [{"x": np.float32(0.5)}, None],
            7: [np.array([1.0, 2.0]), None],
        },
        index=pd.to_datetime(["1970-01-01 09:00:01", None]).tz_localize("Asia/Tokyo"),
    )
    assert from_pandas(frame).with_columns(pl.col("timestamp").dt.epoch("s")).to_dict(as_series=False) == {
        "timestamp": [1, None],
        "mixed": ["1", "a"],
        "big": [2**62 + 1, None],
        "kind": ["a", None],
        "in:x": [0.5, None],
        "7": [[1.0, 2.0], None],
    }


@pytest.mark.parametrize("name", ["details", "features"])
def test_a_pandas_cell_that_is_nested_too_deeply_is_not_dropped_in_silence(name):
    cell = 1
    for _ in range(20):
        cell = {"inner": cell}
    with pytest.raises(UserError, match=r"row 1: .* nested deeper"):
        from_pandas(pd.DataFrame({name: [None, cell]}))
