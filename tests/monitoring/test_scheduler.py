"""When the jobs run, what they keep from the run before, and what one model can do to another."""

import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import httpx
import polars as pl
import pytest
import sqlalchemy as sa
from msgspec.structs import replace
from polars.exceptions import PanicException

from robust_agent import Agent
from robust_agent.core import times
from robust_agent.core.errors import StoreError
from robust_agent.core.times import DAY, MINUTE, SECOND
from robust_agent.pipeline.intake import bodies
from robust_agent.sections import measuring
from robust_agent.server import scheduler
from robust_agent.server.sidecar import Sidecar
from robust_agent.store import batches
from robust_agent.store.schema import model_state
from tests.monitoring.scrapes import Scrape
from tests.support.models import BINARY, churn_log, days_ago, open_agent, settings, with_reference
from tests.support.servers import eventually

SQLITE = "sqlite:///test.db"


@pytest.fixture(autouse=True)
def no_measuring_by_the_clock_alone(monkeypatch):
    monkeypatch.setattr(measuring, "_KEPT_AT_MOST", 2**200)


@contextmanager
def running(watcher):
    watcher.scheduler.start()
    try:
        yield watcher
    finally:
        watcher.scheduler.stop()
        watcher.scheduler.join()


def measure_afresh(agent):
    with agent.caught_up("churn") as work:
        return measuring.compute_results(work, agent.config.windows, agent.config.interval, None)


def test_an_idle_run_measures_and_stores_nothing_anew(tmp_path, watch, monkeypatch):
    goals = [{"name": "floor", "metric": "recall", "min": 0.5}]
    with open_agent(tmp_path, SQLITE, with_reference(tmp_path, 500, goals=goals)) as agent:
        agent.ingest("churn", churn_log(200, start=days_ago(4), span=timedelta(days=2)))
        watcher = watch(agent)
        watcher.run()
        before = watcher.scheduler.status.models["churn"]
        monkeypatch.delattr("robust_agent.sections.stored.read_window")
        watcher.run()
    after = watcher.scheduler.status.models["churn"]
    assert after.results is before.results
    assert after.run.number == before.run.number + 1


def test_records_set_aside_reach_a_kept_verdict(tmp_path, watch):
    goals = [{"name": "floor", "metric": "accuracy", "min": 0.5}]
    log, verdicts = churn_log(300, start=days_ago(4), span=timedelta(days=2)), []
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": goals}) as agent:
        agent.ingest("churn", log)
        watcher = watch(agent)
        for records in ([], [{"id": number, "prediction": "what"} for number in range(100)]):
            with agent.database.session() as session:
                bodies.store(
                    "predictions", session, "churn", agent.config.model("churn"), [bodies.Body(records)]
                )
            watcher.run()
            verdicts.append(watcher.scheduler.status.models["churn"].results.goals[0].verdict)
    assert verdicts == ["met", "undecided"]


@pytest.mark.long
@pytest.mark.parametrize("outcomes", [{}, {"wait": "20m", "default": "stay"}])
def test_what_is_kept_equals_what_would_be_measured_afresh(tmp_path, watch, clock, outcomes):
    """Sparse rows come of age, leave windows and arrive from the future; some are labelled or corrected."""
    goals = [{"name": "floor", "metric": "accuracy", "min": 0.5, "window": "45m"}]
    model = BINARY | {"outcomes": outcomes, "goals": goals}
    start = times.now()
    clock.real = lambda: start
    log = churn_log(8, start=days_ago(1 / 24), span=timedelta(hours=2))
    with open_agent(tmp_path, SQLITE, model, windows=["30m", "2h"]) as agent:
        agent.ingest("churn", log.drop("outcome"))
        watcher = watch(agent)
        for step in range(20):
            if step in (3, 8):
                labels = log.select("id", outcome=pl.lit("leave" if step == 3 else "stay"))
                agent.ingest("churn", labels.head(6), outcomes=True)
            if step == 12:
                agent.ingest("churn", log.tail(3), version="candidate", shadow=True)
            watcher.run(later=5 * MINUTE)
            kept, afresh = watcher.scheduler.status.models["churn"].results, measure_afresh(agent)
            assert (kept.windows, kept.goals) == (afresh.windows, afresh.goals), step


