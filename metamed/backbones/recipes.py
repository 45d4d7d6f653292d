"""How a network for pictures is built and read. A model file records this, so it outlives changes in a library."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from metamed.backbones.libraries import Design, as_map, library
from tasksets.common.errors import InputError

READINGS = ("normed", "plain", "maps", "output")
FAILURES = (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError)


class Stages(NamedTuple):
    """Runs a network on pictures from 0 to 1, and gives maps `[n, width, h, w]` of the `chosen` stages, or of all.

    Attributes:
        reading: "normed" or "plain" for its stages, with or without its last normalisation; "maps" if it gives
            tokens or maps, or a list of them; "output" if it gives one vector, which counts as a map of one position.
    """

    chosen: tuple[int, ...] | None
    reading: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def normalised(self, pictures: Tensor) -> Tensor:
        mean, std = (pictures.new_tensor(each).view(-1, 1, 1) for each in (self.mean, self.std))
        return (pictures - mean) / std

    def __call__(self, network: Any, pictures: Tensor) -> list[Tensor]:
        pictures, indices = self.normalised(pictures), list(self.chosen) if self.chosen else None
        if self.reading == "output":
            return [network(pictures).flatten(1)[:, :, None, None]]
        if self.reading == "maps":
            maps = found if isinstance(found := network(pictures), list | tuple) else [found]
            return [as_map(maps[index]) for index in indices or range(len(maps))]
        norm = self.reading == "normed"
        return network.forward_intermediates(pictures, indices=indices, norm=norm, intermediates_only=True)


@dataclass(frozen=True)
class Recipe:
    """All that is known of a network but its weights.

    Attributes:
        size: The side of the pictures that it takes.
        reading: See `Stages`.
        shapes: Of each stage's map, `(width, h, w)`.
    """

    design: Design
    size: int
    reading: str = "output"
    shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def channels(self) -> int:
        return len(self.design.mean)

    @property
    def key(self) -> str:
        return hashlib.sha256(self.dumps().encode()).hexdigest()[:16]

    def stages(self, chosen: Sequence[int] | None = None) -> Stages:
        mean, std = tuple(self.design.mean), tuple(self.design.std)
        return Stages(tuple(chosen) if chosen else None, self.reading, mean, std)

    def probe(self) -> Tensor:
        """One synthetic picture `[1, channels, size, size]`, of smooth shapes and some noise, the same each time."""
        generator = torch.Generator().manual_seed(0)
        coarse, fine = (torch.rand(1, self.channels, side, side, generator=generator) for side in (7, self.size))
        return 0.95 * functional.interpolate(coarse, self.size, mode="bilinear") + 0.05 * fine

    def create(self, weights: Path | None = None) -> nn.Module:
        """The network, with random weights if none are given. This uses no connection."""
        try:
            return library(self.design.library).create(self.design, self.size, weights)
        except InputError:
            raise
        except (*FAILURES, SafetensorError) as error:
            name, cause = self.design.architecture, str(error)[:200]
            if weights:
                raise InputError(
                    f'{weights} does not hold weights of "{name}": {cause}. Name the model that they belong to.'
                ) from error
            raise InputError(f'"{name}" cannot be built for {self.size} pixels: {cause}. Try another size.') from error

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """From what `dumps` wrote, parsed."""
        return cls(Design(*fields["design"]), fields["size"], fields["reading"], tuple(map(tuple, fields["shapes"])))
