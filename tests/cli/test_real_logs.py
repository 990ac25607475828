"""The six public logs, from `init` to `report`, against metrics that scikit-learn gave."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support.models import ALWAYS
from tests.support.real_logs import LOGS, assert_agrees, expectations


def load(command, folder, **more):
    command("init", folder / "reference.parquet", "--model", "m")
    if more:
        with open("robust-agent.yaml", "r+") as file:  # noqa: PTH123
            settings = yaml.safe_load(file)
            settings["models"]["m"] |= more
            file.truncate(file.seek(0))
            yaml.safe_dump(settings, file)
    command("ingest", folder / "predictions.parquet", "--model", "m", "--version", "v1")
    command("ingest", folder / "outcomes.parquet", "--model", "m", "--outcomes")


def changes(report):
    return [change for episode in report["drift"]["episodes"] for change in episode["changes"]]


@pytest.mark.parametrize("name", LOGS)
def test_metrics_agree_with_scikit_learn(command, shared_data, database, monkeypatch, name):
    monkeypatch.setenv("ROBUST_AGENT_DATABASE", database)
    expected = expectations(shared_data / name)
    load(command, shared_data / name)
    report = command("report", "--since", ALWAYS, "--format", "json").model()
    production = expected["metrics"]["production"]
    assert_agrees(report["metrics"], production)
    assert_agrees(report["reference"], expected["metrics"]["reference"])
    counts = report["counts"]
    assert (counts["predictions"], counts["labelled"]) == (expected["rows"]["predictions"], production["n"])
    assert (counts["rejected"], counts["unmatched_outcomes"]) == (0, 0)
    assert set(report["drift"]["features"]) >= {
        *expected["numeric_features"],
        *expected["categorical_features"],
    }
    if "tp" in production:
        assert report["confusion"]["counts"] == [
            [production[cell] for cell in row] for row in (("tn", "fp"), ("fn", "tp"))
        ]


def test_electricity_breaks_its_goal_and_its_challenger_is_paired(command, shared_data):
    folder = shared_data / "electricity"
    load(command, folder, goals=[{"name": "f1-holds", "metric": "f1", "max_drop": 0.05}])
    command("ingest", folder / "predictions_challenger.parquet", "--version", "v2", "--shadow")
    report = command("report", "--since", ALWAYS, "--format", "json", "--check", status=1).model()
    expected = expectations(folder)["metrics"]
    assert_agrees(report["metrics"], expected["production"])
    assert_agrees(report["versions"]["v2"]["metrics"], expected["challenger"])
    difference = report["pairs"][0]["comparison"]["difference"]["accuracy"]["value"]
    assert difference == pytest.approx(
        expected["challenger"]["accuracy"] - expected["production"]["accuracy"]
    )
    assert report["estimated"] == {}
    assert report["estimation"]["withdrawn"]
    came_alive = datetime(1997, 5, 5, tzinfo=UTC)
    named = {
        change["signal"]
        for change in changes(report)
        if timedelta(0) <= datetime.fromisoformat(change["detected"]) - came_alive <= timedelta(days=2)
    }
    assert named >= {"vicprice", "vicdemand", "transfer"}


def test_occupancy_drifts_and_still_meets_its_goal(command, shared_data):
    load(command, shared_data / "occupancy", goals=[{"name": "f1-holds", "metric": "f1", "max_drop": 0.05}])
    report = command("report", "--since", ALWAYS, "--format", "json", "--check").model()
    assert report["verdict"] == "met"
    assert "CO2" in {change["signal"] for change in changes(report)}


def test_bike_sharing_breaks_its_goal_and_its_growing_error_is_named(command, shared_data):
    load(
        command,
        shared_data / "bike_sharing",
        goals=[{"name": "rmse-holds", "metric": "rmse", "max_drop": 15}],
    )
    report = command("report", "--since", ALWAYS, "--format", "json", "--check", status=1).model()
    assert "loss" in {change["kind"] for change in changes(report)}
