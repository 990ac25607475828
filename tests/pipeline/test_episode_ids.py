"""An id keeps leading to its episode, whatever becomes of the changes."""

import re

import pytest
from msgspec.structs import replace

from robust_agent.core.errors import UserError
from robust_agent.core.times import DAY, HOUR
from robust_agent.drift.episodes.changes import Change
from robust_agent.pipeline.catch_up import job_context
from robust_agent.sections.episodes.ids import all_episodes, find_episode, remember_ids
from robust_agent.store import drift
from tests.support.alarms import at, broken, traffic
from tests.support.models import BINARY, open_agent, with_reference


def change(signal, since, until=None):
    return Change(signal, signal, "input", since * DAY, since * DAY + HOUR, until and until * DAY, "moved", 1)


@pytest.fixture
def told(tmp_path, monkeypatch):
    """Gives the ids of each episode, once these are all the changes."""
    with (
        open_agent(tmp_path, "sqlite:///test.db", BINARY) as agent,
        job_context(agent.database, "churn", agent.config.model("churn")) as context,
    ):

        def tell(*changes):
            monkeypatch.setattr(drift, "changes", lambda *_: changes)
            unstored = all_episodes(context)
            remember_ids(context, unstored)
            assert all_episodes(context) == unstored
            return [episode.ids for episode in unstored]

        tell.find = lambda id: find_episode(context, id)
        yield tell


def test_an_id_stays_as_changes_join_move_and_go(told):
    (ids,) = told(change("age", 5))
    assert re.fullmatch("[a-z][a-z0-9]{6}", ids[0])
    assert told(change("age", 5), change("spend", 6)) == [ids]
    assert told(change("age", 2), change("spend", 6)) == [ids]
    assert told(change("visits", 1), change("age", 2), change("spend", 6)) == [ids]
    assert told(change("spend", 6, 8)) == [ids]
    assert told(replace(change("income", 6, 8), kind="field")) == [ids]
    assert told(change("income", 6, 8), change("income", 9))[0] == ids


def test_joined_episodes_answer_to_both_ids_and_get_their_own_back(told):
    apart = change("age", 1, 2), change("age", 4, 5)
    (first,), (second,) = told(*apart)
    assert told(change("age", 1, 5)) == [(first, second)]
    assert told.find(second.upper()).id == first
    assert told(*apart) == [(first,), (second,)]


def test_an_undone_episode_lends_its_id_to_no_later_one(told):
    ((id,),) = told(change("age", 1))
    assert told() == []
    assert id not in told(change("age", 7))[0]
    with pytest.raises(UserError, match="withdrawn"):
        told.find(id)
    with pytest.raises(UserError, match="no episode 'nothing'"):
        told.find("nothing")


@pytest.mark.long
def test_it_is_the_same_in_every_window_and_under_other_settings(tmp_path, database):
    model = with_reference(tmp_path, 3000)
    with open_agent(tmp_path, database, model) as agent:
        agent.ingest("churn", broken(traffic(0, 3), 2))
        (episode,) = agent.report(at(0), at(3)).models["churn"].drift.episodes
        agent.ingest("churn", broken(traffic(0, 3, "late"), 1))
    with open_agent(tmp_path, database, model | {"segments": ["region"]}) as agent:
        agent.ingest("churn", broken(traffic(3, 4), 1))
        for since, until in ((0, 1.5), (3, 4)):
            report = agent.report(at(since), at(until))
            (now,) = report.models["churn"].drift.episodes
            assert now.id == episode.id and now.onset < at(1.2) < episode.onset
        assert episode.id in str(report)
