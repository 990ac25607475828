"""Drift through the store: order, restarts, references."""

from datetime import timedelta

import polars as pl
import pytest
from sklearn.metrics import accuracy_score

from tests.support.models import BINARY, START, churn_log, days_ago, model_report, open_agent, with_reference

FAULT = START + timedelta(days=4)


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'drift.db'}"


def aged(log, since=FAULT, until=None):
    during = pl.col("timestamp").is_between(since, until or since + timedelta(days=999))
    return log.with_columns(pl.col("age") + 15 * during)


def leading_signals(report):
    return [episode.changes[0].signal for episode in report.drift.episodes]


@pytest.mark.long
def test_steady_traffic_raises_nothing(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite, with_reference(tmp_path)) as agent:
        agent.ingest("churn", churn_log(20_000))
        drift = model_report(agent).drift
    assert drift.watched
    assert drift.episodes == []
    assert {
        name: feature.shifted for name, feature in drift.features.items() if name in ("age", "region")
    } == {
        "age": False,
        "region": False,
    }


@pytest.mark.long
def test_restarts_and_batches_do_not_change_the_episodes(tmp_path, database, sqlite):
    model, log = with_reference(tmp_path), aged(churn_log(12_000), until=FAULT + timedelta(days=1))
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log.sample(fraction=1, shuffle=True, seed=1))
        at_once = model_report(agent)
    for rows in log.iter_slices(1_777):
        with open_agent(tmp_path, database, model) as agent:
            agent.ingest("churn", rows)
            with agent.caught_up("churn"):
                pass
    with open_agent(tmp_path, database, model) as agent:
        in_parts = model_report(agent)
    assert in_parts.drift.episodes == at_once.drift.episodes
    (episode,) = at_once.drift.episodes
    assert episode.changes[0].signal == "age"
    assert abs(episode.onset - FAULT) < timedelta(hours=3)
    assert FAULT + timedelta(days=1) - timedelta(hours=3) < episode.ended < FAULT + timedelta(days=2)
    assert not at_once.drift.active


def test_without_a_reference_an_outage_after_a_shift_is_a_change_of_its_own(tmp_path, sqlite):
    log = aged(churn_log(12_000)).with_row_index()
    outage = log.filter(pl.col("timestamp") >= FAULT)["index"][0] + 400
    log = log.with_columns(pl.col("age") * (pl.col("index") < outage))
    with open_agent(tmp_path, sqlite, BINARY) as agent:
        agent.ingest("churn", log.drop("index"))
        episodes = model_report(agent).drift.episodes
    found = {
        change.ended is None: change for it in episodes for change in it.changes if change.signal == "age"
    }
    assert found[False].detected < log["timestamp"][outage] < found[True].detected


@pytest.mark.long
def test_an_episode_says_what_performance_did(tmp_path, sqlite):
    log = aged(churn_log(20_000))
    wrong = (
        pl.when((pl.col("timestamp") > FAULT) & (pl.col("age") > 55))
        .then(pl.lit("stay"))
        .otherwise("outcome")
    )
    logs = {"held": log, "fell": log.with_columns(outcome=wrong), "unknown": log.drop("outcome")}
    for expected, rows in logs.items():
        with open_agent(tmp_path, sqlite, with_reference(tmp_path), name=expected) as agent:
            agent.ingest(expected, rows)
            assert [episode.performance for episode in model_report(agent).drift.episodes] == [expected]


def test_a_category_that_is_gone_is_shown_by_the_rows_in_its_place(tmp_path, sqlite):
    log = churn_log(2000)
    gone, other = log["region"].drop_nulls().unique().sort()[:2]
    with open_agent(tmp_path, sqlite, with_reference(tmp_path)) as agent:
        agent.ingest("churn", log.with_columns(pl.col("region").replace(gone, other)))
        (episode,) = model_report(agent).drift.episodes
    assert gone in episode.changes[0].description
    assert len(episode.changes[0].examples) == 20


