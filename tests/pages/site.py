"""A sidecar with a model in each kind of trouble, and a proxy that serves it under a prefix."""

import re
import threading
from contextlib import contextmanager
from datetime import timedelta
from html import unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import polars as pl

from robust_agent import Agent
from robust_agent.server.sidecar import Sidecar
from robust_agent.store import ledger
from tests.support.models import BINARY, churn_log, days_ago, settings
from tests.support.servers import eventually

TOKEN, PREFIX = "s3cret", "/tools/robust"
BROKEN = "broken eu+@1"
ODD = "a/../b?c=1&d#'\"<img src=x onerror=alert(1)> é %2F"
FLOOR = {"name": "floor", "metric": "accuracy", "min": 0.6}
WRONG = pl.col("prediction").replace({"stay": "leave", "leave": "stay"})


def log(rows=800, ago=7.0, days=None, **more):
    return churn_log(rows, start=days_ago(ago), span=timedelta(days=days or ago), **more)


def broken_log():
    """For the last three days, `spend` reaches the model too high. A small region is always wrong."""
    spend = pl.col("spend") + 2 * (pl.col("timestamp") > days_ago(3))
    score = 1 / (1 + (0.5 - 2.5 * spend - 0.02 * (pl.col("age") - 40)).exp())
    odd, place = pl.int_range(pl.len()) % 40 == 0, pl.int_range(pl.len()) % 14
    rows = log(3_000).with_columns(
        spend=spend,
        score=score,
        prediction=pl.when(score > 0.5).then(pl.lit("leave")).otherwise(pl.lit("stay")),
        shop=pl.when(odd).then(pl.lit(ODD)).otherwise(pl.format("shop {}", place)),
    )
    return rows.with_columns(outcome=pl.when(odd).then(WRONG).otherwise("outcome"))


def fleet():
    """The settings and the rows of each model, the least urgent first."""
    watched = {"reference": "reference.parquet", "features": {"numeric": ["age", "spend"]}}
    failed = pl.when(pl.col("timestamp") > days_ago(0.1)).then(pl.lit("timeout"))
    last_hour = log(300, 0.02, prefix="new").with_columns(outcome=WRONG)
    models = {
        "fine": ({}, log()),
        "new": ({}, None),
        "decided": (watched | {"goals": []}, broken_log()),
        BROKEN: (watched | {"goals": [FLOOR | {"min": 0.85, "each": "shop"}]}, broken_log()),
        "failing": ({}, log(1_000).with_columns(error=failed)),
        "silent": ({}, log(days=4)),
        "hourly": ({"goals": [FLOOR | {"window": "1h"}]}, pl.concat([log(2_000, days=6.9), last_hour])),
    }
    return (
        {name: BINARY | {"goals": [dict(FLOOR)]} | its for name, (its, _) in models.items()},
        {name: rows for name, (_, rows) in models.items()},
    )


@contextmanager
def serving(folder, models, rows, token=None):
    log(3_000, 30, 7, seed=9).write_parquet(folder / "reference.parquet")
    path = folder / "robust-agent.yaml"
    path.write_text(
        settings(
            "sqlite:///a.db",
            models,
            listen="127.0.0.1:0",
            interval="52w",
            windows=["1h", "24h"],
            public_url="http://public.example/robust",
        )
    )
    with Agent.open(path) as agent:
        for name in (name for name in rows if rows[name] is not None):
            agent.ingest(name, rows[name])
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with (
            Sidecar(agent, token) as sidecar,
            httpx.Client(base_url=sidecar.url, headers=headers, trust_env=False, timeout=60) as http,
        ):
            eventually(lambda: http.get("/metrics").text.count("\nrobust_model_info") == len(models))
            yield SimpleNamespace(agent=agent, sidecar=sidecar, http=http, url=sidecar.url, rows=rows)


def recorded(agent):
    with agent.database.session() as session:
        return [entry.link.kind for entry in ledger.entries(session)]


def markup(answer):
    return re.sub(r"<(style|script)>.*?</\1>", "", answer.text, flags=re.DOTALL)


def texts(answer, tag, after=""):
    """Of each element with this tag."""
    found = re.findall(rf"{after}<{tag}\b[^>]*>(.*?)</{tag}>", markup(answer), re.DOTALL)
    return [" ".join(unescape(re.sub(r"<[^>]*>", " ", inner)).split()) for inner in found]


def links(answer):
    found = re.findall(r'<a [^>]*href="([^"#]+)"', markup(answer))
    return [answer.url.join(unescape(address)) for address in found]


def episode_of(fleet, model):
    answer = fleet.http.get(f"/models/{model}")
    return next(address.path for address in links(answer) if "/episodes/" in address.path)


def drawn(running, model, size, **form):
    """The path of a new audit."""
    answer = running.http.post(f"/models/{model}/audits", data={"size": size, **form})
    return answer.url.join(answer.headers["location"]).path


@contextmanager
def proxy(upstream):
    """As a plain `proxy_pass` does, it strips the prefix and sends a Host of its own."""

    class Forwarding(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            headers = [(name, value) for name, value in self.headers.items() if name.lower() != "host"]
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            address = upstream + self.path.removeprefix(PREFIX)
            answer = transport.handle_request(
                httpx.Request(self.command, address, headers=headers, content=body)
            )
            self.send_response(answer.status_code)
            for name, value in answer.headers.multi_items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(answer.read())

        do_GET = do_POST = do_HEAD = forward

        def log_message(self, *_):
            pass

    with httpx.HTTPTransport() as transport, ThreadingHTTPServer(("127.0.0.1", 0), Forwarding) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{PREFIX}/"
        server.shutdown()
