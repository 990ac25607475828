"""The demo's benchmark: its network on fixed rows, under the kinds of fault that the week brought."""

from pathlib import Path

import numpy as np
import polars as pl

from robust_agent.api import Agent
from robust_agent.benchmarks.report import BenchmarkReport
from robust_agent.benchmarks.run import run_benchmark
from robust_agent.demo.traffic import FAULTY_INPUT, INPUTS, Traffic

_ROWS = 2_000
_FILE = f"""\
name: sensor-faults
model: {{model}}
data: benchmark.parquet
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


def run(agent: Agent, model_name: str, traffic: Traffic, folder: Path) -> BenchmarkReport:
    def network(batch: pl.DataFrame) -> dict[str, np.ndarray]:
        scores = traffic.network.scores(batch.to_numpy())
        return {"prediction": np.where(scores >= 0.5, "foliage", "other"), "score": scores}

    traffic.week(0, _ROWS, faulty=False).select(*INPUTS, "outcome").write_parquet(
        folder / "benchmark.parquet"
    )
    (folder / "benchmark.yaml").write_text(_FILE.format(model=model_name))
    return run_benchmark(agent.config, agent.database, folder / "benchmark.yaml", {"v1": network})
