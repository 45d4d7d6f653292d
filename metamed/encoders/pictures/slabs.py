"""The extractor of volumes: slabs in three planes, each with what a network sees in it and a few measures."""

import math
from itertools import starmap
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from metamed.backbones.base import Extractor, Parts
from metamed.backbones.layout import Layout, Part
from metamed.encoders.pictures.extractors import Features
from tasksets.inputs.base import PictureSource

PLANES = ("axial", "coronal", "sagittal")
MOST_SLABS, _SLICES_A_SLAB = 8, 7  # In each plane.
_OTHER_AXES = (1, 2), (0, 2), (0, 1)
_LEVELS, _SPOT_SIZES, _MOST_VOXELS = 8, (1, 2, 4), 2**20
# Of a slab: its largest cross-section in mm², its histogram, and its strongest bright and dark spot of each size.
MEASURES = Layout(area=Part((1,)), histogram=Part((_LEVELS,)), spots=Part((2 * len(_SPOT_SIZES),)), slot=Part((1,)))


class Slabs(Extractor):
    """A volume's slabs, each in its slot `[plane, slab]`. Empty slots hold zeros."""

    def __init__(self, features: Features) -> None:
        self.features, self.batch, self.device = features, features.batch, features.device
        self.key, self.layout = f"{features.key} slabs", self.layout_for(features.layout["slabs"])
        pixels = Part((features.channels, features.size, features.size))
        self._piece = Layout(pixels=pixels, measures=Part((MEASURES.width,)))

    @staticmethod
    def layout_for(slab: Part) -> Layout:
        slots = (len(PLANES), MOST_SLABS)
        return Layout(
            slabs=slab._replace(shape=(*slots, *slab.shape)), measures=Part((*slots, MEASURES.width), key="1")
        )

    def load(self, source: PictureSource, row: int) -> Tensor:
        """A piece for each slab of a volume: its picture, and its `MEASURES`."""
        frames, grid = source.frames(row, self.features.window), source.grid(row)
        voxels = frames[..., 0] if frames.shape[-1] == 1 else frames.mean(axis=-1)
        spacing, empty = np.array(grid.spacing if grid else (1.0, 1.0, 1.0)), float(voxels.min())
        boxes, pictures, measures = slab_boxes(voxels), [], []
        whole = [boxes[MOST_SLABS][0], *boxes[0][1:]]  # A slab spans the whole volume along the other two axes.
        spots = _spots(voxels[*starmap(slice, whole)], spacing)
        for slot, box in boxes.items():
            axis = slot // MOST_SLABS
            slab, pixel = np.moveaxis(voxels[*starmap(slice, box)], axis, 0), np.delete(spacing, axis)
            colours = torch.from_numpy(np.stack([slab.min(axis=0), slab[len(slab) // 2], slab.max(axis=0)]))
            pictures.append(self.features.resized(_squared(colours, pixel, self.features.size, empty)))
            filled = slab > empty
            histogram = np.bincount((slab[filled] * (_LEVELS - 1e-3)).astype(np.uint8), minlength=_LEVELS)
            first, last = np.interp(box[axis], whole[axis], (0, len(spots[axis])))
            strongest = spots[axis][math.floor(first) : math.ceil(last)].max(axis=0)
            measures.append([filled.sum(axis=(1, 2)).max() * pixel.prod(), *histogram, *strongest, slot])
        return self._piece.join({"pixels": torch.cat(pictures), "measures": torch.tensor(measures).float()})

    def loads_ahead(self, source: Any) -> bool:
        return self.features.loads_ahead(source)

    def __call__(self, pieces: Tensor) -> Parts:
        pixels, measures = self._piece.split(pieces).values()
        return self.features(pixels) | {"measures": measures.clone()}

    def combine(self, parts: Parts) -> Parts:
        slots = parts["measures"][:, -1].long()
        combined = {name: parts[name].new_zeros(part.shape) for name, part in self.layout.items()}
        for name, values in combined.items():
            values.flatten(0, 1)[slots] = parts[name]
        return combined


def slab_boxes(voxels: np.ndarray) -> dict[int, list[tuple[int, int]]]:
    """Where the slab of each slot starts and ends along each axis. The empty margin around a volume is left out."""
    filled = voxels > voxels.min()
    along = [np.flatnonzero(filled.any(axis=others)) for others in _OTHER_AXES]
    whole = [(each[0], each[-1] + 1) if len(each) else (0, 1) for each in along]
    boxes = {}
    for axis, (start, end) in enumerate(whole):
        count = min(MOST_SLABS, math.ceil((end - start) / _SLICES_A_SLAB))
        for number, some in enumerate(np.array_split(np.arange(start, end), count)):
            boxes[axis * MOST_SLABS + number] = [*whole[:axis], (some[0], some[-1] + 1), *whole[axis + 1 :]]
    return boxes


def _squared(picture: Tensor, spacing: np.ndarray, size: int, empty: float) -> Tensor:
    """`[3, height, width]` in true proportions, in the middle of a square `[1, size, size, 3]`."""
    lengths = spacing * picture.shape[1:]
    height, width = np.rint(size * lengths / lengths.max()).clip(1).astype(int).tolist()
    resized = functional.interpolate(picture[None], (height, width), mode="bilinear", antialias=True)
    left, top = (size - width) // 2, (size - height) // 2
    return functional.pad(resized, (left, size - width - left, top, size - height - top), value=empty).movedim(1, -1)


def _spots(voxels: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    """For each axis, `[positions, 6]`: the largest contrast of a bright and of a dark spot of each size.

    A network that sees a whole slab barely notices a lesion of a few voxels.
    """
    lengths = spacing * voxels.shape
    step = 2 ** np.rint(np.log2(max(spacing.min(), np.cbrt(lengths.prod() / _MOST_VOXELS))))
    shape = np.rint(lengths / step).clip(1).astype(int).tolist()
    cubes, contrasts = functional.adaptive_avg_pool3d(torch.from_numpy(voxels)[None], shape)[0].numpy(), []
    for size in _SPOT_SIZES:
        blurred = scipy.ndimage.gaussian_filter(cubes, 0.7 * size, mode="nearest", truncate=2.5)
        ends = np.pad(np.zeros(4 * size - 1), 1, constant_values=1 / 6)
        contrast = blurred - sum(scipy.ndimage.correlate1d(blurred, ends, axis, mode="nearest") for axis in range(3))
        contrasts += [contrast, -contrast]
    return [np.stack([each.max(axis=others) for each in contrasts], axis=1) for others in _OTHER_AXES]
