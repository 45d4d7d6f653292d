import json
import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cohort_files import pictures, values, write
from dicom_files import hounsfield, write_series
from dicom_files import write as write_dicom
from PIL import Image

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.files import paths

GREY = np.arange(36, dtype=np.uint8).reshape(6, 6)


def found(cohort, folder):
    return [Path(path).relative_to(folder).as_posix() for path in cohort.table.path]


@pytest.mark.parametrize(
    "name",
    ["scans/a/007.png", "./scans\\a\\007.png", "scans/a/007", "007", "a/007.PNG", "D:\\study\\scans\\a\\007.png"],
)
def test_paths_as_people_write_them(tmp_path, name):
    pictures(tmp_path, "scans/a/007.png", "scans/a/7.png")
    cohort = Cohort.read(write(tmp_path / "a.csv", f"Image ID,label,age\n{name},flu,40\n"))
    assert found(cohort, tmp_path) == ["scans/a/007.png"]
    assert (cohort.kind, cohort.table.age[0], cohort.reading.patients_known) == ("picture", "40", False)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("benign/1.png,a\nbenign/8.png,a\n9.png,b", r'2 files .* "benign/8.png" \(row 3\), "9.png" \(row 4\)'),
        ("benign/2.png,a", "not found"),
        ("C:/x/benign/2.png,a", "not found"),
        ("C:/x/3.png,a\nC:/y/3.png,a", "the only file for both"),
        ("1,a", "could be .*benign.*malignant"),
        ("benign/1.png,a\nbenign/1,b", r'1.png" as "a", "b" \(rows 2, 3\)'),
        ("benign/1.png,a\n,b", "no file .* row 3"),
    ],
)
def test_no_file_is_guessed(tmp_path, rows, message):
    pictures(tmp_path, "benign/1.png", "malignant/1.png", "malignant/2.png", "3.png")
    with pytest.raises(InputError, match=message):
        Cohort.read(write(tmp_path / "a.csv", f"path,label\n{rows}\n"))


def test_files_names_the_folder_and_any_column_may_hold_them(tmp_path):
    pictures(tmp_path, "elsewhere/a.png")
    sheet = write(tmp_path / "sheets/a.csv", "Aufnahme,label\na.png,flu\n")
    assert found(Cohort.read(sheet, files=tmp_path / "elsewhere"), tmp_path) == ["elsewhere/a.png"]


def test_bare_ids_are_files_only_where_the_files_are(tmp_path):
    sheet = write(tmp_path / "a.csv", "id,label,age\n01,a,3\n02,b,4\n")
    assert Cohort.read(sheet).kind == "table"
    pictures(tmp_path, "scans/01.png", "scans/02.png")
    assert found(Cohort.read(sheet), tmp_path) == ["scans/01.png", "scans/02.png"]
    assert Cohort.read(sheet, features="age").kind == "with-table"


def test_a_volume_in_millilitres_is_no_file(tmp_path):
    assert Cohort.read(write(tmp_path / "a.csv", "label,volume\na,12.5\n")).kind == "table"


def test_masks_must_fit(tmp_path):
    pictures(tmp_path, "a.png", "b.png", "masks/a.png")
    pictures(tmp_path, "masks/b.png", size=(5, 6))
    for mask in tmp_path.glob("masks/*"):
        with Image.open(mask) as noise:
            noise.convert("L").point(lambda level: level > 127).save(mask)
    cohort = Cohort.read(write(tmp_path / "a.csv", "path,mask\na.png,masks/a.png\nb.png,\n"))
    assert values(cohort.table["mask"]) == [str(tmp_path / "masks/a.png"), None]
    with pytest.raises(InputError, match="shape"):
        Cohort.read(write(tmp_path / "a.csv", "path,mask\nb.png,masks/b.png\n"))


def test_a_sheet_of_dicom_takes_patients_from_the_headers(tmp_path):
    write_dicom(tmp_path / "IM1", GREY, PatientID="x", InstitutionName="North")
    write_series(tmp_path / "ct", hounsfield(), PatientID="y")
    cohort = Cohort.read(write(tmp_path / "a.csv", "path,label\nIM1,a\nct,b\n"))
    assert (values(cohort.table.patient), values(cohort.table.site)) == (["x", "y"], ["North", None])
    assert cohort.reading.patients_known


def test_class_folders(tmp_path):
    pictures(tmp_path, "flu/p1_a.png", "flu/deep/p2_a.png", "gout/p1_b.png", "p3_a.png", ".hidden/p4_a.png")
    write(tmp_path / "flu/Thumbs.db", "x")
    cohort = Cohort.read(tmp_path)
    assert found(cohort, tmp_path) == ["flu/deep/p2_a.png", "flu/p1_a.png", "gout/p1_b.png", "p3_a.png"]
    assert values(cohort.table.label) == ["flu", "flu", "gout", None]
    assert not cohort.reading.patients_known
    assert "files that are not pictures (1)" in cohort.reading.notes[0]
    assert Cohort.read(tmp_path, patient="each-row").reading.patients_known
    for patient in (r"^(p\d)_", r"p\d", lambda path: path.name[:2]):
        table = Cohort.read(tmp_path, patient=patient).table
        assert values(table.patient) == values(table.group) == ["p2", "p1", "p1", "p3"]
    with pytest.raises(InputError, match=r'nothing in 1 file: "p1_b\.png"'):
        Cohort.read(tmp_path, patient=r"(p\d)_a")
    with pytest.raises(InputError, match="cannot apply"):
        Cohort.read(tmp_path, features="age")


