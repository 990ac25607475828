import json

import polars as pl
import pytest
from sklearn.metrics import f1_score

from tests.support.models import ALWAYS, churn_log, settings, with_reference
from tests.support.real_logs import LOGS, assert_agrees, expectations


def test_it_needs_no_configuration_and_writes_nothing(command, tmp_path):
    logs = {
        name: churn_log(3_000, seed).drop("id", "timestamp") for seed, name in enumerate(["ref", "a", "b"])
    }
    logs["b"] = logs["b"].with_columns(pl.col("age") + 10)
    for name, log in logs.items():
        log.write_csv(tmp_path / f"{name}.csv")
    result = command("compare", "ref.csv", "a.csv", "b.csv", "--format", "json")
    for line, name in zip(result.out.splitlines(), "ab", strict=True):
        report = json.loads(line)["models"]["model"]
        expected = f1_score(logs[name]["outcome"], logs[name]["prediction"], pos_label="leave")
        assert report["metrics"]["f1"]["value"] == pytest.approx(expected)
        assert report["drift"]["features"]["age"]["shifted"] == (name == "b")
    assert "guessed" in result.err
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.long
@pytest.mark.parametrize("repeats", [0, 50])
def test_it_agrees_with_the_stored_report(command, tmp_path, repeats):
    goals = [{"name": "holds", "metric": "f1", "max_drop": 0.1, "each": "region"}]
    (tmp_path / "robust-agent.yaml").write_text(
        settings("sqlite:///a.db", {"m": with_reference(tmp_path, 3_000, goals=goals)})
    )
    log = churn_log(3_000)
    pl.concat([log, log.head(repeats)]).write_parquet(tmp_path / "log.parquet")
    compared = command("compare", "reference.parquet", "log.parquet", "--format", "json").model()
    assert not (tmp_path / "a.db").exists()
    command("ingest", "log.parquet")
    stored = command("report", "--since", ALWAYS, "--format", "json").model()
    for part in ("verdict", "counts", "confusion"):
        assert compared[part] == stored[part]
    for part in ("metrics", "reference", "change"):
        for name, estimate in stored[part].items():
            assert compared[part][name] == pytest.approx(estimate), name


@pytest.mark.long
def test_episodes_and_weak_segments_are_options(command, tmp_path):
    churn_log(10_000, seed=1).write_parquet(tmp_path / "ref.parquet")
    careless = pl.when(pl.col("region") == "west").then(pl.lit("stay")).otherwise("prediction")
    churn_log(10_000).with_columns(pl.col("age") + 20, prediction=careless).write_parquet(
        tmp_path / "log.parquet"
    )
    plain = command("compare", "ref.parquet", "log.parquet", "--format", "json").model()
    assert (plain["drift"]["episodes"], plain["weak_segments"]) == ([], [])
    full = command(
        "compare", "ref.parquet", "log.parquet", "--format", "json", "--episodes", "--weak-segments"
    ).model()
    assert full["drift"]["episodes"][0]["changes"][0]["signal"] == "age"
    assert "west" in full["weak_segments"][0]["description"]


@pytest.mark.long
@pytest.mark.parametrize("name", LOGS)
def test_the_real_logs_agree_with_scikit_learn(command, shared_data, name):
    """One has its outcomes apart, and so goes through a database. The others are read as they stream."""
    reference, predictions, outcomes = (
        shared_data / name / f"{part}.parquet" for part in ("reference", "predictions", "outcomes")
    )
    current = [predictions, "--outcomes", outcomes]
    if name != "occupancy":
        labels = pl.read_parquet(outcomes, columns=["id", "outcome"])
        pl.read_parquet(predictions).join(labels, on="id", how="left").write_parquet("joined.parquet")
        current = ["joined.parquet"]
    report = command("compare", reference, *current, "--format", "json").model()
    expected = expectations(shared_data / name)["metrics"]
    assert_agrees(report["metrics"], expected["production"])
    assert_agrees(report["reference"], expected["reference"])


@pytest.mark.parametrize("labels", [[], ["outcome"]])
def test_a_training_set_is_compared_by_its_inputs(command, tmp_path, labels):
    churn_log(2_000, seed=1).select("age", "spend", *labels).write_csv(tmp_path / "train.csv")
    log = churn_log(2_000).with_columns(pl.col("age") + 10)
    log.write_parquet(tmp_path / "log.parquet")
    result = command("compare", "train.csv", "log.parquet", "--format", "json")
    report = result.model()
    shifted = {name: feature["shifted"] for name, feature in report["drift"]["features"].items()}
    assert shifted == {"age": True, "spend": False} and "the reference lacks them: region" in result.err
    assert report["metrics"]["accuracy"]["value"] == (log["prediction"] == log["outcome"]).mean()
    for metric in ("accuracy", "error_rate"):
        assert (report["reference"][metric]["value"], report["change"][metric]["value"]) == (None, None)
        assert report["reference"][metric]["reason"] == "there are no predictions"
    assert "name one `prediction` or `score`" in command("compare", "train.csv", "train.csv", status=2).err