@pytest.mark.long
def test_late_labels_reach_the_loss_detector(tmp_path, sqlite):
    log = churn_log(20_000)
    flipped = pl.col("outcome").replace({"stay": "leave", "leave": "stay"})
    outcomes = log.select(
        "id",
        pl.when((pl.col("timestamp") > FAULT) & (pl.col("age") > 45)).then(flipped).otherwise("outcome"),
        pl.col("timestamp") + timedelta(hours=1),
    )
    with open_agent(tmp_path, sqlite, with_reference(tmp_path)) as agent:
        agent.ingest("churn", log.drop("outcome"))
        assert model_report(agent).drift.episodes == []
        agent.ingest("churn", outcomes.sample(fraction=1, shuffle=True, seed=0), outcomes=True)
        (episode,) = model_report(agent).drift.episodes
    assert "loss" in [change.kind for change in episode.changes]


@pytest.mark.long
def test_shadow_rows_and_a_wrong_clock_neither_alarm_nor_stall(tmp_path, sqlite):
    log = churn_log(12_000)
    with open_agent(tmp_path, sqlite, with_reference(tmp_path)) as agent:
        agent.ingest("churn", log.with_columns(pl.col("spend") + 5), version="v2", shadow=True)
        agent.ingest("churn", churn_log(1, start=days_ago(-4_000), prefix="future"))
        agent.ingest("churn", log.head(5_000))
        assert model_report(agent).drift.episodes == []
        agent.ingest("churn", aged(log.slice(5_000), START + timedelta(days=7)))
        agent.ingest("churn", aged(churn_log(3_000, 1, START + timedelta(days=7), timedelta(days=2), "next")))
        assert leading_signals(model_report(agent)) == ["age"]


