import base64
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from tests.docs.manual import blocks, line_with, shell
from tests.support.servers import program

MANUAL = "docs/deploy.md"
OVERLAYS = ["sidecar", "shared", "kserve"]
CUSTOM_KINDS = {"PodMonitor", "PrometheusRule", "InferenceService"}


def build(folder):
    return subprocess.run([program("kustomize"), "build", folder], capture_output=True, text=True)


def objects_of(folder):
    result = build(folder)
    assert (result.returncode, result.stderr) == (0, "")
    documents = yaml.load_all(result.stdout, yaml.CSafeLoader)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


@pytest.fixture(scope="module")
def built(deploy):
    """Each overlay's objects, by kind and name."""
    folder = deploy / "kubernetes"
    assert "logger.env" in build(folder / "kserve").stderr, "it must not build without a password"
    program("openssl")
    shell(line_with(MANUAL, "logger.env"), cwd=deploy.parent)
    return {overlay: objects_of(folder / overlay) for overlay in OVERLAYS}


def of_kind(objects, kind):
    return [each for each in objects.values() if each["kind"] == kind]


def pods(objects):
    return [each["spec"]["template"] for each in of_kind(objects, "Deployment")]


def selected(objects, labels):
    return [pod for pod in pods(objects) if labels.items() <= pod["metadata"]["labels"].items()]


def containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def agent_of(pod):
    [agent] = [each for each in containers(pod) if each["name"] == "robust-agent"]
    return agent


def secrets_of(container):
    sources = {each["name"]: each.get("valueFrom", {}) for each in container["env"]}
    return {name: source["secretKeyRef"] for name, source in sources.items() if "secretKeyRef" in source}


def test_objects_fit_the_schemas_of_kubernetes(built):
    distinct = {key: each for objects in built.values() for key, each in objects.items()}
    checked = [each for each in distinct.values() if each["kind"] not in CUSTOM_KINDS]
    assert len(checked) > 5
    for each in checked:
        kubernetes_validate.validate(each, "1.33", strict=True)


def test_the_rules_are_those_of_the_rules_file(deploy, built):
    rules = yaml.safe_load((deploy / "prometheus/rules.yml").read_text())
    for objects in built.values():
        assert objects["PrometheusRule", "robust-agent"]["spec"] == rules, (
            "run deploy/kubernetes/monitoring/write-rules"
        )


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_each_agent_is_scraped_once_with_its_own_token(built, overlay):
    scraped = []
    for monitor in of_kind(built[overlay], "PodMonitor"):
        [endpoint] = monitor["spec"]["podMetricsEndpoints"]
        [pod] = selected(built[overlay], monitor["spec"]["selector"]["matchLabels"])
        agent = agent_of(pod)
        assert endpoint["port"] == agent["ports"][0]["name"]
        assert (
            endpoint["authorization"]["credentials"].items()
            <= secrets_of(agent)["ROBUST_AGENT_TOKEN"].items()
        )
        scraped.append(pod)
    assert scraped == pods(built[overlay])


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_each_agent_has_the_configuration_and_each_service_one_deployment(built, overlay):
    [config] = of_kind(built[overlay], "ConfigMap")
    assert set(config["data"]) == {"robust-agent.yaml", "reference.csv"}
    for pod in pods(built[overlay]):
        names = [each["configMap"]["name"] for each in pod["spec"]["volumes"] if "configMap" in each]
        assert names == [config["metadata"]["name"]]
    for service in of_kind(built[overlay], "Service"):
        assert len(selected(built[overlay], service["spec"]["selector"])) == 1


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_containers_are_unprivileged(built, overlay):
    for container in (each for pod in pods(built[overlay]) for each in containers(pod)):
        context = container["securityContext"]
        assert context["runAsNonRoot"] and context["readOnlyRootFilesystem"]
        assert context["allowPrivilegeEscalation"] is False
        assert context["capabilities"] == {"drop": ["ALL"]}


def test_the_sidecar_cannot_hold_back_or_evict_the_model(built):
    [pod] = pods(built["sidecar"])
    [agent] = pod["spec"]["initContainers"]
    assert agent["restartPolicy"] == "Always"
    assert agent["command"][0] == "supervise"
    assert not {"startupProbe", "readinessProbe", "livenessProbe", "lifecycle"} & set(agent)
    assert agent["resources"]["requests"] == agent["resources"]["limits"]
    assert set(agent["resources"]["limits"]) == {"cpu", "memory"}
    assert all(secret["optional"] for each in containers(pod) for secret in secrets_of(each).values())
    for volume in pod["spec"]["volumes"]:
        assert volume.get("emptyDir") == {} or volume["configMap"]["optional"]


def test_the_models_spool_is_on_a_volume_and_it_never_sees_the_database(built):
    [model] = pods(built["sidecar"])[0]["spec"]["containers"]
    [spool] = [each["value"] for each in model["env"] if each["name"] == "ROBUST_AGENT_SPOOL"]
    assert spool in [mount["mountPath"] for mount in model["volumeMounts"]]
    assert set(secrets_of(model)) == {"ROBUST_AGENT_TOKEN"}


def test_the_loggers_password_opens_only_agents_behind_a_network_policy(deploy, built):
    file = deploy / "kubernetes/kserve/logger.env"
    password = re.fullmatch("token=([0-9a-f]{48})\n", file.read_text())[1]
    assert file.stat().st_mode & 0o077 == 0
    objects = built["kserve"]
    url = urlsplit(objects["InferenceService", "churn"]["spec"]["predictor"]["logger"]["url"])
    assert (url.scheme, url.password, url.path) == ("http", password, "/v1/models/churn/kserve")

    service = objects["Service", url.hostname]["spec"]
    assert url.port == service["ports"][0]["port"]
    [intake] = selected(objects, service["selector"])
    [secret] = of_kind(objects, "Secret")
    assert base64.b64decode(secret["data"]["token"]).decode() == password
    tokens = [(pod, secrets_of(agent_of(pod))["ROBUST_AGENT_TOKEN"]["name"]) for pod in pods(objects)]
    assert [pod for pod, name in tokens if name == secret["metadata"]["name"]] == [intake]
    [policy] = of_kind(objects, "NetworkPolicy")
    assert selected(objects, policy["spec"]["podSelector"]["matchLabels"]) == [intake]


def test_the_manuals_secret_is_the_one_that_the_pods_read(built):
    line = line_with(MANUAL, "kubectl create secret")
    made = {(line.split()[4], key) for key in re.findall(r"--from-literal=(\w+)=", line)}
    for overlay in ("shared", "sidecar"):
        [pod] = pods(built[overlay])
        assert {(each["name"], each["key"]) for each in secrets_of(agent_of(pod)).values()} == made


def test_the_manuals_kustomizations_build(deploy, tmp_path):
    shutil.copytree(deploy, tmp_path / "robust-agent/deploy")
    shutil.copy(deploy / "kubernetes/sidecar/model.yaml", tmp_path / "deployment.yaml")
    (tmp_path / "robust-agent.yaml").write_text("mine")
    for example in blocks(MANUAL, "yaml"):
        (tmp_path / "kustomization.yaml").write_text(example)
        objects = objects_of(tmp_path)
        [config], [pod] = of_kind(objects, "ConfigMap"), pods(objects)
        assert config["data"] == {"robust-agent.yaml": "mine"}
        assert config["metadata"]["name"] in str(pod["spec"]["volumes"])
        assert agent_of(pod)["image"] == "YOUR_REGISTRY/robust-agent:0.1.0"
