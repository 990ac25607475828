"""A section, dropped as one file into a copy of the package."""

import pytest

from tests.support.extensions import run_with

SCRIPT = """
import pickle
from pathlib import Path

from robust_agent.compare import Comparison
from robust_agent.readers.files.reader import sources
from robust_agent.sections.measuring import compute_results
from tests.support.models import churn_log, days_ago, open_agent
import polars as pl

log = churn_log(40, start=days_ago(7.1)).with_columns(version=pl.Series(["a"] * 30 + ["<b>"] * 10))
log.write_parquet("log.parquet")
with open_agent(Path(), "sqlite:///test.db") as agent:
    agent.ingest("churn", log)
    report = agent.report("8d")
    with agent.caught_up("churn") as context:
        series = compute_results(context, ["8d"], agent.config.interval, None).windows["8d"].series
    files = sources(["log.parquet"])
    compared = Comparison("churn", agent.config.model("churn"), "log", files).report("log", files)

for found in (report, compared, pickle.loads(pickle.dumps(report))):
    assert found.models["churn"].shares == found["models"]["churn"]["shares"] == {"a": 0.75, "<b>": 0.25}
assert "<b>: 25%" in report.render("text") and r"\\<b\\>: 25%" in report.render("markdown")
assert "&lt;b&gt;: 25%" in report.render("html")
assert sorted(series["robust_version_share_ratio"][1].values()) == [0.25, 0.75]
assert report.models["churn"].failures == {}
"""


@pytest.mark.long
def test_it_reaches_every_format_the_gauges_and_compare(tmp_path):
    run_with({"section.py": "sections/contents/shares.py"}, SCRIPT, tmp_path)
