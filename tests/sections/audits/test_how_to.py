"""The pilot of docs/pilot.md, as written, and the demo's audit."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import recall_score

from robust_agent.demo import audit as demo
from tests.docs.running import follow
from tests.sections.audits.support import covers, unlabelled
from tests.support.models import churn_log, days_ago, model_report


@pytest.mark.long
def test_the_hospital_pilot(command, monkeypatch):
    generator = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: generator(seed or 0))
    assert "Fleiss" in follow("docs/pilot.md", command, figures=r"\d[\d.,]*")
    week = pl.read_csv("scans.csv").join(pl.read_csv("truth.csv"), on="id")
    (goal,) = command("report", "--format", "json").model()["goals"]
    assert (goal["verdict"], goal["judged_on"]) == ("met", "audits")
    for site, found in goal["segments"].items():
        cases = week.filter(site=site)
        assert (
            found["low"]
            <= recall_score(cases["outcome"], cases["prediction"], pos_label="fracture")
            <= found["high"]
        )
    assert any(b"audit-1" in file.read_bytes() for file in Path("pack").rglob("*") if file.is_file())


def test_the_demo(tmp_path):
    week = churn_log(2_000, start=days_ago(6), span=timedelta(days=5)).with_columns(id=pl.int_range(2_000))
    with unlabelled(tmp_path, week) as agent:
        demo.run(agent, "churn", week, tmp_path)
        (report,) = model_report(agent).audits
    assert report.agreement.fleiss_kappa.value > 0.9
    assert covers(report.metrics["accuracy"], (week["prediction"] == week["outcome"]).mean())
