import json

import pytest

LOGS = ["electricity", "occupancy", "beijing_pm25", "beijing_pollutants", "bike_sharing", "metro_traffic"]


def expectations(folder):
    return json.loads((folder / "expected.json").read_text())


def expected_values(expected):
    """Each metric of one part of expected.json, within its tolerance."""
    return {
        name: pytest.approx(
            value, rel=0, abs=1e-4 if name.startswith(("roc_auc", "average_precision")) else 1e-9
        )
        for name, value in expected.items()
        if name not in ("n", "tp", "fp", "tn", "fn")
    }


def assert_agrees(metrics, expected):
    wanted = expected_values(expected)
    assert {name: metrics[name]["value"] for name in wanted} == wanted
