"""The demo's benchmark: its network on fixed rows, under the kinds of fault that the week brought."""

from pathlib import Path

from robust_agent.api import Agent
from robust_agent.demo.traffic import FAULTY_INPUT, INPUTS, Traffic
from robust_agent.sections.benchmarks.report import BenchmarkReport

_ROWS = 2_000
_FILE = f"""\
name: sensor-faults
model: {{model}}
data: benchmark.parquet
versions:
  v1: model.py:predict
metric: recall
batch_size: {_ROWS}
perturbations:
  noise:
    severities: [0.05, 0.1, 0.25, 0.5]
  {FAULTY_INPUT}-reads-low:
    type: rescale
    inputs: {FAULTY_INPUT}
    direction: down
    severities: [0.1, 0.25, 0.5, 1.5]
"""
_MODEL = """\
from robust_agent.demo.traffic import Traffic

network = Traffic().network  # trained from the same seed as the one that served the week


def predict(rows):
    scores = network.scores(rows.to_numpy())
    return {"prediction": ["foliage" if score >= 0.5 else "other" for score in scores], "score": scores}
"""


def run(agent: Agent, model_name: str, traffic: Traffic, folder: Path) -> BenchmarkReport:
    (folder / "model.py").write_text(_MODEL)
    traffic.week(0, _ROWS, faulty=False).select(*INPUTS, "outcome").write_parquet(
        folder / "benchmark.parquet"
    )
    (folder / "benchmark.yaml").write_text(_FILE.format(model=model_name))
    return agent.benchmark(folder / "benchmark.yaml")
