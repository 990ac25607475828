"""Makes docs/report.png, the page of the demo's episode: python -m benchmarks.report_picture"""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from robust_agent.demo.on_call import listening
from robust_agent.demo.week import simulated_week
from tests.render.browser import chromium

PICTURE = Path(__file__).parent.parent / "docs" / "report.png"
WIDTH = 1100


def main():
    with (
        TemporaryDirectory() as folder,
        listening() as on_call,
        simulated_week(Path(folder), lambda _: None, usual_port=False, webhook=on_call.url) as (_, url),
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400}, device_scale_factor=1.5)
        page.goto(url)
        page.get_by_role("link", name="Open the episode").click()
        page.locator(".causes").wait_for()
        page.wait_for_load_state("networkidle")
        chart = page.locator("figure").first.bounding_box()
        shot = page.screenshot(
            clip={"x": 0, "y": 0, "width": WIDTH, "height": chart["y"] + chart["height"] + 11}
        )
    Image.open(io.BytesIO(shot)).quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(
        PICTURE, optimize=True
    )


if __name__ == "__main__":
    main()
