import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_files import dataset, hounsfield, item, save, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_windowing

from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.formats import is_scan
from tasksets.scans.decode import layout, read_frames, read_image

STORED = np.random.default_rng(0).integers(0, 4096, (32, 40), dtype=np.uint16)
BUNDLED = Path(pydicom.__file__).parent / "data" / "test_files"  # Read directly: pydicom's getters may download.


def lossless_jpeg(pixels, bits):
    """Process 14 with the first predictor (ITU T.81, annex H), and a 5-bit code for each size of difference."""
    planes = np.atleast_3d(pixels).astype(int)
    height, width, count = planes.shape
    predicted = np.roll(planes, 1, axis=1)
    predicted[1:, 0], predicted[0, 0] = planes[:-1, 0], 2 ** (bits - 1)
    code = ""
    for difference in (planes - predicted).astype(np.int16).ravel().tolist():
        size = abs(difference).bit_length()
        code += f"{size:05b}" + (f"{difference + (difference < 0) * (2**size - 1):0{size}b}" if size else "")
    code += "1" * (-len(code) % 8)

    def segment(marker, *body):
        return bytes([0xFF, marker, 0, len(body) + 2, *body])

    parts = range(1, count + 1)
    return (
        b"\xff\xd8"
        + segment(0xC3, bits, 0, height, 0, width, count, *(byte for part in parts for byte in (part, 0x11, 0)))
        + segment(0xC4, 0, 0, 0, 0, 0, 17, *[0] * 11, *range(17))
        + segment(0xDA, count, *(byte for part in parts for byte in (part, 0)), 1, 0, 0)
        + int(code, 2).to_bytes(len(code) // 8).replace(b"\xff", b"\xff\0")
        + b"\xff\xd9"
    )


def encapsulated(path, data, syntax, streams):
    data.PixelData = encapsulate(streams)
    data["PixelData"].VR = "OB"
    data.file_meta.TransferSyntaxUID = syntax
    return save(path, data)


@given(st.integers(100, 3000), st.integers(2, 5000), st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]))
def test_windows_agree_with_pydicom(tmp_path_factory, centre, width, function):
    data = dataset(STORED, bits=12, WindowCenter=[centre, 5], WindowWidth=[width, 9], VOILUTFunction=function)
    got = read_image(save(tmp_path_factory.mktemp("dicom") / "a.dcm", data))
    assert_allclose(got, apply_windowing(STORED, data) / 4095, atol=1e-4)


@pytest.mark.parametrize(
    "elements",
    [
        {},
        {"bits": 12},
        {"RescaleSlope": 2.5, "RescaleIntercept": -7},
        {"WindowCenter": None, "WindowWidth": None, "RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": 0, "WindowWidth": 0},
        {"WindowCenter": 30000, "WindowWidth": 10},
    ],
)
def test_with_no_usable_window_it_shows_as_a_png_would(tmp_path, elements):
    assert_allclose(read_image(write(tmp_path / "a.dcm", STORED, **elements)), STORED / 4095, atol=1e-6)


