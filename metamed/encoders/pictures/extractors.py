"""The extractors of picture encoders: resizing alone, and a frozen network whose maps are read out as named parts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from metamed.backbones.base import Extractor, Parts, queued, short
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import Runner
from tasksets.common.cache import digest_of
from tasksets.common.distortions import clamped_like
from tasksets.common.errors import InputError
from tasksets.common.views import by_groups
from tasksets.inputs.arrays import Arrays, ArraySource, channels_last
from tasksets.inputs.base import JoinedPictures, PictureSource
from tasksets.inputs.files.source import Files

# Raise this when a reader or `preprocess` changes what a file looks like, so that old features are not used.
_PREPROCESSING = 2
_MOST_BYTES = 236_000  # Of a picture in the cache, which leaves room for what is learned from it.
_LARGEST_SENT = 3  # A picture of up to this many times the network's size is resized on the device.
Shapes = Sequence[tuple[int, ...]] | Mapping[int, tuple[int, ...]]  # By stage, `(width, h, w)`.


def _middle(maps: Tensor, fraction: int) -> Tensor:
    """The middle `1 / fraction` of the height and of the width."""
    top, left = (side * (fraction - 1) // (2 * fraction) for side in maps.shape[2:])
    return maps[:, :, top : maps.shape[2] - top, left : maps.shape[3] - left]


def _deviation(maps: Tensor) -> Tensor:
    """The standard deviation over positions, several times faster than `Tensor.std`."""
    return (maps - maps.mean(dim=(2, 3), keepdim=True)).square_().mean(dim=(2, 3)).sqrt()


def _on_grid(maps: list[Tensor], grid: Any) -> Tensor:
    """Several maps averaged to one grid `(h, w)`, and joined as `[n, h, w, width]`."""
    averaged = [each if each.shape[2:] == grid else functional.adaptive_avg_pool2d(each, grid) for each in maps]
    return torch.cat([each.movedim(1, -1) for each in averaged], dim=-1)


POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda maps: maps.mean(dim=(2, 3)),
    "centre": lambda maps: _middle(maps, 2).mean(dim=(2, 3)),
    "core": lambda maps: _middle(maps, 4).mean(dim=(2, 3)),
    "spread": _deviation,
    "centre spread": lambda maps: _deviation(_middle(maps, 2)),
}


class Readout(Protocol):
    """Turns a network's maps into one part. Its `Part.key` is in the cache's keys, and must not change."""

    @property
    def stages(self) -> Sequence[int]:
        """The stages whose maps it reads."""

    def part(self, shapes: Shapes) -> Part: ...

    def __call__(self, maps: Mapping[int, Tensor]) -> Tensor:
        """Maps `[n, width, h, w]` by stage to `[n, *part.shape]`."""


class Pooled(NamedTuple):
    """One vector that joins pooled maps. Each pair in `read` is a stage and the name of one of `POOLS`."""

    read: tuple[tuple[int, str], ...]

    @property
    def stages(self) -> list[int]:
        return [stage for stage, _ in self.read]

    def widths(self, shapes: Shapes) -> list[int]:
        return [shapes[stage][0] for stage in self.stages]

    def part(self, shapes: Shapes) -> Part:
        return Part((sum(self.widths(shapes)),), key=short(self))

    def __call__(self, maps: Mapping[int, Tensor]) -> Tensor:
        return torch.cat([POOLS[pool](maps[stage]) for stage, pool in self.read], dim=1)


class Tokens(NamedTuple):
    """Several stages' maps on one grid, `[h, w, width]`, stored in one byte for each number.

    The grid is the coarsest of theirs, and coarser still where that would not fit `_MOST_BYTES`.
    """

    stages: tuple[int, ...]

    def part(self, shapes: Shapes) -> Part:
        width, (height, across) = sum(shapes[at][0] for at in self.stages), shapes[self.stages[-1]][1:]
        room = max(_MOST_BYTES - 48 * width, 20_000)  # The fixed vectors and the tokens' ranges take the rest.
        shrink = min(1, (room / (height * across * width)) ** 0.5)
        return Part((max(1, int(height * shrink)), max(1, int(across * shrink)), width), torch.uint8, short(self))

    def __call__(self, maps: Mapping[int, Tensor]) -> Tensor:
        grid = self.part({at: tuple(map(int, maps[at].shape[1:])) for at in self.stages}).shape[:2]
        return _on_grid([maps[at] for at in self.stages], grid)


class TokenGrid(NamedTuple):
    """Several stages' maps, averaged to `[side, side, width]`."""

    stages: tuple[int, ...]
    side: int

    def part(self, shapes: Shapes) -> Part:
        key = digest_of(f"Grid(stages={self.stages}, side={self.side})")[:16]
        return Part((self.side, self.side, sum(shapes[at][0] for at in self.stages)), torch.float16, key)

    def __call__(self, maps: Mapping[int, Tensor]) -> Tensor:
        return _on_grid([maps[at] for at in self.stages], (self.side, self.side))


