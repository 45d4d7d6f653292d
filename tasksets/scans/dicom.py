"""One DICOM file: its header, its real values, and its frames as a viewer shows them."""

import re
import struct
from collections.abc import MutableSequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import format_of
from tasksets.common.limits import check_size
from tasksets.scans.scaling import WINDOWS, Pixels, between, not_ct, picture_range

SCOUT, REPORT = "scouts and localizers", "dose reports and other objects that are not images"

_SCOUT = re.compile(r"\b(scout|locali[sz]er|topogram|surview|scanogram)", re.IGNORECASE)
_DOSE_SHEET = re.compile(r"dose[ _]?(report|info|record|summary)|patient protocol", re.IGNORECASE)
_NOT_IMAGES = ("SR", "PR", "KO", "DOC", "SEG", "REG", "RTDOSE", "RTSTRUCT", "RTPLAN", "RTRECORD")
_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


@dataclass(frozen=True)
class Plane:
    """Where a frame lies, in DICOM's LPS millimetres."""

    origin: tuple[float, ...]  # The centre of the first pixel.
    directions: tuple[float, ...]  # Along a row, then down a column.
    spacing: tuple[float, ...]  # Between rows, then between columns.
    thickness: float  # 0 where it is not given.


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Whose a picture is, and from which examination. Absent text is empty."""

    patient_id: str = ""
    accession: str = ""
    study_uid: str = ""
    series_uid: str = ""
    description: str = ""
    modality: str = ""
    institution: str = ""


@dataclass(frozen=True)
class Header(Origin):
    """What is needed of a header, small enough to keep for every file of an export."""

    path: Path
    kind: str  # The name of the SOP class.
    skip: str  # Why this is no sample (SCOUT or REPORT), or empty.
    shape: tuple[int, int, int]  # Frames, rows, columns; no rows where there is no image.
    channels: int
    negative: bool
    cut_short: bool
    unread_syntax: str  # The name of a compression that nothing here decodes, or empty.
    planes: tuple[Plane, ...]  # One a frame, or none.
    instance: tuple[str, str]  # UID and number.

    def check(self) -> None:
        """Refuse a file that cannot give pixels."""
        if not self.shape[1]:
            raise InputError(f'"{self.path}" is not an image: it is {self.kind}, with no pixel data. Leave it out.')
        check_size(self.path, *self.shape, self.channels)
        if self.unread_syntax:
            raise InputError(
                f'"{self.path}" is compressed as {self.unread_syntax}, which is not read. Export it uncompressed.'
            )
        if self.cut_short:
            raise damaged(self.path, "its pixel data is missing or incomplete")


def read_header(path: Path) -> Header:
    import pydicom

    format_of(path)  # Says what an empty file or a pointer is, which pydicom would take for an empty data set.
    with decoding(path), path.open("rb") as file:
        data = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        sop_class = data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID")
        kind = str(getattr(sop_class, "name", "")) or "a DICOM object"
        shape = (int(data.get("NumberOfFrames") or 1), int(data.get("Rows") or 0), int(data.get("Columns") or 0))
        if "Spectroscopy" in kind:
            shape = (1, 0, 0)
        if not shape[1] and ("Image Storage" in kind or not len(data)):
            raise damaged(path, "it ends before its pixel data")
        channels, syntax = int(data.get("SamplesPerPixel") or 1), _syntax(data)
        photometric = _text(data, "PhotometricInterpretation")
        # Reading stopped at the pixels, so what is left of the file must hold them.
        bits = shape[0] * shape[1] * shape[2] * int(data.get("BitsAllocated") or 0)
        needed = bits * (2 if photometric.endswith("422") else channels) // 8
        left = path.stat().st_size - file.tell()
        known = syntax.is_transfer_syntax and not syntax.is_deflated
        return Header(
            path=path,
            kind=kind,
            skip=_skip(data) if shape[1] else REPORT,
            shape=shape,
            channels=3 if photometric == "PALETTE COLOR" else channels,
            negative=_is_negative(data),
            cut_short=known and left < (1 if syntax.is_compressed else needed),
            unread_syntax="" if _has_decoder(syntax) else syntax.name,
            planes=_planes(data, shape[0]),
            instance=(_text(data, "SOPInstanceUID"), _text(data, "InstanceNumber")),
            patient_id=_text(data, "PatientID"),
            accession=_text(data, "AccessionNumber"),
            study_uid=_text(data, "StudyInstanceUID"),
            series_uid=_text(data, "SeriesInstanceUID"),
            description=_text(data, "SeriesDescription"),
            modality=_text(data, "Modality").upper(),
            institution=_text(data, "InstitutionName"),
        )


def real_values(header: Header) -> Pixels:
    """`[frames, rows, columns]` of a grey file, in the modality's units."""
    with decoding(header.path):
        data, stored = _decode(header)
        return _rescaled(data, stored[..., 0])


