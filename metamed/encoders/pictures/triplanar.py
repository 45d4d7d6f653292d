"""Volumes as vectors: slabs in three planes, seen by a frozen network and pooled by attention."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.algebra import unit
from metamed.core.modules import Fitted
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.pictures.pretrained import DEFAULT_MODEL, Pretrained
from metamed.encoders.pictures.stems import Features, Readout, Shapes
from metamed.encoders.whitening import LENGTH, Whitening
from metamed.stems.base import Parts, Stem
from metamed.stems.encode import encode
from metamed.stems.layout import Layout, Part
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.base import PictureSource

PLANES = ("axial", "coronal", "sagittal")
_MOST_SLABS, _SLICES_A_SLAB = 8, 7  # In each plane.
_LEVELS = 8  # Of the histogram of brightness.
_SMALL, _SIZE_IF_SMALL = 64, 84  # Voxels a side, and the pixels that the network then gets.
_TURN = 0.4  # Radians for each e-fold of area, so that 1 mm² to a whole body make less than a circle.
_SHARPNESS = 8.0  # Of attention, so that its weights learn as fast as the others.


@register("volume")
class Triplanar(Pretrained):
    """A volume as slabs in three planes, in true proportions, with its size and its brightness.

    Each slab is one picture, whose colours are its darkest voxels, its middle slice and its brightest voxels, so no
    lesion falls between two slices. The network gives the mean and the maximum of that picture's patches. A plane's
    slabs are pooled by their mean, by their maximum, and by an attention that episodes learn.

    Args:
        model, weights, window, shrinkage, precision, recipe: As for `Pretrained`.
        size: What a slab is resized to; by default 224, or 84 for volumes of up to 64 voxels a side.
    """

    kinds = ("volume",)

    def __init__(
        self,
        model: PathLike | nn.Module = DEFAULT_MODEL,
        *,
        weights: PathLike | bool = True,
        size: int | None = None,
        window: str | None = None,
        shrinkage: float = 0.03,
        precision: str | None = None,
        recipe: str | None = None,
    ) -> None:
        options: dict[str, Any] = {"size": size, "window": window, "precision": precision, "recipe": recipe}
        super().__init__(model, weights=weights, trainable=False, shrinkage=shrinkage, **options)
        self.lr = 2e-2
        self.log_weights = nn.Parameter(torch.tensor([0.7 / _TURN, 0.15]).log())  # Of the size and of the brightness.
        self.measured: Any = Fitted("mean", "scale")

    @property
    def batch_rows(self) -> int:
        return 128

    def setup(self, cohort: Cohort) -> None:
        if not self.size and max(cohort.source.as_pictures().frames(cohort.rows[0]).shape) <= _SMALL:
            self.size = _SIZE_IF_SMALL
        super().setup(cohort)

    def _build(self) -> None:
        width = self._readouts()["slabs"].part(self.recipe.shapes).shape[-1]
        self.layout = Slabs.layout_for(self._readouts()["slabs"].part(self.recipe.shapes))
        self.attention = nn.Parameter(torch.zeros(width))
        self.whitening = Whitening([width] * 3 * len(PLANES), self.shrinkage)

    def _readouts(self) -> dict[str, Readout]:
        return {"slabs": _MeanAndMost(self._tokens.stages)}

    def make_stem(self) -> Any:
        return Slabs(super().make_stem())  # type: ignore[arg-type]

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        self.check_kind(cohort)
        if any(view != View() for view in views or ()):
            raise InputError('The encoder "volume" cannot augment. Leave that out, or read with kind="picture".')
        return encode(cohort, self.make_stem())

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """The slabs, whatever the `grid`. Where three that matter cross, the heat map peaks."""
        shown = sample.source.as_pictures().frames(sample.rows[0], self.window)
        slots, boxes = zip(*_slab_boxes(shown.mean(axis=-1)).items(), strict=True)

        def without(removed: Tensor) -> Tensor:
            copies = self.prepare(sample).repeat(len(removed), 1)
            self.layout.split(copies)["measures"].flatten(1, 2)[:, list(slots)] *= ~removed[..., None]
            return copies

        names = [f"{PLANES[slot // _MOST_SLABS]} slab {slot % _MOST_SLABS + 1}" for slot in slots]
        return Occlusion(names, without, shown, np.array(boxes) / np.array(shown.shape[:3])[:, None])

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        pooled = torch.cat([self._pools(some) for some in inputs.split(self.batch_rows)])
        self.whitening.fit(pooled, labels)
        # Centring stretches the network's vectors, and the measures have to keep up with them.
        spread = self.whitening.unit_parts(pooled, centred=False).var(dim=0, correction=0).sum()
        self.measured.mean, self.measured.scale = self._measures(inputs).mean(dim=0), spread.clamp(min=0.01).rsqrt()

    def _pools(self, inputs: Tensor) -> Tensor:
        """`[n, 9 * width]`: of each plane the mean, the maximum and what attention picks."""
        slabs, measures = self.layout.split(inputs).values()
        (mean, most), there = slabs.unbind(dim=3), measures[..., :1] > 0
        even = there / there.sum(dim=2, keepdim=True).clamp(min=1)
        apart = unit(most - (even * most).sum(dim=2, keepdim=True))
        weights = (_SHARPNESS * apart @ self.attention[:, None]).masked_fill(~there, -1e4).softmax(dim=2) * there
        highest = most.masked_fill(~there, -1e4).amax(dim=2) * there.any(dim=2)
        return torch.cat([(even * mean).sum(dim=2), highest, (weights * most).sum(dim=2)], dim=1).flatten(1)

    def _measures(self, inputs: Tensor) -> Tensor:
        """Two unit vectors: the largest axial cross-section as an angle, and the root of the histogram."""
        measures = self.layout.split(inputs)["measures"]
        angle = _TURN * measures[:, 0, :, 0].amax(dim=1, keepdim=True).log1p()
        return torch.cat([angle.cos(), angle.sin(), unit(measures[..., 1:-1].sum(dim=(1, 2)).sqrt())], dim=1)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.whitening.unit_parts(self._pools(inputs), centred=False)

    def forward(self, inputs: Tensor) -> Tensor:
        measures, weights = self._measures(inputs), LENGTH * self.log_weights.exp()[[0, 0, *[1] * _LEVELS]]
        if self.measured.mean.numel():
            measures = (measures - self.measured.mean) * self.measured.scale
        return torch.cat([self.whitening(self._pools(inputs)), measures * weights], dim=1)


class _MeanAndMost(NamedTuple):
    """The mean and the maximum over the positions of several stages: `[2, width]`."""

    stages: tuple[int, ...]

    def part(self, shapes: Shapes) -> Part:
        return Part((2, sum(shapes[stage][0] for stage in self.stages)), torch.float16, repr(self))

    def __call__(self, maps: Mapping[int, Tensor]) -> Tensor:
        each = [maps[stage].flatten(2) for stage in self.stages]
        return torch.cat([torch.stack([one.mean(dim=2), one.amax(dim=2)], dim=1) for one in each], dim=2)


class Slabs(Stem):
    """A volume's slabs, each in its slot `[plane, slab]`. Empty slots hold zeros.

    A slab's measures are its largest cross-section in mm², its histogram, and the number of its slot.
    """

    def __init__(self, features: Features) -> None:
        self.features, self.batch, self.device = features, features.batch, features.device
        self.key, self.layout = f"{features.key} slabs", self.layout_for(features.layout["slabs"])
        pixels = Part((features.channels, features.size, features.size))
        self._piece = Layout(pixels=pixels, measures=Part((_LEVELS + 2,)))

    @staticmethod
    def layout_for(slab: Part) -> Layout:
        slots = (len(PLANES), _MOST_SLABS)
        return Layout(slabs=slab._replace(shape=(*slots, *slab.shape)), measures=Part((*slots, _LEVELS + 2)))

    def load(self, source: PictureSource, row: int) -> Tensor:
        frames, grid = source.frames(row, self.features.window), source.grid(row)
        voxels = frames[..., 0] if frames.shape[-1] == 1 else frames.mean(axis=-1)
        spacing, empty = np.array(grid.slices_spacing() if grid else (1.0, 1.0, 1.0)), float(voxels.min())
        pictures, measures = [], []
        for slot, box in _slab_boxes(voxels).items():
            axis = slot // _MOST_SLABS
            slab, within = np.moveaxis(voxels[*(slice(*ends) for ends in box)], axis, 0), np.delete(spacing, axis)
            colours = torch.from_numpy(np.stack([slab.min(axis=0), slab[len(slab) // 2], slab.max(axis=0)]))
            pictures.append(self.features.preprocess(_squared(colours, within, self.features.size, empty).numpy()))
            filled = slab > empty
            histogram = np.bincount((slab[filled] * (_LEVELS - 1e-3)).astype(np.uint8), minlength=_LEVELS)
            measures.append([filled.sum(axis=(1, 2)).max() * within.prod(), *histogram, slot])
        return self._piece.join({"pixels": torch.cat(pictures), "measures": torch.tensor(measures).float()})

    def loads_ahead(self, source: Any) -> bool:
        return self.features.loads_ahead(source)

    def __call__(self, pieces: Tensor) -> Parts:
        pixels, measures = self._piece.split(pieces).values()
        return self.features(pixels) | {"measures": measures.clone()}

    def combine(self, parts: Parts) -> Parts:
        slots = parts["measures"][:, -1].long()
        blank = {name: torch.zeros(part.shape).flatten(0, 1) for name, part in self.layout.items()}
        return {
            name: each.index_copy(0, slots, parts[name]).view(self.layout[name].shape) for name, each in blank.items()
        }


def _slab_boxes(voxels: np.ndarray) -> dict[int, list[tuple[int, int]]]:
    """By slot, where a slab starts and ends along each axis. The empty margin around a volume is left out."""
    filled = voxels > voxels.min()
    along = [np.flatnonzero(filled.any(axis=others)) for others in [(1, 2), (0, 2), (0, 1)]]
    whole = [(int(each[0]), int(each[-1]) + 1) if len(each) else (0, 1) for each in along]
    boxes = {}
    for axis, (start, end) in enumerate(whole):
        count = min(_MOST_SLABS, math.ceil((end - start) / _SLICES_A_SLAB))
        for number, some in enumerate(np.array_split(np.arange(start, end), count)):
            boxes[axis * _MOST_SLABS + number] = [*whole[:axis], (some[0], some[-1] + 1), *whole[axis + 1 :]]
    return boxes


def _squared(picture: Tensor, spacing: np.ndarray, size: int, empty: float) -> Tensor:
    """`[3, height, width]` in true proportions, in the middle of a square `[1, size, size, 3]`."""
    lengths = spacing * picture.shape[1:]
    height, width = np.rint(size * lengths / lengths.max()).clip(1).astype(int).tolist()
    resized = functional.interpolate(picture[None], (height, width), mode="bilinear", antialias=True)
    left, top = (size - width) // 2, (size - height) // 2
    return functional.pad(resized, (left, size - width - left, top, size - height - top), value=empty).movedim(1, -1)
