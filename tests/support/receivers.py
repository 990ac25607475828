"""Receivers of notifications, on loopback."""

import email
import email.policy
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

SECRET = "s3cr3t-t0ken"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.messages, self.port = [], self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Webhook(_Server):
    """It answers with `status`; with None, it hangs until it is closed."""

    def __init__(self, status=200):
        super().__init__(_Post)
        self.status, self.tries, self.closed = status, 0, threading.Event()
        self.url = f"json://kim:{SECRET}@127.0.0.1:{self.port}/hook/{SECRET}?rto=600"

    def __exit__(self, *_):
        self.closed.set()
        super().__exit__()

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


class _Post(BaseHTTPRequestHandler):
    def do_POST(self):
        message, status = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.status
        self.server.tries += 1
        if status is None:
            self.server.closed.wait()
            return
        self.server.messages += [message] * (status == 200)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


class Mailbox(_Server):
    def __init__(self):
        super().__init__(_Mail)
        self.url = f"mailto://127.0.0.1:{self.port}?smtp=127.0.0.1&from=agent@example.org&to=kim@example.org"


class _Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(email.message_from_bytes(data, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")
