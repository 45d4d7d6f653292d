import dicom_files
import numpy as np
import pytest
from cohort_files import values, write
from dicom_files import hounsfield, write_series

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.faults import faults_of
from tasksets.inputs.nested.bags import BagSchema
from tasksets.reading.inputs import read_inputs

SERIES = [("p1", "001", "Chest"), ("p1", "001", "Scout"), ("p2", "002", "Chest"), ("p2", "002", "Chest +C")]
SERIES += [("p3", "003", "Chest")]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for seed, (patient, accession, description) in enumerate(SERIES):
        headers = {"PatientID": patient, "AccessionNumber": accession, "SeriesDescription": description}
        write_series(folder / patient, hounsfield(seed=seed), prefix=f"s{seed}", InstitutionName="North", **headers)
    return folder


@pytest.fixture
def join(export, tmp_path):
    return lambda text, **options: Cohort.read(write(tmp_path / "a.csv", text), files=export, **options)


def test_accession_numbers_join_and_the_rest_is_reported(join):
    cohort = join("Accession No,Diagnosis\n003,gout\n001,flu\n009,flu\n2,flu\n")
    assert cohort.table[["label", "patient", "site"]].to_numpy().tolist() == [
        ["gout", "p3", "North"],
        ["flu", "p1", "North"],
    ]
    assert cohort.source.frames(1).shape[0] == 5
    notes = " ".join(cohort.reading.notes)
    for said in ("scouts and localizers (5)", '"009" (row 4)', "leading zeros", "2 series left out"):
        assert said in notes


def test_several_series_need_a_choice(join):
    text = "MRN,label\np1,flu\np2,gout\n"
    with pytest.raises(InputError, match=r'"Chest" \(1\), "Chest \+C" \(1\).*series='):
        join(text)
    assert values(join(text, series="chest").table.series) == ["Chest", "Chest"]
    assert values(join(text, series="Chest +C").table.patient) == ["p2"]
    assert values(join(text, series="all").table.label) == ["flu", "gout", "gout"]
    with pytest.raises(InputError, match="No series"):
        join(text, series="brain")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("accession,label\n1,flu\n", "leading zeros"),
        ("accession,label\n001,flu\n001,gout\n", "two labels"),
        ("accession,patient,label\n001,p1,flu\n003,p2,gout\n", 'Row 3 .* "p2", and its series is of "p3"'),
        ("age,label\n1,flu\n", "Nothing .* leads to the files"),
    ],
)
def test_a_wrong_join_is_refused(join, text, message):
    with pytest.raises(InputError, match=message):
        join(text)


def test_patient_folders_are_no_classes(export):
    assert Cohort.read(export).classes == ()


def test_prediction_takes_an_export(export, tmp_path):
    table = read_inputs(export).table
    assert table[["patient", "accession", "series"]].to_numpy().tolist() == [list(SERIES[i]) for i in (0, 2, 3, 4)]
    sheet = write(tmp_path / "a.csv", "accession\n003\n001\n")
    assert values(read_inputs(sheet, files=export).table.patient) == ["p3", "p1"]


def test_a_sheet_of_study_folders_takes_a_choice_too(export, tmp_path):
    cohort = Cohort.read(write(tmp_path / "a.csv", "path,label\np2,flu\n"), files=export, series=r"\+C")
    assert [file.name[:2] for file in cohort.source.locations[0]] == ["s3"] * 5


def test_the_photographs_of_one_series_are_each_a_sample(tmp_path):
    for number in range(4):
        ids = {"PatientID": f"p{number // 2}", "SeriesInstanceUID": f"1.2.{number // 2}", "SeriesDescription": "Fundus"}
        dicom_files.write(tmp_path / f"export/{number}.dcm", np.full((4, 4), number, "uint8"), **ids)
    sheet = write(tmp_path / "a.csv", "MRN,label\np0,flu\np1,gout\n")
    for series in (None, "Fundus"):
        cohort = Cohort.read(sheet, files=tmp_path / "export", series=series)
        assert values(cohort.table.label) == ["flu", "flu", "gout", "gout"]


def test_a_damaged_header_fails_only_its_own_input_to_predict(tmp_path):
    folder, sheet = tmp_path / "export", write(tmp_path / "a.csv", "accession,label\n1,a\n2,a\n3,b\n")
    write_series(folder / "whole", hounsfield(), AccessionNumber="1")
    *_, last = write_series(folder / "cut", hounsfield(seed=1), AccessionNumber="2")
    film = dicom_files.write(folder / "film.dcm", np.ones((4, 4), "uint8"), AccessionNumber="3")
    for file in (last, film):
        file.write_bytes(file.read_bytes()[:400])
    cohort = read_inputs(sheet, files=folder)
    faults = faults_of(cohort.source.load, range(len(cohort)))
    assert values(cohort.table.accession) == ["1", "2", None]
    assert list(faults) == [1, 2] and str(last) in faults[1] and str(film) in faults[2]
    with pytest.raises(InputError, match=r"film\.dcm.* is damaged"):
        read_inputs(write(tmp_path / "b.csv", "accession\n3\n"), files=folder)
    bags = read_inputs(sheet, BagSchema("label", cohort.schema), files=folder)
    assert (
        values(bags.table.bag) == ["a", str(film)] and "any bag that it belongs to lacks it" in bags.reading.notes[-1]
    )
    assert list(faults_of(bags.source.load, range(2)).values()) == [faults[1], faults[2]]
    sheet.write_text("accession,label\n1,a\n2,b\n")
    assert list(faults_of(read_inputs(sheet, bags.schema, files=folder).source.load, range(3))) == [1, 2]
    with pytest.raises(InputError, match="2 inputs cannot be read"):
        Cohort.read(sheet, files=folder)


def test_a_damaged_header_fails_only_its_own_row_of_folders_with_a_chosen_series(tmp_path):
    cut = []
    for study, broken in [("a", None), ("b", "T1"), ("c", "T2"), ("d", None)]:
        for name in ("T1", "T2"):
            *_, last = write_series(tmp_path / study / name, hounsfield(), SeriesDescription=name)
            cut += [last] * (name == broken)
    cut.append(dicom_files.write(tmp_path / "d" / "film.dcm", np.ones((4, 4), "uint8")))
    for file in cut:
        file.write_bytes(file.read_bytes()[:400])
    sheet = write(tmp_path / "a.csv", "path,label\na,x\nb,x\nc,y\nd,y\n")
    faults = faults_of(read_inputs(sheet, series="T1").source.load, range(4))
    assert list(faults) == [1, 3] and str(cut[0]) in faults[1] and str(cut[2]) in faults[3]
    with pytest.raises(InputError, match="is damaged"):
        Cohort.read(sheet, series="T1")
