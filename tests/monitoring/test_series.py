"""What the series say, beside the report and scikit-learn."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import precision_score, recall_score

from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.sections.assessment import CAPS
from tests.monitoring.tasks import MODELS, task_log, task_model
from tests.support.models import BINARY, churn_log, days_ago, model_report, open_agent, with_reference

SQLITE = "sqlite:///test.db"


def recent(rows, days=0.5, **more):
    return churn_log(rows, start=days_ago(days), span=timedelta(days=days), **more)


def assert_same(scrape, name, estimate, **labels):
    shown = [scrape.one(name + end, **labels) for end in ("", "_low", "_high")]
    assert shown == pytest.approx([estimate.value, estimate.low, estimate.high]), name


@pytest.mark.parametrize("task", MODELS)
def test_the_gauges_are_the_reports_figures(tmp_path, watch, task):
    with open_agent(tmp_path, SQLITE, task_model(tmp_path, task), windows=["7d"]) as agent:
        agent.ingest("churn", task_log(task, 900, seed=2))
        scrape, report = watch(agent).run(), model_report(agent, "7d")
    for name, estimate in report.metrics.items():
        assert_same(scrape, name, estimate)
        assert scrape.one(f"{name}_reference") == pytest.approx(report.reference[name].value)
    for name, estimate in report.estimated.items():
        assert_same(scrape, f"{name}_estimated", estimate)
    for name in scrape.by("metric_info", "metric", featured="true"):
        assert_same(scrape, f"segment_{name}", report.segments["region"]["west"].metrics[name], value="west")
        assert_same(scrape, f"version_{name}", report.versions["v1"].metrics[name], version="v1")
    for label, metrics in report.per_class.items():
        assert_same(scrape, "class_f1", metrics["f1"], **{"class": label})
    distances = {name: drift.distance for name, drift in report.drift.features.items()}
    assert scrape.by("feature_distance", "feature") == pytest.approx(distances)
    (goal,) = report.goals
    assert_same(scrape, "goal_value", goal)
    assert scrape.by("goal_verdict", "verdict") == {
        v: v == goal.verdict for v in ("met", "violated", "undecided")
    }


def test_both_classes_of_a_binary_model_agree_with_scikit_learn(tmp_path, watch):
    log = recent(500)
    with open_agent(tmp_path, SQLITE, BINARY | {"classes": ["leave", "stay"]}, windows=["7d"]) as agent:
        agent.ingest("churn", log)
        scrape = watch(agent).run()
    for name, score in (("class_precision", precision_score), ("class_recall", recall_score)):
        expected = {c: score(log["outcome"], log["prediction"], pos_label=c) for c in ("stay", "leave")}
        assert scrape.by(name, "class") == pytest.approx(expected)


def test_with_a_wait_labels_are_judged_on_old_rows_and_traffic_on_new(tmp_path, watch):
    old = churn_log(400, 1, days_ago(10.9), timedelta(days=0.8), "old").with_columns(latency=9.0)
    new = recent(300).with_columns(outcome="prediction", latency=0.1)
    with open_agent(tmp_path, SQLITE, BINARY | {"outcomes": {"wait": "10d"}}, windows=["24h"]) as agent:
        agent.ingest("churn", pl.concat([old, new]))
        scrape = watch(agent).run()
    assert scrape.one("accuracy") == pytest.approx((old["outcome"] == old["prediction"]).mean())
    assert scrape.one("latency_p95") == pytest.approx(0.1, rel=0.1)
    assert (scrape.one("window_predictions"), scrape.one("window_labelled")) == (300, 400)


def test_goal_lines_are_in_the_metrics_units(tmp_path, watch):
    goals = [
        {"name": "drop", "metric": "accuracy", "max_drop": 0.05},
        {"name": "rise", "metric": "log_loss", "max_drop": 0.1},
    ]
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 500, goals=goals), windows=["1h"]) as agent:
        scrape = watch(agent).run()
    assert scrape.by("goal_line", "side", goal="drop") == {"min": scrape.one("accuracy_reference") - 0.05}
    assert scrape.by("goal_line", "side", goal="rise") == {"max": scrape.one("log_loss_reference") + 0.1}


def test_series_leave_with_their_subject_and_nothing_undefined_shows(tmp_path, watch):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 500, segments=["region"])) as agent:
        agent.ingest("churn", recent(200, days=0.02), version="v1")
        watcher = watch(agent)
        names = ("accuracy", "version_predictions", "label_coverage_ratio")
        assert all(watcher.run().one(name, window="1h") for name in names)
        later = watcher.run(later=2 * HOUR)
    gone = {sample.name for sample in later.samples if sample.labels.get("window") == "1h"}
    assert {name for name in gone if not name.endswith("_reference")} == {
        "robust_window_predictions",
        "robust_window_labelled",
        "robust_omitted_subjects",
    }
    assert later.one("accuracy", window="24h") and later.one("error_rate_estimated") is None


def test_stale_results_are_left_out(tmp_path, watch, clock):
    with open_agent(tmp_path, SQLITE) as agent:
        agent.ingest("churn", recent(50))
        watcher = watch(agent)
        assert watcher.scrape().one("results_current") == 0
        assert watcher.run().one("results_current") == 1
    clock.ahead += 6 * MINUTE
    stale = watcher.scrape()
    assert stale.one("results_current") == 0
    assert stale.one("accuracy", window="7d") is stale.one("drift_active") is None
    assert stale.one("job_last_success_timestamp_seconds", job_name="metrics")


def test_subjects_are_capped_and_the_gravest_are_kept(tmp_path, watch):
    def wide(rows, seed):
        inputs = np.random.default_rng(seed).standard_normal((rows, 230))
        return recent(rows, seed=seed).hstack(pl.DataFrame(inputs, [f"x{n}" for n in range(230)]))

    wide(300, 1).write_parquet(tmp_path / "reference.parquet")
    number = pl.int_range(pl.len())
    log = wide(300, 2).with_columns(
        x229=pl.col("x229") + 5,
        region=pl.when(number % 2 == 0).then(pl.lit("the big one")).otherwise(number.cast(pl.String)),
        version=(number % 30).cast(pl.String),
    )
    model = BINARY | {"reference": "reference.parquet", "segments": ["region"]}
    with open_agent(tmp_path, SQLITE, model, windows=["7d"]) as agent:
        agent.ingest("churn", log)
        scrape = watch(agent).run()
    kept = {
        "feature": scrape.by("feature_shifted", "feature"),
        "segment_value": scrape.by("segment_predictions", "value"),
        "version": scrape.by("version_predictions", "version"),
    }
    assert all(len(found) == CAPS[subject] for subject, found in kept.items())
    assert kept["feature"]["x229"] == 1 and kept["segment_value"]["the big one"] == 150
    omitted = scrape.by("omitted_subjects", "subject")
    assert omitted == {"feature": 33, "segment_value": 131, "version": 20, "class": 0}


def test_users_text_stays_a_label_value(tmp_path, watch):
    text = 'a"b\\c}\n# TYPE robust_x gauge\nrobust_x 1 é'
    with open_agent(tmp_path, SQLITE, BINARY | {"segments": ["region"]}, windows=["7d"]) as agent:
        agent.ingest("churn", recent(20).with_columns(region=pl.lit(text)))
        scrape = watch(agent).run()
    assert scrape.by("segment_predictions", "value") == {text: 20}
    assert scrape.one("x") is None


def test_faults_and_silence(tmp_path, watch):
    first = pl.int_range(pl.len()) < 100
    log = recent(400).with_columns(
        age=pl.when(~first).then("age"), region=pl.when(first).then(pl.lit("moon")).otherwise("region")
    )
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2_000), windows=["7d"]) as agent:
        agent.ingest("churn", log)
        watcher = watch(agent)
        scrape, later = watcher.run(), watcher.run(later=DAY)
    assert scrape.by("feature_fault_ratio", "feature", fault="missing") == {
        "age": 0.25,
        "spend": 0,
        "region": 0,
    }
    assert scrape.by("feature_fault_ratio", "feature", fault="unseen") == {"region": 0.25}
    assert (scrape.one("silent", stream="traffic"), later.one("silent", stream="traffic")) == (0, 1)


def test_detectors_that_cannot_run_do_not_report_calm(tmp_path, watch):
    with open_agent(tmp_path, SQLITE, BINARY | {"reference": "absent.parquet"}) as agent:
        watcher = watch(agent)
        watcher.run()
        scrape = watcher.run()
    assert scrape.one("job_failures_total", job_name="reference") == 2
    assert scrape.one("drift_active") is scrape.one("silent") is None
    assert scrape.one("job_last_success_timestamp_seconds", job_name="drift") is None
    assert scrape.one("job_last_failure_timestamp_seconds", job_name="reference")


def test_only_what_is_watched_has_a_calm_gauge(tmp_path, watch):
    model = BINARY | {"features": {"numeric": ["age", "spned"]}}
    log = recent(2000, days=0.03)
    with open_agent(tmp_path, SQLITE, model) as agent:
        watcher = watch(agent)
        assert watcher.run().one("silent", stream="traffic") is None
        agent.ingest("churn", log.head(300))
        assert watcher.run().one("drift_active") is None
        agent.ingest("churn", log.slice(300))
        assert watcher.run().one("drift_active") == 0
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 500) | model, windows=["7d"]) as agent:
        scrape = watch(agent).run()
    assert scrape.by("feature_shifted", "feature") == {"age": 0}
    assert scrape.one("unwatched", kind="input") == 1


def test_results_from_a_clock_that_was_ahead_are_not_current(tmp_path, watch, clock):
    with open_agent(tmp_path, SQLITE) as agent:
        agent.ingest("churn", recent(50))
        watcher = watch(agent)
        assert watcher.run(later=3000 * DAY).one("window_predictions", window="7d") == 0
        clock.ahead = 0
        assert watcher.scrape().one("results_current") == 0
        assert watcher.run().one("window_predictions", window="7d") == 50
