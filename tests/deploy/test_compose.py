import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.docs.manual import line_with, shell
from tests.support.servers import COMMAND, eventually, free_port, program


def compose_config(folder):
    command = [program("docker-compose"), "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env={})


@pytest.fixture(scope="module")
def secrets(deploy):
    steps = (line_with("docs/deploy.md", words) for words in ("cd deploy", "make-secrets"))
    shell("\n".join(steps), cwd=deploy.parent)
    return dict(line.split("=") for line in (deploy / "compose/.env").read_text().split())


@pytest.fixture(scope="module")
def services(deploy, secrets):
    result = compose_config(deploy / "compose")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def mounts(service):
    """The source of each path that is mounted from the checkout."""
    return {each["target"]: Path(each["source"]) for each in service["volumes"] if each["type"] == "bind"}


def test_the_stack_does_not_start_without_passwords(deploy, tmp_path):
    (tmp_path / "compose.yaml").write_text((deploy / "compose/compose.yaml").read_text())
    result = compose_config(tmp_path)
    assert result.returncode != 0
    assert "run ./make-secrets first" in result.stderr


def test_passwords_are_random_private_and_made_once(deploy, secrets):
    file = deploy / "compose/.env"
    before = file.read_text()
    subprocess.run([deploy / "compose/make-secrets"], check=True)
    assert file.read_text() == before
    assert file.stat().st_mode & 0o077 == 0
    assert len(set(secrets.values())) == 3
    assert all(re.fullmatch("[0-9a-f]{48}", value) for value in secrets.values())


def test_ports_are_on_loopback_and_the_database_has_none(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["postgres"]


def test_what_is_mounted_and_built_exists(deploy, services):
    assert all(source.exists() for each in services.values() for source in mounts(each).values())
    stages = re.findall(r"^FROM \S+ AS (\S+)", (deploy / "Dockerfile").read_text(), re.M)
    assert {services[name]["build"]["target"] for name in ("model", "agent")} <= set(stages)


def test_grafana_is_given_the_dashboards_and_prometheus(services):
    files = mounts(services["grafana"])
    sources, boards = (
        yaml.safe_load(files[f"/etc/grafana/provisioning/{kind}/robust-agent.yaml"].read_text())
        for kind in ("datasources", "dashboards")
    )
    port = services["prometheus"]["ports"][0]["target"]
    assert sources["datasources"][0]["url"] == f"http://prometheus:{port}"
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert boards["providers"][0]["options"]["path"] == str(home.parent)
    assert (files[str(home.parent)] / home.name).is_file()


def test_the_reference_is_the_example_models_own(deploy):
    printed = subprocess.check_output([sys.executable, deploy / "example/churn.py"], text=True)
    assert printed == (deploy / "example/reference.csv").read_text()


class PlainStack:
    """The services' own settings, with local addresses and paths, and shorter intervals."""

    def __init__(self, services, start, folder, http):
        self.services, self.start, self.folder, self.http = services, start, folder, http
        self.address = {name: f"127.0.0.1:{free_port()}" for name in ("model", "agent", "prometheus")}

    def local(self, text):
        return text.replace("agent:24029", self.address["agent"])

    def environment(self, service, **more):
        given = self.services[service]["environment"]
        return os.environ | {name: self.local(value) for name, value in given.items()} | more

    def get(self, service, path, **options):
        return self.http.get(f"http://{self.address[service]}{path}", **options)

    def predict(self, customer):
        return self.http.post(f"http://{self.address['model']}/predict", json=customer)

    def query(self, expression):
        answer = self.get("prometheus", "/api/v1/query", params={"query": expression})
        return answer.is_success and [float(each["value"][1]) for each in answer.json()["data"]["result"]]

    def start_model(self, script):
        options = [f"--port={self.address['model'].split(':')[1]}", "--rate=40", "--delay=0.5"]
        environment = self.environment("model", ROBUST_AGENT_SPOOL=str(self.folder))
        return self.start(sys.executable, script, *options, environment=environment)

    def start_agent(self, database):
        config = mounts(self.services["agent"])["/etc/robust-agent"] / "robust-agent.yaml"
        config.write_text(config.read_text().replace("wait: 2m", "wait: 1s") + "interval: 1s\n")
        environment = self.environment(
            "agent", ROBUST_AGENT_DATABASE=database, ROBUST_AGENT_LISTEN=self.address["agent"]
        )
        return self.start(*COMMAND, "run", "--config", config, environment=environment)

    def start_prometheus(self, token):
        service = self.services["prometheus"]
        (self.folder / "token").write_text(token)
        paths = mounts(service) | {f"/run/secrets/{service['secrets'][0]['source']}": self.folder / "token"}
        text = self.local(paths["/etc/prometheus/prometheus.yml"].read_text()).replace("15s", "1s")
        for inside, outside in paths.items():
            text = text.replace(inside, str(outside))
        (self.folder / "prometheus.yml").write_text(text)
        return self.start(
            program("prometheus"),
            f"--config.file={self.folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={self.folder / 'series'}",
            f"--web.listen-address={self.address['prometheus']}",
        )


@pytest.fixture
def stack(services, start, tmp_path):
    with httpx.Client(trust_env=False, timeout=60) as http:
        yield PlainStack(services, start, tmp_path, http)


@pytest.mark.long
def test_the_stack_runs_as_plain_processes(deploy, secrets, postgres, stack):
    stack.start_prometheus(secrets["ROBUST_AGENT_TOKEN"])
    model = stack.start_model(deploy / "example/server.py")

    # The model serves before there is any agent.
    eventually(lambda: stack.get("model", "/healthz").is_success)
    customer = {"age": 20, "spend": 10, "plan": "basic", "region": "north"}
    assert stack.predict(customer).json()["prediction"] == "leave"
    program("curl")
    asked = line_with("docs/deploy.md", "curl").replace("localhost:8000", stack.address["model"])
    assert stack.address["model"] in asked
    assert json.loads(shell(f"no_proxy='*' {asked}"))["prediction"] in ("stay", "leave")
    assert stack.predict(customer | {"age": "young"}).status_code == 400

    agent = stack.start_agent(postgres.new_database())
    eventually(lambda: stack.query("robust_outcomes_total > 100"))
    assert stack.query("robust_database_up") == [1]
    assert stack.query("sum(robust_rejected_records)") == [0]
    assert not stack.query("robust_job_failing == 1")
    assert stack.get("agent", "/metrics").status_code == 401

    [accuracy] = eventually(lambda: stack.query('robust_accuracy{window="24h"}'))
    assert 0.5 < accuracy <= 1
    assert stack.query('up{job="robust-agent"}') == [1]
    groups = stack.get("prometheus", "/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}

    for process in (model, agent):
        process.terminate()
        assert process.wait(60) == 0, process.log.read_text()
