"""The page in headless Chromium. Every test also checks for console errors and network requests."""

from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from robust_agent.core.estimates import Confusion
from robust_agent.render.html import as_html
from tests.render import samples
from tests.render.browser import CHROMIUM, chromium
from tests.render.samples import CATEGORY, CLASS, INPUT, MODEL
from tests.support.models import BINARY, START

HAS_COLOUR = """(canvas, [red, green, blue]) => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const pixels = new Uint32Array(copy.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  return pixels.some((pixel) => (pixel & 0xffffff) == (red | (green << 8) | (blue << 16)));
}"""
LIGHT_BLUE, DARK_BLUE = [0x25, 0x63, 0xC9], [0x6E, 0xA8, 0xFF]


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on the PATH")
    with chromium() as browser:
        yield browser


@contextmanager
def showing(browser, folder):
    path, pages, trouble = folder / "report.html", [], []

    def open_page(*reports, width=1200, **options):
        path.write_text(as_html(*reports), "utf-8")
        assert path.stat().st_size < 2_000_000
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture
def show(browser, tmp_path):
    with showing(browser, tmp_path) as open_page:
        yield open_page


@pytest.fixture(scope="module")
def page(browser, report, tmp_path_factory):
    """For the tests that only look at the usual report."""
    with showing(browser, tmp_path_factory.mktemp("page")) as open_page:
        yield open_page(report)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def all_drawn(page, colour=LIGHT_BLUE):
    found = page.locator("canvas").evaluate_all(
        f"(all, rgb) => all.map((one) => ({HAS_COLOUR})(one, rgb))", colour
    )
    return len(found) == page.locator(".plot").count() > 0 and all(found)


def test_the_verdict_comes_first_and_names_stay_text(page):
    assert texts(page, "h1") == [f"{MODEL} violated"]
    assert page.title().startswith(f"{MODEL}: violated")
    assert page.get_by_text("What to do").bounding_box()["y"] < 400
    assert INPUT in texts(page, "figure h3")
    assert CATEGORY in texts(page, ".categories span")
    assert CLASS in texts(page, ".confusion li b")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert all_drawn(page)


def test_each_section_is_there_once(page):
    assert [title.split()[0] for title in texts(page, "section > h2")] == [
        *(
            "Goals",
            "Over",
            "Why",
            "Drift",
            "Inputs",
            "Outputs",
            "Performance",
            "Curves",
            "Confusion",
            "By",
            "Weak",
        ),
        *("Trial", "Incidents", "Audit", "Benchmark"),
    ]


def test_a_goal_is_drawn_on_the_side_of_its_limit_that_its_verdict_says(page):
    for name, broken in (("holds", True), ("accurate", False)):
        goal = page.locator(".goal", has=page.locator("h3", has_text=name))
        interval, tinted = (goal.locator(part).bounding_box() for part in (".interval", ".beyond"))
        assert (interval["x"] < tinted["x"] + tinted["width"]) == broken


def test_pointing_at_a_chart_gives_the_figures(page, model):
    chart = page.locator("figure").first
    chart.locator(".u-over").hover(position={"x": 2, "y": 40})
    recall = model.timeline[0].metrics["recall"]
    expected = f"Mon 2026-03-02 00:00 UTC: {recall.value:.3f} ({recall.low:.3f} to {recall.high:.3f})"
    assert chart.locator(".tip").inner_text() == expected


def test_the_policy_stops_a_script_that_is_not_the_pages_own(browser, report):
    page = browser.new_page()
    page.set_content(as_html(report).replace("</main>", "<script>document.title = 'ran'</script></main>"))
    assert page.title().startswith(MODEL)
    page.close()


def test_a_phone_needs_no_sideways_scrolling(show, report):
    page = show(report, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert all_drawn(page)


@pytest.mark.long
def test_a_dark_page_prints_in_the_colours_for_paper(show, report):
    page = show(report, color_scheme="dark")
    assert all_drawn(page, DARK_BLUE)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert all_drawn(page, LIGHT_BLUE)
    assert page.locator("canvas").evaluate_all("all => all.every((one) => one.width <= 680)")
    assert page.pdf().startswith(b"%PDF")
    assert all_drawn(page, DARK_BLUE)


def test_the_verdict_and_goals_need_no_script(show, report):
    page = show(report, java_script_enabled=False)
    assert page.locator("h1").is_visible()
    assert page.locator(".gauge").first.is_visible()


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "metric"), [("multiclass", "f1_macro"), ("multilabel", "hamming_loss"), ("regression", "rmse")]
)
def test_the_other_tasks_with_no_reference(show, tmp_path, task, metric):
    page = show(samples.measured(tmp_path, *samples.task_log(task)))
    assert metric in texts(page, "figure h3")
    assert page.locator(".matrix").count() == (task == "multiclass")
    assert all_drawn(page)


def test_an_empty_window_says_so_and_shows_no_figure(show, tmp_path):
    model = BINARY | {"goals": [{"name": "accurate", "metric": "accuracy", "min": 0.8}]}
    page = show(samples.measured(tmp_path, model, None))
    assert texts(page, "h1") == ["churn undecided"]
    assert "No predictions" in texts(page, ".conclusion")[0]
    assert page.locator("figure, table, svg").count() == 0


@pytest.mark.long
def test_compared_files_share_a_page(show, report, model):
    good = replace(report, source="january.csv", models={"m": replace(model, verdict="met", goals=[])})
    page = show(good, replace(report, source="february.csv", since=None, until=None))
    assert texts(page, ".fleet h1, .fleet a") == ["2 files", "february.csv", "january.csv"]
    assert "january.csv" in texts(page, page.get_by_role("link", name="january").get_attribute("href"))[0]


@pytest.mark.long
def test_a_large_fleet_is_bounded_and_says_so(show, report, model):
    counts = np.eye(1_000, dtype=int) * 50
    counts[900, 17] = 40
    starts = [START + timedelta(hours=hour) for hour in range(100)]
    signals = [f"input {number}" for number in range(500)]
    drift = replace(
        model.drift,
        features=dict.fromkeys(signals, model.drift.features[INPUT]),
        episodes=[
            samples.episode(start, start + timedelta(hours=1), signals=signals[:10]) for start in starts
        ],
    )
    large = replace(
        model,
        drift=drift,
        confusion=Confusion([f"c{number}" for number in range(1_000)], counts.tolist()),
        per_class={f"c{number}": model.metrics for number in range(1_000)},
    )
    page = show(replace(report, models={f"model {number}": large for number in range(50)}))
    assert page.locator(".fleet li").count() == page.locator("article").count() == 50
    first = texts(page, "#model-0")[0]
    for words in (
        "All 100 episodes",
        "500 of 500 inputs shifted",
        "Of 1,000 classes",
        "c900 taken for c17, 40",
    ):
        assert words in first
    assert "Shown in brief" in texts(page, "#model-49")[0]
