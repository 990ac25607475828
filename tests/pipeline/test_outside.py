"""Outcomes that the model cannot answer, from every way in to the figures and the verdict."""

import json
from dataclasses import replace as replace_fields

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from sklearn import metrics as sk

from robust_agent.config.schema import Features
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.digests.layout import drift_settings
from robust_agent.drift.watcher import Watcher
from robust_agent.metrics.contrasts.additive import additive
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import merge, summarise
from robust_agent.records.clean import clean_predictions
from robust_agent.records.observe import to_observations, to_rows
from robust_agent.sections.benchmarks.datasets.data import read_truth
from robust_agent.store import rejects
from robust_collectors import Collector
from tests.records.helpers import BINARY, MULTICLASS, MULTILABEL
from tests.sections.audits.support import audit, filled, recorded, unlabelled
from tests.support.models import churn_log, model_report, open_agent
from tests.support.servers import Sidecar, eventually

INTENTS = ["balance", "transfer", "card"]
FLOOR = [{"name": "floor", "metric": "accuracy", "min": 0.85}]
MODEL = {"task": "multiclass", "classes": INTENTS, "goals": FLOOR}
DECLARED = MODEL | {"outcomes": {"out_of_scope": ["other"]}}


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'outside.db'}"


def questions(rows=1200, share=0.25, stray="other", classes=INTENTS):
    """The model is right on 96% of those that it can answer."""
    random, names = np.random.default_rng(1), np.array(classes)
    said = random.integers(len(names), size=rows)
    truth = names[np.where(random.random(rows) < 0.96, said, said - 1)]
    outcome = np.where(random.random(rows) < share, stray, truth)
    return churn_log(rows).select("id", "timestamp", "age", prediction=names[said], outcome=outcome)


def accuracy(log):
    return pytest.approx((log["prediction"] == log["outcome"]).mean())


def declaring(model):
    return replace(model, outcomes=replace(model.outcomes, out_of_scope=("other",)))


def measured(model, log):
    """Of parts, of which one is small enough to be kept loose and some have no such outcome."""
    task, rows = model.as_task(), to_rows(clean_predictions(log, model, now=0).rows, model)
    rows = rows[np.argsort(-rows.outside, kind="stable")]
    parts = [summarise(task, rows[part]) for part in (slice(20), slice(20, 700), slice(700, None))]
    found = measure(task, merge(task, parts))
    for name in ("accuracy", "mcc", "precision", "recall", "recall_micro", "hamming_loss"):
        if name in found:  # Trials add their rows up in another way.
            sums = additive(task, name)
            places, amounts = np.broadcast_arrays(*sums.terms(rows))
            amounts = amounts * (1 if rows.weight is None else rows.weight)
            added = np.bincount(places.ravel(), amounts.ravel(), sums.width)
            assert sums.linearise(added).value == pytest.approx(found[name].value)
    return found


