import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

MODEL = {"task": "regression", "quantiles": [0.1, 0.5, 0.9], "baseline": "last_week"}
GOALS = [
    {"name": "covers", "metric": "interval_coverage", "min": 0.6},
    {"name": "sharp", "metric": "pinball_loss", "max_drop": 0.1},
    {"name": "beats", "metric": "relative_mae", "max": 1},
]
NOISE = {"noise": {"severities": [1]}}


@pytest.fixture
def sales(tmp_path):
    level, noise, other = np.random.default_rng(0).normal([[50], [0], [0]], [[10], [2], [6]], (3, 400))
    frame = pl.DataFrame({"level": level, "last_week": level + other, "outcome": level + noise})
    # What an earlier model logged must not pass for the version's.
    frame.with_columns(**{"quantile_0.1": 0, "quantile_0.9": 999}).write_parquet(tmp_path / "data.parquet")
    return frame


def forecast(rows, names=("prediction", "quantile_0.1", "quantile_0.5", "quantile_0.9")):
    return {name: rows["level"] + by for name, by in zip(names, (0, -2.5, 0, 2.5), strict=True) if name}


@pytest.mark.parametrize(
    ("version", "more"),
    [
        (forecast, {}),
        (lambda rows: pl.DataFrame(forecast(rows)).to_dicts(), {"features": {"numeric": ["level"]}}),
        (lambda rows: forecast(rows, (None, "quantile_0.10", "quantile_0.5", "quantile_0.9")), {}),
        (
            lambda rows: forecast(rows, ("mean", "quantile_0.1", "quantile_0.5", "upper")),
            {"columns": {"quantile_0.9": "upper"}},
        ),
    ],
)
def test_the_metrics_are_scikit_learns(benchmark, sales, version, more):
    data = {"path": "data.parquet", "inputs": ["level"]}
    found = benchmark({"v": version}, MODEL | more, data=data, goals=GOALS, perturbations=NOISE).versions["v"]
    level, baseline, outcome = sales
    losses = [
        sk.mean_pinball_loss(outcome, level + by, alpha=q) for q, by in ((0.1, -2.5), (0.5, 0), (0.9, 2.5))
    ]
    expected = {
        "pinball_loss": np.mean(losses),
        "interval_coverage": ((outcome - level).abs() <= 2.5).mean(),
        "relative_mae": sk.mean_absolute_error(outcome, level) / sk.mean_absolute_error(outcome, baseline),
    }
    assert {name: found.clean.metrics[name].value for name in expected} == pytest.approx(expected)
    assert found.verdict == "met"
    assert found.perturbations["noise"].breaks_at == dict.fromkeys(("covers", "sharp", "beats"), 1)


def test_a_metric_without_a_value_meets_no_goal(benchmark, sales):
    report = benchmark({"v": lambda rows: rows["level"]}, MODEL, goals=GOALS, perturbations=NOISE)
    assert report.versions["v"].clean.goals == {"covers": "undecided", "sharp": "undecided", "beats": "met"}
    assert report.versions["v"].perturbations["noise"].holds_to["sharp"] is None
    assert "v gave no quantile_0.1, quantile_0.5, quantile_0.9" in report.notes[-1]


def test_withholding_the_hard_rows_quantiles_meets_no_goal(benchmark, sales):
    def timid(rows):
        return forecast(rows) | {"quantile_0.9": np.where(rows["level"] > 60, np.nan, rows["level"] + 2.5)}

    clean = benchmark({"v": timid}, MODEL, goals=GOALS, perturbations=[]).versions["v"].clean
    assert clean.goals == {"covers": "undecided", "sharp": "undecided", "beats": "met"}


def test_data_without_the_baseline_says_so(benchmark, sales, tmp_path):
    sales.drop("last_week").write_parquet(tmp_path / "data.parquet")
    report = benchmark({"v": forecast}, MODEL, goals=GOALS, perturbations=[])
    assert report.versions["v"].clean.goals["beats"] == "undecided"
    assert "data.parquet has no last_week, so relative_mae has no value." in report.notes
