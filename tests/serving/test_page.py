"""The clinician's page, in a real browser."""

import base64
import os
import re
import shutil
from contextlib import contextmanager

import nibabel
import numpy as np
import pandas as pd
import pytest
from kind_files import waves, write_edf
from served import TOKEN, diseases, served, ward
from targets.test_segmentation import AFFINE, encoder, phantom
from toys import first

import metamed as mm
from metamed.serving.labelling import Labelling

pytestmark = pytest.mark.slow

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
def tab(browser):
    """Opens a tab of a tablet. It must run no one's text, fail in no script, and fetch from nowhere else."""
    context, requests, errors = browser.new_context(viewport={"width": 768, "height": 1024}), [], []
    context.on("request", lambda request: requests.append(request.url))
    context.on("weberror", lambda error: errors.append(error.error))

    def opened(client=None, view="Ask", hurried=True):
        page = context.new_page()
        if hurried:  # The page's pauses are for people.
            page.add_init_script("const wait = setTimeout; setTimeout = (action, time) => wait(action, time / 50)")
        if client:
            page.goto(f"{client.address}/#token={TOKEN}")
            page.get_by_role("link", name=view).click()
        return page

    yield opened
    for page in context.pages:
        assert page.title() == "metamed" and page.evaluate("document.documentElement.scrollWidth") <= 768
    assert not errors and not any(TOKEN in url for url in requests)
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requests)
    context.close()


@pytest.fixture(scope="module")
def pictures(lesions):
    support, rest = first(lesions.split(classes=["plain", "ringed"])[1], 6)
    predictor = mm.adapt(support, encoder=mm.Conv4(width=4))
    return predictor, [rest.source.locations[row] for row in rest.rows[~predictor.unusual(rest)]]


def press(page, name):
    page.get_by_role("button", name=name).click()


# Ask


def test_files_are_answered_and_explained(tab, expect, pictures):
    page, (predictor, (path, *_)) = tab(), pictures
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


EMPTY_FOLDER = """() => document.ondrop({ preventDefault() {}, dataTransfer: { items: [{ kind: "file",
  webkitGetAsEntry: () => ({ name: "empty", isDirectory: true,
    createReader: () => ({ readEntries: (done) => done([]) }) })
}] } })"""


def test_samples_an_empty_folder_and_a_bad_file_behind_a_proxy(tab, expect, pictures, tmp_path):
    predictor, paths = pictures
    address = f"data:image/png;base64,{base64.b64encode(paths[0].read_bytes()).decode()}"
    (tmp_path / "bad.png").write_text("no picture")
    with served(predictor, prefix="/tools/metamed", samples=[{"name": "sample.png", "address": address}]) as client:
        (page := tab(client)).get_by_alt_text("sample.png").click()
        expect(page.locator(".answer h2")).to_have_text(predictor.predict(paths[:1]))
        press(page, "Clear answers")
        page.evaluate(EMPTY_FOLDER)
        expect(page.locator(".answer")).to_contain_text("holds no files")
        page.set_input_files("#files", [tmp_path / "bad.png", *paths[:3]])
        expect(page.get_by_alt_text(re.compile("^The regions"))).to_have_count(3)
        expect(page.locator("#working")).to_be_hidden()


def test_a_form_warns_first_and_names_the_column(tab, expect):
    frame = ward(30, classes=(MARKUP, "gout")).rename(columns={"height": MARKUP})
    with served(mm.adapt(mm.Cohort.read(frame)), purpose=MARKUP) as client:
        page = tab(client)
        expect(page.locator("#purpose")).to_have_text(MARKUP)
        expect(page.get_by_label("fever")).to_have_accessible_description(re.compile(r"usually 3\d\S* to [34]\d"))
        expect(page.get_by_label("sex")).to_have_accessible_description("f, m")
        press(page, "Get the answer")
        expect(page.locator(".answer")).to_contain_text("nothing to go on")
        for fever in ("38.6", "101.5"):
            page.get_by_label("fever").fill(fever)
            page.get_by_label("urate").fill("6")
            press(page, "Get the answer")
        expect(page.locator(".answer h2:visible")).to_have_text(["This case is unusual", MARKUP])
        expect(page.locator(".unusual .notice").first).to_contain_text("fever")
        expect(page.locator(".answer").nth(1).locator(".meter.for").first).to_contain_text("fever = 38.6")
        page.get_by_text("Show its guess anyway").click()
        expect(page.locator(".guess h2")).to_be_visible()


