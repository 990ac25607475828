"""Each change names the rows that show it best."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from robust_agent.drift.episodes.changes import Change
from robust_agent.pipeline.catch_up import catch_up, job_context
from robust_agent.pipeline.retention import expire
from robust_agent.sections import examples as picking
from tests.support.models import ALWAYS, BINARY, START, churn_log, model_report, open_agent

SQLITE = "sqlite:///test.db"
ROW = pl.int_range(pl.len())
LATE = ROW >= 600


def log_of(rows, seed=0, **period):
    random, log = np.random.default_rng(seed + 7), churn_log(rows, seed, **period)
    noise = {
        name: random.normal(size=rows) for name in ("up", "down", "gone", "stuck", "wild", "wide", "pair")
    }
    return log.with_columns(**noise, plan=random.choice(["a", "b", "it's, c"], rows)).with_columns(
        twin=pl.col("pair") + 0.3 * pl.Series(random.normal(size=rows)),
        hour=pl.col("timestamp").dt.hour().cast(pl.Int64),
    )


def broken(log):
    def late(name, value, every=1):
        return pl.when(LATE & (ROW % every == 0)).then(value).otherwise(name).alias(name)

    return log.with_columns(
        late("up", pl.col("up") + 2),
        late("down", pl.col("down") - 2),
        late("gone", None, 3),
        late("stuck", 0.25),
        late("wild", 1e6 + ROW, 8),
        late("hour", (pl.col("hour") + ROW % 7 + 1) % 24, 2),
        late("wide", 3 * pl.col("wide")),
        late("twin", -pl.col("twin")),
        late("plan", pl.lit("it's, c"), 2),
        late("region", pl.format("new {}", ROW), 10),
        late("outcome", pl.col("prediction").replace({"stay": "leave", "leave": "stay"}), 2),
        extra=pl.when(LATE & (ROW % 4 > 0)).then(pl.lit("x")),
    )


def agent_with(folder, log):
    reference = log_of(2000, 1, start=START - timedelta(days=7))
    reference.select(name for name in reference.columns if name in log.columns).write_parquet(
        folder / "reference.parquet"
    )
    agent = open_agent(folder, SQLITE, BINARY | {"reference": "reference.parquet"})
    agent.ingest("churn", log)
    return agent


def changes_of(report):
    return [change for episode in report.drift.episodes for change in episode.changes]


def shifted():
    return log_of(1200).select(
        "timestamp", "prediction", pl.col("up") + 2 * LATE, id=pl.format("<b>row-{}-", ROW)
    )


def stored_documents(folder):
    with closing(sqlite3.connect(folder / "test.db")) as database:
        queries = "SELECT value FROM model_state", "SELECT * FROM ledger", "SELECT change FROM drift_changes"
        return repr([database.execute(query).fetchall() for query in queries])


def test_every_kind_of_change_has_the_rows_that_a_person_would_pick(tmp_path):
    log = broken(log_of(1400))
    with agent_with(tmp_path, log) as agent:
        found = {change.signal: change for change in changes_of(model_report(agent))}
    sure = (pl.col("score") - 0.5).abs()
    best = {
        "up": pl.col("up"),
        "down": -pl.col("down"),
        "wild": pl.col("wild"),
        "loss": pl.when(pl.col("prediction") != pl.col("outcome")).then(sure),
    }
    for signal, rank in best.items():
        own = log.filter(pl.col("timestamp") >= found[signal].onset)
        expected = own.sort(rank, descending=True, nulls_last=True)["id"].head(20).to_list()
        assert found[signal].examples == expected, found[signal].description
    shown = {
        "gone": pl.col("gone").is_null(),
        "stuck": pl.col("stuck") == 0.25,
        "hour": pl.col("hour") != pl.col("timestamp").dt.hour(),
        "wide": pl.col("wide").abs() > 5,
        "twin": pl.col("twin") * pl.col("pair") < -2,
        "plan": pl.col("plan") == "it's, c",
        "region": pl.col("region").str.starts_with("new"),
        "extra": pl.col("extra").is_not_null(),
    }
    for signal, has_it in shown.items():
        assert log.filter(pl.col("id").is_in(found[signal].examples), has_it).height == 20, found[signal]


def test_they_keep_to_the_window_and_are_text_in_every_format(tmp_path):
    log = shifted()
    until = log["timestamp"][900]
    with agent_with(tmp_path, log) as agent:
        document = agent.report(ALWAYS)
        (earlier,) = changes_of(model_report(agent, until=until))
    own = log.filter(pl.col("timestamp").is_between(earlier.onset, until, "left"))
    assert earlier.examples == own.sort("up", descending=True)["id"].head(20).to_list()
    (change,) = json.loads(document.render("json"))["models"]["churn"]["drift"]["episodes"][0]["changes"]
    first = log["id"][log["up"].arg_max()]
    assert change["examples"][0] == first and f"For example rows {first}, " in document.render("text")
    assert first not in document.render("html") and first.removeprefix("<b>") in document.render("html")


def test_an_id_that_is_forgotten_or_expired_is_neither_shown_nor_kept(tmp_path, command):
    log = shifted()
    with agent_with(tmp_path, log) as agent:
        before = changes_of(model_report(agent))[0].examples
        assert before[0] in stored_documents(tmp_path)
        command("forget", "--model", "churn", "--id", before[0])
        assert before[0] not in stored_documents(tmp_path)
        assert changes_of(model_report(agent))[0].examples[:19] == before[1:]
        command("evidence", "export", "--since", ALWAYS, "--output", "pack")
        assert not any(b"row-" in file.read_bytes() for file in (tmp_path / "pack").iterdir())
        with job_context(agent.database, "churn", agent.config.model("churn")) as context:
            catch_up(context)
            expire(context, 1, None)
        assert "row-" not in stored_documents(tmp_path)
        left = changes_of(model_report(agent))[0].examples
    assert set(left) <= set(log.filter(pl.col("timestamp") >= START + timedelta(days=6))["id"])


def test_they_follow_a_corrected_label(tmp_path):
    log = broken(log_of(1000)).select("id", "timestamp", "score", "prediction", "outcome")
    with agent_with(tmp_path, log) as agent:

        def wrong():
            return next(it for it in changes_of(model_report(agent)) if it.kind == "loss").examples

        before = wrong()
        agent.ingest("churn", log.filter(id=before[0]).select("id", outcome="prediction"), outcomes=True)
        assert wrong()[:19] == before[1:]


@pytest.mark.parametrize("pieces", [1, 7])
def test_they_come_from_the_segment_and_the_rows_around_the_alarm(tmp_path, monkeypatch, pieces):
    monkeypatch.setattr(picking, "_ROWS", 20)
    log = churn_log(700).with_columns(version=pl.format("v{}", ROW % 2))
    moments = log["timestamp"].dt.epoch("us")
    segments = {"region": "north"}, {"version": "v1"}
    changes = [
        Change("k", "age", "input", moments[100], moments[300], None, "age: median 40 to 30", 1, segment)
        for segment in segments
    ]
    with open_agent(tmp_path, SQLITE, BINARY | {"segments": ["region"]}) as agent:
        for piece in log.iter_slices(700 // pieces):
            agent.ingest("churn", piece)
        with job_context(agent.database, "churn", agent.config.model("churn")) as context:
            catch_up(context, detect=False)
            found = picking.examples(context, changes, context.clock)
    assert found == [log[200:400].filter(**it).sort("age")["id"].head(20).to_list() for it in segments]