class Pixels(Extractor):
    """Pictures at one size, `[channels, size, size]`, for a network that trains. They are cached in memory alone.

    Args:
        dtype: In which they are cached; see `Part`.
    """

    on_disk = False

    def __init__(self, channels: int, size: int, window: str | None, dtype: torch.dtype = torch.float32) -> None:
        self.channels, self.size, self.window = channels, size, window
        self.key = f"{_PREPROCESSING} {channels} {size} {window}"
        self.layout = Layout(pixels=Part((channels, size, size), dtype))

    def preprocess(self, frames: NDArray[np.float32]) -> Tensor:
        """Frames `[n, H, W, C]` as pictures `[n, channels, size, size]`."""
        return self.resized(torch.tensor(frames))

    def resized(self, frames: Tensor) -> Tensor:
        """What `preprocess` gives, for a tensor on any device. Bytes become 0 to 1."""
        pictures = (frames / 255 if frames.dtype == torch.uint8 else frames).movedim(-1, 1)
        if self.size and pictures.shape[2:] != (self.size, self.size):
            resized = functional.interpolate(pictures, self.size, mode="bicubic", antialias=True)
            pictures = clamped_like(pictures, resized)
        if pictures.shape[1] == self.channels:
            return pictures
        if 1 not in (pictures.shape[1], self.channels):
            raise InputError(
                f"The pictures have {pictures.shape[1]} channels, and the encoder takes {self.channels}. "
                f'Use encoder="conv4", which takes any number.'
            )
        return pictures.mean(dim=1, keepdim=True).expand(-1, self.channels, -1, -1)

    def load(self, source: PictureSource, row: int) -> Tensor:
        """One picture, `[1, channels, size, size]`. An array keeps its values as they were given."""
        if isinstance(source, ArraySource):
            return self.preprocess(channels_last(source.batch(np.array([row]))))
        if len(frames := source.frames(row, self.window)) > 1:
            raise InputError(
                f"This encoder takes single pictures, and an input has {len(frames)} frames. "
                "Use the default encoder, which pools over slices."
            )
        return self.preprocess(frames)

    def loads_ahead(self, source: Any) -> bool:
        if isinstance(source, JoinedPictures):
            return all(map(self.loads_ahead, source.sources))
        return isinstance(source, Files | Arrays)  # A user's Dataset may not bear several threads.

    def __call__(self, pieces: Tensor) -> Parts:
        return {"pixels": pieces}


class Features(Pixels):
    """What a frozen network sees in pictures. A volume's parts are the mean of its slices'.

    Args:
        pixels: The preprocessing.
        runner: Gives the maps of `stages_of(readouts)`, in that order.
        shapes: Of all the network's maps.
        readouts: By the name of the part that each makes.
        mirror: Average each part with that of the mirror image, whose maps are mirrored back.
    """

    on_disk = True

    def __init__(
        self, pixels: Pixels, runner: Runner, shapes: Shapes, readouts: Mapping[str, Readout], mirror: bool = False
    ) -> None:
        super().__init__(pixels.channels, pixels.size, pixels.window)
        self.key = f"{self.key} {runner.key} {mirror}"
        self.layout = Layout({name: readout.part(shapes) for name, readout in readouts.items()})
        self._run, self.batch, self.device = runner.run, runner.batch, runner.device
        self.readouts, self.mirror = readouts, mirror

    def load(self, source: PictureSource, row: int) -> Tensor:
        return self.preprocess(source.frames(row, self.window))

    def load_for_batch(self, source: PictureSource, row: int) -> Tensor:
        """For a GPU, the frames `[n, H, W, C]` as bytes where that loses nothing. Otherwise what `load` gives."""
        frames = source.frames(row, self.window)
        if (
            self.device.type == "cuda"
            and frames.shape[3] in (1, 3)
            and max(frames.shape[1:3]) <= _LARGEST_SENT * self.size
        ):
            levels = np.rint(frames * 255).astype(np.uint8)
            if np.array_equal(levels / np.float32(255), frames):
                return torch.from_numpy(levels)
        return self.preprocess(frames)

    def batches(self, pieces: Iterator[Tensor]) -> Iterator[Tensor]:
        """Full batches, whatever the pictures' sizes. Those of one size are sent and resized together."""
        while some := list(islice(pieces, self.batch)):
            yield by_groups(some, [(each.shape, each.dtype) for each in some], self._sent)

    def _sent(self, pieces: Tensor, _: object) -> Tensor:
        pieces = queued(pieces, self.device)
        return self.resized(pieces) if pieces.dtype == torch.uint8 else pieces

    def __call__(self, pieces: Tensor) -> Parts:
        parts = self._read_out(self._run(pieces))
        if self.mirror:
            others = self._read_out([each.flip(-1) for each in self._run(pieces.flip(-1))])
            return {name: (part + others[name]) / 2 for name, part in parts.items()}
        return parts

    def _read_out(self, found: list[Tensor]) -> Parts:
        maps = dict(zip(stages_of(self.readouts), found, strict=True))
        return {name: readout(maps) for name, readout in self.readouts.items()}


def stages_of(readouts: Mapping[str, Readout]) -> list[int]:
    """The stages that any of the readouts reads, in order."""
    return sorted({stage for readout in readouts.values() for stage in readout.stages})
