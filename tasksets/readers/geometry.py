"""Volumes and their grids, in one orientation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.errors import InputError

Affine = NDArray[np.float64]

# DICOM and ITK count towards the patient's left and back; NIfTI towards the right and front.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in real units, such as Hounsfield's.

    Attributes:
        array: `[x, y, z]`, running towards the patient's right, front and head (RAS+).
        affine: `[4, 4]`, from a voxel's index to RAS millimetres. Any tilt of the scan is kept here.
    """

    array: NDArray[Any]
    affine: Affine

    def slices(self) -> NDArray[Any]:
        """`[slices, height, width]`: axial from the feet up, the front at the top, the patient's right on the left."""
        return self.array.transpose(_order(self.array.shape))[:, ::-1, ::-1]


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's voxels as its file stores them: their counts, and the affine to RAS millimetres."""

    shape: tuple[int, ...]
    affine: Affine

    def upright(self, path: Path) -> "Grid":
        """The grid with its axes swapped and flipped to the nearest of RAS+. Nothing is resampled."""
        from nibabel.orientations import inv_ornt_aff

        turn = self._turn(path)
        shape = tuple(self.shape[axis] for axis in np.argsort(turn[:, 0]))
        return Grid(shape, self.affine @ inv_ornt_aff(turn, self.shape))

    def volume(self, path: Path, stored: NDArray[Any]) -> Volume:
        """The upright volume of these voxels."""
        from nibabel.orientations import apply_orientation

        array = np.ascontiguousarray(apply_orientation(stored.reshape(self.shape), self._turn(path)), np.float32)
        return Volume(array, self.upright(path).affine)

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
