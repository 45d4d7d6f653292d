"""Volumes and their grids, in one orientation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError

Affine = NDArray[np.float64]

# DICOM and ITK count towards the patient's left and back; NIfTI towards the right and front.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in real units, such as Hounsfield's.

    Attributes:
        array: `[x, y, z]`, running towards the patient's right, front and head (RAS+).
        affine: `[4, 4]`, from a voxel's index to RAS millimetres. Any tilt of the scan is kept here.
        stored: The affine of the file that it came from, whose axes may run in another order.
    """

    array: NDArray[Any]
    affine: Affine
    stored: Affine | None = None

    def as_nifti(self) -> Any:
        """A nibabel image with its voxels in the order of the file that it came from, so that the two overlay."""
        import nibabel
        from nibabel.orientations import io_orientation, ornt_transform

        image = nibabel.Nifti1Image(self.array, self.affine, dtype=self.array.dtype)
        if self.stored is not None:
            image = image.as_reoriented(ornt_transform(io_orientation(self.affine), io_orientation(self.stored)))
        image.set_qform(image.affine, "scanner")
        image.set_sform(image.affine, "scanner")
        image.header.set_xyzt_units("mm")
        return image

    def slices(self) -> NDArray[Any]:
        """`[slices, height, width]`: axial from the feet up, the front at the top, the patient's right on the left."""
        return self.array.transpose(_order(self.array.shape))[:, ::-1, ::-1]


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's voxels as its file stores them: their counts, and the affine to RAS millimetres."""

    shape: tuple[int, ...]
    affine: Affine
    stored: Affine | None = None  # Of an upright grid: the affine that it had before.

    def upright(self, path: Path) -> "Grid":
        """The grid with its axes swapped and flipped to the nearest of RAS+. Nothing is resampled."""
        from nibabel.orientations import inv_ornt_aff

        turn = self._turn(path)
        shape = tuple(self.shape[axis] for axis in np.argsort(turn[:, 0]))
        return Grid(shape, self.affine @ inv_ornt_aff(turn, self.shape), self.affine)

    def volume(self, path: Path, stored: NDArray[Any]) -> Volume:
        """The upright volume of these voxels."""
        from nibabel.orientations import apply_orientation

        array = np.ascontiguousarray(apply_orientation(stored.reshape(self.shape), self._turn(path)), np.float32)
        return Volume(array, self.upright(path).affine, self.affine)

    def from_slices(self, slices: NDArray[Any]) -> Volume:
        """The reverse of `Volume.slices`, on an upright grid."""
        array = slices[:, ::-1, ::-1].transpose(np.argsort(_order(self.shape)))
        return Volume(np.ascontiguousarray(array), self.affine, self.stored)

    def slices_spacing(self) -> tuple[float, ...]:
        """Millimetres along the axes of `Volume.slices`."""
        return tuple(np.linalg.norm(self.affine[:3, list(_order(self.shape))], axis=0).tolist())

    def slices_shape(self) -> tuple[int, ...]:
        """The shape of `Volume.slices` on this grid."""
        return tuple(self.shape[axis] for axis in _order(self.shape))

    def _turn(self, path: Path) -> NDArray[np.float64]:
        from nibabel.orientations import io_orientation

        if not np.isfinite(self.affine).all() or np.isnan(turn := io_orientation(self.affine)).any():
            raise InputError(f'"{path}" has no usable orientation: its affine is singular. Convert it again.')
        return turn


def _order(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The axes across slices, down and along. A lone sagittal or coronal slice stays a picture."""
    if shape[2] > 1 and 1 in shape:
        return (0, 2, 1) if shape[0] == 1 else (1, 2, 0)
    return 2, 1, 0
