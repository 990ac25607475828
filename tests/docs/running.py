"""What the tests of examples share."""

import os
import subprocess
from contextlib import contextmanager

import httpx

from robust_agent import Agent
from tests.docs.manual import arguments
from tests.support.models import model_report
from tests.support.servers import COMMAND, eventually

DATABASE = "sqlite:///robust-agent.db"


@contextmanager
def sidecar(line):
    with subprocess.Popen([*COMMAND, *arguments(line)]) as process:
        try:
            health = f"{os.environ['ROBUST_AGENT_URL']}/healthz"
            eventually(lambda: process.poll() is not None or httpx.get(health).is_success)
            assert process.poll() is None
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


def counts():
    with Agent.open("robust-agent.yaml") as agent:
        found = model_report(agent).counts
    return found.predictions, found.labelled, found.rejected
