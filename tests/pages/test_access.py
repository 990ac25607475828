"""Who may read the pages and send their forms."""

import httpx
import pytest

from robust_agent.server import access
from robust_agent.server.pages import routes
from tests.pages.site import BROKEN, TOKEN, links, recorded

HTML = {"accept": "text/html"}
GUARDED = [
    (method, path.format(model="fine", id="none"))
    for method, path, *_ in routes._VIEWS
    if path != access.SIGN_IN
]


@pytest.fixture(scope="module")
def connection(fleet):
    with httpx.Client(base_url=fleet.url, headers=HTML, trust_env=False) as client:
        yield client


@pytest.fixture
def browser(connection):
    connection.cookies.clear()
    return connection


def test_every_page_and_form_needs_the_token_and_tells_nothing_without(fleet, browser):
    for method, path in [("GET", "/"), ("GET", "/nowhere"), *GUARDED]:
        answer = browser.request(method, path)
        assert (answer.status_code, "Sign in" in answer.text, BROKEN in answer.text) == (401, True, False), (
            path
        )


def test_a_client_that_waits_for_a_challenge_gets_one(browser):
    assert "Basic" in browser.get("/").headers["www-authenticate"]
    assert "Basic" in browser.get("/models/fine", headers={"accept": "*/*"}).headers["www-authenticate"]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://shop.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
    ],
)
def test_another_site_can_send_no_form_even_with_the_token(fleet, headers):
    before = recorded(fleet.agent)
    for path in [access.SIGN_IN, *(path for method, path in GUARDED if method == "POST")]:
        assert fleet.http.post(path, headers=headers).status_code == 403
    assert recorded(fleet.agent) == before


def test_without_fetch_metadata_a_form_is_known_by_its_origin(fleet):
    behind_a_proxy = {"origin": "http://tools.example:81", "x-forwarded-host": "tools.example:81"}
    for headers in ({"origin": fleet.url}, {"origin": "http://public.example"}, behind_a_proxy):
        assert fleet.http.post("/sign-out", headers=headers).status_code == 303


def test_a_session_reads_but_posts_no_record_and_it_ends(browser, monkeypatch):
    assert "set-cookie" not in browser.post("/sign-in", data={"token": "wrong"}).headers
    cookie = browser.post("/sign-in", data={"token": TOKEN}).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, TOKEN in cookie) == (True, True, False)
    assert browser.get("/").status_code == 200
    assert browser.post("/v1/models/fine/predictions", json={"prediction": "stay"}).status_code == 401
    monkeypatch.setattr(access, "_SESSION_SECONDS", -1)
    name, _, ended = browser.post("/sign-in", data={"token": TOKEN}).headers["set-cookie"].partition("=")
    ended = ended.partition(";")[0]
    for value in (ended, f"9{ended}", "", "."):
        assert browser.get("/", headers={"cookie": f"{name}={value}"}).status_code == 401


@pytest.mark.parametrize(
    "back", ["//shop.example", "https://shop.example", "/\\shop.example", "\t//shop.example"]
)
def test_signing_in_leads_to_no_other_site(browser, back):
    answer = browser.post("/sign-in", data={"token": TOKEN, "back": back})
    assert answer.url.join(answer.headers["location"]).netloc == answer.url.netloc


def test_a_long_form_is_refused(browser):
    assert browser.post("/sign-in", data={"token": "x" * 70_000}).status_code == 413


@pytest.mark.parametrize(("prefix", "start"), [("/robust", "/robust/"), ("//shop.example", "/")])
def test_a_proxy_may_name_its_prefix(fleet, prefix, start):
    found = links(fleet.http.get("/", headers={"x-forwarded-prefix": prefix}))
    assert found and all(str(address).startswith(fleet.url + start) for address in found)