def frames(header: Header, window: str | None = None) -> Pixels:
    """`[frames, rows, columns, 1 or 3]`, from 0 to 1."""
    path = header.path
    with decoding(path):
        data, stored = _decode(header)
        # Screen captures and scouts carry the modality CT too, but not its units.
        hounsfield = header.modality == "CT" and header.channels == 1 and _has_hounsfield_units(data, stored)
        if window is not None and not hounsfield:
            reason = "is in other units" if header.modality == "CT" else f"is {header.modality or 'of no modality'}"
            raise not_ct(path, window, reason)
        if header.channels > 1:
            return _colours(path, data, stored)
        values = _rescaled(data, stored[..., 0])
        if window is not None:
            return between(values, *WINDOWS[window])[..., None]
        shown = _as_saved(data, values)
        if shown is None:
            shown = between(values, *WINDOWS["wide"]) if hounsfield else _full_scale(path, data, stored[..., 0], values)
        return (1 - shown if header.negative else shown)[..., None]


def _text(data: Any, keyword: str) -> str:
    value = data.get(keyword)
    parts = value if isinstance(value, MutableSequence) else [] if value is None else [value]
    return "\\".join(map(str, parts)).strip(" \0")


def _numbers(data: Any, keyword: str) -> tuple[float, ...]:
    """An element's numbers; none where it is absent, empty or not numeric."""
    try:
        numbers = tuple(float(part) for part in _text(data, keyword).split("\\"))
    except ValueError:
        return ()
    return numbers if np.isfinite(numbers).all() else ()


def _syntax(data: Any) -> Any:
    """The transfer syntax. A file with no meta group gets the one that its data set was found to be in."""
    from pydicom import uid

    if not data.file_meta.get("TransferSyntaxUID"):
        implicit, little = data.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return data.file_meta.TransferSyntaxUID


def _has_decoder(syntax: Any) -> bool:
    from pydicom.pixels import get_decoder

    try:
        get_decoder(syntax)
    except NotImplementedError:
        return False
    return True


def _skip(data: Any) -> str:
    modality, kinds = _text(data, "Modality").upper(), _text(data, "ImageType").upper()
    description = _text(data, "SeriesDescription").replace("_", " ")
    if modality in _NOT_IMAGES or _DOSE_SHEET.search(f"{description} {kinds}"):
        return REPORT
    # MR scanners seldom mark their localizers but by name.
    named = modality in ("CT", "MR") and _SCOUT.search(description)
    survey = modality == "MR" and description.lower().startswith("survey")
    return SCOUT if "LOCALIZER" in kinds or named or survey else ""


def _is_negative(data: Any) -> bool:
    # The two say the same thing, and a radiograph often has both: inverting for each would undo it.
    return _text(data, "PhotometricInterpretation") == "MONOCHROME1" or _text(data, "PresentationLUTShape") == "INVERSE"


