"""Free-form answers: kept as text, and judged by ratings and by reviewers."""

import json

import numpy as np
import polars as pl
import pytest

from robust_agent.config.schema import Model
from robust_agent.records.clean import clean_predictions
from robust_agent.records.collected import decode_batch
from robust_agent.records.guessing.guess import guess_model
from robust_collectors import Collector, wrap
from tests.support import models

ALWAYS = ("--since", models.ALWAYS)
RATED = [{"name": "helpful", "measurement": "rating"}, {"name": "safe", "measurement": "safe"}]
WORDS = ["open", "the", "settings", "and", "then", "choose", "your", "account", "to", "reset", "it"]


def answers(count, seed=0, level=4.2, start=1_700_000_000):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "id": [f"{seed}-{row}" for row in range(count)],
            "timestamp": start + 120 * np.arange(count),
            "prediction": [" ".join(random.choice(WORDS, random.integers(8, 30))) for _ in range(count)],
            "rating": np.rint(random.normal(level, 1, count)).clip(1, 5),
        }
    )


def configure(folder, **model):
    (folder / "robust-agent.yaml").write_text(
        models.settings("sqlite:///a.db", {"m": {"task": "freeform"} | model})
    )


def test_the_collector_passes_any_answer_whole_but_for_what_is_private():
    class Decoding(list):
        def send(self, kind, body):
            self.append(decode_batch(body).frame)

    sent, boxes = Decoding(), [{"label": "cat", "box": [1, 2.5, 3, 4]}]
    with Collector("m", transport=sent, leave_out=["email"]) as log:
        for answer in ("Two\nlines\0", "", boxes, np.array([[1, 2], [3, 4]]), "é" * 50_000):
            log.prediction(None, answer)
        wrap(lambda asked: {"text": "Hi", "tokens": 2, "email": "a@b.c"}, log)({"prompt": "Hello"})
    model = Model(task="freeform")
    two, empty, boxed, matrix, long, reply = (
        text for frame in sent for text in clean_predictions(frame, model, now=0).rows["prediction"]
    )
    assert (two, empty, len(long)) == ("Two\nlines\ufffd", "", 32_000)
    assert list(map(json.loads, (boxed, matrix, reply))) == [
        boxes,
        [[1, 2], [3, 4]],
        {"text": "Hi", "tokens": 2},
    ]


@pytest.mark.parametrize(
    ("columns", "task"),
    [
        ({"completion": answers(60)["prediction"]}, "freeform"),
        ({"prediction": [f'{{"city": "c{row}", "days": {row}}}' for row in range(60)]}, "freeform"),
        ({"prediction": [[], [[1, 2, 3, 4]], [[1, 2, 3, 4], [5, 6, 7, 8]]] * 20}, "freeform"),
        ({"prediction": ["card has not arrived", "wrong amount was charged", "other"] * 20}, "multiclass"),
        (
            {"prediction": [["b", "a"], ["a", "b"], ["c"], []] * 15, "outcome": [["a"], ["b", "c"]] * 30},
            "multilabel",
        ),
        (
            {
                "recommendations": [f"{row};{row + 1};{row - 7}" for row in range(0, 600, 10)],
                "clicked": range(60),
            },
            "ranking",
        ),
    ],
)
def test_the_task_is_told_from_the_answers(columns, task):
    assert guess_model(pl.DataFrame(columns)).model.task == task


def test_plain_compare_judges_a_column_of_ratings(command, tmp_path):
    answers(300).write_csv(tmp_path / "before.csv")
    (now := answers(300, seed=1, level=3.5)).write_csv(tmp_path / "now.csv")
    report = command("compare", "before.csv", "now.csv", "--format", "json").model()
    assert report["metrics"]["rating"]["value"] == pytest.approx(now["rating"].mean())
    assert "Worse than the reference: rating" in report["conclusion"]
    assert not report["drift"]["outputs"]["prediction"]["shifted"]


def test_an_audit_estimates_the_reviewers_measurements_and_not_the_users(command, tmp_path):
    (log := answers(60)).write_csv(tmp_path / "log.csv")
    configure(tmp_path)
    command("ingest", "log.csv")
    assert "no metric that reviewers could give" in command("audit", "draw", *ALWAYS, status=2).err
    configure(tmp_path, metrics=RATED, goals=[{"name": "good", "metric": "helpful", "min": 3}])
    command("audit", "draw", *ALWAYS, "--size", 60, "--output", "audit.xlsx")
    sheet = pl.read_excel(tmp_path / "audit.xlsx", infer_schema_length=0).sort("id")
    assert "rating" not in sheet.columns and sheet["prediction"].equals(log.sort("id")["prediction"])
    first, second = np.random.default_rng(0).integers(1, 4, (2, 60))
    safe = ["no"] * 6 + ["yes"] * 33 + ["maybe"] + [None] * 20
    filled = [
        sheet.with_columns(
            pl.Series("outcome: rating", first), pl.Series("outcome: safe", safe), reviewer=pl.lit("a")
        ),
        sheet.with_columns(pl.Series("outcome: rating", second), reviewer=pl.lit("b")),
    ]
    pl.concat(filled, how="vertical_relaxed").write_csv(tmp_path / "filled.csv")
    said = command("audit", "record", "filled.csv")
    assert "has no number, yes or no for safe" in said.out + said.err
    first[39] = second[39]
    report = command("report", *ALWAYS, "--format", "json").model()
    found = {name: its["value"] for name, its in report["audits"][0]["metrics"].items()}
    assert found == pytest.approx({"helpful": np.mean([first, second]), "safe": 33 / 39})
    assert (report["goals"][0]["verdict"], report["goals"][0]["judged_on"]) == ("violated", "audits")


@pytest.mark.parametrize("task", ["freeform", "ranking"])
def test_forgetting_reaches_how_an_answer_started(task, command, tmp_path):
    log = answers(200)
    log[3, "prediction"] = "Rumpelstiltskin"
    log.write_csv(tmp_path / "log.csv")
    configure(tmp_path, task=task)
    command("ingest", "log.csv")
    command("report", *ALWAYS)
    command("forget", "--model", "m", "--id", "0-3")
    assert b"Rumpel" not in b"".join(file.read_bytes() for file in tmp_path.glob("a.db*") if file.is_file())


def test_falling_ratings_raise_the_loss_alarm(command, tmp_path):
    answers(1500, start=1_690_000_000).write_csv(tmp_path / "reference.csv")
    pl.concat([answers(800, 1), answers(800, 2, 3.0, start=1_700_096_000)]).write_csv(tmp_path / "log.csv")
    configure(tmp_path, metrics=RATED[:1], reference="reference.csv")
    command("ingest", "log.csv")
    (episode,) = command("report", *ALWAYS, "--format", "json").model()["drift"]["episodes"]
    assert ([change["kind"] for change in episode["changes"]], episode["performance"]) == (["loss"], "fell")
    assert {
        row["rating"] for row in json.loads(command("rows", *ALWAYS, "--wrong", "--format", "json").out)
    } == {1}
