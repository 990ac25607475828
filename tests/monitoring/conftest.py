"""Runs of the jobs at a chosen moment, and scrapes of their results, without a server."""

import pytest

from robust_agent.core import times
from robust_agent.render.prometheus import Exporter
from robust_agent.server.scheduler import Scheduler
from tests.monitoring.scrapes import Scrape


class Clock:
    def __init__(self):
        self.ahead = 0
        self.real = times.now

    def now(self):
        return self.real() + self.ahead


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(times, "now", clock.now)
    return clock


class Watcher:
    """A scheduler that a test can also turn by hand."""

    def __init__(self, agent, clock, **options):
        self.agent, self.clock = agent, clock
        self.scheduler = Scheduler(agent.config, agent.database, **options)
        self._exporter = Exporter(self.scheduler.status)

    def scrape(self):
        return Scrape(self._exporter.scrape())

    def run(self, later=None):
        self.clock.ahead += later or self.agent.config.interval
        for name in self.agent.config.models:
            self.scheduler._refresh(name)
        return self.scrape()


@pytest.fixture
def watch(clock):
    return lambda agent, **options: Watcher(agent, clock, **options)
