"""The clinician's page, in a real browser."""

import os
import shutil

import pandas as pd
import pytest
from served import TOKEN, served, ward
from toys import first

import metamed as mm
from metamed.serving.labelling import Labelling

MARKUP = '<img src=x onerror="document.title=1"> & 胸'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("METAMED_REQUIRE_ALL") else pytest.skip)("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def page(browser):
    """A tablet's. It must run no one's text, fail in no script, and fetch from nowhere else."""
    page, requests, errors = browser.new_page(viewport={"width": 768, "height": 1024}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.title() == "metamed" and not errors and page.evaluate("document.documentElement.scrollWidth") <= 768
    assert all(url.startswith(("http://127.0.0.1:", "data:")) and TOKEN not in url for url in requests)
    page.close()


def test_files_are_answered_and_explained(page, expect, lesions, tmp_path):
    support, rest = first(lesions.split(classes=["plain", "ringed"])[1], 6)
    predictor, path = mm.adapt(support, encoder=mm.Conv4(width=4)), rest.source.locations[rest.rows[0]]
    with served(predictor) as client:
        page.goto(f"{client.address}/#token=wrong")
        expect(page.get_by_role("alert")).to_contain_text("token is missing or wrong")
        page.get_by_label("Link or token").fill(f"{client.address}/#token={TOKEN}")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Answers will appear here")).to_be_visible()
        expect(page.get_by_text("not a medical device")).to_be_visible()
        assert TOKEN not in page.url

        page.set_input_files("#files", path)
        expect(page.locator(".answer h2")).to_have_text(predictor.predict([path]))
        expect(page.locator(".answer img")).to_have_count(2)
        page.wait_for_load_state()
        assert (
            page.evaluate("Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))")
            == [512] * 2
        )

        drop = (
            "name => { const data = new DataTransfer(); data.items.add(new File(['no picture'], name)); return data }"
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(drop, MARKUP)})
        expect(page.locator(".answer").first).to_contain_text(MARKUP)
        expect(page.locator(".answer .bad")).to_contain_text("is not a picture")
    page.set_input_files("#files", path)
    expect(page.locator(".answer").first).to_contain_text("The server does not answer")


def test_a_row_is_filled_in_and_a_pool_is_labelled(page, expect, tmp_path):
    frame, pool = (
        ward(*each, classes=(MARKUP, "gout")).rename(columns={"height": MARKUP}) for each in [(20, 0), (3, 1)]
    )
    predictor, sheet = mm.adapt(mm.Cohort.read(frame)), tmp_path / "labels.csv"
    with served(predictor, Labelling(predictor, predictor.read(pool), sheet), purpose=MARKUP) as client:
        page.goto(f"{client.address}/#token={TOKEN}")
        expect(page.locator("#purpose")).to_have_text(MARKUP)
        for fever in ("38.6", "101.5"):
            page.get_by_label("fever").fill(fever)
            page.get_by_label("urate").fill("6")
            page.get_by_role("button", name="Get the answer").click()
        expect(page.locator(".answer h2")).to_have_text([MARKUP] * 2)
        expect(page.locator(".answer").first).to_contain_text("This case is unusual")
        expect(page.locator(".answer").last).to_contain_text("Cannot be ruled out")
        expect(page.locator(".answer").last.locator(".meter.for").first).to_contain_text("fever = 38.6")

        def resolved(count):
            expect(page.locator("#labelled")).to_have_text(str(count))
            expect(page.locator("#case")).to_have_attribute("aria-busy", "false")
            return pd.read_csv(sheet).label.dropna().tolist() if count else []

        page.get_by_role("link", name="Label").click()
        page.get_by_role("button", name="gout").click()
        assert resolved(1) == ["gout"]
        second = page.locator("#case").text_content()
        page.keyboard.press("1")
        assert resolved(2) == ["gout", MARKUP]
        page.reload()
        resolved(2)
        expect(page.locator("#progress")).to_contain_text("Right on the cases you labelled")
        page.keyboard.press("u")
        assert resolved(1) == ["gout"] and page.locator("#case").text_content() == second
        page.get_by_label("Another label").fill("sus 1")
        page.keyboard.press("Enter")
        assert resolved(2) == ["gout", "sus 1"]
        page.keyboard.press("s")
        expect(page.get_by_text("No case is left to label")).to_be_visible()
