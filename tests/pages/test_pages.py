"""What the sidecar's pages say, without a browser."""

import io
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

from robust_agent.evidence.pack import verify_pack
from robust_agent.store import state
from robust_agent.store.removal import EXPLANATIONS
from tests.pages import site
from tests.pages.site import BROKEN, ODD, episode_of, links, markup, recorded, texts
from tests.support.models import BINARY
from tests.support.servers import eventually

MODEL = f"/models/{BROKEN}"


def first_cells(answer):
    return texts(answer, "td", after=r"<tr[^>]*>\s*")


def test_the_list_has_the_most_urgent_first_and_no_trouble_is_green(fleet):
    listed = [cell for cell in first_cells(fleet.http.get("/")) if not cell.startswith("decided")]
    assert listed[:2] == ["silent silent", "failing calls failing"]
    assert sorted(listed[2:4]) == [f"{BROKEN} violated", "hourly violated"]
    assert listed[4:] == ["new undecided", "fine met"]


@pytest.mark.parametrize("window", ["", "since=5d&until=1d"])
def test_no_window_is_met_while_the_alert_fires(fleet, window):
    assert 'robust_goal_paging{goal="floor",model="hourly"} 1' in fleet.http.get("/metrics").text
    answer = fleet.http.get(f"/?model=hourly&{window}")
    assert texts(answer, "h1") == ["hourly violated"]
    assert "violated over the last 1h floor" in texts(answer, "h3")
    assert "is met" not in " ".join(texts(answer, "header"))


@pytest.mark.long
def test_every_link_leads_to_a_page_and_reading_records_nothing(fleet):
    before, waiting, seen = recorded(fleet.agent), [fleet.http.get(f"{MODEL}?since=5d")], set()
    while waiting:
        for address in links(waiting.pop()):
            kind = address.path, address.params.get("show")
            if address.path.startswith(MODEL) and kind not in seen:
                seen.add(kind)
                waiting.append(answer := fleet.http.get(address))
                assert (answer.status_code, "job failed" in answer.text) == (200, False), address
                assert "<img" not in markup(answer) or address.path.endswith(".csv")
    assert len(seen) >= 15
    assert recorded(fleet.agent) == before


def test_the_worst_segment_comes_first_and_leads_to_its_own_rows(fleet):
    rows, answer = fleet.rows[BROKEN].filter(shop=ODD), fleet.http.get(f"{MODEL}/segments?since=8d")
    assert first_cells(answer)[0] == f"{ODD} violated"
    segment = fleet.http.get(next(address for address in links(answer) if address.params.get("value") == ODD))
    assert texts(segment, "h1") == [f"shop {ODD}"]
    assert texts(segment, "dd")[0].startswith("0.000")
    assert f"{rows.height} predictions" in texts(segment, "header")[0]
    listed = fleet.http.get(
        next(
            address for address in links(segment) if "by" in address.params and address.path.endswith("rows")
        )
    )
    assert first_cells(listed) == rows["id"].reverse().head(50).to_list()


def test_wrong_rows_are_filtered_and_downloaded(fleet):
    asked = {"show": "wrong", "where": "age > 55 AND region = 'north'", "since": "8d"}
    expected = fleet.rows[BROKEN].filter(
        pl.col("age") > 55, pl.col("prediction") != pl.col("outcome"), region="north"
    )
    assert 5 < expected.height < 50
    assert sorted(first_cells(fleet.http.get(f"{MODEL}/rows", params=asked))) == sorted(expected["id"])
    file = pl.read_csv(io.BytesIO(fleet.http.get(f"{MODEL}/rows.csv", params=asked).content))
    assert sorted(file["id"]) == sorted(expected["id"])


def test_a_search_that_was_cut_short_says_so_and_can_go_on(fleet, monkeypatch):
    monkeypatch.setattr("robust_agent.server.pages.rows._QUICK_SECONDS", -1)
    answer = fleet.http.get(f"{MODEL}/rows?show=wrong")
    assert "were searched" in answer.text
    whole = fleet.http.get(next(address for address in links(answer) if address.path.endswith("search")))
    assert (len(first_cells(whole)), "were searched" in whole.text) == (50, False)


