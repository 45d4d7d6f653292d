"""Volumes and their grids, in one orientation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError

Affine = NDArray[np.float64]

# DICOM and ITK count towards the patient's left and back; NIfTI towards the right and front.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_REVERSED = np.array([[2.0, 1], [1, 1], [0, 1]])  # The turn from column, row and frame to frame, row and column.


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in real units, such as Hounsfield's.

    Attributes:
        array: `[x, y, z]`, running towards the patient's right, front and head (RAS+).
        affine: `[4, 4]`, from a voxel's index to RAS millimetres. Any tilt of the scan is kept here.
        stored: The grid of the file that it came from, whose axes may run in another order.
    """

    array: np.ndarray
    affine: Affine
    stored: "Grid | None" = None

    def as_nifti(self) -> Any:
        """A nibabel image with its voxels in the order of the file that it came from, so that the two overlay."""
        import nibabel
        from nibabel.orientations import io_orientation, ornt_transform

        image = nibabel.Nifti1Image(self.array, self.affine, dtype=self.array.dtype)
        if stored := self.stored:
            image = image.as_reoriented(ornt_transform(io_orientation(self.affine), io_orientation(stored.affine)))
            same_grid = image.shape == stored.stored_shape and np.allclose(image.affine, stored.affine, atol=1e-4)
            if stored.nifti and same_grid:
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

    def slices(self) -> np.ndarray:
        """Axial `[slices, height, width]` from the feet up, the front at the top, the patient's right on the left."""
        from nibabel import apply_orientation

        return apply_orientation(self.array, _to_slices(self.array.shape, np.eye(4)))


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an input's pixels lie: in its file, in its frames, and in the patient.

    Attributes:
        stored_shape: Their counts in the file, with the axis that runs fastest first.
        turn: The swaps and flips from those axes to `[frames, height, width]`, as one of nibabel's orientations.
        affines: From an index in the file to RAS millimetres: the one that is used, then any that other programs take.
        is_volume: False for a picture or a film, whose frames are never turned to the patient's axes.
        placed: Whether the file says where they lie in the patient. If not, the affine is a library's default.
        nifti: The fields of a NIfTI header that say so.
        dicom_files: Those of the DICOM series that holds them, if one does.
    """

    stored_shape: tuple[int, ...]
    turn: Affine
    affines: Sequence[Affine]
    is_volume: bool = True
    placed: bool = True
    nifti: Mapping[str, Any] | None = None
    dicom_files: tuple[Path, ...] = field(default=(), repr=False)

    @classmethod
    def of_volume(cls, path: Path, stored_shape: tuple[int, ...], affines: Sequence[Affine], **fields: Any) -> "Grid":
        """The grid of a volume, whose frames are its axial slices. Nothing is resampled."""
        from nibabel import io_orientation

        if not np.isfinite(affines[0]).all() or np.isnan(io_orientation(affines[0])).any():
            raise InputError(f'"{path}" has no usable orientation: its affine is singular. Convert it again.')
        return cls(stored_shape, _to_slices(stored_shape, affines[0]), affines, **fields)

    @classmethod
    def flat(cls, shape: tuple[int, ...], affine: Affine = LPS_TO_RAS, placed: bool = False) -> "Grid":
        """The grid of a picture or film `[frames, height, width]`. Only a lone slice of a scan is `placed`."""
        return cls(shape[::-1], _REVERSED, [affine], is_volume=False, placed=placed)

    @property
    def affine(self) -> Affine:
        return self.affines[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The counts of `[frames, height, width]`."""
        return _turned(self.stored_shape, self.turn)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The millimetres of one step along each of those axes."""
        return _turned(np.linalg.norm(self.affine[:3, :3], axis=0).tolist(), self.turn)

    @property
    def to_stored(self) -> Affine:
        """The affine from an index of the frames to one of the file."""
        from nibabel.orientations import inv_ornt_aff

        return inv_ornt_aff(self.turn, self.stored_shape)

    def frames(self, voxels: np.ndarray) -> np.ndarray:
        """Voxels in their stored order, as `[frames, height, width]`."""
        from nibabel import apply_orientation

        return apply_orientation(voxels.reshape(self.stored_shape), self.turn)

    def volume(self, voxels: np.ndarray) -> Volume:
        """The upright volume of voxels that are in their stored order."""
        from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

        to_ras = io_orientation(self.affine)
        array = np.ascontiguousarray(apply_orientation(voxels.reshape(self.stored_shape), to_ras))
        return Volume(array, self.affine @ inv_ornt_aff(to_ras, self.stored_shape), self)

    def from_slices(self, slices: np.ndarray) -> Volume:
        """The reverse of `Volume.slices`."""
        from nibabel import apply_orientation, io_orientation

        return self.volume(apply_orientation(slices, io_orientation(self.to_stored)))


def _to_slices(shape: tuple[int, ...], affine: Affine) -> Affine:
    """The turn from a volume's axes to its axial slices. A lone sagittal or coronal slice stays a picture."""
    from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

    to_ras = io_orientation(affine)
    across, deep, tall = _turned(shape, to_ras)
    directions = "SPL"
    if tall > 1 and 1 in (across, deep):
        directions = "RIP" if across == 1 else "AIL"
    return ornt_transform(to_ras, axcodes2ornt(directions))


def _turned(by_axis: Sequence[Any], turn: Affine) -> tuple[Any, ...]:
    """A value for each axis, in the order that the axes have after the turn."""
    return tuple(by_axis[axis] for axis in turn[:, 0].argsort())
