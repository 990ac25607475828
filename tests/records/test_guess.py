import io
import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from robust_agent.config.load import load_config
from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.records.clean import clean_predictions
from robust_agent.records.frames import from_records
from robust_agent.records.guessing.config_text import render_config
from robust_agent.records.guessing.guess import Guess, guess_model

LOGS = ["beijing_pm25", "beijing_pollutants", "bike_sharing", "electricity", "metro_traffic", "occupancy"]
ROWS = 200
RANDOM = np.random.default_rng(0)
SCORE = RANDOM.random(ROWS)
TRUTH = (RANDOM.random(ROWS) < SCORE).astype(int)


def as_csv(frame):
    return pl.read_csv(io.StringIO(frame.to_pandas().to_csv()), infer_schema=False)


def loaded(tmp_path, text, name="m"):
    path = tmp_path / "robust-agent.yaml"
    path.write_text(text, encoding="utf-8")
    return load_config(path).models[name]


def guessed(**columns):
    """The guess, which must be able to read its own sample."""
    frame = pl.DataFrame(columns)
    model = guess_model(frame).model
    assert clean_predictions(frame, model, now=0).rejects == []
    return model


@pytest.mark.parametrize("save", [lambda frame: frame, as_csv], ids=["parquet", "csv"])
@pytest.mark.parametrize("file", ["reference", "predictions"])
@pytest.mark.parametrize("log", LOGS)
def test_real_logs(shared_data, tmp_path, log, file, save):
    expected = json.loads((shared_data / log / "expected.json").read_text())
    guess = guess_model(save(pl.read_parquet(shared_data / log / f"{file}.parquet").gather_every(5)))
    assert guess.model == Model(
        task=expected["task"],
        classes=tuple(expected["classes"] or ()),
        positive=expected["positive_class"],
        features=Features(tuple(expected["numeric_features"]), tuple(expected["categorical_features"])),
    )
    assert loaded(tmp_path, render_config("m", guess, None)) == guess.model


def test_usual_names_are_mapped_and_said():
    frame = pl.DataFrame(
        {
            "request_id": [f"r{row}" for row in range(ROWS)],
            "ts": 1_800_000_000 + np.arange(ROWS),
            "y_pred": (SCORE > 0.5).astype(int),
            "proba": SCORE,
            "y_true": TRUTH,
        }
    )
    guess = guess_model(frame)
    names = {
        "id": "request_id",
        "timestamp": "ts",
        "prediction": "y_pred",
        "score": "proba",
        "outcome": "y_true",
    }
    assert guess.model == Model(
        task="binary", classes=("0", "1"), positive="1", features=Features(), columns=names
    )
    assert all(f"{column} as {field}" in " ".join(guess.notes) for field, column in names.items())


def test_the_positive_class_follows_the_score_not_the_name():
    assert guessed(prediction=np.where(SCORE > 0.2, "no", "yes"), score=SCORE).positive == "no"


def test_a_threshold_is_given_only_without_predictions():
    assert guessed(score=SCORE, outcome=TRUTH).threshold == 0.5
    assert guessed(score=SCORE, prediction=SCORE > 0.5).threshold is None


def test_a_probability_called_prediction_is_the_score():
    model = guessed(prediction=SCORE, label=TRUTH)
    assert (model.task, model.columns["score"], model.threshold) == ("binary", "prediction", 0.5)


def test_logits():
    model = guessed(score=np.log(SCORE / (1 - SCORE)), outcome=TRUTH)
    assert (model.scores, model.threshold) == ("logits", 0)


def test_two_class_scores_give_one_score_and_no_input():
    model = guessed(prediction=(SCORE > 0.5).astype(int), prob_0=1 - SCORE, prob_1=SCORE)
    assert (model.columns, model.features) == ({"score": "prob_1"}, Features())


def test_scores_bring_a_class_that_no_row_has_and_leave_an_input():
    model = guessed(
        prediction=np.where(SCORE > 0.5, "a", "b"),
        p_a=SCORE * 0.9,
        p_b=(1 - SCORE) * 0.9,
        p_c=np.full(ROWS, 0.1),
        p_credit=SCORE * 800,
    )
    assert (model.task, model.classes, model.features.numeric) == (
        "multiclass",
        ("a", "b", "c"),
        ("p_credit",),
    )
    assert model.columns == {"score_a": "p_a", "score_b": "p_b", "score_c": "p_c"}


def test_whole_numbers_are_classes_only_when_few():
    assert guessed(prediction=np.arange(ROWS) % 11).classes == tuple(map(str, range(11)))
    assert guessed(prediction=np.arange(ROWS) * 3, score_x=SCORE).features.numeric == ("score_x",)


