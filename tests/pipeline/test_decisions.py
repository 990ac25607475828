"""Acknowledging an episode, and accepting its level."""

import json

import polars as pl
import pytest

from robust_agent.admin.erasure.forget import forget
from robust_agent.admin.erasure.subjects import read_subjects
from robust_agent.core.errors import UserError
from robust_agent.sections.contents.episodes import listed
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.episodes.decisions import accept, acknowledge
from robust_agent.sections.measuring import compute_results
from robust_agent.sections.stored import Assessor
from robust_agent.store import ledger, references
from tests.support.alarms import at, broken, day_of, during, mistaken, traffic
from tests.support.models import BINARY, model_report, open_agent, with_reference
from tests.upkeep.looking import tables_holding

SQLITE = "sqlite:///test.db"


def after(agent, *logs):
    """The episodes, the open ones first."""
    for log in logs:
        agent.ingest("churn", log)
    with agent.caught_up("churn") as context:
        assert context.failures == {}
        return listed(Assessor(context, agent.config.interval), 0)


def decide(agent, how, id, note=None):
    with agent.caught_up("churn") as context:
        return how(Assessor(context, agent.config.interval), id, "kim", note)


def story(episodes):
    return [(one.changes[0].signal, day_of(one.onset), day_of(one.ended)) for one in reversed(episodes)]


def alerting(agent):
    with agent.caught_up("churn") as context:
        series = compute_results(context, [], agent.config.interval, None).series
    return sum(series["robust_drift_unacknowledged"][1].values())


@pytest.mark.long
@pytest.mark.parametrize(
    ("worsen", "reason"),
    [
        (lambda log: log.with_columns(region=pl.lit("east")), "a change of region has joined it"),
        (lambda log: broken(log, 0, by=25), "age has"),
        (lambda log: mistaken(log, 0), "performance fell"),
    ],
)
def test_an_acknowledgement_holds_until_it_gets_worse(tmp_path, worsen, reason):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent:
        (episode,) = after(agent, broken(traffic(0, 2), 1, by=10))
        assert alerting(agent) == 1
        decide(agent, acknowledge, episode.id, "a new sensor is ordered")
        (same,) = after(agent, broken(traffic(2, 4), 1, by=10))
        assert (same.acknowledged, same.acknowledgement.by, alerting(agent)) == (True, "kim", 0)
        (worse,) = after(agent, worsen(broken(traffic(4, 6), 1, by=10)))
        assert (worse.id, worse.acknowledged, alerting(agent)) == (episode.id, False, 1)
        assert reason in worse.worse
        assert decide(agent, acknowledge, episode.id).acknowledged


@pytest.mark.long
def test_an_accepted_level_is_the_normal_under_any_settings_and_a_move_from_it_is_found(tmp_path, database):
    model = with_reference(tmp_path, 3000)
    with open_agent(tmp_path, database, model) as agent:
        (episode,) = after(agent, broken(traffic(0, 3), 1))
        assert decide(agent, accept, episode.id, "older customers").accepted.note == "older customers"
        with pytest.raises(UserError, match="accepted already"):
            decide(agent, accept, episode.id)
    model |= {"timezone": "Europe/Oslo", "drift": {"min_shift": 0.25}}
    with open_agent(tmp_path, database, model) as agent:
        assert story(after(agent, broken(traffic(3, 5), 1), broken(traffic(2, 4, "late", 50), 1))) == [
            ("age", 1, 3)
        ]
        assert not model_report(agent, at(4), at(5)).drift.features["age"].shifted
        found = after(agent, broken(broken(traffic(5, 9), 1, 8), 5, 6, by=8))
        assert story(found) == [("age", 1, 3), ("age", 5, 6), ("age", 8, None)]
        assert found[-1].id == episode.id and len({one.id for one in found}) == 3
    with open_agent(tmp_path, database, model | {"segments": ["region"]}) as agent:
        assert story(after(agent, traffic(9, 10), broken(traffic(10, 12), 0)))[2:] == [("age", 8, 10)]


@pytest.mark.long
def test_accepting_a_fall_changes_no_goal(tmp_path):
    goals = [{"name": "kept", "metric": "accuracy", "max_drop": 0.05}]
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000, goals=goals)) as agent:
        (episode,) = after(agent, mistaken(traffic(0, 4), 1))
        before = model_report(agent, at(1), at(4))
        decide(agent, accept, episode.id)
        now = model_report(agent, at(1), at(4))
        assert (now.goals, now.references, now.verdict) == (before.goals, before.references, "violated")
        assert story(after(agent, mistaken(traffic(4, 7), 1))) == [("loss", 1, 4)]


