import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np
import pandas as pd
import pytest

from robust_agent.core.errors import UserError
from robust_agent.sections.benchmarks import servers

V1, V2, MLFLOW = "/v1/models/m:predict", "/v2/models/m/infer", "/invocations"
TOKEN = "t0ken-never-shown"


def spends(path, body):
    """Reads a request as each protocol's documentation says a server does."""
    if path == MLFLOW:
        frame = body["dataframe_split"]
        return [row[frame["columns"].index("spend")] for row in frame["data"]]
    if path == V1:
        return [row["spend"] if isinstance(row, dict) else row[0] for row in body["instances"]]
    first = body["inputs"][0]
    return np.array(first["data"], float).reshape(first["shape"][0], -1)[:, 0].tolist()


def answer(path, body):
    values = spends(path, body)
    if any(value is None or np.isnan(value) for value in values):
        return 400, {"error": "Input contains NaN"}
    classes = [int(value > 0) for value in values]
    if path == V2:
        output = {"name": "output-0", "shape": [len(classes), 1], "datatype": "INT64", "data": classes}
        return 200, {"model_name": "m", "outputs": [output]}
    return 200, {"predictions": classes}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers, body))
        status, reply = self.server.answer(self.path.split("?")[0], body)
        if status is None:
            self.close_connection = True
            return
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.send_header("Location", self.server.url + V2)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(servers, "_PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.answer, server.calls = f"http://127.0.0.1:{server.server_port}", answer, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def local(batch):
    return (batch["spend"].to_numpy() > 0).astype(int)


def test_each_protocol_gives_what_the_callable_gives(benchmark, table, server):
    versions = {path: server.url + path for path in (V1, V2, MLFLOW)}
    report = benchmark({"local": local}, versions=versions, perturbations={"noise": {"severities": [1]}})
    expected = report.versions["local"]
    for path in versions:
        assert report.versions[path].clean == expected.clean
        assert report.versions[path].perturbations == expected.perturbations
    tensors = next(body["inputs"] for _, body in server.calls if "inputs" in body)
    assert [(t["name"], t["datatype"], t["shape"]) for t in tensors] == [
        ("spend", "FP64", [64]),
        ("visits", "INT64", [64]),
        ("plan", "BYTES", [64]),
    ]


def test_texts_reach_each_protocol_as_a_list(benchmark, table, server, tmp_path):
    def lengths(texts):
        return [len(text) % 2 for text in texts]

    def runtime(path, body):
        if path != V2:
            return 200, {"predictions": lengths(body["instances"])}
        (tensor,) = body["inputs"]
        assert (tensor["datatype"], tensor["shape"]) == ("BYTES", [len(tensor["data"])])
        return 200, {
            "outputs": [tensor | {"datatype": "INT64", "data": lengths(tensor["data"]), "parameters": {}}]
        }

    table.select("outcome", text="où est " + table["plan"]).write_parquet(tmp_path / "data.parquet")
    server.answer, versions = runtime, {path: server.url + path for path in (V1, V2, MLFLOW)}
    report = benchmark(
        {"local": lengths}, kind="text", versions=versions, perturbations={"typos": {"severities": [1]}}
    )
    for path in versions:
        assert report.versions[path].perturbations == report.versions["local"].perturbations


def test_kserves_own_runtimes_get_instances_that_make_frames(benchmark, table, server):
    def runtime(_, body):
        try:
            frame = pd.concat(map(pd.DataFrame, body["instances"]))
        except ValueError:
            return 500, "Internal Server Error"
        return 200, {"predictions": local(frame).tolist()}

    server.answer = runtime
    version = {"url": server.url + V1, "protocol": "v1-frame"}
    report = benchmark({"local": local}, versions={"v": version}, perturbations=[])
    assert report.versions["v"].clean == report.versions["local"].clean
    with pytest.raises(UserError, match="protocol: v1-frame"):
        benchmark(versions={"v": server.url + V1})


def test_a_prepared_array_is_sent_as_one_tensor(benchmark, table, server):
    version = {"url": server.url + V2, "as_array": True, "tensor": "dense", "prepare": "numpy:float32"}
    data = {"path": "data.parquet", "inputs": ["spend", "visits"]}
    report = benchmark({"local": local}, data=data, versions={"v": version}, perturbations=[])
    assert report.versions["v"].clean == report.versions["local"].clean
    (tensor,) = server.calls[0][1]["inputs"]
    assert (tensor["name"], tensor["datatype"], tensor["shape"]) == ("dense", "FP32", [64, 2])


@pytest.mark.parametrize("drops_the_call", [False, True])
def test_refused_rows_are_counted(benchmark, table, server, drops_the_call):
    if drops_the_call:
        server.answer = lambda *call: found if (found := answer(*call))[0] == 200 else (None, None)
    missing = {"missing": {"severities": [0.02]}}
    report = benchmark(versions={"v": server.url + V1}, perturbations=missing)
    (step,) = report.versions["v"].perturbations["missing"].steps
    assert 0 < step.failed < 20
    assert ("dropped the call" if drops_the_call else "Input contains NaN") in step.failure


def test_a_busy_server_is_asked_again_and_not_blamed(benchmark, table, server):
    server.answer = lambda *call: (503, {}) if len(server.calls) % 2 else answer(*call)
    assert benchmark(versions={"v": server.url + V1}, perturbations=[]).versions["v"].clean.failed == 0
    server.answer = lambda *call: (503, {})
    with pytest.raises(UserError, match="HTTP 503"):
        benchmark(versions={"v": server.url + V1})


def test_a_redirect_is_not_followed(benchmark, table, server):
    server.answer = lambda *_: (307, {})
    with pytest.raises(UserError, match="redirects"):
        benchmark(versions={"v": server.url + V1})
    assert len(server.calls) == 1


def test_a_server_that_is_down_ends_the_run_and_no_proxy_stands_in(benchmark, table, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as deaf:
        deaf.server_bind()
        with pytest.raises(UserError, match="cannot be reached"):
            benchmark(versions={"v": f"http://127.0.0.1:{deaf.server_port}{V1}"})
    assert not server.calls


def test_a_token_is_sent_and_never_shown(benchmark, table, server, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", TOKEN)
    versions = {"v": {"url": f"{server.url}{V1}?key=also-secret", "token_env": "MODEL_TOKEN"}}
    echo = {"error": f"Bearer {TOKEN} key=also-secret"}
    server.answer = lambda *call: found if (found := answer(*call))[0] == 200 else (500, echo)
    report = benchmark(versions=versions, perturbations={"missing": {"severities": [0.01]}})
    assert server.calls[0][0]["Authorization"] == f"Bearer {TOKEN}"
    shown = msgspec.json.encode(report).decode()
    assert "Bearer ***" in shown and TOKEN not in shown and "also-secret" not in shown
    server.answer = lambda *_: (401, echo)
    with pytest.raises(UserError, match=r"HTTP 401.*Bearer \*\*\*"):
        benchmark(versions=versions)


def test_a_bad_address_is_refused_before_any_call(benchmark, table, server):
    for version, message in [
        (server.url.replace("//", f"//me:{TOKEN}@") + V1, "must hold no password"),
        (server.url + "/predict", "set `protocol`"),
        ({"url": server.url + V1, "token_env": TOKEN}, "environment variable that is set"),
    ]:
        with pytest.raises(UserError, match=message) as raised:
            benchmark(versions={"v": version})
        assert TOKEN not in str(raised.value)
    assert not server.calls


def test_a_token_is_not_sent_unencrypted_beyond_this_machine(benchmark, table, server, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", TOKEN)
    monkeypatch.setattr(servers, "is_loopback", lambda _: False)
    with pytest.raises(UserError, match="unencrypted"):
        benchmark(versions={"v": {"url": server.url + V1, "token_env": "MODEL_TOKEN"}})
    assert not server.calls


@pytest.mark.parametrize(
    ("model", "metric", "reply", "expected"),
    [
        ({"task": "ranking"}, "mrr", lambda x: ["a"] if x > 0 else ["b", "a"], lambda x: 1 - (x <= 0) / 2),
        ({"task": "freeform"}, "accuracy", lambda x: "a" if x > 0 else "b c", lambda x: x > 0),
        (
            {"task": "regression", "quantiles": [0.1, 0.9]},
            "interval_coverage",
            lambda x: {"prediction": x, "quantile_0.1": x - 1, "quantile_0.9": x + 1},
            lambda x: abs(x) <= 1,
        ),
    ],
)
def test_lists_texts_and_quantiles_are_read(
    benchmark, table, tmp_path, server, model, metric, reply, expected
):
    outcome = {"ranking": '["a"]', "freeform": "a", "regression": "0"}[model["task"]]
    table.with_columns(outcome=np.full(len(table), outcome)).write_parquet(tmp_path / "data.parquet")
    server.answer = lambda path, body: (200, {"predictions": list(map(reply, spends(path, body)))})
    report = benchmark(None, model, versions={"v": server.url + V1}, metric=metric, perturbations=[])
    assert report.versions["v"].clean.estimate.value == pytest.approx(expected(table["spend"]).mean())
