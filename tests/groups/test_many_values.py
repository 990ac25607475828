"""Goals over more values than a segment follows. The limits are lowered, so that few rows pass them."""

import sys
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.metrics.summary import summarise, summarise_each
from robust_agent.records.clean import clean_predictions
from robust_agent.records.observe import to_rows
from robust_agent.sections.measuring import compute_results
from robust_agent.sections.results import Latest, Run
from tests.sections.audits.support import flipped
from tests.support.models import BINARY, START, churn_log, model_report, open_agent
from tests.upkeep.looking import day, tables_holding

SQLITE = "sqlite:///test.db"
FLOOR = {"name": "floor", "metric": "accuracy", "min": 0.6, "each": "store"}
BAD = "Zq7store"
RIGHT = (pl.col("prediction") == pl.col("outcome")).mean()


@pytest.fixture(autouse=True)
def low_limits(monkeypatch, unwatched):
    for module in [its for name, its in sys.modules.items() if name.startswith("robust_agent")]:
        for name, limit in {"MAX_SEGMENT_VALUES": 3, "MOST_JUDGED": 12}.items():
            if hasattr(module, name):
                monkeypatch.setattr(module, name, limit)


def stores(rows=2000, count=9, *, broken=True, **more):
    """The smallest is the bad one, so it is among those that are pooled."""
    place = pl.int_range(pl.len()) % (2 * count - 1) // 2
    store = pl.when(place == count - 1).then(pl.lit(BAD)).otherwise("s" + place.cast(pl.String))
    log = churn_log(rows, span=timedelta(days=4), **more).with_columns(store=store)
    return flipped(log, (pl.col("store") == BAD) & broken)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 450), min_size=1, max_size=4), st.booleans(), st.sampled_from([0, 0.5]))
def test_runs_summarised_at_once_are_as_those_summarised_alone(sizes, labels_only, lightest):
    model, at = Model(**BINARY | {"classes": ("stay", "leave")}), pl.int_range(pl.len())
    log = churn_log(sum(sizes)).with_columns(
        pl.when(at % 3 > 0).then("score"),
        pl.when(at % 5 > 0).then("outcome"),
        sample_weight=at % 2 + lightest,
    )
    rows, ends = to_rows(clean_predictions(log, model, now=0).rows, model), np.cumsum(sizes).tolist()
    alone = [
        summarise(model.as_task(), rows[b - n : b], labels_only=labels_only)
        for b, n in zip(ends, sizes, strict=True)
    ]
    assert repr(list(summarise_each(model.as_task(), rows, ends, labels_only=labels_only))) == repr(alone)


@pytest.mark.long
def test_a_goal_that_is_added_later_judges_every_value_and_names_the_worst(tmp_path, database):
    log = stores()
    with open_agent(tmp_path, database, BINARY | {"segments": ["store"]}) as agent:
        agent.ingest("churn", log.drop("outcome"))
        agent.ingest("churn", log[:900]["id", "outcome"], outcomes=True)
        assert BAD not in model_report(agent).segments["store"]
    gap = {"name": "even", "metric": "accuracy", "max_gap": 0.1, "each": "store"}
    with open_agent(tmp_path, database, BINARY | {"goals": [FLOOR, gap]}) as agent:
        model_report(agent)
        agent.ingest("churn", log[900:]["id", "outcome"], outcomes=True)
        report = model_report(agent)
    (floor, even), truth = report.goals, dict(log.group_by("store").agg(RIGHT).rows())
    assert floor.segment_counts == {"violated": 1, "undecided": 0, "met": 8}
    assert list(floor.segments) == sorted(truth, key=truth.get)[:3]
    assert floor.segments[BAD].value == report.segments["store"][BAD].metrics["accuracy"].value
    assert floor.segments[BAD].value == pytest.approx(truth[BAD])
    assert (even.verdict, even.worst.segment) == ("violated", BAD)
    assert even.value == pytest.approx(max(truth.values()) - truth[BAD])


def test_a_drop_is_from_the_values_own_reference(tmp_path):
    stores(seed=5, start=START - timedelta(days=7)).write_parquet(tmp_path / "reference.parquet")
    goal = {"name": "holds", "metric": "accuracy", "max_drop": 0.3, "each": "store"}
    with open_agent(tmp_path, SQLITE, BINARY | {"reference": "reference.parquet", "goals": [goal]}) as agent:
        agent.ingest("churn", stores())
        assert model_report(agent).goals[0].segment_counts["met"] == 9


def test_past_the_limit_a_goal_says_so_and_is_not_met(tmp_path):
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": [FLOOR | {"min": 0.2}]}) as agent:
        agent.ingest("churn", stores(count=30, broken=False))
        (goal,) = model_report(agent).goals
    assert (goal.verdict, goal.values) == ("undecided", 13)
    assert "too many values to keep apart (over 12" in goal.reason


@pytest.mark.long
def test_expired_days_keep_every_value_until_it_is_forgotten(tmp_path, monkeypatch, command):
    monkeypatch.setattr(times, "now", lambda: times.from_datetime(day(4.5)))
    log = stores().with_columns(unit="id")
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": [FLOOR]}, retention={"rows": "2d"}) as agent:
        agent.ingest("churn", log)
        model_report(agent)
        (goal,) = model_report(agent, "7d").goals
        assert goal.segments[BAD].labelled == log.filter(store=BAD).height
        assert tables_holding(agent, BAD) >= {"summaries", "ledger"}
        command("forget", *(f"--id={it}" for it in log.filter(store=BAD)["id"]))
        assert tables_holding(agent, BAD) == set()
        assert model_report(agent, "7d").goals[0].segment_counts == {"violated": 0, "undecided": 0, "met": 8}


def test_the_sidecar_rests_between_looks_and_then_catches_up(tmp_path, monkeypatch):
    def run(seconds, last):
        monkeypatch.setattr(times, "now", lambda: times.from_datetime(day(4.5)) + int(seconds * times.SECOND))
        with agent.caught_up("churn") as work:
            results = compute_results(work, [], agent.config.interval, last)
            return Latest(Run.after(None, work, work.clock), results)

    log = stores()
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": [FLOOR]}) as agent:
        agent.ingest("churn", log[:1500])
        first = run(0, None)
        agent.ingest("churn", log[1500:])
        second = run(0.1, first)
        third = run(1, second)
    assert [its.results.goals[0].labelled for its in (first, second, third)] == [1500, 1500, 2000]
    counts = {
        labels[-1][1]: count for labels, count in third.results.series["robust_goal_segments"][1].items()
    }
    assert counts == {"violated": 1, "undecided": 0, "met": 8}