def test_a_sheet_is_answered_by_patient_and_saved_and_a_restart_is_noticed(tab, expect, tmp_path):
    predictor = mm.adapt(mm.Cohort.read(ward(30).drop(columns="label"), label="urate", label_type="number"))
    (new := ward(5, seed=1).assign(patient=["=1+1", *"bcde"])).to_csv(tmp_path / "new.csv", index=False)
    with served(predictor) as client:
        (page := tab(client)).set_input_files("#files", tmp_path / "new.csv")
        expect(page.locator(".patient")).to_have_text([f"Patient {each}" for each in new.patient])
        expect(page.locator(".answer h3").first).to_have_text("urate")
        page.locator(".answer").last.get_by_role("button", name="Show why").click()
        expect(page.locator(".answer").last).to_contain_text(f"fever = {new.fever[4]:g}")
        with page.expect_download() as download:
            press(page, "Save answers")
        saved = pd.read_csv(download.value.path())
        assert saved.patient[0] == "'=1+1" and np.allclose(saved.prediction, predictor.predict(new), atol=1e-3)
    with served(diseases(tmp_path), purpose="Another.", port=int(client.address.rpartition(":")[2])):
        press(page, "Get the answer")
        expect(page.get_by_role("alert")).to_contain_text("restarted")
        expect(page.locator("#purpose")).to_have_text("Another.")
        expect(page.locator(".answer")).to_have_count(0)


def test_signs_are_suggested_excluded_and_weighed(tab, expect, tmp_path):
    with served(predictor := diseases(tmp_path)) as client:
        page = tab(client)
        for typed, choice in [
            ("short st", "Add Short stature"),
            ("sign 30", "Add Sign 30"),
            ("sign 31", "Exclude Sign 31"),
        ]:
            page.get_by_placeholder("Type a sign").fill(typed)
            press(page, choice)
        press(page, "Get the answer")
        (ranked,) = predictor.rank(pd.DataFrame({"terms": ["Short stature|Sign 30|NOT Sign 31"]}))
        expect(page.locator(".ranking .meter > :first-child")).to_have_text(
            [f"{number}. {line.label}" for number, line in enumerate(ranked, start=1)]
        )
        expect(page.locator(".ranking li").first).to_contain_text(re.compile("For:.*Sign 30.*Against:.*NOT Sign 31"))
        expect(page.locator(".ranking li").last).to_contain_text(re.compile("Against:.*Sign 30"))
        expect(page.locator(".answer")).to_contain_text("Nothing is ruled out")


def scans(folder, count):
    for number in range(count):
        for name, array in zip(("scan", "mask"), phantom(number), strict=True):
            nibabel.Nifti1Image(array.astype("float32"), AFFINE).to_filename(folder / f"{name}{number}.nii")
    rows = [(str(folder / f"scan{number}.nii"), str(folder / f"mask{number}.nii")) for number in range(count)]
    return pd.DataFrame(rows, columns=["path", "mask"])


AMBER_PIXELS = """async (picture) => {
  await picture.decode();
  const canvas = new OffscreenCanvas(picture.naturalWidth, picture.naturalHeight).getContext("2d");
  canvas.drawImage(picture, 0, 0);
  const { data } = canvas.getImageData(0, 0, picture.naturalWidth, picture.naturalHeight);
  return data.filter((red, at) => at % 4 === 0 && red - data[at + 2] > 150).length / (data.length / 4);
}"""


def test_a_mask_shows_its_outline(tab, tmp_path):
    sheet = scans(tmp_path, 2)
    with served(mm.adapt(mm.Cohort.read(sheet[:1]), encoder=encoder())) as client:
        (page := tab(client)).set_input_files("#files", sheet.path[1])
        assert 0.001 < page.get_by_alt_text("The outline on the case").evaluate(AMBER_PIXELS) < 0.05


# Label


@pytest.fixture
def pool(tmp_path):
    """Serves rows to label, and gives the client and a function that reads each row's label from the sheet."""

    @contextmanager
    def serving(classes=("gout", "microcytic"), count=8):
        predictor = mm.adapt(mm.Cohort.read(ward(3 * len(classes), classes=classes)))
        cases = ward(count, 1).drop(columns="label")
        labelling = Labelling(predictor, predictor.read(cases), sheet := tmp_path / "labels.csv")
        with served(predictor, labelling, prefix="/study") as client:
            yield client, lambda: pd.read_csv(sheet).set_index("patient").label.dropna().to_dict()

    return serving


def case_of(page):
    """The patient on show, once the page takes a label."""
    page.locator("#case[aria-busy=false]").wait_for()
    return re.search(r"\((.*)\)", page.locator("#case h2").text_content())[1]


