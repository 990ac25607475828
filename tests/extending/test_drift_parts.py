"""A kind of input and a detector, each dropped as one file into a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

import robust_agent

HERE = Path(__file__).parent
CONFIGURATION = """
models:
  pages:
    task: regression
    features: {url: [link]}
    reference: reference.csv
"""
SCRIPT = """
import sys

from robust_agent.cli import main
from tests.drift import test_detectors as detectors
from tests.features import test_kinds as kinds

kinds.VALUES["url"] = lambda rng, changed: [
    f"https://{'new' if changed else 'old'}.example/{page}" for page in rng.zipf(1.2, kinds.ROWS)
]
for name, check in vars(kinds).items():
    if name.startswith("test_it"):
        check("url")
kinds.test_fingerprints_are_those_of_the_release()
detectors.test_it_is_quiet("shewhart", "ar1")
detectors.test_it_finds_a_gross_change_once("shewhart")

sys.argv[1:] = ["compare", "reference.csv", "served.csv", "--episodes", "--format", "json"]
main()
"""


def test_they_pass_the_shared_checks_and_reach_the_report(tmp_path):
    package = shutil.copytree(Path(robust_agent.__file__).parent, tmp_path / "robust_agent")
    shutil.copy(HERE / "feature_type.py", package / "features" / "url.py")
    shutil.copy(HERE / "detector.py", package / "drift" / "detectors" / "shewhart.py")
    (tmp_path / "robust-agent.yaml").write_text(CONFIGURATION)
    rng = np.random.default_rng(0)
    for file, host, start in (("reference.csv", "old", 1_700_000_000), ("served.csv", "new", 1_700_100_000)):
        links = [f"https://{host}.example/{page}" for page in rng.zipf(1.2, 600)]
        rows = {"timestamp": start + 60 * np.arange(600), "prediction": rng.normal(size=600), "link": links}
        pl.DataFrame(rows).write_csv(tmp_path / file)
    path = os.pathsep.join([str(tmp_path), str(HERE.parent.parent), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    (report,) = json.loads(done.stdout)["models"].values()
    link, (episode,) = report["drift"]["features"]["link"], report["drift"]["episodes"]
    assert (link["kind"], link["line"], link["unseen"]) == ("url", "host", {"new.example": 600})
    said = {change["description"] for change in episode["changes"]}
    assert "link: host: unseen category 'new.example' in 100% of rows" in said
