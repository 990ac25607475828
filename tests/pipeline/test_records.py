"""Late, early, repeated, corrected and unreadable records, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from sklearn.metrics import accuracy_score

from robust_agent import UserError
from tests.support.models import BINARY, START, churn_log, model_report, open_agent


@pytest.fixture
def agent(tmp_path, database):
    with open_agent(tmp_path, database) as opened:
        yield opened


def predict(agent, *records, **options):
    rows = [{"id": "1", "prediction": "leave", "timestamp": START} | record for record in records or [{}]]
    loaded = agent.ingest("churn", pl.DataFrame(rows), **options)
    return loaded.accepted, loaded.duplicates, loaded.rejected


def label(agent, outcome, hour=None, id="1"):
    dated = {} if hour is None else {"timestamp": START + timedelta(hours=hour)}
    loaded = agent.ingest("churn", pl.DataFrame([{"id": id, "outcome": outcome} | dated]), outcomes=True)
    return loaded.accepted, loaded.duplicates, loaded.rejected


def accuracy(agent):
    return model_report(agent).metrics["accuracy"].value


def test_a_late_outcome_joins_its_prediction(agent):
    predict(agent)
    assert accuracy(agent) is None
    label(agent, "leave", 5)
    assert accuracy(agent) == 1


def test_an_early_outcome_is_unmatched_until_its_prediction_comes(agent):
    label(agent, "stay", 5)
    assert model_report(agent).counts.unmatched_outcomes == 1
    predict(agent)
    counts = model_report(agent).counts
    assert (counts.labelled, counts.unmatched_outcomes, accuracy(agent)) == (1, 0, 0)


def test_the_latest_timestamp_wins_then_the_later_arrival(agent):
    predict(agent)
    for outcome, hour, expected in [("leave", 5, 1), ("stay", 4, 1), ("stay", 6, 0), ("leave", 6, 1)]:
        assert label(agent, outcome, hour) == (1, 0, 0)
        assert accuracy(agent) == expected
    assert label(agent, "stay", 6) == (0, 1, 0)
    assert (model_report(agent).counts.labelled, accuracy(agent)) == (1, 1)


def test_an_old_undated_outcome_undoes_no_correction(agent):
    predict(agent)
    label(agent, "stay")
    label(agent, "leave")
    assert label(agent, "stay") == (0, 1, 0)
    assert accuracy(agent) == 1


@pytest.mark.long
def test_an_old_log_with_outcomes_undoes_no_correction_under_another_version(agent):
    log = pl.DataFrame([{"id": "1", "prediction": "leave", "outcome": "stay"}])
    agent.ingest("churn", log)
    assert label(agent, "stay") == (0, 1, 0)
    label(agent, "leave")
    agent.ingest("churn", log)
    agent.ingest("churn", log, version="v2")
    assert accuracy(agent) == 1


def test_a_log_exported_again_with_a_corrected_outcome_corrects_it(agent):
    predict(agent, {"outcome": "stay"})
    assert (accuracy(agent), label(agent, "stay", 0)) == (0, (0, 1, 0))
    predict(agent, {"outcome": "leave"})
    predict(agent, {"outcome": "stay"})
    assert accuracy(agent) == 1


def test_a_repeat_is_a_duplicate_and_another_answer_a_conflict(agent):
    assert predict(agent, {"score": 0.8}, {"score": 0.8}, {"score": 0.9}) == (1, 1, 1)
    assert predict(agent, {"score": 0.8, "prediction": "stay"}) == (0, 0, 1)
    assert predict(agent, {"score": 0.8}, version="v2") == (1, 0, 0)
    counts = model_report(agent).counts
    assert (counts.predictions, counts.rejected) == (2, 2)


def test_other_class_scores_are_a_conflict(tmp_path, database):
    with open_agent(tmp_path, database, {"task": "multiclass", "classes": ["leave", "b", "c"]}) as agent:
        scores = {"score_leave": 0.5, "score_b": 0.3, "score_c": 0.2}
        assert predict(agent, scores, scores, scores | {"score_b": 0.2, "score_c": 0.3}) == (1, 1, 1)


def test_a_repeated_prediction_can_bring_its_outcome(agent):
    predict(agent)
    assert predict(agent, {"outcome": "leave"}) == (0, 1, 0)
    assert accuracy(agent) == 1


@pytest.mark.long
def test_one_outcome_serves_every_version_and_shadows_stay_out_of_the_totals(agent):
    predict(agent, {"outcome": "leave"}, version="v1")
    model_report(agent)
    predict(agent, {"prediction": "stay"}, version="v2", shadow=True)
    report = model_report(agent)
    assert (report.counts.predictions, report.metrics["accuracy"].value) == (1, 1)
    assert {name: (v.metrics["accuracy"].value, v.shadow) for name, v in report.versions.items()} == {
        "v1": (1, False),
        "v2": (0, True),
    }


@pytest.mark.long
def test_several_predictions_await_one_outcome(agent):
    predict(
        agent,
        {"id": "monday", "outcome_id": "week"},
        {"id": "friday", "outcome_id": "week", "prediction": "stay"},
    )
    model_report(agent)
    label(agent, "leave", 100, id="week")
    label(agent, "stay", 100, id="monday")
    counts = model_report(agent).counts
    assert (counts.labelled, counts.unmatched_outcomes, accuracy(agent)) == (2, 1, 0.5)


def test_a_censored_row_is_never_labelled(agent):
    predict(agent, {"censored": True})
    label(agent, "stay", 1)
    counts = model_report(agent).counts
    assert (counts.censored, counts.labelled) == (1, 0)


def test_unreadable_rows_are_kept_once_with_their_place_and_reason(agent, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("id,prediction,score\n1,leave,0.9\n2,perhaps,0.5\n3,stay,0.1\n")
    for expected in [(2, 0, 1), (0, 2, 1)]:
        loaded = agent.ingest("churn", path)
        assert (loaded.accepted, loaded.duplicates, loaded.rejected) == expected
        assert "log.csv:3" in loaded.problems[0]
        assert "perhaps" in loaded.problems[0]
    assert model_report(agent).counts.rejected == 1
    with agent.database.session() as session:
        assert "perhaps" in session.execute(sa.text("SELECT record FROM rejects")).scalar_one()


@pytest.mark.long
def test_loading_a_file_again_under_a_mended_configuration_clears_its_rejects(tmp_path, database):
    path = tmp_path / "log.csv"
    path.write_text("prediction\na\nb\nc\n")
    for classes, rejected in [(["a", "b", "d"], 1), (["a", "b", "c"], 0)]:
        with open_agent(tmp_path, database, {"task": "multiclass", "classes": classes}) as agent:
            agent.ingest("churn", path)
            counts = model_report(agent).counts
        assert (counts.predictions, counts.rejected) == (3 - rejected, rejected)


def test_a_file_of_the_wrong_kind_is_refused_whole(agent):
    with pytest.raises(UserError, match="--outcomes"):
        agent.ingest("churn", churn_log(50).select("id", "outcome"))
    assert model_report(agent).counts.rejected == 0


def test_a_frame_without_ids_can_be_loaded_twice(agent):
    frame = pd.DataFrame({"prediction": ["stay", "stay", "leave"], "tags": [["a"], [], ["b"]]})
    assert [agent.ingest("churn", frame).accepted for _ in range(2)] == [3, 0]


def test_the_tables_can_be_joined_by_hand(agent):
    log = churn_log(100)
    agent.ingest("churn", log.drop("outcome"))
    agent.ingest("churn", log.select("id", "outcome"), outcomes=True)
    query = """SELECT count(*) FROM predictions p JOIN outcomes o ON o.model = p.model AND o.id = p.id
               WHERE o.outcome = p.prediction"""
    with agent.database.session() as session:
        assert session.execute(sa.text(query)).scalar() == (log["outcome"] == log["prediction"]).sum()


@pytest.mark.long
def test_agents_that_write_and_report_at_once_count_each_row_once(tmp_path, database):
    log = churn_log(3_000)

    def work(part):
        folder = tmp_path / str(part)
        folder.mkdir()
        with open_agent(folder, database) as agent, agent.collector("churn") as collector:
            for rows in log.sample(fraction=0.9 if part > 1 else 1, shuffle=True, seed=part).iter_slices(600):
                for row in rows.iter_rows(named=True):
                    if part % 2:
                        collector.outcome(row["id"], row["outcome"], timestamp=row["timestamp"])
                    else:
                        collector.prediction({}, row["prediction"], id=row["id"], timestamp=row["timestamp"])
                model_report(agent)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with open_agent(tmp_path, database) as agent:
        report = model_report(agent)
    assert (report.counts.predictions, report.counts.labelled, report.counts.unmatched_outcomes) == (
        3_000,
        3_000,
        0,
    )
    assert report.metrics["accuracy"].value == pytest.approx(
        accuracy_score(log["outcome"], log["prediction"])
    )


@pytest.mark.long
def test_new_settings_rebuild_the_summaries(tmp_path, database):
    log = churn_log(2_000)
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", log)
        assert model_report(agent).segments == {}
    with open_agent(
        tmp_path, database, BINARY | {"segments": ["region"], "domain": {"age": {"max": 50}}}
    ) as agent:
        report = model_report(agent)
    north = log.filter(region="north")
    assert report.counts.predictions == 2_000
    assert report.metrics["domain_coverage"].value == pytest.approx((log["age"] <= 50).mean())
    assert report.segments["region"]["north"].metrics["accuracy"].value == pytest.approx(
        accuracy_score(north["outcome"], north["prediction"])
    )


@pytest.mark.long
def test_endless_segment_and_version_values_stay_bounded(tmp_path, database):
    log = churn_log(3_000, span=timedelta(hours=1)).with_columns(region=pl.col("id"), version=pl.col("id"))
    with open_agent(tmp_path, database, BINARY | {"segments": ["region"]}) as agent:
        agent.ingest("churn", log)
        report = model_report(agent)
    for slices, most in ((report.segments["region"], 201), (report.versions, 51)):
        assert len(slices) <= most
        assert sum(found.counts.predictions for found in slices.values()) == 3_000


def test_a_batch_job_that_outruns_the_database_loses_nothing(agent):
    with agent.collector("churn", queue_bytes=100_000) as log:
        for number in range(5_000):
            log.prediction({"age": number}, "stay")
    assert model_report(agent).counts.predictions == 5_000


def test_a_batch_job_is_told_of_records_that_were_set_aside(agent, caplog):
    with agent.collector("churn") as log:
        log.prediction({}, "perhaps")
    assert "perhaps" in caplog.text


def test_a_collector_halves_a_batch_with_too_many_unreadable_records(tmp_path, monkeypatch):
    monkeypatch.setattr("robust_agent.readers.files.bodies.MAX_REJECTED", 3)
    with open_agent(tmp_path, "sqlite:///a.db") as agent, agent.collector("churn") as log:
        log.predictions(prediction=["what"] * 8 + ["stay"])
        assert log.flush(timeout=30)
        counts = model_report(agent).counts
    assert (counts.predictions, counts.rejected) == (1, 8)


def test_a_number_sent_again_as_float32_is_a_repeat(tmp_path, database):
    log = pl.DataFrame({"id": ["a", "b", "c"], "prediction": [0.1, 19.99, 16_777_217.0]})
    with open_agent(tmp_path, database, {"task": "regression"}) as agent:
        agent.ingest("churn", log)
        again = agent.ingest("churn", log.cast({"prediction": pl.Float32}).cast({"prediction": pl.Float64}))
    assert (again.duplicates, again.rejected) == (2, 1)
