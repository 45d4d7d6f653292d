"""One DICOM file's pixels: as stored, in real units, and as a viewer shows them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.scans import jpeg
from tasksets.scans.dicom.elements import numbers, of_frame, syntax_of, text
from tasksets.scans.dicom.header import Header
from tasksets.scans.scaling import Pixels, Units, between, ct_range, full_scale, not_ct, picture_range

_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_COLOURS = ("Red", "Green", "Blue")
# A JPEG 2000 stream whose coding style (ITU T.800, A.6.1) has the colour transform, which the decoder undoes.
_COLOUR_TRANSFORM = re.compile(rb"\xff\x4f\xff\x51.{43,1000}?\xff\x52\0.....\x01", re.DOTALL)


def real_values(header: Header) -> np.ma.MaskedArray:
    """A grey file's values `[frames, rows, columns, 1]` in the modality's units, with its padding masked."""
    with _decoded(header) as (data, stored):
        return np.ma.masked_array(_rescaled(data, stored, np.float32), _padding(data, stored))


def labels(header: Header) -> np.ndarray:
    """A mask's values, `[frames, rows, columns, 1 or 3]`: no window, inversion or palette is applied."""
    with _decoded(header) as (data, stored):
        if (count := len(data.get("SegmentSequence") or ())) > 1:
            raise InputError(
                f'"{header.path}" is a DICOM segmentation with frames for each of {count} segments. '
                "Convert it to one label map, as NRRD or NIfTI."
            )
        if header.channels > 1:
            return stored
        # A mask that was saved under a copy of its CT's header has that scan's intercept.
        real = _rescaled(data, stored, np.float64)
        return stored if real.min() < 0 else real


def check_hounsfield(header: Header, window: str | None) -> None:
    """Refuse a CT window for a file in other units."""
    if window is not None and header.units is Units.OTHER:
        modality = header.tags["modality"] or "of no modality"
        raise not_ct(header.path, window, "is in other units" if modality == "CT" else f"is {modality}")


def frames(header: Header, window: str | None) -> Pixels:
    """The file as a viewer shows it: `[frames, rows, columns, 1 or 3]`, from 0 to 1."""
    check_hounsfield(header, window)
    with _decoded(header) as (data, stored):
        if header.channels > 1:
            return _colours(header, data, stored)
        values = _rescaled(data, stored, np.float32)
        shown = None if window else _as_saved(data, values)
        if shown is None and header.units is Units.OTHER:
            shown = _as_picture(header, data, stored, values)
        elif shown is None:
            shown = between(values, *ct_range(header.path, values, header.units, window))
        return 1 - shown if header.negative and not window else shown


@contextmanager
def _decoded(header: Header) -> Iterator[tuple[Any, np.ndarray]]:
    """The data set and its stored values, `[frames, rows, columns, samples]`, with YBR turned to RGB."""
    from pydicom import dcmread, pixel_array, uid

    with decoding(header.path) as logged:
        data = dcmread(header.path, force=True)
        syntax, shape = syntax_of(data), (*header.shape, int(data.get("SamplesPerPixel") or 1))
        if not any(keyword in data for keyword in _PIXEL_DATA):
            raise ValueError("its pixel data is missing or incomplete")
        if syntax in uid.JPEGTransferSyntaxes:
            stored = _from_jpeg(data, shape)
        else:
            is_rgb = syntax in uid.JPEG2000TransferSyntaxes and _COLOUR_TRANSFORM.search(data.PixelData)
            stored = pixel_array(data, allow_excess_frames=False, as_rgb=not is_rgb).reshape(shape)
        # pydicom takes whatever a damaged RLE segment gives too much for padding, of which there may be a byte or two.
        for found, expected in re.findall(r"RLE segment.* (\d+) vs\. (\d+) bytes", "\n".join(logged)):
            if int(found) > int(expected) + 2:
                raise ValueError(f"an RLE segment gives {found} bytes, not {expected}")
        yield data, stored