def test_labels_joined_by_semicolons():
    model = guessed(prediction=["a;b", "a", "b", "c"])
    assert (model.task, model.classes) == ("multilabel", ("a", "b", "c"))


def test_nested_records():
    records = [
        {"features": {"id": p, "e": [p, p]}, "scores": {"a": p, "b": 1 - p, "c": 0}} for p in SCORE.tolist()
    ]
    model = guess_model(from_records(records)[0]).model
    assert (model.classes, model.columns, model.features.vector) == (("a", "b", "c"), {}, ("e",))


def test_identifiers_and_times_are_not_monitored():
    model = guessed(
        prediction=SCORE,
        index=np.arange(ROWS),
        order_id=np.arange(ROWS) * 7,
        store_id=np.arange(ROWS) % 40,
        email=[f"u{row}@example.com" for row in range(ROWS)],
        comment=[f"a note on {row}" for row in range(ROWS)],
        joined=["2026-01-02"] * ROWS,
        time=SCORE,
        zip=["01234", "94103"] * (ROWS // 2),
    )
    assert model.features == Features(("time",), ("store_id", "zip"), text=("comment",))


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (["01/09/2026 10:00", "13/09/2026 10:00"], "%d/%m/%Y"),
        (["9/1/26 1:00 PM", "9/13/26 1:00 PM"], "%m/%d/%y"),
        ([46000.5, 46001.0], "spreadsheet_days"),
    ],
)
def test_a_time_format_that_the_sample_settles(times, time_format):
    assert guessed(prediction=[1.5, 2.5], timestamp=times).time_format == time_format


def test_an_unsettled_time_format_is_left_to_the_user():
    guess = guess_model(pl.DataFrame({"prediction": [1.5, 2.5], "timestamp": ["01/09/2026", "02/09/2026"]}))
    assert guess.model.time_format is None
    assert any('"%d/%m/%Y" or "%m/%d/%Y"' in note for note in guess.notes)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": [1, 2]}, "no column looks like"),
        ({"prediction": ["cat", "cat"]}, "only one class"),
        ({"score": [10.0, 90.0], "outcome": [0, 1]}, "percentages"),
    ],
)
def test_samples_that_say_too_little(columns, message):
    with pytest.raises(UserError, match=message):
        guess_model(pl.DataFrame(columns))


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0, 1, 1, 0, 0, 0], "binary"),
        (["a", "b", "c", "a", "b", "c"], "multiclass"),
        ([["a"], ["a", "b"], [], ["b"], ["a"], []], "multilabel"),
        ([0.5, 1.5, 2.5, 7.0, 3.0, 1.0], "regression"),
    ],
)
def test_a_training_set_gives_its_task_by_its_labels(labels, task):
    frame = pl.DataFrame({"target": labels, "p_value": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]})
    model = guess_model(frame, may_be_training_set=True).model
    assert (model.task, model.features.names, model.threshold) == (task, ("p_value",), None)


@pytest.mark.parametrize("prediction", [SCORE, TRUTH, np.arange(ROWS) % 3, [["a"], ["b"]] * (ROWS // 2)])
def test_every_commented_example_loads(tmp_path, prediction):
    guess = guess_model(pl.DataFrame({"prediction": prediction, "age": SCORE, "plan": ["x"] * ROWS}))
    text = re.sub(r"(?m)^( *)# (?=[a-z_]+:|  - )", r"\1", render_config("m", guess, None))
    model = loaded(tmp_path, text)
    assert (len(model.goals), model.segments, list(model.domain)) == (2, ("plan",), ["age"])


AWKWARD = st.sampled_from(
    ["no", "null", "~", "01", "1e3", "a: b", "#x", "<<", "a\nb", "[x]", "'", '"', "\x85x"]
)
NAMES = AWKWARD | st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1).filter(str.strip)


@settings(max_examples=40)
@given(names=st.lists(NAMES, min_size=2, max_size=30, unique=True))
def test_any_name_loads_back_equal(tmp_path, names):
    model = Model(task="binary", classes=("no", "01"), positive="01", features=Features(tuple(names)))
    model = replace(model, columns={"outcome": names[0]})
    text = render_config("my model", Guess(model, names), "a #b.csv")
    assert loaded(tmp_path, text, "my model") == replace(model, reference=str(tmp_path / "a #b.csv"))


def test_residuals_are_neither_failures_nor_inputs():
    sample = {"prediction": [1.5, 2.5], "outcome": [1.0, 2.75], "error": [0.5, -0.25], "x": [0.1, 0.2]}
    guess = guess_model(pl.DataFrame(sample))
    assert guess.model.features == Features(numeric=("x",))
    assert any("residuals" in note for note in guess.notes)
