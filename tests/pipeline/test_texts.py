"""A text input, from the configuration to the report, and what is stored of its words."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import polars as pl
import pytest
import yaml

from tests.docs.manual import arguments, blocks, shell_lines
from tests.support.messages import NEW, messages
from tests.support.models import BINARY, START, churn_log, days_ago, model_report, open_agent

SQLITE = "sqlite:///test.db"
ALONE = BINARY | {"features": {"text": ["memo"]}}
MODEL = ALONE | {"reference": "reference.parquet"}


def log_of(texts, day=0):
    log = churn_log(len(texts), abs(day), START + timedelta(days=day), timedelta(days=1), prefix=f"d{day}-")
    return log.select(
        "id", "timestamp", "prediction", "score", "outcome", memo=pl.Series(texts, dtype=pl.String)
    )


@pytest.fixture
def folder(tmp_path):
    log_of(messages(800, 0), -9).write_parquet(tmp_path / "reference.parquet")
    return tmp_path


def changes_of(report):
    return [change for episode in report.drift.episodes for change in episode.changes]


def stored(folder):
    """All but the logged rows, which are compressed."""
    with closing(sqlite3.connect(folder / "test.db")) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = (
            database.execute(f'SELECT * FROM "{name}"').fetchall() for name in tables if name != "block_data"
        )
        return repr(list(rows))


@pytest.mark.long
def test_new_words_are_named_with_their_rows_until_they_go(folder):
    later = log_of(
        [f"{text} zbigniew" if row < 4 else text for row, text in enumerate(messages(600, 2, new=0.2))], 1
    )
    with open_agent(folder, SQLITE, MODEL) as agent:
        agent.ingest("churn", log_of(messages(400, 1)))
        calm = model_report(agent)
        agent.ingest("churn", later)
        report = model_report(agent, START + timedelta(days=1))
        unusual = agent.rows("churn", since=START, unusual=True, limit=4)
        agent.ingest("churn", log_of(messages(500, 3), 2))
        (ended,) = changes_of(model_report(agent))
    assert (changes_of(calm), calm.drift.features["memo"].shifted) == ([], False)
    (change,) = changes_of(report)
    assert change.ended is None and all(repr(word) in change.description for word in NEW)
    assert abs(ended.ended - (START + timedelta(days=2))) < timedelta(hours=5)
    travel = later.filter(pl.col("memo").str.contains_any(NEW))["id"]
    assert len(change.examples) == 20 and set(change.examples) <= set(travel)
    words = {its.word: its for its in report.drift.features["memo"].words}
    assert words["flight"].window == pytest.approx(later["memo"].str.contains("flight").mean())
    assert words["flight"].reference == 0
    assert len(unusual) == 4 and all(any(word in repr(row) for word in [*NEW, "zbigniew"]) for row in unusual)
    assert "flight" in stored(folder) and "zbigniew" not in stored(folder) + repr(report)


@pytest.mark.long
@pytest.mark.parametrize("model", [MODEL, ALONE], ids=["reference", "none"])
def test_forget_takes_a_word_that_only_they_used(folder, command, model):
    texts = messages(2000 * (model is ALONE) + 600, 1)
    theirs = range(len(texts) - 300, len(texts), 3)
    log = log_of([f"{text} kowalski" if row in theirs else text for row, text in enumerate(texts)])
    log[list(theirs)].select("id").write_csv(folder / "ids.csv")
    with open_agent(folder, SQLITE, model) as agent:
        agent.ingest("churn", log)
        assert "'kowalski'" in " ".join(change.description for change in changes_of(model_report(agent)))
    command("forget", "--model", "churn", "--from", "ids.csv")
    assert (
        "kowalski" not in stored(folder) + command("report", "--since", START.date(), "--format", "json").out
    )


@pytest.mark.long
def test_init_and_compare_know_text_and_its_script(folder, command):
    texts = messages(500, 1)
    texts[::5], texts[1], texts[2], texts[3] = ["我的包裹在哪里"] * 100, " ", None, "<b>x " * 100_000
    log_of(texts).write_parquet(folder / "current.parquet")
    files = folder / "reference.parquet", folder / "current.parquet"
    (found,) = (
        command("compare", *files, "--explain", "--weak-segments", "--format", "json")
        .model()["drift"]["features"]
        .values()
    )
    assert (found["kind"], found["shifted"], found["missing"]) == ("text", True, 2)
    assert "包裹" in json.dumps(found["words"], ensure_ascii=False)
    command("init", files[0], "--model", "support")
    assert (
        yaml.safe_load((folder / "robust-agent.yaml").read_text())["models"]["support"]["features"]
        == ALONE["features"]
    )


def test_a_change_outlives_its_watcher_and_ends_with_its_words(folder):
    with open_agent(folder, SQLITE, MODEL) as agent:
        agent.ingest("churn", log_of(messages(300, 1, new=0.3)))
        (found,) = changes_of(model_report(agent))
    with open_agent(folder, SQLITE, MODEL | {"drift": {"min_shift": 0.25}}) as agent:
        agent.ingest("churn", log_of(messages(300, 2, new=0.3), 1))
        (lasting,) = changes_of(model_report(agent))
        agent.ingest("churn", log_of(messages(500, 3), 2))
        (ended,) = changes_of(model_report(agent))
    assert (lasting.onset, lasting.ended, ended.onset) == (found.onset, None, found.onset)
    assert abs(ended.ended - (START + timedelta(days=2))) < timedelta(hours=5)


@pytest.mark.long
def test_the_manuals_examples_work_as_written(folder, command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (config, plan), (model,) = blocks("docs/text.md", "yaml"), blocks("docs/text.md", "python")
    for name, text in {"robust-agent.yaml": config, "wording.yaml": plan, "model.py": model}.items():
        (folder / name).write_text(text)
    (folder / "reference.parquet").rename(folder / "validation.parquet")
    later = log_of(messages(300, 1, new=0.3))
    later.with_columns(pl.col("timestamp") + (days_ago(3) - START)).write_parquet(
        folder / "last-week.parquet"
    )
    compared, _, report, rows, swept = (command(*arguments(it)).out for it in shell_lines("docs/text.md"))
    assert "'flight'" in compared and "'flight'" in report and "unknown word" in rows
    assert "share of words with a typo" in swept
