"""Audits through the whole path: pooled, deciding goals, and outliving raw rows."""

from datetime import timedelta

import polars as pl
import pytest
from sklearn.metrics import accuracy_score, recall_score

from robust_agent.core.errors import UserError
from robust_agent.core.times import DAY, now
from robust_agent.sections.audits import hooks, store
from robust_agent.sections.audits.estimates import pool
from robust_agent.store.ledger import entries
from tests.sections.audits.support import (
    END_OF_WEEK,
    SINCE,
    UNTIL,
    audit,
    covers,
    drawn,
    filled,
    flipped,
    recorded,
    unlabelled,
)
from tests.support.models import BINARY, START, churn_log, days_ago, model_report, open_agent, with_reference


def with_goal(**goal):
    return BINARY | {"goals": [{"name": "aim", "metric": "accuracy", **goal}]}


def accuracy(log):
    return accuracy_score(log["outcome"], log["prediction"])


def goal_of(agent, since=START, until=END_OF_WEEK):
    return model_report(agent, since, until).goals[0]


@pytest.mark.long
def test_an_audit_decides_a_goal_and_stays_out_of_the_ordinary_metrics(tmp_path, database):
    log = churn_log(3_000)
    with unlabelled(tmp_path, log, with_reference(tmp_path, 2_000) | with_goal(min=0.7), database) as agent:
        assert goal_of(agent).verdict == "undecided"
        found = audit(agent, tmp_path / "a.csv", log, size=300)
        report = model_report(agent)
        with agent.caught_up("churn") as work:
            noted = [entry for entry in entries(work.session) if entry.link.kind == "audit"]
    assert "calibrated on the reference" in found.method and covers(found.metrics["accuracy"], accuracy(log))
    assert (report.goals[0].verdict, report.goals[0].judged_on, report.audits) == ("met", "audits", [found])
    assert (report.counts.labelled, report.metrics["accuracy"].value, len(noted)) == (0, None, 2)


@pytest.mark.long
def test_selective_outcomes_hide_what_an_audit_finds(tmp_path):
    log = churn_log(3_000)
    with unlabelled(tmp_path, log, with_goal(metric="recall", min=0.95)) as agent:
        agent.ingest("churn", log.filter(prediction="leave")["id", "outcome"], outcomes=True)
        assert goal_of(agent).verdict == "undecided"
        assert "no calibration" in audit(agent, tmp_path / "a.csv", log, goal="aim", size=300).method
        goal = goal_of(agent)
    assert goal.verdict == "violated" and covers(
        goal, recall_score(log["outcome"], log["prediction"], pos_label="leave")
    )


@pytest.mark.long
def test_a_drop_from_the_reference_in_one_segment(tmp_path):
    log = flipped(churn_log(3_000), pl.col("region") == "west")
    model = with_reference(tmp_path, 3_000) | with_goal(max_drop=0.2, each="region")
    with unlabelled(tmp_path, log, model) as agent:
        audit(agent, tmp_path / "a.csv", log, goal="aim", size=450)
        goal = goal_of(agent)
    verdicts = {value: finding.verdict for value, finding in goal.segments.items()}
    assert (verdicts, goal.pages) == ({"north": "met", "south": "met", "west": "violated"}, True)


@pytest.mark.long
def test_rows_that_no_audit_could_have_drawn_are_not_claimed(tmp_path):
    log, late = churn_log(1_500), flipped(churn_log(1_500, seed=1, prefix="late"), True)
    with unlabelled(tmp_path, log, with_goal(min=0.65)) as agent:
        audit(agent, tmp_path / "a.csv", log, until=SINCE + 4 * DAY)
        assert "only 5" in goal_of(agent).reason and goal_of(agent).verdict == "undecided"
        audit(agent, tmp_path / "b.csv", log, since=SINCE + 3 * DAY)
        assert goal_of(agent).verdict == "met"
        agent.ingest("churn", late.drop("outcome"))
        assert goal_of(agent).verdict == "undecided"
        both = pl.concat([log, late])
        audit(agent, tmp_path / "c.csv", both)
        goal = goal_of(agent)
    assert (goal.verdict, goal.labelled) == ("violated", 600) and covers(goal, accuracy(both))


def test_a_goal_added_after_the_draw_on_rows_that_share_one_timestamp(tmp_path):
    log = churn_log(1_000).with_columns(timestamp=START)
    with unlabelled(tmp_path, log) as agent:
        audit(agent, tmp_path / "a.csv", log, size=400)
    with open_agent(tmp_path, agent.config.database, with_goal(min=0.6, each="region")) as agent:
        assert goal_of(agent).verdict == "met"


def test_outcomes_wait_gives_reviewers_time(tmp_path):
    log = churn_log(2_000, start=days_ago(9), span=timedelta(days=9))
    with unlabelled(tmp_path, log, with_goal(min=0.65) | {"outcomes": {"wait": "2d"}}) as agent:
        audit(agent, tmp_path / "a.csv", log, since=now() - 9 * DAY, until=now() - 2 * DAY)
        assert goal_of(agent, "7d", None).verdict == "met"


def test_no_row_is_reviewed_twice_and_together_audits_are_exact(tmp_path):
    log = churn_log(250)
    with unlabelled(tmp_path, log) as agent:
        first, second = (audit(agent, tmp_path / name, log, size=150) for name in ("a.csv", "b.csv"))
        assert (first.size, second.size) == (150, 100)
        assert second.metrics["accuracy"].value == pytest.approx(accuracy(log))
        with pytest.raises(UserError, match="answered every prediction"):
            drawn(agent, tmp_path / "c.csv")
        wrong = flipped(filled(tmp_path / "a.csv", log), True)
        recorded(agent, tmp_path / "a.csv", wrong)
        corrected = flipped(log, pl.col("id").is_in(wrong["id"].implode()))
        assert model_report(agent).audits[1].metrics["accuracy"].value == pytest.approx(accuracy(corrected))


