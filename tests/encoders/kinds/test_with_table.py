import dicom_files
import numpy as np
import pandas as pd
import pytest
import torch
from kind_files import STAINS, TOPICS, note, sheet_of, slide_pixels, through_the_verbs, tiny_network, write_slide
from PIL import Image
from toys import accuracy, first

import metamed as mm
from tasksets.common.options import Options

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """The synthetic picture tells the colour, and only the age tells "young" from "old"."""
    folder, rng = tmp_path_factory.mktemp("both"), np.random.default_rng(0)

    def cells(label, number):
        colour, age = label.split("-")
        pixels = STAINS[colour] + rng.integers(-25, 25, (16, 16, 3))
        Image.fromarray(pixels.astype("uint8")).save(folder / f"{number}.png")
        years = rng.normal(20 if age == "young" else 70, 2)
        return {"path": str(folder / f"{number}.png"), "age": years, "ward": rng.choice(["a", "b", None])}

    return sheet_of(["pink-young", "pink-old", "blue-old", "green-young", "green-old"], 4, cells)


def notes_with_columns(each):
    """Of each topic there are two classes, which the `level` alone tells apart."""
    rng = np.random.default_rng(0)

    def cells(label, number):
        level = rng.normal(3 * label.endswith("high"))
        return {"text": note(label.split()[0], number), "level": level, "noise": rng.normal()}

    return sheet_of([f"{topic} {level}" for topic in TOPICS for level in ("low", "high")], each, cells)


def column_weights(learner, cohort):
    """How much each column varies within the learner's vectors."""
    return learner.embed(cohort)[:, -learner.encoder.view_widths[1] :].std(dim=0)


def test_the_verbs(metamed, sheet, tmp_path):
    predictor = through_the_verbs(metamed, sheet, "--features age,ward", tiny_network(tmp_path))
    assert predictor.learner.encoder.schema.fields == {"age": "number", "ward": "category"}


def test_a_useful_column_gains_and_a_useless_one_costs_nothing():
    sheet, found = notes_with_columns(14), {}
    for features in ([], ["noise"], ["level", "noise"]):
        cohort = mm.Cohort.read(sheet, text="text", features=features)
        common, rare = cohort.split(classes=["eye low", "eye high", "skin low", "skin high"])
        learner = mm.train(common, encoder="text-ngrams", validate=False)
        support, queries = first(rare, 5)
        found[len(features)] = accuracy(mm.adapt(support, learner), queries)
    assert found[1] > found[0] - 0.06
    assert found[2] > 0.8 > 0.65 > found[0]
    level, noise = column_weights(learner, common)
    assert level > 4 * noise


def test_a_column_that_only_tells_patients_apart_gets_no_weight():
    rng, weights = np.random.default_rng(0), []
    sheet = sheet_of(TOPICS, 16, lambda label, n: {"text": note(label if n % 2 else rng.choice(list(TOPICS)), n)})
    people = sheet.index // 8
    columns = pd.DataFrame(rng.normal(size=(10, 6))[people]).add_prefix("x")
    for patient in ("each-row", "patient"):
        both = sheet.assign(patient=people).join(columns)
        cohort = mm.Cohort.read(both, text="text", features=list(columns), patient=patient)
        weights.append(column_weights(mm.train(cohort, encoder="text-ngrams", validate=False), cohort).mean())
    assert weights[0] > 2 * weights[1]


def test_untrained_it_updates_exactly_and_takes_missing_values(sheet):
    cohort = mm.Cohort.read(sheet, features=["age", "ward"])
    whole = mm.adapt(cohort, encoder="conv4")
    halves = mm.adapt(cohort.take(range(0, 20, 2)), encoder="conv4").update(cohort.take(range(1, 20, 2)))
    np.testing.assert_allclose(halves.scores(sheet), whole.scores(sheet), atol=1e-3)
    blank = {"path": sheet.path[8], "age": None, "ward": None}
    assert whole.predict(blank) == ["blue-old"]
    assert not whole.unusual(blank).any()
    with pytest.raises(mm.InputError, match='needs the column "ward"'):
        whole.predict(sheet[["path", "age"]])
    with pytest.raises(mm.InputError, match='pictures with the columns "age", "ward"'):
        whole.predict(sheet.path[0])

    encoder = whole.learner.encoder
    parts = encoder.occlusion(whole.read(sheet[8:9]), 2)
    assert [name.split()[0] for name in parts.names] == ["row"] * 4 + ["age", "ward"]
    without = parts.without(torch.arange(6)[None] > 3)
    torch.testing.assert_close(without, encoder.prepare(whole.read(blank)), equal_nan=True)


def test_the_columns_alone_are_a_table(sheet):
    assert mm.Cohort.read(sheet, features="age", kind="picture").kind == "with-table"
    assert mm.Cohort.read(sheet, features="age", kind="table").kind == "table"
    with pytest.raises(mm.InputError, match=r'not found.*add kind="table"'):
        mm.Cohort.read(sheet.assign(path="gone.png"), features="age")
    numbered = mm.Cohort.read(sheet.drop(columns="path").assign(file="A-17"), features="age")
    assert (numbered.kind, "features are used alone" in numbered.reading.notes[0]) == ("table", True)


def test_a_pacs_export_is_joined_with_its_columns(tmp_path):
    dicom_files.write_series(tmp_path, dicom_files.hounsfield())
    rows = pd.DataFrame({"patient": ["absent", "p1"], "label": ["a", "b"], "age": [30, 60]})
    cohort = mm.Cohort.read(rows, files=tmp_path, features="age")
    again = cohort.schema.read(rows, Options(files=tmp_path)).source
    assert cohort.source.beside.frame.age.tolist() == again.beside.frame.age.tolist() == [60]


def test_a_pretrained_network_trains_whole_beside_the_columns(sheet):
    cohort, network = (
        mm.Cohort.read(sheet, features="age"),
        mm.Pretrained("test_vit", weights=False, size=32, trainable=True),
    )
    learner = mm.train(cohort, encoder=network, steps=1, validate=False)
    assert accuracy(mm.adapt(cohort, learner), cohort) > 0.5


def test_bags_of_unequal_sizes_join_beside_the_columns(tmp_path):
    def cells(label, number):
        tissue = ((0, 0), (1, 1))[: 1 + number % 2]
        return {
            "path": str(write_slide(tmp_path / f"{number}.tif", slide_pixels(label, number, tissue))),
            "age": number,
        }

    cohort = mm.Cohort.read(sheet_of(["pink", "blue"], 2, cells), kind="slide", features="age")
    encoder = mm.Ridge(mm.Bag(mm.Conv4(width=2, size=16), "mean")).setup(cohort).encoder
    apart = (encoder.prepare(cohort.take([row])) for row in (0, 1))
    assert torch.equal(encoder.join(*apart), encoder.prepare(cohort.take([0, 1])))


def test_counts_named_as_a_date_stay_counts():
    rows = notes_with_columns(2).assign(**{"doses to date": 12})
    options = {"text": "text", "features": ["doses to date"]}
    predictor = mm.adapt(mm.Cohort.read(rows, **options), encoder="text-ngrams")
    new = rows.assign(**{"doses to date": 4000})
    for cohort in predictor.read(new), mm.Cohort.read(new, **options):
        assert 4000 in predictor.learner.encoder.prepare(cohort)[0]
