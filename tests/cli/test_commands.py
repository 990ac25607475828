import json
import re
import subprocess
import sys

import polars as pl
import pytest

from tests.support.models import ALWAYS, BINARY, churn_log, settings, with_reference


@pytest.fixture
def configure(tmp_path):
    return lambda model: (tmp_path / "robust-agent.yaml").write_text(
        settings("sqlite:///a.db", {"churn": model})
    )


def test_init_never_overwrites(command, tmp_path):
    churn_log(200).write_csv(tmp_path / "sample.csv")
    said = command("init", "sample.csv", "--model", "churn")
    assert "binary" in said.out + said.err
    written = (tmp_path / "robust-agent.yaml").read_text()
    assert "exists" in command("init", "sample.csv", "--model", "churn", status=2).err
    assert (tmp_path / "robust-agent.yaml").read_text() == written


def test_init_takes_a_training_set_for_the_reference_of_the_inputs(command, tmp_path):
    training_set = churn_log(2_000, seed=1).select("age", "spend", "region", label="outcome")
    training_set.drop("label").write_csv(tmp_path / "inputs.csv")
    assert "name the label `outcome`" in command("init", "inputs.csv", "--model", "churn", status=2).err
    training_set.write_csv(tmp_path / "train.csv")
    assert "taken for a training set" in command("init", "train.csv", "--model", "churn").out
    churn_log(2_000).with_columns(pl.col("age") + 10).write_parquet(tmp_path / "log.parquet")
    command("ingest", "log.parquet")
    report = command("report", "--since", ALWAYS, "--format", "json").model()
    assert report["counts"]["labelled"] == 2_000
    assert [name for name, feature in report["drift"]["features"].items() if feature["shifted"]] == ["age"]


@pytest.mark.long
@pytest.mark.parametrize(("floor", "status"), [(0.6, 0), (0.95, 1), (None, 3)])
def test_check_is_a_gate(command, configure, tmp_path, floor, status):
    log = churn_log(2_000)
    floor = floor or (log["outcome"] == log["prediction"]).mean()
    configure(BINARY | {"goals": [{"name": "floor", "metric": "accuracy", "min": floor}]})
    log.write_parquet(tmp_path / "log.parquet")
    command("ingest", "log.parquet", "--model", "churn")
    printed = command("report", "--since", ALWAYS, "--check", status=status).out
    assert printed.startswith(f"churn: {({0: 'MET', 1: 'VIOLATED', 3: 'UNDECIDED'})[status]}")
    command("report", "--since", ALWAYS)


def test_the_text_has_the_conclusion_then_the_metrics_then_what_moved(command, configure, tmp_path):
    configure(with_reference(tmp_path, 5_000))
    churn_log(5_000).with_columns(pl.col("age") + 20).write_parquet(tmp_path / "log.parquet")
    command("ingest", "log.parquet")
    command("report", "--since", ALWAYS, "--output", "report.txt")
    text = (tmp_path / "report.txt").read_text()
    assert re.search(
        r"(?s)led by age.*production +95% interval +reference.*age: median 40\S* to (59|60)", text
    ), text


def test_an_empty_window_says_where_the_rows_are(command, configure, tmp_path):
    configure(BINARY)
    churn_log(10).write_parquet(tmp_path / "log.parquet")
    command("ingest", "log.parquet")
    printed = command("report", "--since", "1h").out
    assert "No predictions" in printed
    assert "2026-03-0" in printed


def test_users_text_stays_text(command, configure, tmp_path):
    configure(BINARY | {"segments": ["region"]})
    churn_log(50).with_columns(region=pl.lit("[red]x[/]\x1b[2J\nMET")).write_parquet(tmp_path / "log.parquet")
    command("ingest", "log.parquet")
    assert r"[red]x[/]\x1b[2J\nMET" in command("report", "--since", ALWAYS).out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["report", "--since", "yesterday"], "yesterday"),
        (["report", "--since", "1d", "--until", "2d"], "empty"),
        (["report", "--model", "chum"], "churn"),
        (["report", "--output", "no/such/folder"], "no/such/folder"),
        (["report", "--config", "absent.yaml"], "absent.yaml"),
        (["ingest", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_usage_names_its_cause(command, configure, arguments, words):
    configure(BINARY)
    result = command(*arguments, status=2)
    assert (result.out, words in result.err) == ("", True)


def test_rejects_are_listed_and_go_in_once_the_configuration_is_mended(command, configure, tmp_path):
    configure({"task": "multiclass", "classes": ["cat", "dog"]})
    (tmp_path / "log.csv").write_text("prediction,outcome,size\ncat,cat,1\nfox,fox,2\ndog,fox,3\nowl,cat,4\n")
    assert "log.csv:3" in command("ingest", "log.csv", "--version", "v2").err
    assert [entry["line"] for entry in json.loads(command("rejects", "--format", "json").out)] == [3, 4, 5]
    configure({"task": "multiclass", "classes": ["cat", "dog", "fox"]})
    assert "2 stored" in command("rejects", "--retry").out
    assert re.search(r"1 set aside\n.*log\.csv:5: .*owl", command("rejects").out)
    assert "0 stored, 3 duplicates" in command("ingest", "log.csv", "--version", "v2").out
    command("rejects", "--discard")
    report = command("report", "--format", "json").model()
    assert (report["counts"]["labelled"], report["counts"]["rejected"], list(report["versions"])) == (
        3,
        0,
        ["v2"],
    )


@pytest.mark.long
def test_a_report_with_nothing_new_imports_nothing_heavy(command, configure, tmp_path):
    configure(with_reference(tmp_path, 1_000))
    churn_log(1_000).write_parquet(tmp_path / "log.parquet")
    command("ingest", "log.parquet")
    command("report")
    for arguments, unwanted in [
        (["--help"], "polars|sqlalchemy|numpy"),
        (["compare", "reference.parquet", "log.parquet"], "sqlalchemy|river|pandas"),
        (["report", "--since", ALWAYS], r"river|scipy\.stats|alembic|pandas"),
    ]:
        run = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "robust_agent", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        assert not re.findall(rf"\| +({unwanted})$", run.stderr, re.MULTILINE)
