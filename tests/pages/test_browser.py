"""The pages in headless Chromium, behind a proxy with a prefix. An error or an outside request fails."""

from urllib.parse import parse_qs, quote, urlsplit

import pytest
from playwright.sync_api import expect

from tests.pages import site
from tests.pages.site import BROKEN, ODD, TOKEN, episode_of
from tests.render.browser import CHROMIUM, chromium
from tests.support.servers import eventually

MODEL = f"models/{quote(BROKEN)}"


@pytest.fixture(scope="module")
def signed_in(fleet):
    if not CHROMIUM:
        pytest.skip("chromium is not on the PATH")
    with site.proxy(fleet.url) as root, chromium() as browser:
        page, trouble = browser.new_page(base_url=root), []
        page.goto("models/fine/rows?show=wrong")
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda request: request.url.startswith(root) or trouble.append(request.url))
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Wrong rows, the surest first")
        assert [cookie["path"] for cookie in page.context.cookies()] == [site.PREFIX]
        yield page, trouble


@pytest.fixture
def page(signed_in):
    page, trouble = signed_in
    page.set_viewport_size({"width": 1200, "height": 800})
    yield page
    assert trouble == []


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.press("Enter")


def asked(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


@pytest.mark.long
def test_the_keyboard_leads_from_the_list_to_rows_and_the_window_stays(page):
    page.goto("")
    follow(page, BROKEN)
    page.get_by_text("Dates").press("Enter")
    page.get_by_label("From").fill("5d")
    follow(page, "Show", "button")
    follow(page, ODD)
    follow(page, "Wrong rows")
    page.get_by_label("Filter").fill("age > 45")
    follow(page, "Filter", "button")
    assert asked(page) == {"since": "5d", "show": "wrong", "by": "shop", "value": ODD, "where": "age > 45"}
    assert page.get_by_role("cell", name="onerror").count() == page.locator("tbody tr").count() > 0


def test_a_chart_gives_its_values_to_the_keyboard_and_a_drag_chooses_the_window(page, fleet):
    page.goto("models/fine?since=8d")
    chart, rows = page.locator("figure", has_text="In each period"), fleet.rows["fine"]
    periods = rows.group_by(rows["timestamp"].dt.truncate("6h")).len().sort("timestamp").rows()
    for key, (start, count) in (("Home", periods[0]), ("ArrowRight", periods[1]), ("End", periods[-1])):
        chart.locator(".plot").press(key)
        expect(chart.get_by_role("status")).to_contain_text(f"{start:%Y-%m-%d %H:%M} UTC: {count} prediction")
    box = chart.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 20, steps=2)
    with page.expect_navigation():
        page.mouse.up()
    assert f"{periods[6][0]:%FT%T}" < asked(page)["since"] < asked(page)["until"] < f"{periods[-8][0]:%FT%T}"


@pytest.mark.long
def test_an_episode_is_explained_acknowledged_and_accepted(page, fleet):
    page.goto(episode_of(fleet, "decided").lstrip("/"))
    expect(page.locator(".causes")).to_contain_text("Broken input: spend", timeout=60_000)
    page.get_by_label("Your name").fill("on call")
    page.get_by_label("Note").fill(ODD)
    follow(page, "Acknowledge", "button")
    expect(page.locator(".handled")).to_contain_text(f"Note: {ODD}")
    eventually(lambda: "Acknowledged" in fleet.http.get("/").text)
    page.get_by_text("Or accept it").press("Enter")
    follow(page, "Accept", "button")
    expect(page.locator(".handled")).to_contain_text("Accepted as the new normal by on call")
    assert {"acknowledgement", "acceptance"} <= set(site.recorded(fleet.agent))


@pytest.mark.long
def test_an_audit_is_drawn_and_labelled_by_keyboard_and_a_reload_loses_nothing(page):
    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    page.goto("models/decided/audits")
    page.get_by_label("Rows").fill("3")
    press("Enter")
    follow(page, "Label rows")
    page.keyboard.type("a reviewer")
    press("Enter")
    press("1")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Saved: stay")
    press("ArrowLeft")
    expect(page.locator("button[aria-current]")).to_have_text("1 stay")
    press("2")
    press("?")
    page.keyboard.type("tLEAVE")
    press("Enter")
    assert page.locator(".places a").all_inner_texts() == ["Row 2", "1 leave", "3 leave"]


@pytest.mark.long
def test_no_page_scrolls_sideways_on_a_phone(page, fleet):
    page.set_viewport_size({"width": 360, "height": 700})
    segment = f"{MODEL}/segment?by=shop&value={quote(ODD, safe='')}"
    for address in ("", MODEL, episode_of(fleet, BROKEN)[1:], segment, f"{MODEL}/rows", "models/new"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address


def test_folded_parts_print(page):
    page.goto(f"{MODEL}/segments")
    last = page.locator(".slices tr").last
    assert not last.is_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert last.is_visible()
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert not last.is_visible()
