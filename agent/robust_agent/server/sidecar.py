"""The sidecar's threads, started and stopped together."""

import os
import socket
import threading
import time
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

import uvicorn

from robust_agent.api import Agent
from robust_agent.config.hosts import is_loopback
from robust_agent.errors import ConfigError, UserError
from robust_agent.present.prometheus import Exporter
from robust_agent.server.app import Routes, build_app
from robust_agent.server.scheduler import Scheduler
from robust_agent.server.writer import Writer

_GRACE_SECONDS = 10


class Sidecar:
    def __init__(self, agent: Agent, token: str | None = None, *, run_jobs: bool = True) -> None:
        self._socket = _listen(agent.config.listen, token)
        host, port, *_ = self._socket.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._scheduler = Scheduler(agent.config, agent.database, run_jobs=run_jobs)
        self._writer = Writer(agent.config, agent.database, self._scheduler.health)
        routes = Routes(agent, self._writer, Exporter(self._scheduler.status).scrape)
        settings = uvicorn.Config(
            build_app(routes, token),
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(settings)
        self._thread = threading.Thread(
            target=self._server.run, args=[[self._socket]], name="http", daemon=True
        )

    def __enter__(self) -> Self:
        self._writer.start()
        self._scheduler.start()
        self._thread.start()
        while self._thread.is_alive() and not self._server.started:
            time.sleep(0.005)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        """Requests under way are stored and answered first."""
        self._scheduler.stop()
        self._server.should_exit = True
        self._thread.join()
        self._writer.stop(_GRACE_SECONDS)
        self._scheduler.join()


def _listen(address: str, token: str | None) -> socket.socket:
    parts = urlsplit(f"//{address}")
    host = parts.hostname or ""
    if not token and not is_loopback(host):
        raise ConfigError(f"listen: {address} can be reached from other machines, so set ROBUST_AGENT_TOKEN")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, parts.port or 0), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(f"cannot listen on {address}: {cause}. Is another robust-agent running?") from None
    # Accepted sockets inherit it. Without it, each answer waits 40 ms for the client's acknowledgement.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
