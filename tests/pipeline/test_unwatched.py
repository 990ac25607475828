"""Whatever goes unwatched is named, and neither "no drift" nor "met" is claimed for it."""

from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa

from robust_agent.core import times
from robust_agent.drift.watcher import Watcher
from robust_agent.store import ledger, state
from robust_agent.store.schema import drift_changes, watchers
from tests.support.models import (
    ALWAYS,
    BINARY,
    START,
    churn_log,
    days_ago,
    model_report,
    open_agent,
    with_reference,
)

SQLITE = "sqlite:///test.db"
CALM = "No drift was found"
EASY = {"name": "easy", "metric": "accuracy", "min": 0.5}
ROW = pl.int_range(pl.len())


def report_on(folder, model, log):
    with open_agent(folder, SQLITE, model) as agent:
        agent.ingest("churn", log)
        return agent.report(ALWAYS)


def gaps(report):
    return [(gap.kind, *gap.names) for gap in report.unwatched]


@pytest.mark.parametrize("reference", [True, False])
def test_a_model_that_is_watched_whole_has_no_gap(tmp_path, reference):
    model = {"segments": ["region"], "domain": {"age": {"min": -50}}, "goals": [EASY | {"each": "region"}]}
    model |= with_reference(tmp_path, 2000) if reference else BINARY
    report = report_on(tmp_path, model, churn_log(3000)).models["churn"]
    assert (report.unwatched, report.drift.watched) == ([], True)
    assert report.conclusion.startswith(f"Its goal is met. {CALM}.")


@pytest.mark.parametrize("reference", [True, False])
def test_listed_inputs_without_a_value_are_named_in_every_format(tmp_path, reference):
    features = {"numeric": ["age", "spned", "region"], "categorical": ["plan"], "vector": ["embedding"]}
    model = (with_reference(tmp_path, 2000) if reference else BINARY) | {"features": features}
    document = report_on(tmp_path, model, churn_log(1000))
    report = document.models["churn"]
    assert gaps(report) == [("input", "embedding", "plan", "region", "spned")]
    assert {name for name, found in report.drift.features.items() if found.distance is not None} <= {"age"}
    for form in ("text", "markdown", "html", "json"):
        text = " ".join(document.render(form).split())
        assert "embedding, plan, region, spned; check" in text and CALM not in text


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "columns", "expected", "verdict"),
    [
        ({"goals": [EASY | {"each": "regoin"}]}, {}, ("segment", "regoin"), "undecided"),
        ({"segments": ["shop"]}, {"shop": ROW % 300}, ("segment", "shop"), "met"),
        ({"segments": ["shop"]}, {"shop": ROW % 3}, ("segment", "shop"), "met"),
        ({}, {"customer": ROW.cast(pl.String) + "x"}, ("input", "customer"), "met"),
        (
            {
                "domain": {"age": {"min": 0}, "spned": {"max": 9}},
                "goals": [{"name": "inside", "metric": "domain_coverage", "max_drop": 0.1}],
            },
            {},
            ("domain", "spned"),
            "undecided",
        ),
        ({"goals": [{"name": "g", "metric": "latency_p95", "max": 1}]}, {}, ("goal", "g"), "undecided"),
        ({"goals": [EASY | {"metric": "roc_auc"}]}, {"score": None}, ("goal", "easy"), "undecided"),
        (
            {"goals": [EASY | {"metric": "roc_auc"}]},
            {"score": pl.when(ROW < 300).then("score")},
            ("goal", "easy"),
            "met",
        ),
        ({}, {"outcome": None}, ("goal", "easy"), "undecided"),
        ({"reference": {"since": ALWAYS, "until": "2099-01-01"}}, {}, ("drift",), "met"),
        ({"reference": "gone.parquet"}, {}, ("drift",), "met"),
        ({}, {"timestamp": pl.when(ROW > 0).then("timestamp").otherwise(days_ago(-1))}, ("rows",), "met"),
    ],
)
def test_a_gap(tmp_path, settings, columns, expected, verdict):
    model = with_reference(tmp_path, 1000, goals=[EASY]) | settings
    report = report_on(tmp_path, model, churn_log(1000).with_columns(**columns)).models["churn"]
    assert (set(gaps(report)), report.verdict) == ({expected}, verdict)
    assert report.drift.watched == (expected != ("drift",))
    assert expected[0] not in ("drift", "rows", "input") or CALM not in report.conclusion


def test_detectors_that_are_still_learning(tmp_path):
    report = report_on(tmp_path, BINARY, churn_log(400)).models["churn"]
    assert (gaps(report), report.drift.watched) == ([("drift",), ("labels",)], False)
    assert CALM not in report.conclusion


def test_a_reference_without_scores_and_a_log_without_inputs(tmp_path):
    churn_log(1000, 5).select("prediction", "outcome").write_parquet(tmp_path / "bare.parquet")
    log = churn_log(1000).drop("age", "spend", "region")
    report = report_on(tmp_path, BINARY | {"reference": "bare.parquet"}, log).models["churn"]
    assert gaps(report) == [("output", "score"), ("input",)]


