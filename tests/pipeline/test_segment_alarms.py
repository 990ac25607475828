"""A change of one segment's value, from the rows to everything that shows it."""

import polars as pl

from tests.support.alarms import changes, during, traffic
from tests.support.models import ALWAYS, open_agent, with_reference
from tests.upkeep.looking import tables_holding

SQLITE = "sqlite:///test.db"
VALUE = "<b>o'neil</b>"


def test_a_value_is_named_as_text_until_it_is_forgotten(tmp_path, command):
    theirs = pl.col("region") == "west"
    log = traffic(0, 5).with_columns(
        pl.col("age") + 40 * (theirs & during(3.5, 9)),
        unit=pl.when(theirs).then(pl.lit(VALUE)).otherwise("region"),
    )
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000, segments=["unit"])) as agent:
        agent.ingest("churn", log)
        (change,) = changes(agent)
        assert (change.signal, change.segment, change.ended) == ("age", {"unit": VALUE}, None)
        report = agent.report(ALWAYS)
        assert f"where unit is {VALUE!r}" in " ".join(report.render("text").split())
        assert "neil" in (page := report.render("html"))
        assert "<b>o" not in page
        assert tables_holding(agent, "neil") >= {"watchers", "drift_changes", "ledger"}

        command("forget", "--unit", VALUE)
        (change,) = changes(agent)
        assert change.segment == {"unit": "[forgotten]"}
        assert change.ended is not None
        assert tables_holding(agent, "neil") == set()


def test_a_forgotten_category_leaves_the_facts_of_its_change(tmp_path, command):
    theirs = (pl.col("region") == "west") & during(1, 9)
    log = traffic(0, 2).with_columns(
        region=pl.when(theirs).then(pl.lit("o'neil")).otherwise("region"),
        unit=pl.when(theirs).then(pl.lit("u1")).otherwise(pl.lit("u2")),
    )
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000)) as agent:
        agent.ingest("churn", log)
        assert any("neil" in change.description for change in changes(agent))
        command("forget", "--unit", "u1")
        assert tables_holding(agent, "neil") == set()


def test_late_outcomes_keep_their_segment(tmp_path):
    outcome, south = pl.col("outcome"), pl.col("region") == "south"
    log = traffic(0, 3).with_columns(pl.when(south & during(1, 9)).then(outcome.reverse()).otherwise(outcome))
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 2000, segments=["region"])) as agent:
        agent.ingest("churn", log.drop("outcome"))
        changes(agent)
        agent.ingest("churn", log["id", "timestamp", "outcome"], outcomes=True)
        assert [(it.signal, it.segment) for it in changes(agent)] == [("loss", {"region": "south"})]
