import base64
import gzip
import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robust_agent.core import packing
from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.serving.kserve import Half, read_event, to_records
from tests.readers.serving.models import churn, colours, price

CALLS = {
    name: call
    for file in (Path(__file__).parent / "payloads").glob("*.json")
    for name, call in json.loads(file.read_text())["calls"].items()
}
TABLE = [
    {"age": 34, "spend": 12.5, "plan": "basic"},
    {"age": 51, "plan": "plüs"},
    {"age": 29, "spend": 80.25, "plan": "basic"},
]
MATRIX = [
    {"age": 34, "spend": 12.5, "plan": 0},
    {"age": 51, "spend": 7.75, "plan": 1},
    {"age": 29, "spend": 80.25, "plan": 0},
]
LABELS, SCORES, NONE = ["stay", "leave", "leave"], [0.25, 0.875, 1.0], [None] * 3
ONE_ROW = {"instances": [[34, 12.5, "basic"]]}
UUID = "0b0e9d5c-3f6a-4c53-9d57-1f0f6f1d2a77"


def half(side, body, **attributes):
    attributes = {
        "id": "e1",
        "source": "pod-0",
        "type": f"org.kubeflow.serving.inference.{side}",
    } | attributes
    headers = {f"Ce-{name.title()}": value for name, value in attributes.items()}
    return read_event(headers, body if isinstance(body, bytes) else json.dumps(body).encode())


def tensor(name, shape, data, datatype="FP32"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def present(features):
    return {
        name: value
        for name, value in features.items()
        if not (isinstance(value, float) and math.isnan(value))
    }


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("name", "call_id", "version", "features", "predictions", "scores"),
    [
        ("v1 matrix indices", "event-1", None, MATRIX, LABELS, NONE),
        ("v1 table frame", "event-1", None, TABLE, LABELS, SCORES),
        ("structured v1 table frame", "event-1", None, TABLE, LABELS, SCORES),
        ("v2 matrix probabilities", "call-1", None, MATRIX, NONE, SCORES),
        ("v2 binary", "call-1", "v3", TABLE, NONE, SCORES),
        ("structured v2 binary", "call-1", "v3", TABLE, NONE, SCORES),
        ("mlserver pd", "call-1", "v3", TABLE, LABELS, SCORES),
        ("mlserver np", "call-1", "v3", MATRIX, LABELS, NONE),
    ],
)
def test_payloads_of_the_real_packages(name, call_id, version, features, predictions, scores, compress):
    events = CALLS[name]["request"], CALLS[name]["response"]
    halves = [read_event(event["headers"], compress(base64.b64decode(event["body"]))) for event in events]
    request, response = (packing.unpack(packing.pack(half), Half) for half in halves)
    assert (request.side, response.side, request.key) == ("request", "response", response.key)

    records = to_records(request, response, churn())

    assert [record["id"] for record in records] == [f"{call_id}:{row}" for row in range(3)]
    assert [present(record["features"]) for record in records] == features
    assert [record.get("prediction") for record in records] == predictions
    assert [record.get("score") for record in records] == scores
    shared = {(record["timestamp"], record["latency"], record.get("version")) for record in records}
    assert shared == {("2026-03-01T10:00:00+00:00", 0.025, version)}


def test_a_request_without_a_response_is_a_failed_call():
    assert to_records(half("request", ONE_ROW), None, churn()) == [
        {"id": "e1", "error": "no response was logged", "features": TABLE[0]}
    ]


def test_a_lone_response_gives_its_predictions():
    records = to_records(None, half("response", {"predictions": [1, 0]}), churn())
    assert [(record["id"], record["prediction"]) for record in records] == [
        ("e1:0", "leave"),
        ("e1:1", "stay"),
    ]


def test_a_lone_flat_response_of_class_scores_is_one_row():
    (record,) = to_records(
        None, half("response", {"outputs": [tensor("p", [3], [0.5, 0.2, 0.3])]}), colours()
    )
    assert record["scores"] == {"red": 0.5, "green": 0.2, "blue": 0.3}


def test_an_error_body_is_a_failed_call():
    (record,) = to_records(half("request", ONE_ROW), half("response", {"error": "out of memory"}), churn())
    assert record["error"] == "out of memory"


def test_one_callers_id_on_two_pods_is_two_calls():
    assert half("request", ONE_ROW).key != half("request", ONE_ROW, source="pod-1").key


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"# HELP up\nup 1\n",
        {"name": "churn", "ready": True},
        {"live": True},
        {"models": ["churn"]},
        {"name": "kserve", "version": "0.21", "extensions": []},
        {"name": "churn", "platform": "", "inputs": [], "outputs": [tensor("p", [-1], None)]},
        [{"name": "churn", "state": "READY"}],
    ],
)
def test_other_traffic_is_no_inference(body):
    assert half("response", body) is None


@pytest.mark.parametrize("component", ["transformer", "explainer"])
def test_other_components_do_not_count_a_call_twice(component):
    assert half("request", ONE_ROW, component=component) is None


def test_the_transformer_can_be_chosen_instead():
    event = CALLS["v1 matrix indices"]["request"]
    body = base64.b64decode(event["body"])
    assert read_event(event["headers"], body, "transformer") is None
    assert (
        read_event(event["headers"] | {"ce-component": "transformer"}, body, "transformer").side == "request"
    )


