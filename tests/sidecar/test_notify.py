"""Notifications, from a command and from real sidecars."""

import json
import re
import signal
import time
from datetime import timedelta

import polars as pl
import pytest
import requests

from robust_agent import Agent
from robust_agent.config.load import load_config
from robust_agent.config.receivers import Receiver
from robust_agent.core import times
from robust_agent.core.errors import ConfigError
from robust_agent.pipeline.catch_up import job_context
from robust_agent.sections.notify import outbox, sending
from robust_agent.sections.notify.delivery import deliver_now
from robust_agent.sections.notify.noticing import notice
from robust_agent.sections.notify.outbox import Message
from robust_agent.sections.registry import WholeReport
from robust_agent.sections.report import GoalResult
from tests.support.alarms import broken, traffic
from tests.support.models import BINARY, churn_log, days_ago, open_agent, settings, with_reference
from tests.support.receivers import SECRET, Mailbox, Webhook
from tests.support.servers import Sidecar, eventually

SQLITE = "sqlite:///test.db"
HOSTILE = (
    "@everyone <!channel> <@U1> <b>x</b> [a](http://evil.example) *b* _c_ `d` :tada: &lt; www.evil.org\n# e"
)


def lately(since, until, shift=0):
    """Hours ago."""
    log = churn_log(600, since, days_ago(since / 24), timedelta(hours=since - until), f"{since}-")
    return log.with_columns(pl.col("age") + shift)


@pytest.mark.long
def test_replicas_tell_once_through_a_hanging_receiver_and_a_crash(tmp_path, postgres):
    database = postgres.new_database()
    with Webhook() as sound, Webhook(None) as hanging:
        notify = [{"url": it.url, "events": ["episode"]} for it in (hanging, sound)]
        models = {"churn": with_reference(tmp_path, 2000)}
        text = settings(
            database, models, interval="0.5s", notify=notify, public_url="https://ml.example/agent/"
        )
        one, other = (Sidecar(tmp_path, text).start(wait=False) for _ in range(2))
        try:
            with Agent.open(one.config) as agent:
                agent.ingest("churn", lately(9, 6, 30))
                (opened,) = eventually(lambda: hanging.tries and sound.messages)
                id = re.search(r"churn: drift episode (\w+) has opened, led by age", opened["title"])[1]
                assert f"\nhttps://ml.example/agent/models/churn/episodes/{id}" in opened["message"]
                agent.ingest("churn", lately(6, 0))
                eventually(lambda: len(sound.messages) == 2)
                eventually(lambda: one.gauge("robust_notify_waiting", receiver="1 (json)") == 2)
                began = time.monotonic()
                assert (one.stop(), hanging.messages) == (0, []) and time.monotonic() - began < 5
                hanging.status = 200
                if other.process.poll() is None and hanging.tries == 1:  # It may be the one that hangs.
                    other.stop(signal.SIGKILL)
                    other.start()
                eventually(lambda: len(hanging.messages) == 2)
            assert (
                sound.titles
                == hanging.titles
                == [
                    opened["title"],
                    f"churn: drift episode {id}, led by age, is over",
                ]
            )
        finally:
            for sidecar in (one, other):
                sidecar.__exit__()
    assert SECRET not in one.log.read_text() + other.log.read_text()


@pytest.mark.long
def test_a_report_notifies_and_shows_and_retries_a_dead_receiver(tmp_path, command, monkeypatch, caplog):
    with Webhook(503) as hook, Mailbox() as mailbox, Webhook() as elsewhere:
        monkeypatch.setenv("MAIL_URL", mailbox.url)
        notify = [{"url": hook.url}, {"url_env": "MAIL_URL"}, {"url": elsewhere.url, "events": ["trial"]}]
        with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000), notify=notify) as agent:
            history = broken(broken(traffic(0, 6), 1, 2), 3, 4)
            agent.ingest("churn", pl.concat([history, lately(3, 1).with_columns(region=pl.lit(HOSTILE))]))
        first = command("report")
        assert "Receiver 1 (json) was not notified" in first.err and "status 503" in first.err
        hook.status = 200
        second = command("report")
        assert "Receiver 1 (json) lacks 1 message" in second.out
        assert "Receiver" not in command("report").out
        (mail,), (post,) = mailbox.messages, hook.messages
        assert "has opened, led by region" in post["title"] and mail["subject"] == post["title"]
        assert "everyone" in (body := mail.get_body().get_content()) and "<b>" not in body
        id = post["title"].split()[3]
        command("episode", "ack", id, "--note", HOSTILE)
        with Agent.open() as agent:
            agent.ingest("churn", lately(1, 0, 30).with_columns(region=pl.lit(HOSTILE)))
        command("report")
        command("episode", "accept", id)
        command("report")
        worse, accepted = hook.titles[1:]
        assert f"{id} has got worse" in worse and "was accepted" in accepted and not elsewhere.messages
        hook.status = 404
        tested = command("notify", "test", status=1)
        assert tested.out.splitlines()[:2] == [
            "Receiver 1 (json): not sent, it answered with status 404.",
            "Receiver 2 (MAIL_URL): sent.",
        ]
    assert SECRET not in repr((first, second, tested, caplog.text, agent.config))
    assert not any(
        SECRET.encode() in file.read_bytes() for file in tmp_path.glob("test.db*") if file.is_file()
    )


