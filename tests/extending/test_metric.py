"""A metric, dropped as one file into a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import robust_agent

CONFIGURATION = """
models:
  demand:
    task: regression
    segments: [store]
    goals: [{name: near, metric: within_tenth, min: 0.5}]
"""


def test_it_reaches_the_report_its_segments_and_a_goal(tmp_path):
    package = shutil.copytree(Path(robust_agent.__file__).parent, tmp_path / "robust_agent")
    shutil.copy(Path(__file__).with_name("metric.py"), package / "metrics" / "families" / "within_tenth.py")
    (tmp_path / "robust-agent.yaml").write_text(CONFIGURATION)
    rng = np.random.default_rng(0)
    predicted, weight, store = rng.normal(100, 10, 600), rng.uniform(1, 3, 600), rng.choice(["a", "b"], 600)
    rows = {"prediction": predicted, "outcome": 100.0, "sample_weight": weight, "store": store}
    pl.DataFrame(rows).write_csv(tmp_path / "rows.csv")
    done = subprocess.run(
        [sys.executable, "-m", "robust_agent", "compare", "rows.csv", "rows.csv", "--format", "json"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    (report,) = json.loads(done.stdout)["models"].values()
    for found, among in ((report, 1), (report["segments"]["store"]["a"], store == "a")):
        expected = np.average(abs(predicted - 100) <= 10, weights=weight * among)
        assert found["metrics"]["within_tenth"]["value"] == pytest.approx(expected)
    assert [goal["verdict"] for goal in report["goals"]] == ["met"]
