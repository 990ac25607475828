"""The sidecar's threads, started and stopped together."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

import uvicorn

from robust_agent.api import Agent
from robust_agent.config.addresses import is_loopback
from robust_agent.config.schema import Config
from robust_agent.core.errors import ConfigError, UserError
from robust_agent.digests.reference_file import read_reference
from robust_agent.readers.files.reader import sources
from robust_agent.render.prometheus import Exporter, as_text, joined
from robust_agent.sections.display.series import Series
from robust_agent.server.access import Token
from robust_agent.server.app import Routes, build_app
from robust_agent.server.events import Events
from robust_agent.server.pages.routes import Pages
from robust_agent.server.pages.visit import Site
from robust_agent.server.readers import Readers
from robust_agent.server.scheduler import Scheduler
from robust_agent.server.writer import Writer

log = logging.getLogger(__name__)

_GRACE_SECONDS = 12
"""For the requests under way."""
STOP_SECONDS = 15.0


class Sidecar:
    def __init__(self, agent: Agent, token: str | None = None, *, run_jobs: bool = True) -> None:
        self._socket = _listen(agent.config.listen, token)
        host, port, *_ = self._socket.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._scheduler = Scheduler(agent.config, agent.database, run_jobs=run_jobs)
        self._agent, health = agent, self._scheduler.health
        self._writer = Writer(agent.database, health)
        self._events = Events(agent.database, health)
        self._exporter = Exporter(self._scheduler.status)
        self._readers, claims = Readers(health, self._scheduler.status), self._scheduler.claims
        routes = Routes(agent, self._writer, self._events, health, claims, self._readers, self._scrape)
        site = Site(
            agent, self._scheduler.status, claims, Token(token) if token else None, self._scheduler.run_soon
        )
        self._reload_failed = False
        self.lost_events = 0
        self.left_hanging = False
        settings = uvicorn.Config(
            build_app(routes, Pages(site, self._readers)),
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
        self._events.writer.start()
        self._scheduler.start()
        self._thread.start()
        while self._thread.is_alive() and not self._server.started:
            time.sleep(0.005)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        """Requests under way are stored and answered first, if the database lets them in time."""
        finishing = threading.Thread(target=self._finish, name="stop", daemon=True)
        finishing.start()
        finishing.join(STOP_SECONDS)
        self.left_hanging, self.lost_events = finishing.is_alive(), len(self._events.held)
        self._events.writer.insist = False
        if self.lost_events:
            log.error("%d KServe events are lost: the database did not take them in time", self.lost_events)

    def _finish(self) -> None:
        self._scheduler.stop()
        self._server.should_exit = True
        self._thread.join()
        self._writer.finish()
        self._events.writer.finish()
        self._readers.finish()
        self._scheduler.join()

    @property
    def answering(self) -> bool:
        return self._thread.is_alive()

    def reload(self, read: Callable[[], Config]) -> None:
        """Take all of the new configuration, or none of it."""
        try:
            config, running = read(), self._agent.config
            for key in ("database", "listen"):
                if getattr(config, key) != getattr(running, key):
                    raise ConfigError(f"a change of `{key}` needs a restart")
            known = {model.reference for model in running.models.values()}
            for model in config.models.values():
                if isinstance(model.reference, str) and model.reference not in known:
                    read_reference(sources([model.reference]), model)
        except Exception as error:
            self._reload_failed = True
            unforeseen = not isinstance(error, UserError)
            log.error("not reloaded, so the old configuration stays: %s", error, exc_info=unforeseen)
            return
        if config != running:
            self._agent.config = config
            self._scheduler.follow(config)
        self._reload_failed = False
        log.info("reloaded the configuration, with the models %s", ", ".join(config.models))

    def _scrape(self) -> bytes:
        self._scheduler.health.notice_silence()
        own = Series.start()
        own.add("reload_failed", "1 if the last reload was refused.", self._reload_failed)
        lost = self._scheduler.claims.lost & self._agent.config.models.keys()
        own.add("superseded_models", "Models that another agent runs under other settings.", len(lost))
        own.add("kserve_held_events", "Events that wait in memory for the database.", len(self._events.held))
        return self._exporter.scrape() + joined([as_text(own.families)])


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