@pytest.fixture
def look(tmp_path):
    """At a minute, with these goals and failures. Gives the new messages' titles."""
    with open_agent(tmp_path, SQLITE, BINARY, notify=[{"url": "json://127.0.0.1:1"}]) as agent:
        start = times.now()

        def at(minute, verdict, pages=False, **failures):
            figures = dict.fromkeys(GoalResult.__struct_fields__) | {
                "segments": {},
                "metric": "f1",
                "min": 0.8,
            }
            goal = GoalResult(**figures | {"name": "good", "verdict": verdict, "pages": pages})
            with job_context(agent.database, "churn", agent.config.model("churn")) as context:
                context.clock, context.failures = start + minute * times.MINUTE, failures
                report = WholeReport(task="binary", timezone="UTC", goals=[goal])
                notice(context, agent.config, None if "metrics" in failures else report)
                new = [it for it in outbox.waiting(context.session) if it.created == context.clock]
                return [outbox.read(context.session, it).title.removeprefix("churn: the ") for it in new]

        yield at


def test_a_goal_notifies_when_its_alert_pages_and_does_not_flap(look):
    assert look(0, "violated") == look(5, "violated") == look(6, "violated", True) == look(7, "met") == []
    assert look(8, "violated", True) == look(9, "violated") == []
    assert look(10, "violated") == ["goal good is violated"]
    assert look(11, "undecided") == look(12, "violated") == look(13, "undecided", metrics="lost") == []
    assert look(15, "undecided", metrics="lost") == ["metrics job keeps failing"]
    assert look(16, "undecided") == []
    assert look(18, "undecided") == ["goal good no longer pages, and is undecided", "metrics job works again"]
    assert look(19, "violated") == look(30, "violated") == []


def test_many_messages_go_as_one_and_forget_reaches_those_that_wait(tmp_path):
    with Webhook() as hook, open_agent(tmp_path, SQLITE, BINARY, notify=[{"url": hook.url}]) as agent:
        with agent.database.session() as session, session.transaction():
            for number in range(40):
                place = outbox.Waiting(number, 0, "churn", agent.config.notify[0].key)
                outbox.put(session, place, Message("warning", f"device d-{number}", [], None, str(number)))
            outbox.forget(session, "churn", ["d-1"])
        assert deliver_now(agent.database, agent.config) == deliver_now(agent.database, agent.config) == {}
    (message,) = hook.messages
    lines = message["message"].splitlines()
    assert (message["title"], lines[-1]) == ("40 notifications at once", "And 25 more.")
    assert lines[:3] == ["device d-0", "device ［forgotten］", "device d-2"]


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        f"discord://{'1' * 18}/{'t' * 64}?format=markdown",
        "workflows://teams.example/wf1/signature",
        "tgram://123456789:abcdefg_hijklmnop/100",
        f"pagerduty://{'a' * 32}@{'b' * 20}",
    ],
)
def test_no_service_is_handed_a_mention_or_markup(url, monkeypatch):
    sent = []

    def keep(_, request, **__):
        sent.append(json.loads(request.body))
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", keep)
    with pytest.raises(sending.Undelivered):
        sending.send(Receiver(url=url), Message("success", HOSTILE, [HOSTILE, "user_id at 14:00"], None, "s"))
    if "pagerduty" in url:  # An ending must raise no incident.
        assert sent[0]["event_action"] == "resolve"
        return
    text = json.dumps(sent[0], ensure_ascii=False).replace("<b>＠", "").replace("e</b>", "")
    assert "everyone" in text and "14:00" in text and re.search(r"user\\*_id", text)
    assert not re.search(r"@e|<[!@]|<b>|\]\(|://evil|\*b\*|_c_|`d`|:tada:|&lt;|www\.|evil\.", text)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (f"['slack://{SECRET}/x']", "not shown"),
        (f"slack://{SECRET}", "not shown"),
        (f"[{{url: json://host/a,{SECRET}}}]", "not shown"),
        (f"[{{url: 'json://h', events: [slack://{SECRET}]}}]", "not shown"),
        (f"\n  - slack://{SECRET}: x", "not shown"),
        (f"[{SECRET}]", "not shown"),
        (f"[{{url: {SECRET}}}]", "must start with a service"),
        (f"[{{url_env: 'slack://{SECRET}'}}]", "name of an environment variable"),
        (f"[{{url: 'slack://{SECRET}', events: [goals]}}]", "did you mean 'goal'"),
        (f"[{{url: 'slack://{SECRET}/a', models: [chrn]}}]", "did you mean 'churn'"),
        (f"[{{url: 'nosuch://{SECRET}'}}]", r"receiver 1 \(nosuch\): Apprise cannot use"),
        ("[{url_env: NOT_SET}]", "NOT_SET is not set"),
    ],
)
def test_a_mistake_is_named_without_the_url(tmp_path, written, said):
    (path := tmp_path / "a.yaml").write_text(f"{settings(SQLITE, {'churn': BINARY})}notify: {written}\n")
    with pytest.raises(ConfigError, match=said) as raised:
        sending.check(load_config(path))
    assert SECRET[:6] not in str(raised.value).replace(str(tmp_path), "")