def _from_jpeg(data: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The stored values of JPEG frames. pydicom's own plug-in for lossless and 12-bit JPEG is under the GPL."""
    from pydicom.encaps import generate_frames
    from pydicom.pixels.utils import pixel_dtype

    said_ybr = text(data, "PhotometricInterpretation").startswith("YBR")
    streams = generate_frames(data.PixelData, number_of_frames=shape[0])
    stored = np.empty(shape, pixel_dtype(data))
    for frame in stored:
        if (stream := next(streams, None)) is None:
            raise ValueError("frames are missing")
        frame[:] = jpeg.decode(stream, shape[1:], said_ybr)
    # JPEG has no sign, so the highest stored bit is spread over the unused ones.
    unused = data.BitsAllocated - data.BitsStored
    return stored << unused >> unused


def _colours(header: Header, data: Any, stored: np.ndarray) -> Pixels:
    if stored.shape[-1] == 3:
        return between(stored, *picture_range(header.path, stored))
    if stored.shape[-1] != 1:
        raise InputError(f'"{header.path}" has {stored.shape[-1]} samples a pixel. Export it as grey or RGB.')
    descriptor = data.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in data:
        tables = [data.get(f"{colour}PaletteColorLookupTableData") for colour in _COLOURS]
        palette = np.stack([_entries(data, descriptor, table) for table in tables], axis=-1)
    else:
        from pydicom.pixels import apply_color_lut

        palette = apply_color_lut(descriptor[1] + np.arange(descriptor[0] % 65536 or 65536), data)[:, :3]
    # Entries of 8 bits are found in either byte of a word, whatever the descriptor says.
    return _look_up(descriptor, between(palette, 0, full_scale(max(palette.max(), 255))), stored[..., 0])


def _entries(data: Any, descriptor: Any, table: Any) -> np.ndarray:
    """A table's entries, of which a word holds one or two (PS3.3 C.7.6.3.1.5)."""
    count = descriptor[0] % 65536 or 65536
    if not isinstance(table, bytes):
        return np.atleast_1d(table)[:count]
    words = np.frombuffer(table, "<u2" if syntax_of(data).is_little_endian else ">u2").astype("<u2")
    return (words if len(words) >= count else words.view(np.uint8))[:count]


def _look_up(descriptor: Any, entries: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's entry in a table. pydicom's functions wrap around where the index outgrows the entries' type."""
    count, first = descriptor[0] % 65536 or 65536, descriptor[1]
    if first >= 32768 and values.min() < 0:  # Without explicit types, a negative start reads as unsigned.
        first -= 65536
    return entries[np.clip(np.rint(values.astype(np.float64) - first), 0, count - 1).astype(np.intp)]


def _through(data: Any, table: Any, values: np.ndarray) -> np.ndarray:
    """A modality or VOI table applied."""
    return _look_up(table.LUTDescriptor, _entries(data, table.LUTDescriptor, table.LUTData), values)


def _rescale(source: Any, keyword: str) -> float:
    """The slope or the intercept; 0 if it is absent. One that is unreadable raises, as it changes every value."""
    found = numbers(source, keyword)
    if not found and (written := text(source, keyword)):
        raise ValueError(f'its {keyword} is "{written}", which is no number')
    return found[0] if found else 0.0


def _rescaled(data: Any, stored: np.ndarray, dtype: type) -> np.ndarray:
    values: np.ndarray = np.empty(stored.shape, dtype)
    for frame, plane in enumerate(stored):
        source = of_frame(data, frame, "PixelValueTransformationSequence")
        if source.get("ModalityLUTSequence"):
            values[frame] = _through(data, source.ModalityLUTSequence[0], plane)
        else:
            values[frame] = plane * (_rescale(source, "RescaleSlope") or 1.0) + _rescale(source, "RescaleIntercept")
    return values


def _padding(data: Any, stored: np.ndarray) -> NDArray[np.bool_]:
    """Where the stored value is the padding value, or between that and its range limit (PS3.3 C.7.5.1.1.2)."""
    kind = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    if not (value := numbers(data, f"{kind}PixelPaddingValue")):
        return np.zeros(stored.shape, bool)
    ends = np.array(value + numbers(data, f"{kind}PixelPaddingRangeLimit"))
    if stored.itemsize == 2:  # Writers mix up signed and unsigned for these.
        ends = ends.astype(np.int64).astype(stored.dtype)
    return (ends.min() <= stored) & (stored <= ends.max())


def _as_saved(data: Any, values: Pixels) -> Pixels | None:
    """The frames under the file's first VOI table or window (PS3.3 C.11.2); None where it has no usable one."""
    shown = np.empty_like(values)
    for frame, plane in enumerate(values):
        source = of_frame(data, frame, "FrameVOILUTSequence")
        centres, widths = numbers(source, "WindowCenter"), numbers(source, "WindowWidth")
        function = text(source, "VOILUTFunction").upper()
        if source.get("VOILUTSequence"):
            table = source.VOILUTSequence[0]
            shown[frame] = between(_through(data, table, plane), 0, 2 ** table.LUTDescriptor[2] - 1)
        elif not centres or not widths or widths[0] <= 0:
            return None
        elif function == "SIGMOID":
            shown[frame] = between(np.tanh(2 * (plane - centres[0]) / widths[0]), -1, 1)
        else:
            black, exact = centres[0] - widths[0] / 2, function == "LINEAR_EXACT" or widths[0] <= 1
            shown[frame] = between(plane, black, black + widths[0] - (0 if exact else 1))
    # A window that misses every value is left over from before a conversion.
    return None if shown.min() == shown.max() and values.min() < values.max() else shown


def _as_picture(header: Header, data: Any, stored: np.ndarray, values: Pixels) -> Pixels:
    """Frames that are not CT and have no window, as the same values would show in a PNG."""
    if data.get("BitsStored", 8) < 8:
        return between(stored, 0, 2**data.BitsStored - 1)
    # One rising rescale changes the units and not the look.
    rising = _rescale(data, "RescaleSlope") >= 0
    plain = rising and not data.get("ModalityLUTSequence") and "PerFrameFunctionalGroupsSequence" not in data
    source = stored if plain else values
    content = source[~_padding(data, stored)]
    return between(source, *picture_range(header.path, content if content.size else source))
