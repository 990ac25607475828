import json
import re
import runpy
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from robust_agent.core.times import from_datetime
from robust_agent.demo import benchmark as demo
from robust_agent.demo.traffic import Traffic
from robust_agent.sections.benchmarks import stored
from robust_agent.store import ledger
from tests.docs.manual import ROOT, arguments, blocks, shell_lines
from tests.support.models import model_report, open_agent

MANUAL = "docs/benchmarks.md"


def without_figures(text):
    """Its lines. Training differs a little from one machine to another."""
    return {" ".join(re.sub(r"[0-9.]+", "N", line).split()) for line in text.splitlines()}


@pytest.mark.long
def test_an_image_network_is_benchmarked_as_the_manual_says(command, tmp_path):
    _, enter, train, line = shell_lines(MANUAL)
    folder = ROOT / enter.removeprefix("cd ")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*"))
    trained = runpy.run_path(str(tmp_path / train.removeprefix("python ")))
    printed = command(*arguments(line), "--check", status=1).out
    assert without_figures(*blocks(MANUAL, "text")) <= without_figures(printed)
    (report,) = command("report", "--format", "json").model()["benchmarks"]
    plain, augmented = report["versions"].values()

    def score(images):
        return trained["plain"].score(images.reshape(len(images), -1) / 16, trained["test_labels"])

    assert plain["clean"]["estimate"]["value"] == pytest.approx(score(trained["test_images"]))
    assert plain["clean"]["goals"] == {"accuracy-floor": "met"}
    attacked = score(np.load(tmp_path / "adversarial.npy"))
    assert plain["sets"]["adversarial"]["estimate"]["value"] == pytest.approx(attacked)
    assert len(plain["perturbations"]) == 6
    for name, sweep in plain["perturbations"].items():
        assert sweep["steps"][0]["drop"]["high"] < sweep["steps"][-1]["drop"]["low"]
        assert re.search(rf"{name} .*breaks at {sweep['breaks_at']['accuracy-floor']:g}", printed)
    tilted = [version["perturbations"]["rotation"]["steps"][2]["estimate"] for version in (plain, augmented)]
    assert tilted[0]["value"] < tilted[1]["value"]
    assert "Benchmark handwriting" in command("report").out


def test_the_manuals_function_meets_the_manuals_perturbation(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.rename({"spend": "temperature"}).write_parquet("data.parquet")
    perturbation = blocks(MANUAL, "yaml")[-1]
    (tmp_path / "benchmark.yaml").write_text(f"name: b\ndata: data.parquet\n{perturbation}")
    pipeline = SimpleNamespace(predict=lambda rows: np.where(rows["temperature"] > 0, "leave", "stay"))
    with open_agent(tmp_path, "sqlite:///b.db") as agent:
        exec(*blocks(MANUAL, "python"), names := {"agent": agent, "pipeline": pipeline})
    version = names["result"].versions["candidate"]
    assert version.clean.estimate.value == ((table["spend"] > 0) == (table["outcome"] == "leave")).mean()
    assert version.perturbations["thermometer-reads-low"].steps[-1].drop.low > 0


def test_what_a_model_prints_stays_out_of_the_json(command, table, tmp_path):
    open_agent(tmp_path, "sqlite:///b.db").close()
    (tmp_path / "model.py").write_text(
        "print('loading')\npredict = lambda rows: rows['spend'].gt(0).cast(int)"
    )
    (tmp_path / "b.yaml").write_text("name: b\ndata: data.parquet\nversions: {v: 'model.py:predict'}")
    result = command("benchmark", "b.yaml", "--format", "json", "--check", status=3)
    swept = json.loads(result.out)["versions"]["v"]["perturbations"]
    assert list(swept) == ["noise", "missing", "stuck", "offset", "rescale", "swap"]
    assert "loading" in result.err


def test_every_run_is_stored_and_only_a_new_result_enters_the_ledger(database, table, tmp_path):
    (path := tmp_path / "b.yaml").write_text("name: b\ndata: data.parquet\nperturbations: []")
    with open_agent(tmp_path, database) as agent:
        runs = [
            agent.benchmark(path, {"v": lambda rows, a=answer: [a] * len(rows)})
            for answer in ("stay", "stay", "leave")
        ]
        assert model_report(agent).benchmarks == runs[-1:]
        with agent.database.session() as session:
            assert stored.latest(session, "churn", from_datetime(runs[1].ran)) == runs[1:2]
            assert [entry.link.kind for entry in ledger.entries(session)].count("benchmark") == 2


def test_the_demo_finds_the_fault_of_its_week(tmp_path):
    goals = [{"name": "floor", "metric": "recall", "min": 0.8}]
    model = {"task": "binary", "classes": ["other", "foliage"], "positive": "foliage", "goals": goals}
    with open_agent(tmp_path, f"sqlite:///{tmp_path / 'demo.db'}", model, "foliage") as agent:
        version = demo.run(agent, "foliage", Traffic(), tmp_path).versions["v1"]
    assert version.verdict == "met"
    assert 0 < version.perturbations["saturation-reads-low"].breaks_at["floor"] <= 1.5
