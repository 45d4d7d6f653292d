"""Volumes and their grids, in one orientation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError

Affine = NDArray[np.float64]

# DICOM and ITK count towards the patient's left and back; NIfTI towards the right and front.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class VoxelLayout:
    """How a file lays out its voxels.

    Attributes:
        shape: Their counts, with the axis that runs fastest in the file first.
        affines: From their indices to RAS millimetres: the one that is used, then any that other programs take.
        placed: Whether the file says where they lie in the patient. If not, the affine is a library's default.
        nifti: The fields of a NIfTI header that say so.
        dicom_files: Those of the DICOM series that holds them, if one does.
    """

    shape: tuple[int, ...]
    affines: Sequence[Affine]
    placed: bool = True
    nifti: Mapping[str, Any] | None = None
    dicom_files: tuple[Path, ...] = field(default=(), repr=False)

    @property
    def affine(self) -> Affine:
        return self.affines[0]


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in real units, such as Hounsfield's.

    Attributes:
        array: `[x, y, z]`, running towards the patient's right, front and head (RAS+).
        affine: `[4, 4]`, from a voxel's index to RAS millimetres. Any tilt of the scan is kept here.
        stored: The layout of the file that it came from, whose axes may run in another order.
    """

    array: NDArray[Any]
    affine: Affine
    stored: VoxelLayout | None = None

    def as_nifti(self) -> Any:
        """A nibabel image with its voxels in the order of the file that it came from, so that the two overlay."""
        import nibabel
        from nibabel.orientations import io_orientation, ornt_transform

        image = nibabel.Nifti1Image(self.array, self.affine, dtype=self.array.dtype)
        if stored := self.stored:
            image = image.as_reoriented(ornt_transform(io_orientation(self.affine), io_orientation(stored.affine)))
            if stored.nifti and image.shape == stored.shape and np.allclose(image.affine, stored.affine, atol=1e-4):
                # Programs choose differently between sform and qform. With the same two, each makes the same choice.
                for name, value in stored.nifti.items():
                    image.header[name] = value
                return nibabel.Nifti1Image(image.dataobj, image.header.get_best_affine(), image.header)
        axes = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
        sheared = not np.allclose(axes.T @ axes, np.eye(3), atol=0.002)  # A qform cannot hold a tilted gantry.
        image.set_qform(image.affine, "unknown" if sheared else "scanner", update_affine=False)
        image.set_sform(image.affine, "scanner")
        image.header.set_xyzt_units("mm")
        return image

    def slices(self) -> NDArray[Any]:
        """Axial `[slices, height, width]` from the feet up, the front at the top, the patient's right on the left."""
        return self.array.transpose(_order(self.array.shape))[:, ::-1, ::-1]


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's voxels, swapped and flipped to the nearest of RAS+: their counts, and the affine to millimetres."""

    shape: tuple[int, ...]
    affine: Affine
    stored: VoxelLayout

    @classmethod
    def upright(cls, path: Path, stored: VoxelLayout) -> "Grid":
        """The grid of a file's voxels. Nothing is resampled."""
        from nibabel.orientations import inv_ornt_aff, io_orientation

        if not np.isfinite(stored.affine).all() or np.isnan(turn := io_orientation(stored.affine)).any():
            raise InputError(f'"{path}" has no usable orientation: its affine is singular. Convert it again.')
        shape = tuple(stored.shape[axis] for axis in np.argsort(turn[:, 0]))
        return cls(shape, stored.affine @ inv_ornt_aff(turn, stored.shape), stored)

    def volume(self, voxels: NDArray[Any]) -> Volume:
        """The upright volume of voxels that are in their stored order."""
        from nibabel.orientations import apply_orientation, io_orientation

        array = apply_orientation(voxels.reshape(self.stored.shape), io_orientation(self.stored.affine))
        return Volume(np.ascontiguousarray(array), self.affine, self.stored)

    def from_slices(self, slices: NDArray[Any]) -> Volume:
        """The reverse of `Volume.slices`."""
        array = slices[:, ::-1, ::-1].transpose(np.argsort(_order(self.shape)))
        return Volume(np.ascontiguousarray(array), self.affine, self.stored)

    def slices_spacing(self) -> tuple[float, ...]:
        """Millimetres along the axes of `Volume.slices`."""
        return tuple(np.linalg.norm(self.affine[:3, list(_order(self.shape))], axis=0).tolist())

    def slices_shape(self) -> tuple[int, ...]:
        """The shape of `Volume.slices` on this grid."""
        return tuple(self.shape[axis] for axis in _order(self.shape))

    def slices_affine(self) -> Affine:
        """The affine from an index of `Volume.slices` to millimetres."""
        _, height, width = self.slices_shape()
        flips = np.array([[1, 0, 0, 0], [0, -1, 0, height - 1], [0, 0, -1, width - 1], [0, 0, 0, 1]])
        return self.affine[:, [*_order(self.shape), 3]] @ flips


class Geometry(NamedTuple):
    """Any input's pixels as `[frames, height, width]`, and as its file stores them. Only a volume has a grid."""

    shape: tuple[int, ...]
    grid: Grid | None
    stored: VoxelLayout

    @classmethod
    def of(cls, grid: Grid) -> "Geometry":
        return cls(grid.slices_shape(), grid, grid.stored)

    @classmethod
    def flat(cls, shape: tuple[int, ...], affine: Affine | None = None) -> "Geometry":
        """The geometry of a picture or film. A lone slice of a scan has an `affine`, from column, row and frame."""
        return cls(
            shape, None, VoxelLayout(shape[::-1], [LPS_TO_RAS if affine is None else affine], affine is not None)
        )

    @property
    def to_stored(self) -> Affine:
        """The affine from an index of the frames to one of the file."""
        if self.grid is None:
            return np.eye(4)[[2, 1, 0, 3]]
        return np.rint(np.linalg.solve(self.stored.affine, self.grid.slices_affine()))


def _order(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The axes across slices, down and along. A lone sagittal or coronal slice stays a picture."""
    if shape[2] > 1 and 1 in shape:
        return (0, 2, 1) if shape[0] == 1 else (1, 2, 0)
    return 2, 1, 0
