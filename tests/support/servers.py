"""Real servers on loopback, each started by the test that needs it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "robust_agent"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


def eventually(condition, timeout=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := condition():
                return value
        except httpx.TransportError as error:
            value = error
        if time.monotonic() > deadline:
            pytest.fail(f"still {value!r} after {timeout} s")
        time.sleep(0.1)


def program(name):
    """The path of an installed program; without it, the test is skipped."""
    found = shutil.which(name)
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


def run_command(folder, *arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=folder, capture_output=True, text=True, timeout=300, **options
    )


class Postgres:
    """Every role is trusted but `guarded`, which needs its password. With `primary`, a standby of that."""

    def __init__(self, primary=None):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = Path(debian[-1] if debian else program("initdb")).parent
        self._folder = Path(tempfile.mkdtemp(prefix="robust-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._databases = 0
        self.sockets = self._folder
        if primary:
            source = f"postgresql://postgres@127.0.0.1:{primary.port}"
            self._run("pg_basebackup", "--no-sync", "--checkpoint=fast", "-R", "-d", source)
            return
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"
        )
        rules = self._folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all guarded 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")

    def start(self, durable=False):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c fsync={'on' if durable else 'off'}"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self._folder / "log")
        return self

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def follow(self, primary):
        """Make this stopped server a standby, in place of the data that it has."""
        data, copy = self._folder / "data", Postgres(primary)._folder
        shutil.rmtree(data)
        (copy / "data").rename(data)
        copy.rmdir()

    def remove(self):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def sql(self, *statements, database="postgres"):
        """As the superuser. Gives the last statement's rows."""
        place = {"host": "127.0.0.1", "port": self.port, "dbname": database.rpartition("/")[2]}
        with psycopg.connect(**place, user="postgres", client_encoding="utf8", autocommit=True) as connection:
            *_, last = [connection.execute(statement) for statement in statements]
            return last.fetchall() if last.description else None

    def new_database(self, options=""):
        self._databases += 1
        self.sql(f"CREATE DATABASE test_{self._databases} {options}")
        return f"postgresql://postgres@127.0.0.1:{self.port}/test_{self._databases}"

    def _run(self, name, *arguments):
        command = [self._programs / name, *arguments, "-D", self._folder / "data"]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


class Sidecar:
    """`robust-agent run` as a process. `settings` is the configuration but for `listen`."""

    def __init__(self, folder, settings, *arguments, token=None):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = self.folder / f"agent-{self.port}.yaml"
        self.config.write_text(f"listen: 127.0.0.1:{self.port}\n{settings}")
        self.log = self.folder / f"agent-{self.port}.log"
        self._command = [*COMMAND, "run", "--config", self.config, *arguments]
        self._environment = os.environ | ({"ROBUST_AGENT_TOKEN": token} if token else {})
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def start(self, wait=True):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._environment)
        if wait:
            self.wait_until_up()
        return self

    def wait_until_up(self):
        eventually(lambda: self.process.poll() is not None or self.http.get("/healthz").is_success)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self.http.close()

    def gauge(self, name, **labels):
        """The value of the one series with these labels among its own, or None."""
        # Parsing a whole scrape, ten times a second, would take a core from the sidecar.
        lines = (line for line in self.http.get("/metrics").text.split("\n") if line.startswith(name))
        families = text_string_to_metric_families("\n".join(lines))
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        assert len(values) <= 1, f"{name} has {len(values)} series with {labels}"
        return values[0] if values else None


class Prometheus:
    """`settings` take the place of a plain job that scrapes the targets."""

    def __init__(self, folder, *targets, settings=None):
        self._folder, self.port = Path(folder), free_port()
        self._program = program("prometheus")
        self.config = self._folder / "prometheus.yml"
        job = f"scrape_configs: [{{job_name: robust-agent, static_configs: [{{targets: {list(targets)}}}]}}]"
        self.config.write_text(f"global: {{scrape_interval: 1s}}\n{settings or job}\n")
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False)

    def __enter__(self):
        options = [f"--config.file={self.config}", f"--web.listen-address=127.0.0.1:{self.port}"]
        options.append(f"--storage.tsdb.path={self._folder / 'prometheus-data'}")
        self._process = subprocess.Popen([self._program, *options], stderr=subprocess.DEVNULL)
        eventually(lambda: self.http.get("/-/ready").is_success)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self.http.close()

    def query(self, expression):
        answer = self.http.get("/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]
