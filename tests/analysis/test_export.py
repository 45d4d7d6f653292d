import json

import numpy as np
import onnx
import onnxruntime
import pytest
from encoders.test_bags import slides
from served import ward
from torch import nn
from toys import blobs

import metamed as mm
from metamed.core.output import PrivateModelWarning


def run(file, **feed):
    onnx.checker.check_model(file)
    return onnxruntime.InferenceSession(file).run(None, feed)[0]


@pytest.mark.parametrize("learner", ["ridge", "maml", "matching"])
def test_a_table_with_categories_and_gaps(learner, tmp_path):
    support, new = ward(30).iloc[:, ::-1], ward(20, seed=1)
    new.loc[0, "fever"], new.loc[1:3, "sex"] = np.nan, [None, "F", "other"]
    predictor = mm.adapt(mm.Cohort.read(support), learner, prevalence={"flu": 0.1})
    file = tmp_path / "p.onnx"
    assert predictor.export(file) < 1e-5
    notes = {each.key: json.loads(each.value) for each in onnx.load(file).metadata_props}
    feed = {
        "numbers": new[notes["numbers"]].to_numpy("float32"),
        "categories": new[["sex"]].to_numpy(object, na_value=""),
    }
    assert np.allclose(run(file, **feed), predictor.predict_proba(new), atol=1e-5)
    assert notes["classes"] == predictor.classes and mm.__path__[0].encode() not in file.read_bytes()
    assert (file.stat().st_mode & 0o077 == 0) == (learner == "matching")


def test_a_loaded_predictor_needs_its_categories_named(tmp_path):
    """A model file names only the categories that several patients share. A graph that names others is private."""
    frame = ward(30).assign(sex=["f"] * 15 + ["m"] * 14 + ["Intersex"])
    mm.adapt(mm.Cohort.read(frame)).save(tmp_path / "p")
    with pytest.raises(mm.InputError, match=r'"sex".*cases='):
        mm.load(tmp_path / "p").export(tmp_path / "p.onnx")
    with pytest.warns(PrivateModelWarning, match="category"):
        assert mm.load(tmp_path / "p").export(tmp_path / "p.onnx", frame) < 1e-5
    assert not (tmp_path / "p.onnx").stat().st_mode & 0o077


def test_categories_match_as_written_and_in_any_case(tmp_path):
    written = {"flu": "Former smoker", "gout": "Ödem der Füße", "well": "HIV-neg  (ELISA)"}
    frame = ward(30).assign(sex=lambda rows: rows.label.map(written))[["fever", "sex", "label", "patient"]]
    (predictor := mm.adapt(mm.Cohort.read(frame, features=["fever", "sex"]))).export(file := tmp_path / "p.onnx")
    new = frame.head(7).assign(sex=[*written.values(), "fORMER sMOKER", "ÖDEM DER FÜSSE", "N/A", "other"])
    found = run(file, numbers=new[["fever"]].to_numpy("float32"), categories=new[["sex"]].to_numpy(object))
    assert np.allclose(found, predictor.predict_proba(new), atol=1e-5)


def test_a_graph_keeps_the_threshold_of_a_calibrated_predictor(tmp_path):
    few, many, new = (ward(count, seed, noise=2).drop(columns="sex") for seed, count in enumerate([15, 90, 60]))
    validation = mm.Cohort.read(many.assign(patient="v" + many.patient))
    predictor = mm.adapt(mm.Cohort.read(few)).calibrated(validation, sensitivity={"gout": 0.95})
    predictor.export(file := tmp_path / "p.onnx")
    numbers = new[list(predictor.learner.encoder.columns)].to_numpy("float32")
    probabilities, decision = onnxruntime.InferenceSession(file).run(None, {"numbers": numbers})
    assert np.array(predictor.classes)[decision.argmax(axis=1)].tolist() == predictor.predict(new)
    assert (decision.argmax(axis=1) != probabilities.argmax(axis=1)).any()


def test_a_number_from_a_loaded_predictor(tmp_path):
    frame = ward(30)[["fever", "height", "urate"]]
    mm.adapt(mm.Cohort.read(frame, label="urate", label_type="number")).save(tmp_path / "p")
    (predictor := mm.load(tmp_path / "p")).export(file := tmp_path / "p.onnx")
    assert np.allclose(run(file, numbers=frame.to_numpy("float32")[:, :2])[:, 0], predictor.predict(frame), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "float32", None])
def test_pictures_of_any_size_in_any_batch(precision, lesions, tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.Tanh(), nn.Linear(8, 8))
    encoder = mm.Pretrained(network, size=32, precision=precision) if precision else mm.Conv4(width=4, channels=1)
    predictor = mm.adapt(lesions.split(classes=["plain", "ringed", "oval"])[1], encoder=encoder)
    predictor.export(file := tmp_path / "p.onnx")
    assert (b"MatMulInteger" in file.read_bytes()) == (precision == "int8")
    for shape in (50, 70), (11, 9), (16, 16):
        pictures = np.random.default_rng(0).integers(256, size=(3, *shape, 3), dtype=np.uint8)
        assert np.allclose(run(file, pictures=pictures), predictor.predict_proba(pictures), atol=1e-3)


def test_a_network_that_copies_a_tensor(tmp_path):
    class Copying(nn.Module):
        def forward(self, rows):
            return rows.new_empty(rows.shape).copy_(rows.tanh())

    assert mm.adapt(blobs(3), encoder=mm.Tabular(Copying())).export(tmp_path / "p.onnx") < 1e-5


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(tmp_path):
    class Untraceable(nn.Module):
        def forward(self, rows):
            return rows * rows.new_tensor(rows.tolist()).abs()

    with pytest.raises(mm.InputError, match="bags cannot be exported"):
        mm.adapt(mm.Cohort.read(slides(8)[0], bag="slide")).export(tmp_path / "p.onnx")
    with pytest.raises(mm.InputError, match="differs from the predictor"):
        mm.adapt(blobs(3), encoder=mm.Tabular(Untraceable())).export(tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())


def test_a_failed_export_prints_nothing(tmp_path, capfd):
    class Unsupported(nn.Module):
        def forward(self, rows):
            return rows.erfc()

    with pytest.raises(mm.InputError, match="cannot be written as ONNX"):
        mm.adapt(blobs(3), encoder=mm.Tabular(Unsupported())).export(tmp_path / "p.onnx")
    assert capfd.readouterr() == ("", "")