def test_models_that_hang_or_fail_spare_the_others(tmp_path, watch, monkeypatch):
    release, usual = threading.Event(), scheduler.bring_up_to_date

    def troubled(work, retention):
        if work.name == "fails":
            raise ZeroDivisionError
        if work.name.startswith("hangs"):
            release.wait()
        usual(work, retention)

    monkeypatch.setattr(scheduler, "bring_up_to_date", troubled)
    monkeypatch.setattr(scheduler, "_PATIENCE_SECONDS", 0.05)
    models = {name: dict(BINARY) for name in ("hangs-1", "hangs-2", "hangs-3", "fails", "well")}
    (tmp_path / "many.yaml").write_text(settings(SQLITE, models, interval="1s"))
    with Agent.open(tmp_path / "many.yaml") as agent, running(watch(agent)) as watcher, ExitStack() as stack:
        stack.callback(release.set)
        eventually(lambda: (watcher.scrape().one("runs_total", model="well") or 0) >= 2)
        scrape = watcher.scrape()
    assert scrape.by("results_current", "model") == {name: name == "well" for name in models}
    assert scrape.by("job_failing", "model", job_name="metrics") == {"fails": 1, "well": 0}


def figures(watcher):
    """All but the record of the latest run, which reaches the other agents a moment later."""
    return [s for s in watcher.scrape().samples if not s.name.startswith(("robust_run", "robust_job_last"))]


