"""One input gets one answer: in Python, on the command line, from the server and from an ONNX graph."""

import json
from pathlib import Path

import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from kind_files import note, sheet_of, slide_pixels, waves, write_edf, write_slide
from PIL import Image
from served import diseases, served, ward

import metamed as mm

RNG = np.random.default_rng


def tiny():
    return mm.Conv4(width=4)


def frozen():
    return mm.Pretrained("test_vit", weights=False, size=32, trainable=False)


def picture(folder, label, number):
    pixels = RNG(number).integers(0, 150, (20, 20, 3)) + 60 * (label == "b")
    Image.fromarray(pixels.astype("uint8")).save(folder / f"{number}.png")
    return str(folder / f"{number}.png")


def halves(labels, cells):
    """Four examples of each of two classes, and a new case of each."""
    sheet = sheet_of(labels, 5, cells)
    return sheet.drop([0, 5]), sheet.loc[[0, 5]].drop(columns="label")


def of_files(labels, write, encoder=None, **reading):
    examples, new = halves(labels, lambda label, number: {"path": str(write(label, number))})
    return mm.adapt(mm.Cohort.read(examples, **reading), encoder=encoder), new


def table(folder):
    examples, new = (frame.assign(sex=frame.sex.map({"f": "Female", "m": "MALE"})) for frame in (ward(24), ward(4, 1)))
    examples.loc[examples.label == "flu", "sex"] = "Female"
    return mm.adapt(mm.Cohort.read(examples)), new.drop(columns="label").assign(urate=[5.25, None, 8.125, 6])


def calibrated(folder):
    predictor = mm.adapt(mm.Cohort.read(ward(24, noise=3)))
    chosen = predictor.calibrated(mm.Cohort.read(ward(60, 2, noise=3)), threshold={"gout": 0.05})
    new = ward(12, 1, noise=3).drop(columns="label")
    assert chosen.predict(new) != predictor.predict(new)
    return chosen, new


def terms(folder):
    return diseases(folder), pd.DataFrame({"terms": ["Sign 0|Sign 3"] * 2, "excluded_terms": ["Sign 1", "Sign 4"]})


def notes(folder):
    examples, new = halves(["heart", "lung"], lambda label, number: {"report": note(label, number)})
    return mm.adapt(mm.Cohort.read(examples, text="report"), encoder="text-ngrams"), new


def bags(folder):
    examples, new = (frame.assign(patient=frame.label + str(len(frame))) for frame in (ward(24), ward(6, 1)))
    examples = examples.assign(patient=examples.patient + (examples.index // 6).astype(str))
    examples, new = (frame.assign(visit=frame.patient) for frame in (examples, new))
    return mm.adapt(mm.Cohort.read(examples, bag="visit")), new.drop(columns="label")


def pictures(folder):
    return of_files("ab", lambda *case: picture(folder, *case), tiny())


def with_columns(folder):
    examples, new = halves("ab", lambda label, number: {"path": picture(folder, label, number), "age": 40.5 + number})
    return mm.adapt(mm.Cohort.read(examples, features=["age"]), encoder=tiny()), new


def questions(folder, sentences):
    examples, new = halves("ab", lambda *case: {"path": picture(folder, *case), "question": "is it bright ?"})
    return mm.adapt(mm.Cohort.read(examples), encoder=mm.Question(frozen(), sentences=sentences)), new


def volumes(folder):
    def write(label, number):
        values = RNG(number).normal(100, 20 + 30 * (label == "b"), (16, 16, 4))
        nibabel.Nifti1Image(values.astype("float32"), np.eye(4)).to_filename(folder / f"{number}.nii.gz")
        return folder / f"{number}.nii.gz"

    return of_files("ab", write, frozen())


def signals(folder):
    return of_files(["slow", "fast"], lambda label, number: write_edf(folder / f"{number}.edf", waves(label, number)))


def slides(folder):
    def write(label, number):
        return write_slide(folder / f"{number}.svs", slide_pixels(label, number))

    return of_files(["pink", "blue"], write, mm.Bag(tiny()), tiles=1)


def from_server(predictor, new):
    """For each way to send the inputs, their answers."""
    rows = json.loads(new.to_json(orient="records"))
    with served(predictor) as client:

        def ask(**request):
            return client.post("/v1/predict", **request).json()["answers"]

        if "path" in new:
            fields = predictor.learner.encoder.schema.fields
            files = [{"file": (Path(path).name, Path(path).read_bytes())} for path in new.path]
            cells = [{"row": json.dumps({name: row[name] for name in fields})} for row in rows]
            return [[ask(files=file, data=row)[0] for file, row in zip(files, cells, strict=True)]]
        ways = [ask(files={"file": ("new.csv", new.to_csv(sep=";", decimal=",", index=False))})]
        if "visit" in new:
            bags = ([row for row in rows if row["visit"] == visit] for visit in new.visit.unique())
            return [*ways, [ask(json={"rows": bag}, params={"together": True})[0] for bag in bags]]
        return [*ways, ask(json={"rows": rows}), [ask(json={"rows": [row]})[0] for row in rows]]


def from_onnx(predictor, new, file):
    predictor.export(file, new)
    session = onnxruntime.InferenceSession(file)
    if "path" in new:
        return session.run(None, {"pictures": np.stack([np.asarray(Image.open(path)) for path in new.path])})[0]
    names = session.get_modelmeta().custom_metadata_map
    numbers, categories = (new[json.loads(names[each])] for each in ("numbers", "categories"))
    return session.run(None, {"numbers": numbers.to_numpy("float32"), "categories": categories.to_numpy(object)})[0]


KINDS = [table, calibrated, terms, notes, bags, pictures, with_columns, questions, volumes, signals, slides]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_all_ways_agree(kind, tmp_path, request):
    predictor, new = kind(tmp_path, request.getfixturevalue("bert")[0]) if kind is questions else kind(tmp_path)
    predictor.save(tmp_path / "model")
    new.to_csv(tmp_path / "new.csv", index=False)
    answers, probabilities = predictor.predict(new), predictor.predict_proba(new)
    expected = probabilities[range(len(answers)), list(map(predictor.classes.index, answers))]
    assert len(np.unique(probabilities, axis=0)) == len(answers)

    ways = from_server(mm.load(tmp_path / "model"), new)
    request.getfixturevalue("metamed")("predict", "model", "new.csv", "--out", "out.csv")  # It forbids connections.
    for found in map(pd.DataFrame, [*ways, pd.read_csv("out.csv")]):
        assert found.prediction.tolist() == answers and found.unusual.tolist() == predictor.unusual(new).tolist()
        assert np.allclose(found.probability, expected, atol=2e-4)
    if kind in (table, calibrated, pictures):
        assert np.allclose(from_onnx(predictor, new, "model.onnx"), probabilities, atol=0.1 if "path" in new else 1e-3)