def test_an_explanation_cancels_its_request_rather_than_failing_it():
    assert to_records(half("request", ONE_ROW), half("response", {"explanations": [[0.1]]}), churn()) == []


@pytest.mark.parametrize(
    ("request_body", "attributes", "columns", "expected"),
    [
        (ONE_ROW, {"id": "order%2017"}, {}, "order 17"),
        (ONE_ROW, {"id": '"a \\"b\\""'}, {}, 'a "b"'),
        (ONE_ROW, {"metadata": '{"X-Request-Id":["r%22"]}'}, {}, "r%22"),
        (ONE_ROW, {"metadata": '{"X-Request-Id":["r"],"X-Prediction-Id":["p"]}'}, {}, "p"),
        (ONE_ROW, {"metadata": '{"X-Order":["o1"],"X-Request-Id":["r"]}'}, {"id": "x-order"}, "o1"),
        (
            {"id": "v2", "inputs": [tensor("x", [1, 3], [1, 2, 3])]},
            {"metadata": '{"X-Request-Id":["r"]}'},
            {},
            "v2",
        ),
        ({"inputs": [tensor("x", [1, 3], [1, 2, 3])]}, {}, {}, "e1"),
        ({"instances": [{"order": 9007199254740993123, "age": 3}]}, {}, {"id": "order"}, 9007199254740993123),
        ({"instances": [{"id": "007", "age": 3}]}, {}, {}, "007"),
    ],
)
def test_the_id_is_one_that_the_caller_knows(request_body, attributes, columns, expected):
    response = half("response", {"id": UUID, "predictions": [1]}, **attributes)
    (record,) = to_records(half("request", request_body, **attributes), response, churn(columns=columns))
    assert record["id"] == expected
    assert not {"id", "order"} & record["features"].keys()


def test_a_lone_response_prefers_the_callers_id_to_a_made_up_one():
    ids = [
        to_records(None, half("response", {"id": inner, "predictions": [1]}, id=outer), churn())[0]["id"]
        for inner, outer in [(UUID, "order-1"), ("order-1", UUID)]
    ]
    assert ids == ["order-1", "order-1"]
    named = half("response", {"id": UUID, "predictions": [1]}, id=UUID, metadata='{"X-Prediction-Id":["p"]}')
    assert to_records(None, named, churn())[0]["id"] == "p"


def test_a_response_before_its_request_has_no_latency():
    request = half("request", ONE_ROW, time="2026-03-01T10:00:01Z")
    response = half("response", {"predictions": [1]}, time="2026-03-01T11:00:00+01:00")
    assert "latency" not in to_records(request, response, churn())[0]


@pytest.mark.parametrize(
    ("body", "attributes", "error", "message"),
    [
        (ONE_ROW, {"type": "com.example.other"}, UserError, "no KServe logger event"),
        (ONE_ROW, {"time": "yesterday"}, UserError, "ce-time"),
        (ONE_ROW, {"metadata": "{"}, UserError, "ce-metadata"),
        (b"\x00\x00\x00\x00\x05\n\x03abc", {}, UserError, "not JSON"),
        (gzip.compress(b"{}" * 99)[:-9], {}, UserError, "gzip"),
        ({"inputs": [tensor("x", [2, 2], [1, 2, 3])]}, {}, UserError, r"shape \[2, 2\] but 3 values"),
        ({"inputs": [tensor("x", [-1, 2], [1, 2])]}, {}, UserError, "malformed"),
        (
            {"inputs": [tensor("x", [1], None) | {"parameters": {"binary_data_size": 4}}]},
            {},
            UserError,
            "0 values",
        ),
        ({"inputs": [tensor("x", [10**12, 0], [])]}, {}, LimitError, "values"),
        ({"instances": [0] * 100_001}, {}, LimitError, "rows"),
        (b"[" * 100_000, {}, LimitError, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_event_is_refused_with_its_cause(body, attributes, error, message):
    with pytest.raises(error, match=message):
        half("request", body, **attributes)


PROTOCOL_KEYS = ["instances", "inputs", "outputs", "predictions", "dataframe_split", "columns", "data", "b64"]
OTHER_KEYS = ["age", "plan", "id", "label", "score", "scores", "classes", "stay", "leave", "red", "error"]
OTHER_KEYS += ["labels", "prob", "probabilities", "values", "keys", "shape", "ndarray", "LABEL_0", "[1,2]"]
KEYS = st.sampled_from(PROTOCOL_KEYS + OTHER_KEYS)
CELLS = st.none() | st.booleans() | st.integers(-1, 3) | st.just(10**400) | st.floats() | KEYS
TENSORS = st.builds(tensor, KEYS, st.lists(st.integers(0, 3), max_size=2), st.lists(CELLS, max_size=3))
DOCUMENTS = st.recursive(
    CELLS | TENSORS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
MODELS = [churn(), churn(scores="logits", features=None), colours(), colours("multilabel"), price()]


@given(st.none() | DOCUMENTS, DOCUMENTS, st.sampled_from(MODELS))
def test_any_json_gives_records_with_ids_or_a_clear_error(request_body, response_body, model):
    try:
        request = None if request_body is None else half("request", request_body)
        records = to_records(request, half("response", response_body), model)
    except UserError:
        return
    assert all("id" in record for record in records)
