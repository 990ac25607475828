"""Selective labels, from the records to the verdict."""

import numpy as np
import polars as pl

from tests.support.models import days_ago, model_report, open_agent

FRAUD = {"task": "binary", "classes": ["fine", "fraud"], "positive": "fraud"}
PRECISE = {"name": "precise", "metric": "precision", "min": 0.7}


def test_blocked_payments_are_no_false_positives_until_they_are_cleared(tmp_path):
    place = np.arange(2000)
    log = pl.DataFrame({"id": place, "prediction": np.where(place % 20, "fine", "fraud")})
    log = log.with_columns(timestamp=days_ago(11) - pl.duration(minutes=3 * pl.col("id")))
    model = FRAUD | {"goals": [PRECISE], "outcomes": {"wait": "10d", "default": "fine"}}
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/a.db", model) as agent:
        agent.ingest("churn", log)
        agent.ingest("churn", pl.DataFrame({"id": [1, 2, 3], "outcome": "fraud"}), outcomes=True)
        (silent,) = model_report(agent, "7d").goals
        cleared = log.filter(prediction="fraud").select("id", outcome=pl.lit("fine"))
        agent.ingest("churn", cleared, outcomes=True)
        (reviewed,) = model_report(agent, "7d").goals
    assert (silent.verdict, "`censored`" in silent.reason, reviewed.verdict) == (
        "undecided",
        True,
        "violated",
    )


def test_one_run_of_forecasts_is_not_judged_on_its_first_days(tmp_path):
    shop, ahead = np.divmod(np.arange(700), 7)
    log = pl.DataFrame({"id": np.arange(700), "prediction": 100.0 + shop % 9})
    log = log.with_columns(outcome_id="s" + pl.col("id").cast(pl.String), timestamp=days_ago(2))
    sales = log.filter(ahead < 2).select(id="outcome_id", outcome=pl.col("prediction") + pl.col("id") % 3)
    model = {"task": "regression", "goals": [{"name": "close", "metric": "mae", "max": 2}]}
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/a.db", model) as agent:
        agent.ingest("churn", log)
        agent.ingest("churn", sales, outcomes=True)
        (goal,) = model_report(agent, "7d").goals
    assert (goal.verdict, "horizon" in goal.reason) == ("undecided", True)


def test_the_first_labels_of_a_burst_do_not_decide_a_long_window(tmp_path):
    place = pl.col("id")
    log = pl.DataFrame({"id": np.arange(1500), "prediction": ["fine", "fraud"] * 750}).with_columns(
        timestamp=days_ago(2).replace(minute=0) + pl.duration(seconds=place),
        outcome=pl.when(place < 40).then("prediction"),
    )
    model = FRAUD | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.8}]}
    with open_agent(tmp_path, f"sqlite:///{tmp_path}/a.db", model) as agent:
        agent.ingest("churn", log)
        (goal,) = model_report(agent, "7d").goals
    assert (goal.verdict, goal.reason[:12]) == ("undecided", "no row since")
