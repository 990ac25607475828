"""A real sidecar process, used over HTTP."""

import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.models import BINARY, churn_log, days_ago, settings
from tests.support.servers import Sidecar, eventually, run_command

NAMES = ["json", "forms", "bad", "pooled", "gauges", "guarded", "large", "long"]


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    models = {name: dict(BINARY) for name in NAMES}
    models["gauges"] |= {"goals": [{"name": 'the "floor"', "metric": "accuracy", "min": 0.5}]}
    models["broken"] = BINARY | {"reference": "gone.parquet"}
    with Sidecar(
        tmp_path_factory.mktemp("http"), settings("sqlite:///a.db", models, interval="1s")
    ) as running:
        yield running


def post(sidecar, model, content, content_type="application/json", kind="predictions", **headers):
    return sidecar.http.post(
        f"/v1/models/{model}/{kind}", content=content, headers={"content-type": content_type} | headers
    )


def counts(sidecar, model):
    return sidecar.http.get("/v1/report", params={"since": "30d", "model": model}).json()["models"][model][
        "counts"
    ]


def test_the_receipt_counts_and_explains(sidecar):
    records = [
        {"id": 17, "prediction": "stay", "features": {"age": 30}},
        {"id": "17", "prediction": "stay"},
        "not an object",
        {"id": 18, "prediction": "perhaps"},
        {"id": 19, "prediction": "leave", "age": "thirty"},
    ]
    receipt = post(sidecar, "json", json.dumps(records)).json()
    assert (receipt["accepted"], receipt["duplicates"]) == (2, 1)
    assert [reject["row"] for reject in receipt["rejected"]] == [2, 3]
    assert "perhaps" in receipt["rejected"][1]["reason"]
    assert post(sidecar, "json", json.dumps(records)).json()["duplicates"] == 3
    outcome = post(sidecar, "json", '{"id": "17", "outcome": "stay"}', kind="outcomes").json()
    assert outcome == {"accepted": 1, "duplicates": 0, "rejected": []}
    found = counts(sidecar, "json")
    assert (found["predictions"], found["labelled"], found["rejected"]) == (2, 1, 2)


def test_every_form_of_body_holds_the_same_records(sidecar):
    log = churn_log(50, start=days_ago(8))
    parquet = io.BytesIO()
    log.write_parquet(parquet)
    answers = [
        post(sidecar, "forms", parquet.getvalue(), "application/vnd.apache.parquet"),
        post(sidecar, "forms", log.write_csv(), "text/csv; charset=utf-8"),
        post(sidecar, "forms", log.write_ndjson(), "application/x-ndjson"),
        post(sidecar, "forms", gzip.compress(log.write_json().encode()), **{"content-encoding": "gzip"}),
    ]
    assert [(answer.json()["accepted"], answer.json()["duplicates"]) for answer in answers] == [(50, 0)] + [
        (0, 50)
    ] * 3


def test_a_broken_line_spares_the_others(sidecar):
    lines = '{"prediction": "stay"}\n{"prediction": \n{"prediction": "what"}\n{"prediction": "stay"}\n'
    receipt = post(sidecar, "bad", lines, "application/x-ndjson").json()
    assert (receipt["accepted"], [reject["row"] for reject in receipt["rejected"]]) == (2, [1, 2])


def test_rows_keep_their_numbers_through_a_long_body(sidecar):
    lines = [f"{row},stay" for row in range(70_000)]
    lines[5] = lines[40_000] = "cut"
    lines[33_000] = lines[69_999] = "x,what"
    receipt = post(sidecar, "long", "\n".join(["id,prediction", *lines]), "text/csv").json()
    assert [reject["row"] for reject in receipt["rejected"]] == [5, 33_000, 40_000, 69_999]


def test_a_bad_request_is_told_why(sidecar):
    bomb = gzip.compress(b" " * (65 << 20), 1)
    for answer, status, words in [
        (post(sidecar, "nobody", "{}"), 404, "nobody"),
        (post(sidecar, "bad", "{oops"), 400, "JSON"),
        (post(sidecar, "bad", "a=b", "application/x-www-form-urlencoded"), 415, "application/json"),
        (post(sidecar, "bad", "plain", **{"content-encoding": "gzip"}), 400, "gzip"),
        (post(sidecar, "bad", bomb, **{"content-encoding": "gzip"}), 413, "64 MB"),
        (post(sidecar, "bad", gzip.compress(bomb), **{"content-encoding": "gzip"}), 413, "64 MB"),
        (post(sidecar, "bad", gzip.compress(gzip.compress(gzip.compress(b"{}")))), 413, "gzipped"),
        (post(sidecar, "bad", b"PK\x03\x04", "application/octet-stream"), 400, "workbook"),
        (sidecar.http.get("/v1/report?since=soon"), 400, "soon"),
    ]:
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text


