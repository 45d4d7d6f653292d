"""An organ's usual shape and position, and its registration to a new input."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from tasksets.scans.geometry import Grid

_CELLS, _MARGIN = 16, 4  # Across an organ's box, and around it.
_SIDE = _CELLS + 2 * _MARGIN
_BLUR = 1.5  # In cells, since no two patients' organs are alike.
_SCALES = (1.0, 0.85, 1.18)
_REACH = 0.5  # How far an organ usually moves, as a share of the field of view.
_IN_ONE_PIECE = 0.8  # The share of its largest piece, below which it is scattered and has no shape.


class Shape(NamedTuple):
    """The mean of an organ's masks, each stretched to one box. Axes are frames, height and width.

    Attributes:
        map: From 0 to 1, on a cube with the box in its middle. All zero if the organ has no one shape.
        centre, extent: Of the box, as proportions of the field of view.
        field: That field of view in millimetres, or zeros if that is not known.
        share: Of the voxels, those that the organ takes up.
    """

    map: np.ndarray
    centre: np.ndarray
    extent: np.ndarray
    field: np.ndarray
    share: float

    @classmethod
    def of(cls, region: np.ndarray, field: np.ndarray) -> "Shape":
        """From one mask of one organ, which must not be empty."""
        pieces = scipy.ndimage.label(region, np.ones((3, 3, 3)))[0]
        sizes = np.bincount(pieces[region])
        box = scipy.ndimage.find_objects(pieces)[sizes.argmax() - 1]
        cells = functional.adaptive_avg_pool3d(torch.tensor(region[box]).float()[None], _CELLS)[0].numpy()
        # A picture's organ fills its one frame, so nothing fades along that axis.
        flat = np.array(region.shape) == 1
        cells = scipy.ndimage.gaussian_filter(np.pad(cells, _MARGIN), _BLUR * ~flat)
        start, end = np.array([(each.start, each.stop) for each in box]).T / region.shape
        whole = sizes.max() >= _IN_ONE_PIECE * sizes.sum()
        return cls(cells * whole, (start + end) / 2, end - start, field, sizes.sum() / region.size)

    @classmethod
    def mean(cls, shapes: Sequence["Shape"]) -> "Shape":
        """Of none, a shape that says nothing. An organ that is mostly scattered has no map."""
        if not shapes:
            return cls(np.zeros((_SIDE,) * 3, np.float32), np.full(3, 0.5), np.ones(3), np.zeros(3), 0.0)
        whole = [each for each in shapes if each.map.any()]
        kept = whole if 2 * len(whole) > len(shapes) else [each._replace(map=0 * each.map) for each in shapes]
        alike = [each.within(kept[0].field) for each in kept]
        return cls(*(np.mean(part, axis=0) for part in zip(*alike, strict=True)))

    def packed(self) -> Tensor:
        return torch.from_numpy(np.concatenate([np.asarray(each, np.float32).ravel() for each in self]))

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Shape":
        cells, centre, extent, field, share = (each.numpy() for each in packed.cpu().split([_SIDE**3, 3, 3, 3, 1]))
        return cls(cells.reshape((_SIDE,) * 3), centre, extent, field, share.item())

    def within(self, field: np.ndarray) -> "Shape":
        """The same millimetres in another field of view."""
        if not (field.all() and self.field.all()):
            return self
        return self._replace(extent=self.extent * (self.field / field).clip(1 / 3, 3), field=field)

    def on(self, grid: Sequence[int]) -> np.ndarray:
        """The map, where it lies on a grid over the field of view."""
        return self._at(self._offsets(grid))

    def fitted_to(self, likely: Tensor) -> "Shape":
        """Moved and scaled to where it correlates best with an organ's probabilities `[frames, height, width]`."""
        from scipy.signal import fftconvolve

        grid = np.minimum(likely.shape, np.ceil(_CELLS / self.extent)).astype(int)
        coarse = functional.adaptive_avg_pool3d(likely[None], grid.tolist())[0].numpy()
        near = np.exp(-sum(each**2 for each in np.ix_(*self._offsets(grid))) / _REACH**2 / 2)
        by_fit: dict[float, Shape] = {}
        for scale in _SCALES:
            scaled = self._replace(extent=self.extent * np.where(grid > 1, scale, 1))
            reach = (0.7 * scaled.extent * grid).astype(int)
            kernel = scaled._at([np.arange(far, -far - 1, -1) / count for far, count in zip(reach, grid, strict=True)])
            fit = fftconvolve(coarse, kernel, "same") / (np.linalg.norm(kernel) + 1e-9)
            fit *= near * (fit == scipy.ndimage.maximum_filter(fit, 3))  # Nearness chooses among peaks, and moves none.
            centre = np.add(np.unravel_index(fit.argmax(), grid), 0.5) / grid
            by_fit.setdefault(fit.max(), scaled._replace(centre=centre))
        return by_fit[max(by_fit)]

    def distorted(self) -> "Shape":
        """As another patient might have it: turned, stretched and moved."""
        turned = scipy.ndimage.rotate(self.map, 20, axes=(1, 2), reshape=False, order=1)
        return self._replace(
            map=turned, centre=self.centre + np.array([0, 0.05, -0.05]), extent=self.extent * [1, 1.12, 0.9]
        )

    def _offsets(self, grid: Iterable[int]) -> list[np.ndarray]:
        """Along each axis of a grid over the field of view, how far its points lie from the centre."""
        return [(np.arange(count) + 0.5) / count - at for count, at in zip(grid, self.centre, strict=True)]

    def _at(self, offsets: list[np.ndarray]) -> np.ndarray:
        """The map, interpolated linearly at these distances from its centre along each axis."""
        cells = [each / extent * _CELLS + (_SIDE - 1) / 2 for each, extent in zip(offsets, self.extent, strict=True)]
        weights = [(1 - abs(each[:, None] - np.arange(_SIDE))).clip(0).astype(np.float32) for each in cells]
        return np.einsum("abc,za,yb,xc->zyx", self.map, *weights, optimize=True)


def field_of(grid: Grid | None) -> np.ndarray:
    """A volume's lengths in millimetres. A picture's are not known."""
    return np.multiply(grid.shape, grid.spacing) if grid else np.zeros(3)
