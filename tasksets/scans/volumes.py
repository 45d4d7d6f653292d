"""Volumes in one file: NIfTI through nibabel, NRRD and MetaImage through SimpleITK."""

import gzip
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.common.formats import Format, data_files, first_bytes, text_header
from tasksets.common.limits import check_size
from tasksets.scans.geometry import LPS_TO_RAS, Affine, Grid

MILLIMETRES = {"m": 1e3, "meter": 1e3, "metre": 1e3, "cm": 10, "centimeter": 10, "centimetre": 10}
MILLIMETRES |= {"um": 1e-3, "\u03bcm": 1e-3, "micron": 1e-3, "micrometer": 1e-3, "micrometre": 1e-3}
MILLIMETRES |= {"nm": 1e-6, "nanometer": 1e-6, "nanometre": 1e-6}
_NIFTI_UNITS = {1: 1e3, 3: 1e-3}  # The millimetres in a metre and in a micrometre, by their codes.
_NIFTI_PLACE = ["pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d"]
_NIFTI_PLACE += ["qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z"]


def grid(path: Path, form: Format, layered: bool = False) -> Grid:
    """The grid, from the header. `layered` allows several values a voxel, as 3D Slicer's segmentations have."""
    with decoding(path):
        if form != "nifti":
            return _itk_grid(path, _itk_reader(path, form), layered)
        with _nifti(path) as (image, _):
            return _nifti_grid(path, image)


def voxels(path: Path, form: Format, dtype: type | None = None) -> np.ndarray:
    """The values in their stored order, after an axis of any layers. Call `grid` first, which checks their number."""
    with decoding(path):
        if form != "nifti":
            from SimpleITK import GetArrayFromImage

            return np.asarray(GetArrayFromImage(_itk_reader(path, form).Execute()).T, dtype)
        with _nifti(path) as (image, stream):
            values: np.ndarray = np.asarray(image.dataobj, dtype)
            stream.read(1 << 20)  # gzip compares its checksum only at the end.
            return values


def _three_axes(path: Path, lengths: tuple[int, ...], channels: int, layered: bool = False) -> tuple[int, ...]:
    width, height, depth, *further = *map(int, lengths), 1, 1
    if (count := math.prod(further) * (1 if layered else channels)) != 1:
        raise InputError(
            f'"{path}" holds {count} values a voxel (a fourth dimension: time points, sequences or colours). '
            "Save the one 3-D volume that you mean as a file of its own."
        )
    check_size(path, depth, height, width, channels)
    return width, height, depth


@contextmanager
def _nifti(path: Path) -> Iterator[Any]:
    """The image and its open file. It goes by content: nibabel's `load` goes by name, and many a .nii is gzipped."""
    import nibabel

    with gzip.open(path) if first_bytes(path).startswith(b"\x1f\x8b") else path.open("rb") as stream:
        if path.suffix.lower() == ".hdr":
            data_files(path)[0].stat()
            yield nibabel.load(path, mmap=False), stream
        else:
            kind: Any = nibabel.Nifti2Image if stream.read(8)[4:] in (b"n+2\0", b"ni2\0") else nibabel.Nifti1Image
            yield kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False), stream


def _nifti_grid(path: Path, image: Any) -> Grid:
    stored = image.get_data_dtype()
    if stored.kind == "c":
        raise InputError(f'"{path}" holds complex numbers. Save their magnitude.')
    header, shape = image.header, _three_axes(path, image.shape, len(stored.names or [0]))
    unit = _NIFTI_UNITS.get(int(header["xyzt_units"]) % 8, 1)
    fields = {field: header[field].copy() for field in _NIFTI_PLACE}
    placed = bool(header["sform_code"] or header["qform_code"]) and len(image.shape) > 2
    # nibabel ignores the unit, so a mask that was saved with this image's affine has the numbers without it.
    affines = [*(np.diag([unit, unit, unit, 1]) @ affine for affine in _nifti_affines(path, image)), image.affine]
    return Grid.of_volume(path, shape, affines, placed=placed, nifti=fields)


def _nifti_affines(path: Path, image: Any) -> list[Affine]:
    """The sform as nibabel takes it, and the qform, which ITK often prefers. The one with the true voxel size is first.

    Some converters leave either at 1 mm whatever the size, and a registration scales the sform to an atlas.
    """
    header, affines = image.header, [image.affine]
    if header["qform_code"]:
        with suppress(ValueError):  # The quaternion is not one of a rotation.
            affines.append(header.get_qform())
    sizes, stated = np.linalg.norm(image.affine[:3, :3], axis=0), header["pixdim"][1:4].astype(float)
    # A tilted gantry lengthens the step between slices, which pixdim may give along their normal.
    along_normal = [*sizes[:2], abs(np.linalg.det(image.affine)) / (sizes[:2].prod() or 1)]
    if not stated.all() or any(np.allclose(each, stated, rtol=0.01) for each in (sizes, along_normal)):
        return affines
    if np.allclose(sizes, 1, atol=1e-4):
        return affines[::-1] if len(affines) > 1 else [image.affine * [*stated, 1], image.affine]
    if len(affines) == 1:
        return affines
    by_qform = not np.allclose(stated, 1, atol=1e-3)
    warnings.warn(
        f'"{path}" has voxels of {sizes.round(3).tolist()} by its sform, and of {stated.round(3).tolist()} '
        f"by its qform and pixdim. The {'qform' if by_qform else 'sform'} is used. If that is wrong, mend the header.",
        stacklevel=1,
    )
    return affines[::-1] if by_qform else affines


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


def _itk_grid(path: Path, reader: Any, layered: bool) -> Grid:
    shape = _three_axes(path, reader.GetSize(), reader.GetNumberOfComponents(), layered)
    axes = reader.GetDimension()
    used = min(axes, 3)
    affine = np.eye(4)
    affine[:used, :used] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:used, :used]
    affine[:used, 3] = reader.GetOrigin()[:used]
    affine, header = LPS_TO_RAS @ affine, text_header(path)
    placed = re.search(r"(?m)^(space directions:|(TransformMatrix|Rotation|Orientation) *=)", header)
    # ITK ignores NRRD's units, so a mask that was drawn in it has the numbers without them.
    scaled, units = affine.copy(), re.search(r"(?m)^(?:space ?)?units: *(.*)", header)
    for axis, unit in enumerate(re.findall(r'"(.+?)"', units[1].replace('""', ""))[:3] if units else ()):
        scaled[axis] *= MILLIMETRES.get(unit.casefold().removesuffix("s"), 1)
    return Grid.of_volume(path, shape, [scaled, affine], placed=bool(placed) and axes > 2)
