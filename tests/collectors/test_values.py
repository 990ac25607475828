import dataclasses
import enum
import math
import uuid
from collections import namedtuple
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_collectors.testing import Capture
from tests.support.servers import eventually

ROW = {"age": 41, "spend": 2.5}


@dataclasses.dataclass
class Customer:
    age: int
    spend: float


class Request(pydantic.BaseModel):
    age: int
    spend: float


class Plan(enum.Enum):
    PLUS = "plus"


class EagerTensor:
    """All that TensorFlow's offers."""

    shape = (1, 2)

    def numpy(self):
        return np.array([[41, 2.5]])


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)

    def __repr__(self):
        raise RuntimeError


def logged(log, field):
    return [record.get(field) for record in log.records()]


@pytest.mark.parametrize(
    "row",
    [
        {"age": np.int32(41), "spend": np.float32(2.5)},
        MappingProxyType(ROW),
        pd.Series(ROW),
        pd.DataFrame([ROW], index=[9]),
        pl.DataFrame([ROW]),
        pa.Table.from_pylist([ROW]),
        namedtuple("Row", ROW)(**ROW),
        Customer(**ROW),
        Request(**ROW),
        [ROW],
        [Request(**ROW)],
        attrs.make_class("Row", list(ROW))(**ROW),
        np.array([(41, 2.5)], [("age", int), ("spend", float)]),
    ],
    ids=lambda row: type(row).__module__ + type(row).__name__,
)
def test_rows_that_name_their_values(log, row):
    log.prediction(row, "stay")
    assert logged(log, "features") == [ROW]


@pytest.mark.parametrize(
    "row",
    [
        (41, 2.5),
        [[41, 2.5]],
        np.array([41, 2.5]),
        np.array([[41, 2.5]]),
        pd.Series([41, 2.5]),
        pd.DataFrame([[41, 2.5]]),
        pl.Series([41.0, 2.5]),
        scipy.sparse.csr_matrix([[41, 2.5]]),
        EagerTensor(),
    ],
    ids=lambda row: type(row).__module__ + type(row).__name__,
)
def test_rows_without_names(log, row):
    with Capture(feature_names=ROW) as naming:
        for each in (log, naming):
            each.prediction(row, "stay")
        assert (logged(log, "features"), logged(naming, "features")) == ([[41, 2.5]], [ROW])


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (np.bool_(True), True),
        (np.str_("NA"), "NA"),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float64("inf"), math.inf),
        (np.array([0.5, 1.5], dtype=np.float16), [0.5, 1.5]),
        (np.array([3]), 3),
        (np.datetime64("2027-01-02T03:04:05", "ns"), "2027-01-02T03:04:05"),
        (np.datetime64("2027-01-02"), "2027-01-02"),
        (pd.Timestamp("2027-01-02T04:00+01:00"), datetime(2027, 1, 2, 3, tzinfo=UTC)),
        (timedelta(seconds=-90), "-PT90S"),
        (pd.Timedelta(seconds=-90), "-PT90S"),
        (np.timedelta64(90 * 10**9, "ns"), "PT90S"),
        (np.array([90 * 10**9, "NaT"], "m8[ns]"), ["PT90S", None]),
        (pa.scalar(timedelta(seconds=90)), "PT90S"),
        (pa.scalar(None, pa.int8()), None),
        (pd.Categorical(["a", None]), ["a", pytest.approx(math.nan, nan_ok=True)]),
        (pd.Interval(0, 10), "(0, 10]"),
        (pd.Period("2027-01"), "2027-01"),
        (Fraction(1, 4), 0.25),
        (ip_address("127.0.0.1"), "127.0.0.1"),
        (PurePosixPath("a/b"), "a/b"),
        (pydantic.AnyUrl("s3://bucket/key"), "s3://bucket/key"),
        (pydantic.SecretStr("word"), "<SecretStr>"),
        (np.bytes_(b"plus"), b"plus"),
        ({"a": 1}.keys(), ["a"]),
        (SimpleNamespace(age=41), {"age": 41}),
        ({"wide": 2**70, "age": 41}, {"wide": str(2**70), "age": 41}),
        (np.ma.masked, None),
        (pd.NA, None),
        (pd.NaT, None),
        (Decimal("1.10"), "1.10"),
        (Plan.PLUS, "plus"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (10**30, "1" + "0" * 30),
        ("a\ud800", "a?"),
        (object(), "<object>"),
        (np.zeros((3, 512, 512)), "<ndarray>"),
        pytest.param("x" * 2_000_000, "<str>", id="long"),
        pytest.param(Hostile(), "<Hostile>", id="hostile"),
    ],
)
def test_an_odd_input_spares_the_rest_of_its_row(log, value, sent):
    log.prediction({"odd": value, "age": 41}, "stay")
    [features] = logged(log, "features")
    assert features == {"odd": sent, "age": 41} and type(features["odd"]) is type(sent)


def test_a_loop_in_the_inputs(log):
    row = {"age": 41}
    row["self"] = row
    log.prediction(row, "stay")
    assert logged(log, "features") == [{"age": 41, "self": "<dict>"}]


