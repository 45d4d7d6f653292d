import re
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from served import ward

import metamed as mm
from metamed.cli import app
from metamed.cli.description import _part
from metamed.storage.trees import describe

pytestmark = pytest.mark.slow


@pytest.fixture
def predictor(metamed):
    ward(45).to_csv("few.csv", index=False)
    (predictor := mm.adapt(mm.Cohort.read("few.csv"))).save("p.safetensors", purpose="Fevers on <b>ward</b> 3")
    return predictor


def test_decisions_and_a_warning_of_drift(metamed, predictor, capsys):
    new = ward(60, seed=1, noise=2).assign(patient=np.resize(list("abcdef"), 60))
    new.to_csv("new.csv", index=False)
    metamed("predict", "p.safetensors", "new.csv", "--threshold", "gout=0.05", "--out", "out.csv")
    found = pd.read_csv("out.csv")
    assert found.prediction.tolist() == predictor.predict(new, threshold={"gout": 0.05}) != predictor.predict(new)
    assert all(row.probability == row[f"p({row.prediction})"] and row.prediction in row.possible for row in found.iloc)
    for _ in range(2):
        metamed("predict", "p.safetensors", "new.csv", "--per-patient", "--sensitivity", "flu=0.9", "--out", "out.csv")
    expected = predictor.predict(new, per_patient=True, sensitivity={"flu": 0.9})
    assert pd.read_csv("out.csv", index_col="patient").prediction.to_dict() == expected

    from metamed.cli.predictions import cautions

    batches = [predictor.read(ward(40, seed=2).assign(height=lambda rows, by=by: rows.height + by)) for by in (0, 12)]
    assert [len(cautions(predictor, each, pd.DataFrame(), {})) for each in batches] == [0, 1]


def test_the_summary_the_card_and_an_update(metamed, predictor):
    text = metamed("inspect", "p.safetensors", "--card", "card.md")
    assert text.startswith("Purpose: Fevers on <b>ward</b> 3. Sorts a table's rows into 3 classes.")
    assert f"accuracy {predictor.accuracy['value']:.0%} (95% interval" in text and f"Date: {date.today()}" in text
    card = Path("card.md").read_text()
    assert "flu (15), gout (15), well (15)" in card and r"\<b\>" in card and "## Derived from patients" in card
    assert "would be lost" in metamed("inspect", "p.safetensors", "--card", "few.csv", status=2)

    pd.concat([ward(45)[:2].assign(label="well"), ward(1, seed=5)]).to_csv("more.csv", index=False)
    changes = metamed("update", "p.safetensors", "more.csv", "--out", "q.safetensors")
    assert "well: 17 examples, from 15" in changes and "had 2 cases already" in changes and "on 46 patients" in changes
    assert mm.load("q.safetensors").purpose == "Fevers on <b>ward</b> 3"
    assert "differs from the predictor" in metamed("export", "q.safetensors", "--cases", "few.csv", "--out", "q.onnx")


def test_search_writes_a_sheet_that_adapt_and_search_read(metamed):
    archive = ward(90, noise=0.5)
    archive.to_csv("archive.csv", index=False)
    archive[archive.label == "gout"].head(3).to_csv("three.csv", index=False)
    assert "own: 3 cases" in metamed("search", "three.csv", "archive.csv", "--top", 40, "--out", "found.csv")
    found = pd.read_csv("found.csv")
    truth = archive.set_index("patient").label[found.patient].to_numpy()
    assert found.label.isna().all() and found["search score"].is_monotonic_decreasing
    assert (truth[:15] == "gout").all() and not {"p0-1", "p0-4", "p0-7"} & set(found.patient)
    found.assign(label=np.where(truth == "gout", "gout", "other")).to_csv("found.csv", index=False)
    assert "may hold an expert's labels" in metamed(
        "search", "three.csv", "archive.csv", "--out", "found.csv", status=2
    )
    metamed("search", "found.csv", "archive.csv", "--like", "gout", "--per-patient", "--out", "more.xlsx")
    assert not set(pd.read_excel("more.xlsx").patient) & set(found.patient)
    metamed("adapt", "found.csv", "--out", "p")
    assert list(mm.load("p").scorer.encoder.columns) == ["fever", "urate", "height", "sex"]


def test_pictures_are_searched_and_explained(metamed, lesions):
    two = lesions.split(classes=["plain", "ringed"])[1]
    mm.adapt(two, encoder=mm.Conv4(width=4)).save("p")
    Path("three").mkdir()
    for row in two.rows[:3]:
        shutil.copy(two.source.locations[row], "three")
    metamed("search", "three", two.source.locations[0].parent, "--learner", "p", "--top", 5, "--out", "found.csv")
    assert "5 heat maps" in metamed("explain", "p", "found.csv", "--grid", 3, "--out", "why")
    assert pd.read_csv("why/explanations.csv").groupby("input").size().tolist() == [9] * 5
    with Image.open(next(Path("why").glob("1-*.png"))) as picture:
        assert picture.size == (1024, 512)
    assert "not an empty folder" in metamed("explain", "p", "found.csv", "--out", "why", status=2)


def test_help_shows_no_python_types(metamed):
    for command in app.registered_commands:
        text = metamed(command.name or command.callback.__name__, "--help")
        assert "--help" in text and not re.search(r"<\w|\b(str|int|float|bool|list\[|None|Path)\b", text), text


def test_a_doubtful_label_is_named_by_its_row_or_its_bag(metamed):
    rows = ward(30, noise=0.2)
    rows.loc[:1, "label"], rows.loc[6, "label"] = None, "gout"
    rows.to_csv("rows.csv", index=False)
    assert 'label of table row 7 (patient p0-6): it is "gout"' in metamed("adapt", "rows.csv", "--out", "p")
    pd.concat([rows[2:]] * 2).rename(columns={"patient": "slide"}).to_csv("bags.csv", index=False)
    assert 'label of bag p0-6: it is "gout"' in metamed("adapt", "bags.csv", "--bag", "slide", "--out", "q")


def test_a_character_that_excel_cannot_hold_is_refused(metamed):
    ward(9).drop(columns="label").replace("f", "f\x02emale").to_csv("pool.csv", index=False)
    assert "End --out in .csv" in metamed("suggest", "pool.csv", "--out", "asked.xlsx", status=2)


def test_the_version(metamed):
    assert re.fullmatch(r"metamed \d+\.\d+\S*\n", metamed("--version"))


def test_a_threshold_adds_no_class_for_a_patient_without_terms(metamed):
    Path("few.csv").write_text("label,terms\na,HP:0000001|HP:0000002\nb,HP:0000003|HP:0000004\n")
    Path("new.csv").write_text("patient,terms\nx,HP:0000001\ny,\n")
    Path("hp.obo").write_text("".join(f"[Term]\nid: HP:000000{n}\nname: sign {n}\n\n" for n in range(1, 5)))
    metamed("adapt", "few.csv", "--terms", "terms", "--ontology", "hp.obo", "--out", "p")
    metamed("predict", "p", "new.csv", "--threshold", "b=1e-9", "--out", "out.csv")
    found = pd.read_csv("out.csv")
    assert found.prediction.fillna("").tolist() == ["b", ""] and set(found.possible[1].split("|")) == {"a", "b"}


def test_a_dict_of_settings_is_shown_as_it_was_given():
    tree = {"encoder": "pretrained", "settings": {"pooling": describe({"size": 32})}}
    assert _part(tree) == "pretrained (pooling={'size': 32})"
