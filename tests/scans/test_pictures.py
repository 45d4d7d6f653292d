import io
import shutil
import struct
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from tasksets.common import limits
from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.formats import is_scan
from tasksets.scans.decode import layout, read_frames, read_image
from tasksets.scans.masks import fit_masks

RGB = np.random.default_rng(0).integers(0, 256, (20, 28, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def png(path, pixels, size=None):
    """A 16-bit PNG written by the specification, as Pillow writes none in colour."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    height, width = size or pixels.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    return path


def saved(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


@given(
    arrays(np.uint8, st.sampled_from([(1, 1), (3, 5), (4, 3), (5, 2, 3)])),
    st.sampled_from(["png", "bmp", "tif", "ppm"]),
)
def test_an_8_bit_picture_is_its_values_over_255(tmp_path_factory, pixels, suffix):
    got = read_image(saved(tmp_path_factory.mktemp("picture") / f"a.{suffix}", pixels))
    assert_array_equal(got, pixels.astype(np.float32) / 255, strict=True)


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_depth_gives_the_8_bit_picture(tmp_path, white, channels):
    dim = RGB[..., :channels] // 2 + 20  # It reaches neither black nor white, so a stretch would show.
    deep = np.rint(dim / 255 * white).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", deep.squeeze(), byteorder=">", compression="zlib")
    tifffile.imwrite(tmp_path / "float.tif", (dim / 255 * white).squeeze(), photometric="rgb" if channels > 1 else None)
    writer = SimpleITK.ImageFileWriter()
    writer.SetFileName(str(tmp_path / "lzw.tif"))
    writer.UseCompressionOn()
    writer.SetCompressor("LZW")
    writer.Execute(SimpleITK.GetImageFromArray(deep.squeeze(), isVector=channels > 1))
    for path in [*tmp_path.iterdir(), png(tmp_path / "a.png", deep)]:
        assert_allclose(read_image(path), dim.squeeze() / 255, atol=0.51 / white, err_msg=path.name)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (np.float32([[0.25, 0.5, np.nan]]), [[0.25, 0.5, 0]]),
        (np.int16([[-100, 0, 300]]), [[0, 0.25, 1]]),
        (np.uint16([[32000, 32500, 34000]]), [[0, 0.25, 1]]),
        (np.float32([[0, 0.0005, 0.002]]), [[0, 0.25, 1]]),
        (np.float32([[0, 0.51, 1.02]]), [[0, 0.5, 1]]),
        (np.uint32([[0, 100_000, 400_000]]), [[0, 0.25, 1]]),
        (np.uint16([[0, 0, 0]]), [[0, 0, 0]]),
        (np.array([[True, False, True]]), [[1, 0, 1]]),
    ],
)
def test_other_ranges(tmp_path, stored, shown):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack")
    assert_allclose(read_image(tmp_path / "a.tif"), shown, atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "lzw.tif"])
def test_orientation_is_as_pillow_shows_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(tmp_path / f"a.{suffix}", RGB, exif=exif, compression="tiff_lzw" if "lzw" in suffix else None)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert_allclose(read_image(path), expected / 255, atol=1e-6)
    assert layout(path).shape == (1, *expected.shape[:2])


def test_alpha_is_laid_over_black(tmp_path):
    opacity = RGB[::-1, :, :1]
    rgba, expected = np.dstack([RGB, opacity]), RGB / 255 * (opacity / 255)
    for path in (
        saved(tmp_path / "a.png", rgba),
        saved(tmp_path / "a.tif", rgba),
        png(tmp_path / "deep.png", rgba.astype(np.uint16) * 257),
    ):
        assert_allclose(read_image(path), expected, atol=1e-6)
    grey = png(tmp_path / "grey.png", rgba[..., [0, 3]].astype(np.uint16) * 257)
    assert_allclose(read_image(grey), expected[..., 0], atol=1e-6)


def test_black_ink_and_blank_alpha_stay_visible(tmp_path):
    assert_allclose(read_image(saved(tmp_path / "a.png", np.dstack([0 * GREY, GREY]))), 1 - GREY / 255, atol=1e-6)
    assert_allclose(read_image(saved(tmp_path / "b.png", np.dstack([RGB, 0 * GREY]))), RGB / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tif", "gif"])
def test_palettes_are_resolved(tmp_path, suffix):
    colours = RGB[0, :4]
    image = Image.fromarray(GREY % 4)
    image.putpalette(colours.tobytes())
    image.save(tmp_path / f"a.{suffix}")
    assert_allclose(read_image(tmp_path / f"a.{suffix}"), colours[GREY % 4] / 255, atol=1e-6)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
def test_white_is_zero(tmp_path, white):
    tifffile.imwrite(tmp_path / "a.tif", white - GREY * (white // 255), photometric="miniswhite")
    assert_allclose(read_image(tmp_path / "a.tif"), GREY / 255, atol=1e-6)


@pytest.mark.parametrize("count", [2, 5, 6])
@pytest.mark.parametrize(
    ("first", "options"),
    [
        (False, {"photometric": "minisblack", "planarconfig": "contig"}),
        (False, {"photometric": "minisblack"}),
        (True, {"photometric": "minisblack", "planarconfig": "separate"}),
        (True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (True, {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_microscopy_channels_become_three(tmp_path, count, first, options):
    stains = np.random.default_rng(1).integers(0, 4096, (count, 20, 28), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stains if first else np.dstack(stains), **options)
    colours = {2: [[0], [1], []], 5: [[0, 3], [1, 4], [2]], 6: [[0, 3], [1, 4], [2, 5]]}[count]
    expected = np.dstack([stains[own].sum(axis=0) / max(len(own), 1) for own in colours]) / 4095
    assert_allclose(read_image(tmp_path / "a.tif"), expected, atol=1e-6)


def test_a_fourth_stain_is_not_taken_for_alpha(tmp_path):
    stain = GREY[::-1]
    tifffile.imwrite(tmp_path / "stains.tif", np.dstack([RGB, stain]), photometric="rgb")
    assert_allclose(read_image(tmp_path / "stains.tif")[..., 0], GREY / 510 + stain / 510, atol=1e-6)
    tifffile.imwrite(tmp_path / "cut_out.tif", np.dstack([RGB, (stain > 99) * np.uint8(255)]), photometric="rgb")
    assert_allclose(read_image(tmp_path / "cut_out.tif")[..., 0], GREY * (stain > 99) / 255, atol=1e-6)


def test_separate_fields_in_one_tiff_are_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as writer:
        writer.write(GREY)
        writer.write(GREY // 2)
    with pytest.raises(InputError, match="2 separate pictures"):
        read_frames(tmp_path / "a.tif")


def test_pages_are_frames_and_thumbnails_are_not(tmp_path):
    pages = [GREY, GREY[::-1], GREY // 2]
    rest = [Image.fromarray(page) for page in pages[1:]]
    for name, options in {"a.tif": {}, "b.tif": {"compression": "tiff_lzw"}, "a.png": {}}.items():
        saved(tmp_path / name, GREY, save_all=True, append_images=rest, **options)
    with tifffile.TiffWriter(tmp_path / "c.tif") as writer:
        for page in [GREY[:5, :7], *pages]:
            writer.write(page)
    for path in tmp_path.iterdir():
        assert_allclose(read_frames(path)[..., 0], np.stack(pages) / 255, atol=1e-6, err_msg=path.name)
        with pytest.raises(InputError, match="3 frames"):
            read_image(path)


def test_a_cameras_preview_is_no_frame(tmp_path):
    path = saved(tmp_path / "a.jpg", RGB, format="MPO", save_all=True, append_images=[Image.fromarray(RGB[:8, :8])])
    assert read_image(path).shape == RGB.shape


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "tif", "deep.png", "pages.tif"])
@pytest.mark.parametrize("share", [0.01, 0.45, 0.8])
def test_a_cut_file_is_refused(tmp_path, suffix, share):
    path = tmp_path / f"a.{suffix}"
    if suffix == "deep.png":
        png(path, RGB.astype(np.uint16) * 251)
    elif suffix == "pages.tif":
        saved(path, RGB, save_all=True, append_images=[Image.fromarray(RGB)] * 4, compression="tiff_lzw")
    else:
        saved(path, RGB)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=r"a\..*cut short"):
        read_frames(path)


def test_all_bad_headers_are_named_at_once(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "pointer.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "page.jpg").write_text("<!DOCTYPE html>")
    png(tmp_path / "large.png", RGB[:1], size=(13_000, 13_000))
    png(tmp_path / "huge.png", RGB[:1], size=(60_000, 60_000))
    png(tmp_path / "allowed.png", RGB[:1], size=(10_000, 10_000))  # Pillow would warn of this one.
    with pytest.raises(InputError) as caught:
        for_all(layout, [*sorted(tmp_path.iterdir()), tmp_path / "absent.png"])
    lines = str(caught.value).splitlines()
    causes = ["6 inputs", "0 bytes", "the limit is 150,000,000", "13,000 x 13,000", "web page", "LFS", "not exist"]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 7


def test_frames_count_towards_the_limit(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([GREY] * 5))
    monkeypatch.setattr(limits, "MAX_VALUES", 4 * GREY.size)
    with pytest.raises(InputError, match="2,800 values"):
        read_frames(tmp_path / "a.tif")


def test_a_window_needs_ct_and_a_known_name(tmp_path):
    path = saved(tmp_path / "a.png", GREY)
    with pytest.raises(InputError, match="plain picture"):
        read_image(path, window="lung")
    with pytest.raises(InputError, match='Did you mean "lung"'):
        read_image(path, window="lungs")


def test_a_mask_must_have_its_pictures_shape(tmp_path):
    with pytest.raises(InputError, match=r"\(28, 20\), not \(20, 28\)"):
        fit_masks([saved(tmp_path / "a.png", RGB)], pd.Series([saved(tmp_path / "mask.png", GREY.T > 99)]), [])


def test_strays_are_told_from_scans(tmp_path):
    dicom = bytes(128) + b"DICM"
    strays = {"Thumbs.db": b"\xd0\xcf", ".DS_Store": b"", "._a.png": b"", "notes.txt": b"P2 is BMI", "LOCK": b""}
    strays |= {"DICOMDIR": dicom, "a.raw": b"\x08\0\x05\0CS", "sheet.csv": b"BMI,label\n"}
    scans = {"empty.PNG": b"", "b.nii.gz": b"?", "IM1": dicom, "1.2.840.7": dicom, "photo": b"\xff\xd8\xff"}
    for name, content in (strays | scans).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "folder.png").mkdir()
    assert {path.name for path in tmp_path.iterdir() if is_scan(path)} == set(scans)


def test_threads_leave_the_warning_filters_as_they_were(tmp_path):
    path, before = png(tmp_path / "a.png", RGB[:1], size=(10_000, 10_000)), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(layout, [path] * 100))
    assert warnings.filters == before


@pytest.mark.parametrize("compression", ["lzw", "packbits", "zstd"])
@pytest.mark.parametrize("kind", [">u2", ">f4", "<i4"])
def test_any_lossless_tiff_shows_as_its_plain_copy(tmp_path, compression, kind):
    stack = (np.stack([RGB, RGB[::-1]]).astype(int) * 16).astype(kind)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", compression=compression, byteorder=kind[0])
    assert_allclose(read_frames(tmp_path / "a.tif"), stack / 4095, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "compression"), [("RGB", "jpeg"), ("YCbCr", "jpeg"), ("CMYK", "tiff_lzw"), ("1", "group4")]
)
def test_tiffs_colours_are_pillows(tmp_path, mode, compression):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        assert_allclose(
            read_image(tmp_path / "a.tif"), np.asarray(image.convert("L" if mode == "1" else "RGB")) / 255, atol=0.01
        )


def test_a_jpeg_that_lost_a_sector_is_refused(tmp_path):
    whole = saved(tmp_path / "a.jpg", np.tile(RGB, (3, 3, 1)), quality=95).read_bytes()
    (tmp_path / "b.jpg").write_bytes(whole[:1500] + bytes(512) + whole[2012:])
    with pytest.raises(InputError, match=r"damaged.*Corrupt JPEG"):
        read_image(tmp_path / "b.jpg")


def test_an_open_file_is_read_and_named(tmp_path):
    with saved(tmp_path / "a.png", RGB).open("rb") as file:
        file.read(5)
        assert_allclose(read_image(file), RGB / 255, atol=1e-6)
    with (tmp_path / "a.png").open() as file, pytest.raises(InputError, match='"rb"'):
        read_image(file)
    with pytest.raises(InputError, match=r'^"upload" is empty'):
        read_image(io.BytesIO())


def test_heic_is_read_upright_or_named(tmp_path, monkeypatch):
    """The photo is synthetic: 96 x 64, red on the left and blue on the right, and marked as turned by 90 degrees."""
    path = Path(shutil.copy(Path(__file__).with_name("turned.heic"), tmp_path / "photo.jpg"))
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"HEIC.*metamed\[heic\].*JPEG"):
        patch.setitem(sys.modules, "pi_heif", None)
        read_image(path)
    pytest.importorskip("pi_heif")
    shown = read_image(path)
    assert shown.shape == (96, 64, 3) and layout(path).shape == (1, 96, 64)
    assert_allclose(shown[[10, 85], 30] * 255, [(200, 30, 30), (30, 30, 200)], atol=6)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        read_image(path)
