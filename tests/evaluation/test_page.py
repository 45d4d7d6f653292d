"""The report, in a real browser."""

import os
import shutil

import pytest
from toys import blobs

import metamed as mm

MARKUP = '<img src=x onerror="document.title=1">$x^$ & 胸'


@pytest.mark.slow
def test_the_page_shows_its_figures_as_text_and_fetches_nothing(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("METAMED_REQUIRE_ALL") else pytest.skip)("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    report = mm.evaluate(blobs(3, sites=2, noise=1.5, prefix=MARKUP), {MARKUP: "ridge"}, shots=(1, 3), count=5)
    report.save(file := tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 420, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        first_row = page.locator("tbody tr").first.inner_text()
        assert MARKUP in first_row and f"{report.figures[0]['value']:.1f}" in first_row
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True, True]
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert "By site" in page.locator("h2").all_inner_texts()
        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
