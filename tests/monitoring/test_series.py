"""What the series say, beside the report and scikit-learn."""

import json
import zlib
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import precision_score, recall_score

from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.sections import incidents
from robust_agent.sections.assessment import CAPS
from robust_agent.store import state
from tests.monitoring.tasks import MODELS, task_log, task_model
from tests.support.models import BINARY, churn_log, days_ago, open_agent, with_reference

SQLITE = "sqlite:///test.db"


def recent(rows, days=0.5, **more):
    return churn_log(rows, start=days_ago(days), span=timedelta(days=days), **more)


def figures(name, found, *labels):
    ends = {"": "value", "_low": "low", "_high": "high"}
    return {(name + end, *labels): found.get(key) for end, key in ends.items()}


def as_documented(model, featured):
    """One window's gauges, read off its JSON report as docs/prometheus.md says."""
    judged, expected = model["matured"] or model, {}

    def side(name):
        return model if name in ("error_rate", "latency_p95", "domain_coverage", "positive_rate") else judged

    for name in model["metrics"]:
        expected |= figures(name, side(name)["metrics"][name])
        expected |= figures(f"{name}_estimated", model["estimated"].get(name, {}))
        expected[f"{name}_reference",] = side(name)["reference"][name]["value"]
    for name in featured:
        for value, found in side(name)["segments"]["region"].items():
            expected |= figures(f"segment_{name}", found["metrics"][name], "region", value)
        for version, found in side(name)["versions"].items():
            expected |= figures(f"version_{name}", found["metrics"][name], version)
    for rows, count in ((model, "predictions"), (judged, "labelled")):
        expected[f"window_{count}",] = rows["counts"][count]
        for value, found in rows["segments"]["region"].items():
            expected[f"segment_{count}", "region", value] = found["counts"][count]
        for version, found in rows["versions"].items():
            expected[f"version_{count}", version] = found["counts"][count]
            expected["version_shadow", version] = found["shadow"]
    for label, metrics in judged["per_class"].items():
        for name in ("prevalence", "precision", "recall", "f1"):
            expected |= figures(f"class_{name}", metrics[name], label)
    for name, found in model["drift"]["features"].items():
        expected |= {(f"feature_{key}", name): found[key] for key in ("distance", "shifted")}
    for name, found in model["drift"]["outputs"].items():
        if found["distance"] is not None:
            expected |= {(f"output_{key}", name): found[key] for key in ("distance", "shifted")}
    for gap in model["unwatched"]:
        expected["unwatched", gap["kind"]] = expected.get(("unwatched", gap["kind"]), 0) + (
            len(gap["names"]) or 1
        )
    expected["label_coverage_ratio",] = judged["counts"]["coverage"]
    expected["labels_selective",] = judged["label_bias"] is not None
    expected["estimate_withdrawn",] = model["estimation"] and "withdrawn" in model["estimation"]
    return {key: float(value) for key, value in expected.items() if value is not None}


@pytest.mark.long
@pytest.mark.parametrize(("task", "outcomes"), [*((task, {}) for task in MODELS), ("binary", {"wait": "4h"})])
def test_every_windows_gauges_equal_its_json_report(tmp_path, watch, clock, task, outcomes):
    """The last fifth of the rows has a moved input, and each outcome there is another row's."""
    windows, late = ["3h", "7d"], pl.int_range(pl.len()) >= 1_200
    log = task_log(task, 1_500, seed=2).with_columns(
        age=pl.when(late).then(pl.col("age") + 30).otherwise("age"),
        outcome=pl.when(late).then(pl.col("outcome").reverse()).otherwise("outcome"),
    )
    model = task_model(tmp_path, task) | {"outcomes": outcomes}
    model["goals"][0]["window"] = "3h"
    with open_agent(tmp_path, SQLITE, model, windows=windows) as agent:
        agent.ingest("churn", log)
        now = clock.now()
        clock.real = lambda: now
        scrape = watch(agent).run()
        reports = {w: json.loads(agent.report(w).render("json"))["models"]["churn"] for w in windows}
    # The tests below have these.
    others = (
        "omitted_subjects",
        "goal_line",
        "feature_fault_ratio",
        *(["class_"] if task == "binary" else []),
    )
    for window, report in reports.items():
        shown = {}
        for sample in scrape.samples:
            name, labels = sample.name.removeprefix("robust_"), dict(sample.labels, model=None)
            if labels.pop("window", None) == window and not name.startswith(others):
                shown[name, *filter(None, labels.values())] = sample.value
        featured = scrape.by("metric_info", "metric", featured="true")
        assert shown == pytest.approx(as_documented(report, featured)), window
        own, (episode,) = report["goals"][0]["own_window"], report["drift"]["episodes"]
        assert {key: scrape.one(*key) for key in figures("goal_value", own)} == figures("goal_value", own)
        assert scrape.one("goal_verdict", verdict=own["verdict"]) == scrape.one("drift_active") == 1
        assert scrape.one("drift_performance", performance=episode["performance"]) == 1
    assert reports["3h"]["goals"][0]["verdict"] == own["verdict"]


def test_a_page_on_a_longer_window_also_says_that_the_goals_alert_fires(tmp_path, watch):
    goals = [{"name": "floor", "metric": "accuracy", "min": 0.6, "window": "1h"}]
    wrong = recent(300, days=0.03, prefix="new").with_columns(
        outcome=pl.col("prediction").replace({"stay": "leave", "leave": "stay"})
    )
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": goals}, windows=["1h"]) as agent:
        agent.ingest("churn", churn_log(3_000, start=days_ago(4), span=timedelta(days=3)))
        assert "own window, the last 1h, it is undecided" in str(agent.report())
        agent.ingest("churn", wrong)
        scrape, week, hour = watch(agent).run(), agent.report(), agent.report("1h")
    model = week.models["churn"]
    assert (model.verdict, scrape.one("goal_paging"), model.goals[0].own_window.pages) == (
        "undecided",
        1,
        True,
    )
    assert model.conclusion.startswith("On its own window, floor is violated.")
    for form in ("text", "markdown", "html"):
        assert "On its own window, the last 1h, it is violated: 0.000" in week.render(form)
        assert "own window" not in hour.render(form)
    assert "Nothing is needed" not in week.render("html")


def test_what_is_stored_for_scrapes_holds_no_id(tmp_path, watch, clock):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 500), windows=["7d"]) as agent:
        agent.ingest("churn", recent(600, prefix="person-").with_columns(pl.col("age") + 30))
        with agent.database.session() as session:
            incidents.add(session, "churn", "person-7 was wronged", "major", clock.now(), ids=["person-7"])
            scrape = watch(agent).run()
            stored = zlib.decompress(state.load(session, "churn", "results", bytes))
    assert scrape.one("incidents_open", level="major") == scrape.one("drift_active") == 1
    assert b"incidents_open" in stored and b"person-" not in stored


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
