"""A webhook on this machine, which stands for the person on call."""

import json
import queue
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer


class OnCall(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Post)
        self.url = f"json://127.0.0.1:{self.server_port}/"
        self.messages: queue.SimpleQueue[str] = queue.SimpleQueue()

    def unread(self, wait: float) -> Iterator[str]:
        """It waits so many seconds for the first."""
        with suppress(queue.Empty):
            yield self.messages.get(timeout=wait)
            while True:
                yield self.messages.get_nowait()


@contextmanager
def listening() -> Iterator[OnCall]:
    with OnCall() as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Post(BaseHTTPRequestHandler):
    server: OnCall

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text = textwrap.indent(f"{message['title']}\n{message['message']}", "  > ")
        self.server.messages.put(f"\nThe sidecar notified the demo's webhook:\n{text}")
        self.send_response(200)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """The terminal is for the report."""
