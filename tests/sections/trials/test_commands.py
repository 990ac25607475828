import json
import re
import shlex
from pathlib import Path

import polars as pl
import yaml

from robust_agent.core.times import DAY, now
from robust_agent.demo import trial
from robust_agent.demo.traffic import Traffic
from robust_agent.sections.trials import hooks, lifecycle
from tests.sections.trials.field import COMMON, RANDOMISED, served
from tests.support.models import START, model_report

MANUAL = (Path(__file__).parents[3] / "docs" / "trials.md").read_text()


def test_the_manuals_commands_work_as_written(field, command, tmp_path):
    protocol = re.search(r"```yaml\n(.*?)```", MANUAL, re.S)[1]
    (tmp_path / "v4-rollout.yaml").write_text(protocol)
    printed = ""
    for line in re.findall(r"^robust-agent (.*)", MANUAL, re.M):
        if "amend" in line:
            (tmp_path / "v4-rollout.yaml").write_text(protocol.replace("28d", "42d"))
        printed += command(*shlex.split(line, comments=True)).out
    assert re.search(r"probably need about [\d,]+ units", printed)
    report = command("report", "--format", "json").model()
    assert [(t["decision"], len(t["amendments"])) for t in report["trials"]] == [("inconclusive", 1)]
    assert [(i["trial"], bool(i["closed"])) for i in report["incidents"]] == [("v4-rollout", True)]


def test_a_trial_over_past_data_is_marked_everywhere(field, command, tmp_path):
    field.ingest(served(1500, (0.9, 0.7)))
    (tmp_path / "past.yaml").write_text(yaml.safe_dump(COMMON | RANDOMISED))
    assert "--retrospective" in command("trial", "start", "past.yaml", status=2).err
    started = command("trial", "start", "past.yaml", "--retrospective").out
    assert "Retrospective" in started and "Serve each unit" not in started
    status = json.loads(command("trial", "status", "rollout", "--format", "json").out)
    assert (status["decision"], status["harmful"], status["retrospective"]) == ("reject", True, True)
    assert status["difference"]["low"] < -0.2 < status["difference"]["high"] < 0
    for shown in (
        ("trial", "status", "rollout"),
        ("report", "--since", START.isoformat()),
    ):
        assert re.search("REJECT, HARMFUL.*Retrospective", command(*shown).out, re.S)
    assert "did you mean 'rollout'" in command("trial", "status", "rolout", status=2).err
    assert "stands" in command("trial", "stop", "rollout", status=2).err


def test_an_incident_keeps_its_facts_until_an_id_is_forgotten(open_field, database, command):
    field, add = open_field(database=database), ("incident", "add", "Scores stuck", "--severity", "major")
    command(*add, "--occurred", "2026-03-01", "--known", "2026-03-02", "--id", "007", "--id", "17.0")
    assert "becomes known after" in command(*add, "--occurred", "1h", "--known", "2h", status=2).err
    assert "no trial" in command(*add, "--trial", "x", status=2).err
    assert "--action" in command("incident", "close", 1, status=2).err
    assert "no incident 2" in command("incident", "close", 2, status=2).err
    assert [incident.ids for incident in model_report(field.agent, "1d").incidents] == [["007", "17"]]
    assert model_report(field.agent, "2026-01-01", "2026-02-01").incidents == []
    command("incident", "close", 1, "--action", "Restarted")
    with field.on(0) as work, work.session.transaction():
        hooks.forget(work, ["17"], [], [])
    (incident,) = json.loads(command("incident", "list", "--format", "json").out)
    assert (incident["ids"], incident["known"], incident["action"]) == (
        ["007"],
        "2026-03-02T00:00:00Z",
        "Restarted",
    )


def test_forgotten_names_leave_what_people_wrote_and_the_rest_stays_evidence(field, command, tmp_path):
    field.start(RANDOMISED)
    field.ingest(served(100).with_columns(unit=pl.format("ann{}@example.org", "unit")))
    command("incident", "add", "r0-7 (not r0-70) was wrong", "--severity", "major")
    command("incident", "close", 1, "--action", "Wrote to ann7@example.org.")
    with field.on(1) as work:
        lifecycle.amend(work, field.document(RANDOMISED | {"duration": "30d"}), "to look into r0-7")
        lifecycle.stop(work, "rollout", "ann7@example.org complained")
    assert not command("forget", "--unit", "ann7@example.org").err
    command("evidence", "export", "--since", START.isoformat(), "--output", "pack")
    command("evidence", "verify", "pack")
    for file in (tmp_path / "pack").iterdir():
        assert not re.search(r"r0-7\b|ann7@", file.read_text())
    entries = (tmp_path / "pack" / "entries.jsonl").read_text()
    for kept in ("[forgotten] (not r0-70) was wrong", "Wrote to [forgotten].", "[forgotten] complained"):
        assert kept in entries
    protocols = [its for its in map(json.loads, entries.splitlines()) if "amendment" in its["contents"]]
    assert protocols[-1]["contents"]["amendment"]["reason"] == "to look into [forgotten]"
    assert "no stored prediction" in command("forget", "--id", "ann8@example.org").err


def test_the_demo_adopts_the_network_that_ignores_the_faulty_sensor(open_field, tmp_path):
    field = open_field({"task": "binary", "classes": ["other", "foliage"], "positive": "foliage"})
    traffic = Traffic()
    week = traffic.week(now() - 7 * DAY, 10_000, faulty=True)
    field.ingest(week.with_row_index("id").select("id", "timestamp", "prediction", "outcome"), version="v1")
    trial.run(field.agent, "churn", traffic, week, tmp_path)
    report = model_report(field.agent, "7d")
    assert ([found.decision for found in report.trials], len(report.incidents)) == (["adopt"], 1)
