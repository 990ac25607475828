"""The guides, followed as written, with their figures held against scikit-learn's on the same files."""

import time

import polars as pl
from sklearn.metrics import recall_score

from tests.docs.manual import ROOT
from tests.docs.running import follow

DAY = 86_400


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