def test_folders_of_splits_hold_the_classes(tmp_path):
    pictures(tmp_path, "train/flu/north/1.png", "test/gout/south/1.png")
    table = Cohort.read(tmp_path, site=r"(\w+)/\w+\.png").table
    assert table[["label", "split", "site"]].to_numpy().tolist() == [
        ["gout", "test", "south"],
        ["flu", "train", "north"],
    ]


def test_a_data_set_s_folder_is_not_one_class(tmp_path):
    pictures(tmp_path, "images/1.png")
    write(tmp_path / "labels.csv", "path,label\nimages/1.png,flu\n")
    with pytest.raises(InputError, match=r"labels\.csv"):
        Cohort.read(tmp_path)


def test_dicom_in_class_folders(tmp_path):
    write_dicom(tmp_path / "flu/IM1", GREY, PatientID="x", InstitutionName="North")
    write_series(tmp_path / "gout/ct", hounsfield(), PatientID="y", InstitutionName="South")
    table = Cohort.read(tmp_path).table
    assert table[["label", "patient", "site"]].to_numpy().tolist() == [["flu", "x", "North"], ["gout", "y", "South"]]


def test_npz_archives(tmp_path):
    parts = {"train": [3, 7], "test": [7]}
    arrays = {f"{part}_labels": np.array(labels)[:, None] for part, labels in parts.items()}
    arrays |= {f"{part}_images": np.ones((len(labels), 8, 8, 8), np.uint8) for part, labels in parts.items()}
    np.savez(tmp_path / "a.npz", **arrays)
    cohort = Cohort.read(tmp_path / "a.npz")
    assert cohort.table[["label", "split"]].to_numpy().tolist() == [["3", "train"], ["7", "train"], ["7", "test"]]
    assert cohort.source.frames(0).shape == (8, 8, 8, 1)
    assert not cohort.reading.named_labels

    np.savez(tmp_path / "b.npz", images=np.ones((2, 8, 8)), labels=[1, 0], classes=["a", "b"], drawers=[4, 5])
    cohort = Cohort.read(tmp_path / "b.npz", patient="drawers")
    assert cohort.table[["label", "patient"]].to_numpy().tolist() == [["b", "4"], ["a", "5"]]

    np.savez(tmp_path / "c.npz", images=np.ones((3, 8, 8)), labels=[[1, 1], [0, 0], [0, 1]], classes=["a", "b"])
    assert ((cohort := Cohort.read(tmp_path / "c.npz")).label_type, cohort.classes) == ("multilabel", ("a", "b"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(2)}, 'needs "images"'),
        ({"images": np.ones((2, 4, 4)), "labels": [1]}, "one label for each"),
        ({"images": np.ones((2, 4, 4)), "labels": np.array([{}, {}])}, "numbers or text alone"),
        ({"train_images": np.ones((2, 4, 4)), "train_labels": [1]}, "one for each picture"),
    ],
)
def test_faulty_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        Cohort.read(tmp_path / "a.npz")


@pytest.mark.slow
def test_the_awkward_sheets(data):
    folder = data / "awkward/manifests"
    for name, truth in json.loads((folder / "expected.json").read_text("utf-8")).items():
        cohort = Cohort.read(folder / name)
        table = cohort.table
        assert [Path(path).resolve() for path in table.path] == [(folder / path).resolve() for path in truth["paths"]]
        assert table.label.str.casefold().tolist() == [label.casefold() for label in truth["labels"]], name
        assert (len(cohort.classes), list(table.patient), list(table.site)) == (3, truth["patients"], truth["sites"])


def test_features_do_not_drop_the_pictures_unasked(tmp_path):
    pictures(tmp_path, "a.png")
    sheet = write(tmp_path / "a.csv", "path,label,age\na.png,flu,40\n")
    assert Cohort.read(sheet, features="age").schema.inner.kind == "picture"
    for options in ({"kind": "table", "features": "age"}, {"kind": "table", "ignore": "path"}):
        assert Cohort.read(sheet, **options).schema.columns == {"age": "number"}


@pytest.mark.parametrize(("kind", "message"), [("terms", "no inputs of the kind"), ("tabel", 'mean "table"')])
def test_a_kind_that_the_sheet_lacks(tmp_path, kind, message):
    with pytest.raises(InputError, match=message):
        Cohort.read(write(tmp_path / "a.csv", "label,age\nflu,40\n"), kind=kind)


def test_another_machines_paths_are_found_on_windows(tmp_path, monkeypatch):
    pictures(tmp_path, "a/1.png", "b/1.png")
    sheet = write(tmp_path / "a.csv", "path,label\nD:\\old\\b\\1.png,flu\n/old/a/1.png,gout\n")
    monkeypatch.setattr(
        paths, "os", SimpleNamespace(path=SimpleNamespace(**vars(os.path) | {"normpath": ntpath.normpath}))
    )
    assert found(Cohort.read(sheet), tmp_path) == ["b/1.png", "a/1.png"]


def test_a_link_is_the_file_that_it_leads_to(tmp_path):
    pictures(tmp_path, "a.png")
    (tmp_path / "b.png").symlink_to(tmp_path / "a.png")
    with pytest.raises(InputError, match="under two labels"):
        Cohort.read(write(tmp_path / "a.csv", "path,label\na.png,flu\nb.png,gout\n"))
