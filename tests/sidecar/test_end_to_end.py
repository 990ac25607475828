"""A real log through the collector, the sidecar and a real Prometheus."""

import json

import polars as pl

from robust_collectors import Collector
from tests.support.models import settings
from tests.support.real_logs import assert_agrees, expectations, expected_values
from tests.support.servers import Prometheus, Sidecar, eventually, program, run_command


def test_prometheus_scrapes_what_scikit_learn_computed(shared_data, tmp_path, database):
    program("prometheus")
    folder = shared_data / "occupancy"
    expected = expectations(folder)
    model = {
        "task": "binary",
        "classes": expected["classes"],
        "positive": expected["positive_class"],
        "reference": str(folder / "reference.parquet"),
    }
    sidecar = Sidecar(tmp_path, settings(database, {"room": model}, interval="1s", windows=["1h", "100y"]))
    with sidecar, Prometheus(tmp_path, f"127.0.0.1:{sidecar.port}") as prometheus:
        with Collector("room", url=sidecar.url, spool=tmp_path / "spool") as log:
            for row in pl.read_parquet(folder / "predictions.parquet").iter_rows(named=True):
                record = {name: row.pop(name) for name in ("id", "timestamp", "prediction", "score")}
                log.prediction(row, **record)
            for row in pl.read_parquet(folder / "outcomes.parquet").iter_rows(named=True):
                log.outcome(**row)
            assert log.flush(timeout=60)

        def scraped(expression):
            return [float(series["value"][1]) for series in prometheus.query(expression)]

        eventually(lambda: scraped("robust_outcomes_total") == [expected["rows"]["outcomes"]])
        production = expected["metrics"]["production"]
        for name, value in expected_values(production).items():
            assert scraped(f'robust_{name}{{model="room",window="100y"}}') == [value], name
        assert scraped('robust_accuracy{window="1h"}') == []
        assert scraped('robust_predictions_total{model="room"}') == [expected["rows"]["predictions"]]

        beside_it = run_command(
            tmp_path, "report", "--since", "100y", "--format", "json", "--config", sidecar.config
        )
        report = json.loads(beside_it.stdout)["models"]["room"]
        assert_agrees(report["metrics"], production)
        assert report["drift"]["episodes"]
        assert sidecar.stop() == 0
    assert "Traceback" not in sidecar.log.read_text()
