import sys

import numpy as np
import polars as pl
import pytest
import yaml

from tests.support.models import BINARY, open_agent


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def benchmark(tmp_path):
    """Runs a benchmark of these settings, with `functions` as versions."""

    def run(functions=None, model=BINARY, **settings):
        path = tmp_path / "benchmark.yaml"
        path.write_text(yaml.safe_dump({"name": "b", "data": "data.parquet"} | settings, sort_keys=False))
        with open_agent(tmp_path, f"sqlite:///{tmp_path / 'b.db'}", model) as agent:
            return agent.benchmark(path, functions)

    return run


@pytest.fixture
def table(tmp_path):
    """Customers leave when `spend` is positive, but for one in twenty."""
    random, rows = np.random.default_rng(0), 400
    spend = random.normal(0, 2, rows)
    frame = pl.DataFrame(
        {
            "spend": spend,
            "visits": random.integers(100, 900, rows),
            "plan": random.choice(["basic", "plus", "pro"], rows),
            "outcome": np.where((spend > 0) ^ (random.random(rows) < 0.05), "leave", "stay"),
        }
    )
    frame.write_parquet(tmp_path / "data.parquet")
    return frame