def test_versions_and_populations(tmp_path):
    log = churn_log(400).with_columns(version=pl.lit("v1"))
    shadow = log.with_columns(version=pl.lit("v2"), shadow=True, prediction=pl.lit("stay"))
    with unlabelled(tmp_path, log) as agent:
        agent.ingest("churn", shadow.drop("outcome"))
        assert audit(agent, tmp_path / "a.csv", log, size=1_000).size == 400
        with agent.caught_up("churn") as work:
            audits = pool(work, SINCE, UNTIL, ["region"])
            north = audits.within(SINCE, UNTIL, version="v2", population={"region": ["north"]})
            south = audits.within(SINCE, UNTIL, segment=("region", "south"))
            assert audits.within(SINCE, UNTIL, version="v3").summary.labelled == 0
            assert north.estimate("accuracy").value == pytest.approx(accuracy(shadow.filter(region="north")))
            assert south.estimate("accuracy").value == pytest.approx(accuracy(log.filter(region="south")))


def test_reviewers_who_answer_only_some_kinds_of_row_settle_nothing(tmp_path):
    log, path = churn_log(2_000), tmp_path / "a.csv"
    with unlabelled(tmp_path, log, with_goal(metric="precision", min=0.9)) as agent:
        drawn(agent, path)
        rows = filled(path, log)
        report, _ = recorded(agent, path, rows.filter(outcome="leave"))
        assert report.metrics["precision"].low is None and goal_of(agent).verdict == "undecided"
        report, _ = recorded(agent, path, rows.head(190))
        assert report.metrics["precision"].low is not None and "Rows skipped" in report.notes[0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "prediction", "outcome", "metric", "expected"),
    [
        ({"task": "multiclass", "classes": ["a", "b", "c"]}, "abcc", "abca", "accuracy", 0.75),
        (
            {"task": "multilabel", "classes": ["a", "b"]},
            ["a", "a;b", "[]", "b"],
            ["a", "b;a", "none", "a"],
            "accuracy",
            0.75,
        ),
        ({"task": "regression"}, "1234", "1238", "mae", 1),
    ],
)
def test_the_other_tasks(tmp_path, model, prediction, outcome, metric, expected):
    answers = {"prediction": pl.Series([*prediction] * 100), "outcome": pl.Series([*outcome] * 100)}
    log, path = churn_log(400).drop("score").with_columns(**answers), tmp_path / "a.csv"
    goals = [{"name": "aim", "metric": metric, "min": expected / 2}]
    with unlabelled(tmp_path, log, model | {"goals": goals}) as agent:
        assert "aim" in drawn(agent, path, goal="aim", size=200).need.explanation
        report, _ = recorded(agent, path, pl.concat([filled(path, log, name) for name in "AB"]))
        assert covers(report.metrics[metric], expected) and report.agreement.agreement.value == 1
        assert goal_of(agent).verdict == "met"
        assert drawn(agent, tmp_path / "b.csv", goal="aim").need.rows == 0


def test_an_audit_outlives_the_raw_rows(tmp_path):
    log, path = churn_log(1_000), tmp_path / "a.csv"
    with unlabelled(tmp_path, log, with_goal(min=0.65)) as agent:
        drawn(agent, path)
        database = agent.config.database
    with open_agent(tmp_path, database, with_goal(min=0.65), retention={"rows": "30d"}) as agent:
        recorded(agent, path, filled(path, log))
        with agent.caught_up("churn") as work:
            assert work.predictions.overlapping(SINCE, SINCE + 5 * DAY) == []
        assert goal_of(agent).verdict == "met"


def test_forgetting_reaches_rows_answers_and_reports(tmp_path):
    log, path = churn_log(40).with_columns(unit="u" + pl.col("id")), tmp_path / "a.csv"
    with unlabelled(tmp_path, log) as agent:
        drawn(agent, path)
        recorded(
            agent, path, pl.concat([filled(path, log), flipped(filled(path, log, "B"), pl.col("id") == "r7")])
        )
        with agent.caught_up("churn") as work, work.session.transaction():
            hooks.forget(work, ["r7"], ["ur8"], {})
            kept = store.named(work.session, "audit-1")
            left = set(store.read_sample(work.session, kept)["id"])
        assert left == set(kept.review.answers) == set(log["id"]) - {"r7", "r8"}
        (report,) = model_report(agent).audits
        assert (report.labelled, report.disagreements) == (38, [])
        with agent.caught_up("churn") as work, work.session.transaction():
            hooks.forget(work, left, [], {})
        assert model_report(agent).audits[0].size == 0


def test_a_goal_on_audits_allows_for_days_that_differ(tmp_path):
    log = churn_log(2_100).with_columns(outcome="prediction")
    log = flipped(log, (pl.col("timestamp").dt.day() % 2 == 0) & (pl.int_range(pl.len()) % 5 < 2))
    with unlabelled(tmp_path, log, with_goal(min=accuracy(log) - 0.05)) as agent:
        audit(agent, tmp_path / "a.csv", log, size=1_000)
        goal = goal_of(agent)
    assert (goal.judged_on, goal.verdict, goal.window_alone.verdict) == ("audits", "undecided", "met")