def test_a_large_body_is_stored_whole_or_not_at_all(sidecar):
    """Its first parts are good, and are written before the rest is read."""
    good = [{"id": row, "prediction": "stay", "note": "x" * 200} for row in range(30_000)]
    text = json.dumps([*good, {"id": 0, "prediction": "stay"}, {"prediction": "what"}])
    assert post(sidecar, "large", text[:-1] + ", {oops}]").status_code == 400
    assert "cut short" in post(sidecar, "large", text[:-9]).json()["error"]
    broken = "id,prediction\n" + "".join(f"{row},stay\n" for row in range(9)) + "x\n" * 100_001
    assert "over 100,000 records" in post(sidecar, "large", broken, "text/csv").json()["error"]
    receipt = post(sidecar, "large", text).json()
    assert (receipt["accepted"], receipt["duplicates"]) == (30_000, 1)
    assert [reject["row"] for reject in receipt["rejected"]] == [30_001]


def test_a_body_settles_its_dates_as_a_whole(sidecar):
    rows = "".join(f"{row},stay,01/02/2020,{'x' * 999}\n" for row in range(3_000))
    text = f"id,prediction,timestamp,note\n{rows}last,stay,13/02/2020,\n"
    assert post(sidecar, "bad", text, "text/csv").json()["accepted"] == 3_001
    window = {"since": "2020-02-01", "until": "2020-02-02", "model": "bad"}
    assert (
        sidecar.http.get("/v1/report", params=window).json()["models"]["bad"]["counts"]["predictions"]
        == 3_000
    )


def test_concurrent_senders_each_get_their_own_receipt(sidecar):
    def send(number):
        records = [{"id": number, "prediction": "stay"}] * (1 + number % 3) + [
            {"id": number, "prediction": f"x{number}"}
        ]
        return post(sidecar, "pooled", json.dumps(records)).json()

    with ThreadPoolExecutor(16) as pool:
        receipts = list(pool.map(send, range(120)))
    for number, receipt in enumerate(receipts):
        (reject,) = receipt["rejected"]
        assert (receipt["accepted"], receipt["duplicates"], reject["row"]) == (1, number % 3, 1 + number % 3)
        assert f"x{number}" in reject["reason"]


def test_gauges_follow_the_jobs_and_a_failing_model_spares_the_others(sidecar):
    eventually(lambda: sidecar.gauge("robust_predictions_total", model="gauges") == 0)
    assert sidecar.gauge("robust_accuracy", model="gauges", window="7d") is None
    assert sidecar.gauge("robust_goal_verdict", model="gauges", verdict="undecided") == 1
    log = churn_log(500, start=days_ago(6)).head(400)
    post(sidecar, "gauges", log.write_csv(), "text/csv")
    accuracy = eventually(lambda: sidecar.gauge("robust_accuracy", model="gauges", window="7d"))
    assert accuracy == pytest.approx((log["outcome"] == log["prediction"]).mean())
    assert sidecar.gauge("robust_predictions_total", model="gauges") == log.height
    assert sidecar.gauge("robust_goal_verdict", model="gauges", goal='the "floor"', verdict="met") == 1
    assert sidecar.gauge("robust_job_failing", model="gauges", job_name="reference") == 0
    assert sidecar.gauge("robust_job_failing", model="broken", job_name="reference") == 1
    assert "gone.parquet" in sidecar.log.read_text()


def test_without_a_token_a_web_page_can_neither_post_nor_read(sidecar):
    record = '{"prediction": "stay"}'
    assert post(sidecar, "guarded", record, origin="https://shop.example").status_code == 403
    assert sidecar.http.get("/v1/report", headers={"host": "rebound.example:24029"}).status_code == 403
    assert sidecar.http.get("/metrics", headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert counts(sidecar, "guarded")["predictions"] == 0


def test_with_a_token_every_route_but_healthz_needs_it(tmp_path):
    with Sidecar(tmp_path, settings("sqlite:///a.db", {"m": BINARY}), token="s3cret") as sidecar:
        stranger = httpx.Client(base_url=sidecar.url, trust_env=False)
        assert stranger.get("/healthz").status_code == 200
        for path in ("/", "/metrics", "/v1/report"):
            assert stranger.get(path).status_code == 401
            assert stranger.get(path, auth=("any", "wrong")).status_code == 401
            assert stranger.get(path, auth=("any", "s3cret")).status_code == 200
            assert sidecar.http.get(path).status_code == 200
        assert stranger.post("/v1/models/m/predictions", json={"prediction": "stay"}).status_code == 401
        assert sidecar.stop() == 0
    assert "s3cret" not in sidecar.log.read_text()


def test_a_public_address_needs_a_token(tmp_path):
    (tmp_path / "robust-agent.yaml").write_text(
        settings("sqlite:///a.db", {"m": BINARY}, listen="0.0.0.0:24029")
    )
    refused = run_command(tmp_path, "run")
    assert (refused.returncode, "ROBUST_AGENT_TOKEN" in refused.stderr) == (2, True)