def assert_values(found, **expected):
    assert {name: found[name].value for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_of_several_classes_it_is_one_more_that_is_never_predicted(weighted):
    log = questions(classes=MULTICLASS.classes)
    log = log.with_columns(sample_weight=pl.col("age") if weighted else 1.0)
    given = {"sample_weight": log["sample_weight"]}
    pair = log["outcome"], log["prediction"]
    assert_values(
        measured(declaring(MULTICLASS), log),
        accuracy=sk.accuracy_score(*pair, **given),
        balanced_accuracy=sk.balanced_accuracy_score(*pair, **given),
        f1_macro=sk.f1_score(*pair, average="macro", **given),
        f1_micro=sk.f1_score(*pair, average="micro", **given),
        precision_macro=sk.precision_score(*pair, average="macro", labels=MULTICLASS.classes, **given),
        mcc=sk.matthews_corrcoef(*pair, **given),
        cohen_kappa=sk.cohen_kappa_score(*pair, **given),
    )


def test_of_two_classes_it_is_an_error_but_no_missed_positive():
    log = churn_log(1200).with_columns(
        outcome=pl.when(pl.col("age") > 48).then(pl.lit("other")).otherwise("outcome")
    )
    positive, called = log["outcome"] == "leave", log["prediction"] == "leave"
    assert_values(
        measured(declaring(BINARY), log),
        accuracy=sk.accuracy_score(log["outcome"], log["prediction"]),
        recall=sk.recall_score(positive, called),
        precision=sk.precision_score(positive, called),
        negative_predictive_value=(log.filter(~called)["outcome"] == "stay").mean(),
        roc_auc=sk.roc_auc_score(positive, log["score"]),
    )


def test_among_labels_it_is_one_that_was_missed():
    random, names = np.random.default_rng(0), np.array([*MULTILABEL.classes, "other"])
    truth = random.random((1200, 4)) < 0.3
    said = (truth ^ (random.random((1200, 4)) < 0.05)) & [True, True, True, False]
    log = pl.DataFrame(
        {
            name: [json.dumps(names[row].tolist()) for row in rows]
            for name, rows in {"prediction": said, "outcome": truth}.items()
        }
    )
    assert_values(
        measured(declaring(MULTILABEL), log),
        accuracy=sk.accuracy_score(truth, said),
        f1_micro=sk.f1_score(truth, said, average="micro"),
        recall_macro=sk.recall_score(truth, said, average="macro"),
    )


@pytest.mark.parametrize("model", [BINARY, MULTICLASS])
def test_a_renamed_class_flatters_no_figure_and_the_intervals_hold_if_it_was_right(model):
    log = questions(share=0, classes=model.classes)
    chances = {
        name: 0.1 + (log["prediction"] == name) * (1 - 0.1 * len(model.classes)) for name in model.classes
    }
    log = log.with_columns(scores=pl.concat_list(*chances.values()))
    renamed = (pl.col("outcome") == pl.col("prediction")) & (pl.col("age") > 50)
    found = measured(
        model, log.with_columns(outcome=pl.when(renamed).then(pl.lit("new")).otherwise("outcome"))
    )
    task = model.as_task()
    true = measure(task, summarise(task, to_rows(clean_predictions(log, model, now=0).rows, model)))
    for name in (*task.headline, "mcc", "brier"):
        assert found[name].low <= true[name].value <= found[name].high, name
        assert (found[name].value < true[name].value) != (name in ("log_loss", "brier")), name


@pytest.mark.long
@pytest.mark.parametrize("way", ["inline", "later", "correction"])
def test_it_decides_nothing_until_it_is_declared(tmp_path, sqlite, way):
    log = questions()
    strays = log.filter(outcome="other").height
    with open_agent(tmp_path, sqlite, MODEL) as agent:
        first = {
            "inline": log,
            "later": log.drop("outcome"),
            "correction": log.with_columns(outcome="prediction"),
        }
        agent.ingest("churn", first[way])
        model_report(agent)
        if way != "inline":
            agent.ingest("churn", log["id", "outcome"], outcomes=True)
        report = model_report(agent)
        assert (report.counts.predictions, report.counts.rejected) == (log.height, strays)
        assert (report.metrics["accuracy"].value, report.verdict) == (accuracy(log), "undecided")
        assert "out_of_scope" in report.goals[0].reason and report.outside.values[0].value == "other"
        assert report.confusion.classes[-1] == "(no class)" and sum(report.confusion.counts[-1]) == strays
    for model in (DECLARED, MODEL | {"classes": [*INTENTS, "Other"]}):
        with open_agent(tmp_path, sqlite, model) as agent:
            report = model_report(agent)
            assert (report.metrics["accuracy"].value, report.verdict) == (accuracy(log), "violated")
            assert report.counts.rejected == 0


def test_a_few_typos_are_named_and_hold_nothing_back(command, tmp_path, sqlite):
    with open_agent(tmp_path, sqlite, MODEL) as agent:
        agent.ingest("churn", questions(share=0.06, stray="blance"))
        assert model_report(agent).verdict == "met"
    command("rejects", "--discard")
    assert "'blance' (did you mean 'balance'?)" in " ".join(
        command("report", "--since", "2026-01-01").out.split()
    )


@pytest.mark.long
def test_what_a_release_left_among_the_rejects_is_taken_in_but_undoes_no_correction(tmp_path, database):
    log = questions(200)
    theirs = log.filter(outcome="other")
    mended = theirs.head(5).with_columns(outcome="prediction")
    reason = "column 'outcome': 'other' is not one of the classes (balance, transfer, card)"
    left = [
        rejects.SetAside("predictions", times.now(), "log.csv", None, None, reason, line, rejects.Defaults())
        for line in theirs.write_ndjson().splitlines()
    ]
    with open_agent(tmp_path, database, DECLARED) as agent, agent.database.session() as session:
        agent.ingest("churn", right := pl.concat([log.filter(pl.col("outcome") != "other"), mended]))
        with session.transaction():
            rejects.set_aside(session, "churn", left)
        report = model_report(agent)
        assert (report.counts.predictions, report.counts.rejected) == (200, 0)
        assert report.metrics["accuracy"].value == accuracy(pl.concat([right, theirs.slice(5)]))
        assert rejects.count_left_out(session, "churn", 0) == 0


def test_a_reference_with_unknown_outcomes_lets_no_drop_pass(tmp_path, sqlite):
    questions(stray="Card payment").write_parquet(tmp_path / "reference.parquet")
    goals = [{"name": "holds", "metric": "accuracy", "max_drop": 0.08}]
    with open_agent(tmp_path, sqlite, DECLARED | {"reference": "reference.parquet", "goals": goals}) as agent:
        agent.ingest("churn", questions())
        report = model_report(agent)
    assert (report.references[0].rows, report.verdict) == (1200, "undecided")
    assert report.goals[0].reason.startswith("in the reference")


def test_outcomes_that_are_no_number_cost_no_prediction_and_let_no_goal_be_met(command, tmp_path, sqlite):
    outcome = pl.when(pl.col("age") > 50).then(pl.lit(">50")).otherwise(pl.col("age").cast(pl.String))
    log = churn_log(600).select("id", "timestamp", prediction=pl.col("age").clip(0, 49), outcome=outcome)
    model = {"task": "regression", "goals": [{"name": "close", "metric": "mae", "max": 1}]}
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log)
        command("rejects", "--discard")
        report = model_report(agent)
        assert (report.counts.predictions, report.verdict) == (600, "undecided")
        assert "no number" in report.goals[0].reason and report.outside.values[0].value == ">50"
        agent.ingest("churn", log.filter(outcome=">50").select("id", outcome=50), outcomes=True)
        assert model_report(agent).verdict == "met"


