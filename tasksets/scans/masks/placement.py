"""Where a mask's pixels lie among its input's."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tasksets.scans.geometry import Affine, Grid
from tasksets.scans.masks.outlines import Mask

_TOLERANCE = 0.25  # Voxels.


class MisfitError(Exception):
    """Why a mask does not lie on its input, and the remedy."""


def moves(mask: Grid, onto: Grid, cropped: bool = False) -> Affine:
    """The affine from an index of a mask's frames to one of its input's. It only swaps, flips and shifts.

    These follow from both positions in the patient. Where one has none, the two match pixel for pixel as stored.
    `cropped` says that the mask's own program is known to cut masks to their extent.
    """
    placed = mask.placed and onto.placed
    if not mask.is_volume and not placed:
        if onto.is_volume and onto.shape[0] > 1:
            raise MisfitError("only one of them is a volume, with a shape in space. Save both as volumes.")
        _same_shape(*(each.shape[1:] if mask.shape[0] == onto.shape[0] else each.shape for each in (mask, onto)))
        return np.eye(4)
    # Programs differ in which of a file's affines they take, and give the mask that one.
    pairs = list(itertools.product(onto.affines, mask.affines))
    found = [np.linalg.solve(theirs @ onto.to_stored, own @ mask.to_stored) for theirs, own in pairs]
    # An array that was cut, padded or wrongly paired still has the whole scan's affine, which then says nothing.
    copied = any(np.allclose(theirs, own, atol=1e-4) for theirs, own in pairs)
    for each in found:
        if _on_voxels(each, mask.shape):
            extent = (np.rint(each) @ _corners(mask.shape))[:3]
            as_large, shifted = (np.ptp(extent, axis=1) + 1 == onto.shape).all(), extent.min(axis=1).any()
            if cropped or (not shifted if as_large else placed and not copied):
                return np.rint(each)
    # A program that loads a lone slice as a picture gives its mask the origin 0.
    if not placed or not (onto.is_volume or mask.affine[:3, 3].any()):
        _same_shape(mask.stored_shape, onto.stored_shape)
        return np.rint(np.linalg.solve(onto.to_stored, mask.to_stored))
    if sorted(mask.shape) != sorted(onto.shape):
        _same_shape(mask.stored_shape, onto.stored_shape)
    apart = np.abs((found[0] - np.eye(4)) @ _corners(mask.shape)).max()
    raise MisfitError(
        f"they differ in origin, spacing or orientation, by up to {apart:.1f} voxels. "
        "Resample the mask onto the volume, or save it with the volume's affine."
    )


def moved(mask: Mask, by: Affine, shape: Sequence[int]) -> Mask:
    """The mask on its input's frames, which have this `shape`."""
    own = np.nonzero(mask)
    indices = (by[:3, :3] @ own + by[:3, 3:]).astype(int)
    placed = np.zeros(shape, mask.dtype)
    try:
        placed.flat[np.ravel_multi_index(indices, shape)] = mask[own]
    except ValueError:
        raise MisfitError(
            "its outlines reach beyond the scan, which has another shape or origin. Check the pairing."
        ) from None
    return placed


def _corners(shape: tuple[int, ...]) -> NDArray[np.int64]:
    return np.array(list(itertools.product(*((0, length - 1) for length in shape), [1]))).T


def _on_voxels(affine: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether it only swaps, flips and shifts whole voxels. The spacing of an axis of one voxel says nothing."""
    whole = np.rint(affine)
    steps = np.abs(whole[:3, :3][:, np.array(shape) > 1])
    swaps = (steps.sum(axis=0) == 1).all() and (steps.sum(axis=1) <= 1).all()
    return bool(swaps and np.abs((affine - whole) @ _corners(shape)).max() <= _TOLERANCE)


def _same_shape(own: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if own != wanted:
        raise MisfitError(f"its shape is {own}, not {wanted}. Resample the mask, or check the pairing.")
