"""Estimates without labels, from the rows to the report."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from robust_agent.cli import app
from tests.support.models import BINARY, START, churn_log, model_report, open_agent

DAY = timedelta(days=1)
WEST = pl.col("region") == "west"
CONTRARY = pl.col("outcome").replace({"stay": "leave", "leave": "stay"})


def moody(days, seed, start=START):
    """Each day, up to a quarter of the outcomes are turned round. No score shows how many."""
    log, rng = churn_log(300 * days, seed, start, days * DAY), np.random.default_rng(seed)
    day = (log["timestamp"] - start).dt.total_days().to_numpy()
    turned = pl.Series(rng.random(log.height) < rng.uniform(0, 0.25, days)[day])
    return log.with_columns(outcome=pl.when(turned).then(CONTRARY).otherwise("outcome"))


def width(accuracy):
    return accuracy["high"] - accuracy["low"]


@pytest.mark.long
def test_labels_that_come_late_join_the_record_unless_they_are_of_one_segment(tmp_path):
    churn_log(5000, 99).drop("timestamp").write_parquet(tmp_path / "reference.parquet")
    log, model = churn_log(6000, span=20 * DAY), {"reference": "reference.parquet", "segments": ["region"]}
    first, second = (
        pl.col("timestamp").is_between(START + at * DAY, START + (at + 8) * DAY) for at in (0, 8)
    )
    late = log.filter(first | (second & WEST)).with_columns(
        outcome=pl.when(second).then(CONTRARY).otherwise("outcome")
    )
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | model) as agent:
        agent.ingest("churn", log.drop("outcome"))
        before = model_report(agent, (START + 18 * DAY).isoformat()).estimation
        agent.ingest("churn", late.select("id", "outcome"), outcomes=True)
        after = model_report(agent, (START + 18 * DAY).isoformat()).estimation
    assert before.record is None and after.withdrawn is None
    assert (after.record.periods, after.record.labels) == (8, log.filter(first).height)
    assert after.record.last == START + 7 * DAY


@pytest.mark.parametrize(
    ("arrange", "least", "most"),
    [
        (lambda rows: rows, 0.2, 0.7),
        (lambda rows: rows.drop("timestamp"), 0.2, 0.7),
        (lambda rows: rows.drop("timestamp").sort("outcome"), 0.05, 0.12),
        (lambda rows: rows.drop("timestamp").sample(fraction=1, shuffle=True, seed=0), 0.05, 0.12),
    ],
    ids=["dated", "in order", "sorted by class", "shuffled"],
)
def test_compare_learns_from_the_reference_how_days_differ(tmp_path, monkeypatch, arrange, least, most):
    """Days' accuracies spread over 0.15, and chance alone gives 300 rows a width of 0.1."""
    monkeypatch.chdir(tmp_path)
    arrange(moody(30, 1, START - 30 * DAY)).write_parquet("reference.parquet")
    moody(1, 2).drop("outcome").write_parquet("today.parquet")
    result = CliRunner().invoke(app, ["compare", "reference.parquet", "today.parquet", "--format", "json"])
    (report,) = json.loads(result.stdout)["models"].values()
    assert least < width(report["estimated"]["accuracy"]) < most