def test_two_tabs_label_other_cases_and_undo_their_own(tab, expect, pool):
    with pool() as (client, labels):
        mine, theirs, given = tab(client, "Label"), tab(client, "Label"), {}
        for page, key, label in [(mine, "1", "gout"), (theirs, "2", "microcytic")] * 2:
            assert case_of(mine) != case_of(theirs)
            given[case_of(page)] = label
            page.keyboard.press(key)
        case_of(theirs)
        assert labels() == given and len(given) == 4
        oldest, _, own, last = given
        mine.keyboard.press("u")
        assert case_of(mine) == own and labels() == {name: given[name] for name in given if name != own}
        expect(mine.locator("#saved")).to_contain_text(own)
        theirs.keyboard.press("s")
        assert case_of(theirs) != own

        mine.locator("#done").get_by_role("button", name=last).click()
        assert case_of(mine) == last
        mine.keyboard.press("1")
        expect(mine.locator("#saved")).to_contain_text("in place of “microcytic”")
        theirs.keyboard.press("u")
        expect(theirs.get_by_role("dialog")).to_contain_text('now has the label "gout"')
        press(theirs, "Keep it")
        case_of(theirs)
        assert labels()[last] == labels()[oldest] == "gout" and len(labels()) == 3


def test_a_skipped_case_is_opened_again_and_a_double_tap_labels_one(tab, expect, pool):
    with pool(count=2) as (client, labels):
        page = tab(client, "Label", hurried=False)
        skipped = case_of(page)
        page.keyboard.press("s")
        second, box = case_of(page), page.locator("#choices button").first.bounding_box()
        page.locator("#done").get_by_role("button", name=skipped).click()
        assert case_of(page) == skipped
        page.mouse.click(box["x"] + 20, box["y"] + 20)
        expect(page.locator("#case h2")).to_contain_text(second)
        page.evaluate("document.querySelector('#choices button').click()")
        assert case_of(page) == second and labels() == {skipped: "gout"}


def test_new_classes_are_asked_about_and_keep_the_keys(tab, expect, pool):
    with pool(("microcytic", "neutrophil", *(f"type {number}" for number in range(9)))) as (client, labels):
        page, given = tab(client, "Label"), {}
        case_of(page)
        keys = page.locator("#choices button").all_text_contents()
        for typed, choice, label in [
            ("macrocytic", "as a new class", "macrocytic"),
            ("neutrophl", "Use “neutrophil”", "neutrophil"),
            ("unknown", "Close", None),
        ]:
            given[case_of(page)] = label
            page.get_by_label("Another label").fill(typed)
            page.keyboard.press("Enter")
            press(page, choice)
        case_of(page)
        assert labels() == {name: label for name, label in given.items() if label}
        expect(page.locator("#saved")).to_contain_text("not saved")
        expect(page.locator("#choices button")).to_have_text([*keys, "Cmacrocytic"])
    page.locator("#choices button").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("The label was not saved. The server does not answer")
    expect(page.get_by_role("dialog")).to_be_in_viewport()


def test_a_recording_scrolls_and_has_axes(tab, expect, tmp_path):
    recordings = np.stack([waves(label, seed) for seed, label in enumerate(["slow", "fast"] * 2)])
    about = {"kind": "signal", "rate": 100, "leads": ["I", "II"], "units": "mV"}
    predictor = mm.adapt(mm.Cohort.from_arrays(recordings, ["slow", "fast"] * 2, **about))
    (long := waves("slow", 7, seconds=600))[1, 30_001] = 9
    cases = pd.DataFrame({"path": [str(write_edf(tmp_path / "holter.edf", long))], "drug": "digoxin"})
    with served(predictor, Labelling(predictor, predictor.read(cases), tmp_path / "labels.csv")) as client:
        page = tab(client, "Label")
        expect(page.locator(".lead-name")).to_have_text(["I (mV)", "II (mV)"])
        expect(page.locator("#case dl")).to_contain_text("digoxin")
        page.get_by_label("Time").press("End")
        expect(page.locator("#case svg")).to_contain_text("595 s")
        for _ in range(6):
            press(page, "Zoom out")
        expect(page.locator(".controls")).to_contain_text("0 to 600 s of 600")
        expect(page.locator("#case svg text", has_text=re.compile("^10$"))).to_have_count(1)  # The one peak is kept.


def test_a_volume_scrolls_and_zooms(tab, expect, tmp_path):
    sheet = scans(tmp_path, 3).drop(columns="mask")
    frozen = mm.Pretrained("test_vit", weights=False, size=32, trainable=False)
    predictor = mm.adapt(mm.Cohort.read(sheet[:2].assign(label=["a", "b"])), encoder=frozen)
    with served(predictor, Labelling(predictor, predictor.read(sheet[2:]), tmp_path / "labels.csv")) as client:
        picture = (page := tab(client, "Label")).get_by_alt_text("The case to label")
        expect(page.locator(".controls")).to_contain_text("5 of 8")
        middle, width = picture.get_attribute("src"), picture.bounding_box()["width"]
        picture.hover()
        page.mouse.wheel(0, 100)
        expect(page.locator(".controls")).to_contain_text("6 of 8")
        press(page, "Zoom in")
        assert picture.get_attribute("src") != middle and picture.bounding_box()["width"] > 1.9 * width