@pytest.mark.parametrize(
    "elements",
    [
        {"photometric": "MONOCHROME1"},
        {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
        {"PresentationLUTShape": "INVERSE"},
    ],
)
def test_a_negative_is_inverted_once_after_its_window(tmp_path, elements):
    path = write(tmp_path / "a.dcm", STORED, WindowCenter=1000.5, WindowWidth=2001, **elements)
    assert_allclose(read_image(path), 1 - np.clip(STORED / 2000, 0, 1), atol=1e-6)


def table(entries, first, bits):
    lut = item()
    lut.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    lut.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return [lut]


def test_lookup_tables_apply_in_order(tmp_path):
    modality, voi = np.arange(3000)[::-1] // 3, np.rint(np.sqrt(np.linspace(0, 1, 900)) * 255)
    path = write(
        tmp_path / "a.dcm", STORED, ModalityLUTSequence=table(modality, 100, 16), VOILUTSequence=table(voi, 50, 8)
    )
    real = modality[np.clip(STORED.astype(int) - 100, 0, 2999)]
    assert_allclose(read_image(path), voi[np.clip(real - 50, 0, 899)] / 255, atol=1e-6)


def test_padding_does_not_set_the_range(tmp_path):
    pixels = STORED.astype(np.int16)
    pixels[0] = -30000
    data = dataset(pixels)
    data.add_new("PixelPaddingValue", "SS", -30000)
    assert_allclose(read_image(save(tmp_path / "a.dcm", data)), pixels.clip(0) / 4095, atol=1e-6)


def test_a_named_window_is_in_hounsfield_units(tmp_path):
    units = hounsfield()[0]
    ct = {"Modality": "CT", "RescaleSlope": 0.5, "RescaleIntercept": -1024}
    path = write(tmp_path / "a.dcm", (units + 1024) * 2, WindowCenter=40, WindowWidth=80, **ct)
    assert_allclose(read_image(path, window="lung"), np.interp(units, [-1350, 150], [0, 1]), atol=1e-6)
    plain = write(tmp_path / "b.dcm", (units + 1024) * 2, **ct)
    assert_allclose(read_image(plain), np.interp(units, [-1000, 1000], [0, 1]), atol=1e-6)


@pytest.mark.parametrize(("modality", "cause"), [("MR", "is MR"), ("CT", "other units")])
def test_a_named_window_is_refused_for_other_units(tmp_path, modality, cause):
    with pytest.raises(InputError, match=cause):
        read_image(write(tmp_path / "a.dcm", (STORED >> 4).astype(np.uint8), Modality=modality), window="lung")


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_lossless_compression(tmp_path, syntax):
    data = dataset(STORED, bits=12)
    data.compress(syntax)
    assert_allclose(read_image(save(tmp_path / "a.dcm", data)), STORED / 4095, atol=1e-6)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("bits", [12, 16])
def test_lossless_jpeg_is_rescaled_and_inverted_once(tmp_path, count, bits, capfd):
    film = np.stack([STORED, STORED[::-1]])[:count]
    elements = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 3095.5, "WindowWidth": 8191}
    data = dataset(film.squeeze(), "MONOCHROME1", bits, **elements)
    path = encapsulated(tmp_path / "a.dcm", data, uid.JPEGLosslessSV1, [lossless_jpeg(one, bits) for one in film])
    assert_allclose(read_frames(path)[..., 0], 1 - film / 4095, atol=1e-6)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("bits", [12, 16])
def test_signed_lossless_jpeg(tmp_path, bits):
    units = hounsfield()[0]
    data = dataset(units, bits=bits, Modality="CT")
    stream = lossless_jpeg(units.astype(int) % 2**bits, bits)
    path = encapsulated(tmp_path / "a.dcm", data, uid.JPEGLosslessSV1, [stream])
    assert_allclose(read_image(path), np.interp(units, [-1000, 1000], [0, 1]), atol=1e-6)


@pytest.mark.parametrize("fault", ["cut", "precision", "size"])
def test_a_broken_lossless_jpeg_is_refused(tmp_path, fault):
    whole = lossless_jpeg(STORED, 12)
    stream = {"cut": whole[:900], "precision": whole[:6] + b"\x19" + whole[7:], "size": lossless_jpeg(STORED.T, 12)}[
        fault
    ]
    with pytest.raises(InputError, match="cut short"):
        read_image(encapsulated(tmp_path / "a.dcm", dataset(STORED, bits=12), uid.JPEGLosslessSV1, [stream]))


@pytest.mark.parametrize("lossless", [False, True])
def test_ybr_becomes_rgb(tmp_path, lossless):
    rgb = np.dstack([STORED >> 4, STORED[::-1] >> 4, STORED[:, ::-1] >> 4]).astype(np.uint8)
    ybr = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    data, path = dataset(ybr, "YBR_FULL"), tmp_path / "a.dcm"
    path = encapsulated(path, data, uid.JPEGLosslessSV1, [lossless_jpeg(ybr, 8)]) if lossless else save(path, data)
    assert_allclose(read_image(path), rgb / 255, atol=3.1 / 255)


