import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
import tifffile
from dicom_files import hounsfield, item, write, write_series
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

from metamed.core.mask_files import write_mask
from tasksets.common.errors import InputError
from tasksets.scans.decode import Volume, read_frames, read_volume
from tasksets.scans.masks import FIT, fit_masks, mask_in, organs_in, read_mask, renumbered

ORGANS = np.zeros((5, 12, 16), np.uint8)  # [slices, rows, columns]
ORGANS[1:3, 2:6, 3:8], ORGANS[2:4, 7:10, 9:14] = 1, 2
FLAT = ORGANS[2]
AFFINE = np.array([[0.75, 0, 0, -5.25], [0, 0.5, 0, -2.5], [0, 0, 2, 0], [0, 0, 0, 1]])
DISC = np.hypot(*(np.indices((48, 48)) - 22.3)) < 14


def fitted(*pairs, notes=None):
    """The masks of (input, mask) pairs, as a cohort gives them."""
    labels = pd.Series([str(mask) for _, mask in pairs])
    columns = fit_masks([scan for scan, _ in pairs], labels, [] if notes is None else notes)
    return [mask_in(pd.DataFrame({"label": labels} | columns), row) for row in range(len(pairs))]


def assert_lies_on(scan, mask):
    """The scans here are bright where their organs are."""
    assert_array_equal(fitted((scan, mask))[0] > 0, read_frames(scan)[..., 0] > 0.6)


def bright(organs=ORGANS):
    return np.where(organs > 0, 900, -900).astype(np.int16)


def png(path, values):
    Image.fromarray(values).save(path)
    return path


def nifti(path, values, affine=AFFINE, **options):
    nibabel.Nifti1Image(values, affine, **{"dtype": values.dtype} | options).to_filename(path)
    return path


def itk(path, image, **fields):
    image = SimpleITK.GetImageFromArray(image) if isinstance(image, np.ndarray) else image
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    SimpleITK.WriteImage(image, path)
    return path


def slicer(path, image, *segments):
    """Each segment is a name, a label value and a layer."""
    keys = ("Name", "LabelValue", "Layer")
    fields = {
        f"Segment{n}_{key}": value for n, each in enumerate(segments) for key, value in zip(keys, each, strict=True)
    }
    return itk(path, image, **fields)


def registered(path):
    image, moved = nibabel.Nifti1Image(bright().T, None), AFFINE @ np.diag([-1, 1, 1, 1]) + 7 * np.eye(4, k=3)
    image.set_qform(AFFINE, "scanner")
    image.set_sform(moved, "aligned")
    image.to_filename(path)
    return path


@pytest.mark.parametrize("kind", ["?", "u1", ">i2", ">f4", "u4", "i8", "f8"])
@pytest.mark.parametrize("compression", [None, "lzw", "zstd"])
def test_a_tiff_gives_its_stored_values(tmp_path, kind, compression):
    values = FLAT.astype(kind)
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=">" if ">" in kind else "<") as writer:
        writer.write(values, photometric="miniswhite", compression=compression)
        writer.write(values[::2, ::2], photometric="miniswhite", subfiletype=1)
    assert_array_equal(read_mask(tmp_path / "a.tif"), values[None])


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_a_palette_gives_its_indices(tmp_path, suffix):
    image = Image.fromarray(FLAT)
    image.putpalette([9, 9, 200, 255, 0, 0, 0, 255, 0])
    image.save(tmp_path / f"a.{suffix}")
    assert_array_equal(read_mask(tmp_path / f"a.{suffix}")[0], FLAT)


@pytest.mark.parametrize("first", [2**24, 2**31, 2**60])
def test_large_labels_keep_their_numbers(tmp_path, first):
    values = (ORGANS > 0) * first + ORGANS.astype(np.int64)
    for path in (itk(tmp_path / "a.nrrd", values), itk(tmp_path / "a.nii", values)):
        assert_array_equal(read_mask(path), values)
    write_mask(Volume(values, AFFINE), tmp_path / "b.nii")
    assert_array_equal(np.asarray(nibabel.load(tmp_path / "b.nii").dataobj), values)
    write_mask(values, tmp_path / "b.tif")
    assert_array_equal(read_mask(tmp_path / "b.tif"), values)


