import threading
from datetime import timedelta
from functools import partial

import httpx
import polars as pl
import pytest
from sklearn.metrics import accuracy_score

from robust_agent.core import times
from robust_agent.core.times import BEGINNING, DAY, END, from_datetime
from robust_agent.pipeline import catch_up, frozen, tree
from robust_agent.pipeline.intake import bodies
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.pipeline.intake.load import loading_lock
from robust_agent.pipeline.retention import expire
from robust_agent.server.sidecar import Sidecar
from robust_agent.store import rejects
from tests.support.models import BINARY, model_report, open_agent, with_reference
from tests.support.servers import eventually
from tests.upkeep.looking import assert_same_figures, count, day, days, sql

KEEP = {"retention": {"rows": "3d"}}


def first_kept(agent):
    """The day of the earliest row that is left."""
    model_report(agent)
    return (sql(agent, "SELECT min(timestamp) FROM predictions") - from_datetime(day(0))) // DAY


@pytest.mark.long
def test_old_days_keep_one_digest_and_their_figures(tmp_path, database, set_day, monkeypatch):
    monkeypatch.setattr(tree, "SPLIT_ROWS", 100)
    set_day(6.5)
    log = days(0, 6)
    with open_agent(tmp_path, database) as agent:
        agent.ingest("churn", log.drop("outcome"))
        agent.ingest("churn", log.select("id", "outcome", "timestamp"), outcomes=True)
        before = model_report(agent)
    with open_agent(tmp_path, database, **KEEP) as agent:
        assert_same_figures(model_report(agent), before)
        kept = log.filter(pl.col("timestamp") >= day(3))
        assert count(agent, "predictions") == count(agent, "outcomes") == kept.height
        assert sql(agent, "SELECT sum(rows) FROM blocks") == kept.height
        assert count(agent, f"summaries WHERE span > 0 AND start < {from_datetime(day(3))}") == 3

        widened = model_report(agent, day(1.5), day(4.5))
        inside = log.filter(pl.col("timestamp").is_between(day(1), day(4.5), "left"))
        assert widened.metrics["accuracy"].value == accuracy_score(inside["outcome"], inside["prediction"])
        assert "widened" in widened.notes[0]

        again = agent.ingest("churn", log)
        assert (again.accepted, again.duplicates, again.rejected) == (
            0,
            kept.height,
            log.height - kept.height,
        )
        assert "retention has closed the days before 2026-03-05" in again.problems[0]
        after = model_report(agent)
        assert_same_figures(after, before)
        assert (after.counts.rejected, count(agent, "rejects WHERE record = ''")) == (again.rejected, 1)


def test_the_sidecars_gauges_go_on_once_days_are_frozen(tmp_path, sqlite, set_day):
    set_day(6.5)
    log, model = days(0, 6), with_reference(tmp_path, 1_000)
    with open_agent(tmp_path, sqlite, model, listen="127.0.0.1:0", **KEEP) as agent:
        agent.ingest("churn", log)
        with Sidecar(agent) as sidecar:
            scrape = partial(httpx.get, f"{sidecar.url}/metrics", trust_env=False)
            eventually(lambda: "robust_runs_total{" in scrape().text)
            accuracy = accuracy_score(log["outcome"], log["prediction"])
            assert f'robust_accuracy{{model="churn",window="7d"}} {accuracy}' in scrape().text
        assert first_kept(agent) == 3


def test_a_reference_period_keeps_its_late_labels_when_it_expires(tmp_path, sqlite, set_day):
    log, model = days(0, 4), BINARY | {"reference": {"since": "2026-03-02", "until": "2026-03-04"}}
    right = pl.col("outcome") == pl.col("prediction")
    period = log.filter(pl.col("timestamp") < day(2))
    set_day(4.5)
    with open_agent(tmp_path, sqlite, model, **KEEP) as agent:
        agent.ingest("churn", log.with_columns(outcome=pl.when(right).then("outcome")))
        model_report(agent)
        agent.ingest("churn", log.filter(~right).select("id", "outcome"), outcomes=True)
        set_day(6.5)
        assert first_kept(agent) == 3
        before = model_report(agent).reference["accuracy"].value
        assert before == accuracy_score(period["outcome"], period["prediction"])


