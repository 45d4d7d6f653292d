"""DICOM segmentations (SEG), read and written by highdicom."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.scans.dicom import series
from tasksets.scans.dicom.elements import numbers, of_frame, text
from tasksets.scans.dicom.header import Header
from tasksets.scans.geometry import Grid, Volume

Segment = tuple[int, str, NDArray[np.bool_]]  # Its number, its name, and where it is: [slices, height, width].

# Positions are rounded, and under a tilted gantry they do not follow the slices' normal.
_TOLERANT: dict[str, Any] = {
    "rtol": 0.1,
    "perpendicular_tol": 0.5,
    "allow_missing_positions": True,
    "allow_duplicate_positions": True,
}
_MAY_BE_BLANK = "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"


def read(header: Header) -> tuple[Grid, Iterator[Segment]]:
    """The grid and the segments of a SEG, which may leave out empty slices."""
    import highdicom

    # Its class for segmentations insists on codes and indices that many programs leave out.
    with decoding(header.path):
        file = highdicom.imread(header.path)
        labels = {int(each.SegmentNumber): text(each, "SegmentLabel") for each in file.SegmentSequence}
        groups = (of_frame(file, frame, "SegmentIdentificationSequence") for frame in range(header.shape[0]))
        owners = [each.get("ReferencedSegmentNumber", min(labels)) for each in groups]
    stated = numbers(of_frame(file, 0, "PixelMeasuresSequence"), "SpacingBetweenSlices")
    indices, grid = _slices(header, stated)
    is_label_map, least = file.get("SegmentationType") == "LABELMAP", file.get("MaximumFractionalValue", 1) / 2

    def segment(number: int) -> Segment:
        region = np.zeros(grid.stored_shape[::-1], bool)
        with decoding(header.path):
            for frame in (frame for frame, owner in enumerate(owners) if is_label_map or owner == number):
                values = file.get_stored_frame(frame, as_index=True)
                region[indices[frame]] |= values == number if is_label_map else values >= least
        return number, labels[number], grid.frames(region.T)

    return grid, map(segment, filter(None, labels))  # A label map lists its background too, as 0.


def _slices(header: Header, stated: tuple[float, ...]) -> tuple[list[int], Grid]:
    """Each frame's index among evenly spaced slices, and their grid. `stated` is the file's step, if it has one."""
    from highdicom.spatial import get_volume_positions

    planes, thickness = header.planes, header.planes[0].thickness
    origins, directions = [plane.origin for plane in planes], [plane.directions for plane in planes]
    # Where no two frames are neighbours, their thickness tells how many slices lie between them.
    gap = min(series.gaps_between(planes), default=1)
    for step in filter(None, (*stated, gap / max(1, round(gap / (thickness or np.inf))), thickness, gap)):
        _, indices = get_volume_positions(origins, directions[0], spacing_hint=step, **_TOLERANT)
        if indices is not None and np.ptp(directions, axis=0).max() < 0.002:
            first, last = planes[np.argmin(indices)], planes[np.argmax(indices)]
            return indices, series.grid_of(header.path, first, last, (max(indices) + 1, *header.shape[1:]))
    raise InputError(f'The frames of "{header.path}" lie on no regular grid. Convert it to NRRD or NIfTI.')


def of_mask(mask: Volume, organs: Mapping[int, str], version: str) -> Any:
    """A SEG that refers to the mask's series. An organ with no name is called "Organ" and its number."""
    import highdicom
    from pydicom import dcmread
    from pydicom.sr.codedict import codes

    if not (files := mask.stored.dicom_files if mask.stored else ()):
        raise InputError("A DICOM SEG refers to a DICOM series, and this mask is of none. Save it as .nii.gz.")
    stack = series.stack(files[0], series.one_series(files[0], files))
    # The frames follow those of the sources. In one file of several frames, these may be in any order.
    frames = np.asarray(mask.as_nifti().dataobj).T[np.argsort(stack.numbers, kind="stable")]
    values = np.union1d(frames[frames > 0], list(organs) or [max(frames.max(), 1)]).astype(int)
    # A label holds 64 characters, and no backslash.
    labels = [(organs.get(value) or f"Organ {value}").replace("\\", "/")[:64] for value in values]
    tissue = codes.SCT.Tissue
    algorithm = highdicom.AlgorithmIdentificationSequence("metamed", codes.DCM.ArtificialIntelligence, version)
    with decoding(files[0]):
        sources = [dcmread(each.path, stop_before_pixels=True, force=True) for each in dict.fromkeys(stack.headers)]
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
                highdicom.seg.SegmentDescription(number, label, tissue, tissue, "AUTOMATIC", algorithm)
                for number, label in enumerate(labels, start=1)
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