def test_a_fall_that_shows_only_later_is_an_episode_of_its_own(tmp_path):
    log = mistaken(broken(traffic(0, 4), 1), 1)
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent:
        (episode,) = after(agent, log.drop("outcome"))
        decide(agent, accept, episode.id)
        agent.ingest("churn", log.select("id", "outcome", "timestamp"), outcomes=True)
        assert story(found := after(agent)) == [("age", 1, 4), ("loss", 1, None)]
        assert found[-1].id == episode.id


@pytest.mark.long
@pytest.mark.parametrize("has_reference", [True, False])
def test_an_accepted_fault_stays_accepted(tmp_path, has_reference):
    def lost(log):
        return log.with_columns(pl.when(~during(2, 7)).then("age"))

    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000) if has_reference else BINARY) as agent:
        (episode,) = after(agent, lost(traffic(0, 4)))
        decide(agent, accept, episode.id)
        assert story(after(agent, lost(traffic(4, 7)))) == [("age", 2, 4)]
        assert story(after(agent, traffic(7, 8)))[1][:2] == ("age", 7)


def test_another_reference_is_its_own_normal(tmp_path):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent:
        (episode,) = after(agent, broken(traffic(0, 2), 1))
        decide(agent, accept, episode.id)
        traffic(-5, 0).write_parquet(tmp_path / "reference.parquet")
        assert story(after(agent, traffic(2, 4))) == [("age", 1, 2)]


def test_forget_reaches_the_accepted_rows_and_the_note(tmp_path):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent:
        log = broken(traffic(0, 2), 1).with_columns(pl.col("id").str.replace_all(" ", "-"))
        (episode,), gone = after(agent, log), log["id"][-1]
        decide(agent, accept, episode.id, f"see {gone}")
        after(agent, broken(traffic(2, 3), 1))
        forget(agent, "churn", read_subjects(agent.config.model("churn"), [gone], [], None))
        assert story(after(agent, broken(traffic(3, 5), 1, 4))) == [("age", 1, 2), ("age", 4, None)]
        with agent.database.session() as session:
            shelf = references.shelf(
                session, "churn", references.history(session, "churn", accepted=True)[-1].id
            )
            assert log["id"][-2] in (ids := shelf.read(shelf.find())["id"]) and gone not in ids
            assert not any(gone in (entry.text or "") for entry in ledger.entries(session))


def test_the_commands(tmp_path, command):
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent:
        agent.ingest("churn", broken(traffic(0, 2), 1))
    (episode,) = json.loads(command("episode", "list", "--format", "json").out)
    assert (episode["model"], episode["acknowledged"]) == ("churn", False)
    assert "no episode 'nothing'" in command("episode", "ack", "nothing", status=2).err
    assert "may have 2,000" in command("episode", "ack", episode["id"], "--note", "x" * 2001, status=2).err
    command("episode", "ack", episode["id"], "--note", "known", "--by", "kim")
    assert "Acknowledged by kim" in command("episode", "list", "--open").out
    assert "the level of age is the new normal" in command("episode", "accept", episode["id"]).out
    assert "No episode is open" in command("episode", "list", "--open").out
    with (
        open_agent(tmp_path, SQLITE, with_reference(tmp_path, 3000)) as agent,
        agent.database.session() as it,
    ):
        kinds = [entry.link.kind for entry in ledger.entries(it)]
    assert {"acknowledgement", "acceptance"} <= set(kinds)


@pytest.mark.long
@pytest.mark.parametrize("how", [acknowledge, accept])
def test_forgetting_an_id_in_a_note_leaves_the_decision_standing(tmp_path, database, how):
    log = broken(traffic(0, 3), 1)
    id = log["id"][5]
    with open_agent(tmp_path, database, with_reference(tmp_path, 3000)) as agent:
        (episode,) = after(agent, log)
        decide(agent, acknowledge, episode.id, "an earlier note")
        made = decide(agent, how, episode.id, f"see {id} for the cause")
        forget(agent, "churn", read_subjects(agent.config.model("churn"), [id], [], None))
        (episode,) = after(agent)
        now, then = (its.accepted or its.acknowledgement for its in (episode, made))
        assert (now.by, now.at, now.note) == ("kim", then.at, "see [forgotten] for the cause")
        assert episode.accepted or alerting(agent) == 0
        assert not tables_holding(agent, f"see {id}")
        with agent.database.session() as session:
            (erasures,) = Ledger(list(ledger.entries(session))).history("erasure")
        assert [row[2] for row in erasures.rows] == ["Forgetting"]
