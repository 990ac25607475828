"""A regression's errors, estimated for the rows that have no label."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

from robust_agent.core.arrays import Categories, Inputs, Observations
from robust_agent.metrics.unlabelled.loss_model import fit_loss_model
from tests.metrics.logs import rows_of
from tests.support.models import ALWAYS, START, model_report, open_agent

MODEL = {"task": "regression", "reference": "reference.parquet"}


def deliveries(rows, week, far=0.3, noise=1):
    """Far deliveries are four times as hard to time."""
    rng = np.random.default_rng(week + 10)
    is_far, load = rng.random(rows) < far, rng.normal(size=rows)
    return pl.DataFrame(
        {
            "id": [f"{week}-{row}" for row in range(rows)],
            "timestamp": [START + timedelta(weeks=week + row / rows) for row in range(rows)],
            "zone": np.where(is_far, "far", "near"),
            "load": load,
            "prediction": 60 + 8 * load,
            "outcome": 60 + 8 * load + rng.normal(0, noise * np.where(is_far, 4, 1)),
        }
    )


def assert_covered(estimated, rows):
    pair, weights = (rows["outcome"], rows["prediction"]), rows.get_column("sample_weight", default=None)
    oracles = {
        "mae": sk.mean_absolute_error,
        "rmse": sk.root_mean_squared_error,
        "mape": sk.mean_absolute_percentage_error,
        "r2": sk.r2_score,
    }
    for name, oracle in oracles.items():
        low, truth, high = estimated[name].low, oracle(*pair, sample_weight=weights), estimated[name].high
        assert low < truth < high < 1.4 * low, name


@pytest.mark.long
def test_it_follows_a_harder_mix_until_labels_contradict_it(tmp_path):
    deliveries(4000, -1).write_parquet(tmp_path / "reference.parquet")
    first, changed = deliveries(3000, 0, far=0.8), deliveries(3000, 1, noise=2)
    first = first.with_columns(sample_weight=1 + 3 * (pl.col("zone") == "near"))
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'test.db'}", MODEL) as agent:
        agent.ingest("churn", first.drop("outcome"))
        assert_covered(model_report(agent).estimated, first)
        # The labels come later, and mostly for one zone, so the rows that wait are unlike them.
        early = (pl.col("zone") == "near") & (pl.col("load") < 1) | (pl.int_range(pl.len()) < 500)
        agent.ingest("churn", first.filter(early).select("id", "outcome"), outcomes=True)
        report = model_report(agent)
        assert report.estimation.rows == first.filter(~early).height
        assert_covered(report.estimated, first.filter(~early))
        assert "From the inputs of" in agent.report(ALWAYS).render("text")
        agent.ingest("churn", changed.with_columns(pl.when(pl.int_range(pl.len()) < 2900).then("outcome")))
        report = model_report(agent)
        assert (
            not report.estimated and "contradict the estimate: it put mae at" in report.estimation.withdrawn
        )


def test_compare_estimates_an_undated_file(tmp_path, command):
    later = deliveries(3000, 0, far=0.8)
    deliveries(4000, -1).drop("timestamp").write_csv(tmp_path / "reference.csv")
    later.drop("timestamp", "outcome").write_csv(tmp_path / "current.csv")
    found = command("compare", "reference.csv", "current.csv", "--format", "json").model()["estimated"]["mae"]
    assert found["low"] < sk.mean_absolute_error(later["outcome"], later["prediction"]) < found["high"]
    assert found["value"] == pytest.approx(np.sqrt(2 / np.pi) * (0.8 * 4 + 0.2), rel=0.07)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_few_telling_inputs_are_found_among_many_in_any_unit(size):
    rng, count = np.random.default_rng(0), 3000
    numeric = {f"x{at}": rng.normal(size=count) for at in range(40)}
    numeric["x39"][missing := rng.random(count) < 0.2] = np.nan
    numeric["x0"][:5], numeric["x1"][:] = np.inf, np.nan
    names = Categories(rng.integers(-1, 900, count).astype(np.int32), list(map(str, range(900))))
    rows = rows_of(np.zeros(count), size * rng.normal(0, np.where(missing, 5, 1)))
    inputs = Inputs(numeric, {"customer": names})
    model = fit_loss_model(Observations(None, rows, inputs))
    expected = model.expect(rows, inputs)[0] * model.usual / size / np.sqrt(2 / np.pi)
    assert [expected[missing].mean(), expected[~missing].mean()] == pytest.approx([5, 1], rel=0.15)


@pytest.mark.parametrize(("count", "error"), [(99, 1), (500, 0), (500, 1e300)])
def test_too_few_labels_no_error_or_an_enormous_one_give_no_estimate(count, error):
    assert (
        fit_loss_model(Observations(None, rows_of(np.zeros(count), np.full(count, error)), Inputs())) is None
    )
