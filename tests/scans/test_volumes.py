import gzip
import io
import itertools
import re
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from dicom_files import AXIAL, hounsfield, item, write, write_series
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.scans.decode import layout, read_frames, read_image, read_volume
from tasksets.scans.masks import fit_masks, mask_in

CT = hounsfield()  # [slices, rows, columns], as an axial series stores it.
RAS = CT.T[::-1, ::-1]
AFFINE = np.array([[0.75, 0, 0, -5.25], [0, 0.5, 0, -2.5], [0, 0, 2, 0], [0, 0, 0, 1]])


def nifti(path, array=RAS, affine=AFFINE, kind=nibabel.Nifti1Image):
    nibabel.save(kind(array, affine), path)
    return path


def through_itk(files, path, compress=False):
    SimpleITK.WriteImage(SimpleITK.ReadImage([str(file) for file in files]), path, compress)
    return path


def enhanced(path, order, depths):
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, depths[index]])],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024 - index)],
        )
        for index in order
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.75])],
    )
    stored = np.stack([CT[index] + 1024 + index for index in order])
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": [shared]}
    return write(path, stored, Modality="CT", **groups)


def test_one_ct_in_every_form(tmp_path):
    files = write_series(tmp_path / "series", CT, WindowCenter=40, WindowWidth=80)
    misnamed = tmp_path / "zipped.nii"
    misnamed.write_bytes(gzip.compress(nifti(tmp_path / "a.nii").read_bytes()))
    forms = [
        tmp_path / "series",
        tuple(files[::-1]),
        enhanced(tmp_path / "enhanced.dcm", [3, 0, 4, 1, 2], [0, 2, 4, 6, 8]),
        misnamed,
        nifti(tmp_path / "two.nii.gz", kind=nibabel.Nifti2Image),
        nifti(tmp_path / "pair.hdr", kind=nibabel.Nifti1Pair),
        nifti(tmp_path / "four.nii", RAS[..., None]),
        *(through_itk(files, tmp_path / f"itk.{suffix}") for suffix in ("nrrd", "mha", "mhd", "nhdr", "nii.gz")),
    ]
    for form in forms:
        volume = read_volume(form)
        assert_array_equal(volume.array, RAS.astype(np.float32), strict=True)
        assert_allclose(volume.affine, AFFINE, atol=1e-5)
        assert_allclose(read_frames(form)[..., 0], np.interp(CT, [-1000, 1000], [0, 1]), atol=1e-6)
        assert_allclose(read_frames(form, "soft_tissue")[..., 0], np.interp(CT, [-160, 240], [0, 1]), atol=1e-6)
        labels = pd.Series([nifti(tmp_path / "mask.nii", np.uint8(RAS > 0))])
        assert_array_equal(mask_in(pd.DataFrame({"label": labels} | fit_masks([form], labels, [])), 0), CT > 0)


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3), st.sampled_from(["nii", "nrrd"]))
def test_any_storage_order_gives_one_volume(tmp_path_factory, axes, flips, suffix):
    folder = tmp_path_factory.mktemp("volume")
    nibabel.save(nibabel.Nifti1Image(RAS, AFFINE).as_reoriented(np.c_[axes, flips]), folder / "a.nii")
    SimpleITK.WriteImage(SimpleITK.ReadImage(folder / "a.nii"), folder / "a.nrrd")
    volume = read_volume(folder / f"a.{suffix}")
    assert_array_equal(volume.array, RAS)
    assert_allclose(volume.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("angles", [(15, -10, 20), (90, 0, 0), (80, 10, 95)])
@pytest.mark.parametrize("shear", [0, 0.5])
def test_oblique_and_tilted_slices_keep_their_places(tmp_path, angles, shear):
    along, down, normal = Rotation.from_euler("xyz", angles, degrees=True).as_matrix().T
    origins = [[3, -7, 11] + index * (2 * normal + shear * down) for index in range(len(CT))]
    write_series(tmp_path, CT, origins, ImageOrientationPatient=np.r_[along, down].round(6).tolist())
    volume = read_volume(tmp_path)
    assert nibabel.aff2axcodes(volume.affine) == ("R", "A", "S")
    for index, row, column in itertools.product(*map(range, CT.shape)):
        place = (origins[index] + column * 0.75 * along + row * 0.5 * down) * [-1, -1, 1]
        voxel = np.linalg.solve(volume.affine, [*place, 1])[:3]
        assert np.abs(voxel - voxel.round()).max() < 0.01
        assert volume.array[tuple(voxel.round().astype(int))] == CT[index, row, column]


def test_mr_is_scaled_by_percentiles_whatever_its_gain(tmp_path):
    signal = np.random.default_rng(0).uniform(0, 500, (10, 12, 14)).astype(np.float32)
    signal[0, 0, 0], signal[1, 1, 1] = 1e6, np.nan
    expected = np.nan_to_num(np.interp(signal, np.nanpercentile(signal, [0.5, 99.5]), [0, 1]))
    for gain in (1, 37):
        frames = read_frames(nifti(tmp_path / "a.nii", signal * gain))
        assert_allclose(frames[..., 0], expected[::-1, ::-1].T, atol=1e-5)
    with pytest.raises(InputError, match="air would be -1000"):
        read_frames(tmp_path / "a.nii", "lung")


def test_padding_is_ct_and_a_phase_map_is_not(tmp_path):
    padded = np.pad(RAS, 2, constant_values=-3024)
    shown = read_frames(nifti(tmp_path / "a.nii", padded))[2:-2, 2:-2, 2:-2, 0]
    assert_allclose(shown, np.interp(CT, [-1000, 1000], [0, 1]), atol=1e-6)
    phase = np.linspace(-4096, 4096, 1000).reshape(10, 10, 10)
    assert np.mean(read_frames(nifti(tmp_path / "b.nii", phase)) == 1) < 0.01


def test_a_lone_slice_is_a_picture(tmp_path):
    assert_allclose(read_image(nifti(tmp_path / "a.nii", RAS[..., 0]), "wide"), np.clip(CT[0] / 2000 + 0.5, 0, 1), 1e-4)
    assert read_image(nifti(tmp_path / "sagittal.nii", RAS[:1])).shape == (5, 6)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("lost", [20, 200])
def test_a_cut_volume_is_refused(tmp_path, suffix, compress, lost):
    path = tmp_path / f"a.{suffix}"
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(CT), path, compress)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="cut short"):
        read_volume(path)