@pytest.mark.parametrize("stored", ["u1", "i2"])
def test_scaled_nifti_keeps_its_labels(tmp_path, stored):
    values = np.array([0, 7, 97.0])[ORGANS]
    path = nifti(tmp_path / "a.nii", values.T, np.diag([-1, -1, 1, 1]), dtype=stored)
    assert nibabel.load(path).dataobj.slope != 1
    assert_array_equal(read_mask(path), values)


@pytest.mark.parametrize("elements", [{"photometric": "MONOCHROME1"}, {"RescaleIntercept": -1024, "RescaleSlope": 1}])
def test_a_dicom_picture_is_a_mask_whatever_its_display(tmp_path, elements):
    mask = write(tmp_path / "mask.dcm", FLAT, WindowCenter=1, WindowWidth=2, **elements)
    assert_array_equal(fitted((png(tmp_path / "a.png", FLAT), mask))[0][0], FLAT)


def test_a_dicom_series_is_a_mask(tmp_path):
    write_series(tmp_path / "scan", bright())
    write_series(tmp_path / "mask", ORGANS[1:4].astype(int), [(0, 0, depth) for depth in (2, 4, 6)])
    assert_array_equal(fitted((tmp_path / "scan", tmp_path / "mask"))[0], ORGANS)


def test_what_cannot_keep_labels_apart_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "b.tif", FLAT, compression="jpeg")
    tifffile.imwrite(tmp_path / "c.tif", np.stack([FLAT] * 3), imagej=True, metadata={"axes": "CYX"})
    write(tmp_path / "d.dcm", ORGANS, Modality="SEG", SegmentSequence=[item(SegmentNumber=n) for n in (1, 2)])
    nifti(tmp_path / "e.nii", np.random.default_rng(0).random((6, 6, 6)))
    png(tmp_path / "a.jpg", FLAT)
    causes = {"a.jpg": "JPEG", "b.tif": "JPEG", "c.tif": "3 channels", "d.dcm": "2 segments", "e.nii": "whole numbers"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_mask(tmp_path / name)


@pytest.mark.parametrize("how", ["BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("side", [20, 31, 100, 300])
@pytest.mark.parametrize("white", [np.uint8(255), np.float32(1)])
def test_an_interpolated_edge_is_cut_halfway(tmp_path, how, side, white):
    soft = np.asarray(Image.fromarray(DISC * white).resize((side, side), Image.Resampling[how]))
    assert_array_equal(read_mask(png(tmp_path / "a.tif", soft))[0], (soft >= white / 2) * white)


def test_an_interpolated_volume_is_cut_halfway(tmp_path):
    soft = ndimage.zoom(np.pad(np.ones((6, 8, 8), np.float32), 3), 1.7, order=1)
    assert_array_equal(read_mask(itk(tmp_path / "a.nrrd", soft)), soft >= 0.5)


def test_interpolation_between_several_organs_is_refused(tmp_path):
    two = Image.fromarray(np.hstack([DISC * np.uint8(128), DISC * np.uint8(255)]))
    two.resize((70, 35), Image.Resampling.BILINEAR).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"interpolation.*nearest"):
        read_mask(tmp_path / "a.png")


def test_thin_organs_are_no_interpolated_edge(tmp_path):
    layers = np.repeat(np.uint8([0, 1, 2, 3, 4, 5, 6]), [6, 1, 1, 1, 1, 1, 6])[:, None].repeat(9, axis=1)
    rings = (ndimage.binary_dilation(DISC) * 128 + DISC * 127).astype(np.uint8)
    points = DISC * np.uint8(255)
    points[1, 2:40:4] = np.arange(1, 11)
    for values in (layers, rings, points):
        assert_array_equal(read_mask(png(tmp_path / "a.png", values))[0], values)
        (tmp_path / "a.png").unlink()


@pytest.mark.parametrize(
    "directions", [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, -1, 0], [0, 1, 0, 0, 0, -1], [0, 1, 0, 1, 0, 0]]
)
def test_a_mask_of_one_dicom_slice(tmp_path, directions):
    (scan,) = write_series(tmp_path, bright(FLAT)[None], [(3, -8, 40)], ImageOrientationPatient=directions)
    drawn = SimpleITK.ReadImage(scan) > 0
    assert_lies_on(scan, itk(tmp_path / "a.nii", drawn))
    assert_lies_on(scan, itk(tmp_path / "turned.nrrd", SimpleITK.DICOMOrient(drawn, "RAS")))
    assert_lies_on(scan, itk(tmp_path / "plane.nii", FLAT))
    assert_lies_on(scan, png(tmp_path / "a.png", FLAT))
    drawn.SetOrigin((13, 2, 50))
    with pytest.raises(InputError, match="origin"):
        fitted((scan, itk(tmp_path / "other.nii", drawn)))


def test_a_nifti_mask_of_a_picture_or_film_lies_as_stored(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", (ORGANS > 0) * np.uint8(255))
    assert_lies_on(tmp_path / "film.tif", itk(tmp_path / "a.nii", ORGANS))
    assert_lies_on(png(tmp_path / "a.png", FLAT > 0), nifti(tmp_path / "b.nii", FLAT.T, np.eye(4)))


@given(st.sampled_from(["RAS", "LPS", "ASL", "IRP"]), st.tuples(*[st.integers(0, 1)] * 3), st.booleans())
def test_a_cropped_mask_is_placed_by_its_origin(tmp_path_factory, axes, margins, segmentation):
    folder = tmp_path_factory.mktemp("cropped")
    scan = nifti(folder / "a.nii", bright().T)
    x, y, z = np.subtract((3, 2, 1), margins).tolist()
    part = SimpleITK.DICOMOrient((SimpleITK.ReadImage(scan) > 0)[x:14, y:10, z:4], axes)
    assert_lies_on(
        scan, slicer(folder / "m.nrrd", part, ("liver", 1, 0)) if segmentation else itk(folder / "m.nii", part)
    )


def test_a_crop_with_the_whole_scans_affine_is_trusted_from_slicer_alone(tmp_path):
    scan = itk(tmp_path / "a.nrrd", bright())
    assert_lies_on(scan, slicer(tmp_path / "m.seg.nrrd", ORGANS[:4], ("liver", 1, 0)))
    with pytest.raises(InputError, match="its shape is"):
        fitted((scan, itk(tmp_path / "m.nrrd", ORGANS[:4])))


def test_outlines_beyond_the_scan_are_refused(tmp_path):
    part = SimpleITK.GetImageFromArray(ORGANS[:4])
    part.SetOrigin((0, 0, 2))
    with pytest.raises(InputError, match="beyond the scan"):
        fitted((itk(tmp_path / "a.nrrd", bright()), itk(tmp_path / "m.nrrd", part)))


def test_a_mask_that_moved_since_it_was_fitted_is_refused(tmp_path):
    scan, labels = itk(tmp_path / "a.nrrd", bright()), pd.Series([str(tmp_path / "m.nrrd")])
    itk(tmp_path / "m.nrrd", (SimpleITK.ReadImage(scan) > 0)[2:, :, :])
    table = pd.DataFrame({"label": labels} | fit_masks([scan], labels, []))
    itk(tmp_path / "m.nrrd", (SimpleITK.ReadImage(scan) > 0)[1:, :, :])
    with pytest.raises(InputError, match="Read the cohort again"):
        mask_in(table, 0)


@pytest.mark.parametrize("form", ["registered", "unoriented", "microns", "placeholder"])
def test_masks_in_and_out_lie_on_their_nifti_in_nibabel_and_itk(tmp_path, form):
    image = nibabel.Nifti1Image(bright().T, AFFINE if form == "microns" else None)
    image.header.set_zooms((0.75, 0.5, 2))
    image.header.set_xyzt_units("micron" if form == "microns" else "mm")
    if form == "placeholder":
        image.header.set_qform(AFFINE, "scanner")
        image.header.set_sform(np.eye(4), "aligned")
    image.header["descrip"] = "a name"
    image.to_filename(scan := tmp_path / "a.nii")
    if form == "registered":
        registered(scan)
    assert_lies_on(scan, itk(tmp_path / "itk.nii", SimpleITK.ReadImage(scan) > 0))
    source = nibabel.load(scan)
    assert_lies_on(scan, nifti(tmp_path / "nibabel.nii", ORGANS.T, source.affine))
    volume = read_volume(scan)
    write_mask(Volume(volume.array > 0, volume.affine, volume.stored), out := tmp_path / "out.nii")
    assert_allclose(nibabel.load(out).affine, source.affine)
    assert b"a name" not in out.read_bytes()
    ours, theirs = SimpleITK.ReadImage(out), SimpleITK.ReadImage(scan)
    assert_array_equal(SimpleITK.GetArrayFromImage(ours), ORGANS > 0)
    assert_allclose(*(each.TransformIndexToPhysicalPoint((5, 7, 3)) for each in (ours, theirs)))


def test_a_mask_with_no_orientation_lies_as_stored(tmp_path):
    scan = nifti(tmp_path / "a.nii", bright().T, AFFINE[:, [1, 0, 2, 3]])
    assert_lies_on(scan, nifti(tmp_path / "m.nii", ORGANS.T, None))


def test_masks_of_a_tilted_gantry(tmp_path):
    files = write_series(tmp_path / "ct", bright(), ImageOrientationPatient=[1, 0, 0, 0, 0.8, -0.6])
    assert_lies_on(tmp_path / "ct", itk(tmp_path / "itk.nii", SimpleITK.ReadImage(files) > 0))
    volume = read_volume(tmp_path / "ct")
    write_mask(Volume(volume.array > 0, volume.affine, volume.stored), tmp_path / "out.nii")
    assert nibabel.load(tmp_path / "out.nii").header["qform_code"] == 0
    assert_lies_on(tmp_path / "ct", tmp_path / "out.nii")


def test_a_named_segment_keeps_one_number(tmp_path):
    scan, notes = itk(tmp_path / "a.nrrd", hounsfield(ORGANS.shape)), []
    masks = [
        slicer(tmp_path / "0.nrrd", ORGANS, ("liver", 1, 0), ("left kidney", 2, 0)),
        slicer(tmp_path / "1.nrrd", np.uint8([0, 2, 1])[ORGANS], ("Left_Kidney", 1, 0), ("Liver", 2, 0)),
        slicer(tmp_path / "2.nrrd", ORGANS, ("Segment_1", 1, 0), ("Segment_2", 2, 0)),
        slicer(tmp_path / "3.nrrd", np.uint8(ORGANS[..., None] == [1, 2]), ("liver", 1, 0), ("left kidney", 1, 1)),
        slicer(tmp_path / "4.nrrd", ORGANS, ("Milz ä", 1, 0), ("liver", 2, 0)),
    ]
    *same, other = fitted(*((scan, mask) for mask in masks), notes=notes)
    assert_array_equal(same, [ORGANS] * 4)
    assert_array_equal(other, np.array([0, 3, 1])[ORGANS])
    assert notes == ['The organs are 1 "liver", 2 "left kidney", 3 "milz ä". 2 masks renumbered to match.']


@pytest.mark.parametrize(
    ("known", "numbers"),
    [({1: "spleen", 7: "liver"}, [0, 7, 1]), ({2: "liver"}, [0, 2, 3]), ({1: "", 2: ""}, [0, 1, 2])],
)
def test_segments_take_the_numbers_that_are_known(tmp_path, known, numbers):
    scan = itk(tmp_path / "a.nrrd", bright())
    labels = pd.Series([None, str(slicer(tmp_path / "m.nrrd", ORGANS, ("liver", 1, 0), ("spleen", 2, 0)))])
    table = pd.DataFrame({"label": labels} | fit_masks([scan, scan], labels, []))
    table[FIT] = renumbered(table, known, [])
    assert_array_equal(mask_in(table, 1), np.array(numbers)[ORGANS])
    assert organs_in(table) == {numbers[1]: "liver", numbers[2]: "spleen"}


def test_layers_as_slicer_writes_them(tmp_path):
    header = (
        "NRRD0004\ntype: unsigned char\ndimension: 4\nspace: left-posterior-superior\nsizes: 2 16 12 5\n"
        "space directions: none (1,0,0) (0,1,0) (0,0,1)\nkinds: list domain domain domain\nencoding: raw\n"
        "space origin: (0,0,0)\nSegment0_Name:=liver\nSegment1_Name:=spleen\n\n"
    )
    (tmp_path / "a.seg.nrrd").write_bytes(header.encode() + np.uint8(ORGANS[..., None] == [1, 2]).tobytes())
    assert_array_equal(read_mask(tmp_path / "a.seg.nrrd"), ORGANS)


def test_overlapping_segments_are_refused(tmp_path):
    layers = np.stack([ORGANS > 0, ORGANS == 2], axis=-1).astype(np.uint8)
    with pytest.raises(InputError, match='"liver" and "tumour" overlap'):
        read_mask(slicer(tmp_path / "a.seg.nrrd", layers, ("liver", 1, 0), ("tumour", 1, 1)))


def test_yes_and_no_in_any_coding_is_one_organ(tmp_path):
    codings = [DISC * np.uint8(255), DISC, DISC * np.uint16(65535), DISC[..., None] * np.uint8([255] * 3), DISC & False]
    paths = [png(tmp_path / f"{n}.png", each) for n, each in enumerate(codings)]
    assert_array_equal(fitted(*zip(paths, paths, strict=True)), [[DISC * 255]] * 4 + [[DISC * 0]])
    both = png(tmp_path / "both.png", np.where(DISC, 255, 1).astype(np.uint8))
    assert [mask.max() for mask in fitted(*((path, path) for path in [*paths[:2], both]))] == [255, 1, 255]


def test_a_colour_is_one_organ_with_or_without_others(tmp_path):
    palettes = [[(255, 0, 0), (255, 255, 255)], [(0, 0, 0), (255, 255, 255)], [(0, 0, 255), (0, 0, 0)]]
    paths = [png(tmp_path / f"{n}.png", np.uint8([(0, 0, 0), *each])[FLAT]) for n, each in enumerate(palettes)]
    found = [np.unique(mask).tolist() for mask in fitted(*zip(paths, paths, strict=True))]
    assert found == [[0, 0xFF0000, 0xFFFFFF], [0, 0xFFFFFF], [0, 0x0000FF]]


@pytest.mark.parametrize("values", [ORGANS[:3], ORGANS[:, :, :3], ORGANS * np.int32(0x7F0100), FLAT * np.int32(300)])
def test_a_written_tiff_reads_back(tmp_path, values):
    write_mask(values, tmp_path / "a.tif")
    assert_array_equal(read_mask(tmp_path / "a.tif").reshape(values.shape), values)
    assert read_mask(tmp_path / "a.tif").shape[1:] == values.shape[-2:]


def test_scores_are_not_written_as_a_mask(tmp_path):
    with pytest.raises(InputError, match="Threshold"):
        write_mask(FLAT / 3, tmp_path / "a.png")
