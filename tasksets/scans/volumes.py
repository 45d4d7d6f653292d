"""Volumes in one file: NIfTI through nibabel, NRRD and MetaImage through SimpleITK."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.common.formats import Format, data_files
from tasksets.common.limits import check_size
from tasksets.scans.geometry import LPS_TO_RAS, Grid, Volume

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # In NIfTI's metre and micron.


def grid(path: Path, form: Format) -> Grid:
    """The upright grid, from the header."""
    with decoding(path):
        if form != "nifti":
            return _itk_grid(path, _itk_reader(path, form)).upright(path)
        with _nifti(path) as image:
            return _nifti_grid(path, image).upright(path)


def read(path: Path, form: Format) -> Volume:
    with decoding(path):
        if form != "nifti":
            import SimpleITK

            reader = _itk_reader(path, form)
            found = _itk_grid(path, reader)
            return found.volume(path, SimpleITK.GetArrayFromImage(reader.Execute()).T)
        with _nifti(path, verify=True) as image:
            return _nifti_grid(path, image).volume(path, image.get_fdata(dtype=np.float32))


def _three_axes(path: Path, lengths: tuple[int, ...], channels: int) -> tuple[int, ...]:
    shape = (*map(int, lengths), 1, 1)[:3]
    if (count := math.prod(map(int, lengths[3:])) * channels) != 1:
        raise InputError(
            f'"{path}" holds {count} values a voxel (a fourth dimension: time points, sequences or colours). '
            "Save the one 3-D volume that you mean as a file of its own."
        )
    check_size(path, *shape[::-1])
    return shape


@contextmanager
def _nifti(path: Path, verify: bool = False) -> Iterator[Any]:
    """The image, opened by content: nibabel's `load` goes by the name, and many a .nii is gzipped."""
    import nibabel

    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if zipped else path.open("rb") as stream:
        second = stream.read(8)[4:] in (b"n+2\0", b"ni2\0")
        stream.seek(0)
        if path.suffix.lower() == ".hdr":
            data_files(path)[0].stat()
            yield nibabel.load(path, mmap=False)
            return
        kind: Any = nibabel.Nifti2Image if second else nibabel.Nifti1Image
        yield kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        if verify and zipped:
            stream.read(1 << 20)  # gzip compares its checksum only at the end.


def _nifti_grid(path: Path, image: Any) -> Grid:
    stored = image.get_data_dtype()
    if stored.kind == "c":
        raise InputError(f'"{path}" holds complex numbers. Save their magnitude.')
    unit = _MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    shape = _three_axes(path, image.shape, len(stored.names or [0]))
    return Grid(shape, np.diag([unit, unit, unit, 1]) @ image.affine)


def _itk_reader(path: Path, form: Format) -> Any:
    import SimpleITK

    for file in data_files(path):
        if not file.is_file():
            raise InputError(f'"{path}" keeps its voxels in "{file.name}", which is missing. Copy the two together.')
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if form == "nrrd" else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _itk_grid(path: Path, reader: Any) -> Grid:
    shape = _three_axes(path, reader.GetSize(), reader.GetNumberOfComponents())
    axes = reader.GetDimension()
    used = min(axes, 3)
    affine = np.eye(4)
    affine[:used, :used] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:used, :used]
    affine[:used, 3] = reader.GetOrigin()[:used]
    return Grid(shape, LPS_TO_RAS @ affine)
