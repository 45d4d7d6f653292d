"""`predict` on a batch with a bad file, and with what `calibrate` has kept."""

from dataclasses import replace
from pathlib import Path

import dicom_files
import numpy as np
import pandas as pd
import pydicom
import pytest
from cohort_files import pictures, write
from kind_files import note, sheet_of, waves, write_edf
from served import diseases, ward
from targets.test_segmentation import encoder, phantom

import metamed as mm
from metamed.cli.predictions import summary

pytestmark = pytest.mark.slow


def picture(label, path):
    pictures(path.parent, path.name, size=(16, 16))


KINDS = {
    ".png": (["a", "b"], picture, ["--encoder", "conv4"]),
    ".edf": (["slow", "fast"], lambda label, path: write_edf(path, waves(label, int(path.stem))), []),
    ".txt": (
        ["heart", "lung"],
        lambda label, path: write(path, note(label, int(path.stem))),
        ["--encoder", "text-ngrams"],
    ),
}


def adapted(metamed, suffix):
    """Write few.csv and a model of it. Returns the sheet, and the answers for all of its files but the second."""
    labels, make, options = KINDS[suffix]
    sheet = sheet_of(labels, 2, lambda _, number: {"path": f"files/{number}{suffix}"})
    for case in sheet.itertuples():
        make(case.label, Path(case.path))
    sheet.to_csv("few.csv", index=False)
    metamed("adapt", "few.csv", *options, "--out", "model")
    return sheet, mm.load("model").predict(sheet.path.drop(1).tolist())


@pytest.mark.parametrize("suffix", KINDS)
def test_a_bad_file_gets_its_error_and_the_rest_their_answers(metamed, suffix):
    sheet, expected = adapted(metamed, suffix)
    Path(sheet.path[1]).write_bytes(b"")

    for _ in range(2):
        assert f"1{suffix}" in metamed("predict", "model", "files", "--out", "out.csv", status=2)
    found = pd.read_csv("out.csv")
    assert found.prediction.dropna().tolist() == expected
    assert [Path(each).name for each in found.input[found.error.notna()]] == [f"1{suffix}"]
    metamed("predict", "model", sheet.path[1], "--out", "none.csv", status=2)
    assert not Path("none.csv").exists()


@pytest.mark.parametrize("suffix", KINDS)
def test_a_missing_file_gets_its_error_whether_it_is_listed_or_in_a_sheet(metamed, suffix):
    sheet, expected = adapted(metamed, suffix)
    Path(sheet.path[1]).unlink()
    for inputs in sheet.path, ["few.csv"]:
        metamed("predict", "model", *inputs, "--out", "out.csv", status=2)
        found = pd.read_csv("out.csv")
        assert found.prediction.dropna().tolist() == expected
        assert [Path(each).name for each in found.input[found.error.notna()]] == [f"1{suffix}"]
        with pytest.raises(mm.InputError, match=f"1{suffix}"):
            mm.load("model").predict(list(inputs))


def test_a_damaged_dicom_header_fails_its_own_series_and_no_other(metamed, lesions):
    encoder = mm.Pretrained("test_resnet", weights=False, size=32)
    mm.adapt(lesions.take(range(0, len(lesions), 8)), encoder=encoder).save("model")
    for name in "cut", "whole":
        *_, last = dicom_files.write_series(Path("new", name), dicom_files.hounsfield((6, 16, 16)))
    for name in "empty", "good":
        dicom_files.write(Path(f"new/x-rays/{name}.dcm"), np.eye(16, dtype="uint8"))
    Path("new/x-rays/empty.dcm").write_bytes(b"")
    Path("new/cut", last.name).write_bytes(last.read_bytes()[:200])
    metamed("predict", "model", "new", "--out", "out.csv", status=2)
    found = pd.read_csv("out.csv")
    assert found.prediction.notna().tolist() == [False, True, False, True]
    assert last.name in found.error[0] and "empty.dcm" in found.error[2]
    with pytest.raises(mm.InputError, match=r"empty\.dcm"):
        mm.Cohort.read("new")


def test_a_threshold_is_chosen_and_kept(metamed):
    for name, frame in {"few": ward(12, noise=3), "chosen": ward(90, 1, noise=3), "new": ward(30, 2, noise=3)}.items():
        frame.to_csv(f"{name}.csv", index=False)
    metamed("adapt", "few.csv", "--out", "first")
    metamed("calibrate", "first", "chosen.csv", "--sensitivity", "gout=0.95", "--out", "second")
    metamed("predict", "second", "new.csv", "--out", "out.csv")
    expected = mm.load("first").calibrated(mm.Cohort.read("chosen.csv"), sensitivity={"gout": 0.95}).predict("new.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == expected != mm.load("first").predict("new.csv")


@pytest.mark.parametrize("among", [["Disease 7,Disease 2"], ["G7,G2", "--genes", "genes_to_disease.txt"]])
def test_a_ranking_among_chosen_classes(metamed, tmp_path, among):
    diseases(tmp_path).save("model")
    pd.DataFrame({"terms": ["Sign 0|Sign 6"]}).to_csv("new.csv", index=False)
    metamed("predict", "model", "new.csv", "--top", 5, "--among", *among, "--out", "out.csv")
    found = pd.read_csv("out.csv").iloc[0]
    assert found.filter(regex=r"rank \d$").tolist() == ["Disease 2", "Disease 7"]
    assert np.isclose(found.filter(regex=r"rank \d probability").sum(), 1, atol=1e-3)


def test_named_organs_as_dicom_seg_beside_a_bad_scan(metamed):
    dicom_files.write_series(Path("scan"), phantom(0)[0].T.astype("int16"))
    volume = mm.read_volume("scan")
    mm.write_mask(replace(volume, array=np.select([volume.array > 400, volume.array > 200], [2, 5])), "mask.nii.gz")
    examples = mm.Cohort.read(pd.DataFrame({"path": ["scan"], "mask": ["mask.nii.gz"]}))
    (predictor := mm.adapt(examples, encoder=encoder(), organs={2: "kidney", 5: "liver"})).save("model")
    assert summary(predictor, examples).endswith('It outlines "kidney", "liver".')
    Path("bad.nii").write_text("no scan")
    volume.as_nifti().to_filename("copy.nii")
    metamed("predict", "model", "bad.nii", "scan", "copy.nii", "--dicom-seg", "--out", "sizes.csv", status=2)
    bad, good, copy = pd.read_csv("sizes.csv").iloc
    assert copy.prediction.endswith("copy-predicted.nii.gz")
    assert "bad.nii" in bad.error and good["millilitres of kidney"] > 0
    assert [each.SegmentLabel for each in pydicom.dcmread(good.prediction).SegmentSequence] == ["kidney", "liver"]
