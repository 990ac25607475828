"""KServe's logger events, with the two halves of a call reaching different agents."""

import gzip
import json

import pytest

from tests.support.models import BINARY, days_ago, settings
from tests.support.servers import Sidecar, eventually, run_command

MODEL = BINARY | {"features": {"numeric": ["age", "spend"]}, "kserve": {"wait": "5s"}}


def send(sidecar, side, call, body, compress=False):
    data = json.dumps(body).encode()
    headers = {
        "ce-specversion": "1.0",
        "ce-type": f"org.kubeflow.serving.inference.{side}",
        "ce-id": call,
        "ce-source": "churn-predictor-0",
        "ce-component": "predictor",
        "ce-time": days_ago(0.01).isoformat(),
    }
    answer = sidecar.http.post(
        "/v1/models/churn/kserve", content=gzip.compress(data) if compress else data, headers=headers
    )
    assert answer.status_code == 200, answer.text
    return answer.json()["accepted"]


@pytest.mark.long
def test_halves_join_in_either_order_and_a_lone_request_is_a_failed_call(tmp_path, database):
    configuration = settings(database, {"churn": MODEL}, interval="1s")
    with Sidecar(tmp_path, configuration) as one, Sidecar(tmp_path, configuration) as other:
        assert [send(one, "request", "a", {"instances": [[30, 1.5]]}, compress=True) for _ in range(2)] == [
            1,
            0,
        ]
        send(other, "response", "a", {"predictions": ["leave"]})
        send(other, "response", "batch", {"predictions": ["stay", "stay"]})
        send(one, "request", "batch", {"instances": [[31, 0.5], [32, 0.1]]})
        send(one, "request", "lost", {"instances": [[33, 0.2]]})
        one.http.post("/v1/models/churn/outcomes", json={"id": "a", "outcome": "leave"})
        for sidecar in (one, other):
            eventually(lambda sidecar=sidecar: sidecar.gauge("robust_predictions_total") == 4)
        report = json.loads(
            run_command(tmp_path, "report", "--format", "json", "--config", one.config).stdout
        )
    churn = report["models"]["churn"]
    assert (churn["counts"]["labelled"], churn["counts"]["rejected"]) == (1, 0)
    assert (churn["metrics"]["accuracy"]["value"], churn["metrics"]["error_rate"]["value"]) == (1, 0.25)
