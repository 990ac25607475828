"""The demo as a process, run by someone who has a set-up of their own; then each command in its folder."""

import os
import re
import shlex
import signal
import subprocess
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from robust_agent.demo.folder import new_folder
from tests.docs.reference import commands
from tests.support.servers import COMMAND, eventually, free_port

THEIRS = {"robust-agent.yaml": "not: [valid", "robust-agent-demo/notes.txt": "from the last demo"}
AND_THEN = {
    "thresholds": "as served",
    "ingest last-week.parquet": "0 stored",
    "init reference.parquet --model foliage --config new.yaml": "binary",
    "evidence verify pack.zip": "Intact",
    "trial start next-trial.yaml": "Started second-look",
    "trial amend longer.yaml --reason slow": "duration",
    "trial stop second-look --reason enough": "INCONCLUSIVE",
    "incident list": "saturation sensor",
    "incident add Another --severity minor": "incident 2",
    "incident close 1 --action mended": "Closed incident 1",
    "audit record audit-filled.csv": "600 already recorded",
    "audit draw --size 20 --output more.csv": "audit-2",
    "export --output rows.parquet": "rows in rows.parquet",
    "forget --id 17": "predictions, with their outcomes: 1",
    "backup copy.db": "copied",
    "rejects": "0 set aside",
    "reference set reference.parquet": "now the reference",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home, temporary = tmp_path_factory.mktemp("my home"), tmp_path_factory.mktemp("tmp")
    for name, text in THEIRS.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)
    environment = os.environ | {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "ROBUST_AGENT_CONFIG": str(home / "robust-agent.yaml"),
        "ROBUST_AGENT_DATABASE": f"sqlite:///{home / 'mine.db'}",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "demo"], cwd=home, env=environment, **pipes) as process:
        try:
            said = ""
            while "/metrics" not in said and (line := process.stderr.readline()):
                said += line
            assert "Simulated" in said
            url = re.search(r"http://127\.0\.0\.1:\d+", said)[0]
            report = httpx.get(f"{url}/v1/report?since=7d", trust_env=False, timeout=60).json()
        finally:
            process.send_signal(signal.SIGINT)
        printed = process.communicate()[0]
    assert process.returncode == 0 and not any(temporary.iterdir())
    to_try = [shlex.split(line, comments=True) for line in said.splitlines() if re.match(r"  \w", line)]
    return SimpleNamespace(home=home, said=said, printed=printed, report=report, to_try=to_try)


def test_it_names_the_faulty_input(demo):
    assert "led by saturation" in demo.printed
    (episode,) = demo.report["models"]["foliage"]["drift"]["episodes"]
    assert (episode["changes"][0]["signal"], episode["performance"]) == ("saturation", "fell")
    fault = datetime.fromisoformat(re.search(r"from \w+ (\S+ \S+) UTC", demo.said)[1] + "Z")
    assert abs(datetime.fromisoformat(episode["onset"]) - fault) < timedelta(hours=2)


def test_it_shows_what_the_person_on_call_is_told(demo):
    assert re.search(r"^  > foliage: .*led by saturation", demo.said, re.M)


def test_its_pack_leads_with_all_that_is_adverse(demo, command, monkeypatch, tmp_path):
    monkeypatch.chdir(demo.to_try[0][1])
    command("evidence", "export", "--output", tmp_path / "pack")
    page = (tmp_path / "pack/index.html").read_text()
    summary = re.findall(r'<li class="(\w*)">(.*)', page.partition("<nav")[0])
    concerns = " ".join(text for tone, text in summary[:5] if tone in ("bad", "doubt"))
    for words in ("recall-floor", "Incident 1, major, is open", "breaks under noise", "Drift episode"):
        assert words in concerns
    for name in ("index.html", "report.html"):
        prose = re.sub(
            r"(?s)<script.*?</script>|<p class=.ends.*?</p>", "", (tmp_path / "pack" / name).read_text()
        )
        assert not re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d(?! UTC| to \w{3} \d{4}).{30}", prose)
    assert not re.findall(r"outcome_wait|planned_units|protocol_hash|max_drop", page)
    assert set(re.findall(r'href="#([^"]+)', page)) <= set(re.findall(r' id="([^"]+)', page))


def test_it_keeps_clear_of_the_users_files_and_settings(demo):
    found = [path.relative_to(demo.home) for path in demo.home.rglob("*") if path.is_file()]
    others = [path for path in found if path.parts[0] != "robust-agent-demo-2"]
    assert {str(path): (demo.home / path).read_text() for path in others} == THEIRS
    assert demo.to_try[:2] == [
        ["cd", str(demo.home / "robust-agent-demo-2")],
        ["unset", "ROBUST_AGENT_CONFIG", "ROBUST_AGENT_DATABASE"],
    ]


def test_a_name_that_anything_has_is_passed_over(tmp_path):
    (tmp_path / "robust-agent-demo").write_text("a file")
    (tmp_path / "robust-agent-demo-2").symlink_to(tmp_path / "nowhere")
    assert [new_folder(tmp_path).name[-1] for _ in range(2)] == ["3", "4"]


@pytest.mark.long
def test_every_command_works_in_its_folder(demo, command, monkeypatch):
    monkeypatch.chdir(demo.to_try[0][1])
    shown = [words[1:] for words in demo.to_try if words[0] == "robust-agent"]
    episode = demo.report["models"]["foliage"]["drift"]["episodes"][0]["id"]
    expected = ["VIOLATED", "saturation reads 0.4", "foliage", episode, "saturation", "ADOPT"]
    expected += ["of 300 rows labelled", "breaks at", "Wrote pack.zip"]
    Path("longer.yaml").write_text(Path("next-trial.yaml").read_text().replace("14d", "28d"))
    lines = dict(zip(map(" ".join, shown), expected, strict=True))
    lines |= {f"episode ack {episode}": "cknowledged", f"episode accept {episode}": "new normal"} | AND_THEN
    for line, words in lines.items():
        result = command(*line.split())
        assert words in result.out + result.err, line
    untried = sorted(name for name, _ in commands() if not any(line.startswith(name) for line in lines))
    assert untried == ["demo", "notify test", "run"]
    assert command("report", "--format", "json").model()["failures"] == {}


def test_a_sidecar_serves_its_folder(demo):
    address = f"127.0.0.1:{free_port()}"
    environment = os.environ | {"ROBUST_AGENT_LISTEN": address}
    with subprocess.Popen([*COMMAND, "run"], cwd=demo.to_try[0][1], env=environment) as sidecar:
        try:
            gauges = f"http://{address}/metrics"
            eventually(lambda: 'goal="recall-floor"' in httpx.get(gauges, trust_env=False, timeout=60).text)
        finally:
            sidecar.terminate()
