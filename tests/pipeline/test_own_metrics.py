"""The metrics that a configuration defines, from the stored rows to every output."""

import dataclasses
import json
import re
from datetime import timedelta
from pathlib import Path
from unittest.mock import ANY

import msgspec
import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

from benchmarks import own_intervals
from robust_agent.config.load import load_config
from robust_agent.config.metrics import OTHER_GAUGES
from robust_agent.config.schema import Model
from robust_agent.core.errors import ConfigError, UserError
from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.measure import LACKING, measure
from robust_agent.metrics.summary import merge, summarise
from robust_agent.pipeline.fold import fold
from robust_agent.pipeline.tree import rebuild_stale
from robust_agent.records.clean import clean_predictions
from robust_agent.records.observe import to_rows
from robust_agent.render.prometheus import Exporter
from robust_agent.server.scheduler import Scheduler
from robust_agent.tasks.own import OwnMetric
from tests.metrics import logs
from tests.sections.audits.support import audit, unlabelled
from tests.support.measurements import post_measurements
from tests.support.models import BINARY, START, churn_log, days_ago, model_report, open_agent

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
    sent = log.select("id", name=pl.lit("rating"), value="rating", timestamp=pl.lit(timestamp)).drop_nulls(
        "value"
    )
    assert not post_measurements(agent, sent.write_json().encode()).rejected


@pytest.mark.long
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


@pytest.mark.long
def test_a_measurement_counts_once_whenever_it_comes(tmp_path, sqlite, monkeypatch):
    """In busy buckets; after an input of its name; before default outcomes; and while a job is under way."""
    monkeypatch.setattr("robust_agent.pipeline.tree.SPLIT_ROWS", 200)
    log = payments(900, span=timedelta(days=2))
    model = MODEL | {"outcomes": {"wait": "1d", "default": "stay"}, "features": {"numeric": ["age"]}}
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log[:300].with_columns(rating=pl.col("rating") * 9))
        agent.ingest("churn", log[300:600].drop("rating", "outcome"))
        model_report(agent)
        rate(agent, log[:450])
        agent.ingest("churn", log[600:].drop("rating"))
        with agent.caught_up("churn") as job:
            agent.ingest("churn", log[300:600].select("id", "outcome"), outcomes=True)
            rate(agent, log[450:])
            fold(job)
            rebuild_stale(job)
        assert expected(log) == values(found := model_report(agent))
        assert f"of the {log['rating'].count()} of 900 rows" in found.metrics["helpful"].note


@pytest.mark.long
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
        assert "rating" not in report.drift.features
        for form in ("text", "markdown", "html"):
            assert all(own["name"] in agent.report("1990-01-01").render(form) for own in OWN)


def test_expired_days_keep_the_metrics_that_they_had_and_say_which_they_lack(tmp_path, sqlite):
    log = payments(300, start=days_ago(20), span=timedelta(days=19))
    with open_agent(tmp_path, sqlite, BINARY | {"metrics": OWN[:2]}, retention={"rows": "7d"}) as agent:
        agent.ingest("churn", log)
        before = model_report(agent).metrics
    renamed = [OWN[0] | {"name": "saved"}, OWN[1] | {"mean": f"2 * {COST}"}, OWN[2]]
    with open_agent(tmp_path, sqlite, BINARY | {"metrics": renamed}, retention={"rows": "7d"}) as agent:
        after = model_report(agent).metrics
        assert after["accuracy"].value == before["accuracy"].value
        assert after["saved"].value == pytest.approx(before["value_caught"].value)
        assert (after["cost"], after["offers"]) == (LACKING, LACKING)
        since = days_ago(5)
        recent = expected(log.filter(pl.col("timestamp") >= since))
        assert model_report(agent, since).metrics["cost"].value == pytest.approx(2 * recent["cost"])


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("f1", lambda y, p, s, w: sk.f1_score(y, p, sample_weight=w)),
        ("mcc", lambda y, p, s, w: sk.matthews_corrcoef(y, p, sample_weight=w)),
        ("roc_auc", lambda y, p, s, w: sk.roc_auc_score(y, s, sample_weight=w)),
        ("brier", lambda y, p, s, w: sk.brier_score_loss(y, s, sample_weight=w)),
        ("positive_rate", lambda y, p, s, w: np.average(p, weights=w)),
    ],
)
def test_weight_by_multiplies_the_sample_weight(metric, oracle):
    log = payments(600).with_columns(sample_weight=pl.int_range(pl.len()) % 3)
    found = measured(log, {"name": "mine", "metric": metric, "weight_by": "amount"})
    sides = [(log[name] == "leave").to_numpy() for name in ("outcome", "prediction")]
    weights = (log["amount"] * log["sample_weight"]).to_numpy()
    assert found.value == pytest.approx(oracle(*sides, log["score"], weights), rel=1e-4)
    assert found.low < found.value < found.high


