"""A loopback server that speaks the sidecar's side of the wire, and can be told to misbehave."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from tests.support.servers import free_port


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sidecar = self.server.sidecar
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sidecar.requests.append((self.path, dict(self.headers)))
        sidecar.awake.wait()
        batch = msgspec.msgpack.decode(body)
        status, headers, answer = sidecar.answer(self.path, batch) or sidecar.store(self.path, batch)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """A collector that has exited cannot be answered."""


class FakeSidecar:
    """Away until `start`. It keeps repeats, so a test sees what the real one would hide."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.answer = lambda path, batch: None
        self.awake = threading.Event()
        self.awake.set()
        self.requests = []
        self.records = defaultdict(list)
        self._totals = defaultdict(int)
        self._server = None

    def start(self):
        self._server = Server(("127.0.0.1", self.port), Handler)
        self._server.sidecar = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        self.awake.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def store(self, path, batch):
        self.records[path.rpartition("/")[2]] += batch["records"]
        for reason, total in batch["dropped"].items():
            key = (batch["collector"], reason)
            self._totals[key] = max(self._totals[key], total)
        return 200, {}, json.dumps({"accepted": len(batch["records"]), "rejected": []}).encode()

    @property
    def ids(self):
        return [record["id"] for record in self.records["predictions"]]

    @property
    def dropped(self):
        by_reason = defaultdict(int)
        for (_, reason), total in self._totals.items():
            by_reason[reason] += total
        return dict(by_reason)
