"""A kind of input and a detector, each dropped as one file into a copy of the package."""

import json

import numpy as np
import polars as pl
import pytest

from tests.support.extensions import run_with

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


@pytest.mark.long
def test_they_pass_the_shared_checks_and_reach_the_report(tmp_path):
    (tmp_path / "robust-agent.yaml").write_text(CONFIGURATION)
    rng = np.random.default_rng(0)
    for file, host, start in (("reference.csv", "old", 1_700_000_000), ("served.csv", "new", 1_700_100_000)):
        links = [f"https://{host}.example/{page}" for page in rng.zipf(1.2, 600)]
        rows = {"timestamp": start + 60 * np.arange(600), "prediction": rng.normal(size=600), "link": links}
        pl.DataFrame(rows).write_csv(tmp_path / file)
    examples = {"feature_type.py": "features/url.py", "detector.py": "drift/detectors/shewhart.py"}
    (report,) = json.loads(run_with(examples, SCRIPT, tmp_path))["models"].values()
    link, (episode,) = report["drift"]["features"]["link"], report["drift"]["episodes"]
    assert (link["kind"], link["line"], link["unseen"]) == ("url", "host", {"new.example": 600})
    said = {change["description"] for change in episode["changes"]}
    assert "link: host: unseen category 'new.example' in 100% of rows" in said