@pytest.mark.long
def test_rows_that_came_after_later_ones(tmp_path):
    later = START + timedelta(days=7)
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000)) as agent:
        agent.ingest("churn", churn_log(3000, 1, later, prefix="later"))
        model_report(agent)
        agent.ingest("churn", churn_log(1000))
        early, whole, late = (model_report(agent, *w) for w in ((START, later), (START,), (later,)))
    assert [gaps(report) for report in (early, whole, late)] == [[], [], []]
    assert all(CALM in report.conclusion for report in (early, whole, late))


def test_a_version_without_a_reference_and_then_with_one(tmp_path):
    with_reference(tmp_path, 2000)
    with open_agent(tmp_path, SQLITE) as agent:
        agent.set_reference("churn", tmp_path / "reference.parquet", "v1")
        for seed, version in enumerate(("v1", "v2")):
            agent.ingest("churn", churn_log(1000, seed, prefix=version), version=version)
        assert gaps(model_report(agent)) == [("version", "v2")]
        agent.set_reference("churn", tmp_path / "reference.parquet", "v2")
        assert gaps(model_report(agent)) == []


def test_a_failed_drift_job(tmp_path, monkeypatch):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 1000)) as agent:
        log = churn_log(2000)
        agent.ingest("churn", log.head(1900))
        assert CALM in model_report(agent).conclusion
        monkeypatch.setattr(Watcher, "observe", lambda *_: 1 / 0)
        agent.ingest("churn", log.tail(100))
        report = agent.report(ALWAYS).models["churn"]
    assert CALM not in report.conclusion and "drift job failed" in report.conclusion
    assert (gaps(report), report.drift.watched) == ([("drift",)], False)


def test_a_failed_pull_withholds_only_the_goals_that_need_labels(tmp_path):
    pull = {"database": f"sqlite:///{tmp_path / 'labels.db'}", "query": "SELECT id, outcome FROM gone"}
    goals = [EASY, {"name": "answers", "metric": "error_rate", "max": 0.1}]
    model = BINARY | {"goals": goals, "outcomes": {"pull": pull}}
    report = report_on(tmp_path, model, churn_log(1000)).models["churn"]
    assert [goal.verdict for goal in report.goals] == ["undecided", "met"]
    assert "pull job failed" in report.conclusion


def test_check_tells_of_gaps_and_compare_does_not_miss_the_detectors(command, tmp_path):
    open_agent(tmp_path, SQLITE, with_reference(tmp_path, 1000, goals=[EASY], segments=["regoin"])).close()
    churn_log(1000).write_parquet(tmp_path / "log.parquet")
    done = command("compare", "reference.parquet", "log.parquet", "--weak-segments", "--check")
    assert "regoin" in done.err and CALM in done.out and "detectors" not in done.out + done.err


@pytest.mark.parametrize("table", [watchers, drift_changes])
def test_state_that_cannot_be_decoded_spares_the_metrics(tmp_path, table):
    log = churn_log(1000).with_columns(pl.col("age") + 30, outcome=pl.when(ROW % 2 == 0).then("outcome"))
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 1000)) as agent:
        agent.ingest("churn", log)
        before = model_report(agent)
        with agent.database.session() as session, session.transaction():
            damage = {"state": b"\xc1"} if table is watchers else {"change": "{"}
            session.execute(sa.update(table).values(damage))
            state.save(session, "churn", "calibration", "another release's")
        after = agent.report(ALWAYS).models["churn"]
    assert before.estimated and (after.metrics, after.estimated) == (before.metrics, before.estimated)
    assert not after.drift.watched and CALM not in after.conclusion


def test_a_pause_that_a_wrong_clock_made_is_no_episode(tmp_path, monkeypatch):
    ahead = times.now() + 400 * times.DAY
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 1000)) as agent:
        agent.ingest("churn", churn_log(1000))
        model_report(agent)
        with monkeypatch.context() as patch:
            patch.setattr(times, "now", lambda: ahead)
            agent.ingest("churn", churn_log(1, 1, times.to_datetime(ahead - 8 * times.DAY), prefix="ahead"))
            assert model_report(agent).drift.episodes[0].changes[0].kind == "traffic"
        assert model_report(agent).drift.episodes == []


def test_the_ledger_notes_doubt_after_a_clock_that_was_ahead(tmp_path, monkeypatch):
    ahead = times.now() + 3000 * times.DAY + 1
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": [EASY]}) as agent:
        agent.ingest("churn", churn_log(200, start=times.to_datetime(ahead - 7 * times.DAY)))
        with monkeypatch.context() as patch:
            patch.setattr(times, "now", lambda: ahead)
            assert agent.report().models["churn"].verdict == "met"
        assert agent.report().models["churn"].verdict == "undecided"
        with agent.database.session() as session:
            (last,) = ledger.latest(session, "churn", ["verdict"]).values()
    assert b'"undecided"' in last