def test_only_a_declared_one_is_a_loss_to_the_detectors_and_both_are_a_new_outcome():
    clean = clean_predictions(
        pl.DataFrame({"prediction": "a", "outcome": ["a", "other", "aa"]}), MULTICLASS, now=0
    )
    task, rows = MULTICLASS.as_task(), to_rows(clean.rows, declaring(MULTICLASS))
    np.testing.assert_array_equal(task.loss_signal(rows).values, [0, 1, np.nan])
    found = task.answer_signals(rows.outcome, rows.labelled)[0].values
    assert [found.values[code] for code in found.codes] == ["a", "(no class)", "(no class)"]


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_new_outcome_is_drift_except_to_a_watcher_that_could_not_have_seen_it_before(upgraded):
    def labels(share):
        clean = clean_predictions(questions(4000, share, classes=MULTICLASS.classes), MULTICLASS, now=0).rows
        found = to_observations(clean, MULTICLASS, Features(), {})
        found = replace_fields(found, timestamps=found.timestamps + bool(share) * 7 * times.DAY)
        return found.timestamps, found

    task, settings = MULTICLASS.as_task(), drift_settings(MULTICLASS)
    (first := Watcher(task, settings, None)).observe_labels(*labels(0))
    later = Watcher(task, settings, None, replace(first.state, sees_unknown_outcomes=not upgraded))
    later.observe_labels(*labels(0.25))
    assert [change.signal for change in later.updates()] == ([] if upgraded else ["outcome"])


