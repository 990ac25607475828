"""When the jobs run, what they keep from the run before, and what one model can do to another."""

import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import httpx
import polars as pl
import pytest

from robust_agent import Agent, times
from robust_agent.assess import measuring
from robust_agent.intake import bodies
from robust_agent.server import scheduler
from robust_agent.server.sidecar import Sidecar
from robust_agent.times import MINUTE, SECOND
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
        monkeypatch.delattr("robust_agent.assess.stored.read_window")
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
