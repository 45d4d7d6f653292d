"""Pictures and volumes in any format, behind one set of functions."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.formats import files_under, format_of
from tasksets.scans import pictures, tiff, volumes
from tasksets.scans.dicom import Header, pixels, read_header, series
from tasksets.scans.geometry import Geometry, Volume
from tasksets.scans.scaling import Pixels, Units, between, check_window, not_ct, volume_range
from tasksets.scans.uploads import copy_into, is_upload, without_folders

Location = Path | tuple[Path, ...]  # A file, the folder of a DICOM series, or the files of one.
LocationLike = str | PathLike[str] | Iterable[str | PathLike[str]]


def read_image(path: str | PathLike[str] | IO[bytes], window: str | None = None) -> Pixels:
    """A picture as a viewer shows it: `[height, width]` or `[height, width, 3]`, float32 from 0 to 1.

    `path` may be an open binary file. `window` names the Hounsfield units to show of a CT slice, one of `WINDOWS`.
    """
    with _located(path) as location:
        if (count := layout(location).shape[0]) > 1:
            raise InputError(
                f'"{name_of(location)}" holds {count} frames or slices, not one picture. '
                "Use read_volume for a volume; a cohort takes either as one sample."
            )
        picture = read_frames(location, window)[0]
    return picture[..., 0] if picture.shape[-1] == 1 else picture


def read_volume(path: LocationLike | IO[bytes]) -> Volume:
    """A NIfTI, NRRD, MetaImage or enhanced DICOM file, or the folder of a DICOM series, in real units and RAS+."""
    with _located(path) as location:
        name = name_of(location)
        if headers := dicom_headers(location):
            return series.stack(name, headers).read()
        if (form := format_of(name)) in ("picture", "tiff"):
            raise InputError(
                f'"{name}" is a picture, with no place in the patient. Use read_image, or convert it to NIfTI.'
            )
        return volumes.read(name, form)


def read_frames(location: Location, window: str | None = None) -> Pixels:
    """Any picture, film or volume as `[frames, height, width, 1 or 3]`, float32 from 0 to 1."""
    check_window(window)
    return np.ascontiguousarray(_frames(location, window))


def as_location(location: LocationLike) -> Location:
    if isinstance(location, str | PathLike):
        return Path(location)
    if not (files := tuple(map(Path, location))):
        raise InputError("A series has no files. Give at least one.")
    return files if len(files) > 1 else files[0]


@contextmanager
def _located(path: Any) -> Iterator[Location]:
    if not is_upload(path):
        yield as_location(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = copy_into(Path(folder), path)
        with without_folders([copy]):
            yield copy


def name_of(location: Location) -> Path:
    """What to call an input in a message. Of a list of files, that is the first."""
    return location if isinstance(location, Path) else location[0]


def dicom_headers(location: Location) -> list[Header]:
    """The checked headers of a DICOM file or series; none for another format."""
    if isinstance(location, tuple):
        for_all(_must_be_dicom, location)
        return series.one_series(location[0], location)
    if location.is_dir():
        return series.one_series(location, files_under(location))
    if format_of(location) != "dicom":
        return []
    header = read_header(location)
    header.check()
    return [header]


def _must_be_dicom(file: Path) -> None:
    if format_of(file) != "dicom":
        raise InputError(f'"{file}" is not DICOM, so it is no part of a series. Give it as an input of its own.')


def is_stack(headers: list[Header]) -> bool:
    """Whether these are the slices of a volume, as against a picture or a film."""
    return len(headers) > 1 or series.is_volume(headers[0])


def layout(location: Location) -> Geometry:
    """The shape that `read_frames` gives and where those pixels lie, from headers alone."""
    name = name_of(location)
    if headers := dicom_headers(location):
        return Geometry.of(series.stack(name, headers).grid) if is_stack(headers) else series.flat(headers[0])
    if (form := format_of(name)) in ("picture", "tiff"):
        return Geometry.flat((tiff if form == "tiff" else pictures).shape(name))
    return Geometry.of(volumes.grid(name, form))


def _frames(location: Location, window: str | None) -> Pixels:
    name = name_of(location)
    if headers := dicom_headers(location):
        return series.stack(name, headers).frames(window) if is_stack(headers) else pixels.frames(headers[0], window)
    if (form := format_of(name)) not in ("picture", "tiff"):
        volume = volumes.read(name, form)
        return between(volume.slices(), *volume_range(name, volume.array, Units.UNSTATED, window))[..., None]
    if window is not None:
        raise not_ct(name, window, "is a plain picture")
    return (tiff if form == "tiff" else pictures).frames(name)
