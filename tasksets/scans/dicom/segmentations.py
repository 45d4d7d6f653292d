"""DICOM segmentations (SEG), read and written by highdicom."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.common.limits import check_size
from tasksets.scans.dicom import series
from tasksets.scans.dicom.elements import numbers, of_frame, text
from tasksets.scans.dicom.header import Header
from tasksets.scans.geometry import LPS_TO_RAS, Grid, Stored, Volume

Segment = tuple[int, str, NDArray[np.bool_]]  # Its number, its name, and where it is: [slices, height, width].

_TOLERANCE = 0.1  # How far a rounded position may stray, in steps between slices.
_MAY_BE_BLANK = "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"


def read(header: Header) -> tuple[Grid, Iterator[Segment]] | None:
    """The grid and the segments of a SEG, which may leave out empty slices. None if its frames lie on no grid."""
    import highdicom
    import pydicom

    with decoding(header.path):
        data = pydicom.dcmread(header.path, force=True)
        labels = {int(each.SegmentNumber): text(each, "SegmentLabel") for each in data.SegmentSequence}
        labels.pop(0, None)  # The background of a label map.
        # highdicom insists on codes that many programs leave out, and that say nothing about the pixels.
        data.SegmentSequence = [_description(number, "segment") for number in labels]
        _state_spacing(data, header)
        file = highdicom.seg.Segmentation.from_dataset(data, copy=False)
        if (geometry := file.get_volume_geometry(rtol=_TOLERANCE)) is None:
            return None
    check_size(header.path, *geometry.spatial_shape)
    affine = LPS_TO_RAS @ geometry.affine[:, [2, 1, 0, 3]]
    grid = Grid.upright(header.path, Stored(geometry.spatial_shape[::-1], [affine]))

    def segment(number: int) -> Segment:
        with decoding(header.path):
            chances = file.get_volume(segment_numbers=[number], rtol=_TOLERANCE).array[..., 0]
        return number, labels[number], grid.volume(chances.T >= 0.5).slices()

    return grid, map(segment, labels)


def _state_spacing(data: Any, header: Header) -> None:
    """Where no two frames are neighbours and the file states no step between slices, their thickness suggests it."""
    measures, thickness = of_frame(data, 0, "PixelMeasuresSequence"), header.planes[0].thickness
    gaps = np.diff(np.unique(series.depths(header.planes).round(3)))
    if len(gaps) and thickness and not numbers(measures, "SpacingBetweenSlices") and gaps.min() > 1.5 * thickness:
        measures.SpacingBetweenSlices = round(gaps.min() / round(gaps.min() / thickness), 6)


def of_mask(mask: Volume, organs: Mapping[int, str], version: str) -> Any:
    """A SEG that refers to the mask's series. An organ with no name is called "Organ" and its number."""
    import highdicom
    import pydicom
    from pydicom.sr.codedict import codes

    if not (files := mask.stored.dicom_files if mask.stored else ()):
        raise InputError("A DICOM SEG refers to a DICOM series, and this mask is of none. Save it as .nii.gz.")
    slices = series.stack(files[0], series.one_series(files[0], files)).slices
    # The frames follow those of the sources. In one file of several frames, these may be in any order.
    frames = np.asarray(mask.as_nifti().dataobj).T[np.argsort([frame for _, frame in slices], kind="stable")]
    values = np.union1d(frames[frames > 0], list(organs) or [max(frames.max(), 1)]).astype(int)
    algorithm = highdicom.AlgorithmIdentificationSequence("metamed", codes.DCM.ArtificialIntelligence, version)
    with decoding(files[0]):
        paths = dict.fromkeys(header.path for header, _ in slices)
        sources = [pydicom.dcmread(path, stop_before_pixels=True, force=True) for path in paths]
        frame_of_reference = highdicom.UID()
        for source in sources:  # Anonymisers remove these.
            source.setdefault("FrameOfReferenceUID", frame_of_reference)
            for keyword in _MAY_BE_BLANK.split():
                source.setdefault(keyword, None)
        return highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=np.searchsorted(values, frames, side="right").astype(np.uint8),  # Segments count from 1.
            segmentation_type="BINARY",
            segment_descriptions=[
                _description(number, organs.get(value) or f"Organ {value}", algorithm)
                for number, value in enumerate(values.tolist(), start=1)
            ],
            series_instance_uid=highdicom.UID(),
            series_number=9000,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="metamed",
            manufacturer_model_name="metamed",
            software_versions=version,
            device_serial_number="none",
            series_description="Predicted by metamed, for research only",
            specific_character_set="ISO_IR 192",
        )


def _description(number: int, name: str, algorithm: Any = None) -> Any:
    """Of a segment of unspecified tissue. A label holds 64 characters, and no backslash."""
    import highdicom
    from pydicom.sr.codedict import codes

    label, made = name.replace("\\", "/")[:64], "AUTOMATIC" if algorithm else "MANUAL"
    return highdicom.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, made, algorithm)
