import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from robust_collectors import Collector
from robust_collectors.testing import Capture
from tests.collectors.fake_sidecar import FakeSidecar


@pytest.fixture(autouse=True)
def no_swallowed_errors(request, monkeypatch):
    """What the collector hides from a model server fails a test, unless the test asks for `swallowed`."""
    errors, count_unreadable = [], Collector.count_unreadable

    def note(self, count, failure):
        errors.append(failure)
        count_unreadable(self, count, failure)

    monkeypatch.setattr(Collector, "count_unreadable", note)
    handler = signal.getsignal(signal.SIGTERM)
    yield errors
    signal.signal(signal.SIGTERM, handler)
    if errors and "swallowed" not in request.fixturenames:
        raise errors[0]


@pytest.fixture
def swallowed(no_swallowed_errors):
    return no_swallowed_errors


@pytest.fixture
def away():
    fake = FakeSidecar()
    yield fake
    fake.stop()


@pytest.fixture
def up(away):
    return away.start()


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool"


@pytest.fixture
def collector(away, spool):
    """Makes collectors that point at this test's own server and spool."""
    made = []

    def make(model="churn", **settings):
        made.append(Collector(model, **{"url": away.url, "spool": spool, **settings}))
        return made[-1]

    yield make
    for log in made:
        log.close(0)


@pytest.fixture
def log():
    with Capture() as capture:
        yield capture


@pytest.fixture
def launch(away, spool):
    """Starts Python with these arguments, or with a program that finds a collector in `log`."""
    started = []

    def start(program=None, *, arguments=(), url=away.url):
        if program:
            prelude = (
                "import os, sys, time\nfrom robust_collectors import Collector\nlog = Collector('churn')\n"
            )
            arguments = ["-c", prelude + textwrap.dedent(program)]
        environment = {**os.environ, "ROBUST_AGENT_URL": url, "ROBUST_AGENT_SPOOL": str(spool)}
        started.append(
            subprocess.Popen(
                [sys.executable, *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                cwd=Path(__file__).parents[2],
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
