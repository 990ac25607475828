"""The examples that bring rows in from files, a database, KServe and SageMaker."""

import gzip
import json
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
import yaml

from robust_agent.server.sidecar import Sidecar
from tests.docs.manual import arguments, blocks, shell, shell_lines
from tests.docs.running import DATABASE, counts
from tests.support.models import BINARY, churn_log, model_report, open_agent, settings
from tests.support.servers import program

pytestmark = pytest.mark.usefixtures("address")

PAGE = "docs/integrations.md"
MODEL = BINARY | {"threshold": 0.5, "features": {"numeric": ["age", "spend"]}}


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


@pytest.mark.long
def test_files(command, postgres, monkeypatch):
    program("psql")
    Path("robust-agent.yaml").write_text(settings(DATABASE, {"churn": BINARY}))
    log = churn_log(30).drop("outcome")
    write("monday.csv.gz", gzip.compress(log[:10].write_csv().encode()))
    log[10:20].write_parquet("tuesday.parquet")
    write("logs/wednesday.jsonl", log[20:].write_ndjson().encode())
    labels = urlsplit(postgres.new_database())
    with psycopg.connect(labels.geturl()) as connection:
        connection.execute("CREATE TABLE labels AS SELECT 'r0' AS id, 'stay' AS outcome")
    place = {"HOST": labels.hostname, "PORT": labels.port, "USER": labels.username}
    for name, value in (place | {"DATABASE": labels.path[1:]}).items():
        monkeypatch.setenv(f"PG{name}", str(value))
    ingest, pipe = shell_lines("docs/files.md")
    command(*arguments(ingest))
    shell(pipe)
    assert counts() == (30, 1, 0)


def test_the_loggers_address_takes_calls_under_the_manuals_settings(tmp_path, address):
    service, component, columns = map(yaml.safe_load, blocks(PAGE, "yaml"))
    logger = service["spec"]["predictor"]["logger"]
    url = httpx.URL(logger["url"]).copy_with(host="127.0.0.1", port=int(address.split(":")[1]))
    (header,) = logger["metadataHeaders"]
    sides = {
        "request": {"instances": [[41, 0.5]]},
        "response": {"predictions": [{"decision": "leave", "risk": 0.83}]},
    }
    with (
        open_agent(tmp_path, DATABASE, MODEL | component | columns) as agent,
        Sidecar(agent, url.password, run_jobs=False),
    ):
        for side, body in sides.items():
            headers = {
                "ce-specversion": "1.0",
                "ce-type": f"org.kubeflow.serving.inference.{side}",
                "ce-id": "call",
                "ce-time": "2026-03-02T10:25:49Z",
                "ce-component": component["kserve"]["component"],
                "ce-metadata": json.dumps({header: ["order-17"]}),
            }
            assert httpx.post(url, json=body, headers=headers).json()["accepted"] == 1
        httpx.post(url.join("outcomes"), json={"id": "order-17", "outcome": "leave"}).raise_for_status()
        metrics = model_report(agent).metrics
    assert (metrics["accuracy"].value, metrics["brier"].value) == (1, pytest.approx(0.17**2))


def test_sagemaker(command):
    Path("robust-agent.yaml").write_text(settings(DATABASE, {"churn": MODEL}))
    *copies, ingest = shell_lines(PAGE)
    capture, truth = (line.split()[-1] for line in copies)
    sides = {
        "endpointInput": {"data": "30,1.5", "encoding": "CSV"},
        "endpointOutput": {"data": "0.8", "encoding": "CSV"},
    }
    event = {"eventId": "e1", "inferenceId": "order-17", "inferenceTime": "2026-03-02T10:25:49Z"}
    call = {"captureData": sides, "eventMetadata": event}
    label = {
        "groundTruthData": {"data": "leave", "encoding": "CSV"},
        "eventMetadata": {"eventId": "order-17"},
    }
    write(f"{capture}blue/2026/03/02/10/a.jsonl", json.dumps(call).encode())
    write(f"{truth}2026/03/02/12/a.jsonl", json.dumps(label).encode())
    command(*arguments(ingest))
    report = command("report", "--since", "2026-03-01", "--format", "json").model()
    assert report["versions"]["blue"]["metrics"]["accuracy"]["value"] == 1