def _of_frame(data: Any, frame: int, group: str) -> Any:
    """Where a frame's attributes are: an enhanced file keeps them in groups, its own or shared ones."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        items = data.get(sequence) or ()
        if index < len(items) and items[index].get(group):
            return items[index].get(group)[0]
    return data


def _planes(data: Any, count: int) -> tuple[Plane, ...]:
    if count > 1 and len(data.get("PerFrameFunctionalGroupsSequence") or ()) != count:
        return ()
    planes = []
    for frame in range(count):
        origin = _numbers(_of_frame(data, frame, "PlanePositionSequence"), "ImagePositionPatient")
        directions = _numbers(_of_frame(data, frame, "PlaneOrientationSequence"), "ImageOrientationPatient")
        measures = _of_frame(data, frame, "PixelMeasuresSequence")
        spacing = _numbers(measures, "PixelSpacing")
        if (len(origin), len(directions), len(spacing)) != (3, 6, 2) or not any(directions) or min(spacing) <= 0:
            return ()
        planes.append(Plane(origin, directions, spacing, abs((*_numbers(measures, "SliceThickness"), 0)[0])))
    return tuple(planes)


def _decode(header: Header) -> tuple[Any, NDArray[Any]]:
    """The data set and its stored values, `[frames, rows, columns, samples]`, with YBR turned to RGB."""
    import pydicom
    from pydicom import uid
    from pydicom.pixels import pixel_array

    header.check()
    path = header.path
    data = pydicom.dcmread(path, force=True)
    syntax = _syntax(data)
    if not any(keyword in data for keyword in _PIXEL_DATA):
        raise damaged(path, "its pixel data is missing or incomplete")
    deep = syntax == uid.JPEGExtended12Bit and data.BitsStored > 8
    if deep or syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        stored = _decode_with_itk(data, header.shape[0])
    else:
        stored = pixel_array(data, allow_excess_frames=False)
    return data, stored.reshape(*header.shape, int(data.get("SamplesPerPixel") or 1))


def _decode_with_itk(data: Any, count: int) -> NDArray[Any]:
    """Lossless and 12-bit JPEG, for which pydicom's own plug-in is under the GPL.

    ITK would rescale and invert by rules of its own, so it gets the pixels alone, with none of the patient's details.
    """
    import tempfile

    import pydicom
    import SimpleITK
    from pydicom import encaps, uid

    # The decoder pads a stream that breaks off, and crashes the process on a precision above 16 bits.
    frame_start = rb"\xff[\xc0\xc1\xc3]\0.[\x02-\x10]" + re.escape(struct.pack(">HH", data.Rows, data.Columns))
    for stream in encaps.generate_frames(data.PixelData, number_of_frames=count):
        if not re.search(frame_start, stream, re.DOTALL) or b"\xff\xd9" not in stream[-16:]:
            raise ValueError("its JPEG stream is incomplete or does not match its header")
    bare = pydicom.Dataset()
    bare.file_meta = pydicom.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = data.file_meta.TransferSyntaxUID
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    bare.update(data[0x00280002:0x00280012])
    bare.update(data[0x00280100:0x00280104])
    bare.add(data["PixelData"])
    if data.SamplesPerPixel == 1:
        bare.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    if (bare.file_meta.TransferSyntaxUID, data.BitsStored, data.PixelRepresentation) == (uid.JPEGExtended12Bit, 12, 0):
        bare.add_new("BitsAllocated", "US", 12)  # Else ITK tries its 16-bit decoder first, which prints complaints.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pixels.dcm")
        bare.save_as(file, enforce_file_format=True)
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(file), imageIO="GDCMImageIO"))


def _colours(path: Path, data: Any, stored: NDArray[Any]) -> Pixels:
    if stored.shape[-1] == 1:
        from pydicom.pixels import apply_color_lut

        # pydicom reads the entries as little-endian, whatever the file is.
        stored = apply_color_lut(stored[..., 0], data)[..., :3]
        if not _syntax(data).is_little_endian and "RedPaletteColorLookupTableData" in data:
            stored = stored.byteswap()
    elif stored.shape[-1] != 3:
        raise InputError(f'"{path}" has {stored.shape[-1]} samples a pixel. Export it as grey or RGB.')
    return between(stored, *picture_range(path, stored))


def _look_up(data: Any, table: Any, values: NDArray[Any]) -> NDArray[Any]:
    """A modality or VOI table applied. pydicom's functions wrap around where the index outgrows the entries' type."""
    count, first, _ = table.LUTDescriptor
    count, entries = count % 65536 or 65536, table.LUTData
    if isinstance(entries, bytes):
        order = "<" if _syntax(data).is_little_endian else ">"
        entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else "u1")
    if first >= 32768 and values.min() < 0:  # Without explicit types, a negative start reads as unsigned.
        first -= 65536
    return np.atleast_1d(entries)[np.clip(np.rint(values.astype(np.float64) - first), 0, count - 1).astype(np.intp)]


def _rescaled(data: Any, stored: NDArray[Any]) -> Pixels:
    values = np.empty(stored.shape, np.float32)
    for frame, plane in enumerate(stored):
        source = _of_frame(data, frame, "PixelValueTransformationSequence")
        if source.get("ModalityLUTSequence"):
            values[frame] = _look_up(data, source.ModalityLUTSequence[0], plane)
        else:
            slope, intercept = (*_numbers(source, "RescaleSlope"), 1.0), (*_numbers(source, "RescaleIntercept"), 0.0)
            values[frame] = plane * (slope[0] or 1.0) + intercept[0]
    return values


def _has_hounsfield_units(data: Any, stored: NDArray[Any]) -> bool:
    source = _of_frame(data, 0, "PixelValueTransformationSequence")
    if _text(source, "RescaleType").upper() not in ("", "HU", "US"):
        return False
    mapped = any(_numbers(source, "RescaleIntercept")) or bool(source.get("ModalityLUTSequence"))
    return mapped or stored.dtype.kind != "u"


def _as_saved(data: Any, values: Pixels) -> Pixels | None:
    """The frames under the file's first VOI table or window (PS3.3 C.11.2); None where it has no usable one."""
    shown = np.empty_like(values)
    for frame, plane in enumerate(values):
        source = _of_frame(data, frame, "FrameVOILUTSequence")
        centres, widths = _numbers(source, "WindowCenter"), _numbers(source, "WindowWidth")
        function = _text(source, "VOILUTFunction").upper()
        if source.get("VOILUTSequence"):
            table = source.VOILUTSequence[0]
            shown[frame] = between(_look_up(data, table, plane), 0, 2 ** table.LUTDescriptor[2] - 1)
        elif not centres or not widths or widths[0] <= 0:
            return None
        elif function == "SIGMOID":
            shown[frame] = between(np.tanh(2 * (plane - centres[0]) / widths[0]), -1, 1)
        else:
            black, exact = centres[0] - widths[0] / 2, function == "LINEAR_EXACT" or widths[0] <= 1
            shown[frame] = between(plane, black, black + widths[0] - (0 if exact else 1))
    # A window that misses every value is left over from before a conversion.
    return None if shown.min() == shown.max() and values.min() < values.max() else shown


def _full_scale(path: Path, data: Any, stored: NDArray[Any], values: Pixels) -> Pixels:
    """With no window, as the same values would show in a PNG."""
    if data.get("BitsStored", 8) < 8:
        return between(stored, 0, 2**data.BitsStored - 1)
    # One rising rescale changes the units and not the look.
    rising = (*_numbers(data, "RescaleSlope"), 1)[0] > 0
    plain = rising and not data.get("ModalityLUTSequence") and "PerFrameFunctionalGroupsSequence" not in data
    source = stored if plain else values
    content = source[stored != data.PixelPaddingValue] if _numbers(data, "PixelPaddingValue") else source
    return between(source, *picture_range(path, content if content.size else source))
