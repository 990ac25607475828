import base64
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robust_agent.core.errors import UserError
from robust_agent.readers.files.reader import sources
from robust_agent.readers.serving.sagemaker import recognise
from robust_agent.readers.serving.sample import stand_in
from tests.readers.serving.models import churn, colours, price
from tests.readers.serving.test_kserve import DOCUMENTS, MODELS

PATH = Path("capture/churn-endpoint/v3/2026/03/01/10/00-01.jsonl")
ROW = {"age": "34", "spend": "12.5", "plan": "007"}


def side(data, encoding="CSV", content_type="text/csv"):
    data = base64.b64encode(data.encode()).decode() if encoding == "BASE64" else data
    return {"observedContentType": content_type, "mode": "INPUT", "data": data, "encoding": encoding}


def capture(request, response, **metadata):
    sides = {"endpointInput": request, "endpointOutput": response}
    return {
        "captureData": {name: value for name, value in sides.items() if value},
        "eventMetadata": {"eventId": "e1", "inferenceTime": "2026-03-01T10:00:01Z"} | metadata,
        "eventVersion": "0",
    }


def truth(data):
    return {"groundTruthData": {"data": data, "encoding": "CSV"}, "eventMetadata": {"eventId": "order-17"}}


def translate(line, model, path=PATH):
    return recognise(line, path, model).translate(line)


@pytest.mark.parametrize(
    "request_side",
    [
        side("34,12.5,007\n"),
        side("34,12.5,007", "BASE64"),
        side("plan,age,spend\r\n007,34,12.5\r\n"),
        side(json.dumps({"instances": [ROW]}), "JSON", "application/json"),
        side(json.dumps([list(ROW.values())]), "BASE64", "text/html; charset=utf-8"),
    ],
)
def test_a_captured_call(request_side):
    assert translate(capture(request_side, side("0.83\n"), inferenceId="order-17"), churn()) == [
        {
            "id": "order-17",
            "timestamp": "2026-03-01T10:00:01Z",
            "version": "v3",
            "score": 0.83,
            "features": ROW,
        }
    ]


@pytest.mark.parametrize(
    ("model", "response", "field", "expected"),
    [
        (churn(), "0.25\n0.75\n", "score", [0.25, 0.75]),
        (churn(), "0.25,0.75", "score", [0.25, 0.75]),
        (churn(), "0.9,0.1\n0.2,0.8", "score", [0.1, 0.8]),
        (churn(), "0,0.25\n1,0.75", "score", [0.25, 0.75]),
        (churn(), "stay,0.25\nleave,0.75", "prediction", ["stay", "leave"]),
        (churn(), '{"score": 0.25}\n{"score": 0.75}', "score", [0.25, 0.75]),
        (colours(), "2.0\n0.0", "prediction", ["blue", "red"]),
        (price(), "3,4.5", "prediction", [3, 4.5]),
        (price(), "3.5\n-1e-3", "prediction", [3.5, -0.001]),
    ],
)
def test_a_batch(model, response, field, expected):
    records = translate(capture(side("1,2,a\n3,4,b"), side(response)), model)
    assert [(record["id"], record[field]) for record in records] == list(
        zip(["e1:0", "e1:1"], expected, strict=True)
    )


@pytest.mark.parametrize("request_side", [None, side("\x00\x01", "BASE64", "application/x-image")])
def test_outputs_count_without_readable_inputs(request_side):
    (record,) = translate(capture(request_side, side("1")), churn(), Path("moved.jsonl"))
    assert (record["prediction"], record["features"], record.get("version")) == ("leave", {}, None)


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        (churn(), "1", ["leave"]),
        (churn(), "stay", ["stay"]),
        (churn(), "", [None]),
        (churn(), "0\n1\n", ["stay", "leave"]),
        (colours(classes=("1.1", "1.10")), "1.10", ["1.10"]),
        (colours("multilabel"), "red,blue", [["red", "blue"]]),
        (price(), "2.5", [2.5]),
    ],
)
def test_ground_truth(model, data, expected):
    assert recognise(truth(data), PATH, model).outcomes
    records = translate(truth(data), model)
    assert [record["outcome"] for record in records] == expected
    assert records[0]["id"] == ("order-17" if len(expected) == 1 else "order-17:0")
    assert records[0]["timestamp"] == "2026-03-01T10:00:00Z"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (capture(side("1,2,3"), None), "no endpointOutput"),
        (capture(side("1,2,3"), side("x") | {"encoding": "BASE64"}), "not base64"),
        ({"captureData": {}}, "eventMetadata"),
    ],
)
def test_an_unreadable_line_says_why(line, message):
    with pytest.raises(UserError, match=message):
        translate(line, churn())


@pytest.mark.parametrize("value", [None, [1], {"id": 1, "prediction": "stay"}])
def test_other_files_are_left_alone(value):
    assert recognise(value, PATH, churn()) is None


def test_a_capture_file_through_the_reader(tmp_path):
    path = tmp_path / PATH
    path.parent.mkdir(parents=True)
    lines = [
        capture(side("1,2,a\n3,4,b"), side("0\n1")),
        capture(side("1,2,a"), None),
        capture(None, side("1")),
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (source,) = sources([tmp_path])

    translation = recognise(source.first_json_value(), path, churn())
    (chunk,) = source.chunks(translate=translation.translate)

    assert not translation.outcomes
    assert chunk.frame["prediction"].to_list() == ["stay", "leave", "leave"]
    assert chunk.lines.to_list() == [1, 1, 3]
    assert [broken.line for broken in chunk.broken] == [2]


LISTS = [
    "[",
    "]",
    "[]",
    "[0.5",
    "0.5]",
    '"[0.2, 0.8]"',
    "[[1]]",
    "\"['stay', 'leave']\"",
    '"[0, 1]"',
    "[NaN]",
]
CELLS = st.sampled_from(["0", "1", "1.0", "0.25", "1e999", "stay", "red", "", "{}", "'", *LISTS])
LINES = st.lists(st.lists(CELLS, min_size=1, max_size=4).map(",".join), max_size=3).map("\n".join)


@given(st.none() | LINES, LINES | DOCUMENTS.map(json.dumps), st.sampled_from(MODELS))
def test_any_response_gives_records_or_a_clear_error(request_text, response, model):
    line = capture(request_text and side(request_text), side(response))
    with suppress(UserError):
        assert all("id" in record for record in translate(line, model))
    assert stand_in([line]).task in ("regression", "multiclass")
