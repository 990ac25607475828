"""One odd event or moment must not hold up the job that joins KServe's halves."""

import pytest
import sqlalchemy as sa

from robust_agent.core import times
from robust_agent.pipeline.intake.halves import insert_half
from robust_agent.store.schema import kserve_halves
from tests.readers.serving.test_kserve import ONE_ROW, half
from tests.support.models import BINARY, days_ago, model_report, open_agent

ANSWER = {"predictions": ["stay"]}
YEAR = 365 * times.DAY


@pytest.fixture
def agent(tmp_path, database):
    with open_agent(tmp_path, database, BINARY) as agent:
        yield agent


def store(agent, call, request=ONE_ROW, response=ANSWER, received=None, moments=("", "")):
    with agent.database.session() as session, session.transaction():
        for side, body, moment in zip(("request", "response"), (request, response), moments, strict=True):
            if body:
                insert_half(session, "churn", half(side, body, id=call, time=moment), received or times.now())


@pytest.mark.long
def test_odd_calls_are_set_aside_and_the_others_count(agent):
    store(agent, "first")
    store(agent, "damaged")
    store(agent, "wide", {"instances": [{f"f{n}": 1 for n in range(20_000)}]})
    store(agent, "huge", response={"predictions": [{"label": 10**400, "score": 10**400}]})
    store(agent, "last")
    with agent.database.session() as session, session.transaction():
        damaged = kserve_halves.c.call == half("request", ONE_ROW, id="damaged").key
        session.execute(sa.update(kserve_halves).where(damaged).values(half=b"\xc1"))
    counts = model_report(agent).counts
    assert (counts.predictions, counts.rejected) == (2, 3)


def test_a_call_that_breaks_intake_is_found_among_the_others(agent, monkeypatch):
    from robust_agent.pipeline import kserve

    def delivery(kind, records, source, real=kserve.records_delivery):
        if any(record["id"] == "c3" for record in records):
            raise OverflowError("too large")
        return real(kind, records, source)

    monkeypatch.setattr(kserve, "records_delivery", delivery)
    for number in range(7):
        store(agent, f"c{number}")
    counts = model_report(agent).counts
    assert (counts.predictions, counts.rejected) == (6, 1)


def test_events_with_impossible_times_are_dated_by_their_arrival(agent):
    now = days_ago(0.001).isoformat()
    for call, moment in enumerate(["9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z", "1970-01-01T00:00:05Z"]):
        store(agent, f"c{call}", moments=(moment, moment))
    store(agent, "stepped", moments=(now, days_ago(-400).isoformat()))
    report = model_report(agent, since="1h")
    assert report.counts.predictions == 4
    assert "latency_p95" not in report.metrics or report.metrics["latency_p95"].value is None


def test_halves_that_came_while_the_clock_was_ahead_do_not_wait_for_that_time(agent, monkeypatch):
    now = times.now()
    store(agent, "whole", received=now + YEAR)
    store(agent, "lone", response=None, received=now + YEAR)
    model_report(agent)
    monkeypatch.setattr(times, "now", lambda: now + 20 * times.MINUTE)
    report = model_report(agent, since="1h")
    assert (report.counts.predictions, report.metrics["error_rate"].value) == (2, 0.5)
