"""The six public logs, from `init` to `report`, against metrics that scikit-learn gave.

Each is loaded once. Half go into PostgreSQL, so that each database meets a classifier and a regression.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from tests.support.models import ALWAYS
from tests.support.real_logs import assert_agrees, expectations

F1_HOLDS = {"name": "f1-holds", "metric": "f1", "max_drop": 0.05}


@pytest.fixture
def on_postgresql(postgres, monkeypatch):
    monkeypatch.setenv("ROBUST_AGENT_DATABASE", postgres.new_database())


def load(command, folder, *goals):
    command("init", folder / "reference.parquet", "--model", "m")
    if goals:
        file = Path("robust-agent.yaml")
        settings = yaml.safe_load(file.read_text())
        settings["models"]["m"]["goals"] = list(goals)
        file.write_text(yaml.safe_dump(settings))
    command("ingest", folder / "predictions.parquet", "--model", "m", "--version", "v1")
    command("ingest", folder / "outcomes.parquet", "--model", "m", "--outcomes")


def checked_report(command, folder, status):
    """The report, once its figures have been found right. `status` is that of `--check`."""
    report = command("report", "--since", ALWAYS, "--format", "json", "--check", status=status).model()
    expected = expectations(folder)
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
    return report


def changes(report):
    return [change for episode in report["drift"]["episodes"] for change in episode["changes"]]


@pytest.mark.long
@pytest.mark.parametrize("name", ["beijing_pm25", "metro_traffic"])
def test_metrics_agree_with_scikit_learn(command, shared_data, name):
    load(command, shared_data / name)
    checked_report(command, shared_data / name, status=3)


@pytest.mark.long
def test_multilabel_metrics_agree_with_scikit_learn(command, shared_data, on_postgresql):
    load(command, shared_data / "beijing_pollutants")
    checked_report(command, shared_data / "beijing_pollutants", status=3)


@pytest.mark.long
def test_electricity_breaks_its_goal_and_its_challenger_is_paired(command, shared_data):
    folder = shared_data / "electricity"
    load(command, folder, F1_HOLDS)
    command("ingest", folder / "predictions_challenger.parquet", "--version", "v2", "--shadow")
    report = checked_report(command, folder, status=1)
    expected = expectations(folder)["metrics"]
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


@pytest.mark.long
def test_occupancy_drifts_and_its_one_week_still_meets_its_goal(command, shared_data, on_postgresql):
    load(command, shared_data / "occupancy", F1_HOLDS)
    report = checked_report(command, shared_data / "occupancy", status=3)
    (goal,) = report["goals"]
    assert goal["window_alone"]["verdict"] == "met" and "days differ" in goal["reason"]
    assert "CO2" in {change["signal"] for change in changes(report)}


@pytest.mark.long
def test_bike_sharing_breaks_its_goal_and_its_growing_error_is_named(command, shared_data, on_postgresql):
    load(command, shared_data / "bike_sharing", {"name": "rmse-holds", "metric": "rmse", "max_drop": 15})
    report = checked_report(command, shared_data / "bike_sharing", status=1)
    assert "loss" in {change["kind"] for change in changes(report)}
