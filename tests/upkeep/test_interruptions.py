"""Retention and erasure, cut off at each of their commits in turn, and then run again."""

import itertools
import shutil
import signal
import subprocess
from contextlib import contextmanager

import polars as pl
import pytest

from robust_agent.admin.erasure.forget import forget
from robust_agent.admin.erasure.subjects import read_subjects
from robust_agent.store.database import Session
from tests.support.models import model_report, open_agent
from tests.support.servers import COMMAND, eventually
from tests.upkeep.looking import assert_same_figures, count, days, tables_holding

UNIT = "person-xyzzy"


class Killed(BaseException):
    pass


def kill_at_commit(monkeypatch, fatal):
    transaction, numbers = Session.transaction, itertools.count()

    @contextmanager
    def mortal(session):
        with transaction(session):
            yield
            if next(numbers) == fatal:
                raise Killed

    monkeypatch.setattr(Session, "transaction", mortal)


def erase(agent):
    forget(agent, "churn", read_subjects(agent.config.model("churn"), [], [UNIT], None))


@pytest.mark.long
@pytest.mark.parametrize(("work", "top"), [(model_report, {"retention": {"rows": "1d"}}), (erase, {})])
def test_the_end_is_that_of_an_undisturbed_run(tmp_path, set_day, monkeypatch, work, top):
    set_day(3.5)
    theirs = pl.int_range(pl.len()) % 9 == 0
    log = days(0, 3, rows=30).with_columns(unit=pl.when(theirs).then(pl.lit(UNIT)))
    with open_agent(tmp_path, "sqlite:///start.db") as agent:
        agent.ingest("churn", log.drop("outcome"))
        agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
        model_report(agent)

    def copy(name):
        shutil.copy(tmp_path / "start.db", tmp_path / f"{name}.db")
        return open_agent(tmp_path, f"sqlite:///{name}.db", **top)

    def left(agent):
        return count(agent, "predictions"), count(agent, "outcomes"), tables_holding(agent, UNIT)

    with copy("calm") as calm:
        work(calm)
        expected = model_report(calm)
        assert count(calm, "predictions") < log.height
        for fatal in itertools.count():
            with copy(fatal) as agent:
                try:
                    with monkeypatch.context() as patch:
                        kill_at_commit(patch, fatal)
                        work(agent)
                except Killed:
                    work(agent)
                else:
                    break
                assert_same_figures(model_report(agent), expected)
                assert left(agent) == left(calm)
    assert fatal >= 4


@pytest.mark.long
@pytest.mark.parametrize(
    "arguments", [("export", "--output", "rows.csv"), ("evidence", "export", "--output", "p.zip")]
)
def test_a_command_that_is_terminated_leaves_no_partial_file(tmp_path, database, arguments):
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", days(0, 1))
        with agent.caught_up("churn"):  # The command waits for this lock, with its file begun.
            process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path)
            eventually(lambda: list(tmp_path.glob(".robust-agent-*")))
            process.terminate()
            assert process.wait(30) == 128 + signal.SIGTERM
    assert not [*tmp_path.glob(".robust-agent-*"), *tmp_path.glob(arguments[-1])]
