import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

from robust_agent.core.errors import UserError
from tests.support.models import BINARY, churn_log, days_ago, open_agent

SQLITE = "sqlite:///a.db"
LOG = churn_log(4000, start=days_ago(6), span=timedelta(days=5))


def swept(tmp_path, rows, at=(), model=BINARY):
    with open_agent(tmp_path, SQLITE, model) as agent:
        agent.ingest("churn", rows)
        return agent.thresholds("churn", at=at)


@pytest.mark.parametrize("logits", [False, True])
def test_the_figures_are_scikit_learns(tmp_path, logits):
    weight = np.random.default_rng(1).choice([1.0, 5.0], LOG.height)
    score = (pl.col("score") / (1 - pl.col("score"))).log() if logits else pl.col("score").round(2)
    rows = LOG.with_columns(score=score, sample_weight=weight)
    found = swept(tmp_path, rows, model=BINARY | {"scores": "logits" if logits else "probabilities"})
    truth = rows["outcome"] == "leave"
    assert len(found.thresholds) > 8
    for its in found.thresholds:
        flags = rows["score"] >= its.threshold
        expected = {
            "precision": sk.precision_score(truth, flags, sample_weight=weight),
            "recall": sk.recall_score(truth, flags, sample_weight=weight),
            "positive_rate": np.average(flags, weights=weight),
        }
        assert {name: its.metrics[name].value for name in expected} == pytest.approx(expected)
        assert its.flagged_a_day == pytest.approx(weight[flags].sum() / 5, rel=0.01)


def test_scores_that_crowd_together_still_get_a_spread(tmp_path):
    found = swept(tmp_path, LOG.with_columns(pl.col("score") ** 4 / 100))
    rates = [its.metrics["positive_rate"].value for its in found.thresholds]
    assert len(rates) > 4 and min(rates) < 0.03 and max(rates) > 0.25


def test_rows_that_were_blocked_flatter_no_threshold(tmp_path):
    """Only the rows that were let through have labels, so nothing shows what lies above the threshold."""
    blocked = pl.col("score") >= 0.5
    rows = LOG.with_columns(censored=blocked, outcome=pl.when(~blocked).then("outcome"))
    for its in swept(tmp_path, rows, [0.2, 0.4, 0.7]).thresholds:
        for name, oracle in {"recall": sk.recall_score, "precision": sk.precision_score}.items():
            found, true = its.metrics[name], oracle(LOG["outcome"] == "leave", LOG["score"] >= its.threshold)
            assert found.low is None or found.low <= true <= found.high, (its.threshold, name)


def test_labels_of_one_day_settle_no_goal(tmp_path):
    model = BINARY | {"goals": [{"name": "floor", "metric": "recall", "min": 0.6}]}
    early = LOG.with_columns(outcome=pl.when(pl.col("timestamp") < days_ago(5)).then("outcome"))
    for name, rows, verdict in (("all", LOG, "met"), ("early", early, "undecided")):
        (tmp_path / name).mkdir()
        found = swept(tmp_path / name, rows, [0.1], model)
        assert found.thresholds[0].goals == {"floor": verdict}


def test_a_score_just_under_the_threshold_is_not_flagged(tmp_path):
    rows = LOG[:3].drop("prediction").with_columns(score=pl.Series([0.89995, 0.9, float(np.float16(0.9))]))
    found = swept(tmp_path, rows, [0.9], BINARY | {"threshold": 0.9})
    assert found.served.flagged == found.thresholds[0].flagged == 2


def test_sets_of_labels(tmp_path):
    rng, names = np.random.default_rng(0), np.array(["a", "b", "c"])
    scores = rng.random((500, 3))
    truth = rng.random(scores.shape) < scores
    rows = LOG[:500].select("id", "timestamp", outcome=pl.Series([names[its].tolist() for its in truth]))
    rows = rows.with_columns(**{f"score_{name}": its for name, its in zip(names, scores.T, strict=True)})
    model = {"task": "multilabel", "classes": names.tolist(), "threshold": 0.5}
    (found,) = swept(tmp_path, rows, [0.3], model).thresholds
    assert found.metrics["f1_micro"].value == pytest.approx(
        sk.f1_score(truth, scores >= 0.3, average="micro")
    )


def test_what_cannot_be_tried_is_said(tmp_path, command):
    with pytest.raises(UserError, match="no scores were logged"):
        swept(tmp_path, LOG[:100].drop("score"))
    assert "from 0 to 1; 50 is not" in command("thresholds", "--at", "50", status=2).err
    assert "no stored prediction" in command("thresholds", "--since", "1h", status=2).err
    command("ingest", written(tmp_path, LOG[100:]))
    found = json.loads(command("thresholds", "--at", "0.3", "--format", "json").out)
    assert found["notes"] == ["100 rows have no score, and keep the answer that they were given."]


def written(folder, rows):
    rows.write_parquet(folder / "log.parquet")
    return folder / "log.parquet"


def test_the_users_own_metrics_follow_the_threshold(tmp_path):
    cost = "CASE WHEN prediction = 'leave' THEN 2 WHEN outcome = 'leave' THEN age ELSE 0 END"
    own = [
        {"name": "cost", "mean": cost, "better": "lower"},
        {"name": "caught", "metric": "recall", "weight_by": "age"},
    ]
    rows = LOG.with_columns(pl.col("age").abs())
    age, truth = rows["age"].to_numpy(), (rows["outcome"] == "leave").to_numpy()
    for its in swept(tmp_path, rows, [0.1, 0.8], BINARY | {"metrics": own}).thresholds:
        flags = (rows["score"] >= its.threshold).to_numpy()
        assert its.metrics["cost"].value == pytest.approx(np.where(flags, 2, age * truth).mean())
        assert its.metrics["caught"].value == pytest.approx(sk.recall_score(truth, flags, sample_weight=age))


def test_a_weighted_positive_rate_follows_the_threshold(tmp_path):
    model = BINARY | {
        "metrics": [{"name": "held", "metric": "positive_rate", "weight_by": "age"}],
        "goals": [{"name": "few", "metric": "held", "max": 0.4}],
    }
    found = swept(tmp_path, LOG, [0.1, 0.9], model)
    expected = [np.average(LOG["score"] >= at, weights=LOG["age"].clip(0)) for at in (0.1, 0.9)]
    assert [its.metrics["held"].value for its in found.thresholds] == pytest.approx(expected)
    assert [its.goals for its in found.thresholds] == [{"few": "violated"}, {"few": "met"}]