@pytest.mark.parametrize("task", logs.TASKS, ids=lambda task: task.kind)
def test_equal_weights_change_no_metric(task):
    plain = [name for name in metrics_for(task) if "max_error" not in name]
    task = replace(task, own=tuple(OwnMetric(name=f"w_{it}", metric=it, weight_by="w") for it in plain))
    rows = logs.random_rows(task, 400)
    rows = dataclasses.replace(rows, own={task.own[0].weights.tag: np.full(400, 7.0)})
    found = measure(task, summarise(task, rows))
    assert {it: found[f"w_{it}"].value for it in plain} == pytest.approx(
        {it: found[it].value for it in plain}
    )


def measured(log, own):
    model = msgspec.convert(BINARY | {"metrics": [own]}, Model)
    task, rows = model.as_task(), to_rows(clean_predictions(log, model, now=0).rows, model)
    parts = [summarise(task, rows[:20]), summarise(task, rows[20:])]
    return measure(task, merge(task, parts))[own["name"]]


@pytest.mark.parametrize(
    ("mean", "value"),
    [
        ("GREATEST(x, 3)", (10 + 3 + 3 + 3) / 4),
        ("CASE WHEN x > 0 THEN x ELSE 0 END * 2", 6),
        ("CAST(x AS DOUBLE)", 4),
        ("10 / x", 3),
        ("paid", 0.5),
        ("region = 'north'", 0.25),
    ],
)
def test_a_row_without_a_number_is_left_out(mean, value):
    columns = {"x": ["10", "2", "unknown", "0"], "paid": ["true", "false", "yes", "no"]}
    log = pl.DataFrame(columns | {"region": ["north", "7", "8", "west"], "prediction": ["stay"] * 4})
    assert measured(log, {"name": "mine", "mean": mean}).value == pytest.approx(value)


def test_no_cost_so_far_is_no_proof_that_costs_are_small():
    log = payments(200).with_columns(outcome="prediction")
    assert measured(log, OWN[1]) == Estimate(0.0, reason=ANY)
    fine = {"name": "fine", "mean": "CASE WHEN outcome = prediction THEN 0 ELSE 50 END"}
    assert measured(log, fine).high == pytest.approx(50 * proportion_confint(0, 200, method="wilson")[1])


@pytest.mark.parametrize("amounts", ["lognormal 2", "Pareto 1.5"])
def test_intervals_hold_heavy_tails(amounts):
    found = own_intervals.coverage(np.random.default_rng(5), own_intervals.AMOUNTS[amounts], 0.3, 500, 100)
    assert all(share >= 0.9 and given > 90 for share, given in found.values()), found


@pytest.mark.parametrize(
    ("own", "complaint"),
    [
        ({"mean": "amount +"}, "no SQL expression"),
        ({"mean": "SUM(amount)"}, "no function of one row"),
        ({"mean": "(SELECT 1 FROM read_csv('a.csv'))"}, "only the row itself"),
        ({"mean": "LOWER(region)"}, "must give a number"),
        ({"mean": "prediction"}, "must give a number"),
        ({"mean": "outcome = 'leav'"}, "did you mean .?leave"),
        ({"mean": "timestamp > '7d'"}, "moves with the clock"),
        ({"mean": "1"}, "names no field"),
        ({"mean": "a", "measurement": "b"}, "takes one of"),
        ({"metric": "recall"}, "needs `weight_by`"),
        ({"metric": "recal", "weight_by": "amount"}, "not a metric"),
        ({"metric": "recall", "weight_by": "amount *"}, "no SQL expression"),
        ({"name": "recall", "mean": "a"}, "built-in"),
        ({"name": "recall_low", "mean": "a"}, "another gauge"),
        ({"name": "a b", "mean": "a"}, "names a gauge"),
    ],
)
def test_a_bad_metric_is_refused_with_its_line(tmp_path, own, complaint):
    path, text = tmp_path / "robust-agent.yaml", json.dumps({"name": "mine"} | own)
    model = "task: binary", "classes: [stay, leave]", "positive: leave", "metrics:", f"- {text}"
    path.write_text("\n    ".join(["models:\n  m:", *model]))
    with pytest.raises(ConfigError, match=rf"line 7: .*{complaint}"):
        load_config(path)