def test_a_film_keeps_its_frames(tmp_path):
    film = (np.stack([STORED, STORED // 2, STORED // 3]) >> 4).astype(np.uint8)
    assert_allclose(read_frames(write(tmp_path / "a.dcm", film, Modality="US"))[..., 0], film / 255, atol=1e-6)


def test_float_pixels(tmp_path):
    data = dataset(STORED)
    del data.PixelData, data.BitsStored, data.HighBit, data.PixelRepresentation
    data.BitsAllocated, data.FloatPixelData = 32, (STORED / 4095).astype("<f4").tobytes()
    assert_allclose(read_image(save(tmp_path / "a.dcm", data)), STORED / 4095, atol=1e-6)


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_no_preamble_meta_group_or_extension(tmp_path, implicit, little):
    data, bare = dataset(STORED), io.BytesIO()
    del data.file_meta
    data.PixelData = STORED.astype("<u2" if little else ">u2").tobytes()
    pydicom.dcmwrite(bare, data, implicit_vr=implicit, little_endian=little)
    (tmp_path / "IM1").write_bytes(bare.getvalue())
    assert is_scan(tmp_path / "IM1")
    assert_allclose(read_image(tmp_path / "IM1"), STORED / 4095, atol=1e-6)


def test_video_is_refused_by_name_from_the_header(tmp_path):
    path = encapsulated(tmp_path / "a.dcm", dataset(STORED), uid.MPEG4HP41, [b"film"])
    with pytest.raises(InputError, match=r"MPEG-4.*uncompressed"):
        for_all(layout, [path])


def test_size_is_refused_from_the_header(tmp_path):
    data = dataset(STORED)
    data.NumberOfFrames = 2_000_000
    with pytest.raises(InputError, match="the limit is 1,000,000,000"):
        for_all(layout, [save(tmp_path / "a.dcm", data)])


@given(st.floats(0, 0.98), st.booleans())
def test_a_file_cut_anywhere_is_refused(tmp_path_factory, share, compressed):
    data = dataset(STORED[:12, :12])
    if compressed:
        data.compress(uid.RLELossless)
    path = save(tmp_path_factory.mktemp("dicom") / "a.dcm", data)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=r"a\.dcm.*(cut short|empty)"):
        read_image(path)


def test_pydicoms_samples_read_or_are_refused_with_the_reason():
    broken = {"JPEG2000-embedded-sequence-delimiter", "MR_truncated", "badVR", "no_meta"}
    broken |= {"UN_sequence", "no_meta_group_length", "priv_SQ"}  # Of an image's class, with no image.
    for path in BUNDLED.glob("*.dcm"):
        try:
            frames = read_frames(path)
        except InputError as error:
            assert ("damaged" if path.stem in broken else "no pixel data") in str(error)
        else:
            assert frames.dtype == np.float32 and 0 <= frames.min() < frames.max() <= 1, path.name


def test_pydicoms_copies_of_one_picture_agree(capfd):
    for path in BUNDLED.glob("MR_small_*.dcm"):
        assert_array_equal(read_image(path), read_image(BUNDLED / "MR_small.dcm"), err_msg=path.name)
    for name in ("jpeg_gdcm", "rle_16bit", "rle_32bit"):
        assert_allclose(read_image(BUNDLED / f"SC_rgb_{name}.dcm"), read_image(BUNDLED / "SC_rgb_rle.dcm"), atol=1e-6)
    twelve_bits = read_image(BUNDLED / "JPGExtended.dcm")
    assert capfd.readouterr().err == ""
    stored = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(BUNDLED / "JPGExtended.dcm"))[0]
    assert_allclose(twelve_bits, stored / 1023, atol=1e-6)


@pytest.mark.parametrize("kind", ["SS", "US"])
@pytest.mark.parametrize("ends", [(-3000, -2000), (-2000, -3000)])
def test_a_padding_range_does_not_set_the_range(tmp_path, kind, ends):
    pixels = STORED.astype(np.int16)
    pixels[0] = np.linspace(-3000, -2000, 40)
    data = dataset(pixels)
    for keyword, end in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), ends, strict=True):
        data.add_new(keyword, kind, end % 65536 if kind == "US" else end)
    assert_allclose(read_image(save(tmp_path / "a.dcm", data)), pixels.clip(0) / 4095, atol=1e-6)


@pytest.mark.parametrize(("kind", "bits", "white"), [("u1", 8, 255), ("<u2", 8, 255), ("<u2", 16, 65535)])
@pytest.mark.parametrize("count", [255, 1024, 65536])
def test_palettes_of_any_length_and_depth(tmp_path, kind, bits, white, count):
    palette = np.random.default_rng(0).integers(0, white // 8, (count, 3))  # Dark, so that a stretch would show.
    palette[-1] = white
    data = dataset(STORED, "PALETTE COLOR")
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        data.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [count % 65536, 100, bits])
        data.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.astype(kind).tobytes())
    expected = palette[np.clip(STORED.astype(int) - 100, 0, count - 1)] / white
    assert_allclose(read_image(save(tmp_path / "a.dcm", data)), expected, atol=1e-6)


