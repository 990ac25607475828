"""A real sidecar through a backup, a full disk and the loss of its database."""

import itertools
import os
import re
import resource
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from robust_agent.store.schema import VERSION_TABLE
from tests.support.models import BINARY, model_report, open_agent, settings
from tests.support.servers import Sidecar, eventually, program
from tests.upkeep.looking import sql

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
BATCH = 50


def recipe(heading):
    """The shell blocks under a heading."""
    return re.findall(r"```sh\n(.*?)```", MANUAL.split(f"### {heading}\n")[1].split("\n#")[0], re.DOTALL)


def run(script, folder, **variables):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | path | variables, check=True)


class Sender:
    def __init__(self, sidecar):
        self._http, self._numbers = sidecar.http, itertools.count()
        self.acknowledged = 0

    def send(self):
        rows = [{"id": f"r{next(self._numbers)}", "prediction": "stay"} for _ in range(BATCH)]
        answer = self._http.post("/v1/models/churn/predictions", json=rows)
        self.acknowledged += answer.json()["accepted"] if answer.is_success else 0
        return answer


def assert_told_to_retry(answer, cause):
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
    assert cause in answer.json()["error"]


def back_up_under_load(sender, script, folder, **variables):
    """Gives the least and the most rows that the backup may hold."""
    before = sender.acknowledged
    with ThreadPoolExecutor(1) as pool:
        backup = pool.submit(run, script, folder, **variables)
        eventually(lambda: sender.send().raise_for_status() and backup.done())
    backup.result()
    return before, sender.acknowledged


def assert_restored(agent, least, most):
    rows = model_report(agent).counts.predictions
    assert least <= rows <= most and rows % BATCH == 0
    assert rows == sql(agent, "SELECT count(*) FROM predictions")


@pytest.mark.long
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit a running process")
def test_sqlite(tmp_path):
    database = "sqlite:///robust-agent.db"
    back_up, restore = recipe("SQLite")
    open_agent(tmp_path, database).close()
    with Sidecar(tmp_path, settings(database, {"churn": BINARY}, interval="1s")) as sidecar:
        sender = Sender(sidecar)
        sender.send()
        bounds = back_up_under_load(sender, back_up, tmp_path)

        unlimited = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
        assert_told_to_retry(sender.send(), "disk")
        failures = sidecar.gauge("robust_database_failures_total")
        eventually(lambda: sidecar.gauge("robust_database_failures_total") > failures)  # the jobs' own
        assert sidecar.gauge("robust_database_up") == 0
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, unlimited)
        assert sender.send().is_success
        assert sidecar.gauge("robust_database_up") == 1
        assert sidecar.gauge("robust_database_size_bytes") > 100_000
        assert sidecar.gauge("robust_database_free_bytes") == pytest.approx(
            shutil.disk_usage(tmp_path).free, rel=0.2
        )
        eventually(lambda: sidecar.gauge("robust_predictions_total") == sender.acknowledged)
    run(restore, tmp_path)
    with open_agent(tmp_path, database) as agent:
        assert_restored(agent, *bounds)
        assert (sql(agent, "PRAGMA journal_mode"), sql(agent, "PRAGMA auto_vacuum")) == ("wal", 2)


@pytest.mark.long
def test_postgresql(tmp_path, postgres, command):
    program("pg_dump")
    database, empty = postgres.new_database(), postgres.new_database()
    back_up, restore = recipe("PostgreSQL")
    open_agent(tmp_path, database).close()
    with Sidecar(tmp_path, settings(database, {"churn": BINARY}, interval="1s")) as sidecar:
        sender = Sender(sidecar)
        sender.send()
        bounds = back_up_under_load(sender, back_up, tmp_path, DATABASE=database)

        postgres.stop()
        try:
            assert_told_to_retry(sender.send(), "Connection refused")
            eventually(lambda: sidecar.gauge("robust_database_up") == 0)
            assert "Connection refused" in command("report", status=2).err
            assert "pg_dump" in command("backup", "copy.db", status=2).err
        finally:
            postgres.start()
        assert sender.send().is_success
        eventually(lambda: sidecar.gauge("robust_predictions_total") == sender.acknowledged)
        assert sidecar.gauge("robust_database_up") == 1
    run(restore, tmp_path, NEW_DATABASE=empty)
    with open_agent(tmp_path, empty) as agent:
        assert_restored(agent, *bounds)


def test_a_backup_overwrites_nothing(tmp_path, sqlite, command):
    open_agent(tmp_path, sqlite).close()
    command("backup", "copy.db")
    assert "exists" in command("backup", "copy.db", status=2).err


@pytest.mark.long
def test_posts_wait_while_the_file_is_gone_or_a_newer_releases(tmp_path):
    file, away = tmp_path / "a.db", tmp_path / "away.db"
    with Sidecar(tmp_path, settings("sqlite:///a.db", {"churn": BINARY}, interval="1s")) as sidecar:
        sender = Sender(sidecar)
        sender.send().raise_for_status()
        file.rename(away)
        assert_told_to_retry(sender.send(), "removed")
        away.rename(file)
        sender.send().raise_for_status()
        with closing(sqlite3.connect(file, isolation_level=None)) as newer:
            (current,) = newer.execute(f"SELECT version_num FROM {VERSION_TABLE}").fetchone()
            newer.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
            eventually(lambda: sidecar.gauge("robust_database_up") == 0)
            assert_told_to_retry(sender.send(), "newer")
            newer.execute(f"UPDATE {VERSION_TABLE} SET version_num = ?", [current])
        sender.send().raise_for_status()
        eventually(lambda: sidecar.gauge("robust_predictions_total") == 3 * BATCH)


@pytest.mark.long
def test_two_large_bodies_of_the_same_ids_take_turns(tmp_path, postgres):
    rows = [f"{row},stay,{'x' * 200}\n" for row in range(20_000)]
    with Sidecar(tmp_path, settings(postgres.new_database(), {"churn": BINARY}), "--intake-only") as sidecar:

        def send(lines):
            content, headers = "id,prediction,note\n" + "".join(lines), {"content-type": "text/csv"}
            return sidecar.http.post("/v1/models/churn/predictions", content=content, headers=headers).json()

        with ThreadPoolExecutor(2) as pool:
            assert sorted(receipt["accepted"] for receipt in pool.map(send, [rows, rows[::-1]])) == [
                0,
                20_000,
            ]