def test_images_are_left_out_and_their_predictions_kept(log, caplog):
    images = np.zeros((2, 3, 224, 224))
    log.prediction(images[0], "cat")
    log.predictions(images, "cat")
    log.predictions({"image": images, "age": [1, 2]}, "cat")
    assert logged(log, "features") == [None] * 3 + [{"image": "<ndarray>", "age": age} for age in (1, 2)]
    eventually(lambda: "over 25,000 values" in caplog.text)


def test_a_record_past_the_limit_is_counted(log):
    log.prediction({f"page{page}": "x" * 100_000 for page in range(11)}, "stay")
    assert (log.records(), log.dropped) == ([], {"too_large": 1})


def test_what_the_caller_changes_later_is_not_logged(log):
    vector, matrix = np.zeros(2), np.zeros((2, 1))
    row = {"vector": vector, "tags": ["a"]}
    log.prediction(row, "stay")
    log.predictions(matrix, "stay")
    vector += 1
    matrix += 1
    row["tags"].append("b")
    assert logged(log, "features") == [{"vector": [0, 0], "tags": ["a"]}, [0], [0]]


def test_a_models_raw_answer_for_one_request():
    with Capture(classes=np.array([0, 1])) as log:
        log.prediction(ROW, np.array([1]), scores=np.array([[0.25, 0.75]]), error=KeyError("ann@example.org"))
        log.prediction(ROW, score_a=0.5, region="north")
        first, second = log.records()
    assert (first["prediction"], first["scores"], first["error"]) == (1, {"0": 0.25, "1": 0.75}, "KeyError")
    assert (second["scores"], second["features"]) == ({"a": 0.5}, {**ROW, "region": "north"})
    assert "region" not in ROW


def test_a_time_without_a_zone_is_left_to_the_models_zone(log):
    for moment in (datetime(2027, 1, 1, tzinfo=UTC), pd.Timestamp("2027-01-01T01:00+01:00"), 1798761600):
        log.prediction(ROW, "stay", timestamp=moment)
    log.prediction(ROW, "stay", timestamp=datetime(2027, 1, 1))
    assert logged(log, "timestamp") == [1798761600] * 3 + ["2027-01-01T00:00:00"]


COLUMNS = {"account": [2**62 + row for row in range(2500)], "spend": [row / 2 for row in range(2500)]}


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS, index=range(2500, 0, -1)),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pl.DataFrame(COLUMNS).to_dicts(),
        np.array(list(COLUMNS.values()), dtype=object).T,
    ],
    ids=lambda table: type(table).__module__ + type(table).__name__,
)
def test_a_batch_is_its_rows(table):
    scores = np.linspace(0, 1, 2500)
    with Capture(feature_names=COLUMNS, version="v1") as batched, Capture(version="v1") as single:
        ids = batched.predictions(
            table, pd.Series(scores > 0.5), score=scores[:, None], unit="u", timestamp=1
        )
        for row, id in enumerate(ids):
            features = {name: column[row] for name, column in COLUMNS.items()}
            single.prediction(features, scores[row] > 0.5, score=scores[row], unit="u", timestamp=1, id=id)
        assert batched.records() == single.records()
    assert len(set(ids)) == 2500


def test_batches_of_scores_labels_and_outcomes():
    with Capture(classes=["a", "b"]) as log:
        log.predictions(
            None, [["a"], []], scores=np.array([[0.9, 0.1], [0.2, 0.3]]), id=np.array([7, 8]), n=[1, 2]
        )
        log.outcomes(pl.Series([7, 8]), "a", timestamp=[1, 2])
        assert log.predictions(np.empty((0, 2)), []) == []
        assert logged(log, "scores") == [{"a": 0.9, "b": 0.1}, {"a": 0.2, "b": 0.3}]
        assert (logged(log, "prediction"), logged(log, "features")) == ([["a"], []], [{"n": 1}, {"n": 2}])
        assert log.records("outcomes") == [{"id": 6 + n, "outcome": "a", "timestamp": n} for n in (1, 2)]


def test_a_batch_of_unequal_columns_is_counted_and_explained(log, swallowed, caplog):
    assert log.predictions(np.zeros((3, 2)), ["a", "b"]) == []
    assert (log.records(), log.dropped) == ([], {"unreadable": 3})
    eventually(lambda: "'features': 3, 'prediction': 2" in caplog.text)


def test_the_wrong_number_of_inputs_keeps_the_prediction(caplog):
    with Capture(feature_names=["a", "b"]) as log:
        log.prediction([1, 2, 3], "stay")
        log.predictions(np.zeros((1, 3)), "leave")
        assert (logged(log, "prediction"), logged(log, "features")) == (["stay", "leave"], [None, None])
    eventually(lambda: "2 names for 3 values" in caplog.text)


ANYTHING = st.recursive(
    st.one_of(
        st.none(), st.integers(), st.floats(), st.text(st.characters()), st.binary(), st.builds(Hostile)
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.integers(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=50)
@given(a=ANYTHING, b=ANYTHING, c=ANYTHING)
def test_no_call_raises_and_each_is_sent_or_counted(swallowed, a, b, c):
    with Capture() as log:
        log.prediction(a, b, id=c, scores=b, timestamp=c)
        log.outcome(a, b, c)
        log.measurement(a, b, c)
        sent = sum(len(log.records(kind)) for kind in ("predictions", "outcomes", "measurements"))
        assert sent + sum(log.dropped.values()) == 3
        log.predictions(a, b, id=c)
        log.outcomes(a, b, c)
