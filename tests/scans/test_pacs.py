import shutil

import numpy as np
import pytest
from dicom_files import hounsfield, item, write, write_series
from PIL import Image
from pydicom import FileMetaDataset, uid

from tasksets.common.errors import InputError
from tasksets.common.formats import files_under
from tasksets.inputs.files.folders import samples_under
from tasksets.scans.decode import read_image, read_volume
from tasksets.scans.dicom.header import REPORT, SCOUT
from tasksets.scans.pacs import COPIES, NOT_DICOM, index_files, index_folder

CT = hounsfield()
FILM = CT[0].astype(np.uint8)


def test_an_export_is_sorted_into_samples(tmp_path):
    tags = {"PatientID": "007", "AccessionNumber": "A1", "InstitutionName": "North", "SeriesDescription": "Chest"}
    own = write_series(tmp_path / "a" / "ct", CT, SeriesInstanceUID="1.9", **tags)
    mixed = write_series(tmp_path / "b", CT[:4], Modality="MR")
    shutil.copy(mixed[0], tmp_path / "b" / "copy")
    write_series(tmp_path / "b", CT[:1], prefix="s", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path / "b", CT[:2], prefix="t", Modality="MR", SeriesDescription="t2_localizer_3plane")
    write(tmp_path / "b" / "dose", FILM, Modality="CT", SeriesDescription="Dose Report")
    report = item(SOPClassUID=uid.XRayRadiationDoseSRStorage, SOPInstanceUID="1.4", Modality="SR")
    report.file_meta = FileMetaDataset()
    report.save_as(tmp_path / "b" / "report", implicit_vr=True, enforce_file_format=True)
    (tmp_path / "readme.txt").write_text("exported")

    export = index_folder(tmp_path)
    ct, mr = export.samples
    assert export.skipped == {SCOUT: 3, REPORT: 2, NOT_DICOM: 1, COPIES: 1}
    assert (ct.first, ct.location, mr.location) == (own[0], tmp_path / "a" / "ct", tuple(mixed))
    assert [ct.tags[tag] for tag in ("patient", "accession", "site", "series")] == ["007", "A1", "North", "Chest"]
    assert [ct.tags[tag] for tag in ("study_uid", "series_uid", "modality")] == ["1.2.3", "1.9", "CT"]
    assert mr.tags["accession"] == ""
    assert np.array_equal(read_volume(mr.location).slices(), CT[:4])


def test_radiographs_of_one_series_are_separate_samples(tmp_path):
    tags = {"Modality": "DX", "SeriesInstanceUID": "1.2", "SeriesDescription": "Survey of the skeleton"}
    views = [write(tmp_path / name, FILM, **tags) for name in ("front", "side")]
    assert [series.location for series in index_folder(tmp_path).samples] == views


def test_patients_who_share_a_uid_stay_apart(tmp_path):
    for patient in "ab":
        write_series(tmp_path, CT, prefix=patient, PatientID=patient, SeriesInstanceUID="1.2", SOPInstanceUID="1.3")
    assert [(each.tags["patient"], len(each.location)) for each in index_folder(tmp_path).samples] == [
        ("a", 5),
        ("b", 5),
    ]


@pytest.mark.parametrize(
    ("depths", "samples"),
    [([0, 2, 4, 6, 8], 1), ([0, 2, 4, 8, 10], 1), ([0, 2], 2), ([0, 2, 30, 44], 4), ([0, 20, 40], 3)],
)
def test_picked_slices_are_pictures_in_sorted_folders_only(tmp_path, depths, samples):
    files = write_series(tmp_path, CT[: len(depths)], [(0, 0, depth) for depth in depths])
    assert len(index_files(files, loose=True).samples) == samples
    assert len(index_files(files).samples) == 1


def test_a_series_spread_over_class_folders_is_labelled_by_slice(tmp_path):
    for label, first in (("bleed", 0), ("normal", 3)):
        write_series(tmp_path / label, CT[:3], [(0, 0, 2 * (first + i)) for i in range(3)], SeriesInstanceUID="1.2")
    files = files_under(tmp_path)
    assert sorted(each.location for each in index_files(files, loose=True).samples) == files and len(files) == 6


def test_damaged_headers_are_all_named(tmp_path):
    files = write_series(tmp_path, CT)
    files[0].write_bytes(b"")
    files[4].write_bytes(files[4].read_bytes()[:400])
    with pytest.raises(InputError, match=r"(?s)2 inputs.*0\.dcm.*4\.dcm"):
        index_folder(tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        index_folder(tmp_path / "absent")


def test_previews_on_a_cd_and_a_slides_label_are_no_samples(tmp_path):
    pixels = np.arange(16, dtype=np.uint8).reshape(4, 4)
    scan = write(tmp_path / "a/cd/DICOM/IM1", pixels)
    (tmp_path / "a/cd/DICOMDIR").touch()
    for file in (tmp_path / "a/cd/logo.png", photo := tmp_path / "a/photo.png"):
        Image.fromarray(pixels).save(file)
    label = write(tmp_path / "a/label.dcm", pixels, Modality="SM", ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"])
    samples, notes = samples_under(tmp_path, None)
    assert [sample.location for sample in samples] == [scan, photo]
    assert "labels and overviews of slides (1), previews and logos on a patient's CD (1)" in notes[0]
    with pytest.raises(InputError, match="not its scan"):
        read_image(label)