def test_no_metric_can_take_the_name_of_a_gauge():
    table = (Path(__file__).parents[2] / "docs" / "prometheus.md").read_text()
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    assert len(names) > 80
    assert [name for name in names if not OTHER_GAUGES.fullmatch(name)] == []


@pytest.mark.long
def test_goals_gauges_and_compare(tmp_path, sqlite, command):
    log, model = payments(seed=2), MODEL | {"reference": "reference.parquet"}
    payments(seed=1).with_columns(pl.col("rating") + 1).write_parquet(tmp_path / "reference.parquet")
    model["goals"] = [
        {"name": "cheap", "metric": "cost", "max": 20, "each": "region"},
        {"name": "caught", "metric": "value_caught", "min": 0.95},
        {"name": "liked", "metric": "helpful", "max_drop": 0.2},
    ]
    with open_agent(tmp_path, sqlite, model, windows=["9999d"]) as agent:
        agent.ingest("churn", log)
        assert [goal.verdict for goal in model_report(agent).goals] == ["met", "violated", "violated"]
        scheduler = Scheduler(agent.config, agent.database)
        exporter = Exporter(scheduler.status)
        scheduler._refresh("churn")
        scrape = exporter.scrape().decode()
    for name, value in expected(log).items():
        assert float(re.search(rf"^robust_{name}{{.*}} (.*)", scrape, re.MULTILINE)[1]) == pytest.approx(
            value
        )
        assert f"robust_segment_{name}_low{{" in scrape
    log.write_parquet(tmp_path / "now.parquet")
    options = "--config", "robust-agent.yaml", "--format", "json"
    compared = command("compare", "reference.parquet", "now.parquet", *options).model()
    assert {name: compared["metrics"][name]["value"] for name in expected(log)} == pytest.approx(
        expected(log)
    )
    assert [goal["verdict"] for goal in compared["goals"]] == ["met", "violated", "violated"]


def test_labels_that_follow_the_amount_cannot_show_the_money_caught(tmp_path, sqlite):
    """A twentieth of the rows hold most of the money, and have no labels."""
    large = pl.int_range(pl.len()) % 20 == 0
    log = payments(6000).with_columns(
        region=pl.when(large).then(pl.lit("firms")).otherwise("region"),
        amount=pl.when(large).then(5000).otherwise("amount"),
        outcome=pl.when(~large).then("outcome"),
    )
    goals = [{"name": name, "metric": name, "min": 0.6} for name in ("recall", "value_caught")]
    with open_agent(tmp_path, sqlite, MODEL | {"goals": goals}) as agent:
        agent.ingest("churn", log)
        assert [goal.verdict for goal in model_report(agent).goals] == ["met", "undecided"]


def test_an_audit_gives_them(tmp_path):
    log, goals = payments(), [{"name": "cheap", "metric": "cost", "max": 30}]
    with unlabelled(tmp_path, log, MODEL | {"goals": goals}) as agent:
        audit(agent, tmp_path / "audit.csv", log, size=400, goal="cheap")
        report = model_report(agent)
    for name in ("cost", "value_caught"):
        assert report.audits[0].metrics[name].low < expected(log)[name] < report.audits[0].metrics[name].high
    assert (report.goals[0].verdict, report.goals[0].judged_on) == ("met", "audits")


def test_a_shadow_has_no_share_in_a_rating(tmp_path, sqlite):
    log = payments(300)
    with open_agent(tmp_path, sqlite, MODEL) as agent:
        agent.ingest("churn", log.drop("rating"), version="v1")
        agent.ingest("churn", log.select("id", "timestamp", prediction="outcome"), version="v2", shadow=True)
        rate(agent, log)
        report = model_report(agent)
    assert expected(log) == values(report.versions["v1"])
    assert report.versions["v2"].metrics["helpful"].value is None
    assert report.pairs[0].comparison.difference["cost"].value == pytest.approx(-expected(log)["cost"])