def test_a_reviewer_may_write_it(tmp_path):
    log, path = questions(), tmp_path / "audit.csv"
    with unlabelled(tmp_path, log, MODEL) as agent:
        found = audit(agent, path, log, size=200).metrics["accuracy"]
        assert found.value < 0.8 and found.high > 0.9
        report, _ = recorded(agent, path, filled(path, log, "B"))
        assert (report.agreement.fleiss_kappa.value, report.agreement.pairs[0].cohen_kappa.value) == (1, 1)
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'test.db'}", DECLARED) as agent:
        assert model_report(agent).verdict == "violated"


def test_a_benchmark_takes_only_a_declared_one():
    outcomes = pl.Series("y", ["a", "other"])
    truth = read_truth(outcomes, declaring(MULTICLASS))
    assert truth.labelled.all() and MULTICLASS.as_task().errors(truth).tolist() == [0, 1]
    with pytest.raises(UserError, match=r"row 2: .*out_of_scope"):
        read_truth(outcomes, MULTICLASS)


def test_compare_names_it_and_init_keeps_the_scores(command, tmp_path):
    log = questions().with_columns(
        **{f"score_{it}": 0.1 + 0.7 * (pl.col("prediction") == it) for it in INTENTS}
    )
    log.filter(pl.col("outcome") != "other").write_csv("before.csv")
    log.write_csv("after.csv")
    report = command("compare", "before.csv", "after.csv", "--format", "json").model()
    assert report["metrics"]["accuracy"]["value"] == accuracy(log)
    assert report["outside"]["values"] == [{"value": "other", "nearest": None}]
    assert "no score count as errors: other" in command("init", "after.csv", "--model", "m").out
    assert "classes: [balance, card, transfer]" in (tmp_path / "robust-agent.yaml").read_text()


@pytest.mark.parametrize(
    ("model", "cause"), [({"task": "regression"}, "has no classes"), (MODEL, "is one of the classes")]
)
def test_what_cannot_be_out_of_scope(tmp_path, sqlite, model, cause):
    with pytest.raises(UserError, match=cause):
        open_agent(tmp_path, sqlite, model | {"outcomes": {"out_of_scope": ["Card"]}})


@pytest.mark.long
def test_over_http_and_through_the_collector_every_output_agrees(tmp_path):
    log = questions(600).drop("timestamp")
    settings = json.dumps({"posted": DECLARED, "collected": MODEL})
    with Sidecar(tmp_path, f"interval: 1s\nmodels: {settings}") as sidecar:
        answer = sidecar.http.post("/v1/models/posted/predictions", json=log.to_dicts()).json()
        assert (answer["accepted"], answer["rejected"]) == (600, [])
        with Collector("collected", url=sidecar.url, spool=False) as collector:
            ids = collector.predictions(log.select("age"), log["prediction"])
            collector.outcomes(ids, log["outcome"])
            assert collector.flush(30)
        reports = sidecar.http.get("/v1/report").json()["models"]
        for model, verdict in (("posted", "violated"), ("collected", "undecided")):
            (goal,) = reports[model]["goals"]
            assert (goal["verdict"], goal["value"], goal["labelled"]) == (verdict, accuracy(log), 600)
            eventually(lambda: sidecar.gauge("robust_goal_value", model=model) == accuracy(log))  # noqa: B023
            assert sidecar.gauge("robust_goal_verdict", model=model, verdict=verdict) == 1
    assert [its["value"] for its in reports["collected"]["outside"]["values"]] == ["other"]
