"""A model served three ways, with a collector made at import, as users make it."""

import json
import os

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from robust_collectors import Collector
from robust_collectors.asgi import CollectorMiddleware

log = Collector("churn", version="v1")


def answer():
    return {"id": log.prediction({"age": 41, "plan": "plus"}, "leave", score=0.8), "worker": os.getpid()}


def wsgi(_, start_response):
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer()).encode()]


def in_a_thread(_):
    return JSONResponse(answer())


def unlogged(_):
    return JSONResponse({"id": log.new_id(), "prediction": "leave", "worker": os.getpid()})


asgi = Starlette(routes=[Route("/predict", in_a_thread, methods=["POST"])])
wrapped = CollectorMiddleware(Starlette(routes=[Route("/predict", unlogged, methods=["POST"])]), log)
