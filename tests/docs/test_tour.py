"""The example of every command, and the runbook's commands, each run in turn on one small model."""

import json
from pathlib import Path

import polars as pl
import pytest
import yaml

from tests.docs.manual import arguments, blocks, inline
from tests.docs.reference import commands, example
from tests.docs.running import DATABASE, counts, sidecar
from tests.support.alarms import broken, traffic
from tests.support.models import BINARY, open_agent, settings, with_reference
from tests.support.receivers import Webhook

pytestmark = pytest.mark.usefixtures("address")

GOAL = {"name": "floor", "metric": "accuracy", "min": 0.6}


class Tour:
    """Each example is used once."""

    def __init__(self, command):
        self._command = command
        self.left = {name: example(found) for name, found in commands()}

    def __call__(self, name, **values):
        return self._command(*(values.get(word, word) for word in arguments(self.left.pop(name)))).out


def write_protocol(duration="28d"):
    Path("v4-rollout.yaml").write_text(blocks("docs/trials.md", "yaml")[0].replace("28d", duration))


def tour_the_data(tour, command):
    tour("init")
    configuration = yaml.safe_load(Path("robust-agent.yaml").read_text())
    configuration["models"]["churn"]["goals"] = [GOAL]
    Path("robust-agent.yaml").write_text(yaml.safe_dump(configuration))
    pl.read_parquet("predictions.parquet").with_columns(
        unit=pl.format("customer-{}", pl.int_range(pl.len()))
    ).write_parquet("predictions.parquet")
    command("ingest", "predictions.parquet")
    assert "200 stored" in tour("ingest")
    Path("v4-validation.parquet").rename("v4.parquet")
    assert "version v4" in tour("reference set")
    assert "churn: MET" in tour("report") and "churn: MET" in tour("compare")
    assert "No cause is named" in tour("explain")
    assert "north" in tour("rows") and "as served" in tour("thresholds")
    assert "0 set aside" in tour("rejects")
    with sidecar(tour.left.pop("run").replace("/etc/", "./")):
        assert counts() == (200, 200, 0)


def tour_the_field(tour):
    write_protocol()
    assert "Started v4-rollout" in tour("trial start")
    assert json.loads(tour("trial status"))["decision"] == "continue"
    write_protocol("42d")
    assert "duration" in tour("trial amend")
    assert "INCONCLUSIVE" in tour("trial stop")
    assert "incident 1" in tour("incident add") and "incident 1" in tour("incident close")
    assert json.loads(tour("incident list"))[0]["closed"]


def tour_an_audit(tour):
    tour("audit draw")
    sheet = pl.read_csv("audit.csv").with_columns(outcome=pl.lit("stay"))
    sheet.with_columns(reviewer=pl.lit("first")).write_csv("audit-ada.csv")
    sheet.head(3).with_columns(outcome=pl.lit("leave"), reviewer=pl.lit("second")).write_excel(
        "audit-ben.xlsx"
    )
    tour("audit record")
    tour("audit status")
    assert pl.read_csv("ties.csv").height == 3


def tour_the_evidence(tour):
    Path("model.py").write_text(
        "predict = lambda rows: ['leave' if x > 0.2 else 'stay' for x in rows['spend']]"
    )
    versions = "versions: {v4: 'model.py:predict'}"
    Path("benchmark.yaml").write_text(f"name: b\ndata: v4.parquet\nperturbations: [noise]\n{versions}")
    assert "noise" in tour("benchmark")
    head = tour("evidence export").split()[-1]
    assert "Intact" in tour("evidence verify", HASH=head)


def tour_an_episode(tour, monkeypatch):
    with monkeypatch.context() as patch, Webhook() as hook:
        (folder := Path.cwd() / "drifting").mkdir()
        patch.chdir(folder)
        with open_agent(folder, DATABASE, with_reference(folder, 500), notify=[{"url": hook.url}]) as agent:
            agent.ingest("churn", broken(traffic(0, 1), 0))
        id = tour("episode list").split("; id ")[1].split()[0]
        assert "Acknowledged" in tour("episode ack", k7m2qx4=id)
        assert "the level of age is the new normal" in tour("episode accept", k7m2qx4=id)
        assert "sent" in tour("notify test") and len(hook.messages) == 1


@pytest.mark.long
def test_the_example_of_each_command(command, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    tour = Tour(command)
    tour_the_data(tour, command)
    tour_the_field(tour)
    tour_an_audit(tour)
    tour_the_evidence(tour)
    tour_an_episode(tour, monkeypatch)
    assert "200 rows" in tour("export")
    assert "predictions, with their outcomes: 1" in tour("forget")
    tour("backup")
    monkeypatch.setenv("ROBUST_AGENT_DATABASE", "sqlite:///monday.db")
    assert counts() == (199, 199, 0)
    assert tour.left == {"demo": "robust-agent demo --no-serve"}, "tests/check_install.sh runs that one"


def test_the_runbook(command):
    Path("robust-agent.yaml").write_text(settings(DATABASE, {"churn": BINARY}))
    command("ingest", "last-week.parquet")
    write_protocol()
    command("trial", "start", "v4-rollout.yaml")
    values = {"MODEL": "churn", "TRIAL": "v4-rollout", "FILE": "validation.parquet"}
    lines = [arguments(code.content) for code in inline("docs/runbook.md", "code_inline")]
    for words in filter(None, lines):
        command(*(values.get(word, word) for word in words))
    report = command("report", "--format", "json").model()
    assert [len(report[part]) for part in ("incidents", "audits", "references")] == [1, 1, 1]
