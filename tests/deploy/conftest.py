import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    """A copy of deploy/, with the dashboards beside it and without anyone's secrets."""
    root, copy = Path(__file__).parents[2], tmp_path_factory.mktemp("checkout")
    for name in ("deploy", "dashboards"):
        shutil.copytree(root / name, copy / name, ignore=shutil.ignore_patterns("*.env", "__pycache__"))
    return copy / "deploy"


@pytest.fixture
def start(tmp_path):
    """Starts processes that end with the test. What each prints goes to its `log`."""
    started = []

    def start(*command, environment=None):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        process.terminate()
    for process in started:
        process.wait(60)
