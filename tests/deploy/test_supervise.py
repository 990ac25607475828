import os
import runpy
import signal
import socket
import sys

import pytest

from tests.support.servers import COMMAND, eventually, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def environment():
    nowhere = f"postgresql://robust@127.0.0.1:{free_port()}/robust"
    return os.environ | {"ROBUST_AGENT_DATABASE": nowhere, "ROBUST_AGENT_LISTEN": f"127.0.0.1:{free_port()}"}


@pytest.fixture
def supervise(deploy, start, environment):
    return lambda *arguments: start(
        sys.executable, deploy / "supervise.py", *arguments, environment=environment
    )


def wait_for(process, words, times=1):
    eventually(lambda: process.poll() is not None or process.log.read_text().count(words) >= times)
    assert process.poll() is None, process.log.read_text()


@pytest.mark.long
def test_it_outlives_a_missing_configuration_and_takes_up_the_mended_one(supervise, tmp_path):
    config = tmp_path / "robust-agent.yaml"
    supervisor = supervise(f"--memory={2**30}", *COMMAND, "run", "--config", config)
    wait_for(supervisor, "ended with status 2")
    assert supervise("--check").wait() == 1
    supervisor.send_signal(signal.SIGHUP)

    config.write_text("models: {price: {task: regression}}")
    wait_for(supervisor, "listening on")
    assert supervise("--check").wait() == 0, "it is healthy without its database"

    config.write_text("models: {price: {task: regression}, demand: {task: regression}}")
    supervisor.send_signal(signal.SIGHUP)
    wait_for(supervisor, "with the models price, demand")

    supervisor.terminate()
    assert supervisor.wait(60) == 0
    assert supervisor.log.read_text().endswith("stopped\n"), "it waits for the agent to finish"


@pytest.mark.parametrize("database", ["", "sqlite:////tmp/robust-agent.db"])
def test_without_postgresql_it_stays_up_and_starts_nothing(supervise, environment, tmp_path, database):
    environment["ROBUST_AGENT_DATABASE"] = database
    supervisor = supervise(f"--memory={2**30}", "touch", tmp_path / "started")
    wait_for(supervisor, "must name a shared PostgreSQL")
    supervisor.send_signal(signal.SIGHUP)
    supervisor.terminate()
    assert supervisor.wait(60) == 0
    assert not (tmp_path / "started").exists()


def test_it_kills_an_agent_that_nears_the_memory_limit(supervise):
    grow = "import time; held = b'x' * (80 << 20); time.sleep(100)"
    supervisor = supervise(f"--memory={100 << 20}", sys.executable, "-c", grow)
    wait_for(supervisor, "ended with status -9")
    assert "used over 75 MiB" in supervisor.log.read_text()


def test_it_outlives_an_agent_that_cannot_be_run(supervise, tmp_path):
    wait_for(supervise(f"--memory={2**30}", tmp_path / "absent"), "could not be run")


def test_it_kills_an_agent_that_stops_answering(deploy, monkeypatch):
    run_once = runpy.run_path(str(deploy / "supervise.py"))["run_once"]
    monkeypatch.setitem(run_once.__globals__, "HEALTH_POLL_SECONDS", 0.001)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ROBUST_AGENT_LISTEN", f"127.0.0.1:{deaf.getsockname()[1]}")
        assert run_once(["sleep", "100"], 2**30) == -signal.SIGKILL
