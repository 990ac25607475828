import numpy as np
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, recall_score

from robust_agent.sections.audits.estimates import pool
from tests.sections.audits.support import SINCE, UNTIL, audit, covers, flipped, unlabelled
from tests.support.models import BINARY, churn_log, model_report

MODEL = BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.6}]}


def weighted_log(rows, scale=1.0):
    """The few heavy rows are mostly wrong, and a third of the rows stand for none."""
    weight = np.random.default_rng(0).choice([0, 1, 30], rows, p=[0.33, 0.6, 0.07]) * scale
    return flipped(churn_log(rows).with_columns(sample_weight=weight), pl.col("sample_weight") > scale)


def test_an_audit_of_every_row_gives_scikit_learns_weighted_values(tmp_path):
    log = weighted_log(300).with_columns(version=pl.lit("v1"))
    shadow = log.select("id", "timestamp", version=pl.lit("v2"), shadow=True, prediction=pl.lit("stay"))
    with unlabelled(tmp_path, log) as agent:
        agent.ingest("churn", shadow)
        found = audit(agent, tmp_path / "a.csv", log, size=300)
        with agent.caught_up("churn") as work:
            of_shadow = pool(work, SINCE, UNTIL).within(SINCE, UNTIL, version="v2").estimate("accuracy")
    counted = log.filter(pl.col("sample_weight") > 0)["id"].cast(pl.String)
    assert set(pl.read_csv(tmp_path / "a.csv", infer_schema=False)["id"]) == set(counted)
    truth, weights = log["outcome"], {"sample_weight": log["sample_weight"]}
    recall = recall_score(truth, log["prediction"], pos_label="leave", **weights)
    assert found.metrics["recall"].value == pytest.approx(recall)
    assert of_shadow.value == pytest.approx(accuracy_score(truth, shadow["prediction"], **weights))


def test_a_sample_decides_on_the_weighted_window_at_any_scale(tmp_path_factory):
    goals = []
    for scale in (1, 1e-6):
        folder, log = tmp_path_factory.mktemp("scale"), weighted_log(2_000, scale)
        with unlabelled(folder, log, MODEL) as agent:
            audit(agent, folder / "a.csv", log, size=200)
            goals += model_report(agent).goals
    plain, scaled = goals
    assert accuracy_score(log["outcome"], log["prediction"]) > 0.7
    assert covers(
        plain, accuracy_score(log["outcome"], log["prediction"], sample_weight=log["sample_weight"])
    )
    assert (plain.verdict, plain.judged_on, scaled.verdict) == ("violated", "audits", "violated")
    assert (scaled.low, scaled.high) == pytest.approx((plain.low, plain.high))
