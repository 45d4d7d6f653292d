"""What a DICOM file's header says: whose it is, where it lies, and whether it can give pixels."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import format_of
from tasksets.common.limits import check_size
from tasksets.scans.dicom.elements import numbers, of_frame, syntax_of, text
from tasksets.scans.scaling import Units

SCOUT, REPORT = "scouts and localizers", "dose reports and other objects that are not images"
SLIDE_PHOTO = "labels and overviews of slides"

_SCOUT = re.compile(r"\b(scout|locali[sz]er|topogram|surview|scanogram)", re.IGNORECASE)
_DOSE_SHEET = re.compile(r"dose[ _]?(report|info|record|summary)|patient protocol", re.IGNORECASE)
_NOT_IMAGES = ("SR", "PR", "KO", "DOC", "SEG", "REG", "RTDOSE", "RTSTRUCT", "RTPLAN", "RTRECORD")
_TAGS = {
    "patient": "PatientID",
    "site": "InstitutionName",
    "accession": "AccessionNumber",
    "series": "SeriesDescription",
    "study_uid": "StudyInstanceUID",
    "series_uid": "SeriesInstanceUID",
}


@dataclass(frozen=True)
class Plane:
    """Where a frame lies, in DICOM's LPS millimetres."""

    origin: tuple[float, ...]  # The centre of the first pixel.
    directions: tuple[float, ...]  # Along a row, then down a column.
    spacing: tuple[float, ...]  # Between rows, then between columns.
    thickness: float  # 0 where it is not given.

    @property
    def normal(self) -> NDArray[np.float64]:
        return np.cross(self.directions[:3], self.directions[3:])


@dataclass(frozen=True, eq=False)
class Header:
    """What is needed of a header, small enough to keep for every file of an export."""

    path: Path
    tags: dict[str, str]  # "modality" and each of `_TAGS`, as a sheet's columns are called. Absent text is empty.
    kind: str  # The name of the SOP class.
    syntax: Any  # The UID of the transfer syntax.
    skip: str  # Why this is no sample (SCOUT, REPORT or SLIDE_PHOTO), or empty.
    shape: tuple[int, int, int]  # Frames, rows, columns; no rows where there is no image.
    channels: int
    negative: bool
    units: Units  # Of its real values.
    planes: tuple[Plane, ...]  # One a frame, or none.
    instance: tuple[str, str]  # UID and number.
    series_key: tuple[object, ...]  # The same for the files of one series.

    def check(self) -> None:
        """Refuse a file that cannot give pixels."""
        from pydicom.pixels import get_decoder

        if not self.shape[1]:
            raise InputError(f'"{self.path}" is not an image: it is {self.kind}, with no pixel data. Leave it out.')
        if self.skip == SLIDE_PHOTO:
            raise InputError(f'"{self.path}" is the label or an overview of a slide, not its scan. Leave it out.')
        check_size(self.path, *self.shape, self.channels)
        try:
            get_decoder(self.syntax)
        except NotImplementedError:
            raise InputError(
                f'"{self.path}" is compressed as {self.syntax.name}, which is not read. Export it uncompressed.'
            ) from None


