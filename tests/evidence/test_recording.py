import json
from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa

from robust_agent.core import times
from robust_agent.sections.measuring import compute_results
from robust_agent.store import ledger
from tests.support.models import BINARY, churn_log, days_ago, model_report, open_agent, with_reference

FLOOR = {"name": "floor", "metric": "accuracy", "min": 0.7, "window": "2d"}


@pytest.fixture
def agent_with(tmp_path):
    return lambda **model: open_agent(tmp_path, f"sqlite:///{tmp_path / 'a.db'}", BINARY | model)


def recorded(agent, kind):
    with agent.database.session() as session:
        bodies = [json.loads(entry.text) for entry in ledger.entries(session) if entry.link.kind == kind]
    return [(body["subject"], body["contents"]) for body in bodies]


def verdicts(agent):
    return [(subject, contents["verdict"]) for subject, contents in recorded(agent, "verdict")]


def sidecar_run(agent, later=0):
    with agent.caught_up("churn") as work:
        work.clock += later
        compute_results(work, ["1h"], agent.config.interval, None)
        assert work.failures == {}


def day_of(rows, ago, *, wrong=False, prefix="r"):
    log = churn_log(rows, start=days_ago(ago), span=timedelta(days=1), prefix=prefix)
    return log.with_columns(pl.col("outcome").replace({"stay": "leave", "leave": "stay"})) if wrong else log


@pytest.mark.long
def test_windows_that_disagree_do_not_undo_each_other(agent_with):
    with agent_with(goals=[FLOOR]) as agent:
        days = [day_of(600, ago, wrong=ago > 3, prefix=f"{ago}-") for ago in range(1, 9)]
        agent.ingest("churn", pl.concat(days))
        start = f"{days_ago(9):%Y-%m-%d}"
        for _ in range(2):
            sidecar_run(agent)
            for window in (["7d"], ["2d"], [start], ["8d", "3d"]):
                model_report(agent, *window)
        assert verdicts(agent) == [
            ("floor, last 2d", "met"),
            ("floor, last 7d", "violated"),
            (f"floor, since {start}T00:00:00Z", "violated"),
        ]


def test_a_verdict_is_recorded_when_it_changes_and_doubt_once_it_lasts(agent_with):
    with agent_with(goals=[FLOOR]) as agent:
        for prefix, rows, wrong in (("a", 600, False), ("b", 100, False), ("c", 170, True)):
            agent.ingest("churn", day_of(rows, 1.5, wrong=wrong, prefix=prefix))
            sidecar_run(agent)
        assert [verdict for _, verdict in verdicts(agent)] == ["met"]
        sidecar_run(agent, later=2 * times.HOUR)
        agent.ingest("churn", day_of(600, 1.5, wrong=True, prefix="d"))
        sidecar_run(agent)
        assert [verdict for _, verdict in verdicts(agent)] == ["met", "undecided", "violated"]


def test_a_goal_that_is_loosened_or_withdrawn_leaves_a_trace(agent_with):
    for goals in ([FLOOR], [FLOOR], [FLOOR | {"min": 0.5}], [], []):
        with agent_with(goals=goals) as agent:
            model_report(agent, "7d")
            stated = [contents.get("min", contents) for _, contents in recorded(agent, "goal")]
    assert stated == [0.7, 0.5, {"withdrawn": True}]


def test_references_and_episodes_are_recorded_once_and_then_nothing_is_written(agent_with, tmp_path):
    with agent_with(**with_reference(tmp_path, rows=3000), goals=[FLOOR]) as agent:
        shifted = day_of(1000, 2, prefix="s").with_columns(pl.col("age") + 30)
        agent.ingest("churn", pl.concat([day_of(1000, 3), shifted]))
        model_report(agent, "7d")
        statements = []
        with agent.database.session() as session:
            engine = session.backend.engine
        sa.event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        model_report(agent, "7d")
        assert {statement.split()[0] for statement in statements if "ledger" in statement} == {"SELECT"}
        ((_, reference),), ((_, episode),) = recorded(agent, "reference"), recorded(agent, "episode")
    assert (reference["rows"], episode["changes"][0]["signal"], episode["ended"]) == (3000, "age", None)
