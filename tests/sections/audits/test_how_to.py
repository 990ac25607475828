"""The hospital pilot of docs/audits.md, as written, and the demo's audit."""

import re
import shlex
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import recall_score

from robust_agent.demo import audit as demo
from tests.sections.audits.support import covers, unlabelled
from tests.support.models import churn_log, days_ago, model_report

HOW_TO = (Path(__file__).parents[3] / "docs" / "audits.md").read_text().split("\n## ")[1]


def week_of_scans(random, cases=7 * 300):
    log_odds = random.normal(-5, 12, cases)
    score = 1 / (1 + np.exp(-log_odds))
    return pl.DataFrame(
        {
            "id": [f"{number:07}" for number in range(cases)],
            "timestamp": [days_ago(age) for age in random.uniform(0.01, 6.9, cases)],
            "site": random.choice(["north", "south"], cases, p=[0.65, 0.35]),
            "score": score,
            "prediction": np.where(score > 0.5, "fracture", "normal"),
            "outcome": np.where(random.random(cases) < score, "fracture", "normal"),
        }
    )


def test_the_hospital_pilot(command, monkeypatch):
    week, generator = week_of_scans(np.random.default_rng(0)), np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: generator(seed or 0))
    Path("robust-agent.yaml").write_text(re.search(r"```yaml\n(.*?)```", HOW_TO, re.S)[1])
    week.drop("outcome").write_csv("scans.csv")

    def fill(blank, saved, reviewer, rows, slips=0):
        sheet = (
            pl.read_excel(blank).drop("outcome").join(week["id", "outcome"], on="id", maintain_order="left")
        )
        other = sheet["outcome"].replace({"normal": "fracture", "fracture": "normal"})
        outcome = pl.concat([other[:slips], sheet["outcome"][slips:]])
        sheet.with_columns(outcome, reviewer=pl.lit(reviewer)).head(rows).write_excel(saved)

    said = {}
    for line in re.findall(r"^robust-agent (.*)", HOW_TO, re.M):
        if "first.xlsx" in line:
            fill("audit.xlsx", "first.xlsx", "first reader", 10_000)
            fill("audit.xlsx", "second.xlsx", "second reader", 100, slips=3)
        if "--adjudicate" in line:
            fill("ties.xlsx", "ties.xlsx", "adjudicator", 3)
        said[" ".join(line.split()[:2])] = command(*shlex.split(line)).out
    assert re.search(r"needs about [\d,]+ rows", said["audit draw"]) and "Fleiss" in said["audit status"]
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
