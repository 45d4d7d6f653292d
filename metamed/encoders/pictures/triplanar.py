"""Volumes as vectors: slabs in three planes, seen by a frozen network and pooled by attention."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from metamed.backbones.encode import encode
from metamed.backbones.layout import Part
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.pictures.base import first_frames
from metamed.encoders.pictures.extractors import Readout, Shapes
from metamed.encoders.pictures.pretrained import DEFAULT_MODEL, Pretrained
from metamed.encoders.pictures.slabs import MEASURES, MOST_SLABS, PLANES, Slabs, slab_boxes
from metamed.nn.fitted import Fitted
from metamed.nn.functional import unit
from metamed.nn.layers import learned_log
from metamed.nn.whitening import LENGTH, Whitening
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View

_GROUPS = [0, 0, *[1] * MEASURES["histogram"].width, *[2] * MEASURES["spots"].width]  # Of the measures, by weight.
_SMALL, _SIZE_IF_SMALL = 64, 84  # Voxels a side, and the pixels that the network then gets.
_TURN = 0.4  # Radians for each e-fold of area, so that 1 mm² to a whole body make less than a circle.
_SHARPNESS = 8.0  # Of attention, so that its weights learn as fast as the others.


@register("volume")
class Triplanar(Pretrained):
    """A volume as slabs in three planes, in true proportions, with its size, its brightness and its spots.

    Each slab is one picture, whose colours are its darkest voxels, its middle slice and its brightest voxels, so no
    lesion falls between two slices. The network gives the mean and the maximum of that picture's patches. A plane's
    slabs are pooled by their mean, by their maximum, and by an attention that episodes learn.

    Args:
        model, weights, window, shrinkage, precision, recipe: As for `Pretrained`.
        size: What a slab is resized to; by default 224, or 84 for volumes of up to 64 voxels a side.
    """

    kinds = ("volume",)
    batch_rows = 128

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
        super().__init__(
            model,
            weights=weights,
            trainable=False,
            size=size,
            window=window,
            shrinkage=shrinkage,
            precision=precision,
            recipe=recipe,
        )
        self.lr = 2e-2
        self.log_weights = learned_log([0.7 / _TURN, 0.15, 0.7])  # Of size, histogram and spots.
        self.measured: Any = Fitted("mean", "scale")

    def setup(self, cohort: Cohort) -> None:
        if not self.size and max(first_frames(cohort).shape) <= _SMALL:
            self.size = _SIZE_IF_SMALL
        super().setup(cohort)

    def _build(self) -> None:
        slab = self._readouts()["slabs"].part(self.recipe.shapes)
        self.layout, width = Slabs.layout_for(slab), slab.shape[-1]
        self.attention = nn.Parameter(torch.zeros(width))
        self.whitening = Whitening([width] * 3 * len(PLANES), self.shrinkage)

    def _readouts(self) -> dict[str, Readout]:
        return {"slabs": _MeanAndMost(self._tokens.stages)}

    def make_extractor(self) -> Any:
        return Slabs(super().make_extractor())

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        self.check_kind(cohort)
        if any(view != View() for view in views or ()):
            raise InputError('The encoder "volume" cannot augment. Leave that out, or read with kind="picture".')
        return encode(cohort, self.make_extractor())

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """The slabs as the parts to remove, whatever the `grid`. The heat map peaks where three that matter cross."""
        shown = sample.source.as_pictures().frames(sample.rows[0], self.window)
        slots, boxes = zip(*slab_boxes(shown.mean(axis=-1)).items(), strict=True)

        def without(removed: Tensor) -> Tensor:
            copies = self.prepare(sample).repeat(len(removed), 1)
            self.layout.split(copies)["measures"].flatten(1, 2)[:, list(slots)] *= ~removed[..., None]
            return copies

        names = [f"{PLANES[slot // MOST_SLABS]} slab {slot % MOST_SLABS + 1}" for slot in slots]
        return Occlusion(names, without, shown, np.array(boxes) / np.array(shown.shape[:3])[:, None])

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        pooled = torch.cat([self._pools(some) for some in inputs.split(self.batch_rows)])
        self.whitening.fit(pooled, labels)
        # Centring stretches the network's vectors, and the measures have to keep up with them.
        variance = self.whitening.unit_parts(pooled, centred=False).var(dim=0, correction=0).sum()
        self.measured.mean, self.measured.scale = self._measures(inputs).mean(dim=0), variance.clamp(min=0.01).rsqrt()

    def _pools(self, inputs: Tensor) -> Tensor:
        """Each plane's slabs pooled by their mean, their maximum and attention: `[n, 9 * width]`."""
        slabs, measures = self.layout.split(inputs).values()
        (mean, most), there = slabs.unbind(dim=3), measures[..., :1] > 0
        even = there / there.sum(dim=2, keepdim=True).clamp(min=1)
        apart = unit(most - (even * most).sum(dim=2, keepdim=True))
        weights = (_SHARPNESS * apart @ self.attention[:, None]).masked_fill(~there, -1e4).softmax(dim=2) * there
        highest = most.masked_fill(~there, -1e4).amax(dim=2) * there.any(dim=2)
        return torch.cat([(even * mean).sum(dim=2), highest, (weights * most).sum(dim=2)], dim=1).flatten(1)

    def _measures(self, inputs: Tensor) -> Tensor:
        """The largest axial cross-section as an angle, the root of the histogram, and the strongest spots."""
        area, histogram, spots, _ = MEASURES.split(self.layout.split(inputs)["measures"]).values()
        angle, levels = _TURN * area[:, 0].amax(dim=1).log1p(), unit(histogram.sum(dim=(1, 2)).sqrt())
        # A spot lies in a slab of each plane, and the mean lets each of those account for a part of it.
        return torch.cat([angle.cos(), angle.sin(), levels, spots.amax(dim=2).mean(dim=1)], dim=1)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.whitening.unit_parts(self._pools(inputs), centred=False)

    def forward(self, inputs: Tensor) -> Tensor:
        measures, weights = self._measures(inputs), LENGTH * self.log_weights.exp()[_GROUPS]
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