def test_a_segmented_palette(tmp_path):
    data = dataset((STORED >> 4).astype(np.uint8), "PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        data.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        ramp = np.array([0, 1, 0, 1, 255, 65535], "<u2")
        data.add_new(f"Segmented{colour}PaletteColorLookupTableData", "OW", ramp.tobytes())
    assert_allclose(read_image(save(tmp_path / "a.dcm", data))[..., 1], (STORED >> 4) / 255, atol=1e-4)


def test_decimal_commas_are_points_and_other_text_is_no_rescale(tmp_path):
    numbers = {"RescaleSlope": "0.5", "RescaleIntercept": "-10.25", "WindowCenter": "900.5", "WindowWidth": "1500.5"}
    path = write(tmp_path / "a.dcm", STORED, **numbers)
    expected, content = read_image(path), path.read_bytes()
    for number in numbers.values():
        content = content.replace(number.encode(), number.replace(".", ",").encode())
    (tmp_path / "b.dcm").write_bytes(content)
    assert_array_equal(read_image(tmp_path / "b.dcm"), expected)
    (tmp_path / "c.dcm").write_bytes(content.replace(b"-10,25", b"-1,0,2"))
    with pytest.raises(InputError, match='RescaleIntercept is "-1,0,2"'):
        read_image(tmp_path / "c.dcm")


@pytest.mark.parametrize("elements", [{"RescaleType": "HU"}, {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"]}])
def test_unsigned_ct_may_be_in_hounsfield_units(tmp_path, elements):
    path = write(tmp_path / "a.dcm", STORED, Modality="CT", RescaleSlope=1, RescaleIntercept=0, **elements)
    assert_allclose(read_image(path, "angio"), np.clip(STORED / 600, 0, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("said", "options", "bare"),
    [
        ("RGB", {"subsampling": "4:2:2"}, True),
        ("RGB", {"subsampling": "4:4:4"}, False),
        ("YBR_FULL", {"subsampling": "4:4:4"}, True),
        ("YBR_FULL_422", {"keep_rgb": True}, True),
        ("YBR_FULL_422", {"extra": b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01"}, True),
    ],
)
def test_a_jpeg_streams_colour_space_outranks_the_header(tmp_path, said, options, bare):
    rgb = np.uint8([[(200, 60, 50), (20, 160, 90)]]).repeat(32, 0).repeat(32, 1)
    Image.fromarray(rgb).save(file := io.BytesIO(), "JPEG", quality=98, **options)
    stream = file.getvalue()
    stream = stream[:2] + stream[4 + stream[5] :] if bare else stream  # Less its first marker, JFIF's or Adobe's.
    data = dataset(rgb, "RGB")
    data.PhotometricInterpretation = said
    shown = read_image(encapsulated(tmp_path / "a.dcm", data, uid.JPEGBaseline8Bit, [stream]))
    assert np.abs(shown - rgb / 255).mean() < 0.01


@pytest.mark.parametrize("said", ["YBR_RCT", "YBR_FULL", "RGB"])
def test_jpeg_2000s_own_colour_transform_is_undone_once(tmp_path, said):
    rgb = np.dstack([STORED >> 4, STORED[::-1] >> 4, STORED[:, ::-1] >> 4]).astype(np.uint8)
    data = dataset(rgb, "RGB")
    data.PhotometricInterpretation = said
    stream = imagecodecs.jpeg2k_encode(rgb, codecformat="j2k", reversible=True, mct=True)
    assert_allclose(read_image(encapsulated(tmp_path / "a.dcm", data, uid.JPEG2000Lossless, [stream])), rgb / 255, 1e-6)


@pytest.mark.parametrize("fault", [bytes(256), b""])
@pytest.mark.parametrize(
    ("syntax", "bits"), [(uid.JPEGBaseline8Bit, 8), (uid.JPEGExtended12Bit, 12), (uid.JPEGLosslessSV1, 16)]
)
def test_a_jpeg_that_lost_a_sector_is_refused_and_a_padded_one_is_not(tmp_path, syntax, bits, fault):
    pixels = (STORED >> 4).astype(np.uint8) if bits == 8 else STORED
    whole = lossless_jpeg(pixels, 16) if bits == 16 else imagecodecs.jpeg8_encode(pixels, 100, bitspersample=bits)
    padded, broken = whole[:-2] + bytes(64) + whole[-2:], whole[:900] + fault + whole[1156:]
    shown = read_image(encapsulated(tmp_path / "a.dcm", dataset(pixels, bits=bits), syntax, [padded]))
    assert_allclose(shown, STORED / 4095, atol=0.015)
    with pytest.raises(InputError, match=r"damaged.*Corrupt JPEG"):
        read_image(encapsulated(tmp_path / "b.dcm", dataset(pixels, bits=bits), syntax, [broken]))


def test_a_damaged_rle_segment_is_refused(tmp_path):
    data = dataset(STORED)
    data.compress(uid.RLELossless)
    data.PixelData = data.PixelData[:300] + b"\x90" * 128 + data.PixelData[428:]
    with pytest.raises(InputError, match=r"damaged.*RLE"):
        read_image(save(tmp_path / "a.dcm", data))