def test_a_wrong_checksum_is_refused(tmp_path):
    zipped = bytearray(gzip.compress(nifti(tmp_path / "a.nii").read_bytes(), compresslevel=0))
    zipped[-30] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(zipped)
    with pytest.raises(InputError, match="CRC"):
        read_volume(tmp_path / "a.nii.gz")


def test_what_is_no_3d_volume_is_refused_from_its_header(tmp_path):
    nifti(tmp_path / "a.nii", np.stack([RAS] * 3, axis=-1))
    nifti(tmp_path / "b.nii", RAS.astype(np.complex64))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.stack([CT] * 2, axis=-1)), tmp_path / "c.nrrd")
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "d.nii").write_bytes(header.binaryblock + bytes(4))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(CT), tmp_path / "e.mhd")
    (tmp_path / "e.raw").unlink()
    nifti(tmp_path / "f.hdr", kind=nibabel.AnalyzeImage)
    with pytest.raises(InputError, match=r"(?s)3 values.*complex.*2 values.*8,000,000,000.*e\.raw.*left from right"):
        for_all(layout, sorted(path for path in tmp_path.iterdir() if path.suffix != ".img"))


def test_copies_strays_and_an_overview_are_left_out(tmp_path):
    files = write_series(tmp_path, CT, SeriesInstanceUID="1.5")
    shutil.copy(files[2], tmp_path / "copy.dcm")
    write_series(tmp_path, CT[:1], prefix="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path, CT[:1], prefix="plan", SeriesInstanceUID="1.5", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    (tmp_path / "notes.txt").write_text("none")
    (tmp_path / "._0.dcm").write_bytes(b"\0\5\26\7")
    assert_array_equal(read_volume(tmp_path).array, RAS)


@pytest.mark.parametrize(
    ("depths", "cause"),
    [([0, 2, 4, 8, 10], '"2.dcm" and "3.dcm" is 4 mm'), ([0, 2, 6], "missing"), ([0, 2, 2, 4, 6], "same position")],
)
def test_irregular_slices_are_refused(tmp_path, depths, cause):
    write_series(tmp_path, CT[: len(depths)], [(0, 0, depth) for depth in depths])
    with pytest.raises(InputError, match=cause):
        for_all(layout, [tmp_path])


def test_rounded_positions_are_regular(tmp_path):
    write_series(tmp_path, CT, [(0, 0, round(0.625 * index, 1)) for index in range(5)])
    assert_array_equal(read_volume(tmp_path).array, RAS)


def test_a_damaged_last_slice_does_not_vanish(tmp_path):
    write_series(tmp_path, CT)[-1].write_bytes(b"")
    with pytest.raises(InputError, match=r"4\.dcm.*empty"):
        read_volume(tmp_path)


def test_two_series_and_none_are_refused(tmp_path):
    with pytest.raises(InputError, match="no DICOM image"):
        read_volume(tmp_path)
    write_series(tmp_path, CT, SeriesDescription="arterial")
    write_series(tmp_path, CT, prefix="v", SeriesDescription="venous")
    with pytest.raises(InputError, match=r"2 DICOM series.*arterial \(5 files\).*venous"):
        read_volume(tmp_path)


def test_a_cine_of_one_plane_is_a_film(tmp_path):
    path = enhanced(tmp_path / "a.dcm", range(5), [0] * 5)
    assert_allclose(read_frames(path)[..., 0], np.interp(CT, [-1000, 1000], [0, 1]), atol=1e-6)
    with pytest.raises(InputError, match="same position"):
        read_volume(path)


@pytest.mark.parametrize(
    ("array", "affine", "cause"),
    [
        (RAS[1:], AFFINE, r"shape is \(7, 6, 5\), not \(8, 6, 5\)"),
        (RAS, AFFINE + np.eye(4, k=3), "1.3 voxels"),
        (RAS, np.eye(4), "origin, spacing or orientation"),
        (RAS, AFFINE * [-1, 1, 1, 1], "origin, spacing or orientation"),
    ],
)
def test_a_mask_off_its_volume_is_refused(tmp_path, array, affine, cause):
    with pytest.raises(InputError, match=cause):
        fit_masks([nifti(tmp_path / "a.nii")], pd.Series([nifti(tmp_path / "m.nii", np.uint8(array > 0), affine)]), [])


@pytest.mark.parametrize(("unit", "size"), [("um", 0.001), ("µm", 0.001), ("microns", 0.001), ("cm", 10), ("mm", 1)])
@pytest.mark.parametrize(
    "geometry", ["space: RAS\nspace directions: (2,0,0) (0,3,0) (0,0,4)\nspace ", "spacings: 2 3 4\n"]
)
def test_nrrd_units_become_millimetres(tmp_path, unit, size, geometry):
    header = (
        f'NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n{geometry}units: "{unit}" "{unit}" "{unit}"'
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + b"\n\n" + bytes(8))
    assert_allclose(read_volume(tmp_path / "a.nrrd").affine.diagonal()[:3], np.multiply([2, 3, 4], size))


@pytest.mark.parametrize("qform", ["scanner", "unknown"])
def test_a_placeholder_sform_gives_way_to_the_voxels_size(tmp_path, qform):
    image = nibabel.Nifti1Image(RAS, None)
    image.header.set_qform(AFFINE, qform)
    image.header.set_sform(np.eye(4), "aligned")
    image.to_filename(tmp_path / "a.nii")
    assert_allclose(read_volume(tmp_path / "a.nii").affine.diagonal(), AFFINE.diagonal())


def test_decimal_commas_in_a_series(tmp_path):
    files = write_series(tmp_path, CT, [(0.25, 0.25, 2.5 * index) for index in range(5)])
    expected = read_volume(tmp_path).affine
    for file in files:
        file.write_bytes(re.sub(rb"(?<![\d.])(\d+)\.(\d+)(?![\d.])", rb"\1,\2", file.read_bytes()))
    assert b"0,5\\0,75" in file.read_bytes()
    assert_allclose(read_volume(tmp_path).affine, expected)


@pytest.mark.parametrize("keyword", ["PatientID", "PatientName", "SeriesNumber", "SeriesDescription"])
def test_series_with_blank_uids_are_not_stacked_into_one(tmp_path, keyword):
    write_series(tmp_path, CT, SeriesInstanceUID="", **{keyword: "1"})
    assert_array_equal(read_volume(tmp_path).array, RAS)
    write_series(tmp_path, CT, [(0, 0, 10 + 2 * n) for n in range(5)], "b", SeriesInstanceUID="", **{keyword: "2"})
    with pytest.raises(InputError, match="folder of its own"):
        read_volume(tmp_path)


def test_a_ct_series_in_other_units_takes_no_window(tmp_path):
    write_series(tmp_path, CT, RescaleType="MGML")
    assert_allclose(read_frames(tmp_path)[..., 0], np.interp(CT, np.percentile(CT, [0.5, 99.5]), [0, 1]), atol=1e-5)
    with pytest.raises(InputError, match="other units"):
        read_frames(tmp_path, "lung")


def test_a_series_padding_does_not_set_its_range(tmp_path):
    padded = CT.copy()
    padded[:, 0] = np.arange(-4000, -3992)
    write_series(tmp_path, padded, Modality="MR", PixelPaddingValue=-3000, PixelPaddingRangeLimit=-2000)
    expected = np.interp(padded, np.percentile(CT[:, 1:], [0.5, 99.5]), [0, 1])
    assert_allclose(read_frames(tmp_path)[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha", "nhdr", "mhd"])
def test_an_open_file_with_no_name_is_read_unless_it_points_to_another(tmp_path, suffix):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(CT), tmp_path / f"a.{suffix}")
    file = io.BytesIO((tmp_path / f"a.{suffix}").read_bytes())
    if suffix in ("nhdr", "mhd"):
        with pytest.raises(InputError, match="in another file"):
            read_volume(file)
    else:
        assert_array_equal(read_volume(file).array, RAS)


def test_an_sform_with_another_voxel_size_is_named_and_gives_way(tmp_path):
    image = nibabel.Nifti1Image(RAS, None)
    image.header.set_qform(AFFINE, "scanner")
    image.header.set_sform(AFFINE * [2, 2, 1.5, 1], "mni")
    image.to_filename(tmp_path / "a.nii")
    with pytest.warns(UserWarning, match=r"a\.nii.*\[1\.5, 1\.0, 3\.0\] by its sform"):
        assert_allclose(read_volume(tmp_path / "a.nii").affine, AFFINE)


def test_ct_that_lost_its_intercept_is_not_taken_for_hounsfield_units(tmp_path):
    body = np.random.default_rng(0).normal(40, 10, (3, 12, 12)).round()
    body[:, :4] -= 1040
    stored = body + 1024
    body[:, 0], stored[:, 0] = -3024, -2000
    files = write_series(tmp_path / "series", stored - 1024, RescaleIntercept=0)
    expected = read_frames(nifti(tmp_path / "whole.nii", body.T[::-1, ::-1]))
    for location in (nifti(tmp_path / "a.nii", stored.T[::-1, ::-1]), tmp_path / "series", files[0]):
        assert_allclose(read_frames(location)[0], expected[0], atol=1e-6)
        with pytest.raises(InputError, match=r"Hounsfield units.* rescale intercept"):
            read_frames(location, "soft_tissue")
    vertebra = np.linspace(-20, 1300, 432).reshape(3, 12, 12)
    assert read_frames(nifti(tmp_path / "bone.nii", vertebra), "bone").max() == 1
