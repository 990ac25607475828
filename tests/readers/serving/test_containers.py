"""What real containers answer. Each format is written from known probabilities, which must come back."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.readers.files.reader import sources
from robust_agent.readers.files.translated import captured_rows, chunks_of
from robust_agent.readers.serving.kserve import to_records
from robust_agent.records.clean import clean_predictions
from robust_agent.records.guessing.guess import guess_model
from robust_agent.records.meanings import as_told
from robust_agent.records.observe import to_rows
from tests.readers.serving.models import churn, price
from tests.readers.serving.test_kserve import half, tensor
from tests.readers.serving.test_sagemaker import capture, side, translate
from tests.records.helpers import clean

YES_NO, ABC = ["no", "yes"], ["a", "b", "c"]


def top(p):
    return int(np.argmax(p))


def ranked(p, names):
    return [{"label": names[place], "score": p[place]} for place in np.argsort(p)[::-1]]


def lines(row):
    return lambda rows, names: "\n".join(row(p, names) for p in rows)


def one_line(row):
    return lambda rows, names: ",".join(row(p, names) for p in rows)


def json_lines(row):
    return lines(lambda p, names: json.dumps(row(p, names)))


def listed(row, key=None):
    def write(rows, names):
        answers = [row(p, names) for p in rows]
        return json.dumps({key: answers} if key else answers)

    return write


def blazing_text(p, names, k):
    best = ranked(p, names)[:k]
    return {"label": [f"__label__{it['label']}" for it in best], "prob": [it["score"] for it in best]}


def autopilot(p, n):
    return {"predicted_label": n[top(p)], "probability": max(p), "labels": str(n), "probabilities": str(p)}


EVERY_SCORE = {
    "autopilot": lines(lambda p, n: f'{n[top(p)]},{max(p)},"{n}","{p}"'),
    "autopilot, other order": lines(lambda p, n: f'"{p}",{p[-1]},"{n}",{n[top(p)]}'),
    "autopilot, no decision": lines(lambda p, n: f'"{n}","{p}"'),
    "autopilot, no labels": lines(lambda p, n: f'{n[top(p)]},"{p}"'),
    "autopilot, json lines": json_lines(autopilot),
    "unquoted": lines(lambda p, n: f"{n[top(p)]},{p}"),
    "spread": lines(lambda p, n: ",".join(map(str, [n[top(p)], *p]))),
    "jumpstart": lambda rows, n: json.dumps(
        {"probabilities": rows, "labels": n, "predicted_label": [n[top(p)] for p in rows]}
    ),
    "blazingtext, all": listed(lambda p, n: blazing_text(p, n, 9)),
    "hugging face, all": listed(ranked),
    "hugging face, one input": lambda rows, n: json.dumps(
        [ranked(p, n) for p in rows] if len(rows) > 1 else ranked(rows[0], n)
    ),
    "hugging face, encoded twice": lambda rows, n: json.dumps([listed(ranked)(rows, n), "application/json"]),
    "zero-shot": listed(lambda p, n: {"sequence": "text", "labels": n[::-1], "scores": p[::-1]}),
    "torchserve": listed(lambda p, n: {it["label"]: it["score"] for it in ranked(p, n)}),
}
NAMELESS = ("autopilot, no labels", "unquoted", "spread")
BY_PLACE = {
    "xgboost": one_line(lambda p, _: str(p)),
    "xgboost, quoted": one_line(lambda p, _: f'"{p}"'),
    "xgboost, lines": lines(lambda p, _: str(p)),
    "xgboost, selected": lines(lambda p, _: f'{top(p)},{max(p)},"{list(range(len(p)))}","{p}"'),
    "xgboost, json": listed(lambda p, _: {"score": p}, "predictions"),
    "linear learner": json_lines(lambda p, _: {"score": p, "predicted_label": float(top(p))}),
    "scikit-learn": listed(lambda p, _: p),
    "numpy": lines(lambda p, _: str(np.array(p))),
    "lightgbm": lambda rows, _: json.dumps({"probabilities": rows}),
    "under data": listed(lambda p, _: p, "data"),
    "hugging face, unnamed": listed(lambda p, _: ranked(p, ["LABEL_0", "LABEL_1", "LABEL_2"])),
    "kserve's hugging face": listed(lambda p, _: dict(enumerate(p)), "predictions"),
}
WINNER = {
    "csv": lines(lambda p, n: f"{n[top(p)]},{max(p)}"),
    "csv, number first": lines(lambda p, n: f"{max(p)},{n[top(p)]}"),
    "csv, one line": one_line(lambda p, n: f"{n[top(p)]},{max(p)}"),
    "csv, header": lambda rows, n: "label,prob\n" + WINNER["csv"](rows, n),
    "hugging face": listed(lambda p, n: ranked(p, n)[0]),
    "hugging face, top 1": listed(lambda p, n: ranked(p, [name.upper() for name in n])[:1]),
    "blazingtext": json_lines(lambda p, n: blazing_text(p, n, 1)),
}
ONE_CLASS = {
    "index": lines(lambda p, _: f"{top(p)},{p[1]}"),
    "float index": lines(lambda p, _: f"{top(p)}.0,{p[1]}"),
    "the other class's": lines(lambda p, n: f"{n[top(p)]},{p[0]}"),
    "high threshold": lines(lambda p, n: f"{n[p[1] > 0.8]},{p[1]}"),
    "list, low threshold": lines(lambda p, n: f'{n[p[1] > 0.2]},"{p[::-1]}"'),
    "linear learner": listed(lambda p, _: {"score": p[1], "predicted_label": int(p[1] > 0.7)}, "predictions"),
}


def model_of(names, **changes):
    binary = {"task": "binary", "positive": "yes"} if len(names) == 2 else {"task": "multiclass"}
    return Model(classes=tuple(names), features=Features(numeric=("age", "spend")), **binary | changes)


def loaded(tmp_path, calls, model):
    """Each call is its number of rows, and the response."""
    path = tmp_path / "capture.jsonl"
    path.write_text("\n".join(json.dumps(capture(side("1,2\n" * n), side(text))) for n, text in calls))
    (chunk,) = chunks_of(sources([path])[0], model)
    cleaned = clean_predictions(chunk.frame, model, now=0)
    assert (chunk.broken, cleaned.rejects) == ([], [])
    return cleaned.rows


def written(write, names):
    random = np.random.default_rng(0)
    batches = [random.dirichlet([1] * len(names), size).round(6) for size in [1, 2, 3] * 8]
    return np.concatenate(batches), [(len(rows), write(rows.tolist(), names)) for rows in batches]


def scores_of(rows, names):
    return np.array([rows["score" if names == ["yes"] else f"score:{name}"].to_numpy() for name in names]).T


@pytest.mark.parametrize("names", [YES_NO, ABC])
@pytest.mark.parametrize(
    ("write", "step"),
    [pytest.param(write, 1, id=name) for name, write in (EVERY_SCORE | BY_PLACE).items()]
    + [
        pytest.param(write, -1, id=f"{name}, reordered")
        for name, write in EVERY_SCORE.items()
        if name not in NAMELESS
    ],
)
def test_every_classes_score(tmp_path, names, write, step):
    truth, calls = written(write, names)
    rows = loaded(tmp_path, calls, model_of(names[::step], threshold=0.5 if names == YES_NO else None))
    assert rows["prediction"].to_list() == [names[top(p)] for p in truth]
    scored = slice(names == YES_NO, None)
    np.testing.assert_allclose(scores_of(rows, names[scored]), truth[:, scored], atol=2e-6)


def as_read(rows, model):
    return to_rows(rows, as_told(model, [rows])).scores


@pytest.mark.parametrize("write", (WINNER | ONE_CLASS).values(), ids=WINNER | ONE_CLASS)
def test_a_lone_number_is_read_as_the_positive_classes_score(tmp_path, write):
    truth, calls = written(write, YES_NO)
    model = model_of(YES_NO)
    np.testing.assert_allclose(as_read(loaded(tmp_path, calls, model), model), truth[:, 1], atol=2e-6)


def test_a_winners_score_at_a_tuned_threshold(tmp_path):
    truth, calls = written(lines(lambda p, n: f"{n[p[1] > 0.7]},{p[p[1] > 0.7]}"), YES_NO)
    model = model_of(YES_NO, threshold=0.7)
    rows = loaded(tmp_path, calls * 10, model)
    np.testing.assert_allclose(as_read(rows, model)[: len(truth)], truth[:, 1], atol=2e-6)
    labelled = rows.with_columns(outcome=np.array(YES_NO)[np.tile(truth[:, 1] > 0.3, 10) * 1])
    assert as_read(labelled, model_of(YES_NO)) is None


@pytest.mark.parametrize("names", [YES_NO, ABC])
@pytest.mark.parametrize("form", NAMELESS)
def test_a_list_in_another_order_is_read_as_the_outcomes_confirm(tmp_path, names, form):
    truth, calls = written(EVERY_SCORE[form], names)
    model = model_of(names[::-1])
    rows = loaded(tmp_path, calls, model).with_columns(outcome="prediction")
    np.testing.assert_allclose(
        as_read(rows, model), truth[:, 1] if names == YES_NO else truth[:, ::-1], atol=2e-6
    )


@pytest.mark.parametrize("write", WINNER.values(), ids=WINNER)
def test_of_several_classes_the_winners_score_is_kept(write):
    truth, calls = written(write, ABC)
    records = [
        it for n, text in calls for it in translate(capture(side("1,2\n" * n), side(text)), model_of(ABC))
    ]
    rows = {name: [record[name] for record in records] for name in ("prediction", "score")}
    assert [name.lower() for name in rows["prediction"]] == [ABC[top(p)] for p in truth]
    np.testing.assert_allclose(rows["score"], truth.max(axis=1))


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["no,0.83"], [0.83]),
        (["no,1"], [1]),
        (["0,0.17"], [0.17]),
        (["yes,0.83"], [0.83]),
        (['no,"[0.83, 0.17]"'], [0.17]),
        (['no,"[0.38, 0.62]"'], [0.62]),
        (["\"['yes', 'no']\",\"[0.17, 0.83]\""], [0.17]),
        (['{"predictions": [{"score": 0.6, "predicted_label": 0}]}'], [0.6]),
        (["no,0.1", "no,0.2", "yes,0.9", "yes,0.15", "no,0.3"], [0.1, 0.2, 0.9, 0.15, 0.3]),
    ],
)
def test_a_small_file_is_stored_as_it_was_logged(tmp_path, answers, expected):
    assert (
        loaded(tmp_path, [(1, answer) for answer in answers], model_of(YES_NO))["score"].to_list() == expected
    )


def test_a_scored_label_outside_the_classes_is_not_read_by_place():
    with pytest.raises(UserError, match="'cat', which is not one of the model's `classes`"):
        translate(capture(None, side("\"['cat', 'dog']\",\"[0.2, 0.8]\"")), churn())


def test_a_picture_is_one_row():
    line = capture(side("\x00", "BASE64", "image/png"), side("[0.25, 0.75]", "JSON"))
    assert [(it["score"], it["features"]) for it in translate(line, churn())] == [(0.75, {})]


BEST = [{"label": "NEGATIVE", "score": 0.98}, {"label": "POSITIVE", "score": 0.02}]


@pytest.mark.parametrize("request_body", [{"instances": ["dull"]}, {"inputs": "dull"}, None])
@pytest.mark.parametrize(
    "response",
    [
        BEST[:1],
        BEST,
        {"predictions": [BEST]},
        {"predictions": [BEST[:1]]},
        {"outputs": [tensor("output", [1, 1], [json.dumps(BEST[0])], "BYTES")]},
        {"outputs": [tensor("label", [1], ["NEGATIVE"], "BYTES"), tensor("score", [1], [0.98])]},
    ],
)
def test_hugging_face_through_kserve(request_body, response):
    model = Model(task="binary", classes=("POSITIVE", "NEGATIVE"), positive="POSITIVE")
    (record,) = to_records(request_body and half("request", request_body), half("response", response), model)
    rows = clean({name: [record[name]] for name in ("prediction", "score")}, model).rows
    assert record["prediction"] == "NEGATIVE"
    assert to_rows(rows, replace(model, scores="confidence")).scores == pytest.approx([0.02])


ROWS = [[34, 12.5, 1], [51, 0, 2]]
NAMED = [dict(zip(("age", "spend", "plan"), row, strict=True)) for row in ROWS]
SPARSE = {"keys": [0, 2], "shape": [3], "values": [51, 2]}


@pytest.mark.parametrize(
    "body",
    [
        {"data": ROWS},
        {"data": ROWS, "parameters": {"top_k": 2}},
        {"data": NAMED},
        {"features": ROWS},
        {"columns": ["plan", "spend", "age"], "index": [0, 1], "data": [row[::-1] for row in ROWS]},
        {"data": {"names": ["plan", "spend", "age"], "ndarray": [row[::-1] for row in ROWS]}},
        {"inputs": {"data": {"plan": [1, 2], "age": [34, 51], "spend": [12.5, 0]}}},
        {"data": [{"features": {"values": row}} for row in ROWS]},
        {"instances": [{"configuration": {}, "data": {"features": {"values": row}}} for row in ROWS]},
        ({"data": {"features": {"values": ROWS[0]}}}, {"data": {"features": SPARSE}}),
        tuple({"data": row} for row in NAMED),
        tuple({"data": row} for row in ROWS),
    ],
)
def test_inputs_under_data(body):
    text = "\n".join(map(json.dumps, body)) if isinstance(body, tuple) else json.dumps(body)
    records = translate(capture(side(text, "JSON"), side("1.5,2.5")), price())
    assert [record["features"] for record in records] == NAMED


@pytest.mark.parametrize(
    "data", [NAMED[0], ROWS[0], [ROWS[0]], {"features": ROWS[0]}, {"features": {"values": ROWS[0]}}]
)
def test_one_row_under_data(data):
    (record,) = translate(capture(side(json.dumps({"data": data}), "JSON"), side("1.5")), price())
    assert record["features"] == NAMED[0]


def test_an_id_under_data_does_not_displace_the_one_that_ground_truth_gives():
    line = capture(side(json.dumps({"data": {"id": "c7", "age": 3}}), "JSON"), side("1.5"))
    models = price(), price(columns={"id": "data.id"})
    assert [translate(line, model)[0]["id"] for model in models] == ["e1", "c7"]


def test_numbered_inputs_keep_their_places_whatever_their_kinds():
    model = price(features=Features(numeric=("x1", "x3"), categorical=("x2",)))
    (record,) = translate(capture(side("c7,34,plus,12.5"), side("1.5")), model)
    assert [record["features"][name] for name in ("x1", "x2", "x3")] == ["34", "plus", "12.5"]


@pytest.mark.parametrize(("datatype", "kind"), [("FP32", "<f4"), ("FP16", "<f2")])
def test_narrow_floats_are_the_decimals_that_were_meant(datatype, kind):
    meant = [0.1, -4.99, 0.7]
    values = np.array(meant, kind)
    sized = tensor("x", [1, 3], None, datatype) | {"parameters": {"binary_data_size": values.nbytes}}
    bodies = [{"inputs": [tensor("x", [1, 3], data, datatype)]} for data in (meant, values.tolist())]
    for body in [*bodies, json.dumps({"inputs": [sized]}).encode() + values.tobytes()]:
        (record,) = to_records(half("request", body), half("response", [1.5]), price())
        assert list(record["features"].values()) == meant


@pytest.mark.parametrize("write", (EVERY_SCORE | WINNER).values(), ids=EVERY_SCORE | WINNER)
def test_a_sample_for_init_shows_the_task_and_the_classes(tmp_path, write):
    _, calls = written(write, ABC)
    path = tmp_path / "capture.jsonl"
    path.write_text("\n".join(json.dumps(capture(side("1,2\n" * n), side(text))) for n, text in calls))
    model = guess_model(captured_rows(sources([path]))).model
    assert (model.task, [name.lower() for name in model.classes]) == ("multiclass", ABC)


@pytest.mark.parametrize("setting", [{"scores": "probabilities"}, {"columns": {"score": "risk"}}])
def test_a_setting_says_what_the_decisions_do_not(tmp_path, setting):
    pairs = [("no", 0.1), ("no", 0.9), ("yes", 0.2), ("yes", 0.8)]
    calls = [(1, json.dumps({"decision": decision, "risk": risk})) for decision, risk in pairs]
    assert loaded(tmp_path, calls, model_of(YES_NO, **setting))["score"].to_list() == [0.1, 0.9, 0.2, 0.8]
