"""`reference set` stands until the configuration names another reference."""

import polars as pl
import pytest

from tests.support.models import BINARY, churn_log, model_report, open_agent
from tests.upkeep.looking import day, days, sql

PERIOD = {"since": "2026-03-02", "until": "2026-03-04"}


@pytest.fixture
def in_force(tmp_path):
    """Opens the agent under some settings, does something with it, and gives the rows of its reference."""
    for name, rows in {"old": 300, "retrained": 500, "newer": 700}.items():
        churn_log(rows, 99, day(-9)).write_parquet(tmp_path / f"{name}.parquet")

    def in_force(settings, action=lambda _: None):
        with open_agent(tmp_path, f"sqlite:///{tmp_path / 'a.db'}", BINARY | settings) as agent:
            action(agent)
            return [reference.rows for reference in model_report(agent).references if reference.in_force]

    return in_force


def retrain(agent):
    agent.ingest("churn", days(0, 3, 100))
    agent.set_reference("churn", agent.config.database.removeprefix("sqlite:///")[:-4] + "retrained.parquet")


@pytest.mark.long
@pytest.mark.parametrize("reference", ["old.parquet", PERIOD])
def test_no_other_setting_brings_the_configured_reference_back(in_force, tmp_path, reference):
    model = {"reference": reference}
    assert in_force(model, retrain) == [500]
    others = {"timezone": "Europe/Paris", "threshold": 0.4, "columns": {"unit": "who"}, "positive": "stay"}
    for name, value in (others | {"time_format": "%d/%m/%Y", "segments": ["region"]}).items():
        assert in_force(model | {name: value}) == [500], name
    assert in_force({"reference": "newer.parquet"}) == [700]
    assert in_force(model) == [300 if reference == "old.parquet" else pytest.approx(200, abs=30)]


@pytest.mark.long
def test_a_moved_file_is_the_same_reference_and_new_contents_are_not(in_force, tmp_path):
    in_force({"reference": "old.parquet"}, retrain)
    (tmp_path / "old.parquet").rename(tmp_path / "moved.parquet")
    assert in_force({"reference": "moved.parquet", "timezone": "Asia/Tokyo"}) == [500]
    (tmp_path / "newer.parquet").replace(tmp_path / "moved.parquet")
    assert in_force({"reference": "moved.parquet"}) == [700]


def test_it_stands_in_a_database_that_has_no_note_of_the_configured_one(in_force):
    model = {"reference": "old.parquet"}
    in_force(model, retrain)
    as_released = "DELETE FROM model_state WHERE name = 'configured reference'"
    assert in_force(model | {"timezone": "Europe/Paris"}, lambda agent: sql(agent, as_released)) == [500]


def test_a_period_that_ends_later_does_not_undo_it(in_force):
    model = {"reference": PERIOD | {"until": "2026-03-08"}}
    assert in_force(model, retrain) == [500]
    assert in_force(model, lambda agent: agent.ingest("churn", days(3, 6, 100))) == [500]


def test_rows_are_watched_against_the_old_reference_until_the_new_period_is_over(in_force):
    def shift(agent):
        agent.ingest("churn", days(0, 3).with_columns(pl.col("age") + 30))
        assert [change.signal for e in model_report(agent).drift.episodes for change in e.changes] == ["age"]

    in_force({"reference": "newer.parquet"})
    assert in_force({"reference": {"since": "2026-04-01", "until": "2026-04-08"}}, shift) == [700]


@pytest.mark.long
def test_tidying_the_old_reference_away_does_not_undo_it(in_force, tmp_path):
    model, old = {"reference": "old.parquet"}, tmp_path / "old.parquet"
    in_force(model, retrain)
    pl.read_parquet(old).reverse().tail(-3).write_parquet(old, compression="gzip")
    assert in_force(model) == in_force({}) == in_force({}) == [500]
    assert (in_force({"reference": "newer.parquet"}), in_force({})) == ([700], [])