def test_a_backfill_goes_in_piece_by_piece(tmp_path, sqlite, set_day):
    set_day(400)
    with open_agent(tmp_path, sqlite, **KEEP) as agent:
        model_report(agent)
        for piece in days(0, 4).iter_slices(300):
            assert agent.ingest("churn", piece).rejected == 0
            model_report(agent)
        assert first_kept(agent) == 3
        set_day(402)
        assert (model_report(agent).counts.labelled, count(agent, "predictions"), count(agent, "blocks")) == (
            800,
            0,
            0,
        )


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({}, 7),
        ({"outcomes": {"wait": "5d"}}, 4),
        ({"goals": [{"name": "g", "metric": "f1", "min": 0.5, "window": "9d"}]}, 7),
        ({"reference": {"since": "2026-03-04", "until": "2026-03-11"}}, 2),
        ({"reference": {"since": "2026-03-04", "until": "2026-03-06"}}, 7),
        ({"reference": {"since": "2026-03-04", "until": "2026-04-01"}}, 0),
    ],
)
def test_rows_that_are_needed_stay(tmp_path, sqlite, set_day, settings, first):
    set_day(10.5)
    with open_agent(tmp_path, sqlite, BINARY | settings, **KEEP) as agent:
        agent.ingest("churn", days(0, 10, rows=50))
        assert first_kept(agent) == first_kept(agent) == first


def test_rows_stay_for_the_detectors_a_load_and_a_trial(tmp_path, sqlite, set_day):
    set_day(10.5)
    with open_agent(tmp_path, sqlite) as agent, agent.database.session() as loader:
        agent.ingest("churn", days(0, 10, rows=20))
        with catch_up.job_context(agent.database, "churn", agent.config.model("churn")) as work:
            catch_up.catch_up(work, detect=False)
            expire(work, DAY, None)
            catch_up.catch_up(work)
            with loader.lock(loading_lock("churn")):
                expire(work, DAY, None)
            assert work.progress.frozen_until == BEGINNING
            expire(work, DAY, from_datetime(day(2.5)))
            assert work.progress.frozen_until == from_datetime(day(2))


@pytest.mark.long
def test_a_commit_in_flight_holds_its_day_open(tmp_path, database, set_day):
    set_day(6.5)
    late = bodies.records_delivery("predictions", days(1, 1, rows=1).to_dicts(), "test")
    with open_agent(tmp_path, database) as agent, agent.database.session() as sender:
        agent.ingest("churn", days(0, 6, rows=20))
        with agent.caught_up("churn") as work:
            retention = threading.Thread(target=expire, args=(work, 3 * DAY, None))
            with sender.transaction():
                Intake("churn", work.model, [late], work.clock).write(sender, "live")
                retention.start()
                retention.join(0.3)
            retention.join()
            assert work.progress.frozen_until == from_datetime(day(1))
        assert model_report(agent).counts.predictions == 121


@pytest.mark.long
def test_an_outcome_stays_while_a_kept_row_awaits_it(tmp_path, database, set_day):
    set_day(6.5)
    rows = [
        {"id": "a", "timestamp": day(0), "outcome": "stay"},
        {"id": "a", "timestamp": day(5), "version": "v2"},
        {"id": "b", "timestamp": day(0), "outcome_id": "case"},
        {"id": "c", "timestamp": day(5), "outcome_id": "case"},
    ]
    with open_agent(tmp_path, database, **KEEP) as agent:
        agent.ingest("churn", pl.DataFrame(rows).with_columns(prediction=pl.lit("stay")))
        outcome = pl.DataFrame({"id": ["case"], "outcome": ["leave"], "timestamp": [day(1)]})
        agent.ingest("churn", outcome, outcomes=True)
        assert first_kept(agent) == 5
        with agent.caught_up("churn") as work:
            (kept,) = work.rows(BEGINNING, END)
        assert dict(kept.select("id", "outcome").rows()) == {"a": "stay", "c": "leave"}
        for moment in (8.4, 10):
            set_day(moment)
            model_report(agent)
        assert (model_report(agent).counts.labelled, count(agent, "outcomes")) == (4, 0)