def read_header(path: Path) -> Header:
    import pydicom

    format_of(path)  # Says what an empty file or a pointer is, which pydicom would take for an empty data set.
    with decoding(path):
        data = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        sop_class = data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID")
        kind = pydicom.uid.UID(sop_class or "").name or "a DICOM object"
        shape = (int(data.get("NumberOfFrames") or 1), int(data.get("Rows") or 0), int(data.get("Columns") or 0))
        if "Spectroscopy" in kind:
            shape = (1, 0, 0)
        if not shape[1] and ("Image Storage" in kind or not len(data)):
            raise damaged(path, "it ends before its pixel data")
        modality, image_type = text(data, "Modality").upper(), text(data, "ImageType").upper()
        photometric = text(data, "PhotometricInterpretation")
        tags = {name: text(data, keyword) for name, keyword in _TAGS.items()}
        return Header(
            path=path,
            tags=tags | {"modality": modality},
            kind=kind,
            syntax=syntax_of(data),
            skip=_skip(modality, image_type, tags["series"]) if shape[1] else REPORT,
            shape=shape,
            channels=3 if photometric == "PALETTE COLOR" else int(data.get("SamplesPerPixel") or 1),
            # The two say the same thing, and a radiograph often has both: inverting for each would undo it.
            negative=photometric == "MONOCHROME1" or text(data, "PresentationLUTShape") == "INVERSE",
            units=_ct_units(data, image_type) if modality == "CT" and photometric.startswith("MONO") else Units.OTHER,
            planes=_planes(data, shape[0]),
            instance=(text(data, "SOPInstanceUID"), text(data, "InstanceNumber")),
            series_key=_series_key(path, data),
        )


def _skip(modality: str, image_type: str, description: str) -> str:
    description = description.replace("_", " ")
    if modality in _NOT_IMAGES or _DOSE_SHEET.search(f"{description} {image_type}"):
        return REPORT
    if modality == "SM" and re.search("LABEL|OVERVIEW|THUMBNAIL", image_type):
        return SLIDE_PHOTO
    # MR scanners seldom mark their localizers but by name.
    named = modality in ("CT", "MR") and _SCOUT.search(description)
    survey = modality == "MR" and description.lower().startswith("survey")
    return SCOUT if "LOCALIZER" in image_type or named or survey else ""


def _ct_units(data: Any, image_type: str) -> Units:
    """The units of a grey CT's real values. Screen captures, scouts and iodine maps are not in Hounsfield's."""
    source = of_frame(data, 0, "PixelValueTransformationSequence")
    tables = source.get("ModalityLUTSequence")
    unit = (text(tables[0], "ModalityLUTType") if tables else text(source, "RescaleType")).upper()
    named = unit == "HU" or unit.startswith("HOUNSFIELD")
    if not named and unit not in ("", "US"):  # US is "unspecified".
        return Units.OTHER
    intercept = numbers(source, "RescaleIntercept")
    if tables or any(intercept):
        return Units.HOUNSFIELD
    # An original slice that names no unit is in Hounsfield's (PS3.3 C.8.2.1). Any other must be able to hold air.
    original = not unit and intercept and image_type.startswith("ORIGINAL") and "LOCALIZER" not in image_type
    return Units.UNSCALED_CT if named or original or data.get("PixelRepresentation", 1) else Units.OTHER


def _series_key(path: Path, data: Any) -> tuple[object, ...]:
    """What the files of one series share. Where an anonymiser blanked its UID, all else that tells series apart."""
    key = [text(data, keyword) for keyword in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")]
    others = ("PatientName", "AccessionNumber", "StudyDate", "Modality", "SeriesNumber", "SeriesDescription")
    return tuple(key) if key[-1] else (*key, path.parent, *(text(data, keyword) for keyword in others))


def _planes(data: Any, count: int) -> tuple[Plane, ...]:
    if count > 1 and len(data.get("PerFrameFunctionalGroupsSequence") or ()) != count:
        return ()
    planes = []
    for frame in range(count):
        origin = numbers(of_frame(data, frame, "PlanePositionSequence"), "ImagePositionPatient")
        directions = numbers(of_frame(data, frame, "PlaneOrientationSequence"), "ImageOrientationPatient")
        measures = of_frame(data, frame, "PixelMeasuresSequence")
        spacing = numbers(measures, "PixelSpacing")
        if (len(origin), len(directions), len(spacing)) != (3, 6, 2) or not any(directions) or min(spacing) <= 0:
            return ()
        planes.append(Plane(origin, directions, spacing, abs((*numbers(measures, "SliceThickness"), 0)[0])))
    return tuple(planes)
