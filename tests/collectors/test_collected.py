"""From the collector's call to the sidecar's clean rows."""

from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.records.clean import clean_predictions
from robust_agent.records.collected import decode_batch
from robust_agent.records.frames import from_records
from robust_collectors import Collector

NEW_YEAR = 1_798_761_600


def body(records=(), **fields):
    return msgspec.msgpack.encode({"collector": "c", "dropped": {}, "records": records, **fields})


def test_what_is_logged_is_what_is_stored():
    class Decoding(list):
        def send(self, kind, body):
            self.append(decode_batch(body))

    features = Features(numeric=("age",), categorical=("plan",))
    model = Model(task="binary", classes=("0", "1"), positive="1", timezone="Europe/Paris", features=features)
    batches = Decoding()
    with Collector("churn", version="v3", transport=batches) as log:
        row = {"age": np.float32(41), "plan": "plus"}
        log.prediction(row, np.int64(1), score=0.75, id=2**63 + 1, timestamp=NEW_YEAR + 0.000001)
        log.prediction(
            [42, "basic"], np.zeros(1), scores=[0.75, 0.25], id="007", timestamp=datetime(2027, 1, 1, 1)
        )
        log.prediction(row, error=KeyError(), id=3, timestamp=datetime(2027, 1, 1, tzinfo=UTC))
    cleaned = [clean_predictions(batch.frame, model, now=NEW_YEAR * 10**6) for batch in batches]
    assert [reject for each in cleaned for reject in each.rejects] == []
    columns = ("id", "version", "timestamp", "prediction", "score", "error", "in:age", "in:plan")
    assert [row for each in cleaned for row in each.rows.select(columns).rows()] == [
        ("9223372036854775809", "v3", NEW_YEAR * 10**6 + 1, "1", 0.75, None, 41, "plus"),
        ("007", "v3", NEW_YEAR * 10**6, "0", 0.25, None, 42, "basic"),
        ("3", "v3", NEW_YEAR * 10**6, None, None, "KeyError", 41, "plus"),
    ]


VALUES = st.one_of(
    st.none(),
    st.floats(),
    st.integers(-(2**63), 2**64 - 1),
    st.booleans(),
    st.text(max_size=2),
    st.lists(st.floats(), max_size=2),
    st.dictionaries(st.sampled_from("ab"), st.floats()),
)


@pytest.mark.long
@settings(max_examples=60)
@given(data=st.data(), names=st.lists(st.text(max_size=3) | st.just("n" * 300), max_size=3, unique=True))
def test_records_with_the_same_inputs_are_read_as_any_others(data, names):
    features = st.fixed_dictionaries(dict.fromkeys(names, VALUES))
    optional = dict.fromkeys(("scores", "unit", "prediction"), VALUES.filter(lambda value: value is not None))
    record = st.fixed_dictionaries({"id": VALUES, "features": features}, optional=optional)
    records = data.draw(st.lists(record, min_size=1, max_size=4))
    collected, (frame, rejects) = decode_batch(body(records)), from_records(records)
    assert_frame_equal(collected.frame, frame, check_column_order=False, check_exact=True)
    assert collected.rejects == rejects


def test_a_record_of_another_shape_loses_nothing():
    collected = decode_batch(body([{"id": 1, "features": {"a": 1}}, {"id": 2, "features": {"b": 2}}, 3]))
    assert collected.frame.rows() == [(1, 1, None), (2, None, 2), (None, None, None)]
    assert [reject.row for reject in collected.rejects] == [2]


def test_empty_scores_leave_the_ids_alone():
    assert decode_batch(body([{"id": 1, "features": {"a": 2}, "scores": {}}])).frame.rows() == [(1, 2)]


def test_a_batch_of_drops_alone():
    collected = decode_batch(body(dropped={"queue_full": 3}))
    assert (collected.frame.height, collected.collector, collected.dropped) == (0, "c", {"queue_full": 3})


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'{"records": []}',
        body([{"id": 1}])[:-1],
        body(dropped={"queue_full": -1}),
        body(dropped={'a"}\n': 1}),
        body(collector="c" * 100),
        body([msgspec.Raw(b"\x91" * 100_000 + b"\x00")]),
        body([msgspec.Raw(b"\x81\x80\x00")]),
        body([msgspec.Raw(b"\xa1\xff")]),
        body([0] * 1_000_001),
    ],
    ids=range(10),
)
def test_a_malformed_body_is_the_senders_fault(data):
    with pytest.raises(UserError, match="not a collector's batch"):
        decode_batch(data)
