import pytest

from robust_agent.config.schema import Features
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.calls import call_records
from robust_agent.readers.serving.payloads import read_request, read_response
from tests.readers.serving.models import FEATURES, churn, colours, price

ROW = {"age": 34, "spend": 12.5, "plan": 1}
RGB = {"red": 0.5, "green": 0.2, "blue": 0.3}
EMBEDDED = Features(numeric=("age",), vector=("embedding",))


def tensor(name, shape, data, datatype="FP32"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def records(request, response, model):
    return call_records(read_request(request), read_response(response), model, "c", {})


@pytest.mark.parametrize(
    "request_body",
    [
        {"instances": [[34, 12.5, 1]]},
        {"instances": [34, 12.5, 1]},
        {"instances": [ROW]},
        {"instances": [{"features": [34, 12.5, 1]}]},
        {"instances": [{"age": [34], "spend": [12.5], "plan": [1]}]},
        {"inputs": [[34, 12.5, 1]]},
        {"inputs": {"plan": [1], "age": [34], "spend": [12.5]}},
        {"examples": [ROW]},
        {"dataframe_records": [ROW]},
        {"dataframe_split": {"columns": ["plan", "age", "spend"], "data": [[1, 34, 12.5]]}},
        {"inputs": [tensor("x", [3], [34, 12.5, 1])]},
        {"inputs": [tensor("x", [1, 3], [[34, 12.5, 1]])], "outputs": [{"name": "predict"}]},
        {"inputs": [tensor("numbers", [1, 2], [34, 12.5]), tensor("input-1", [1, 1], [1], "INT64")]},
        {"inputs": [tensor("plan", [1], [1], "INT64"), tensor("numbers", [1, 2], [34, 12.5])]},
        ROW,
    ],
)
def test_every_layout_of_one_row(request_body):
    assert records(request_body, {"predictions": [7.5]}, price()) == [
        {"id": "c", "prediction": 7.5, "features": ROW}
    ]


@pytest.mark.parametrize(
    ("request_body", "features", "expected"),
    [
        ({"instances": [[34, 0.1, 0.2]]}, EMBEDDED, {"age": 34, "embedding": [0.1, 0.2]}),
        ({"instances": [{"embedding": [0.1, 0.2]}]}, EMBEDDED, {"embedding": [0.1, 0.2]}),
        ({"instances": [[1, 2]]}, None, {"x0": 1, "x1": 2}),
        ({"instances": [{"age": 3, "image": [0] * 5000, "note": "x"}]}, FEATURES, {"age": 3, "note": "x"}),
    ],
)
def test_vectors_and_undeclared_inputs(request_body, features, expected):
    assert records(request_body, {"predictions": [1]}, price(features=features))[0]["features"] == expected


def test_inputs_are_never_matched_by_place_when_widths_or_names_disagree():
    assert records({"instances": [[1, 2]]}, [1], price())[0]["features"] == {"input": [1, 2]}
    renamed = {"Plan": 1, "Age": 2, "Spend": 3}
    assert records({"instances": [renamed]}, [1], price())[0]["features"] == renamed


def test_one_id_for_a_whole_batch_is_numbered_by_row():
    request = {"inputs": [tensor("age", [2], [3, 4]), tensor("id", [1], ["order"], "BYTES")]}
    assert [record["id"] for record in records(request, [1, 2], price())] == ["order:0", "order:1"]


def test_a_setting_of_the_call_goes_on_every_row():
    request = {"inputs": [tensor("age", [2], [3, 4]), tensor("plan", [1], ["basic"], "BYTES")]}
    assert [record["features"]["plan"] for record in records(request, [1, 2], price())] == ["basic", "basic"]


@pytest.mark.parametrize(
    ("model", "response", "expected"),
    [
        (churn(), [1], {"prediction": "leave"}),
        (churn(), [1.0], {"prediction": "leave"}),
        (churn(), ["stay"], {"prediction": "stay"}),
        (churn(), [7], {"prediction": 7}),
        (churn(), [[0.8]], {"score": 0.8}),
        (churn(threshold=0.5), [1.0], {"score": 1.0}),
        (churn(threshold=0.5), {"outputs": [tensor("predict", [1], [1])]}, {"score": 1.0}),
        (churn(threshold=0.5), {"outputs": [tensor("predict", [1], [1], "INT64")]}, {"prediction": "leave"}),
        (churn(positive="stay"), [[0.25, 0.75]], {"score": 0.25}),
        (churn(), {"outputs": [tensor("p", [2], [0.25, 0.75])]}, {"score": 0.75}),
        (churn(scores="logits"), [[-1.5, 2.0]], {"score": 3.5}),
        (churn(), [{"score": 1.0, "predicted_label": 1}], {"prediction": "leave", "score": 1.0}),
        (churn(), [{"classes": ["leave", "stay"], "scores": [0.9, 0.1]}], {"score": 0.9}),
        (
            churn(),
            [{"output_label": 0, "output_probability": {"0": 0.6, "1": 0.4}}],
            {"prediction": "stay", "score": 0.4},
        ),
        (churn(columns={"score": "risk"}), [{"risk": 0.4, "spread": 0.1}], {"score": 0.4}),
        (churn(classes=("true", "false"), positive="true"), [1], {"prediction": True}),
        (colours(classes=("3", "2", "1")), [1], {"prediction": 1}),
        (colours(), [2], {"prediction": "blue"}),
        (colours(), [[0, 1, 0]], {"prediction": "green"}),
        (colours(), [[0.5, 0.2, 0.3]], {"scores": RGB}),
        (colours(), [{"blue": 0.3, "red": 0.5, "green": 0.2}], {"scores": RGB}),
        (colours(), [{"label": "red", "score": 0.5}], {"prediction": "red", "score": 0.5}),
        (colours(), {"outputs": {"a": [0], "b": [[0.5, 0.2, 0.3]]}}, {"prediction": "red", "scores": RGB}),
        (colours("multilabel"), [[1, 0, 1]], {"prediction": ["red", "blue"]}),
        (colours("multilabel"), [["blue"]], {"prediction": ["blue"]}),
        (colours("multilabel"), [[]], {"prediction": []}),
        (colours("multilabel"), [[0.5, 0.2, 0.3]], {"scores": RGB}),
        (price(), {"predictions": [{"score": 3.5}]}, {"prediction": 3.5}),
        (price(columns={"prediction": "mean"}), [{"mean": 3.5, "sd": 1.5}], {"prediction": 3.5}),
    ],
)
def test_outputs_as_predictions_and_scores(model, response, expected):
    assert records([ROW], response, model) == [{"id": "c", "features": ROW} | expected]


@pytest.mark.parametrize(
    ("model", "response", "message"),
    [
        (price(), [{"mean": 3.5, "sd": 1.5}], r"any of the outputs 'mean', 'sd'; say which in `columns"),
        (price(), [[1.5, 2.5]], "one number a row"),
        (price(), [1.5, 2.5], "request has 1 rows, but the response has 2"),
        (colours(), [[0.5, 0.5]], "scores for the 3 classes"),
        (churn(), {"predictions": []}, "no outputs"),
    ],
)
def test_outputs_that_do_not_fit_the_model_are_refused(model, response, message):
    with pytest.raises(UserError, match=message):
        records([ROW], response, model)


def test_quantiles_beside_a_forecast_are_kept():
    outputs = {"forecast": [7.5], "quantile_0.1": [6.0], "upper": [9.0]}
    model = price(quantiles=(0.1, 0.9), columns={"quantile_0.9": "upper"})
    assert records({"instances": [ROW]}, {"outputs": outputs}, model) == [
        {"id": "c", "prediction": 7.5, "quantile_0.1": 6.0, "quantile_0.9": 9.0, "features": ROW}
    ]
