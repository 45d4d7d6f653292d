"""How a network for pictures is built and read. A model file records this, so it outlives changes in a library."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from metamed.backbones.libraries import Design, as_map, library
from metamed.core.randomness import PrivateDraws
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError

READINGS = ("normed", "plain", "maps", "output")
FAILURES = (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError)


@contextmanager
def refusing(problem: str, remedy: str) -> Iterator[None]:
    """Turn what the libraries raise on a model's bad files into an `InputError` with this problem and remedy."""
    try:
        yield
    except InputError:
        raise
    except (*FAILURES, AttributeError, KeyError, OSError, SafetensorError) as error:
        raise InputError(f"{problem} ({type(error).__name__}: {str(error)[:200]}). {remedy}.") from error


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
        """Pictures from 0 to 1 as the network takes them."""
        moments = torch.tensor([self.mean, self.std], dtype=pictures.dtype)[:, :, None, None]
        mean, std = moments.to(pictures.device, non_blocking=pictures.is_cuda)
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
    """Everything about a network but its weights: its design, its size, and how it is read.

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
        return digest_of(self.dumps())[:16]

    def stages(self, chosen: Sequence[int] | None = None) -> Stages:
        """The function that runs the network and returns the maps of the `chosen` stages, or of all."""
        return Stages(tuple(chosen) if chosen else None, self.reading, tuple(self.design.mean), tuple(self.design.std))

    def probe(self) -> Tensor:
        """One synthetic picture `[1, channels, size, size]`, of smooth shapes and some noise, the same each time."""
        source = torch.Generator().manual_seed(0)
        coarse, fine = (torch.rand(1, self.channels, side, side, generator=source) for side in (7, self.size))
        return 0.95 * functional.interpolate(coarse, self.size, mode="bilinear") + 0.05 * fine

    def create(self, weights: Path | None = None) -> nn.Module:
        """The network, with random weights if none are given. This uses no connection."""
        name, create = self.design.architecture, library(self.design.library).create
        if not weights:
            with refusing(f'"{name}" cannot be built for {self.size} pixels', "Try another size"):
                return create(self.design, self.size, None)
        with PrivateDraws(0), refusing(f'{weights} does not hold weights of "{name}"', "Name the model that they fit"):
            return create(self.design, self.size, weights)

    def unloaded(self) -> nn.Module:
        """The network, to load saved weights into. Building it leaves the global generators alone."""
        with PrivateDraws(0):
            return self.create()

    def dumps(self) -> str:
        """The recipe as JSON."""
        return json.dumps(asdict(self))

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """The recipe that `dumps` wrote, from its parsed JSON."""
        return cls(Design(*fields["design"]), fields["size"], fields["reading"], tuple(map(tuple, fields["shapes"])))
