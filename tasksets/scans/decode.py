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
from tasksets.common.options import AnyPath
from tasksets.scans import pictures, tiff, volumes
from tasksets.scans.dicom import pixels, series
from tasksets.scans.dicom.header import Header, read_header
from tasksets.scans.dicom.series import is_stack
from tasksets.scans.geometry import Grid, Volume
from tasksets.scans.scaling import Pixels, Units, between, check_window, not_ct, volume_range
from tasksets.scans.uploads import copy_into, is_upload, without_folders

Location = Path | tuple[Path, ...]  # A file, the folder of a DICOM series, or the files of one.
PICTURE_READERS = {"picture": pictures, "tiff": tiff}  # By format. Any other is DICOM or a volume.


def read_image(path: AnyPath | IO[bytes], window: str | None = None) -> Pixels:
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


def read_volume(path: AnyPath | Iterable[AnyPath] | IO[bytes]) -> Volume:
    """A NIfTI, NRRD, MetaImage or enhanced DICOM file, or the folder of a DICOM series, in real units and RAS+."""
    with _located(path) as location:
        name = name_of(location)
        if headers := dicom_headers(location):
            return series.stack(name, headers).read()
        if (form := format_of(name)) in PICTURE_READERS:
            raise InputError(
                f'"{name}" is a picture, with no place in the patient. Use read_image, or convert it to NIfTI.'
            )
        return volumes.grid(name, form).volume(volumes.voxels(name, form, np.float32))


def read_frames(location: Location, window: str | None = None) -> Pixels:
    """Any picture, film or volume as `[frames, height, width, 1 or 3]`, float32 from 0 to 1."""
    check_window(window)
    name = name_of(location)
    if headers := dicom_headers(location):
        shown = series.stack(name, headers).frames(window) if is_stack(headers) else pixels.frames(headers[0], window)
    elif (form := format_of(name)) not in PICTURE_READERS:
        values = volumes.grid(name, form).frames(volumes.voxels(name, form, np.float32))
        shown = between(values, *volume_range(name, values, Units.UNSTATED, window))[..., None]
    elif window is None:
        shown = PICTURE_READERS[form].frames(name)
    else:
        raise not_ct(name, window, "is a plain picture")
    return np.ascontiguousarray(shown)


@contextmanager
def _located(path: Any) -> Iterator[Location]:
    """The location of a path, of an open file's temporary copy, or of the files of a series."""
    if isinstance(path, str | PathLike):
        yield Path(path)
    elif is_upload(path):
        with tempfile.TemporaryDirectory() as folder, without_folders([copy := copy_into(Path(folder), path)]):
            yield copy
    elif files := tuple(map(Path, path)):
        yield files if len(files) > 1 else files[0]
    else:
        raise InputError("A series has no files. Give at least one.")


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


def layout(location: Location) -> Grid:
    """The shape that `read_frames` gives and where those pixels lie, from headers alone."""
    name = name_of(location)
    if headers := dicom_headers(location):
        return series.stack(name, headers).grid if is_stack(headers) else series.flat(headers[0])
    if (form := format_of(name)) in PICTURE_READERS:
        return Grid.flat(PICTURE_READERS[form].shape(name))
    return volumes.grid(name, form)