@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        ("/nowhere", 404, "no page at this address"),
        ("/?since=banana", 400, "'banana' is not a time"),
        ("/?model=<b>", 404, "no model is named '<b>'"),
        ("/models/fine?since=1h&until=2h", 400, "the window is empty"),
        ("/models/fine?since=9999-12-30&until=9999-12-31", 400, "the years 1000 to 9000"),
        ("/models/fine/episodes/none", 404, "no episode"),
        ("/models/fine/segment?by=age&value=1", 404, "no segment"),
        ("/models/fine/rows?where=agee>1", 400, "did you mean 'age'"),
        ("/models/fine/rows?show=best", 400, "wrong or unusual"),
        ("/models/fine/pack", 405, "Method Not Allowed"),
    ],
)
def test_an_error_is_a_page_that_names_its_cause(fleet, address, status, cause):
    answer = fleet.http.get(address)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert cause in texts(answer, "main")[0]
    assert answer.headers["content-security-policy"].startswith("default-src 'none'")


def test_routes_for_programs_keep_their_errors_in_json(fleet):
    assert "banana" in fleet.http.get("/v1/report?since=banana").json()["error"]
    assert fleet.http.get("/v1/nowhere").json() == {"error": "Not Found"}


def test_an_empty_window_leads_to_the_latest_rows(fleet):
    empty = fleet.http.get("/models/silent?since=1d")
    latest = fleet.http.get(next(address for address in links(empty) if "until" in address.params))
    times = fleet.rows["silent"]["timestamp"]
    assert f": {(times > times.max() - timedelta(days=1)).sum()} predictions" in latest.text


def test_a_pack_is_downloaded_and_its_name_vouches_for_it(fleet, tmp_path):
    answer = fleet.http.post("/models/fine/pack", data={"since": "30d"})
    (tmp_path / "pack.zip").write_bytes(answer.content)
    head = re.search(r"fine-(\w+)\.zip", answer.headers["content-disposition"])[1]
    assert verify_pack(tmp_path / "pack.zip", head).problem is None


def test_a_refused_decision_records_nothing(fleet):
    before, answer = (
        recorded(fleet.agent),
        fleet.http.post(f"{episode_of(fleet, BROKEN)}/ack", data={"note": "x" * 3000}),
    )
    assert (answer.status_code, "may have 2,000" in answer.text) == (400, True)
    assert recorded(fleet.agent) == before


def test_a_lone_model_is_the_front_page_and_its_first_steps_work(tmp_path):
    with site.serving(tmp_path, {"churn": BINARY}, {}) as lone:
        *_, curl = texts(lone.http.get("/"), "pre")
        path, body = re.search(r"(/v1/\S+).* -d '(.*)'", curl).groups()
        assert lone.http.post(path, content=body).json()["accepted"] == 1
        assert "1 prediction," in lone.http.get("/").text


def test_pages_that_follow_each_other_do_not_keep_the_jobs_out(tmp_path):
    """A reader waits for the lock throughout. The jobs must queue for it too, and not try again later."""
    with site.serving(tmp_path, {"churn": BINARY}, {}) as lone, ThreadPoolExecutor(1) as pool:
        scheduler = lone.sidecar._scheduler
        with lone.agent.caught_up("churn"):
            page = pool.submit(lone.http.get, "/")
            eventually(lambda: scheduler.status.readers)
            scheduler.run_soon("churn")
            time.sleep(0.3)
            assert "churn" in scheduler._under_way
        assert page.result().status_code == 200
        eventually(lambda: 'robust_runs_total{model="churn"} 2' in lone.http.get("/metrics").text)


@pytest.mark.long
def test_the_headline_has_the_cause_at_the_first_visit_or_leads_to_it(tmp_path):
    def headline():
        return running.http.get("/models/decided"), texts(running.http.get("/models/decided"), "header")[-1]

    models, rows = ({"decided": its["decided"]} for its in site.fleet())
    with site.serving(tmp_path, models, rows) as running:
        _, first = headline()
        with running.agent.database.session() as session, session.transaction():
            state.delete(session, "decided", EXPLANATIONS)
        answer, waiting = headline()
        assert "The cause is not known yet. Work it out" in waiting
        explained = running.http.get(next(its for its in links(answer) if its.path.endswith("explanation")))
        (cause,) = texts(explained, "p", after='<div class="card">\\s*')
        assert "spend" in cause and cause in first and "not known yet" not in first
