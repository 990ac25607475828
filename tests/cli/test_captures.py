"""`init` and `compare` on SageMaker's captures, with no configuration."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.readers.serving.test_containers import BY_PLACE, EVERY_SCORE, WINNER, YES_NO
from tests.readers.serving.test_sagemaker import capture, side

FORMATS = {
    "winner": (WINNER["csv"], YES_NO),
    "autopilot": (EVERY_SCORE["autopilot"], YES_NO),
    "hugging face": (WINNER["hugging face"], ["NEGATIVE", "POSITIVE"]),
    "blazingtext": (EVERY_SCORE["blazingtext, all"], ["spam", "ham"]),
    "xgboost": (lambda rows, _: str(rows[0][1]), ["0", "1"]),
    "scikit-learn": (BY_PLACE["scikit-learn"], ["0", "1"]),
    "linear learner": (lambda rows, _: f"{int(rows[0][1] > 0.5)},{rows[0][1]}", ["0", "1"]),
}


def write_endpoint(folder, write, names, age=40, truth=True):
    """Returns the model's AUC and accuracy."""
    random = np.random.default_rng(age)
    chances = random.random(240).round(4)
    outcomes = random.random(240) < chances
    for hour, rows in enumerate(np.split(np.arange(240), 3)):
        files = {"v1": [], "labels": []} if truth else {"v1": []}
        for row in rows.tolist():
            inputs = side(
                f"{random.normal(age, 5):.2f},{random.choice(['basic', 'plus'])},{random.random():.3f}"
            )
            answer = side(write([[round(1 - chances[row].item(), 4), chances[row].item()]], names))
            files["v1"].append(capture(inputs, answer, eventId=f"{age}-{row}"))
            label = {"data": names[int(outcomes[row])], "encoding": "CSV"}
            files.get("labels", []).append(
                {"groundTruthData": label, "eventMetadata": {"eventId": f"{age}-{row}"}}
            )
        for name, lines in files.items():
            path = folder / name / f"2026/03/01/1{hour}/00.jsonl"
            path.parent.mkdir(parents=True)
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return roc_auc_score(outcomes, chances), (outcomes == (chances > 0.5)).mean()


def only_model(result):
    (model,) = json.loads(result.out)["models"].values()
    return model


def check(model, auc, accuracy):
    assert model["counts"]["rejected"] == 0
    assert model["metrics"]["roc_auc"]["value"] == pytest.approx(auc, abs=0.005)
    assert model["metrics"]["accuracy"]["value"] == pytest.approx(accuracy)


@pytest.mark.parametrize("form", FORMATS)
def test_compare_on_folders_with_ground_truth(command, tmp_path, form):
    _, before = write_endpoint(tmp_path / "before", *FORMATS[form])
    expected = write_endpoint(tmp_path / "after", *FORMATS[form], age=60)
    model = only_model(command("compare", "before", "after", "--format", "json"))
    check(model, *expected)
    assert model["reference"]["accuracy"]["value"] == pytest.approx(before)
    shifted = {name: it["shifted"] for name, it in model["drift"]["features"].items()}
    assert shifted == {"x0": True, "x1": False, "x2": False}


@pytest.mark.parametrize("form", FORMATS)
def test_init_on_a_capture_alone(command, tmp_path, form):
    write_endpoint(tmp_path / "sample", *FORMATS[form], truth=False)
    command("init", "sample/v1/2026/03/01/10/00.jsonl", "--model", "m")
    expected = write_endpoint(tmp_path / "live", *FORMATS[form], age=60)
    command("ingest", "live")
    check(only_model(command("report", "--since", "2026-01-01", "--format", "json")), *expected)
