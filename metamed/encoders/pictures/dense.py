"""Points within pictures and volumes as vectors: the encoder of segmentation."""

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import seeded
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.pictures.pretrained import DEFAULT_MODEL, Pretrained
from metamed.encoders.pictures.stems import Readout, Shapes
from metamed.encoders.whitening import LENGTH
from metamed.stems.encode import Inputs, encode, preload
from metamed.stems.layout import Layout, Part
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.base import PictureSource
from tasksets.inputs.locations import Locations

SIDE = 64  # Points are told apart up to this many a side.
_WAVES, _LOOKS = 256, 12


@register("dense")
class Dense(Pretrained):
    """Joins what a frozen timm model sees at a point with the point's place, brightness and texture.

    The model reads each slice at a half, three quarters and all of its depth, and neighbouring slices are blended in.
    Its grid is coarse, so the rest supplies the edges, by random Fourier features (Rahimi and Recht, 2007): half for
    looks at a place, and half for looks anywhere. They carry over to another patient less well than the model's
    features do, so they start with little weight, which is meta-learned.

    Args:
        model, weights, window, precision, recipe: As for `Pretrained`.
        size: What a slice is resized to; by default 224, or 112 for pictures of up to 64 pixels.
    """

    kinds = ("location",)
    waves: Tensor

    def __init__(
        self,
        model: PathLike | nn.Module = DEFAULT_MODEL,
        *,
        weights: PathLike | bool = True,
        size: int | None = None,
        window: str | None = None,
        precision: str | None = None,
        recipe: str | None = None,
    ) -> None:
        super().__init__(
            model, weights=weights, trainable=False, size=size, window=window, precision=precision, recipe=recipe
        )
        self.estimates, self.keeps_inputs = False, True
        self.lr, self.inner_lr, self.steps = 2e-2, 0.1, 60
        with seeded(0):
            self.register_buffer("waves", torch.randn(3 + _LOOKS + 1, _WAVES))
        # The sharpness of the place across slices and within them, of the looks there and of the looks anywhere.
        self.log_sharpness = nn.Parameter(torch.tensor([5.0, 5.0, 0.3, 0.45]).log())
        self.log_weights = nn.Parameter(torch.tensor([0.13, 0.27]).log())

    @property
    def batch_rows(self) -> int:
        return SIDE * SIDE

    def setup(self, cohort: Cohort) -> None:
        if hasattr(self, "backbone"):
            return
        source, rows = cohort.source, cohort.rows
        if isinstance(source, Locations):
            rows, source = source.owners[rows], source.pictures
        if not self.size and max(source.as_pictures().frames(rows[0]).shape[1:3]) <= SIDE:
            self.size = 112
        super().setup(cohort)

    def _build(self) -> None:
        if self.recipe.reading == "output":
            raise InputError(f'"{self.model}" gives no feature maps, which segmentation needs. Choose another model.')
        width = self._readouts()["maps"].part(self.recipe.shapes).shape[-1]
        self.layout = Layout(own=Part((3 + _LOOKS,)), features=Part((width,)))

    def _readouts(self) -> dict[str, Readout]:
        return {"maps": _Maps(tuple(self._stages[-3:]))}

    def note_range(self, cohort: Cohort) -> None:
        """Brightness is taken relative to each input's own."""

    def preload(self, cohort: Cohort) -> None:
        """Each input is encoded when it is first met."""

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """For each point: its place, its looks, and the model's features there."""
        if not isinstance(source := cohort.source, Locations) or views:
            raise InputError('The encoder "dense" takes points of masks, and cannot augment them.')
        owners, points = source.owners[cohort.rows], torch.from_numpy(source.points[cohort.rows])
        order, parts = [], []
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            looks = _looks(source.pictures, owner, self.window)
            frames = (points[own, 0] * len(looks)).long().numpy()
            wanted = np.unique(frames)
            near = np.clip(wanted[:, None] + [-1, 0, 1], 0, len(looks) - 1).tolist()
            maps = self._maps(_Slices(source.pictures, owner), np.unique(near).tolist(), len(looks))
            for below, frame, above in near:
                order.append(rows := own[frames == frame])
                features = (maps[below] + maps[above]) / 4 + maps[frame] / 2
                own_looks = torch.cat([points[rows] - 0.5, _at(looks[frame], points[rows])], dim=1)
                parts.append(self.layout.join({"own": own_looks, "features": _at(features, points[rows])}))
        return torch.cat(parts)[np.argsort(np.concatenate(order))] if len(parts) > 1 else parts[0]

    def _maps(self, slices: "_Slices", frames: list[int], count: int) -> dict[int, Tensor]:
        """The model's features of these frames, `[d, h, w]` each. A miss encodes all `count`, read once."""
        stem = self.make_stem()
        maps = stem.layout.split(encode(Inputs(slices, frames), stem))["maps"]
        if slices.pixels is not None:
            preload(Inputs(slices, range(count)), stem)
        return dict(zip(frames, maps.movedim(-1, 1), strict=True))

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def baseline_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        across, within, there, anywhere = self.log_sharpness.exp()
        placed = torch.cat([across[None], within.expand(2), there.expand(_LOOKS)])
        sharpness = torch.stack([placed, functional.pad(anywhere.expand(_LOOKS), (3, 0))], dim=1)
        own, features = self.layout.split(inputs).values()
        angles = torch.addmm(10 * self.waves[-1], own, self.waves[:-1] * sharpness.repeat(1, _WAVES // 2))
        waves = angles.cos() * (self.log_weights.exp().repeat(_WAVES // 2) * (4 / _WAVES) ** 0.5)
        return torch.cat([features, waves], dim=1) * LENGTH


class _Maps(NamedTuple):
    """Several stages on the finest of their grids, each at the same length: `[h, w, d]`."""

    stages: tuple[int, ...]

    def part(self, shapes: Shapes) -> Part:
        return Part((*shapes[self.stages[0]][1:], sum(shapes[stage][0] for stage in self.stages)), key=repr(self))

    def __call__(self, maps: Mapping[int, Tensor]) -> Tensor:
        grid = maps[self.stages[0]].shape[2:]
        each = [functional.normalize(functional.interpolate(maps[at], grid, mode="bilinear")) for at in self.stages]
        return torch.cat(each, dim=1).movedim(1, -1) / len(each) ** 0.5


class _Slices:
    """One input's frames as inputs of their own. Its `pixels` are read when the first is needed."""

    def __init__(self, source: PictureSource, row: int) -> None:
        self.source, self.row = source, row
        self.pixels: NDArray[np.float32] | None = None

    def keys(self, frames: Sequence[int]) -> list[str]:
        key = _key(self.source, self.row)
        return [f"{key} {frame}" for frame in frames]

    def frames(self, frame: int, window: str | None) -> NDArray[np.float32]:
        if self.pixels is None:
            self.pixels = self.source.frames(self.row, window)
        return self.pixels[frame : frame + 1]


def _key(source: PictureSource, row: int, *more: object) -> str:
    return " ".join([*source.keys(np.array([row])), *map(str, more)])


@cached(LRUCache(2**29, getsizeof=lambda looks: looks.nbytes), key=_key, lock=Lock())
def _looks(source: PictureSource, row: int, window: str | None) -> Tensor:
    """`[frames, 12, side, side]`: each colour at three scales, and its spread, relative to the whole input."""
    frames = torch.tensor(source.frames(row, window)).movedim(-1, 1)
    if frames.shape[1] not in (1, 3):
        raise InputError(f"Segmentation takes grey or colour pictures, and these have {frames.shape[1]} channels.")
    x = functional.interpolate(frames, [min(side, SIDE) for side in frames.shape[2:]], mode="bilinear", antialias=True)
    x = (x - x.mean(dim=(0, 2, 3), keepdim=True)) / (x.std(dim=(0, 2, 3), keepdim=True, correction=0) + 1e-6)
    near, wide, squares = (
        torch.from_numpy(ndimage.gaussian_filter(each.numpy(), reach, mode="nearest", axes=(2, 3)))
        for each, reach in [(x, 1), (x, 3), (x * x, 1)]
    )
    spread = 2 * (squares - near * near).clamp(min=0).sqrt()
    return torch.cat([each.expand(-1, 3, -1, -1) for each in (x, near, wide, spread)], dim=1) / 3**0.5


def _at(maps: Tensor, points: Tensor) -> Tensor:
    """`[d, height, width]` interpolated at points `[n, 3]`, as `[n, d]`."""
    size, rows = points.new_tensor(maps.shape[1:]), maps.permute(1, 2, 0).flatten(0, 1)
    places = (points[:, 1:] * size - 0.5).clamp(size * 0, size - 1)
    corners = torch.minimum(places.floor()[:, None] + places.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]), size - 1)
    rest = places - places.floor()
    weights = torch.stack([1 - rest, rest], dim=1)
    weights = (weights[:, :, None, 0] * weights[:, None, :, 1]).flatten(1)
    indices = (corners[..., 0] * size[1] + corners[..., 1]).long()
    return functional.embedding_bag(indices, rows.contiguous(), per_sample_weights=weights, mode="sum")