@pytest.mark.long
def test_leftovers_expire_and_the_count_of_drops_stands(tmp_path, database, set_day):
    def report_drops(**totals):
        with agent.database.session() as session:
            for collector, total in totals.items():
                rejects.note_drops(session, "churn", collector, {"full": total}, times.now())

    set_day(6.5)
    log = days(0, 6, rows=20)
    with open_agent(tmp_path, database, **KEEP) as agent:
        agent.ingest("churn", log.drop("outcome"))
        report_drops(gone=5, also_gone=2, alive=10)
        assert first_kept(agent) == 3
        assert (
            agent.ingest("churn", log[:2].select("id", "outcome", "timestamp"), outcomes=True).rejected == 2
        )
        agent.ingest("churn", log[:5].select("id", "outcome"), outcomes=True)
        assert model_report(agent).counts.unmatched_outcomes == 5
        for moment in (9, 11, 12):
            set_day(moment)
            report_drops(alive=10)
            assert model_report(agent).counts.dropped == {"full": 17}
        left = [
            count(agent, table) for table in ("outcomes", "unmatched_outcomes", "rejects", "collector_drops")
        ]
        assert left == [0, 0, 0, 2]


@pytest.mark.long
def test_frozen_days_are_left_out_only_while_they_do_not_fit(tmp_path, sqlite, set_day):
    def read(model):
        with open_agent(tmp_path, sqlite, model, **KEEP) as agent:
            report = model_report(agent)
            with agent.caught_up("churn") as work:
                return report.counts.predictions, " ".join(frozen.notes(work, BEGINNING, END))

    set_day(6.5)
    log, model = days(0, 6), with_reference(tmp_path, rows=500)
    old = log.filter(pl.col("timestamp") < day(3)).height
    with open_agent(tmp_path, sqlite, model) as agent:
        agent.ingest("churn", log)
    assert read(model) == (1200, "")
    rows, note = read({"task": "multiclass", "classes": ["pause", "leave", "stay"]})
    assert (rows, note.partition(":")[0]) == (1200 - old, f"{old} expired rows are left out")
    rows, note = read(model | {"features": {"numeric": ["age"]}, "segments": ["region"]})
    assert rows == 1200 and "drift distances" in note and "segments" in note


def test_other_inputs_under_one_reference_drop_the_frozen_histograms(tmp_path, sqlite, set_day):
    set_day(6.5)
    model = with_reference(tmp_path, rows=500)
    with open_agent(tmp_path, sqlite, model, **KEEP) as agent:
        agent.ingest("churn", days(0, 6))
        assert first_kept(agent) == 3
    with open_agent(tmp_path, sqlite, model | {"features": {"numeric": ["spend"]}}, **KEEP) as agent:
        whole, kept = (model_report(agent, since).drift.features for since in (day(0), day(3)))
        assert whole == kept and list(whole) == ["spend"]


@pytest.mark.long
def test_size_stays_flat_under_steady_traffic(tmp_path, database, set_day):
    def size():
        if database.startswith("sqlite"):
            sql(agent, "PRAGMA wal_checkpoint(TRUNCATE)")
            return (tmp_path / "test.db").stat().st_size
        sql(agent, "VACUUM predictions, block_data, blocks")  # as autovacuum would, in a minute
        return sql(
            agent, "SELECT pg_total_relation_size('predictions') + pg_total_relation_size('block_data')"
        )

    sizes = []
    with open_agent(tmp_path, database, retention={"rows": "1d"}) as agent:
        for number in range(7):
            set_day(number + 1.5)
            agent.ingest("churn", days(number, 1, rows=2000))
            with agent.caught_up("churn"):
                sizes.append(size())
    assert max(sizes[4:]) < 1.2 * max(sizes[:4])


def test_sqlite_shrinks(tmp_path, sqlite, set_day):
    set_day(2)
    with open_agent(tmp_path, sqlite, **KEEP) as agent:
        agent.ingest("churn", days(0, 2, rows=15_000))
        with agent.caught_up("churn"):
            full = sql(agent, "PRAGMA page_count") * sql(agent, "PRAGMA page_size")
        set_day(9)
        assert model_report(agent, timedelta(days=30)).counts.predictions == 30_000
        assert (tmp_path / "test.db").stat().st_size < full / 3