def test_a_model_with_no_reference_finds_a_sudden_change(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", aged(churn_log(20_000)))
        assert leading_signals(model_report(agent)) == ["age"]


def test_the_first_reference_judges_the_rows_before_it(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite) as agent:
        agent.ingest("churn", aged(churn_log(8_000), START))
        assert model_report(agent).drift.episodes == []
    with open_agent(tmp_path, sqlite, with_reference(tmp_path)) as agent:
        report = model_report(agent)
    assert leading_signals(report) == ["age"]
    assert report.drift.features["age"].shifted


@pytest.mark.long
def test_a_new_reference_ends_the_episode_and_keeps_the_history(tmp_path, database):
    later = START + timedelta(days=7)
    aged(churn_log(20_000, seed=5)).filter(pl.col("timestamp") > FAULT).write_parquet(
        tmp_path / "new.parquet"
    )
    with open_agent(tmp_path, database, with_reference(tmp_path)) as agent:
        agent.ingest("churn", aged(churn_log(8_000)))
        agent.set_reference("churn", tmp_path / "new.parquet")
        agent.ingest("churn", aged(churn_log(8_000, 1, later, prefix="next")))
        whole, since_then = model_report(agent), model_report(agent, later)
    assert (leading_signals(whole), whole.drift.active) == (["age"], False)
    assert [reference.in_force for reference in whole.references] == [False, True]
    assert since_then.drift.episodes == []
    assert not since_then.drift.features["age"].shifted


@pytest.mark.long
def test_each_version_is_contrasted_with_its_own_reference(tmp_path, sqlite):
    model, own = with_reference(tmp_path), aged(churn_log(9_000, seed=5), START)
    own.write_parquet(tmp_path / "v2.parquet")
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.set_reference("churn", tmp_path / "v2.parquet", "v2")
        agent.ingest("churn", churn_log(9_000), version="v1")
        agent.ingest("churn", aged(churn_log(8_000, seed=1, prefix="b"), START), version="v2")
        report = model_report(agent)
    assert report.drift.episodes == []
    for version, rows in {"v1": pl.read_parquet(tmp_path / "reference.parquet"), "v2": own}.items():
        expected = accuracy_score(rows["outcome"], rows["prediction"])
        assert report.versions[version].reference["accuracy"].value == pytest.approx(expected)


@pytest.mark.long
def test_a_period_of_production_is_the_reference_with_its_late_labels(tmp_path, database):
    until = START + timedelta(days=3, minutes=7)
    log = aged(churn_log(20_000))
    period = log.filter(pl.col("timestamp") < until)
    model = BINARY | {"reference": {"since": START.isoformat(), "until": until.isoformat()}}
    with open_agent(tmp_path, database, model) as agent:
        agent.ingest("churn", period.head(5_000))
        assert model_report(agent).reference == {}
        agent.ingest("churn", log.drop("outcome"))
        assert leading_signals(model_report(agent)) == ["age"]
        agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
        report = model_report(agent, until)
    assert report.reference["accuracy"].value == pytest.approx(
        accuracy_score(period["outcome"], period["prediction"])
    )
    assert (leading_signals(report), report.drift.active) == (["age"], True)


@pytest.mark.long
def test_sorted_nightly_batches_alarm_only_when_a_run_differs(tmp_path, sqlite):
    def night(day):
        run = churn_log(3_000, seed=day, prefix=f"{day}-").sort("region", "age")
        return run.with_columns(timestamp=START + timedelta(days=day), id=pl.col("id").sort())

    with open_agent(tmp_path, sqlite, with_reference(tmp_path, cadence="1d")) as agent:
        for day in range(6):
            agent.ingest("churn", night(day))
            assert model_report(agent, until=START + timedelta(days=day + 1)).drift.episodes == []
        agent.ingest("churn", aged(night(6)))
        report = model_report(agent, until=START + timedelta(days=7))
    assert (leading_signals(report), report.drift.silences) == (["age"], [])


def test_traffic_that_stops_is_reported(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite, with_reference(tmp_path)) as agent:
        agent.ingest("churn", churn_log(10_000, start=days_ago(9)))
        report = model_report(agent)
    assert "traffic" in [silence.kind for silence in report.drift.silences]
    assert "stopped" in report.conclusion


def test_a_missing_reference_spares_the_metrics(tmp_path, sqlite):
    with open_agent(tmp_path, sqlite, BINARY | {"reference": "gone.parquet"}) as agent:
        agent.ingest("churn", churn_log(100))
        report = agent.report(START).models["churn"]
    assert "gone.parquet" in report.failures["reference"]
    assert (report.counts.labelled, report.drift.watched) == (100, False)


def test_unnamed_inputs_take_their_names_from_the_reference(tmp_path, sqlite):
    log = aged(churn_log(2_000), START).select("prediction", features=pl.concat_list("age", "spend"))
    churn_log(2_000).drop("region").write_parquet(tmp_path / "reference.parquet")
    with open_agent(tmp_path, sqlite, BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", log)
        features = model_report(agent).drift.features
    assert [(features[name].missing, features[name].shifted) for name in ("age", "spend")] == [
        (0, True),
        (0, False),
    ]


def test_a_training_set_serves_as_the_reference_of_the_inputs(tmp_path, sqlite):
    churn_log(10_000, seed=3).select("age", "spend", "region").write_parquet(tmp_path / "reference.parquet")
    with open_agent(tmp_path, sqlite, BINARY | {"reference": "reference.parquet"}) as agent:
        agent.ingest("churn", aged(churn_log(10_000)))
        (episode,) = model_report(agent).drift.episodes
    assert [change.signal for change in episode.changes] == ["age"]


def test_a_row_dated_in_year_1_is_reported_in_any_zone(tmp_path, sqlite):
    zero = pl.when(pl.int_range(pl.len()) == 0).then(START.replace(1, 1, 1)).otherwise("timestamp")
    with open_agent(tmp_path, sqlite, with_reference(tmp_path, 2_000, timezone="America/New_York")) as agent:
        agent.ingest("churn", aged(churn_log(2_000)).with_columns(timestamp=zero))
        report = agent.report("0001-01-01")
    assert leading_signals(report.models["churn"]) == ["age"]
    assert all("2,000 predictions" in report.render(form) for form in ("text", "html"))
