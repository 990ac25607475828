"""A real Prometheus scrapes the demo, and two replicas that watch a model of each task."""

import re
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from robust_agent import Agent
from robust_agent.demo.folder import MODEL
from robust_agent.demo.week import simulated_week
from robust_agent.server.sidecar import Sidecar
from tests.docs.manual import blocks
from tests.monitoring.boards import BOARDS, ROOT, answers, filled, options, panels
from tests.monitoring.tasks import MODELS, task_log, task_model
from tests.monitoring.test_rules import FOLDER, RULES
from tests.support.models import settings
from tests.support.servers import Prometheus, eventually, free_port, program

pytestmark = pytest.mark.long

ROWS = 1_200


def as_the_manual_says(folder, *targets):
    (example,) = blocks("docs/prometheus.md", "yaml")
    shutil.copy(FOLDER / "rules.yml", folder)
    return Prometheus(folder, settings=example.replace('["127.0.0.1:24029"]', str(list(targets))))


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    program("prometheus")
    folder = tmp_path_factory.mktemp("live")
    with ExitStack() as stack:
        _, demo = stack.enter_context(
            simulated_week(tmp_path_factory.mktemp("demo"), lambda _: None, usual_port=False)
        )
        addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        # Now, since it takes five seconds to find its targets.
        prometheus = stack.enter_context(as_the_manual_says(folder, demo.removeprefix("http://"), *addresses))
        models = {task: task_model(folder, task) for task in MODELS} | {"idle": {"task": "regression"}}
        urls = [demo]
        for address, first in zip(addresses, (True, False), strict=True):
            (folder / "tasks.yaml").write_text(settings("sqlite:///tasks.db", models, listen=address))
            agent = stack.enter_context(Agent.open(folder / "tasks.yaml"))
            for task in MODELS if first else ():
                agent.ingest(task, task_log(task, ROWS, seed=2))
            urls.append(stack.enter_context(Sidecar(agent, run_jobs=first)).url)
        eventually(lambda: len(prometheus.query("rate(robust_predictions_total[1m])")) == 1 + 2 * len(models))
        eventually(lambda: prometheus.query("robust_drift_active == 1"))
        evidence = (
            "trial_difference",
            "audit_accuracy",
            "benchmark_value",
            "last_incident_timestamp_seconds",
        )
        eventually(lambda: all(prometheus.query(f"robust_{name}") for name in evidence), timeout=20)
        yield SimpleNamespace(prometheus=prometheus, urls=urls)


def queries(board):
    return [(panel["title"], target["expr"]) for panel in panels(board) for target in panel["targets"]]


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_every_query_gets_data_from_the_demo(live, board):
    offered = options(live.prometheus, board, model=MODEL, window="24h")
    assert all(offered.values()), offered
    annotations = [(note["name"], note["expr"]) for note in board["annotations"]["list"]]
    asked = queries(board) + annotations
    assert [
        (title, query) for title, query in asked if not any(answers(live.prometheus, query, offered))
    ] == []


@pytest.mark.parametrize("task", MODELS)
def test_the_models_own_dashboards_suit_each_task(live, task):
    empty = set()
    for board in (BOARDS["performance"], BOARDS["drift"]):
        offered = options(live.prometheus, board, model=task, window="24h")
        for title, query in queries(board):
            if not any(answers(live.prometheus, query, offered)):
                empty.add(title)
    without_an_episode = {"Began", "What is changing"}
    assert empty - without_an_episode == ({"Classes"} if task == "regression" else set())


def test_a_metrics_chart_has_its_goal_reference_and_estimate(live):
    (panel,) = (panel for panel in panels(BOARDS["performance"]) if panel.get("repeat"))
    chosen = {"model": "binary", "window": "24h", "featured": "recall"}
    found = live.prometheus.query(filled(panel["targets"][-1]["expr"], chosen))
    drawn = {series["metric"]["line"]: float(series["value"][1]) for series in found}
    assert drawn.keys() == {"goal holds", "reference", "estimated"} and drawn["goal holds"] == 0.5


