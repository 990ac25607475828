"""Follows the Dockerfile with plain processes, and runs both images' commands as their user.

As root: python -m tests.deploy.check_images /usr/bin/python3.11

That Python stands in for the base image's; it needs pip, and every user must be able to run it. The images'
paths are moved into a temporary folder. Only `useradd` is left out.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from tests.support.servers import eventually, free_port

ROOT = Path(__file__).parents[2]
IMAGE_PATH = re.compile(r"/(opt|usr/src|etc|var/lib|var/spool)/robust-agent")


def read_stages():
    """Each stage's parent and instructions."""
    stages = {}
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            parent, _, name = rest.split()
            stages[name] = (parent, steps := [])
        elif word not in ("", "#"):
            steps.append((word, rest))
    return stages


def copy_context(destination):
    for pattern in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M):
        for match in ROOT.glob(pattern):
            for file in (match, *match.rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    copy = destination / file.relative_to(ROOT)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, copy)


class Image:
    def __init__(self, root, python, stage):
        self.root, self.settings = root, {"WORKDIR": root}
        (root / "bin").mkdir(parents=True)
        (root / "bin/python").symlink_to(python)
        for name, command in {"pip": f'exec {python} -m pip "$@"', "useradd": ""}.items():
            (root / "bin" / name).write_text(f"#!/bin/sh\n{command}\n")
            (root / "bin" / name).chmod(0o755)
        self.environment = {"PATH": f"{root}/bin:/usr/bin:/bin"}
        self.build(stage)

    def moved(self, text):
        return IMAGE_PATH.sub(lambda path: f"{self.root}{path[0]}", text)

    def build(self, stage):
        stages = read_stages()
        parent, steps = stages[stage]
        if parent in stages:
            self.build(parent)
        for word, rest in steps:
            print(f"{stage}: {word} {rest}", flush=True)
            self.follow(word, self.moved(rest))

    def follow(self, word, rest):
        self.settings[word] = rest
        if word == "ENV":
            pairs = rest.replace("$PATH", self.environment["PATH"]).split()
            self.environment |= dict(pair.split("=") for pair in pairs)
        elif word == "WORKDIR":
            Path(rest).mkdir(parents=True, exist_ok=True)
        elif word == "RUN":
            environment = os.environ | self.environment
            subprocess.run(rest, shell=True, check=True, cwd=self.settings["WORKDIR"], env=environment)
        elif word == "COPY" and rest == ". .":
            copy_context(Path(self.settings["WORKDIR"]))
        elif word == "COPY":
            self.keep_only_what_is_copied(*re.fullmatch(r"--from=(\S+) (\S+) \2", rest).groups())

    def keep_only_what_is_copied(self, stage, path):
        settings, environment = dict(self.settings), dict(self.environment)
        self.build(stage)
        shutil.rmtree(self.settings["WORKDIR"])
        self.settings, self.environment = settings, environment
        assert Path(path).is_dir()

    @contextmanager
    def run(self, command, **environment):
        user, group = map(int, self.settings["USER"].split(":"))
        identity = {"user": user, "group": group, "extra_groups": []}
        folder, environment = self.settings["WORKDIR"], self.environment | environment
        with subprocess.Popen(command, cwd=folder, env=environment, **identity) as process:
            try:
                yield process
            finally:
                process.terminate()

    def command(self, *arguments):
        return json.loads(self.settings["ENTRYPOINT"]) + list(arguments or json.loads(self.settings["CMD"]))

    def check_bytecode(self):
        sources = list(self.root.glob("opt/robust-agent/lib/**/*.py"))
        assert sources
        assert all(any(each.parent.glob(f"__pycache__/{each.stem}.*.pyc")) for each in sources)


def check_together(agent, example):
    shutil.copytree(ROOT / "deploy/example", agent.moved("/etc/robust-agent"))
    address, token = f"127.0.0.1:{free_port()}", os.urandom(16).hex()
    shared = {"ROBUST_AGENT_TOKEN": token, "ROBUST_AGENT_LISTEN": address}
    database = {"ROBUST_AGENT_DATABASE": "sqlite:///robust-agent.db"}
    traffic = example.command(f"--port={free_port()}", "--delay=1")
    with ExitStack() as stack:
        http = stack.enter_context(httpx.Client(base_url=f"http://{address}", auth=("", token), timeout=60))
        running = [
            stack.enter_context(agent.run(agent.command(), **shared, **database)),
            stack.enter_context(example.run(traffic, ROBUST_AGENT_URL=f"http://{address}", **shared)),
        ]
        eventually(
            lambda: re.search(r"^robust_outcomes_total\S* [1-9]", http.get("/metrics").text, re.M), 120
        )
        assert "accuracy-floor" in http.get("/").text
        with agent.run(json.loads(agent.settings["HEALTHCHECK"].partition("CMD")[2]), **shared) as check:
            assert check.wait() == 0
        status = Path(f"/proc/{running[0].pid}/status").read_text()
        print("the agent's peak memory:", re.search(r"VmHWM:\s*(.+)", status)[1])
    assert [process.returncode for process in running] == [0, 0]


def main(python):
    with tempfile.TemporaryDirectory(prefix="robust-images-") as name:
        Path(name).chmod(0o755)
        images = [Image(Path(name, stage), python, stage) for stage in ("agent", "example")]
        for image in images:
            image.check_bytecode()
        check_together(*images)
    print("both images' steps ran, and the example model's records reached the agent")


if __name__ == "__main__":
    main(*sys.argv[1:])
