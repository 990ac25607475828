"""What a model's own metrics read beside the answers, in each kind of data."""

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy.io import wavfile
from sklearn.metrics import recall_score

from tests.support.models import BINARY

ROWS = np.arange(120)
OUTCOME = np.where(ROWS % 2, "leave", "stay")
LOUD = (ROWS % 2 == 1) & (ROWS % 3 > 0)
ANSWER = np.where(LOUD, "leave", "stay")
AMOUNT = np.where(ROWS % 3, 5.0, 500.0) + ROWS
MISSED = "outcome = 'leave' AND prediction = 'stay'"
MODEL = BINARY | {
    "metrics": [
        {"name": "cost", "mean": f"CASE WHEN {MISSED} AND amount > 100 THEN 1 ELSE 0 END"},
        {"name": "caught", "metric": "recall", "weight_by": "amount"},
    ],
    "goals": [
        {"name": "cheap", "metric": "cost", "max": 0.08},
        {"name": "most", "metric": "caught", "min": 0.9},
    ],
}
TEXTS = np.where(LOUD, "I am off", "all is well")
IMAGES = np.broadcast_to(np.uint8(255) * LOUD[:, None, None], (len(ROWS), 4, 4))


def answer(batch):
    loud = (
        ["off" in it for it in batch] if isinstance(batch, list) else batch.reshape(len(batch), -1)[:, 0] > 0
    )
    return np.where(loud, "leave", "stay")


def written(folder, kind, form, **more):
    if form == "npz":
        inputs = {"text": TEXTS, "table": IMAGES[:, 0], "image": IMAGES, "sound": IMAGES[:, 0] / 255}[kind]
        np.savez(folder / "data.npz", x=inputs, y=OUTCOME, **more)
        return "data.npz"
    files = [f"{row}.{'png' if kind == 'image' else 'wav'}" for row in ROWS]
    for file, image in zip(files, IMAGES, strict=True):
        if kind == "image":
            Image.fromarray(image).save(folder / file)
        elif kind == "sound":
            wavfile.write(folder / file, 8000, image.ravel().astype(np.int16))
    given = {"memo": TEXTS} if kind == "text" else {"file": files}
    pl.DataFrame(given | {"outcome": OUTCOME} | more).write_csv(folder / "data.csv")
    return {"path": "data.csv", "inputs": list(given)}


@pytest.mark.parametrize(
    ("kind", "form"),
    [*((kind, form) for kind in ("text", "image", "sound") for form in ("csv", "npz")), ("table", "npz")],
)
def test_they_read_the_data_beside_what_the_model_gets(benchmark, tmp_path, kind, form):
    data = written(tmp_path, kind, form, amount=AMOUNT)
    report = benchmark({"v": answer}, MODEL, kind=kind, data=data, sets={"again": data}, perturbations=[])
    for result in (report.versions["v"].clean, report.versions["v"].sets["again"]):
        assert result.metrics["cost"].value == pytest.approx(((OUTCOME != ANSWER) & (AMOUNT > 100)).mean())
        caught = recall_score(OUTCOME, ANSWER, pos_label="leave", sample_weight=AMOUNT)
        assert result.metrics["caught"].value == pytest.approx(caught)
        assert result.goals == {"cheap": "violated", "most": "violated"}


@pytest.mark.parametrize(("kind", "form"), [("text", "csv"), ("image", "npz")])
def test_an_input_that_the_data_lacks_meets_no_goal(benchmark, tmp_path, kind, form):
    goals = [*MODEL["goals"], {"name": "steady", "metric": "cost", "max_drop": 0.5}]
    data = written(tmp_path, kind, form)
    report = benchmark({"v": answer}, MODEL, kind=kind, data=data, goals=goals, perturbations=[])
    assert set(report.versions["v"].clean.goals.values()) == {"undecided"}
    assert f"data.{form} has no amount, so cost has no value." in report.notes


def test_a_score_that_the_version_does_not_give_meets_no_goal(benchmark, table):
    own = {"name": "sure", "mean": "CASE WHEN score > 0.9 THEN 1 ELSE 0 END"}
    model = BINARY | {"metrics": [own], "goals": [{"name": "few", "metric": "sure", "max": 0.05}]}
    versions = {
        "bare": lambda rows: np.where(rows["spend"] > 0, "leave", "stay"),
        "scored": lambda rows: 1 / (1 + np.exp(-rows["spend"].to_numpy())),
    }
    bare, scored = benchmark(versions, model | {"threshold": 0.5}, perturbations=[]).versions.values()
    assert (bare.verdict, scored.verdict) == ("undecided", "violated")
    assert scored.clean.metrics["sure"].value == pytest.approx((table["spend"] > np.log(9)).mean())


def test_an_array_of_texts_is_the_models_text_input(benchmark, tmp_path):
    model = BINARY | {"features": {"text": ["memo"]}, "metrics": [{"name": "size", "mean": "LENGTH(memo)"}]}
    data = written(tmp_path, "text", "npz")
    report = benchmark({"v": answer}, model, kind="text", data=data, metric="size", perturbations=[])
    assert report.versions["v"].clean.estimate.value == pytest.approx(np.char.str_len(TEXTS).mean())
