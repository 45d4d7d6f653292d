"""Points within pictures and volumes as vectors: the encoder of segmentation."""

from collections.abc import Mapping, Sequence
from functools import partial
from threading import Lock
from typing import NamedTuple

import numpy as np
import scipy
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from metamed.backbones.encode import Inputs, encode, preload
from metamed.backbones.layout import Part
from metamed.core.output import PathLike
from metamed.core.randomness import generator
from metamed.core.registry import register
from metamed.encoders.pictures.extractors import Readout, Shapes
from metamed.encoders.pictures.pretrained import DEFAULT_MODEL, Pretrained
from metamed.nn.layers import learned_log
from metamed.nn.whitening import LENGTH
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.base import PictureSource
from tasksets.inputs.locations import Locations
from tasksets.samplers.organs import thinnest_organ

_WAVES = 256
_SIDES, _SIZES, _PATCH = (64, 128, 256, 512), (224, 336, 448), 14
# Finer grids are chosen only while an input stays within so many points, and so many of the network's patches.
_MOST_POINTS, _MOST_PATCHES = 2**20, 12_500


@register("dense")
class Dense(Pretrained):
    """Joins what a frozen timm model sees at a point with the point's position, brightness and texture.

    The model reads each slice at a half and at three quarters of its depth, and neighbouring slices are blended in.
    Its grid is coarse, so the rest supplies the edges, by random Fourier features (Rahimi and Recht, 2007): half for
    appearance at a position, and half for appearance anywhere. They carry over to another patient less well than the
    model's features do, so they start with little weight, which is meta-learned.

    Args:
        model, weights, window, precision, recipe: As for `Pretrained`.
        size: What a slice is resized to. By default 112 to 448 pixels, by the thinnest organ of the first masks.
        side: The side of the grid of points that it tells apart. By default 64 to 512, chosen likewise.
        plain: Read the model's last stage too, and no ridges or contrasts, as files of format 1 do.
    """

    kinds = ("location",)
    estimates, keeps_inputs = False, True
    inner_lr, steps = 0.1, 60
    batch_rows, baseline_name = 4096, "frozen features"
    waves: Tensor

    def __init__(
        self,
        model: PathLike | nn.Module = DEFAULT_MODEL,
        *,
        weights: PathLike | bool = True,
        size: int | None = None,
        side: int | None = None,
        plain: bool = False,
        window: str | None = None,
        precision: str | None = None,
        recipe: str | None = None,
    ) -> None:
        super().__init__(
            model, weights=weights, trainable=False, size=size, window=window, precision=precision, recipe=recipe
        )
        if side is not None and not 8 <= side <= _SIDES[-1]:
            raise InputError(f"side={side} must lie between 8 and {_SIDES[-1]}. Leave it out to have it chosen.")
        self.side, self.plain, self.looks = side or 0, plain, 3 * (4 if plain else 9)
        self.lr = 2e-2
        self.register_buffer("waves", torch.randn(3 + self.looks + 1, _WAVES, generator=generator(0)))
        # The kernels' inverse widths: for position across and within slices, and for appearance there and anywhere.
        self.log_sharpness = learned_log([5.0, 5.0, 0.2, 0.2])
        self.log_weights = learned_log([0.04, 0.4])

    def setup(self, cohort: Cohort) -> None:
        if self.is_built:
            return
        source, row = cohort.source, cohort.rows[0]
        if isinstance(source, Locations):
            thinnest, row, source = source.thinnest, source.owners[row], source.pictures
        else:
            thinnest = thinnest_organ(cohort)
        size, side = _resolution(source.as_pictures().frames(row).shape[:3], thinnest)
        # Another network may have been built for one size, or take far longer at a large one.
        self.size = self.size or (size if self.model == DEFAULT_MODEL or size < _SIZES[0] else None)
        self.side = self.settings["side"] = self.side or side
        super().setup(cohort)

    def _build(self) -> None:
        if self.recipe.reading == "output":
            raise InputError(f'"{self.model}" gives no feature maps, which segmentation needs. Choose another model.')
        # Of a prepared point: its position and appearance, and the model's features.
        self.widths = [3 + self.looks, self._readouts()["maps"].part(self.recipe.shapes).shape[-1]]

    def _readouts(self) -> dict[str, Readout]:
        return {"maps": _Maps(tuple(self._stages[-3:]), torch.float32) if self.plain else _Maps(self._tokens.stages)}

    def note_range(self, cohort: Cohort) -> None:
        """Records nothing, since brightness is taken relative to each input's own."""

    def preload(self, cohort: Cohort) -> None:
        """Does nothing: each input is encoded when it is first met."""

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """One row for each point: its position, its appearance, and the model's features there."""
        if not isinstance(source := cohort.source, Locations) or views:
            raise InputError('The encoder "dense" takes points of masks, and cannot augment them.')
        owners, points = source.owners[cohort.rows], torch.from_numpy(source.points[cohort.rows])
        prepared, extractor = torch.empty(len(cohort), sum(self.widths)), self.make_extractor()
        for owner in np.unique(owners):
            own, slices = np.flatnonzero(owners == owner), _Slices(source.pictures, owner)
            count = len(_relative(source.pictures, owner, self.window, self.side))
            frames = (points[own, 0] * count).long().numpy()
            near = np.clip(np.unique(frames)[:, None] + [-1, 0, 1], 0, count - 1).tolist()
            needed = np.unique(near).tolist()
            encoded = extractor.layout.split(encode(Inputs(slices, needed), extractor))["maps"]
            maps = dict(zip(needed, encoded.movedim(-1, 1), strict=True))
            if slices.pixels is not None:  # The input had to be read, so all of its frames are encoded now.
                preload(Inputs(slices, range(count)), extractor)
            for below, frame, above in near:
                rows = own[frames == frame]
                features = (maps[below] + maps[above]) / 4 + maps[frame] / 2
                looks = _at(_looks(source.pictures, owner, self.window, self.side, frame, self.plain), points[rows])
                colours = looks.view(len(rows), self.looks // 3, -1).expand(-1, -1, 3).flatten(1)
                parts = points[rows] - 0.5, colours / 3**0.5, _at(features, points[rows])
                prepared[rows] = torch.cat(parts, dim=1)
        return prepared

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    baseline_vectors = plain_vectors

    def forward(self, inputs: Tensor) -> Tensor:
        across, within, there, anywhere = self.log_sharpness.exp()
        placed = torch.cat([across[None], within.expand(2), there.expand(self.looks)])
        sharpness = torch.stack([placed, functional.pad(anywhere.expand(self.looks), (3, 0))], dim=1)
        own, features = inputs.split(self.widths, dim=1)
        angles = torch.addmm(10 * self.waves[-1], own, self.waves[:-1] * sharpness.repeat(1, _WAVES // 2))
        waves = angles.cos() * (self.log_weights.exp().repeat(_WAVES // 2) * (4 / _WAVES) ** 0.5)
        return torch.cat([features, waves], dim=1) * LENGTH


class _Maps(NamedTuple):
    """Several stages on the finest of their grids, each at the same length: `[h, w, d]`."""

    stages: tuple[int, ...]
    dtype: torch.dtype = torch.float16

    def part(self, shapes: Shapes) -> Part:
        width = sum(shapes[stage][0] for stage in self.stages)
        return Part((*shapes[self.stages[0]][1:], width), self.dtype, repr(self))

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


def _resolution(shape: tuple[int, ...], thinnest: float) -> tuple[int, int]:
    """The smallest `size` and `side` that resolve the thinnest organ, within their limits."""
    frames, pixels = shape[0], max(shape[1:])
    sides = [each for each in _SIDES[1:] if frames * min(each, pixels) ** 2 <= _MOST_POINTS]
    sizes = [each for each in _SIZES[1:] if frames * (each // _PATCH) ** 2 <= _MOST_PATCHES and each <= 4 * pixels]

    def least(choices: list[int], across_organ: float) -> int:
        return next((each for each in choices if each * thinnest >= across_organ), choices[-1])

    size = least([_SIZES[0], *sizes], 2.5 * _PATCH) if pixels > _SIDES[0] else 112
    return size, least([_SIDES[0], *sides], 2.5)


@cached(LRUCache(2**29, getsizeof=lambda x: x.nbytes), key=_key, lock=Lock())
def _relative(source: PictureSource, row: int, window: str | None, side: int) -> NDArray[np.float32]:
    """An input as `[frames, colours, side, side]`, standardised over all of its frames."""
    frames = torch.tensor(source.frames(row, window)).movedim(-1, 1)
    if frames.shape[1] not in (1, 3):
        raise InputError(f"Segmentation takes grey or colour pictures, and these have {frames.shape[1]} channels.")
    x = functional.interpolate(frames, [min(each, side) for each in frames.shape[2:]], mode="bilinear", antialias=True)
    deviation, mean = torch.std_mean(x, dim=(0, 2, 3), keepdim=True, correction=0)
    return ((x - mean) / (deviation + 1e-6)).numpy()


@cached(LRUCache(2**27, getsizeof=lambda looks: looks.nbytes), key=_key, lock=Lock())
def _looks(source: PictureSource, row: int, window: str | None, side: int, frame: int, plain: bool) -> Tensor:
    """A frame's appearance `[looks * colours, side, side]`: brightness, contrasts, local deviation and ridges."""
    x = _relative(source, row, window, side)[frame]
    blurred = partial(scipy.ndimage.gaussian_filter, mode="nearest", axes=(1, 2))
    near, wide = blurred(x, 1), blurred(x, 3)
    deviation = 2 * np.sqrt((blurred(x * x, 1) - near * near).clip(0))
    if plain:
        return torch.from_numpy(np.concatenate([x, near, wide, deviation]))
    looks = [x, near, 2 * (near - wide), 1.5 * (wide - blurred(x, 8)), deviation]
    for reach, gain in (1.3, 4), (2.2, 10):  # The Hessian's eigenvalues, which mark lines and rims.
        down, both, across = (blurred(x, reach, order=order) for order in [(2, 0), (1, 1), (0, 2)])
        mean, apart = (down + across) / 2, np.hypot((down - across) / 2, both)
        looks += [gain * (mean + apart), gain * (mean - apart)]
    return torch.from_numpy(np.concatenate(looks))


def _at(maps: Tensor, points: Tensor) -> Tensor:
    """Maps `[d, height, width]` interpolated at points `[n, 3]`, as `[n, d]`. `grid_sample` is slower on wide maps."""
    size, rows = points.new_tensor(maps.shape[1:]), maps.permute(1, 2, 0).flatten(0, 1)
    positions = points[:, None, 1:] * size - 0.5
    corners = positions.floor() + points.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = (1 - (positions - corners).abs()).prod(dim=2)
    down, across = corners.clamp(min=0).minimum(size - 1).long().unbind(dim=2)
    indices = down * maps.shape[2] + across
    return functional.embedding_bag(indices, rows.contiguous(), per_sample_weights=weights, mode="sum")
