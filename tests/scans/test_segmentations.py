from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from dicom_files import hounsfield, write_series
from numpy.testing import assert_array_equal

import metamed as mm
from tasksets.scans.masks import mask_in, organs_in

CT = hounsfield((9, 6, 8))
ORGANS = np.zeros(CT.shape, np.uint8)  # [slices, rows, columns], with empty slices around and between the organs.
ORGANS[[1, 3], 1:3, 2:7], ORGANS[6, 3:, :2] = 5, 40


def mask_of(folder, **elements):
    """The mask with an organ wherever the scan was given that organ's brightness."""
    usual = dict.fromkeys(["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"], None)
    usual |= {"StudyDate": None, "StudyTime": None, "FrameOfReferenceUID": "1.4"}
    write_series(folder, np.where(ORGANS > 0, 2000 + ORGANS.astype(int), CT), **usual | elements)
    volume = mm.read_volume(folder)
    return replace(volume, array=(volume.array - 2000).clip(0).astype(int))


def read_back(folder, name):
    (folder / "s.csv").write_text(f"path,mask,patient\nct,{name},p\n")
    cohort = mm.Cohort.read(folder / "s.csv")
    return mask_in(cohort.table, 0), organs_in(cohort.table)


@pytest.mark.parametrize("directions", [[1, 0, 0, 0, 1, 0], [0, -1, 0, -1, 0, 0]])
def test_each_segment_lies_on_the_slice_that_it_refers_to(tmp_path, directions):
    mask = mask_of(tmp_path / "ct", ImageOrientationPatient=directions)
    mm.write_mask(mask, tmp_path / "a.dcm", organs={5: "Niere links, größer"})
    written = highdicom.seg.segread(tmp_path / "a.dcm")
    sources = [pydicom.dcmread(tmp_path / f"ct/{n}.dcm").SOPInstanceUID for n in (1, 3, 6)]
    segments = written.get_pixels_by_source_instance(sources, combine_segments=True)
    assert_array_equal(np.array([0, 5, 40])[segments], ORGANS[[1, 3, 6]])
    assert [each.SegmentLabel for each in written.SegmentSequence] == ["Niere links, größer", "Organ 40"]
    assert (written.PatientID, (tmp_path / "a.dcm").stat().st_mode & 0o77) == ("p1", 0)
    values, organs = read_back(tmp_path, "a.dcm")
    assert organs == {1: "niere links, grösser", 40: ""}
    assert_array_equal(values, np.where(mask.slices() == 5, 1, mask.slices()))


@pytest.mark.parametrize("tilt", [0, 0.5])
def test_a_bare_seg_is_placed_by_its_positions(tmp_path, tilt):
    mask = mask_of(tmp_path / "ct", positions=[(0, tilt * n, 2 * n) for n in range(len(CT))])
    mm.write_mask(mask, tmp_path / "a.dcm")
    data = pydicom.dcmread(tmp_path / "a.dcm")
    del data.DimensionIndexSequence, data.SegmentSequence[0].SegmentedPropertyTypeCodeSequence
    data.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    data.save_as(tmp_path / "a.dcm")
    assert_array_equal(read_back(tmp_path, "a.dcm")[0], mask.slices())


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL"])
def test_other_kinds_of_seg_are_read(tmp_path, kind):
    mm.write_mask(mask := mask_of(tmp_path / "ct"), tmp_path / "a.dcm")
    sources = [pydicom.dcmread(tmp_path / f"ct/{n}.dcm") for n in range(len(CT))]
    organs = ORGANS[..., None] == [5, 40]
    pixels = organs.astype("u1") if kind == "LABELMAP" else np.where(organs, 0.7, 0.2)
    segments = highdicom.seg.segread(tmp_path / "a.dcm").SegmentSequence
    other = highdicom.seg.Segmentation(sources, pixels, kind, segments, "1.5", 1, "1.6", 1, "a", "b", "c", "d")
    other.save_as(tmp_path / "b.dcm")
    assert_array_equal(read_back(tmp_path, "b.dcm")[0], mask.slices())


def test_an_empty_mask_is_written_and_one_of_no_series_is_refused(tmp_path):
    mask = mask_of(tmp_path / "ct")
    mm.write_mask(replace(mask, array=0 * mask.array), tmp_path / "a.dcm", organs={1: "kidney"})
    assert not pydicom.dcmread(tmp_path / "a.dcm").pixel_array.any()
    with pytest.raises(mm.InputError, match="this mask is of none"):
        mm.write_mask(replace(mask, stored=None), tmp_path / "b.dcm")
