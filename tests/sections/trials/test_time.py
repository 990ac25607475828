"""Trials on days that differ, and with labels that do not represent the rows."""

import numpy as np
import polars as pl
import pytest

from robust_agent.core.times import DAY
from tests.sections.trials.field import RANDOMISED, SHADOW, day, served
from tests.support.models import BINARY

SINGLE = {"design": "single", "version": "v4", "goals": ["floor"]}
FLOOR = BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.8}]}


def daily(accuracies, first=0, a_day=1000):
    """Each day has exactly its accuracy, and the rows have no unit."""
    random, rows = np.random.default_rng(0), a_day * len(accuracies)
    right = np.concatenate([random.permutation(a_day) < its * a_day for its in accuracies])
    leaves = random.random(rows) < 0.4
    return pl.DataFrame(
        {
            "id": [f"r{first}-{row}" for row in range(rows)],
            "timestamp": (day(first) + np.arange(rows) * DAY // a_day).astype("datetime64[us]"),
            "version": "v4",
            "region": random.choice(["north", "south"], rows),
            "prediction": np.where(leaves == right, "leave", "stay"),
            "outcome": np.where(leaves, "leave", "stay"),
        }
    )


@pytest.mark.long
@pytest.mark.parametrize("design", [SINGLE, SHADOW], ids=["single", "shadow"])
def test_good_first_days_do_not_decide_a_trial_whose_level_is_on_the_limit(open_field, design):
    field, rows = open_field(FLOOR), daily([0.87, 0.86, 0.82, 0.74, 0.78, 0.73])
    field.start(design)
    field.ingest(rows, shadow=design is SHADOW)
    field.ingest(daily([0.8] * 6).with_columns(version=pl.lit("v3")))
    reports = [field.status(on) for on in (0.5, 1, 2, 3, 4, 6)]
    assert [report.decision for report in reports] == ["continue"] * 6
    assert "takes more days" in reports[1].reason


@pytest.mark.parametrize(
    ("accuracy", "before", "on", "decision"),
    [(0.85, 0, 1, "continue"), (0.85, 0, 6, "adopt"), (0.85, 14, 1, "adopt"), (0.5, 0, 0.5, "reject")],
    ids=["one day", "days that agree", "earlier days that agree", "a gross fault"],
)
def test_how_soon_steady_days_decide(open_field, accuracy, before, on, decision):
    field = open_field(FLOOR)
    field.start(SINGLE)
    field.ingest(daily([accuracy] * (before + 6), -before))
    assert field.status(on).decision == decision


@pytest.mark.parametrize("design", [SINGLE, SHADOW], ids=["single", "shadow"])
def test_no_mean_hides_a_collapse_and_no_interval_contradicts_the_verdict(open_field, design):
    field = open_field(FLOOR)
    field.start(design)
    field.ingest(daily([0.97] * 13 + [0.5], a_day=300), shadow=design is SHADOW)
    field.ingest(daily([0.8] * 14, a_day=300).with_columns(version=pl.lit("v3")))
    report = field.status(14)
    assert report.decision == "continue" and "surely" in report.reason
    for goal in report.goals:
        assert (goal.collapse.value, goal.estimate.low) == (0.5, None)


@pytest.mark.parametrize("design", [SINGLE, RANDOMISED], ids=["single", "randomised"])
def test_a_segment_without_labels_holds_the_decision_back(open_field, design):
    field = open_field(FLOOR | {"segments": ["region"]})
    field.start(design)
    in_the_north = pl.when(pl.col("region") == "north").then("outcome")
    field.ingest(served(4000, (0.6, 0.97)).with_columns(outcome=in_the_north))
    report = field.status()
    assert report.decision == "continue" and "south" in report.reason
