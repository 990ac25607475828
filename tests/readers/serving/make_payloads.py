"""Writes payloads/: three toy rows, encoded by the real kserve, mlserver and cloudevents packages.

The two servers' packages cannot be imported together. In a scratch environment for each:
    pip install kserve 'cloudevents<2' && python make_payloads.py kserve
    pip install mlserver 'cloudevents<2' 'pandas<3' && python make_payloads.py mlserver
"""

import base64
import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from cloudevents.conversion import to_binary, to_structured
from cloudevents.http import CloudEvent

TABLE = pd.DataFrame(
    {"age": [34, 51, 29], "spend": [12.5, np.nan, 80.25], "plan": ["basic", "plüs", "basic"]}
)
MATRIX = np.array([[34, 12.5, 0], [51, 7.75, 1], [29, 80.25, 0]], dtype=np.float32)
PROBABILITIES = np.array([[0.75, 0.25], [0.125, 0.875], [0.0, 1.0]], dtype=np.float32)
INDICES = np.array([0, 1, 1])
LABELS = ["stay", "leave", "leave"]


def kserve_calls():
    from kserve import InferInput, InferOutput, InferRequest, InferResponse
    from kserve.protocol.infer_type import RequestedOutput
    from kserve.utils.utils import get_predict_response

    def request(arrays, binary, **more):
        inputs = []
        for name, (datatype, array) in arrays.items():
            inputs.append(InferInput(name, list(array.shape), datatype))
            inputs[-1].set_data_from_numpy(array, binary_data=binary)
        return InferRequest("churn", inputs, request_id="call-1", **more)

    columns = {
        "plan": ("BYTES", np.array([plan.encode() for plan in TABLE.plan], dtype=object)),
        "age": ("INT64", TABLE.age.to_numpy()),
        "spend": ("FP16", TABLE.spend.to_numpy(np.float16)),
    }
    scores = InferOutput("output-0", [3, 2], "FP32")
    scores.set_data_from_numpy(PROBABILITIES, binary_data=True)
    wanted = [RequestedOutput("output-0", {"binary_data": True})]
    binary = InferResponse("call-1", "churn", [scores], "v3", requested_outputs=wanted)
    matrix = request({"input-0": ("FP32", MATRIX)}, False)
    v1_matrix, v1_table = {"instances": MATRIX.tolist()}, {"instances": [TABLE.to_dict("list")]}
    frame = pd.DataFrame({"label": LABELS, "probability": PROBABILITIES[:, 1]})
    return {
        "v1 matrix indices": (v1_matrix, get_predict_response(v1_matrix, INDICES, "churn")),
        "v1 table frame": (v1_table, get_predict_response(v1_table, frame, "churn")),
        "v2 matrix probabilities": (
            matrix.to_rest()[0],
            get_predict_response(matrix, PROBABILITIES, "churn").to_rest()[0],
        ),
        "v2 binary": (request(columns, True).to_rest()[0], binary.to_rest()[0]),
    }


def mlserver_calls():
    from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec, StringCodec
    from mlserver.types import InferenceRequest, InferenceResponse

    def call(request: InferenceRequest, *outputs):
        request.id = "call-1"
        response = InferenceResponse(
            model_name="churn", model_version="v3", id="call-1", outputs=list(outputs)
        )
        return request.model_dump_json().encode(), response.model_dump_json().encode()

    return {
        "mlserver pd": call(
            PandasCodec.encode_request(TABLE, use_bytes=False),
            StringCodec.encode_output("predict", LABELS, use_bytes=False),
            NumpyCodec.encode_output("predict_proba", PROBABILITIES),
        ),
        "mlserver np": call(
            NumpyRequestCodec.encode_request(MATRIX), NumpyCodec.encode_output("predict", INDICES)
        ),
    }


def event(side, payload, time, convert):
    attributes = {
        "type": f"org.kubeflow.serving.inference.{side}",
        "id": "event-1",
        "source": "churn-predictor-0",
        "time": time,
        "component": "predictor",
        "inferenceservicename": "churn",
        "namespace": "default",
        "datacontenttype": "application/json",
    }
    headers, body = convert(CloudEvent(attributes, payload))
    return {
        "headers": headers,
        "body": base64.b64encode(body if isinstance(body, bytes) else body.encode()).decode(),
    }


def pair(call, convert):
    return {
        "request": event("request", call[0], "2026-03-01T10:00:00.000000123Z", convert),
        "response": event("response", call[1], "2026-03-01T10:00:00.025000123Z", convert),
    }


if __name__ == "__main__":
    server = sys.argv[1]
    calls = {"kserve": kserve_calls, "mlserver": mlserver_calls}[server]()
    events = {name: pair(call, to_binary) for name, call in calls.items()}
    events |= {
        f"structured {name}": pair(calls[name], to_structured)
        for name in ("v1 table frame", "v2 binary")
        if name in calls
    }
    made_by = {package: version(package) for package in (server, "cloudevents")}
    text = json.dumps({"made_by": made_by, "calls": events}, indent=1)
    (Path(__file__).parent / "payloads" / f"{server}.json").write_text(text + "\n")
