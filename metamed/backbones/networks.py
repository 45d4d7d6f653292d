"""Frozen networks for pictures, and the ways of running them."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from threading import Lock
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from metamed.backbones import runtime
from metamed.backbones.base import queued
from metamed.backbones.recipes import Recipe, refusing
from metamed.backbones.runtime import Reader
from metamed.core.modules import device_of
from metamed.nn.frozen import Frozen

PRECISIONS = {"float32": None, "float16": torch.float16, "bfloat16": torch.bfloat16, "int8": None}
_FEWEST_WEIGHTS = 2_000_000  # A smaller network is not worth converting.
# On a core, a larger batch is no faster: its tensors outgrow what malloc reuses, and each costs fresh pages.
_PIXELS_ON_A_CORE = 2 * 224**2
_PIXELS_ON_A_GPU = 128 * 224**2
_MOST_PICTURES = 128
_BUILDING = Lock()


class Runner(NamedTuple):
    """A way to run a network.

    Attributes:
        key: Names the weights, the runtime and the precision.
        run: From pictures on any device to the reader's tensors, as float32 on `device`.
        batch: How many pictures it is best given at a time.
    """

    key: str
    run: Callable[[Tensor], list[Tensor]]
    batch: int
    device: torch.device


class Backbone(Frozen):
    """A frozen network for pictures."""

    @classmethod
    def saved(cls, recipe: Recipe, weights: Mapping[str, Tensor]) -> "Backbone":
        """A model file's backbone. A large one is built only if torch must run it, as its library is slow to import."""
        large = sum(each.numel() for each in weights.values()) >= _FEWEST_WEIGHTS
        return cls(_Unbuilt(recipe, weights) if large else recipe.unloaded())

    def built(self) -> nn.Module:
        """The network, ready to be called."""
        with _BUILDING:
            if isinstance(self.network, _Unbuilt):
                self.network = self.network.built()
            return self.network

    @cached_property
    def digest(self) -> str:
        return weights_digest(self.network.state_dict())

    @cached_property
    def size(self) -> int:
        """The number of its weights."""
        return sum(each.numel() for each in self.parameters())

    def runner(self, recipe: Recipe, read: Reader, precision: str | None = None) -> Runner:
        """How to run it at this precision: by default float16 on CUDA, int8 on a CPU, and float32 elsewhere.

        int8 becomes float32 on any device but a CPU, and for a network that cannot be converted.
        """
        device, key = device_of(self), f"{self.digest} {recipe.key}"
        usual = "float16" if device.type == "cuda" else "int8" if self.size >= _FEWEST_WEIGHTS else "float32"
        if (precision := precision or usual) == "int8":
            in_int8, precision = f"{key} int8 {runtime.VERSION}", "float32"
            session = device.type == "cpu" and runtime.session_for(
                f"{in_int8} {read!r}", lambda: runtime.converted(self.built(), read, recipe.probe())
            )
            if session:
                return Runner(in_int8, partial(runtime.run, session), 1, device)
        return self.in_torch(read, recipe.size, precision)._replace(key=f"{key} {precision}")

    def in_torch(self, read: Reader, size: int, precision: str = "float32") -> Runner:
        """How to run it in torch, on pictures of this size. The key names its weights alone."""
        device = device_of(self)
        pixels = _PIXELS_ON_A_CORE if device.type == "cpu" else _PIXELS_ON_A_GPU
        batch = min(max(pixels // size**2, 1), _MOST_PICTURES)
        return Runner(self.digest, partial(_run, self.built(), read, PRECISIONS[precision]), batch, device)


class _Unbuilt(nn.Module):
    """A network's weights under their usual names, without its code."""

    def __init__(self, recipe: Recipe, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.recipe = recipe
        for name, value in weights.items():
            *path, last = name.split(".")
            owner: Any = self
            for part in path:
                owner = owner._modules.setdefault(part, nn.Module())
            owner.register_parameter(last, nn.Parameter(value, requires_grad=False))

    def built(self) -> nn.Module:
        with torch.inference_mode(False):
            network = self.recipe.unloaded().requires_grad_(False).eval()
            with refusing("The saved network is damaged", "Save it again"):
                network.load_state_dict(self.state_dict(), assign=True)
            return network.to(device_of(self))


def weights_digest(tensors: Mapping[Any, Tensor]) -> str:
    """32 hexadecimal digits that name these tensors' names, types and values."""
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype}".encode())
        digest.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _run(network: nn.Module, read: Reader, half: torch.dtype | None, pictures: Tensor) -> list[Tensor]:
    """The reader's tensors in float32. A batch that overflows in half precision is run again without it."""
    weight = next(network.parameters(), pictures)
    pictures = queued(pictures, weight.device).to(weight.dtype)
    with torch.autocast(pictures.device.type, half, enabled=bool(half)):
        found = read(network, pictures)
    if half and not torch.stack([each.isfinite().all() for each in found]).all():  # One wait for the device.
        return _run(network, read, None, pictures)
    return [each.float() for each in found]
