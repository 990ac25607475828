"""The guides, followed as written, with their figures held against scikit-learn's on the same files."""

import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from sklearn.metrics import mean_absolute_percentage_error, recall_score

from tests.docs.manual import ROOT
from tests.docs.running import follow
from tests.metrics.oracles import of_rankings

DAY = 86_400


@pytest.mark.long
def test_fraud(command, monkeypatch):
    printed = follow("docs/fraud.md", command)
    old = pl.read_csv("payments.csv").filter(pl.col("timestamp") < time.time() - 60 * DAY)
    matured = old.filter(censored=False)
    answers = (
        matured["id"].is_in(pl.read_csv("chargebacks.csv")["id"].implode()),
        matured["prediction"] == "fraud",
    )
    assert f"Measured {recall_score(*answers, sample_weight=matured['sample_weight']):.3f} (" in printed

    monkeypatch.setenv("ROBUST_AGENT_DATABASE", "sqlite:///unweighted.db")
    old.drop("sample_weight").write_csv("unweighted.csv")
    command("ingest", "unweighted.csv")
    command("ingest", "chargebacks.csv", "--outcomes")
    goals = command("report", "--since", "30d", "--format", "json").model()["goals"]
    assert [goal["verdict"] for goal in goals] == ["undecided"] * 2
    assert f"recall would read {recall_score(*answers):.3f}," in (ROOT / "docs/fraud.md").read_text()


def test_forecast(command):
    printed = follow("docs/forecast.md", command)
    sales = pl.read_csv("sales.csv").select("outcome", outcome_id="id")
    age = datetime.now(UTC) - pl.col("timestamp")
    rows = pl.read_csv("forecasts.csv", try_parse_dates=True).join(sales, on="outcome_id")
    rows = rows.filter(age.is_between(timedelta(days=3), timedelta(days=17)), pl.col("outcome") != 0)
    overall = f"{mean_absolute_percentage_error(rows['outcome'], rows['prediction']):.3f}"
    assert f"Measured {overall} (" in printed
    assert f"together measure {overall}," in (ROOT / "docs/forecast.md").read_text()


def test_search(command):
    printed = follow("docs/search.md", command)
    week = pl.read_ndjson("searches.jsonl").filter(pl.col("timestamp") > time.time() - 7 * DAY)
    week = week.join(pl.read_ndjson("clicks.jsonl"), on="id", how="left")
    clicked = [dict.fromkeys(its or (), 1) for its in week["outcome"].to_list()]
    assert f"Measured {of_rankings(week['prediction'].to_list(), clicked, 5)['mrr']:.3f} (" in printed


def test_language_model(command):
    printed = follow("docs/language-model.md", command)
    week = pl.read_ndjson("answers.jsonl").filter(pl.col("timestamp") > time.time() - 7 * DAY)
    assert f"Measured {week['thumbs_up'].mean():.3f} (" in printed
    (*_, right, _) = command("report", "--since", "7d", "--format", "json").model()["goals"]
    assert right["value"] == pytest.approx((pl.read_csv("audit.csv")["outcome: correct"] == "yes").mean())
