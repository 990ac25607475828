"""`sample_weight`, by each route that a record takes."""

import json
from math import inf, nan

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import mean_absolute_error

from robust_agent import Agent
from robust_agent.config.schema import Features
from robust_agent.pipeline.intake import bodies
from robust_agent.readers.serving.calls import call_records
from robust_agent.readers.serving.payloads import read_request, read_response
from robust_agent.records.guessing.guess import guess_model
from robust_agent.records.observe import to_rows
from robust_collectors.testing import Capture
from tests.readers.serving.models import price
from tests.records.helpers import REGRESSION, clean, column, inputs
from tests.support.models import open_agent

ROWS = [
    {"id": f"r{row}", "timestamp": "2026-03-01T10:00:00Z", "prediction": 1.5, "sample_weight": weight}
    for row, weight in enumerate([50, None, 0, 0.5, nan, -1, inf])
]
KEPT = {"r0": 50, "r1": None, "r2": 0, "r3": 0.5}


@pytest.mark.parametrize("bad", [-1, nan, inf, "NaN", "-inf", "heavy", "n/a", True, "5s", [1, 2]])
def test_what_is_no_weight_sets_its_record_aside(bad):
    cleaned = clean([{"prediction": 1, "sample_weight": weight} for weight in (2, bad)])
    assert cleaned.rows["sample_weight"].to_list() == [2]
    assert [(it.row, "is not a weight" in it.reason) for it in cleaned.rejects] == [(1, True)]


def test_an_empty_weight_is_one():
    cells = ["2.5", "", " ", None, "null", "0", "1e2"]
    assert column("sample_weight", cells) == [2.5, None, None, None, None, 0, 100]
    rows = clean({"prediction": [1] * 7, "sample_weight": cells}).rows
    assert to_rows(rows, REGRESSION).weight.tolist() == [2.5, 1, 1, 1, 1, 0, 100]


def test_unweighted_rows_store_none_and_weight_is_an_input():
    rows = clean({"prediction": [1, 2], "sample_weight": ["", None], "weight": [70, 80]}).rows
    assert "sample_weight" not in rows.columns and "in:weight" in rows.columns
    assert to_rows(rows, REGRESSION).weight is None
    named = clean({"prediction": [1, 2], "weight": [70, 80]}, columns={"sample_weight": "weight"}).rows
    assert to_rows(named, REGRESSION).weight.tolist() == [70, 80]


def test_a_weight_that_was_watched_as_an_input_does_not_go_missing():
    rows = clean({"prediction": [1, 2], "sample_weight": [1, 50]}).rows
    assert inputs(rows, Features(numeric=("sample_weight",))).numeric["sample_weight"].tolist() == [1, 50]


def test_init_takes_the_field_by_its_own_name_only():
    values = np.random.default_rng(0).random((3, 100))
    frame = pl.DataFrame(values, ["prediction", "weight", "sample_weight"], orient="col")
    for sample in (frame, frame.drop("sample_weight")):
        model = guess_model(sample).model
        assert (model.features.names, model.columns) == (("weight",), {})


def test_a_request_to_a_server_may_carry_it():
    request = read_request({"instances": [{"age": 34, "sample_weight": 50}, {"age": 35, "sample_weight": 1}]})
    records = call_records(request, read_response({"predictions": [7.5, 8.5]}), price(), "c", {})
    assert [(it["sample_weight"], it["features"]) for it in records] == [(50, {"age": 34}), (1, {"age": 35})]


def test_the_collector_sends_nan_as_nan():
    with Capture() as log:
        log.prediction({}, 1, sample_weight=np.float32("nan"))
        log.predictions(prediction=[1, 2], sample_weight=pd.Series([nan, 3]))
        log.predictions(prediction=[1], sample_weight=4)
        np.testing.assert_equal([it["sample_weight"] for it in log.records()], [nan, nan, 3, 4])


def _file(name, write):
    def send(agent, folder):
        write(folder / name)
        agent.ingest("m", folder / name)

    return send


def _collect(agent, _):
    with agent.collector("m") as log:
        for row in ROWS:
            log.prediction({}, **row)


def _post(agent, _):
    model = agent.config.model("m")
    body = bodies.decode("predictions", json.dumps(ROWS).encode(), "application/json", model)
    with agent.database.session() as session:
        bodies.store("predictions", session, "m", model, [body])


FRAME = pl.DataFrame(ROWS, schema_overrides={"sample_weight": pl.Float64})
ROUTES = {
    "csv": _file("log.csv", FRAME.write_csv),
    "parquet": _file("log.parquet", FRAME.write_parquet),
    "json": _file("log.jsonl", lambda path: path.write_text("\n".join(map(json.dumps, ROWS)))),
    "frame": lambda agent, _: agent.ingest("m", FRAME),
    "http body": _post,
    "collector": _collect,
}


@pytest.mark.parametrize("route", ROUTES)
def test_weights_survive_storage_beside_unweighted_rows_and_an_export(route, tmp_path, command):
    (tmp_path / "robust-agent.yaml").write_text("models: {m: {task: regression}}")
    with Agent.open() as agent:
        agent.ingest("m", pl.DataFrame([{"id": "old", "timestamp": "2026-03-01T09:00:00Z", "prediction": 1}]))
        ROUTES[route](agent, tmp_path)
    command("rejects", "--retry")
    assert command("rejects").out.count("is not a weight") == 3
    command("export", "--since", "2026-03-01", "--output", "out.csv")
    rows = clean(pl.read_csv("out.csv", infer_schema=False).to_dict()).rows
    assert dict(rows.select("id", "sample_weight").rows()) == KEPT | {"old": None}


def test_compare_weighs_the_reference_and_the_current_rows(command):
    expected = []
    for seed in (0, 1):
        said, truth, weight = np.random.default_rng(seed).random((3, 100))
        pl.DataFrame({"prediction": said, "outcome": truth, "sample_weight": weight}).write_csv(f"{seed}.csv")
        expected.append(mean_absolute_error(truth, said, sample_weight=weight))
    report = command("compare", "0.csv", "1.csv", "--format", "json").model()
    assert [report[side]["mae"]["value"] for side in ("reference", "metrics")] == pytest.approx(expected)


@pytest.mark.parametrize("scores", [{}, {"score_a": 0.7, "score_b": 0.3}])
def test_a_resend_with_another_weight_is_a_conflict(scores, tmp_path, database):
    def rows(*weights):
        return pl.DataFrame({"id": list("wxyz"), "prediction": "a", "sample_weight": weights} | scores)

    with open_agent(tmp_path, database, {"task": "multiclass", "classes": ["a", "b"]}) as agent:
        agent.ingest("churn", rows(50, None, 50, None))
        again = agent.ingest("churn", rows(50, 1, 49, 0))
    assert (again.accepted, again.duplicates, again.rejected) == (0, 2, 2)
    assert all("another score or weight" in problem for problem in again.problems)
