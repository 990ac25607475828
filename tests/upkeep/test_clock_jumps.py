"""A host's clock jumps and is put right. Afterwards the figures and alarms are those of a right clock."""

from datetime import timedelta

import polars as pl
import pytest
import yaml
from sklearn.metrics import accuracy_score

from robust_agent.core.times import DAY, from_datetime
from tests.support.models import BINARY, model_report, open_agent, with_reference
from tests.upkeep.looking import count, day, days, sql

YEARS = 2_000


def signals(report):
    return {change.signal for episode in report.drift.episodes for change in episode.changes}


def shifted(log):
    return log.with_columns(pl.col("age") + 30)


@pytest.mark.long
@pytest.mark.parametrize(("jump", "ran_before"), [(0.3, True), (YEARS, True), (YEARS, False)])
def test_the_detectors_go_on_after_rows_that_a_fast_clock_dated(tmp_path, sqlite, set_day, jump, ran_before):
    with open_agent(tmp_path, sqlite, with_reference(tmp_path, 3_000)) as agent:
        set_day(4)
        if ran_before:
            agent.ingest("churn", days(0, 4))
            model_report(agent)
        set_day(4 + jump)
        agent.ingest("churn", days(4, 1).drop("timestamp"))
        set_day(4.001 + jump)
        model_report(agent)
        set_day(4.1)
        assert signals(model_report(agent)) == set()
        soon = day(4.1) + pl.duration(seconds=pl.int_range(pl.len()))
        agent.ingest("churn", shifted(days(5, 3)).with_columns(timestamp=soon))
        set_day(4.2)
        assert signals(model_report(agent)) == {"age"}


@pytest.mark.long
def test_retention_does_not_believe_a_leap_until_it_has_lasted(tmp_path, database, set_day):
    with open_agent(tmp_path, database, retention={"rows": "30d"}) as agent:
        set_day(3.5)
        agent.ingest("churn", days(0, 3))
        for moment in (3.5, YEARS, YEARS + 0.5, YEARS + 3, YEARS + 7, 4, YEARS):
            set_day(moment)
            model_report(agent)
            assert count(agent, "predictions") == 600
        set_day(YEARS + 14)
        assert (model_report(agent).counts.predictions, count(agent, "predictions")) == (600, 0)


def test_a_weekly_load_shows_that_the_week_has_passed(tmp_path, sqlite, set_day):
    with open_agent(tmp_path, sqlite, retention={"rows": "3d"}) as agent:
        for week in range(3):
            set_day(7 * week + 7)
            agent.ingest("churn", days(7 * week, 7, rows=30))
            model_report(agent)
            assert (
                sql(agent, "SELECT min(timestamp) FROM predictions") // DAY
                == from_datetime(day(7 * week + 4)) // DAY
            )


@pytest.mark.long
def test_silence_is_no_outcome_again_once_the_clock_is_right(tmp_path, sqlite, set_day):
    log, model = days(0, 10), with_reference(tmp_path, 3_000, outcomes={"wait": "30d", "default": "stay"})
    with open_agent(tmp_path, sqlite, model) as agent:
        set_day(10)
        agent.ingest("churn", log.drop("outcome"))
        model_report(agent)
        set_day(YEARS)
        wrong = model_report(agent)
        assert (wrong.counts.labelled, "loss" in signals(wrong)) == (log.height, True)
        set_day(10.1)
        right = model_report(agent)
        assert (right.counts.labelled, signals(right)) == (0, set())
        agent.ingest("churn", log.select("id", outcome=pl.lit("leave")), outcomes=True)
        set_day(41)
        assert "loss" in signals(model_report(agent))


def test_a_clock_that_falls_years_behind_is_named_and_undoes_nothing(tmp_path, sqlite, set_day):
    with open_agent(tmp_path, sqlite, with_reference(tmp_path, 3_000)) as agent:
        set_day(6)
        agent.ingest("churn", pl.concat([days(0, 3), shifted(days(3, 3))]))
        before = model_report(agent).drift.episodes
        set_day(-YEARS)
        assert "this host's clock reads 2020-" in agent.report("7d").models["churn"].failures["drift"]
        set_day(6)
        assert model_report(agent).drift.episodes == before != []


def test_a_clock_that_was_ahead_for_weeks_is_believed_a_day_after_it_is_put_right(tmp_path, sqlite, set_day):
    with open_agent(tmp_path, sqlite, with_reference(tmp_path, 3_000)) as agent:
        for moment in (YEARS, YEARS + 2):
            set_day(moment + 1)
            agent.ingest("churn", days(moment, 1))
            model_report(agent)
        set_day(1)
        assert "clock" in agent.report("7d").models["churn"].failures["drift"]
        agent.ingest("churn", shifted(days(0, 2, rows=400)))
        set_day(2)
        assert signals(model_report(agent)) == {"age"}


@pytest.mark.long
@pytest.mark.parametrize("by_the_clock", [True, False])
def test_an_outcome_dated_years_ahead_can_be_corrected(tmp_path, database, set_day, by_the_clock):
    log = days(0, 1)
    mistaken = log.select("id", outcome=pl.lit("leave"))
    with open_agent(tmp_path, database) as agent:
        set_day(1)
        agent.ingest("churn", log.drop("outcome"))
        model_report(agent)
        set_day(YEARS if by_the_clock else 1)
        mistaken = mistaken if by_the_clock else mistaken.with_columns(timestamp=day(YEARS))
        agent.ingest("churn", mistaken, outcomes=True)
        model_report(agent)
        set_day(2)
        for again in (log.select("id", "outcome", timestamp=day(1.5)), mistaken):
            agent.ingest("churn", again, outcomes=True)
            assert model_report(agent).metrics["accuracy"].value == accuracy_score(
                log["outcome"], log["prediction"]
            )


def test_what_was_set_aside_under_a_fast_clock_leaves_the_window_in_its_turn(tmp_path, sqlite, set_day):
    with open_agent(tmp_path, sqlite) as agent:
        set_day(1)
        model_report(agent)
        set_day(YEARS)
        assert agent.ingest("churn", days(0, 1, rows=3).with_columns(score=7.0)).rejected == 3
        model_report(agent)
        set_day(1.5)
        assert model_report(agent, timedelta(days=7)).counts.rejected == 3
        set_day(9)
        assert model_report(agent, timedelta(days=7)).counts.rejected == 0


def test_a_trial_that_a_fast_clock_ended_goes_on(tmp_path, sqlite, set_day, command):
    model = BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": 0.8}]}
    protocol = {"name": "t", "model": "churn", "design": "single", "version": "v1", "goals": ["floor"]}
    (tmp_path / "t.yaml").write_text(yaml.safe_dump(protocol | {"duration": "28d"}))
    with open_agent(tmp_path, sqlite, model) as agent:
        set_day(0)
        command("trial", "start", "t.yaml")
        set_day(1)
        agent.ingest("churn", days(0, 1, rows=40), version="v1")
        decisions = []
        for moment in (1, YEARS, 1.5, 40):
            set_day(moment)
            decisions += [trial.decision for trial in model_report(agent).trials]
    assert decisions == ["continue", "inconclusive", "continue", "inconclusive"]
    command("evidence", "verify")
