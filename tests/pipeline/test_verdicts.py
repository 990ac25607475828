"""Goals through the whole path, above all with slow and one-sided labels."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import cohen_kappa_score, precision_score, recall_score

from robust_agent.core import times
from tests.support.models import BINARY, churn_log, days_ago, model_report, open_agent, with_reference

FRAUD = {"task": "binary", "classes": ["fine", "fraud"], "positive": "fraud"}
FRAUD_GOALS = [
    {"name": "catches", "metric": "recall", "min": 0.55},
    {"name": "precise", "metric": "precision", "min": 0.6},
]


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'verdicts.db'}"


def verdicts(report):
    return {goal.name: goal.verdict for goal in report.goals}


def payments(rows=300_000):
    """0.3% are fraud. Recall is 0.7, precision about 0.3, and a chargeback takes up to 45 days."""
    random = np.random.default_rng(3)
    fraud = random.random(rows) < 0.003
    flagged = random.random(rows) < np.where(fraud, 0.7, 0.005)
    timestamps = pl.Series(random.integers(90 * times.DAY, size=rows)).cast(pl.Duration("us")) + days_ago(90)
    delays = pl.Series(random.integers(45 * times.DAY, size=rows)).cast(pl.Duration("us"))
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "timestamp": timestamps,
            "prediction": np.where(flagged, "fraud", "fine"),
            "outcome": np.where(fraud, "fraud", "fine"),
            "charged_back": timestamps + delays,
        }
    )


@pytest.mark.long
def test_a_fraud_model_is_undecided_until_silence_has_a_meaning(tmp_path, sqlite):
    log = payments()
    chargebacks = log.filter(pl.col("charged_back") < days_ago(0), outcome="fraud")
    with open_agent(tmp_path, sqlite, FRAUD | {"goals": FRAUD_GOALS}) as agent:
        agent.ingest("churn", log.select("id", "timestamp", "prediction"))
        agent.ingest("churn", chargebacks.select("id", "outcome", timestamp="charged_back"), outcomes=True)
        before = model_report(agent, "30d")
    assert verdicts(before) == {"catches": "undecided", "precise": "undecided"}
    assert all("outcomes.default" in goal.reason for goal in before.goals)

    configured = FRAUD | {"goals": FRAUD_GOALS, "outcomes": {"wait": "45d", "default": "fine"}}
    with open_agent(tmp_path, sqlite, configured) as agent:
        after = model_report(agent, "30d")
    assert verdicts(after) == {"catches": "met", "precise": "violated"}
    assert abs(after.matured.until - days_ago(45)) < timedelta(minutes=5)
    truth = log.filter(pl.col("timestamp").is_between(after.matured.since, after.matured.until, "left"))
    for name, oracle in {"recall": recall_score, "precision": precision_score}.items():
        expected = oracle(truth["outcome"], truth["prediction"], pos_label="fraud")
        assert after.matured.metrics[name].value == pytest.approx(expected)


@pytest.mark.long
def test_silence_becomes_the_default_as_time_passes_and_a_late_label_corrects_it(
    tmp_path, database, monkeypatch
):
    log = churn_log(600, start=days_ago(3), span=timedelta(days=2))
    leavers = log.filter(outcome="leave").select("id", "outcome")
    model = with_reference(tmp_path, 500, outcomes={"wait": "4d", "default": "stay"}, segments=["region"])
    with open_agent(tmp_path, database, model) as agent:
        agent.ingest("churn", log.drop("outcome"))
        agent.ingest("churn", leavers.head(100), outcomes=True)
        assert model_report(agent).counts.labelled == 100
        real_now = times.now
        monkeypatch.setattr(times, "now", lambda: real_now() + 2 * times.DAY)
        assert 100 < model_report(agent).counts.labelled < 600
        monkeypatch.setattr(times, "now", lambda: real_now() + 4 * times.DAY)
        assert model_report(agent).counts.labelled == 600
        agent.ingest("churn", leavers, outcomes=True)
        report = model_report(agent)
    assert report.counts.labelled == 600
    for found, rows in ((report, log), (report.segments["region"]["west"], log.filter(region="west"))):
        expected = precision_score(rows["outcome"], rows["prediction"], pos_label="leave")
        assert found.metrics["precision"].value == pytest.approx(expected)


@pytest.mark.long
def test_a_goal_for_each_segment_names_the_one_that_breaks_it(tmp_path, sqlite):
    goals = [
        {"name": "each", "metric": "accuracy", "max_drop": 0.06, "each": "region"},
        {"name": "floor", "metric": "accuracy", "min": 0.6},
    ]
    broken = (
        pl.when((pl.col("region") == "west") & (pl.col("age") > 40))
        .then(pl.lit("stay"))
        .otherwise("prediction")
    )
    with open_agent(tmp_path, sqlite, with_reference(tmp_path, goals=goals)) as agent:
        agent.ingest("churn", churn_log(20_000).with_columns(prediction=broken))
        report = model_report(agent)
    assert (report.verdict, verdicts(report)) == ("violated", {"each": "violated", "floor": "met"})
    by_region = {value: finding.verdict for value, finding in report.goals[0].segments.items()}
    assert by_region == {"north": "met", "south": "met", "west": "violated"}
    assert "west" in report.conclusion
    assert any("west" in weak.description for weak in report.weak_segments)


def test_a_window_without_labels_is_undecided_and_has_an_estimate(tmp_path, sqlite):
    log = churn_log(10_000)
    model = with_reference(tmp_path, goals=[{"name": "floor", "metric": "accuracy", "min": 0.5}])
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log.drop("outcome"))
        report = model_report(agent)
    assert report.verdict == "undecided"
    assert report.metrics["accuracy"].value is None
    assert report.estimated["accuracy"].value == pytest.approx(
        (log["outcome"] == log["prediction"]).mean(), abs=0.015
    )


def test_two_versions_on_the_same_ids_are_paired_even_without_labels(tmp_path, sqlite):
    log = churn_log(5_000).drop("outcome")
    cautious = log.with_columns(
        prediction=pl.when(pl.col("score") > 0.7).then(pl.lit("leave")).otherwise(pl.lit("stay"))
    )
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", log, version="v1")
        agent.ingest("churn", cautious, version="v0", shadow=True)
        (pair,) = model_report(agent).pairs
    assert (pair.control, pair.candidate, pair.comparison.rows) == ("v1", "v0", 5_000)
    assert pair.comparison.kappa.value == pytest.approx(
        cohen_kappa_score(log["prediction"], cautious["prediction"])
    )


def test_no_goal_is_met_on_the_few_rows_that_could_be_read(tmp_path, sqlite, command):
    log = churn_log(1_500).with_columns(score=(pl.col("score") / (1 - pl.col("score"))).log())
    log.write_parquet(tmp_path / "logits.parquet")
    model = with_reference(tmp_path, 500, goals=[{"name": "floor", "metric": "recall", "min": 0.9}])
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log)
        (goal,) = model_report(agent).goals
    assert (goal.low > 0.9, goal.verdict, "set aside" in goal.reason) == (True, "undecided", True)
    command("compare", "reference.parquet", "logits.parquet", "--check", status=3)


def test_two_regression_versions_agree_by_their_correlation(tmp_path, sqlite):
    log = churn_log(200).select("id", "timestamp", prediction="age", other=pl.col("age") + pl.col("spend"))
    with open_agent(tmp_path, sqlite, {"task": "regression"}) as agent:
        agent.ingest("churn", log, version="v1")
        agent.ingest("churn", log.with_columns(prediction="other"), version="v2", shadow=True)
        report = agent.report("1990-01-01")
    expected = np.corrcoef(log["prediction"], log["other"])[0, 1]
    agreement = report.models["churn"].pairs[0].comparison.agreement
    assert (agreement.value, agreement.low) == (pytest.approx(expected), None)
    assert f"correlation is {expected:.3f}" in str(report)


def test_values_that_are_pooled_are_judged_one_by_one_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr("robust_agent.digests.digester.MAX_SEGMENT_VALUES", 1)
    sites = ["first"] * 2_000 + ["good"] * 1_000 + ["bad"] * 50
    log = churn_log(len(sites)).with_columns(site=pl.Series(sites), prediction=pl.lit("stay"))
    log = log.with_columns(outcome=pl.col("site").replace_strict({"bad": "leave"}, default="stay"))
    goal = {"name": "floor", "metric": "accuracy", "min": 0.7, "each": "site"}
    with open_agent(tmp_path, "sqlite:///a.db", BINARY | {"goals": [goal]}) as agent:
        agent.ingest("churn", log)
        (result,) = model_report(agent).goals
    assert (result.verdict, result.segments["bad"].verdict) == ("violated", "violated")


@pytest.mark.long
@pytest.mark.parametrize(("wild", "expected"), [(0, "violated"), (1e6, "undecided"), (1e300, "undecided")])
def test_one_wild_row_of_the_reference_does_not_let_everything_pass(tmp_path, sqlite, wild, expected):
    def forecasts(noise):
        log = churn_log(1000).drop("score")
        return log.with_columns(outcome="age", prediction=pl.col("age") + noise * pl.col("spend"))

    first = pl.int_range(pl.len()) == 0
    forecasts(1).with_columns(pl.col("outcome") + wild * first).write_parquet(tmp_path / "reference.parquet")
    goals = [{"name": metric, "metric": metric, "max_drop": 0.5} for metric in ("rmse", "mae")]
    goals.append({"name": "relative", "metric": "relative_max_error", "max": 0.1})
    model = {"task": "regression", "reference": "reference.parquet", "goals": goals}
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", forecasts(5))
        report = model_report(agent)
    assert set(verdicts(report).values()) == {expected}
    assert "held" not in [episode.performance for episode in report.drift.episodes]


@pytest.mark.long
@pytest.mark.parametrize(
    ("blocked", "holdout", "verdict"), [(0, 10, "met"), (1, 10, "met"), (1, 3, "undecided")]
)
def test_a_holdout_stands_for_the_blocked_rows_if_its_weights_add_up_to_them(
    tmp_path, blocked, holdout, verdict
):
    log = churn_log(20_000)
    flagged, let_through = pl.col("prediction") == "leave", pl.int_range(pl.len()) % 10 == 0
    log = log.with_columns(
        censored=flagged & ~let_through,
        sample_weight=pl.when(~flagged).then(1).when(let_through).then(holdout).otherwise(blocked) * 0.02,
    )
    known = log.filter(~pl.col("censored"))
    model = BINARY | {"goals": [{"name": "floor", "metric": "recall", "min": 0.6}]}
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'a.db'}", model) as agent:
        agent.ingest("churn", log.with_columns(outcome=pl.when(~pl.col("censored")).then("outcome")))
        report = model_report(agent)
    recall = recall_score(
        known["outcome"], known["prediction"], pos_label="leave", sample_weight=known["sample_weight"]
    )
    assert (report.metrics["recall"].value, report.verdict) == (pytest.approx(recall), verdict)


@pytest.mark.parametrize(("unlabelled", "verdict"), [("heavy", "undecided"), ("any", "met")])
def test_labels_must_hold_their_share_of_the_weight(tmp_path, unlabelled, verdict):
    place = pl.int_range(pl.len())
    heavy, missing = place % 10 == 0, place % (10 if unlabelled == "heavy" else 7) == 0
    log = churn_log(3_000).with_columns(
        sample_weight=pl.when(heavy).then(1000).otherwise(1), outcome=pl.when(~missing).then("outcome")
    )
    model = BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.6}]}
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'a.db'}", model) as agent:
        agent.ingest("churn", log)
        report = model_report(agent)
    assert (report.verdict, "of the weight" in (report.label_bias or "")) == (verdict, unlabelled == "heavy")
