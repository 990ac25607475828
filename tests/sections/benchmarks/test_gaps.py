"""What JSON cannot spell, against stand-ins that refuse what the real servers refuse."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np
import polars as pl
import pytest

from robust_agent.core.errors import UserError
from robust_agent.sections.benchmarks import servers
from tests.support.models import BINARY

V1, V2 = "/v1/models/m:predict", "/v2/models/m/infer"
GOAL = {"name": "floor", "metric": "accuracy", "min": 0.5}
MISSING = {"missing": {"severities": [0.2], "withstand": 0.2}}
TYPES = {"FP64": "<f8", "FP32": "<f4", "FP16": "<f2", "INT64": "<i8", "BOOL": "?", "BYTES": object}


class Answer(Exception):
    """A status and a body."""


def strict_json(body, status, message):
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError:
        raise Answer(status, message) from None


def kserve_v1(body, _):
    rows = strict_json(body, 400, {"error": "Unrecognized request format: unexpected character"})
    return {"spend": np.array([row["spend"] for row in rows["instances"]], float)}


def tensorflow(body, _):
    rows = json.loads(body)["instances"]
    if any(None in row.values() for row in rows):
        raise Answer(400, {"error": "JSON Value: null Type: Null is not of expected type: float"})
    return {"spend": np.array([row["spend"] for row in rows])}


def mlserver(body, headers):
    if "Inference-Header-Content-Length" in headers:
        raise Answer(500, b"Internal Server Error")
    tensors = strict_json(body, 422, {"detail": [{"type": "json_invalid"}]})["inputs"]
    try:
        return {t["name"]: np.array(t["data"], TYPES[t["datatype"]]).reshape(t["shape"]) for t in tensors}
    except (TypeError, ValueError):
        raise Answer(500, b"Internal Server Error") from None


def triton(body, headers, schema=None):
    start, found = int(headers.get("Inference-Header-Content-Length", len(body))), {}
    for t in json.loads(body[:start])["inputs"]:
        if (schema or {}).get(t["name"], t["datatype"]) != t["datatype"]:
            raise Answer(400, {"error": f"inference input '{t['name']}' data-type is '{t['datatype']}'"})
        if "data" not in t:
            end = start + t["parameters"]["binary_data_size"]
            values, start = np.frombuffer(body[start:end], TYPES[t["datatype"]]), end
        elif None in t["data"] or t["datatype"] == "FP16":
            raise Answer(400, {"error": "Unable to parse 'data': attempt to access JSON non-number"})
        else:
            values = np.array(t["data"])
        found[t["name"]] = values.reshape(t["shape"])
    return found


def decide(inputs):
    spend = np.asarray(inputs["spend"] if "spend" in inputs else inputs["input-0"][:, 0], float)
    return np.where(np.isnan(spend), 0, spend > 0).astype(int)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            status, reply = 200, {"predictions": decide(self.server.read(body, self.headers)).tolist()}
        except Answer as answer:
            status, reply = answer.args
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def address(read, path=V2):
            server.read = read
            return f"http://127.0.0.1:{server.server_port}{path}"

        yield address
        server.shutdown()


def same_as_a_callable(benchmark, version, **settings):
    report = benchmark({"local": decide}, versions={"v": version}, goals=[GOAL], **settings)
    served, local = report.versions["v"], report.versions["local"]
    assert (served.clean, served.perturbations) == (local.clean, local.perturbations)
    assert (served.verdict, report.notes) == ("met", [])


@pytest.mark.parametrize(("read", "path"), [(kserve_v1, V1), (tensorflow, V1), (mlserver, V2), (triton, V2)])
def test_missing_numbers_and_text_reach_the_model(benchmark, table, serve, read, path):
    data = {"path": "data.parquet", "inputs": ["spend", "plan"] + ["visits"] * (read is not tensorflow)}
    same_as_a_callable(benchmark, serve(read, path), data=data, perturbations=MISSING)


@pytest.mark.parametrize(("read", "path"), [(tensorflow, V1), (mlserver, V2), (triton, V2)])
def test_infinity_does_not_arrive_as_a_missing_value(benchmark, table, serve, tmp_path, read, path):
    table.with_columns(pl.col("spend").sign() * np.inf).write_parquet(tmp_path / "data.parquet")
    same_as_a_callable(benchmark, serve(read, path), perturbations=[])


@pytest.mark.parametrize("read", [mlserver, triton])
def test_a_missing_vector_keeps_its_tensor_whole(benchmark, table, serve, tmp_path, read):
    table.with_columns(shape=pl.concat_list("spend", "spend", "spend")).write_parquet(
        tmp_path / "data.parquet"
    )
    model = BINARY | {"features": {"numeric": ["spend"], "vector": ["shape"]}}
    same_as_a_callable(benchmark, serve(read), model=model, perturbations=MISSING, batch_size=2)


def test_half_precision_is_sent_as_bytes(benchmark, table, serve):
    version = {"url": serve(triton), "as_array": True, "prepare": "numpy:float16"}
    same_as_a_callable(
        benchmark, version, data={"path": "data.parquet", "inputs": ["spend"]}, perturbations=[]
    )


@pytest.mark.long
@pytest.mark.parametrize("metric", [{"min": 0.5}, {"max_drop": 0.2}])
def test_rows_that_the_server_refuses_are_not_the_models_failures(benchmark, table, serve, metric):
    url = serve(lambda *call: triton(*call, schema={"visits": "INT64"}))
    faults = {"missing": {"severities": [0.2, 1], "inputs": ["visits"], "withstand": 1}, "noise": None}
    goal = {"name": "g", "metric": "accuracy"} | metric
    report = benchmark(versions={"v": url}, perturbations=faults, goals=[goal])
    version = report.versions["v"]
    some, every = version.perturbations["missing"].steps
    assert 55 < some.refused < 105 and (every.refused, every.estimate.value) == (400, None)
    assert (some.failed, some.drop.value, some.changed.value, every.failed) == (0, 0, 0, 0)
    assert some.estimate.value > 0.9
    assert [version.verdict, some.goals["g"], every.goals["g"]] == ["undecided"] * 3
    assert "left out" in some.reasons["g"]
    assert f"refused {some.refused} of 400 rows of missing 0.2" in report.notes[0]
    assert not any(step.refused for step in version.perturbations["noise"].steps)


def test_a_body_that_is_too_large_is_split(benchmark, table, serve):
    def limited(body, headers):
        if len(body) > 1000:
            raise Answer(413, b"Request Entity Too Large")
        return mlserver(body, headers)

    same_as_a_callable(benchmark, serve(limited), perturbations=MISSING)


@pytest.mark.parametrize("status", [401, 402, 404, 409, 410, 429, 431, 501])
def test_other_refusals_end_the_run(benchmark, table, serve, monkeypatch, status):
    def read(body, headers):
        if b"null" in body:
            raise Answer(status, {})
        return mlserver(body, headers)

    pauses = []
    monkeypatch.setattr(servers, "time", type("Clock", (), {"sleep": pauses.append}))
    with pytest.raises(UserError, match=f"answered HTTP {status}"):
        benchmark(versions={"v": serve(read)}, perturbations=MISSING)
    assert pauses == ([7, 7, 8] if status == 429 else [])


@pytest.mark.parametrize(
    "echo", [b"bad key s3cr3t/k+y", b"s3cr3t\\/k\\u002by", b"?key=s3cr3t%2fk%2by", b"{path}"]
)
def test_keys_in_the_address_are_not_stored(benchmark, table, serve, tmp_path, echo):
    path = "/gate/s3cr3t0123456789abcdefgh" + V2

    def read(body, headers):
        if b"null" in body or "Inference-Header-Content-Length" in headers:
            raise Answer(500, echo.replace(b"{path}", path.encode()))
        return mlserver(body, headers)

    url = serve(read, f"{path}?v=1&key=s3cr3t%2Fk%2By")
    report = benchmark(versions={"v": url}, perturbations={"missing": {"severities": [0.01]}})
    assert "***" in report.versions["v"].perturbations["missing"].steps[0].failure
    assert report.versions["v"].source.endswith("/gate/***" + V2)
    assert not any(b"s3cr3t" in file.read_bytes() for file in tmp_path.glob("b.db*") if file.is_file())