def test_replicas_are_not_counted_twice(live):
    def shown(board, title, **values):
        (panel,) = (panel for panel in panels(BOARDS[board]) if panel["title"] == title)
        (series,) = live.prometheus.query(filled(panel["targets"][0]["expr"], values))
        return float(series["value"][1])

    assert len(live.prometheus.query('robust_accuracy{model="binary", window="24h"}')) == 2
    assert shown("performance", "Predictions", model="binary", window="24h") == ROWS
    assert (shown("fleet", "Violating a goal", model=".+"), shown("health", "Agents")) == (1, 3)
    for name, board in BOARDS.items():
        offered = options(live.prometheus, board, model="binary", window="24h")
        for title, query in queries(board):
            if not re.search("robust_process_|robust_database_up", query):
                found = [series for answer in answers(live.prometheus, query, offered) for series in answer]
                assert not any("instance" in series["metric"] for series in found), (name, title)
            if "sum" in query and "robust_http_" not in query:
                assert "max by" in query, (name, title)


@pytest.mark.parametrize("model", ["idle", "unknown"])
def test_a_model_without_rows_is_not_shown_as_calm_or_as_meeting_its_goals(live, model):
    verdicts = {
        "Goals",
        "Drift",
        "Arrivals",
        "Labels",
        "Shifted inputs",
        "Violating a goal",
        "Drifting",
        "Silent",
    }
    for title, query in (found for board in BOARDS.values() for found in queries(board)):
        if title in verdicts:
            assert live.prometheus.query(filled(query, {"model": model, "window": "24h"})) == [], title


def test_a_tables_columns_all_give_the_labels_of_its_rows(live):
    for board in BOARDS.values():
        offered = options(live.prometheus, board, model=MODEL, window="24h")
        for panel in (panel for panel in panels(board) if panel["type"] == "table"):
            named = panel["transformations"][-1]["options"]["renameByName"]
            labels = {name for name in named if not name.startswith("Value")}
            for target in panel["targets"]:
                for answer in answers(live.prometheus, target["expr"], offered):
                    # A change of the whole model has no segment.
                    absent = (set(), {"segment", "value"}) if len(panel["targets"]) == 1 else (set(),)
                    for series in answer:
                        assert set(series["metric"]) in [labels - its for its in absent], panel["title"]


def test_the_manuals_settings_scrape_each_agent_and_load_the_rules(live):
    assert len(live.prometheus.query('up{job="robust-agent"} == 1')) == len(live.urls)
    groups = live.prometheus.http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["name"] for group in groups for rule in group["rules"]} == RULES.keys()


def test_promtool_finds_no_fault_in_a_scrape(live):
    for url in live.urls:
        body = httpx.get(f"{url}/metrics", trust_env=False).text
        done = subprocess.run(["promtool", "check", "metrics"], input=body, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_rules_use_real_series_and_see_the_demos_fault(live):
    names = set(live.prometheus.http.get("/api/v1/label/__name__/values").json()["data"])
    used = {name for rule in RULES.values() for name in re.findall(r"robust_\w+", rule["expr"])}
    assert used - names <= {"robust_backlog_oldest_timestamp_seconds", "robust_notify_failing"}
    true_now = {
        (name, series["metric"].get("model"))
        for name, rule in RULES.items()
        for series in live.prometheus.query(rule["expr"])
    }
    assert true_now == {("RobustGoalViolated", MODEL), ("RobustDriftWithHarm", MODEL)}


def test_the_manual_lists_every_series(live):
    manual = (ROOT / "docs" / "prometheus.md").read_text()
    metrics = {series["metric"]["metric"] for series in live.prometheus.query("robust_metric_info")}
    a_metric = "|".join(sorted(metrics, key=len, reverse=True))
    for name in live.prometheus.http.get("/api/v1/label/__name__/values").json()["data"]:
        if name.startswith("robust_"):
            general = re.sub(r"_(low|high)$", "", name.removeprefix("robust_"))
            general = re.sub(rf"(?<![a-z])({a_metric})(?=$|_reference|_estimated)", "<metric>", general)
            assert f"`{general}`" in manual, name
