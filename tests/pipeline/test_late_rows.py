"""Rows that come after later ones are watched, and what they show is dated where it happened."""

import polars as pl
import pytest

from robust_agent.drift.watcher import Watcher
from robust_agent.store import ledger
from tests.support.alarms import at, broken, changes, lives, mistaken, traffic
from tests.support.models import BINARY, model_report, open_agent, with_reference

SQLITE = "sqlite:///test.db"


@pytest.fixture
def agent(tmp_path):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent:
        yield agent


def deliver(agent, *logs):
    for log in logs:
        agent.ingest("churn", log)
        found = changes(agent)
    return found


@pytest.mark.long
def test_a_spool_opens_a_change_that_ends_once_its_sender_is_sound(tmp_path, database, monkeypatch):
    with open_agent(tmp_path, database, with_reference(tmp_path, 3000)) as agent:
        deliver(agent, traffic(0, 3))
        agent.ingest("churn", broken(traffic(0, 2.9, "pod"), 1))
        with monkeypatch.context() as patch:
            patch.setattr(Watcher, "updates", lambda _: 1 / 0)
            assert "drift" in agent.report().models["churn"].failures
        assert lives(changes(agent)) == [("age", 1, None)]
        assert lives(deliver(agent, traffic(2.9, 4, "pod"), traffic(3, 4))) == [("age", 1, 3)]


@pytest.mark.long
def test_a_lagging_sender_makes_one_steady_change(agent):
    sound, pod = traffic(0, 0.25, rate=12_000), broken(traffic(0, 0.25, "pod", rate=12_000), 0.05, 0.15)
    seen = []
    for step in range(1, 10):
        for log, lag in ((sound, 0), (pod, 0.04)):
            seen.append(deliver(agent, log.filter(pl.col("timestamp") < at(step * 0.03 - lag))))
    first = next(place for place, found in enumerate(seen) if found)
    assert {(len(found), found[0].onset, found[0].detected) for found in seen[first:]} == {
        (1, seen[-1][0].onset, seen[-1][0].detected)
    }
    assert all(found[0].ended is None for found in seen[first:12])
    assert lives(seen[-1], 2) == [("age", 0.05, 0.15)]


def test_an_alarm_that_ended_for_want_of_a_senders_rows_is_open_again(agent):
    pod = broken(traffic(0, 4, "pod"), 1)
    (first,) = deliver(agent, pl.concat([traffic(0, 2), pod.filter(pl.col("timestamp") < at(2))]))
    (again,) = deliver(agent, traffic(2, 4), pod)
    assert (again.onset, again.detected, again.ended) == (first.onset, first.detected, None)


@pytest.mark.long
def test_senders_that_serve_their_own_regions_raise_nothing_together(agent):
    log, northern = traffic(0, 6, rate=1000), pl.col("region") == "north"
    deliver(agent, log.filter(pl.col("timestamp") < at(1)))
    for day in (3, 4, 5):
        prompt, late = log.filter(~northern, pl.col("timestamp") < at(day)), log.filter(northern)
        assert deliver(agent, prompt, late.filter(pl.col("timestamp") < at(day - 0.5))) == []
    assert deliver(agent, log) == []


@pytest.mark.long
def test_older_history_is_judged_in_its_place_though_its_labels_come_today(agent):
    today = deliver(agent, mistaken(broken(traffic(30, 32), 31), 31))
    history = mistaken(broken(traffic(0, 8), 6), 2, 4)
    deliver(agent, history.drop("outcome"))
    agent.ingest("churn", history.select("id", "outcome"), outcomes=True)
    found = [change for change in changes(agent) if change.kind != "labels"]
    assert lives(found[:2]) == [("loss", 2, 4), ("age", 6, 30)]
    assert found[2:] == today and lives(today) == [("age", 31, None), ("loss", 31, None)]
    assert model_report(agent).unwatched == []


@pytest.mark.long
def test_daily_files_in_any_order(agent):
    order = 2, 7, 4, 0, 5, 1, 6, 3
    files = [broken(broken(traffic(day, day + 1), 2, 4), 7) for day in order]
    assert lives(deliver(agent, *files)) == [("age", 2, 4), ("age", 7, None)]


@pytest.mark.long
def test_nightly_runs_in_any_order(tmp_path):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000, cadence="1d")) as agent:
        runs = [
            traffic(day, day + 1).sort("age").with_columns(timestamp=at(day)) for day in (0, 5, 2, 4, 1, 3)
        ]
        assert lives(deliver(agent, *(broken(run, 2, 3) for run in runs))) == [("age", 2, 3)]


@pytest.mark.long
def test_a_pause_shrinks_and_goes_as_its_rows_come_and_is_not_taken_for_usual(agent):
    assert lives(deliver(agent, traffic(0, 2), traffic(5, 6))) == [("traffic", 2, 5), ("labels", 2, 5)]
    model_report(agent)
    assert lives(deliver(agent, traffic(2, 4))) == [("traffic", 4, 5), ("labels", 4, 5)]
    assert deliver(agent, traffic(4, 5)) == model_report(agent).drift.episodes == []
    with agent.database.session() as session:
        assert list(ledger.latest(session, "churn", ["episode"]).values()) == [b'{"withdrawn":true}']
    assert ("traffic", 6, 7) in lives(deliver(agent, traffic(7, 8)))


def test_a_spool_without_a_reference(tmp_path):
    with open_agent(tmp_path, SQLITE, BINARY) as agent:
        found = deliver(agent, traffic(0, 4), broken(traffic(0, 4, "pod"), 3.7))
    assert lives(found) == [("age", 4, None)]


def test_late_rows_of_a_reference_period_are_not_judged_and_later_ones_are(tmp_path):
    model = BINARY | {"reference": {"since": at(0).isoformat(), "until": at(4).isoformat()}}
    with open_agent(tmp_path, SQLITE, model) as agent:
        assert lives(deliver(agent, traffic(0, 7), broken(traffic(0, 7, "pod"), 5))) == [("age", 5, None)]


def test_late_rows_are_judged_by_the_reference_of_their_time(agent, tmp_path):
    deliver(agent, traffic(0, 3))
    broken(traffic(-7, 0), -7).write_parquet(tmp_path / "new.parquet")
    agent.set_reference("churn", tmp_path / "new.parquet")
    assert deliver(agent, broken(traffic(3, 5), 3), broken(traffic(0, 5, "pod"), 3)) == []


def test_a_straggler_costs_only_its_neighbours(agent, monkeypatch):
    deliver(agent, traffic(5, 13).drop("outcome"))
    read, observe = [], Watcher.observe
    monkeypatch.setattr(Watcher, "observe", lambda self, rows: read.append(len(rows)) or observe(self, rows))
    straggler = traffic(10, 11, "pod").drop("outcome").head(1)
    assert deliver(agent, straggler, straggler) == []
    assert sum(read) == 2000 + 1 + 500
