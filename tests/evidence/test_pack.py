import hashlib
import json
import re
import shlex
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent import Agent
from robust_agent.evidence.export import export_pack
from robust_agent.evidence.pack import verify_pack
from robust_agent.store import ledger
from tests.support import models

MANUAL = (Path(__file__).parents[2] / "docs/evidence.md").read_text()
GOAL = {"name": "<b>floor", "metric": "accuracy", "min": 0.7, "each": "region"}
FILES = {"index.html", "report.html", "report.json", "chain.jsonl", "entries.jsonl"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A folder with a database and a pack of one of its two models, and the pack's head."""
    folder = tmp_path_factory.mktemp("evidence")
    both = {
        "churn": models.with_reference(folder, rows=1000, goals=[GOAL]),
        "other": models.BINARY | {"goals": [{"name": "trade-secret", "metric": "recall", "min": 0.5}]},
    }
    (folder / "robust-agent.yaml").write_text(models.settings("sqlite:///a.db", both))
    (folder / "b.yaml").write_text("name: fixed\nmodel: churn\ndata: reference.parquet\nperturbations: []")
    with Agent.open(folder / "robust-agent.yaml") as agent:
        agent.ingest("churn", models.churn_log(1500, start=models.days_ago(3), span=timedelta(days=2)))
        agent.report("7d")
        agent.benchmark(folder / "b.yaml", {"v": lambda rows: [0] * len(rows)})
        with agent.database.session() as session, session.transaction():
            ledger.record(session, "churn", "incident", "1", {"summary": "about person-9"}, 0)
            ledger.erase(session, "churn", ["person-9"])
        return folder, export_pack(agent, folder / "first", model="churn").head


@pytest.fixture
def head(original, tmp_path):
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True)
    return original[1]


def edit_lines(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


@pytest.mark.long
def test_the_first_page_follows_the_six_steps_and_owns_up_to_gaps(original):
    page = (original[0] / "first/index.html").read_text()
    steps = re.findall(r"<h3[^>]*>(\d)\. (\w+)", page)
    assert steps == list(
        zip("123456", ["State", "Plan", "Conduct", "Analyse", "Interpret", "Decide"], strict=True)
    )
    gaps = re.findall(r"<tr><td>([^<]+)</td><td>[^<]+</td>\s*<td[^>]*><b>No evidence", page)
    assert gaps == ["4.2", "6", "7.2", "Annex A"]
    assert "does not claim conformance" in page and "Clause 7 and Annex A are our reading" in page
    assert "&lt;b&gt;floor" in page and "<b>floor" not in page


def test_a_pack_holds_nothing_of_other_models_or_of_the_forgotten(original):
    files = {path.name: path.read_text() for path in (original[0] / "first").iterdir()}
    assert files.keys() == FILES
    assert not re.search("trade-secret|person-9", "".join(files.values()))
    assert json.loads(files["report.json"])["models"]["churn"]["counts"]["predictions"] == 1500


def test_the_manuals_script_checks_a_pack_without_this_tool(head, tmp_path, monkeypatch, capsys):
    script = re.search(r"```python\n(.*?)```", MANUAL, re.S)[1]
    monkeypatch.chdir(tmp_path / "first")
    exec(script, {})
    assert capsys.readouterr().out.strip() == head
    Path("report.json").write_text("{}")
    with pytest.raises(AssertionError):
        exec(script, {})


def test_the_manuals_commands(head, command, tmp_path):
    export, verify, verify_database = re.findall(r"^robust-agent (evidence [^#\n]*)", MANUAL, re.M)
    printed = command(*shlex.split(export)).out
    new_head = printed.split()[-1]
    assert "churn has no evidence for: 4.2, 6, 7.2, Annex A" in printed
    assert "exists already" in command(*shlex.split(export), status=2).err
    assert "Intact" in command(*shlex.split(verify_database.replace("HASH", head))).out
    (tmp_path / "robust-agent.yaml").unlink()
    assert "Intact" in command(*shlex.split(verify.replace("HASH", new_head))).out
    assert "does not vouch for its files" in command(*shlex.split(verify.replace("HASH", head)), status=1).out
    with zipfile.ZipFile(tmp_path / "pack.zip", "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("index.html", archive.read("index.html"))
    assert "index.html was added" in command("evidence", "verify", "pack.zip", status=1).out


@settings(max_examples=150)
@given(st.sampled_from(sorted(FILES)), st.floats(0, 1), st.binary(max_size=2))
def test_any_changed_byte_is_found(original, name, where, replacement):
    path = original[0] / "first" / name
    data = path.read_bytes()
    place = int(where * (len(data) - 1))
    altered = data[:place] + replacement + data[place + 1 :]
    path.write_bytes(altered)
    try:
        assert (verify_pack(path.parent).problem is None) == (altered == data)
    finally:
        path.write_bytes(data)


@pytest.mark.parametrize("name", ["chain.jsonl", "entries.jsonl"])
@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [lines[0], *lines[2:]],
        lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
        lambda lines: [lines[0], lines[1].replace("reference", "preference"), *lines[2:]],
    ],
    ids=["removed", "reordered", "edited"],
)
def test_the_first_altered_entry_is_named(head, tmp_path, command, name, change):
    edit_lines(tmp_path / "first" / name, change)
    assert command("evidence", "verify", "first", status=1).out.startswith("ALTERED: entry 2 ")


def test_a_missing_or_added_file_or_tail_is_found(head, tmp_path):
    pack = tmp_path / "first"
    (pack / "approval.pdf").write_text("added")
    assert verify_pack(pack).problem == "approval.pdf was added"
    (pack / "report.html").unlink()
    assert verify_pack(pack).problem == "report.html is missing"
    for name in ("chain.jsonl", "entries.jsonl"):
        edit_lines(pack / name, lambda lines: lines[:-1])
    assert "no seal" in verify_pack(pack).problem


def test_a_pack_that_was_sealed_anew_fails_against_the_kept_head(head, tmp_path):
    def sha256(text):
        return hashlib.sha256(text.encode()).hexdigest()

    pack = tmp_path / "first"
    true_digest = sha256((pack / "report.json").read_text())
    (pack / "report.json").write_text("{}")
    edit_lines(
        pack / "entries.jsonl", lambda lines: [line.replace(true_digest, sha256("{}")) for line in lines]
    )
    link = json.loads((pack / "chain.jsonl").read_text().splitlines()[-1])
    link["digest"] = sha256((pack / "entries.jsonl").read_text().splitlines()[-1])
    link["hash"] = sha256("{previous} {number} {recorded} {model} {kind} {digest}".format(**link))
    edit_lines(
        pack / "chain.jsonl", lambda lines: [*lines[:-1], json.dumps(link, separators=(",", ":")), "\n"]
    )
    assert verify_pack(pack).problem is None
    assert "kept head" in verify_pack(pack, head).problem


def test_an_altered_database_gives_no_pack(head, tmp_path, command):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("UPDATE ledger SET body = replace(body, '0.7', '0.6') WHERE number = 1")
    assert json.loads(command("evidence", "verify", "--format", "json", status=1).out)["entry"] == 1
    assert "entry 1 was edited" in command("evidence", "export", "--output", "second", status=1).err
    assert not [*tmp_path.glob("second"), *tmp_path.glob(".robust-agent-*")]


def test_what_is_no_pack_or_no_hash_is_bad_usage(head, command):
    assert "not an evidence pack" in command("evidence", "verify", "b.yaml", status=2).err
    assert "not an evidence pack" in command("evidence", "verify", ".", status=2).err
    assert "64 hexadecimal" in command("evidence", "verify", "first", "--head", head[:12], status=2).err
