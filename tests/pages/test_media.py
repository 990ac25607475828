"""Images and sounds that an audit's inputs name."""

import wave
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from robust_agent.config.schema import Media
from robust_agent.server.pages.media import Medium, medium
from tests.pages import site
from tests.render.browser import CHROMIUM, chromium
from tests.support.models import BINARY


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("media")
    (home / "scans/cats").mkdir(parents=True)
    for name, width in {"scans/cats/a b.PNG": 31, "private.png": 5, "remote.png": 17}.items():
        Image.new("RGB", (width, 9), "red").save(home / name, "png")
    with wave.open(str(home / "scans/call.wav"), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(4000))
    (home / "scans/notes.txt").write_text("private")
    (home / "scans/out.png").symlink_to(home / "private.png")
    (home / "scans/notes.png").symlink_to(home / "scans/notes.txt")
    return home


@pytest.fixture(scope="module")
def other_site(home):
    class Noting(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Noting, directory=home)) as server:
        server.asked = []
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
def test_a_reviewer_sees_and_hears_what_the_configuration_allows(home, other_site):
    if not CHROMIUM:
        pytest.skip("chromium is not on the PATH")
    listed, unlisted = (f"http://{host}:{other_site.server_port}" for host in ("127.0.0.1", "localhost"))
    inputs = {
        "photo": "cats/a b.PNG",
        "call": str(home / "scans/call.wav"),
        "remote": f"{listed}/remote.png?signature=1&b=2",
        "stranger": f"{unlisted}/private.png",
        "outside": "../private.png",
    }
    rows = site.log(40).drop("outcome").with_columns(**{name: pl.lit(its) for name, its in inputs.items()})
    model = BINARY | {"media": {"folder": "scans", "hosts": [listed]}}
    with site.serving(home, {"churn": model}, {"churn": rows}) as running:
        address = f"{site.drawn(running, 'churn', 30)}/review?reviewer=a&row=1"
        assert "cats" not in site.markup(running.http.get(address)) and not other_site.asked
        file = address.replace("review?reviewer=a", "file?input=outside")
        assert running.http.get(file).status_code == 404
        with chromium() as browser, browser.new_page() as page:
            page.goto(running.url + address)
            widths = page.locator(".shown img").evaluate_all(
                "all => all.map(it => [it.alt, it.naturalWidth])"
            )
            assert dict(widths) == {"photo": 31, "remote": 17}
            page.wait_for_function("() => document.querySelector('audio').duration === 0.5")
            assert page.locator(".shown a").get_attribute("href") == inputs["stranger"]
    assert other_site.asked == ["/remote.png?signature=1&b=2"]


PARTS = [
    "..",
    "/",
    "\\",
    "cats",
    "scans",
    "private.png",
    "out.png",
    "notes.png",
    "call.wav",
    "%2e",
    "\0",
    ".",
]


@given(
    start=st.sampled_from(["", "file://", "HOME/", "file://HOME/"]),
    parts=st.lists(st.sampled_from(PARTS), max_size=6),
)
def test_only_media_inside_the_folder_are_served(home, start, parts):
    found = medium(start.replace("HOME", str(home)) + "/".join(parts), Media(str(home / "scans")))
    assert not isinstance(found, Medium) or found.file == home / "scans/call.wav"


@pytest.mark.parametrize(
    "text",
    ["javascript:alert(1)//a.png", "data:image/svg+xml;base64,AAAA", "https://ok.example\\@b.example/a.png"],
)
def test_other_addresses_stay_text(text):
    assert not isinstance(medium(text, Media(None, ("https://ok.example",))), Medium)