@pytest.mark.long
def test_agents_on_one_database_run_once_an_interval_and_answer_alike(tmp_path, watch, postgres, monkeypatch):
    starts, usual = [], scheduler.bring_up_to_date
    monkeypatch.setattr(
        scheduler, "bring_up_to_date", lambda work, r: (starts.append(work.clock), usual(work, r))
    )
    address = postgres.new_database()
    with ExitStack() as stack:
        agents = [stack.enter_context(open_agent(tmp_path, address, interval="1s")) for _ in range(3)]
        agents[0].ingest("churn", churn_log(100, start=days_ago(3), span=timedelta(days=1)))
        first, *others = watchers = [watch(agent) for agent in agents]
        for watcher in watchers:
            stack.enter_context(running(watcher))
        eventually(lambda: len(starts) >= 3 and all(figures(other) == figures(first) for other in others))
        assert first.scrape().one("window_predictions", window="7d") == 100
        first.scheduler.stop()
        runs = len(starts)
        eventually(lambda: (others[0].scrape().one("runs_total") or 0) > runs)
    assert len({start // SECOND for start in starts}) == len(starts)


def test_answers_are_counted_by_route_and_code(tmp_path):
    with (
        open_agent(tmp_path, SQLITE, listen="127.0.0.1:0") as agent,
        Sidecar(agent, "token") as sidecar,
        httpx.Client(base_url=sidecar.url, auth=("", "token"), trust_env=False) as http,
    ):
        http.post("/v1/models/churn/kserve", content=b"no event")
        http.post("/v1/models/churn/kserve", auth=("", "wrong"))
        http.post("/v1/models/unknown/predictions", json={})
        http.get("/no/such/page")
        scrape = Scrape(http.get("/metrics").content)
    counted = [sample for sample in scrape.samples if sample.name == "robust_http_requests_total"]
    assert {(s.labels["route"], s.labels["code"]): s.value for s in counted if s.value} == {
        ("/v1/models/{model}/kserve", "400"): 1,
        ("/v1/models/{model}/kserve", "401"): 1,
        ("/v1/models/{model}/predictions", "404"): 1,
        ("other", "404"): 1,
    }
    assert scrape.one("http_requests_total", route="/v1/models/{model}/outcomes", code="503") == 0


@pytest.fixture
def with_rows(tmp_path):
    with open_agent(tmp_path, SQLITE, windows=["7d"]) as agent:
        agent.ingest("churn", churn_log(100, start=days_ago(3), span=timedelta(days=1)))
        yield agent


def rows_shown(scrape):
    rows = scrape.one("window_predictions")
    assert scrape.one("results_current") == (rows is not None)
    return rows


def as_read_by(watcher):
    watcher.scheduler._tick()
    return watcher.scrape()


@pytest.mark.parametrize("jump", [3650 * DAY, 8 * DAY, -3650 * DAY])
def test_a_clock_that_jumps_and_is_put_right_stalls_nothing(with_rows, watch, clock, jump):
    worker, reader = watch(with_rows), watch(with_rows, run_jobs=False)
    assert rows_shown(worker.run()) == rows_shown(as_read_by(reader)) == 100
    clock.ahead += jump
    assert rows_shown(as_read_by(reader)) is None
    assert rows_shown(worker.run()) == rows_shown(as_read_by(reader)) == 0
    clock.ahead -= jump
    assert rows_shown(as_read_by(reader)) is None
    assert rows_shown(worker.run(later=1)) == rows_shown(as_read_by(reader)) == 100


@pytest.mark.long
@pytest.mark.parametrize("name", ["run", "results"])
@pytest.mark.parametrize("damage", [b"", b"\xc1", b"\x81\xa5basis\xa1\xff", b"\x81\xa4jobs\x81\xa1\xff\x90"])
def test_what_cannot_be_decoded_is_not_shown_and_is_replaced(with_rows, watch, name, damage):
    watch(with_rows).run()
    with with_rows.database.session() as session:
        session.execute(sa.update(model_state).where(model_state.c.name == name).values(value=damage))
    reader = watch(with_rows, run_jobs=False)
    scrape = as_read_by(reader)
    assert (rows_shown(scrape), scrape.one("database_up")) == (None, 1)
    assert rows_shown(watch(with_rows).run()) == rows_shown(as_read_by(reader)) == 100


def panic(*_):
    raise PanicException("out of bounds")


@pytest.mark.long
def test_a_failed_section_fails_until_it_works_and_its_count_stays(with_rows, watch, monkeypatch):
    watcher = watch(with_rows)
    with monkeypatch.context() as patch:
        patch.setattr("robust_agent.sections.contents.performance.contrast", None)
        watcher.run()
        scrape = watcher.run()
    assert (scrape.one("job_failing", job_name="performance"), scrape.one("accuracy")) == (1, None)
    scrape = watcher.run()
    assert (scrape.one("job_failures_total", job_name="performance"), rows_shown(scrape)) == (2, 100)


def test_a_panic_in_a_job_is_a_failure_like_any_other(with_rows, watch, monkeypatch):
    watcher = watch(with_rows)
    watcher.run()
    monkeypatch.setattr(scheduler, "bring_up_to_date", panic)
    scrape = watcher.run()
    assert (rows_shown(scrape), scrape.one("job_failing", job_name="metrics")) == (None, 1)


def test_the_scheduler_outlives_a_panic(with_rows, watch, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "_POLL", SECOND // 20)
    watcher = watch(with_rows)
    watcher.scheduler.health.check = panic
    with running(watcher):
        eventually(lambda: "out of bounds" in caplog.text)
        del watcher.scheduler.health.check
        eventually(lambda: rows_shown(watcher.scrape()) == 100)


def test_a_reload_cuts_jobs_short_and_a_removed_model_does_not_come_back(with_rows, watch, monkeypatch):
    under_way, usual = [], scheduler.bring_up_to_date

    def until_stopped(work, *settings):
        if len(under_way) < 2:
            under_way.append(work.name)
            work.stop.wait()
        usual(work, *settings)

    monkeypatch.setattr(scheduler, "bring_up_to_date", until_stopped)
    monkeypatch.setattr(scheduler, "_POLL", SECOND // 20)
    config = with_rows.config
    with_rows.config = replace(config, models=config.models | {"retired": config.models["churn"]})
    with running(watch(with_rows)) as watcher:
        eventually(lambda: len(under_way) == 2)
        watcher.scheduler.follow(replace(config, windows=("5d",), interval=DAY))
        eventually(lambda: watcher.scrape().one("window_predictions", model="churn"))
    scrape = watcher.scrape()
    assert scrape.by("window_predictions", "window") == {"5d": 100}
    assert scrape.by("runs_total", "model") == scrape.by("results_current", "model") == {"churn": 1}


@pytest.mark.long
def test_of_two_agents_with_different_settings_the_later_has_the_jobs(tmp_path, database, watch, monkeypatch):
    rebuilds, queue_again = [], batches.queue_again
    monkeypatch.setattr(batches, "queue_again", lambda *args: (rebuilds.append(1), queue_again(*args)))
    by_region = BINARY | {"segments": ["region"]}
    with open_agent(tmp_path, database) as old_agent, open_agent(tmp_path, database, by_region) as new_agent:
        old_agent.ingest("churn", churn_log(300, start=days_ago(7)))
        old, new = watch(old_agent), watch(new_agent)

        def segments_shown(watcher):
            return list(watcher.run().by("segment_predictions", "segment", window="7d", value="west"))

        assert segments_shown(old) == []
        assert [segments_shown(watcher) for watcher in (new, old) * 3] == [["region"]] * 6
        assert (len(rebuilds), old.scheduler.claims.lost, new.scheduler.claims.lost) == (2, {"churn"}, set())
        with (
            old_agent.database.session() as session,
            pytest.raises(StoreError, match="different configuration"),
        ):
            old.scheduler.claims.check(session, old_agent.config, "churn")
        assert [segments_shown(old) for _ in range(4)][-1] == []
        assert (len(rebuilds), old.scheduler.claims.lost) == (3, set())


def test_agents_whose_reference_files_differ_do_not_keep_replacing_the_reference(tmp_path, database, watch):
    with ExitStack() as stack:
        watchers = []
        for rows in (300, 400):
            (folder := tmp_path / str(rows)).mkdir()
            watchers.append(
                watch(stack.enter_context(open_agent(folder, database, with_reference(folder, rows))))
            )
        for watcher in watchers * 3:
            watcher.run()
        references = watchers[1].agent.report().models["churn"].references
    assert [(reference.rows, reference.in_force) for reference in references] == [(300, False), (400, True)]
