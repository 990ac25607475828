"""Bands of a number, and combinations of inputs."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robust_agent.core import times
from robust_agent.core.times import BEGINNING, END
from robust_agent.records.observe_inputs import segment_values
from robust_agent.sections.rows.search import Query, find_rows
from tests.sections.audits.support import END_OF_WEEK, audit, covers, unlabelled
from tests.sections.trials.field import Field, served
from tests.support.alarms import changes, during, traffic
from tests.support.models import BINARY, START, churn_log, model_report, open_agent, with_reference
from tests.upkeep.looking import day, days, tables_holding

SQLITE = "sqlite:///test.db"
AGES = ["under 30", "30 to under 45.5", "45.5 or more"]
BANDED = {"segments": [{"input": "age", "bands": [30, 45.5]}]}
OTHERWISE = {"segments": [{"input": "age", "bands": [40]}]}
RIGHT = (pl.col("prediction") == pl.col("outcome")).mean()
BAND = ((pl.col("age") >= 30).cast(int) + (pl.col("age") >= 45.5)).replace_strict(
    dict(enumerate(AGES)), default="(missing)"
)


def accuracies(log, by):
    return pytest.approx(dict(log.group_by(value=by).agg(RIGHT).rows()))


def test_an_edge_belongs_to_the_band_above_it():
    def cut(values, edges, dtype=None):
        return segment_values(pl.Series("in:x", values, dtype).to_frame(), "x", bands={"x": edges}).to_list()

    assert cut([-np.inf, 29.9, 30, 45.5, np.inf], (30, 45.5)) == [AGES[at] for at in (0, 0, 1, 2, 2)]
    assert cut(["31", "old", None, "NaN"], (30, 45.5)) == [AGES[1], None, None, None]
    assert cut([0.7], (0.7,), pl.Float32) == ["0.7 or more"]


@given(st.lists(st.tuples(*[st.sampled_from([None, "a", "b", "a × b", "b × a", "×"])] * 3), min_size=1))
def test_rows_share_a_combination_only_if_they_share_each_value(rows):
    frame = pl.DataFrame(rows, dict.fromkeys(["in:x", "in:y", "in:z"], pl.String), orient="row")
    values = segment_values(frame, "x × y × z").to_list()
    assert len(set(values)) == len(set(rows)) == len(set(zip(rows, values, strict=True)))
    assert [it is None for it in values] == [not any(row) for row in rows]


def test_an_input_may_be_named_like_a_combination():
    assert segment_values(pl.DataFrame({"in:w × h": ["wide"]}), "w × h").to_list() == ["wide"]


def test_goals_go_by_bands_and_combinations_and_other_bands_reach_stored_rows(tmp_path, unwatched):
    log = churn_log(1500).with_columns(age=pl.when(pl.col("spend").abs() > 0.1).then("age"))
    goals = [
        {"name": "by_age", "metric": "accuracy", "min": 0.5, "each": ["age"]},
        {"name": "by_both", "metric": "accuracy", "min": 0.5, "each": ["region", "age"]},
    ]
    with open_agent(tmp_path, SQLITE, BINARY | BANDED | {"goals": goals}) as agent:
        agent.ingest("churn", log.drop("outcome"))
        model_report(agent)
        agent.ingest("churn", log["id", "outcome"], outcomes=True)
        report = model_report(agent)
        by_age, by_both = ({value: its.value for value, its in it.segments.items()} for it in report.goals)
        assert [goal.each for goal in report.goals] == ["age", "region × age"]
        assert list(by_age) == list(report.segments["age"]) == [*AGES, "(missing)"]
        assert list(by_both)[:3] == [f"north × {band}" for band in AGES]
        assert by_age == accuracies(log, BAND)
        assert by_both == accuracies(log, pl.col("region") + " × " + BAND)
    with open_agent(tmp_path, SQLITE, BINARY | OTHERWISE) as agent:
        found = model_report(agent).segments["age"]
    sizes = Counter((log["age"] >= 40).to_list())
    assert [(value, its.counts.predictions) for value, its in found.items()] == [
        ("under 40", sizes[False]),
        ("40 or more", sizes[True]),
        ("(missing)", sizes[None]),
    ]


def test_no_goal_is_met_by_a_combination_with_an_input_that_no_row_has(tmp_path, unwatched):
    shared = {"metric": "accuracy", "each": ["region", "sx"]}
    goals = [shared | {"name": "floor", "min": 0.1}, shared | {"name": "even", "max_gap": 0.9}]
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": goals}) as agent:
        agent.ingest("churn", churn_log(300))
        report = model_report(agent)
    assert [(it.verdict, "no row has sx" in it.reason) for it in report.goals] == [("undecided", True)] * 2
    assert any("segment by: sx;" in gap.reason for gap in report.unwatched)


def test_a_combination_with_a_band_leads_to_its_own_rows(tmp_path, unwatched):
    log = churn_log(300)
    with open_agent(
        tmp_path, SQLITE, BINARY | {"segments": [*BANDED["segments"], ["region", "age"]]}
    ) as agent:
        agent.ingest("churn", log)
        with agent.caught_up("churn") as work:
            query = Query(since=BEGINNING, until=END, segment={"region × age": "west × under 30"}, limit=300)
            found = find_rows(work, query).rows
    assert set(found["id"]) == set(log.filter(pl.col("age") < 30, region="west")["id"]) != set()


def test_a_trial_keeps_the_bands_of_its_start(tmp_path, unwatched):
    goals = {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.5, "each": "age"}]}
    field = Field(tmp_path, BINARY | BANDED | goals)
    with field.agent:
        field.start({"design": "single", "version": "v4", "goals": ["floor"]})
    field = Field(tmp_path, BINARY | OTHERWISE | goals)
    with field.agent:
        field.ingest(served(300).with_columns(version=pl.lit("v4"), age=pl.int_range(pl.len()) % 70))
        assert {goal.name.partition(" is ")[2] for goal in field.status().goals} == set(AGES)


def test_expired_days_leave_a_segment_whose_bands_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(times, "now", lambda: times.from_datetime(day(4.5)))
    log = days(0, 4, 50)
    with open_agent(tmp_path, SQLITE, BINARY | BANDED, retention={"rows": "2d"}) as agent:
        agent.ingest("churn", log)
        model_report(agent)
        assert list(model_report(agent).segments["age"]) == AGES
    with open_agent(tmp_path, SQLITE, BINARY | OTHERWISE, retention={"rows": "2d"}) as agent:
        report = model_report(agent)
    assert list(report.segments["age"]) == ["under 40", "40 or more"]
    left_out = log.height - sum(its.counts.predictions for its in report.segments["age"].values())
    assert f"{left_out} expired rows are left out of the segments whose bands" in " ".join(report.notes)


def test_an_alarm_names_the_band_of_late_outcomes(tmp_path):
    outcome, old = pl.col("outcome"), pl.col("age") >= 45.5
    log = traffic(0, 4).with_columns(pl.when(old & during(1, 9)).then(outcome.reverse()).otherwise(outcome))
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000, **BANDED)) as agent:
        agent.ingest("churn", log.drop("outcome"))
        changes(agent)
        agent.ingest("churn", log["id", "timestamp", "outcome"], outcomes=True)
        assert [(it.signal, it.segment) for it in changes(agent)] == [("loss", {"age": AGES[2]})]
        (episode,) = model_report(agent).drift.episodes
    assert log.filter(pl.col("id").is_in(episode.changes[0].examples))["age"].min() >= 45.5


@pytest.mark.long
def test_an_audit_keeps_its_bands_and_still_serves_goals_under_others(tmp_path, unwatched):
    log, goals = (
        churn_log(3000),
        {"goals": [{"name": "fine", "metric": "accuracy", "min": 0.5, "each": "age"}]},
    )
    with unlabelled(tmp_path, log, BINARY | BANDED | goals) as agent:
        audit(agent, tmp_path / "audit.csv", log, size=600, goal="fine")
    with open_agent(tmp_path, SQLITE, BINARY | OTHERWISE | goals) as agent:
        report = model_report(agent, START, END_OF_WEEK)
    audited, (goal,) = report.audits[0].segments["age"], report.goals
    assert list(audited) == AGES
    assert sum(its.labelled for its in audited.values()) == 600
    assert (goal.verdict, goal.judged_on) == ("met", "audits")
    assert covers(goal.segments["under 40"], log.filter(pl.col("age") < 40).select(RIGHT).item())


def test_a_forgotten_value_leaves_its_combinations(tmp_path, command):
    log = churn_log(300).with_columns(pl.col("region").replace("west", "Zq7town"))
    goal = {"name": "high", "metric": "accuracy", "min": 0.99, "each": ["age", "region"]}
    with open_agent(tmp_path, SQLITE, BINARY | BANDED | {"goals": [goal]}) as agent:
        agent.ingest("churn", log)
        model_report(agent, START, END_OF_WEEK)
        assert tables_holding(agent, "Zq7town") >= {"ledger", "summaries"}
        command("forget", *(f"--id={it}" for it in log.filter(region="Zq7town")["id"]))
        assert tables_holding(agent, "Zq7town") == set()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("segments: [{input: age, bands: [60, 30]}]", "above the one before"),
        ("segments: [{input: age, bands: []}]", "1 to 99 numbers"),
        ("segments: [{input: age}]", "is required"),
        ("segments: [{input: age, bands: [young]}]", "not a number"),
        ("segments: [{input: region, bands: [1]}]", "only a number has bands"),
        ("segments: [age, {input: age, bands: [1]}]", "given twice"),
        ("goals: [{name: a, metric: f1, min: 0.5, each: [sex, sex]}]", "given twice"),
        ("goals: [{name: a, metric: f1, min: 0.5, each: [sex, regoin]}]", "region"),
        ("goals: [{name: a, metric: f1, min: 0.5, each: []}]", "needs the name of an input"),
    ],
)
def test_a_bad_cut_is_refused_with_its_line(refusal, line, said):
    assert said in refusal(line)
