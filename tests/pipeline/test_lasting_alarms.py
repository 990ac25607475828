"""An alarm ends when rows show that its cause has, whatever happens to the settings meanwhile."""

import polars as pl
import pytest
import sqlalchemy as sa

from robust_agent.store.schema import watchers
from tests.support.alarms import broken, changes, day_of, during, lives, mistaken, traffic
from tests.support.models import BINARY, model_report, open_agent, with_reference

SQLITE = "sqlite:///test.db"


def missing(log, since, until=999):
    return log.with_columns(pl.when(~during(since, until)).then("age"))


def stuck(log, since, until=999):
    return log.with_columns(age=pl.when(during(since, until)).then(0.0).otherwise("age"))


@pytest.fixture
def step(tmp_path):
    """Loads rows under some settings, and gives all the changes."""
    model = with_reference(tmp_path, 1000)

    def step(log=None, version=None, **settings):
        with open_agent(tmp_path, SQLITE, model | settings) as agent:
            if log is not None:
                agent.ingest("churn", log, version=version)
            return changes(agent)

    return step


def dates(found):
    return [(change.signal, change.onset, change.detected, change.ended) for change in found]


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "settings"),
    [
        (broken, {"segments": ["region"], "timezone": "Asia/Kolkata"}),
        (broken, {"features": {"numeric": ["spend"]}}),
        (lambda *span: broken(*span, by=7), {"drift": {"min_shift": 2}}),
        (mistaken, {"domain": {"spend": {"max": 99}}}),
    ],
)
def test_a_change_outlives_a_setting_and_ends_with_its_cause(step, fault, settings):
    before = step(fault(traffic(0, 3), 1))
    assert dates(step(**settings)) == dates(before)
    assert dates(step(fault(traffic(3, 5), 1), **settings)) == dates(before)
    (after,) = step(traffic(5, 7), **settings)
    assert (after.onset, day_of(after.ended)) == (before[0].onset, 5)


@pytest.mark.long
@pytest.mark.parametrize(("fault", "excused"), [(broken, True), (missing, False), (stuck, False)])
def test_retraining_on_the_fault_excuses_only_a_new_level(step, tmp_path, fault, excused):
    fault(traffic(-4, 0), -4).write_parquet(tmp_path / "new.parquet")
    before = step(fault(traffic(0, 2), 1))
    assert dates(step(fault(traffic(2, 2.2), 1), reference="new.parquet")) == dates(before)
    found = step(fault(traffic(2.2, 4), 1), reference="new.parquet")
    assert lives(found) == [("age", 1, 2 if excused else None)]


def test_a_new_version_takes_a_change_over_and_ends_it(step, tmp_path):
    before = step(broken(traffic(0, 2), 1), "v1")
    traffic(-4, 0).write_parquet(tmp_path / "v2.parquet")
    with open_agent(tmp_path, SQLITE, BINARY | {"reference": "reference.parquet"}) as agent:
        agent.set_reference("churn", tmp_path / "v2.parquet", "v2")
    for since, until in ((2, 2.5), (2.5, 4)):
        assert dates(step(broken(traffic(since, until), 1), "v2")) == dates(before)
    assert lives(step(traffic(4, 5), "v2")) == [("age", 1, 4)]


@pytest.mark.long
def test_a_change_whose_input_is_no_longer_logged_is_closed_with_a_word(step):
    step(broken(traffic(0, 2), 1))
    settings = {"features": {"numeric": ["spend"]}}
    change = step(traffic(2, 3).drop("age"), **settings)[0]
    assert change.ended is None and "no longer monitored" in change.description
    change = step(traffic(3, 10, rate=200).drop("age"), **settings)[0]
    assert day_of(change.ended) == 2 and "without evidence of an end" in change.description


def test_a_fault_outlives_a_damaged_state_and_a_first_reference(tmp_path):
    with open_agent(tmp_path, SQLITE) as agent:
        agent.ingest("churn", missing(traffic(0, 2.3), 2))
        before = changes(agent)
        with agent.database.session() as session, session.transaction():
            session.execute(sa.update(watchers).values(state=b"\xc1"))
        agent.ingest("churn", missing(traffic(2.3, 5), 2))
        assert dates(changes(agent)) == dates(before)
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000)) as agent:
        assert dates(changes(agent)) == dates(before) and model_report(agent).drift.active
        agent.ingest("churn", traffic(5, 6))
        assert lives(changes(agent)) == [("age", 2, 5)]


def test_without_a_reference_a_fault_does_not_become_the_new_normal(tmp_path):
    with open_agent(tmp_path, SQLITE) as agent:
        agent.ingest("churn", missing(traffic(0, 6), 2))
        assert lives(changes(agent)) == [("age", 2, None)]
        agent.ingest("churn", traffic(6, 7))
        assert lives(changes(agent))[0] == ("age", 2, 6)


def test_traffic_that_has_stopped_is_still_missed_under_new_settings(tmp_path):
    model, stopped = with_reference(tmp_path, 1000), []
    for settings in ({}, {"segments": ["region"]}):
        with open_agent(tmp_path, SQLITE, model | settings) as agent:
            agent.ingest("churn", traffic(0, 2))
            stopped.append(dates(model_report(agent).drift.silences))
    assert stopped[0] == stopped[1] != []


def test_a_segments_change_outlives_its_segment_and_has_no_twin_in_the_whole(step):
    def northern(log):
        return log.with_columns(
            age=pl.when(pl.col("region") == "north").then(broken(log, 2)["age"]).otherwise("age")
        )

    before = step(northern(traffic(0, 4)), segments=["region"])
    assert [change.segment for change in before] == [{"region": "north"}]
    assert dates(step(northern(traffic(4, 6)))) == dates(before)
    assert lives(step(traffic(6, 9))) == [("age", 2, 6)]