def test_explain_says_that_it_cannot(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite, MODEL) as agent, pytest.raises(UserError, match="try recall"):
        agent.explain("churn", metric="value_caught")


def losses(agent):
    episodes = model_report(agent).drift.episodes
    return [(episode, it) for episode in episodes for it in episode.changes if it.kind == "loss"]


@pytest.mark.long
def test_falling_ratings_raise_the_loss_alarm_though_they_come_late(tmp_path, database):
    """With no reference and no outcomes. They fall on day 14, and recover on day 21."""
    log, day = payments(6000, span=timedelta(days=28)).drop("outcome"), timedelta(days=1)
    bad = pl.col("timestamp").is_between(START + 14 * day, START + 21 * day)
    log = log.with_columns(rating=pl.when(bad).then((pl.col("rating") / 2).ceil()).otherwise("rating"))
    with open_agent(tmp_path, database, MODEL) as agent:
        agent.ingest("churn", log.drop("rating"))
        rate(agent, log.filter(pl.col("timestamp") < START + 14 * day))
        assert losses(agent) == []
        rate(agent, log.filter(bad))
        ((episode, change),) = losses(agent)
        assert (change.signal, change.ended, episode.performance) == ("helpful", None, "fell")
        assert abs(change.onset - (START + 14 * day)) < day / 2
        assert f"to {log.filter(bad)['rating'].mean():.3g}" in change.description
        assert set(log.filter(pl.col("id").is_in(change.examples))["rating"]) == {1}
        rate(agent, log)
        ((later, change),) = losses(agent)
        assert later.id == episode.id and abs(change.ended - (START + 21 * day)) < day


@pytest.mark.long
def test_missing_the_large_amounts_alarms_until_it_is_accepted(tmp_path, sqlite, command):
    """Few rows change, so the error rate hardly moves."""
    log, day = payments(24_000, span=timedelta(days=12)), timedelta(days=1)
    payments(8000, seed=1, start=START - 7 * day).write_parquet(tmp_path / "reference.parquet")
    missed = (
        (pl.col("timestamp") > START + 4 * day) & (pl.col("amount") > 90) & (pl.col("prediction") == "stay")
    )
    log = log.with_columns(outcome=pl.when(missed).then(pl.lit("leave")).otherwise("outcome")).drop("rating")
    with open_agent(
        tmp_path, sqlite, BINARY | {"metrics": OWN[:2], "reference": "reference.parquet"}
    ) as agent:
        agent.ingest("churn", log[:18_000])
        found = losses(agent)
        assert {change.signal for _, change in found} == {"value_caught", "cost"}
        command("episode", "accept", found[0][0].id)
        agent.ingest("churn", log[18_000:])
        assert [bool(change.ended) for _, change in losses(agent)] == [True] * len(found)


def test_a_goals_metric_takes_part_in_an_episodes_performance(tmp_path, sqlite):
    payments(4000, seed=1, start=START - timedelta(days=7)).write_parquet(tmp_path / "reference.parquet")
    log = payments(280).with_columns(pl.col("age") + 30, pl.col("score").sqrt())
    goals = [{"name": "few", "metric": "offers", "max": 0.26}]
    model = BINARY | {"metrics": OWN[2:3], "goals": goals, "reference": "reference.parquet"}
    with open_agent(tmp_path, sqlite, model | {"drift": {"min_shift": 1}}) as agent:
        agent.ingest("churn", log.drop("outcome"))
        (episode,) = model_report(agent).drift.episodes
    assert (episode.performance, episode.evidence[:6]) == ("fell", "offers")
    assert episode.evidence.endswith("in the reference")


def test_what_is_forgotten_leaves_them(tmp_path, sqlite, command):
    log = payments(300).with_columns(unit=pl.int_range(pl.len()) % 3)
    with open_agent(tmp_path, sqlite, MODEL) as agent:
        agent.ingest("churn", log.drop("rating"))
        rate(agent, log[:150])
        model_report(agent)
        rate(agent, log[150:])
        command("forget", "--unit", "0")
        assert expected(log.filter(pl.col("unit") > 0)) == values(model_report(agent))
