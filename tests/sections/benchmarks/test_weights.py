import numpy as np
import polars as pl
import pytest
from sklearn.metrics import accuracy_score

from robust_agent.core.errors import UserError


def sound(batch):
    assert "sample_weight" not in batch.columns
    return np.where(batch["spend"] > 0, "leave", "stay")


def wrong_for_pros(batch):
    return np.where((batch["spend"] > 0) ^ (batch["plan"] == "pro"), "leave", "stay")


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_a_table_with_weights_is_judged_by_them(benchmark, table, tmp_path, scale):
    weight = table["plan"].replace_strict({"basic": 0, "plus": 1, "pro": 9}) * scale
    table.with_columns(sample_weight=weight).write_parquet(tmp_path / "data.parquet")
    goals = [{"name": "floor", "metric": "accuracy", "min": 0.5}]
    report = benchmark({"a": sound, "b": wrong_for_pros}, goals=goals, perturbations=[])
    a, b = report.versions.values()
    expected = [
        accuracy_score(table["outcome"], f(table), sample_weight=weight) for f in (sound, wrong_for_pros)
    ]
    assert [a.clean.estimate.value, b.clean.estimate.value] == pytest.approx(expected)
    assert (a.verdict, b.verdict) == ("met", "violated")
    assert b.against_first.drop.value == pytest.approx(expected[0] - expected[1])
    changed = np.average(table["plan"] == "pro", weights=weight)
    assert b.against_first.changed.value == pytest.approx(changed)


def test_a_bad_weight_is_refused_with_its_row(benchmark, table, tmp_path):
    table.with_columns(sample_weight=1 - pl.int_range(pl.len())).write_parquet(tmp_path / "data.parquet")
    with pytest.raises(UserError, match=r"row 3: .*not a weight"):
        benchmark({"a": sound})


def test_the_models_own_metrics_are_judged(benchmark, table):
    own = [
        {"name": "kept", "metric": "recall", "weight_by": "visits"},
        {"name": "lost", "mean": "CASE WHEN outcome <> prediction THEN visits ELSE 0 END"},
        {"name": "liked", "measurement": "rating"},
    ]
    limits = {"kept": {"min": 0.8}, "lost": {"max": 5}, "liked": {"min": 4}}
    goals = [{"name": name, "metric": name} | limit for name, limit in limits.items()]
    model = {
        "task": "binary",
        "classes": ["stay", "leave"],
        "positive": "leave",
        "metrics": own,
        "goals": goals,
    }
    report = benchmark({"v": lambda rows: np.where(rows["spend"] > 0, "leave", "stay")}, model, metric="lost")
    clean, wrong = report.versions["v"].clean, (table["spend"] > 0) != (table["outcome"] == "leave")
    assert clean.estimate.value == pytest.approx((wrong * table["visits"]).mean())
    assert clean.goals == {"kept": "met", "lost": "violated"}
    assert "judged in production only: liked" in report.notes[0]
