import asyncio

import httpx
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route

from robust_collectors.asgi import CollectorMiddleware
from robust_collectors.testing import Capture


async def predict(request):
    body = await request.body()
    if b"crash" in body:
        raise KeyError("ann@example.org")
    if b"text" in body:
        return PlainTextResponse("leave")
    for status in (422, 503):
        if b"%d" % status in body:
            return JSONResponse({"detail": "no"}, status)
    return StreamingResponse(iter([b'{"prediction": "leave",', b' "score": 0.8, "labels": ["a", "b"]}']))


def call(log, *requests, **options):
    routes = [Route(path, predict, methods=["GET", "POST"]) for path in ("/predict", "/login")]
    app = Starlette(routes=routes, middleware=[Middleware(CollectorMiddleware, log=log, **options)])

    async def send_all():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://model") as client:
            return [
                await client.request(**{"method": "POST", "url": "/predict", **each}) for each in requests
            ]

    return asyncio.run(send_all())


def test_an_exchange_is_logged_under_the_id_that_the_client_has(log):
    first, second = call(
        log, {"json": {"age": 41}}, {"json": {"features": [1]}, "headers": {"X-Request-ID": "r"}}
    )
    assert first.json() == {"prediction": "leave", "score": 0.8, "labels": ["a", "b"]}
    assert second.headers["x-request-id"] == "r"
    assert [
        (r["id"], r["features"], r["prediction"], r["score"], r["latency"] > 0) for r in log.records()
    ] == [
        (first.headers["x-request-id"], {"age": 41}, "leave", 0.8, True),
        ("r", [1], "leave", 0.8, True),
    ]


def test_the_prediction_id_outranks_a_request_id_that_a_proxy_may_have_made(log):
    headers = {"X-Prediction-Id": "order-7", "X-Request-Id": "proxy"}
    given, made, _ = call(
        log, {"json": {}, "headers": headers}, {"json": {}}, {"json": "crash", "headers": headers}
    )
    assert {name: given.headers[name] for name in headers} == headers
    assert [record["id"] for record in log.records()] == [
        "order-7",
        made.headers["x-prediction-id"],
        "order-7",
    ]


@pytest.mark.parametrize(
    "body",
    [
        {"customer": {"Email": "ann@example.org", "age": 4141}},
        {"columns": ["email", "age"], "data": [["ann@example.org", 4141]]},
        {"dataframe_split": {"columns": ["email", "age"], "data": [["ann@example.org", 4141]]}},
        {"data": {"names": ["email", "age"], "ndarray": ["ann@example.org", 4141]}},
        {"inputs": [{"name": "email", "data": ["ann@example.org"]}, {"name": "age", "data": [4141]}]},
    ],
)
def test_a_private_input_stays_out_of_any_request(body):
    with Capture(leave_out="email") as log:
        call(log, {"json": body})
        [record] = log.records()
    assert "ann@" not in str(record) and "4141" in str(record["features"])


def test_only_calls_of_the_model_are_logged(log):
    call(log, {"url": "/login", "json": {"password": "x"}}, {"method": "GET"}, {"json": {"x": 422}})
    assert log.records() == []


def test_failures(log):
    responses = call(log, {"json": {"x": "crash"}}, {"json": {"x": 503}})
    assert [response.status_code for response in responses] == [500, 503]
    assert [(record["error"], record["features"]) for record in log.records()] == [
        ("KeyError", {"x": "crash"}),
        ("HTTP 503", {"x": 503}),
    ]


def test_a_request_that_is_too_large_or_not_json_loses_only_its_inputs(log):
    call(log, {"content": b"\x89PNG"}, {"json": {"page": "a" * 2_000_000}})
    assert [(record["prediction"], record.get("features")) for record in log.records()] == [
        ("leave", None)
    ] * 2


def test_an_answer_that_is_not_json_is_served_and_counted(log, swallowed):
    [response] = call(log, {"json": "text"})
    assert (response.text, log.dropped) == ("leave", {"unreadable": 1})


def test_a_reader_of_batches(log):
    def read(request, response):
        for row, label in zip(request, response["labels"], strict=True):
            yield {"features": row, "prediction": label}

    call(
        log, {"json": [{"x": 1}, {"x": 2}], "headers": {"X-Request-ID": "r"}}, {"json": ["crash"]}, read=read
    )
    first, second, failed = log.records()
    assert [(r["id"], r["prediction"]) for r in (first, second)] == [("r-0", "a"), ("r-1", "b")]
    assert failed["error"] == "KeyError"
