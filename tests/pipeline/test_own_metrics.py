"""The metrics that a configuration defines, from the stored rows to every output."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

from tests.support.models import BINARY, churn_log, model_report, open_agent

COST = "CASE WHEN outcome = 'leave' AND prediction = 'stay' THEN amount ELSE 0 END"
OWN = [
    {"name": "value_caught", "metric": "recall", "weight_by": "amount"},
    {"name": "cost", "better": "lower", "mean": COST},
    {"name": "offers", "better": "lower", "mean": "score > 0.8"},
    {"name": "helpful", "measurement": "rating"},
]
MODEL = BINARY | {"metrics": OWN, "segments": ["region"]}


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'own.db'}"


def payments(rows=2000, seed=0, **more):
    random = np.random.default_rng(seed + 100)
    rating = pl.Series(np.where(random.random(rows) < 0.3, random.integers(1, 6, rows), np.nan)).fill_nan(
        None
    )
    return churn_log(rows, seed, **more).with_columns(amount=random.lognormal(3, 1, rows), rating=rating)


def expected(log):
    known = log.drop_nulls("outcome")
    missed = (pl.col("outcome") == "leave") & (pl.col("prediction") == "stay")
    caught = sk.recall_score(
        known["outcome"], known["prediction"], pos_label="leave", sample_weight=known["amount"]
    )
    return {
        "value_caught": caught,
        "cost": known.select((missed * pl.col("amount")).mean()).item(),
        "offers": (log["score"] > 0.8).mean(),
        "helpful": log["rating"].mean(),
    }


def values(found):
    return pytest.approx({own["name"]: found.metrics[own["name"]].value for own in OWN})


def rate(agent, log, timestamp=None):
    collector = agent.collector("churn")
    for id, rating in log.select("id", "rating").drop_nulls().rows():
        collector.measurement(id, "rating", rating, timestamp)
    collector.close()


def test_late_and_corrected_outcomes_and_measurements_count(tmp_path, database):
    log = payments()
    with open_agent(tmp_path, database, MODEL) as agent:
        rate(agent, log[:500], "2026-04-01")
        agent.ingest("churn", log.drop("outcome", "rating"))
        early = model_report(agent).metrics
        assert early["helpful"].value == pytest.approx(log[:500]["rating"].mean())
        assert early["cost"].reason == "no labels have arrived"
        agent.ingest("churn", log.select("id", "outcome", "timestamp"), outcomes=True)
        rate(agent, log[500:], "2026-04-01")
        report = model_report(agent)
        assert expected(log) == values(report)
        assert expected(log.filter(region="west")) == values(report.segments["region"]["west"])
        mended = log[:300].with_columns(outcome=pl.lit("leave"), rating=6 - pl.col("rating"))
        agent.ingest("churn", mended.select("id", "outcome"), outcomes=True)
        rate(agent, mended, "2026-04-02")
        assert expected(pl.concat([mended, log[300:]])) == values(model_report(agent))


def test_a_new_metric_is_computed_for_the_stored_rows_and_the_reference(tmp_path, sqlite):
    log, before = payments(), payments(150, seed=1)
    before.write_parquet(tmp_path / "reference.parquet")
    with open_agent(tmp_path, sqlite, BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", log.drop("rating"))
        rate(agent, log)
        model_report(agent)
    with open_agent(tmp_path, sqlite, BINARY | {"reference": "reference.parquet", "metrics": OWN}) as agent:
        report = model_report(agent)
        assert expected(log) == values(report)
        assert expected(before) == pytest.approx(
            {name: report.reference[name].value for name in expected(log)}
        )
        assert len(report.references) == 1
        for form in ("text", "markdown", "html"):
            assert all(own["name"] in agent.report("1990-01-01").render(form) for own in OWN)
