"""The model file."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from toys import blobs, first, mlp

import metamed as mm
from metamed.cli.description import describe_file
from metamed.storage.companion import read_model


@pytest.fixture
def saved(tmp_path):
    mm.adapt(blobs(), mm.train(blobs(prefix="x", seed=1), steps=0)).save(tmp_path / "p.safetensors")
    return tmp_path / "p.safetensors"


@pytest.mark.slow
def test_no_picture_path_or_patient_is_saved(lesions, tmp_path, offline):
    common, rare = lesions.split(classes=["plain", "oval"])
    support = first(rare, 4)[0]
    predictor = mm.adapt(
        support, mm.train(common, "matching", encoder=mm.Conv4(width=4), steps=1, run=tmp_path / "run")
    )
    predictor.save(file := tmp_path / "p")
    assert not any(text in file.read_bytes() for text in (b"synthetic 0-", b"pictures/", b".png", bytes(tmp_path)))
    assert not any(each.shape[-2:] == (16, 16) for each in safetensors.torch.load_file(file).values())
    assert mm.load(file).predict_set(rare) == predictor.predict_set(rare)
    with pytest.raises(mm.InputError, match="cannot be updated"):
        mm.load(file).update(rare)


def test_features_can_be_left_out(saved, tmp_path):
    predictor = mm.load(saved)
    predictor.save(tmp_path / "small", updatable=False)
    assert "row of values" in describe_file(saved) and "row of values" not in describe_file(tmp_path / "small")
    assert not read_model(tmp_path / "small").under("support.")
    assert (mm.load(tmp_path / "small").predict_proba(blobs()) == predictor.predict_proba(blobs())).all()


def test_an_unregistered_module_is_asked_for(tmp_path):
    learner = mm.train(blobs(), "maml", encoder=mlp(), steps=2, validate=False)
    learner.save(file := tmp_path / "l")
    with pytest.raises(mm.InputError, match=r"Sequential.*encoder=module"):
        mm.load(file)
    with pytest.raises(mm.InputError, match="does not fit"):
        mm.load(file, encoder=mlp(width=3))
    assert torch.equal(mm.load(file, encoder=mlp(seed=5)).embed(blobs()), learner.embed(blobs()))


def rewritten(file, change):
    with safetensors.safe_open(file, "pt") as opened:
        header = json.loads(opened.metadata()["metamed"])
    change(header)
    file.write_bytes(safetensors.torch.save(safetensors.torch.load(file.read_bytes()), {"metamed": json.dumps(header)}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "cut short"),
        (lambda file: file.write_bytes(b""), "not a metamed model"),
        (lambda file: torch.save({}, file), "not a metamed model"),
        (lambda file: safetensors.torch.save_file({"w": torch.ones(1)}, file), "not a metamed model"),
        (lambda file: rewritten(file, lambda header: header.update(format=99)), "Upgrade"),
        (lambda file: rewritten(file, lambda h: h["values"]["tree"].update(learner="os.system")), "no learner"),
        (Path.unlink, "no file"),
    ],
)
def test_foreign_and_damaged_files(saved, damage, cause):
    damage(saved)
    with pytest.raises(mm.InputError, match=cause) as refusal:
        mm.load(saved)
    assert saved.name in str(refusal.value)


def test_a_failed_write_keeps_the_earlier_file(saved, monkeypatch):
    before, predictor = saved.read_bytes(), mm.load(saved)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(mm.InputError, match="No space left"):
        predictor.save(saved, updatable=False)
    assert saved.read_bytes() == before and mm.load(saved).support is not None
    assert sorted(each.name for each in saved.parent.iterdir()) == [saved.name, f"{saved.name}.private"]


def test_a_learner_in_double_precision_reopens(tmp_path):
    learner = mm.train(blobs(), "relation", encoder=mlp(), steps=1).double()
    learner.save(tmp_path / "l")
    assert torch.equal(mm.load(tmp_path / "l", encoder=mlp()).embed(blobs()), learner.embed(blobs()))
    assert mm.adapt(blobs(prefix="x"), mm.load(tmp_path / "l", encoder=mlp())).predict(blobs())
