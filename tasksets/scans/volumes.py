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
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.common.formats import Format, data_files, text_header
from tasksets.common.limits import check_size
from tasksets.scans.geometry import LPS_TO_RAS, Affine, Grid, Volume, VoxelLayout

MILLIMETRES = {"m": 1e3, "cm": 10, "um": 1e-3, "\u03bcm": 1e-3, "micron": 1e-3, "nm": 1e-6}
_PREFIXES = {"centi": "c", "micro": "u", "nano": "n", "": ""}
MILLIMETRES |= {
    f"{long}{metre}": MILLIMETRES[f"{short}m"] for long, short in _PREFIXES.items() for metre in ("meter", "metre")
}
_NIFTI_UNITS = {1: "m", 3: "um"}
_NIFTI_PLACE = ["pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d"]
_NIFTI_PLACE += [f"{field}_{axis}" for field in ("qoffset", "srow") for axis in "xyz"]


def grid(path: Path, form: Format) -> Grid:
    """The upright grid, from the header."""
    with decoding(path):
        if form != "nifti":
            return _itk_grid(path, _itk_reader(path, form))
        with _nifti(path) as image:
            return _nifti_grid(path, image)


def read(path: Path, form: Format) -> Volume:
    with decoding(path):
        if form != "nifti":
            reader = _itk_reader(path, form)
            return _itk_grid(path, reader).volume(_itk_voxels(reader).astype(np.float32))
        with _nifti(path, verify=True) as image:
            return _nifti_grid(path, image).volume(image.get_fdata(dtype=np.float32))


def labels(path: Path, form: Format) -> tuple[Grid, list[NDArray[Any]], dict[str, str]]:
    """A mask's grid, its layers' exact values as `[slices, height, width]`, and the fields of 3D Slicer's segments."""
    with decoding(path):
        if form == "nifti":
            with _nifti(path, verify=True) as image:
                found = _nifti_grid(path, image)
                return found, [found.volume(np.asarray(image.dataobj)).slices()], {}
        reader = _itk_reader(path, form)
        # ITK does not decode the fields, and Slicer writes them as UTF-8.
        fields = dict(re.findall(r"^(Segment\d+_\w+) ?:?= ?(.*?)\r?$", text_header(path), re.MULTILINE))
        found = _itk_grid(path, reader, layered=bool(fields))
        layers = _itk_voxels(reader).reshape(-1, *found.stored.shape)
        return found, [found.volume(layer).slices() for layer in layers], fields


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
    header, shape = image.header, _three_axes(path, image.shape, len(stored.names or [0]))
    unit = _in_millimetres([_NIFTI_UNITS.get(int(header["xyzt_units"]) % 8, "")] * 3)
    fields = {field: header[field].copy() for field in _NIFTI_PLACE}
    placed = bool(header["sform_code"] or header["qform_code"]) and len(image.shape) > 2
    # nibabel ignores the unit, so a mask that was saved with this image's affine has the numbers without it.
    affines = [*(unit @ affine for affine in _nifti_affines(path, image)), image.affine]
    return Grid.upright(path, VoxelLayout(shape, affines, placed, fields))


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


def _in_millimetres(units: list[str]) -> Affine:
    """The scaling of three axes in these units. One that is no length counts as millimetres."""
    return np.diag([*(MILLIMETRES.get(unit.casefold().removesuffix("s"), 1.0) for unit in [*units, "", "", ""][:3]), 1])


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


def _itk_voxels(reader: Any) -> NDArray[Any]:
    """The voxels `[x, y, z]`, after an axis of components if there are several."""
    import SimpleITK

    return SimpleITK.GetArrayFromImage(reader.Execute()).T


def _itk_grid(path: Path, reader: Any, layered: bool = False) -> Grid:
    shape = _three_axes(path, reader.GetSize(), 1 if layered else reader.GetNumberOfComponents())
    check_size(path, shape[2], shape[1], shape[0], reader.GetNumberOfComponents())
    axes = reader.GetDimension()
    used = min(axes, 3)
    affine = np.eye(4)
    affine[:used, :used] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:used, :used]
    affine[:used, 3] = reader.GetOrigin()[:used]
    affine, header = LPS_TO_RAS @ affine, text_header(path)
    placed = re.search(r"^(space directions:|(TransformMatrix|Rotation|Orientation) *=)", header, re.MULTILINE)
    # ITK ignores NRRD's units, so a mask that was drawn in it has the numbers without them.
    units = re.search(r"^(?:space ?)?units: *(.*)", header, re.MULTILINE)
    scaled = _in_millimetres(re.findall(r'"(.+?)"', units[1].replace('""', "")) if units else []) @ affine
    return Grid.upright(path, VoxelLayout(shape, [scaled, affine], bool(placed) and axes > 2))
