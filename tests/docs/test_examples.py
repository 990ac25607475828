"""The manual's examples, run as written on small files."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from sqlalchemy import text
from starlette.applications import Starlette

from robust_collectors.testing import Capture
from tests.docs.manual import arguments, blocks, shell_lines
from tests.docs.running import DATABASE, counts, sidecar
from tests.support.models import BINARY, churn_log, days_ago, model_report, open_agent, settings
from tests.support.servers import program

pytestmark = pytest.mark.usefixtures("address")


def run_python(code):
    names = {}
    exec(code, names)
    return names


def test_the_readme(command):
    compare, init, run, report = filter(arguments, shell_lines("README.md"))
    (logging,) = blocks("README.md", "python")
    assert "accuracy" in command(*arguments(compare)).out
    command(*arguments(init))
    with sidecar(run):
        with run_python(logging)["log"] as log:
            assert log.flush(30)
        assert "churn" in command(*arguments(report)).out
    assert counts() == (1, 1, 0)


def test_reports(command):
    Path("robust-agent.yaml").write_text(settings(DATABASE, {"churn": BINARY}))
    (script,) = blocks("docs/report.md", "python")
    made = run_python(script)
    assert made["plain"]["models"]["churn"]["counts"]["labelled"] == 200
    assert made["verdict"] == "undecided" and "<html" in made["page"]
    week, january, compared, reference = (command(*arguments(x)).out for x in shell_lines("docs/report.md"))
    assert "accuracy" in week and "accuracy" in compared and "version v4" in reference
    assert not january and "churn" in Path("january.html").read_text()


def test_rows(command):
    Path("robust-agent.yaml").write_text(settings(DATABASE, {"churn": BINARY}))
    log = churn_log(2000, start=days_ago(3), span=timedelta(days=2))
    log.with_columns(age=pl.Series([900.0, *log["age"][1:]])).write_parquet("log.parquet")
    command("ingest", "log.parquet")
    wrong, unusual = (command(*arguments(line)).out for line in shell_lines("docs/rows.md"))
    sure_and_wrong = log.filter(pl.col("score") > 0.9, pl.col("prediction") != pl.col("outcome"))
    assert str(sure_and_wrong.sort("score")["id"][-1]) in wrong
    assert pl.read_csv(unusual.encode())["age"][0] == 900


def test_thresholds(command):
    Path("robust-agent.yaml").write_text(settings(DATABASE, {"churn": BINARY}))
    churn_log(500, start=days_ago(3), span=timedelta(days=2)).write_parquet("log.parquet")
    command("ingest", "log.parquet")
    spread, chosen = (command(*arguments(line)).out for line in shell_lines("docs/thresholds.md"))
    assert "as served" in spread and [its["threshold"] for its in json.loads(chosen)["thresholds"]] == [
        0.35,
        0.4,
    ]


@pytest.mark.long
def test_the_sidecar(command, address, monkeypatch):
    run, post, *rejects = shell_lines("docs/sidecar.md")
    Path("robust-agent.yaml").write_text(*blocks("docs/sidecar.md", "yaml"))
    monkeypatch.setenv("LABELS_URL", "sqlite:///labels.db")
    with closing(sqlite3.connect("labels.db")) as labels, labels:
        labels.execute("CREATE TABLE labels (order_id, result, updated)")
        labels.execute("INSERT INTO labels VALUES ('order-17', 'stay', ?)", [str(datetime.now(UTC))])
    program("curl")
    with sidecar(run):
        post = post.replace("localhost:24029", address)
        assert address in post
        answer = json.loads(subprocess.check_output(post, shell=True))
        unreadable = {"id": "order-18", "prediction": "perhaps"}
        refusal = httpx.post(f"http://{address}/v1/models/churn/predictions", json=unreadable).json()
    documented = json.loads(*blocks("docs/sidecar.md", "json"))
    assert answer == {"accepted": 1, "duplicates": 0, "rejected": []} and answer.keys() == documented.keys()
    assert refusal["rejected"][0].keys() == documented["rejected"][0].keys()
    assert counts() == (1, 1, 1)
    listed, *_ = [command(*arguments(line)).out for line in rejects]
    assert "perhaps" in listed and counts() == (1, 1, 0)


class Leavers:
    def predict_proba(self, frame):
        return np.tile([0.2, 0.8], (len(frame), 1))

    def predict(self, frame):
        return np.full(len(frame), "leave")


@pytest.mark.parametrize(
    ("page", "logged"), [("docs/collector.md", [1, 2, 3, 0, 0, 1]), ("docs/trials.md", [1])]
)
def test_the_collector(page, logged, monkeypatch):
    """`logged` is the predictions that each example makes."""
    made = []

    def collector(*model, **options):
        made.append(Capture(*model, **options))
        return made[-1]

    monkeypatch.setattr("robust_collectors.Collector", collector)
    monkeypatch.setattr("robust_collectors.testing.Capture", collector)
    monkeypatch.setenv("HASH_KEY", "a key of at least 32 characters.")
    names = {
        **dict.fromkeys(["request_id", "user_id", "answer"], "leave"),
        **dict.fromkeys(["request_ids", "customers"], ("a", "b")),
        "features": {"age": 41},
        "frame": pl.DataFrame({"age": [41, 52]}),
        "predict": lambda features: "leave",
        "model": Leavers(),
        "app": Starlette(),
        "os": os,
    }
    totals = []
    for example in blocks(page, "python"):
        exec(example, names)
        totals.append(sum(len(log.records()) for log in made))
    for log in made:
        log.close()
    assert totals == list(accumulate(logged))


def test_export_and_forget(command, tmp_path):
    rows = churn_log(20, start=days_ago(8), prefix="order-").with_columns(
        unit=pl.format("customer-{}", pl.int_range(20))
    )
    with open_agent(tmp_path, DATABASE) as agent:
        agent.ingest("churn", rows)
    Path("people.csv").write_text("unit\ncustomer-9\n")
    for line in filter(arguments, shell_lines("docs/operations.md")):
        command(*arguments(line))
    assert pl.read_parquet("rows.parquet").height == 20 and counts() == (17, 17, 0)


def test_the_query_gives_each_standing_outcome(tmp_path, database):
    first, second, third = days_ago(3), days_ago(2), days_ago(1)
    predictions = {
        "id": ["unlabelled", "inline", "overruled", "corrected", "sharing"],
        "outcome_id": [None, None, None, None, "corrected"],
        "outcome": [None, "stay", "stay", None, None],
        "prediction": "stay",
        "timestamp": second,
    }
    outcomes = [
        ("inline", "leave", first),
        ("overruled", "leave", third),
        ("corrected", "leave", third),
        ("corrected", "stay", second),
    ]
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", pl.DataFrame(predictions))
        later = pl.DataFrame(outcomes, ["id", "outcome", "timestamp"], orient="row")
        agent.ingest("churn", later, outcomes=True)
        with agent.database.session() as session:
            rows = session.execute(text(*blocks("docs/architecture.md", "sql"))).all()
        assert model_report(agent).metrics["accuracy"].value == 1 / 4
    assert {row.id: row.outcome for row in rows} == {
        "unlabelled": None,
        "inline": "stay",
        "overruled": "leave",
        "corrected": "leave",
        "sharing": "leave",
    }


def test_the_messages_are_those_that_a_mistake_gets(command):
    (typo,), (refusals,) = blocks("docs/configuration.md", "text"), blocks("docs/records.md", "text")
    configuration = settings(DATABASE, {"churn": BINARY})
    Path("robust-agent.yaml").write_text(configuration + "    segmnts: [region]\n")
    assert re.sub(r"line \d+", "line 7", command("report", status=2).err).endswith(typo)
    Path("robust-agent.yaml").write_text(configuration)
    Path("rows.csv").write_text("id,prediction,score\n1,stay,-2.5\n9.0072E+18,stay,0.1\n2,stay,0.1\n")
    said = command("ingest", "rows.csv").err
    assert [line for line in refusals.splitlines() if line not in said] == []
