"""What the tests of examples share."""

import os
import re
import runpy
import shutil
import subprocess
from contextlib import contextmanager

import httpx

from robust_agent import Agent
from tests.docs.manual import ROOT, arguments, blocks, shell_lines, tokens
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


def follow(page, command, figures=r"(?!)"):
    """Runs a guide in a copy of its folder. Each block of text must be in what the commands before it print.

    What `figures` matches may differ. Gives all that was printed.
    """

    def plain(text):
        return re.sub(figures, "0", " ".join(text.split()))

    enter, *_ = shell_lines(page)
    folder = ROOT / enter.removeprefix("cd ")
    assert blocks(page, "yaml") == [(folder / "robust-agent.yaml").read_text()]
    for file in (*folder.glob("*.py"), folder / "robust-agent.yaml"):
        shutil.copy(file, ".")
    printed = []
    for block in (token for token in tokens(page) if token.type == "fence"):
        if block.info == "sh":
            printed.append("")
            for line in block.content.splitlines():
                if words := arguments(line):
                    printed[-1] += command(*words).out
                elif line != enter:
                    runpy.run_path(line.removeprefix("python ").split()[0])
        elif block.info == "text":
            for line in block.content.splitlines():
                assert plain(line) in plain(printed[-1]), printed[-1]
    return "".join(printed)
