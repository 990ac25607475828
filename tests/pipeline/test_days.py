"""Intervals and verdicts where days differ, through the whole path."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from tests.support.models import BINARY, START, model_report, open_agent

ROWS = 400
FLOOR = {"name": "floor", "metric": "accuracy", "min": 0.8}


def log(accuracy, seed=0, first_day=0, hours=24):
    """`accuracy` is for each period of so many hours; with two columns, for each of two sites."""
    rng, accuracy = np.random.default_rng(seed), np.reshape(accuracy, (len(accuracy), -1))
    period, site = np.arange(len(accuracy) * ROWS) // ROWS, rng.integers(2, size=len(accuracy) * ROWS)
    said = rng.integers(2, size=len(period))
    right = rng.random(len(period)) < accuracy[period, site % accuracy.shape[1]]
    offsets = pl.Series(np.arange(len(period)) * hours * 3_600_000_000 // ROWS).cast(pl.Duration("us"))
    classes = np.array(BINARY["classes"])
    return pl.DataFrame(
        {
            "id": np.char.add(f"d{first_day}-", np.arange(len(period)).astype(str)),
            "timestamp": offsets + day(first_day),
            "site": np.array(["a", "b"])[site],
            "prediction": classes[said],
            "outcome": classes[np.where(right, said, 1 - said)],
        }
    )


def day(number):
    return START + timedelta(days=number)


def report_on(agent, first, last):
    return model_report(agent, day(first).isoformat(), day(last).isoformat())


def uneven(days, level=0.87, spread=0.05, seed=0):
    return np.random.default_rng(seed).normal(level, spread, days)


def widening(estimate, rows):
    return (estimate.high - estimate.low) / (2 * 1.96 * np.sqrt(estimate.value * (1 - estimate.value) / rows))


@pytest.mark.long
def test_a_bad_week_among_uneven_days_is_answered_alone_and_pages_nobody(tmp_path):
    accuracy = uneven(63, 0.8, 0.08)
    accuracy[-7:] += 0.765 - accuracy[-7:].mean()
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | {"goals": [FLOOR]}) as agent:
        agent.ingest("churn", log(accuracy))
        report = report_on(agent, 56, 63)
        assert report_on(agent, 56, 63).metrics == report.metrics, "the stored outlines give the same"
        text = agent.report(day(56).isoformat(), day(63).isoformat()).render("text")
    (goal,) = report.goals
    assert (goal.verdict, goal.window_alone.verdict, goal.pages) == ("undecided", "violated", False)
    assert 0.7 < (goal.high - goal.low) / (2 * 1.96 * 0.08 / np.sqrt(7)) < 2
    assert (goal.low, goal.high) == (report.metrics["accuracy"].low, report.metrics["accuracy"].high)
    assert "days differ" in goal.reason and goal.labels_needed is None
    assert "This window alone was beyond the limit" in text and "over good days and bad" in text


@pytest.mark.long
def test_past_days_follow_their_corrected_labels(tmp_path, database):
    steady = log(np.full(35, 0.87))
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", steady)
        assert widening(report_on(agent, 34, 35).metrics["accuracy"], ROWS) < 1.1
        right = log(uneven(35, spread=0.08), 1).select(pl.col("prediction") == pl.col("outcome")).to_series()
        wrong = pl.col("prediction").replace({"stay": "leave", "leave": "stay"})
        corrected = steady.select("id", outcome=pl.when(right).then("prediction").otherwise(wrong))
        agent.ingest("churn", corrected.head(34 * ROWS), outcomes=True)
        assert widening(report_on(agent, 34, 35).metrics["accuracy"], ROWS) > 3


def test_a_references_days_serve_from_the_first_day_in_report_and_compare(tmp_path, command):
    log(uneven(40), first_day=-60).write_parquet(tmp_path / "reference.parquet")
    (today := log([0.87], 1)).write_parquet(tmp_path / "today.parquet")
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", today)
        report = model_report(agent)
    ours = report.metrics["accuracy"]
    assert widening(ours, ROWS) > 2 and widening(report.reference["accuracy"], 40 * ROWS) > 2
    compared = command("compare", "reference.parquet", "today.parquet", "--format", "json").model()
    assert compared["metrics"]["accuracy"]["low"] == pytest.approx(ours.low)
    assert compared["change"]["accuracy"]["low"] == pytest.approx(report.change["accuracy"].low)


def test_a_segments_own_bad_days_count_though_the_whole_is_steady(tmp_path):
    swing = uneven(42, 0, 0.07)
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | {"segments": ["site"]}) as agent:
        agent.ingest("churn", log(np.column_stack([0.8 + swing, 0.8 - swing])))
        report = report_on(agent, 35, 42)
    assert widening(report.metrics["accuracy"], 7 * ROWS) < 1.25
    assert widening(report.segments["site"]["a"].metrics["accuracy"], 3.5 * ROWS) > 1.7


def test_a_shadow_alone_has_its_own_days(tmp_path):
    with open_agent(tmp_path, "sqlite:///a.db") as agent:
        agent.ingest("churn", log(uneven(14)).with_columns(version=pl.lit("v2"), shadow=True))
        assert widening(model_report(agent).versions["v2"].metrics["accuracy"], 14 * ROWS) > 1.7


def test_the_hours_of_a_short_window_are_clusters(tmp_path):
    with open_agent(tmp_path, "sqlite:///a.db") as agent:
        agent.ingest("churn", log(uneven(30), hours=1))
        last_hour = report_on(agent, 29 / 24, 30 / 24)
        assert widening(last_hour.metrics["accuracy"], ROWS) > 2
        assert widening(model_report(agent).metrics["accuracy"], 30 * ROWS) > 2


@pytest.mark.parametrize("each", [None, "site"])
def test_no_mean_hides_a_collapse(tmp_path, each):
    accuracy = np.full((7, 2), 0.95)
    accuracy[-1, 1 if each else slice(None)] = 0.5
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | {"goals": [FLOOR | {"each": each}]}) as agent:
        agent.ingest("churn", log(accuracy))
        (before,), (goal,) = report_on(agent, 0, 6).goals, report_on(agent, 0, 7).goals
    assert (before.verdict, before.collapse) == ("met", None)
    assert (goal.verdict, goal.window_alone.verdict, goal.collapse.since) == ("undecided", "met", day(6))
    assert goal.collapse.low < 0.5 < goal.collapse.high and "since 2026-03-08" in goal.reason
    assert not each or goal.segments["a"].verdict == "met"


@pytest.mark.long
def test_a_lasting_fall_among_uneven_days_is_violated_and_pages(tmp_path):
    accuracy = uneven(63, 0.85) - 0.25 * (np.arange(63) >= 57)
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | {"goals": [FLOOR]}) as agent:
        agent.ingest("churn", log(accuracy))
        (goal,) = report_on(agent, 56, 63).goals
    assert (goal.verdict, goal.pages) == ("violated", True)
