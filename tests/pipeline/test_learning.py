"""What is learned from the first rows must not be spoilt for good if those are odd."""

import numpy as np
import polars as pl
import pytest

from tests.support.models import BINARY, model_report, open_agent
from tests.upkeep.looking import day, days, sql


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'test.db'}"


def moved_inputs(agent, since):
    episodes = model_report(agent).drift.episodes
    changes = [change for episode in episodes for change in episode.changes if change.detected >= day(since)]
    return {change.signal for change in changes if change.kind == "input"}


def with_embedding(log, width=6, shift=0.0):
    vectors = np.random.default_rng(log.height).normal(shift, 1, (log.height, width))
    return log.with_columns(shape=pl.Series(vectors.tolist()))


@pytest.mark.long
@pytest.mark.parametrize(
    ("inputs", "rows"),
    [
        pytest.param({"ping": 1.5}, 1, id="one row of other inputs"),
        pytest.param({"age": pl.lit("test")}, 700, id="text"),
        pytest.param({"age": 0}, 700, id="a constant"),
        pytest.param({"shape": [1.0, 2.0]}, 700, id="another width"),
    ],
)
def test_a_smoke_test_does_not_decide_which_inputs_are_watched(tmp_path, sqlite, inputs, rows):
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", days(0, 1, rows).select("id", "timestamp", "prediction", "score", **inputs))
        model_report(agent)
        for first in (1, 3, 5):
            agent.ingest("churn", with_embedding(days(first, 2, 1_000 + first)))
            model_report(agent)
        agent.ingest("churn", with_embedding(days(7, 1, 1_000), shift=2).with_columns(pl.col("age") + 20))
        assert moved_inputs(agent, since=7) == {"age", "shape"}


def test_an_input_that_turns_to_text_raises_its_alarm_before_it_is_taken_for_a_category(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", days(0, 1, 1_000))
        model_report(agent)
        agent.ingest("churn", days(1, 1, 3_000).with_columns(age=pl.lit("unknown age")))
        assert moved_inputs(agent, since=1) == {"age"}


@pytest.mark.long
def test_a_large_segment_gets_a_place_that_junk_had_taken(tmp_path, database):
    junk, log = days(0, 1, 300).with_columns(region="id"), days(1, 2, 600)
    with open_agent(tmp_path, database, BINARY | {"segments": ["region"]}) as agent:
        agent.ingest("churn", pl.concat([junk, log[:30].with_columns(region=pl.lit("zone"))]))
        model_report(agent)
        agent.ingest("churn", log[30:].drop("outcome"))
        model_report(agent)
        agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
        segments = model_report(agent).segments["region"]
    assert len(segments) == 201
    for region, rows in log[30:]["region"].value_counts().rows():
        assert (segments[region].counts.predictions, segments[region].counts.labelled) == (rows, rows)


def test_detectors_whose_stored_state_is_damaged_start_afresh(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", days(0, 1, 1_000))
        model_report(agent)
        sql(agent, "UPDATE watchers SET state = x'c1'")
        agent.ingest(
            "churn", pl.concat([days(1, 1, 1_000), days(2, 1, 1_000).with_columns(pl.col("age") + 20)])
        )
        assert moved_inputs(agent, since=2) == {"age"}
